//! The singular value decomposition, and what it solves.

use std::fmt;

use futures::TryFutureExt;

use crate::base::call_site;
use crate::base::scalar::narrow;
use crate::dense::matrix::operation::Operation;
use crate::dense::ops::term::Weight;
use crate::ir::{Combine, Elementary, Opcode, Reduction};
use crate::{DeviceMatrix, DeviceScalar, Error, Op, Operand, Precision, Result, Scalar};

/// The decomposition A = U·Σ·Vᴴ of a matrix of any shape and rank, left on the device.
///
/// # Examples
///
/// ```
/// use linflow::{Device, DeviceMatrix, Svd};
///
/// # futures::executor::block_on(async {
/// let device = Device::auto().await?;
/// let a = DeviceMatrix::from_rows(&device, &[[1.0_f64, 1.0], [1.0, 1.0]]);
/// let svd = Svd::compute(&a);
/// assert_eq!(svd.rank().await?, 1);
/// let x = svd.solve(DeviceMatrix::filled(&device, 2, 1, 4.0)).to_host().await?;
/// assert!((x[(0, 0)] - 2.0).abs() < 1e-14 && (x[(1, 0)] - 2.0).abs() < 1e-14);
/// # Ok::<(), linflow::Error>(()) }).unwrap();
/// ```
#[derive(Clone)]
pub struct Svd<T: Scalar> {
    values: DeviceMatrix<T::Real>,
    u: DeviceMatrix<T>,
    v: DeviceMatrix<T>,
    threshold: f64,
}

/// Begins the decomposition of a matrix that is not wide, and gives its values.
#[track_caller]
fn begin<T: Scalar>(tall: &DeviceMatrix<T>) -> (Operation<'_>, DeviceMatrix<T::Real>) {
    let mut operation = tall.start(Opcode::Svd);
    let values = operation.input(1, tall).create(0, (tall.ncols(), 1));
    (operation, values)
}

#[track_caller]
fn not_wide<T: Scalar>(a: &DeviceMatrix<T>) -> DeviceMatrix<T> {
    if a.nrows() < a.ncols() {
        a.adjoint().into()
    } else {
        a.clone()
    }
}

impl<T: Scalar> Svd<T> {
    /// Starts the thin decomposition: U and V have a column for each singular value.
    ///
    /// # Errors
    ///
    /// The future fails with [`NotFinite`](crate::ErrorKind::NotFinite) if `a` holds a NaN or an infinity or
    /// a singular value overflows, and with [`NoConvergence`](crate::ErrorKind::NoConvergence) if the
    /// iteration does not converge, which a GPU may report as `NotFinite` too. So does every
    /// operation on the decomposition.
    #[track_caller]
    pub fn compute(a: impl Operand<T>) -> Op<Self> {
        Self::start(&a.into(), false)
    }

    /// As [`compute`](Self::compute), but U and V are square.
    #[track_caller]
    pub fn compute_full(a: impl Operand<T>) -> Op<Self> {
        Self::start(&a.into(), true)
    }

    /// As [`compute`](Self::compute), but gives only the [`values`](Self::values). That is faster, except
    /// for a large matrix on a GPU, whose method needs the vectors anyway.
    #[track_caller]
    pub fn compute_values(a: impl Operand<T>) -> Op<DeviceMatrix<T::Real>> {
        let tall = not_wide(&a.into());
        let (mut operation, values) = begin(&tall);
        Op::new(values, operation.submit())
    }

    #[track_caller]
    fn start(a: &DeviceMatrix<T>, full: bool) -> Op<Self> {
        let tall = not_wide(a);
        let ((m, n), (mut operation, values)) = (tall.shape(), begin(&tall));
        let shape = (m, if full { m } else { n });
        let u = match n {
            0 => DeviceMatrix::trivial(a.device(), true, shape, |operation| {
                _ = operation.input(1, a)
            })
            .into_inner(),
            _ => operation.create(2, shape),
        };
        let v = operation.create(3, (n, n));
        let (u, v) = if a.nrows() < a.ncols() {
            (v, u)
        } else {
            (u, v)
        };
        // Rounding grows no faster than this. The rows alone would swallow real values of a tall matrix.
        let threshold = (m as f64).min(16.0 + 4.0 * (m as f64).sqrt()) * T::DTYPE.epsilon();
        Op::new(
            Self {
                values,
                u,
                v,
                threshold,
            },
            operation.submit(),
        )
    }

    /// The singular values, as a column, from the largest to the smallest.
    pub fn values(&self) -> &DeviceMatrix<T::Real> {
        &self.values
    }

    /// The left singular vectors, as orthonormal columns. The signs, or complex phases, of a pair
    /// of vectors may differ between devices.
    pub fn u(&self) -> &DeviceMatrix<T> {
        &self.u
    }

    /// The right singular vectors, as orthonormal columns: V, not Vᴴ.
    pub fn v(&self) -> &DeviceMatrix<T> {
        &self.v
    }

    /// The same decomposition, for which the rank and the solves take a singular value for zero if
    /// it is at most `threshold` times the largest. The default is the type's epsilon times the
    /// lesser of m and 16 + 4√m, where m is the greater of A's dimensions. One that is negative or NaN
    /// makes them fail.
    #[must_use]
    pub fn with_threshold(&self, threshold: T::Real) -> Self {
        let threshold = threshold.re_im().0.clamp(f64::NEG_INFINITY, 1.0);
        Self {
            threshold,
            ..self.clone()
        }
    }

    /// Starts counting the singular values above the [threshold](Self::with_threshold). They are
    /// downloaded, and counted on the host.
    #[track_caller]
    pub fn rank(&self) -> impl Future<Output = Result<usize>> + Send + Unpin + use<T> {
        let threshold = self.threshold;
        self.values.to_host().and_then(move |values| {
            let values = values.as_slice().iter().map(|value| value.re_im().0);
            let floor =
                rounded::<T>(rounded::<T>(threshold) * values.clone().next().unwrap_or(0.0));
            let rank = values.filter(|&value| value > floor).count();
            std::future::ready(check_parameter("the threshold", threshold).map(|()| rank))
        })
    }

    /// Starts counting those values on the device, for each item of a batch.
    #[track_caller]
    pub(crate) fn ranks(&self) -> DeviceScalar<T::Real> {
        let (_site, real) = (call_site::hold(), |x| {
            Weight::host(T::Real::from_re_im(x, 0.0))
        });
        let largest = self.values.block(0, 0, self.values.nrows().min(1), 1).sum();
        let floor = largest.binary(Elementary::Mul, real(self.threshold));
        let is_above = floor
            .binary(Elementary::Less, self.values.clone().into())
            .storage;
        let mut operation = is_above.start(Opcode::Reduce(Reduction::Sum));
        operation.check(check_parameter("the threshold", self.threshold));
        DeviceScalar::produce(operation.input(1, &is_above))
    }

    /// Starts finding, among the X with the least residual in A·X = B, the shortest.
    ///
    /// # Errors
    ///
    /// The future fails if `b` has another number of rows than A.
    #[track_caller]
    pub fn solve(&self, b: impl Operand<T>) -> Op<DeviceMatrix<T>> {
        self.filter(&b.into(), usize::MAX, 0.0)
    }

    /// As [`solve`](Self::solve), with no more than the `rank` largest singular values.
    #[track_caller]
    pub fn solve_truncated(&self, b: impl Operand<T>, rank: usize) -> Op<DeviceMatrix<T>> {
        self.filter(&b.into(), rank, 0.0)
    }

    /// Starts finding the X that minimises ‖A·X − B‖² + λ²‖X‖².
    ///
    /// # Errors
    ///
    /// The future fails if `b` has another number of rows than A, or `lambda` is negative or NaN.
    #[track_caller]
    pub fn solve_tikhonov(&self, b: impl Operand<T>, lambda: T::Real) -> Op<DeviceMatrix<T>> {
        self.filter(&b.into(), usize::MAX, lambda.re_im().0)
    }

    /// V·f(Σ)·Uᴴ·B.
    #[track_caller]
    fn filter(&self, b: &DeviceMatrix<T>, rank: usize, lambda: f64) -> Op<DeviceMatrix<T>> {
        let _site = call_site::hold();
        let ((m, n), rank) = (
            (self.u.nrows(), self.v.nrows()),
            rank.min(self.values.nrows()),
        );
        let (u, v) = (self.u.block(0, 0, m, rank), self.v.block(0, 0, n, rank));
        if b.nrows() != m {
            let mut operation = u.start(Opcode::Nop);
            operation
                .input(1, &u)
                .input(2, b)
                .solvable((m, n), b.shape());
            return operation.produce((n, b.ncols()));
        }
        Precision::Default.run(|| {
            // The norm of a column may overflow where none of its elements does.
            let room = narrow::<T>((m.max(n).isqrt() + 1).next_power_of_two() as f64);
            let projection = u.adjoint() * (b / room);
            let mut operation = u.start(Opcode::Combine(Combine::Filter));
            operation.constant(0, (lambda, 0.0));
            operation.constant(1, (rounded::<T>(self.threshold), 0.0));
            operation.check(check_parameter("lambda", lambda));
            operation.check(check_parameter("the threshold", self.threshold));
            operation.input(1, &projection).input(2, &self.values);
            (v * room * operation.produce(projection.shape()))
                .into_term()
                .start()
        })
    }
}

fn rounded<T: Scalar>(value: f64) -> f64 {
    T::from_re_im(value, 0.0).re_im().0
}

fn check_parameter(name: &str, value: f64) -> Result<()> {
    if value >= 0.0 {
        return Ok(());
    }
    let message = format!("{name} must be zero or more, but is {value}");
    Err(Error::invalid(message))
}

impl<T: Scalar> fmt::Debug for Svd<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Svd")
            .field("u", &self.u)
            .field("v", &self.v)
            .finish_non_exhaustive()
    }
}
