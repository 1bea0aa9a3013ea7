//! To and from nalgebra 0.35.

use ::nalgebra_0_35::{
    ArrayStorage, Const, DMatrix, DMatrixView, DMatrixViewMut, Dim, Dyn, IsContiguous, Matrix,
    MatrixView, MatrixViewMut, RawStorage, SMatrix, VecStorage,
};

use super::gather::{adopt, gather};
use crate::program::{Given, Givens};
use crate::{Arguments, DeviceMatrix, Error, ErrorKind, HostBatch, HostMatrix, Result, Scalar};

/// Copies a matrix, a vector or a view, of any size and strides.
impl<T: Scalar, R: Dim, C: Dim, S: RawStorage<T, R, C>> From<&Matrix<T, R, C, S>>
    for HostMatrix<T>
{
    fn from(matrix: &Matrix<T, R, C, S>) -> Self {
        gather(matrix.shape(), matrix.strides().0, |i, j| matrix[(i, j)])
    }
}

/// Takes the elements of a `DMatrix`, or of any other that is on the heap, without a copy.
impl<T: Scalar, R: Dim, C: Dim> From<Matrix<T, R, C, VecStorage<T, R, C>>> for HostMatrix<T>
where
    VecStorage<T, R, C>: RawStorage<T, R, C>,
{
    fn from(matrix: Matrix<T, R, C, VecStorage<T, R, C>>) -> Self {
        adopt(matrix.shape(), matrix.data.into())
    }
}

/// Copies a matrix of a fixed size.
impl<T: Scalar, const R: usize, const C: usize> From<SMatrix<T, R, C>> for HostMatrix<T> {
    fn from(matrix: SMatrix<T, R, C>) -> Self {
        Self::from(&matrix)
    }
}

/// Copies a view.
impl<T: Scalar, R: Dim, C: Dim, RS: Dim, CS: Dim> From<MatrixView<'_, T, R, C, RS, CS>>
    for HostMatrix<T>
{
    fn from(view: MatrixView<'_, T, R, C, RS, CS>) -> Self {
        Self::from(&view)
    }
}

/// Copies a view.
impl<T: Scalar, R: Dim, C: Dim, RS: Dim, CS: Dim> From<MatrixViewMut<'_, T, R, C, RS, CS>>
    for HostMatrix<T>
{
    fn from(view: MatrixViewMut<'_, T, R, C, RS, CS>) -> Self {
        Self::from(&view)
    }
}

/// Gives `matrix`, if its shape fits dimensions of these types, which may be fixed.
fn fitting<T: Scalar, R: Dim, C: Dim>(matrix: HostMatrix<T>) -> Result<HostMatrix<T>> {
    let (rows, cols) = matrix.shape();
    let wanted = (
        R::try_to_usize().unwrap_or(rows),
        C::try_to_usize().unwrap_or(cols),
    );
    if wanted == (rows, cols) {
        return Ok(matrix);
    }
    let [r, c] = [R::try_to_usize(), C::try_to_usize()]
        .map(|fixed| fixed.map_or_else(|| "n".into(), |size| size.to_string()));
    let message = format!("a {rows}×{cols} matrix does not fit nalgebra's {r}×{c} type");
    Err(Error::new(ErrorKind::Shape, message).with_partial(matrix))
}

/// The shape of `matrix` fits the dimensions.
fn on_heap<T: Scalar, R: Dim, C: Dim>(matrix: HostMatrix<T>) -> Matrix<T, R, C, VecStorage<T, R, C>>
where
    VecStorage<T, R, C>: RawStorage<T, R, C>,
{
    let (rows, cols) = (R::from_usize(matrix.nrows()), C::from_usize(matrix.ncols()));
    Matrix::from_data(VecStorage::new(rows, cols, matrix.into_vec()))
}

/// Hands over the elements, as [`HostMatrix::into_vec`] does.
impl<T: Scalar> From<HostMatrix<T>> for DMatrix<T> {
    fn from(matrix: HostMatrix<T>) -> Self {
        on_heap(matrix)
    }
}

/// Makes a `DVector`, or another matrix of `C` columns. Fails if it has a different number.
impl<T: Scalar, const C: usize> TryFrom<HostMatrix<T>>
    for Matrix<T, Dyn, Const<C>, VecStorage<T, Dyn, Const<C>>>
{
    type Error = Error;

    fn try_from(matrix: HostMatrix<T>) -> Result<Self> {
        fitting::<T, Dyn, Const<C>>(matrix).map(on_heap)
    }
}

/// Makes a `RowDVector`, or another matrix of `R` rows. Fails if it has a different number.
impl<T: Scalar, const R: usize> TryFrom<HostMatrix<T>>
    for Matrix<T, Const<R>, Dyn, VecStorage<T, Const<R>, Dyn>>
{
    type Error = Error;

    fn try_from(matrix: HostMatrix<T>) -> Result<Self> {
        fitting::<T, Const<R>, Dyn>(matrix).map(on_heap)
    }
}

/// Copies to a matrix of a fixed size. Fails if the shapes differ.
impl<T: Scalar, const R: usize, const C: usize> TryFrom<HostMatrix<T>> for SMatrix<T, R, C> {
    type Error = Error;

    fn try_from(matrix: HostMatrix<T>) -> Result<Self> {
        let matrix = fitting::<T, Const<R>, Const<C>>(matrix)?;
        let columns = std::array::from_fn(|j| std::array::from_fn(|i| matrix[(i, j)]));
        Ok(Self::from_data(ArrayStorage(columns)))
    }
}

/// Views the elements where they are.
impl<'a, T: Scalar> From<&'a HostMatrix<T>> for DMatrixView<'a, T> {
    fn from(matrix: &'a HostMatrix<T>) -> Self {
        Self::from_slice(matrix.as_slice(), matrix.nrows(), matrix.ncols())
    }
}

/// Views the elements where they are, for writing.
impl<'a, T: Scalar> From<&'a mut HostMatrix<T>> for DMatrixViewMut<'a, T> {
    fn from(matrix: &'a mut HostMatrix<T>) -> Self {
        let (rows, cols) = matrix.shape();
        Self::from_slice(matrix.as_mut_slice(), rows, cols)
    }
}

/// Copies matrices of a fixed size, for [`Batch::from_host`](crate::Batch::from_host).
impl<T: Scalar, const R: usize, const C: usize> From<&[SMatrix<T, R, C>]> for HostBatch<T> {
    fn from(items: &[SMatrix<T, R, C>]) -> Self {
        let elements = items
            .iter()
            .map(SMatrix::as_slice)
            .collect::<Vec<_>>()
            .concat();
        Self::new(items.len(), (R, C), elements)
    }
}

/// Copies matrices, for [`Batch::from_host`](crate::Batch::from_host). Fails if they differ in shape.
impl<T: Scalar> TryFrom<&[DMatrix<T>]> for HostBatch<T> {
    type Error = Error;

    fn try_from(items: &[DMatrix<T>]) -> Result<Self> {
        let (m, n) = items.first().map_or((0, 0), DMatrix::shape);
        if let Some(k) = items.iter().position(|item| item.shape() != (m, n)) {
            let (rows, cols) = items[k].shape();
            let message = format!(
                "a batch's items have one shape, but the first is {m}×{n} and item {k} is {rows}×{cols}"
            );
            return Err(Error::new(ErrorKind::Shape, message));
        }
        let elements = items
            .iter()
            .map(DMatrix::as_slice)
            .collect::<Vec<_>>()
            .concat();
        Ok(Self::new(items.len(), (m, n), elements))
    }
}

fn items<T: Scalar, M>(batch: &HostBatch<T>, convert: impl Fn(&[T]) -> M) -> Result<Vec<M>> {
    match batch.failures().next() {
        Some((k, cause)) => Err(Error::new(
            cause.kind(),
            format!("item {k} has failed: {cause}"),
        )),
        None => batch.iter().map(|item| item.map(&convert)).collect(),
    }
}

/// Copies the items. Fails with the first that has failed, or if they have another shape.
impl<T: Scalar, const R: usize, const C: usize> TryFrom<HostBatch<T>> for Vec<SMatrix<T, R, C>> {
    type Error = Error;

    fn try_from(batch: HostBatch<T>) -> Result<Self> {
        let (rows, cols) = batch.shape();
        if (rows, cols) != (R, C) {
            let message = format!("{rows}×{cols} items do not fit nalgebra's {R}×{C} type");
            return Err(Error::new(ErrorKind::Shape, message));
        }
        items(&batch, SMatrix::from_column_slice)
    }
}

/// Copies the items. Fails with the first that has failed.
impl<T: Scalar> TryFrom<HostBatch<T>> for Vec<DMatrix<T>> {
    type Error = Error;

    fn try_from(batch: HostBatch<T>) -> Result<Self> {
        let (rows, cols) = batch.shape();
        items(&batch, |item| DMatrix::from_column_slice(rows, cols, item))
    }
}

/// Passes a matrix or a vector to a program.
impl<T: Scalar, R: Dim, C: Dim, S: RawStorage<T, R, C> + IsContiguous, M>
    Arguments<DeviceMatrix<T>, M> for &Matrix<T, R, C, S>
{
    #[inline]
    fn give<'a>(self, given: &mut Givens<'a>)
    where
        Self: 'a,
    {
        given.push(Given::Host(
            bytemuck::cast_slice(self.as_slice()),
            Some(self.shape()),
        ));
    }
}
