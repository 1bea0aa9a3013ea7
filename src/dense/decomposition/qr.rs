//! The QR factorization, and least squares.

use std::fmt;

use crate::base::call_site;
use crate::dense::matrix::integers::Integers;
use crate::dense::matrix::operation::Operation;
use crate::ir::{Factoring, Map, Opcode, notes_len};
use crate::{DeviceMatrix, Op, Operand, Scalar};

/// The factorization A = Q·R of a matrix of any shape, by Householder reflections.
///
/// Compute it once and solve as often as you like. Clones share the factors.
///
/// The rows may have any weights, in any order, and so may a wide matrix's columns. Where they differ
/// widely, the factorization pivots, which takes a few times as long. [`q`](Self::q) and [`r`](Self::r)
/// are still those of A itself.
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
    /// The factors of A or, if that is wide, those of Aᴴ, which its solves need.
    factors: Reflectors<T>,
    /// A, if it is wide.
    wide: Option<DeviceMatrix<T>>,
}

#[derive(Clone)]
struct Reflectors<T: Scalar> {
    packed: DeviceMatrix<T>,
    notes: Integers,
}

impl<T: Scalar> Reflectors<T> {
    #[track_caller]
    fn compute(a: DeviceMatrix<T>, kind: Factoring) -> Op<Self> {
        let len = notes_len(T::DTYPE, a.nrows().min(a.ncols()));
        let (packed, notes, waiter) = a.decompose(Opcode::Qr(kind), |operation| {
            operation.create_integers(2, len)
        });
        Op::new(Self { packed, notes }, waiter)
    }

    fn count(&self) -> usize {
        self.packed.nrows().min(self.packed.ncols())
    }

    /// The rows that hold R.
    #[track_caller]
    fn top(&self) -> DeviceMatrix<T> {
        (self.packed.block(0, 0, self.count(), self.packed.ncols())).into()
    }

    /// The factors of R with its columns back in their places.
    #[track_caller]
    fn unpivoted(&self) -> Self {
        let top = self.top();
        let mut operation = top.start(Opcode::Qr(Factoring::Unpivoted));
        operation.input(1, &top).integers(3, &self.notes);
        let packed = operation.create(0, top.shape());
        let notes = operation.create_integers(2, notes_len(T::DTYPE, self.count()));
        operation.submit();
        Self { packed, notes }
    }

    /// The first `cols` columns of Q. With pivots, that needs the `unpivoted` factors.
    #[track_caller]
    fn q(&self, unpivoted: Option<Self>, cols: usize) -> Op<DeviceMatrix<T>> {
        let Self { packed, notes } = self;
        let inputs =
            |operation: &mut Operation<'_>| _ = operation.input(1, packed).integers(2, notes);
        if self.count() == 0 {
            return DeviceMatrix::trivial(packed.device(), true, (packed.nrows(), cols), inputs);
        }
        let mut operation = packed.start(Opcode::FormQ);
        inputs(&mut operation);
        if let Some(Self { packed, notes }) = &unpivoted {
            operation.input(3, packed).integers(4, notes);
        }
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
    #[track_caller]
    pub fn compute(a: impl Operand<T>) -> Op<Self> {
        let a = a.into();
        let (tall, wide): (DeviceMatrix<T>, _) = match a.nrows() < a.ncols() {
            true => (a.adjoint().into(), Some(a)),
            false => (a, None),
        };
        let kind = match tall.ncols() {
            0 | 1 => Factoring::Plain,
            _ => Factoring::Pivoted,
        };
        Reflectors::compute(tall, kind).wrap(|factors| Self { factors, wide })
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
    /// up to rounding, a combination of others. It names the first, unless the factorization pivoted.
    /// Scaling rows or columns makes none dependent. [`Svd`](super::svd::Svd) solves such problems.
    #[track_caller]
    pub fn solve(&self, b: impl Operand<T>) -> Op<DeviceMatrix<T>> {
        let (Reflectors { packed, notes }, b, adjoint) =
            (&self.factors, b.into(), self.wide.is_some());
        let shape = (self.shape().1, b.ncols());
        let inputs = |operation: &mut Operation<'_>| {
            operation
                .input(1, &b)
                .input(2, packed)
                .solvable(self.shape(), b.shape());
        };
        if self.factors.count() == 0 {
            return DeviceMatrix::trivial(packed.device(), false, shape, inputs);
        }
        let mut operation = packed.start(Opcode::LeastSquares { adjoint });
        inputs(&mut operation);
        operation.integers(3, notes).produce(shape)
    }

    /// The factors of A, if it is wide.
    #[track_caller]
    fn of_wide(&self) -> Option<Reflectors<T>> {
        Some(Reflectors::compute(self.wide.clone()?, Factoring::Plain).into_inner())
    }

    #[track_caller]
    fn form_q(&self, cols: usize) -> Op<DeviceMatrix<T>> {
        match self.of_wide() {
            Some(factors) => factors.q(None, cols),
            None => self.factors.q(Some(self.factors.unpivoted()), cols),
        }
    }

    /// Starts forming Q with as many orthonormal columns as [`r`](Self::r) has rows.
    ///
    /// Solving needs neither factor formed. For a wide matrix, which is stored for its solves,
    /// each of `q`, `full_q` and `r` factors it anew.
    #[track_caller]
    pub fn q(&self) -> Op<DeviceMatrix<T>> {
        self.form_q(self.factors.count())
    }

    /// Starts forming the square, unitary Q, whose first columns are those of [`q`](Self::q).
    #[track_caller]
    pub fn full_q(&self) -> Op<DeviceMatrix<T>> {
        self.form_q(self.shape().0)
    }

    /// Starts copying out R, which is upper triangular and has the lesser of A's dimensions as its
    /// rows. The signs, or complex phases, of its rows may differ between devices.
    #[track_caller]
    pub fn r(&self) -> Op<DeviceMatrix<T>> {
        let _site = call_site::hold();
        let factors = self.of_wide().unwrap_or_else(|| self.factors.unpivoted());
        factors.top().map(Map::Upper)
    }
}

impl<T: Scalar> fmt::Debug for Qr<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let matrix = self.wide.as_ref().unwrap_or(&self.factors.packed);
        f.debug_tuple("Qr").field(matrix).finish()
    }
}
