//! Other shapes of a matrix, reductions of its rows or columns, and the places of its extremes.

use super::apply::{apply, select};
use super::operand::Operand;
use super::term::Weight;
use crate::base::call_site;
use crate::dense::matrix::device_matrix::{check_shape, clamp};
use crate::ir::{Elementary, View};
use crate::{DeviceMatrix, DeviceScalar, Error, ErrorKind, MatrixView, Op, Scalar};

/// The reductions of each column give a row, and those of each row a column.
/// [`cwise_zip`](Self::cwise_zip) repeats such a result to the matrix's shape.
///
/// ```
/// use linflow::{Device, DeviceMatrix};
///
/// # futures::executor::block_on(async {
/// let points = DeviceMatrix::from_rows(&Device::cpu(), &[[1.0_f64, 3.0], [8.0, 2.0]]);
/// let centred = points.cwise_zip([points.row_means()], |x, [mean]| x - mean);
/// assert_eq!(centred.col_maxima().to_host().await?.as_slice(), [3.0, 1.0]);
/// assert_eq!(centred.reshape(1, 4).argmin().await?, 3.0);
/// # Ok::<(), linflow::Error>(()) }).unwrap();
/// ```
impl<T: Scalar> DeviceMatrix<T> {
    /// The same elements, column after column, in another shape. It is a copy if the matrix has gaps or is transposed.
    ///
    /// It has failed unless it has as many elements.
    #[track_caller]
    pub fn reshape(&self, rows: usize, cols: usize) -> MatrixView<T> {
        let (m, n) = self.shape();
        if rows.checked_mul(cols) != Some(m * n) || check_shape::<T>(rows, cols).is_err() {
            let message = format!("a {m}×{n} matrix cannot be reshaped to {rows}×{cols}");
            return MatrixView(
                self.refuse((rows, cols), Error::new(ErrorKind::Shape, message))
                    .into(),
            );
        }
        let mut matrix = self.clone().arranged(|matrix| matrix.view.is_packed(1));
        let (rows, cols) = (clamp(rows), clamp(cols));
        matrix.view = View {
            rows,
            cols,
            ld: rows.max(1),
            ..matrix.view
        };
        MatrixView(matrix)
    }

    /// Starts adding up each column.
    #[track_caller]
    pub fn col_sums(&self) -> Op<Self> {
        Self::filled(self.device(), 1, self.nrows(), T::ONE) * self
    }

    /// Starts adding up each row.
    #[track_caller]
    pub fn row_sums(&self) -> Op<Self> {
        self * Self::filled(self.device(), self.ncols(), 1, T::ONE)
    }

    /// Starts computing the mean of each column.
    #[track_caller]
    pub fn col_means(&self) -> Op<Self> {
        (self.col_sums()).divide(&Weight::host(T::from_re_im(self.nrows() as f64, 0.0)))
    }

    /// Starts computing the mean of each row.
    #[track_caller]
    pub fn row_means(&self) -> Op<Self> {
        (self.row_sums()).divide(&Weight::host(T::from_re_im(self.ncols() as f64, 0.0)))
    }

    /// Starts computing the cross product of two columns of three elements, or that of each column with its partner.
    ///
    /// # Errors
    ///
    /// The future fails unless both have three rows, and as many columns or one.
    #[track_caller]
    pub fn cross(&self, other: impl Operand<T>) -> Op<Self> {
        let (_site, other) = (call_site::hold(), other.into());
        if let Some(odd) = [self, &other].into_iter().find(|x| x.nrows() != 3) {
            let message = format!("a cross product needs three rows, not {}", odd.nrows());
            return odd.refuse((3, self.ncols()), Error::new(ErrorKind::Shape, message));
        }
        let [a, b] = [self, &other].map(|x| [0, 1, 2].map(|i| DeviceScalar::of(x.row(i).into())));
        let rows = [(1, 2), (2, 0), (0, 1)].map(|(i, j)| (&a[i] * &b[j] - &a[j] * &b[i]).storage);
        Self::vstack(self.device(), rows)
    }
}

/// The extremes leave out NaNs, unless there is nothing else, and fail for an empty line. Each takes a launch for each
/// halving of the line.
impl<T: Scalar<Real = T>> DeviceMatrix<T> {
    /// Starts finding the least element of each column.
    #[track_caller]
    pub fn col_minima(&self) -> Op<Self> {
        self.extremes(Elementary::Min).into_op()
    }

    /// Starts finding the greatest element of each column.
    #[track_caller]
    pub fn col_maxima(&self) -> Op<Self> {
        self.extremes(Elementary::Max).into_op()
    }

    /// Starts finding the least element of each row.
    #[track_caller]
    pub fn row_minima(&self) -> Op<Self> {
        self.transpose()
            .extremes(Elementary::Min)
            .transpose()
            .into_inner()
            .into_op()
    }

    /// Starts finding the greatest element of each row.
    #[track_caller]
    pub fn row_maxima(&self) -> Op<Self> {
        self.transpose()
            .extremes(Elementary::Max)
            .transpose()
            .into_inner()
            .into_op()
    }

    /// Starts finding the place of the first least element, counted column after column from zero. It is a number of
    /// the matrix's type, so in `f32` the matrix has at most 2²⁴ elements. If all are NaNs, so is it.
    #[track_caller]
    pub fn argmin(&self) -> DeviceScalar<T> {
        DeviceScalar::of(self.place_of(Elementary::Min))
    }

    /// As [`argmin`](Self::argmin), for the first greatest element.
    #[track_caller]
    pub fn argmax(&self) -> DeviceScalar<T> {
        DeviceScalar::of(self.place_of(Elementary::Max))
    }

    #[track_caller]
    fn extremes(&self, function: Elementary) -> Self {
        let (mut rest, cols) = (self.clone(), self.ncols());
        if self.nrows() == 0 {
            let error = Error::new(ErrorKind::Shape, "an empty row or column has no extreme");
            return self.refuse((1, cols), error).into();
        }
        while let rows @ 2.. = rest.nrows() {
            let half = rows.div_ceil(2);
            let halves =
                [0, rows - half].map(|top| Self::from(rest.block(top, 0, half, cols)).into());
            rest = apply(self.device(), function, &halves, (1, 1)).storage;
        }
        rest
    }

    #[track_caller]
    pub(crate) fn place_of(&self, function: Elementary) -> Self {
        let (_site, len) = (call_site::hold(), self.nrows() * self.ncols());
        if len as f64 > 2.0 / T::DTYPE.epsilon() {
            let error = Error::new(
                ErrorKind::Shape,
                "an `f32` cannot count more than 16,777,216 places; cast to `f64`",
            );
            return self.refuse((1, 1), error).into();
        }
        let column = Self::from(self.reshape(len, 1));
        let is_extreme = DeviceScalar::of(column.extremes(function)).eq(DeviceScalar::of(column));
        let places = Self::from_fn(self.device(), len, 1, |i, _| T::from_re_im(i as f64, 0.0));
        let sides = [
            places.into_inner().into(),
            Weight::host(T::from_re_im(f64::NAN, 0.0)),
        ];
        select(&is_extreme.0.storage, sides)
            .storage
            .extremes(Elementary::Min)
    }
}
