//! The QR factorization, and least squares.

use std::fmt;

use super::DeviceMatrix;
use super::operation::Operation;
use crate::backend::{Map, Opcode};
use crate::{Op, Operand, Scalar};

/// The factorization A = Q·R of a matrix of any shape, by Householder reflections with no pivoting.
///
/// Compute it once and solve as often as you like. Clones share the factors.
///
/// # Examples
///
/// ```
/// use linflow::{Device, DeviceMatrix, Qr};
///
/// # futures::executor::block_on(async {
/// let device = Device::auto().await?;
/// // The line through (0, 1), (1, 2) and (2, 6) that fits best.
/// let a = DeviceMatrix::from_rows(&device, &[[1.0_f64, 0.0], [1.0, 1.0], [1.0, 2.0]]);
/// let b = DeviceMatrix::from_rows(&device, &[[1.0], [2.0], [6.0]]);
/// let x = Qr::compute(&a).solve(&b).to_host().await?;
/// assert!((x[(0, 0)] - 0.5).abs() < 1e-14 && (x[(1, 0)] - 2.5).abs() < 1e-14);
/// # Ok::<(), linflow::Error>(()) }).unwrap();
/// ```
#[derive(Clone)]
pub struct Qr<T: Scalar> {
    /// Of A, or if that is wide of Aᴴ, which is what its solves need.
    factors: Reflectors<T>,
    /// A, if it is wide.
    wide: Option<DeviceMatrix<T>>,
}

#[derive(Clone)]
struct Reflectors<T: Scalar> {
    packed: DeviceMatrix<T>,
    tau: DeviceMatrix<T>,
}

impl<T: Scalar> Reflectors<T> {
    fn compute(a: DeviceMatrix<T>) -> Op<Self> {
        let count = a.nrows().min(a.ncols());
        let (packed, tau, waiter) =
            a.decompose(Opcode::Qr, |operation| operation.create(2, (count, 1)));
        Op::new(Self { packed, tau }, waiter)
    }

    /// The first `cols` columns of Q.
    fn q(&self, cols: usize) -> Op<DeviceMatrix<T>> {
        let Self { packed, tau } = self;
        let inputs = |operation: &mut Operation<'_>| _ = operation.input(1, packed).input(2, tau);
        if tau.nrows() == 0 {
            return DeviceMatrix::trivial(packed.device(), true, (packed.nrows(), cols), inputs);
        }
        let mut operation = packed.start(Opcode::FormQ);
        inputs(&mut operation);
        operation.produce((packed.nrows(), cols))
    }
}

impl<T: Scalar> Qr<T> {
    /// Starts the factorization. It succeeds whatever the rank.
    ///
    /// An owned matrix that is not wide and has no clone is factored in place. A borrowed one is
    /// left as it is.
    ///
    /// # Errors
    ///
    /// The future fails with [`NotFinite`](crate::ErrorKind::NotFinite) if `a` holds a NaN or an
    /// infinity, or R overflows. So does every operation on the factorization.
    pub fn compute(a: impl Operand<T>) -> Op<Self> {
        let a = a.into();
        let (tall, wide) = match a.nrows() < a.ncols() {
            true => (a.adjoint().into(), Some(a)),
            false => (a, None),
        };
        Reflectors::compute(tall).wrap(|factors| Self { factors, wide })
    }

    fn shape(&self) -> (usize, usize) {
        self.wide.as_ref().unwrap_or(&self.factors.packed).shape()
    }

    /// Starts solving A·X = B, for any number of columns. If A is tall, X has the least residual;
    /// if it is wide, X is the shortest solution.
    ///
    /// # Errors
    ///
    /// The future fails if `b` has another number of rows than A, and with
    /// [`RankDeficient`](crate::ErrorKind::RankDeficient) if a column of A (of a wide A, a row) is,
    /// up to rounding, a combination of those before it. Each is judged against its own norm, so
    /// scaling one changes nothing. [`Svd`](crate::Svd) solves such problems.
    pub fn solve(&self, b: impl Operand<T>) -> Op<DeviceMatrix<T>> {
        let (Reflectors { packed, tau }, b, adjoint) =
            (&self.factors, b.into(), self.wide.is_some());
        let shape = (self.shape().1, b.ncols());
        let inputs = |operation: &mut Operation<'_>| {
            operation
                .input(1, &b)
                .input(2, packed)
                .solvable(self.shape(), b.shape());
        };
        if tau.nrows() == 0 {
            return DeviceMatrix::trivial(packed.device(), false, shape, inputs);
        }
        let mut operation = packed.start(Opcode::LeastSquares { adjoint });
        inputs(&mut operation);
        operation.input(3, tau).produce(shape)
    }

    /// The factors of A itself.
    fn own(&self) -> Reflectors<T> {
        match &self.wide {
            Some(a) => Reflectors::compute(a.clone()).into_inner(),
            None => self.factors.clone(),
        }
    }

    /// Starts forming Q with as many orthonormal columns as [`r`](Self::r) has rows.
    ///
    /// Solving needs neither factor formed. For a wide matrix, which is stored for its solves,
    /// each of `q`, `full_q` and `r` factors it anew.
    pub fn q(&self) -> Op<DeviceMatrix<T>> {
        self.own().q(self.factors.tau.nrows())
    }

    /// Starts forming the square, unitary Q, whose first columns are those of [`q`](Self::q).
    pub fn full_q(&self) -> Op<DeviceMatrix<T>> {
        self.own().q(self.shape().0)
    }

    /// Starts copying out R, which is upper triangular and has the lesser of A's dimensions as its
    /// rows. The signs, or complex phases, of its rows may differ between devices.
    pub fn r(&self) -> Op<DeviceMatrix<T>> {
        let Reflectors { packed, tau } = self.own();
        packed
            .block(0, 0, tau.nrows(), packed.ncols())
            .map(Map::Upper)
    }
}

impl<T: Scalar> fmt::Debug for Qr<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let matrix = self.wide.as_ref().unwrap_or(&self.factors.packed);
        f.debug_tuple("Qr").field(matrix).finish()
    }
}
