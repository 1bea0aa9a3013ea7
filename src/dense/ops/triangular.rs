//! Triangular matrices, and solves with them.

use super::operand::Operand;
use crate::base::error::counted;
use crate::ir::{Map, Opcode};
use crate::{DeviceMatrix, Error, ErrorKind, MatrixView, Op, Scalar};

/// One triangle of a square matrix, with the diagonal.
///
/// [`Triangular`] has an example.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Side {
    /// On and below the diagonal.
    Lower,
    /// On and above the diagonal.
    Upper,
}

impl Side {
    pub(crate) fn flipped(self) -> Self {
        match self {
            Self::Lower => Self::Upper,
            Self::Upper => Self::Lower,
        }
    }
}

/// A view of one triangle of a matrix, as if the other held zeros. The other is never read.
///
/// # Examples
///
/// ```
/// use linflow::{Device, DeviceMatrix, Side};
///
/// # futures::executor::block_on(async {
/// let device = Device::cpu();
/// let a = DeviceMatrix::from_rows(&device, &[[2.0, f64::NAN], [1.0, 4.0]]);
/// let b = DeviceMatrix::from_rows(&device, &[[2.0], [9.0]]);
/// let x = a.triangular(Side::Lower).solve(&b);
/// assert_eq!(x.to_host().await?.as_slice(), [1.0, 2.0]);
/// # Ok::<(), linflow::Error>(()) }).unwrap();
/// ```
#[derive(Clone, Debug)]
pub struct Triangular<T: Scalar> {
    matrix: DeviceMatrix<T>,
    side: Side,
    unit: bool,
}

impl<T: Scalar> DeviceMatrix<T> {
    /// The `side` triangle, with the diagonal.
    pub fn triangular(&self, side: Side) -> Triangular<T> {
        Triangular {
            matrix: self.clone(),
            side,
            unit: false,
        }
    }
}

impl<T: Scalar> Triangular<T> {
    /// The same triangle with ones on its diagonal, which is then never read.
    #[must_use]
    pub fn unit_diagonal(self) -> Self {
        Self { unit: true, ..self }
    }

    /// The transpose, with no copy.
    #[must_use]
    pub fn transpose(&self) -> Self {
        self.flip(self.matrix.transpose())
    }

    /// The conjugate transpose, with no copy.
    #[must_use]
    pub fn adjoint(&self) -> Self {
        self.flip(self.matrix.adjoint())
    }

    fn flip(&self, MatrixView(matrix): MatrixView<T>) -> Self {
        let (side, unit) = (self.side.flipped(), self.unit);
        Self { matrix, side, unit }
    }

    /// Starts solving A·X = B, where A is this triangle.
    ///
    /// # Errors
    ///
    /// The future fails if A is not square or `b` has another number of rows, and with
    /// [`Singular`](crate::ErrorKind::Singular) if X has elements and A has a zero on its diagonal.
    #[track_caller]
    pub fn solve(&self, b: impl Operand<T>) -> Op<DeviceMatrix<T>> {
        let (a, b) = (&self.matrix, b.into());
        if a.is_bare_conjugate() {
            let conjugate = Self {
                matrix: a.conjugate().into(),
                ..*self
            };
            return conjugate
                .solve(b.conjugate())
                .wrap(|x| x.conjugate().into());
        }
        let (upper, unit) = (self.side == Side::Upper, self.unit);
        let mut operation = a.start(Opcode::Triangular { upper, unit });
        operation.input(1, &b).input(2, a);
        operation.square("a triangular solve", a.shape());
        operation.solvable(a.shape(), b.shape()).produce(b.shape())
    }

    /// Starts solving X·A = B, where A is this triangle.
    ///
    /// # Errors
    ///
    /// As for [`solve`](Self::solve), but it is the columns of `b` that must match A.
    #[track_caller]
    pub fn solve_right(&self, b: impl Operand<T>) -> Op<DeviceMatrix<T>> {
        let b = b.into();
        let ((m, n), (rows, cols)) = (self.matrix.shape(), b.shape());
        if m == n && cols != n {
            let message = format!(
                "the right-hand side is {rows}×{cols}, but X·A = B with a {n}×{n} matrix needs {}",
                counted(n, "column")
            );
            return b.refuse(b.shape(), Error::new(ErrorKind::Shape, message));
        }
        self.transpose()
            .solve(b.transpose())
            .wrap(|x| x.transpose().into())
    }

    /// Starts copying out the triangle, with zeros elsewhere. The matrix need not be square.
    #[track_caller]
    pub fn to_dense(&self) -> Op<DeviceMatrix<T>> {
        self.matrix.map(match (self.side, self.unit) {
            (Side::Lower, false) => Map::Lower,
            (Side::Lower, true) => Map::UnitLower,
            (Side::Upper, false) => Map::Upper,
            (Side::Upper, true) => Map::UnitUpper,
        })
    }
}
