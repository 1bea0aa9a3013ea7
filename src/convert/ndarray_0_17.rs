//! To and from ndarray 0.17.

use ::ndarray_0_17::{
    Array, Array2, ArrayBase, ArrayRef, ArrayView, ArrayViewMut, Axis, Data, Dimension, Ix1, Ix2,
    IxDyn, Shape, ShapeBuilder, ShapeError,
};

use super::gather::{adopt, gather};
use crate::{Error, ErrorKind, HostMatrix, Result, Scalar};

/// Copies a matrix of any strides.
impl<T: Scalar> From<&ArrayRef<T, Ix2>> for HostMatrix<T> {
    fn from(array: &ArrayRef<T, Ix2>) -> Self {
        let (view, row_stride) = (array.view(), array.strides()[0].unsigned_abs());
        match view.t().as_slice() {
            Some(columns) => adopt(view.dim(), columns.to_vec()),
            None => gather(view.dim(), row_stride, |i, j| view[(i, j)]),
        }
    }
}

/// Copies a vector of any stride to a column.
impl<T: Scalar> From<&ArrayRef<T, Ix1>> for HostMatrix<T> {
    fn from(array: &ArrayRef<T, Ix1>) -> Self {
        array.view().into()
    }
}

/// Copies a matrix, or a vector to a column. Fails if the array has neither one axis nor two.
impl<T: Scalar> TryFrom<&ArrayRef<T, IxDyn>> for HostMatrix<T> {
    type Error = Error;

    fn try_from(array: &ArrayRef<T, IxDyn>) -> Result<Self> {
        array.view().try_into()
    }
}

/// Copies a matrix of any strides.
impl<T: Scalar, S: Data<Elem = T>> From<&ArrayBase<S, Ix2, T>> for HostMatrix<T> {
    fn from(array: &ArrayBase<S, Ix2, T>) -> Self {
        Self::from(&**array)
    }
}

/// Copies a vector of any stride to a column.
impl<T: Scalar, S: Data<Elem = T>> From<&ArrayBase<S, Ix1, T>> for HostMatrix<T> {
    fn from(array: &ArrayBase<S, Ix1, T>) -> Self {
        array.view().into()
    }
}

/// Copies a matrix, or a vector to a column. Fails if the array has neither one axis nor two.
impl<T: Scalar, S: Data<Elem = T>> TryFrom<&ArrayBase<S, IxDyn, T>> for HostMatrix<T> {
    type Error = Error;

    fn try_from(array: &ArrayBase<S, IxDyn, T>) -> Result<Self> {
        array.view().try_into()
    }
}

/// Takes the array's allocation if it is the only owner and its elements lie column after column
/// without gaps. Copies any other.
impl<T: Scalar, S: Data<Elem = T>> From<ArrayBase<S, Ix2, T>> for HostMatrix<T> {
    fn from(array: ArrayBase<S, Ix2, T>) -> Self {
        if !array.t().is_standard_layout() {
            return Self::from(&array);
        }
        (array.try_into_owned_nocopy()).map_or_else(|shared| Self::from(&shared), take)
    }
}

/// Takes over an array that is column-major without gaps, but may have been sliced from a longer allocation.
fn take<T: Scalar>(array: Array2<T>) -> HostMatrix<T> {
    let (shape, len) = (array.dim(), array.len());
    let (mut data, offset) = array.into_raw_vec_and_offset();
    let start = offset.unwrap_or(0);
    data.truncate(start + len);
    data.drain(..start);
    adopt(shape, data)
}

/// Makes a column, without a copy if the array is the only owner and has no gaps.
impl<T: Scalar, S: Data<Elem = T>> From<ArrayBase<S, Ix1, T>> for HostMatrix<T> {
    fn from(array: ArrayBase<S, Ix1, T>) -> Self {
        array.insert_axis(Axis(1)).into()
    }
}

/// As for an array of one axis or of two. Fails if it has any other number.
impl<T: Scalar, S: Data<Elem = T>> TryFrom<ArrayBase<S, IxDyn, T>> for HostMatrix<T> {
    type Error = Error;

    fn try_from(array: ArrayBase<S, IxDyn, T>) -> Result<Self> {
        let axes = array.ndim();
        let matrix = match axes {
            1 => array.insert_axis(Axis(1)),
            _ => array,
        };
        let refuse = |_| {
            let message = format!("an array of {axes} axes is neither a vector nor a matrix");
            Error::new(ErrorKind::Shape, message)
        };
        (matrix.into_dimensionality::<Ix2>().map(Self::from)).map_err(refuse)
    }
}

/// The array that `make` builds from the column-major form of a shape. It has two axes unless its
/// type says otherwise.
fn shaped<D: Dimension, A>(
    (rows, cols): (usize, usize),
    make: impl FnOnce(Shape<D>) -> Result<A, ShapeError>,
) -> Result<A> {
    let refuse = |cause: &str| {
        let message = format!("a {rows}×{cols} matrix does not fit the array: {cause}");
        Error::new(ErrorKind::Shape, message)
    };
    let sizes: &[usize] = match D::NDIM {
        None | Some(2) => &[rows, cols],
        Some(1) if cols == 1 => &[rows],
        Some(1) if rows == 1 => &[cols],
        Some(1) => return Err(refuse("one axis takes a single column or row")),
        Some(_) => return Err(refuse("it must have one axis or two")),
    };
    let mut shape = D::zeros(sizes.len());
    (0..sizes.len()).for_each(|axis| shape[axis] = sizes[axis]);
    make(shape.f()).map_err(|_| refuse("an axis is longer than `isize::MAX`"))
}

/// Hands over the elements, as [`HostMatrix::into_vec`] does, in column-major order. Fails unless
/// the array has two axes, or one and the matrix is a single column or row.
impl<T: Scalar, D: Dimension> TryFrom<HostMatrix<T>> for Array<T, D> {
    type Error = Error;

    fn try_from(matrix: HostMatrix<T>) -> Result<Self> {
        if let Err(error) = ArrayView::<T, D>::try_from(&matrix) {
            return Err(error.with_partial(matrix));
        }
        shaped(matrix.shape(), |shape| {
            Self::from_shape_vec(shape, matrix.into_vec())
        })
    }
}

/// Views the elements where they are. Fails as the conversion to an owned array does.
impl<'a, T: Scalar, D: Dimension> TryFrom<&'a HostMatrix<T>> for ArrayView<'a, T, D> {
    type Error = Error;

    fn try_from(matrix: &'a HostMatrix<T>) -> Result<Self> {
        shaped(matrix.shape(), |shape| {
            Self::from_shape(shape, matrix.as_slice())
        })
    }
}

/// Views the elements where they are, for writing. Fails as the conversion to an owned array does.
impl<'a, T: Scalar, D: Dimension> TryFrom<&'a mut HostMatrix<T>> for ArrayViewMut<'a, T, D> {
    type Error = Error;

    fn try_from(matrix: &'a mut HostMatrix<T>) -> Result<Self> {
        shaped(matrix.shape(), |shape| {
            Self::from_shape(shape, matrix.as_mut_slice())
        })
    }
}
