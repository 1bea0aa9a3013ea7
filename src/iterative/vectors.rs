//! Columns and scalars, as the solvers need them beyond the public operations.

use std::future::poll_fn;
use std::task::Poll;

use num_complex::Complex;

use crate::dense::Operation;
use crate::ir::{Opcode, Scaling};
use crate::sparse::distributed::RowBlock;
use crate::{Device, DeviceMatrix, DeviceScalar, Error, ErrorKind, Result, Scalar, SparseMatrix};

/// Goes to the back of the jobs' queue.
pub(super) async fn give_way() {
    let mut has_waited = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut has_waited, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

/// Awaits a scalar, in double precision.
///
/// It gives way even if the scalar is ready, as it always is behind a slow operator. Such a solve
/// could otherwise not be stopped, and would keep its thread, which at first is the caller's.
pub(super) async fn wide<T: Scalar>(scalar: &DeviceScalar<T>) -> Result<Complex<f64>> {
    give_way().await;
    let (re, im) = scalar.await?.re_im();
    Ok(Complex::new(re, im))
}

/// Awaits a scalar's real part.
pub(super) async fn real<T: Scalar>(scalar: &DeviceScalar<T>) -> Result<f64> {
    Ok(wide(scalar).await?.re)
}

/// Fails unless the norm of `x` is finite. The message begins with `name`.
pub(super) async fn check_finite<T: Scalar>(x: &DeviceMatrix<T>, name: &str) -> Result<()> {
    if real(&x.norm()).await?.is_finite() {
        return Ok(());
    }
    let message = format!("{name} holds a NaN or an infinity");
    Err(Error::new(ErrorKind::NotFinite, message))
}

/// `x` times the `weights`, element by element, if there are any.
pub(super) fn weighed<T: Scalar>(
    weights: Option<&DeviceMatrix<T>>,
    x: &DeviceMatrix<T>,
) -> DeviceMatrix<T> {
    weights.map_or_else(|| x.clone(), |weights| x.cwise_mul(weights).into_inner())
}

fn map<T: Scalar>(
    kind: Scaling,
    constant: (f64, f64),
    x: &DeviceMatrix<T>,
    y: Option<&DeviceMatrix<T>>,
) -> DeviceMatrix<T> {
    let (x, y) = (x.clone().plain(), y.map(|y| y.clone().plain()));
    let mut operation = x.start(Opcode::Scaling(kind));
    operation.input(1, &x).constant(0, constant);
    if let Some(y) = &y {
        operation.input(2, y);
    }
    operation.produce(x.shape()).into_inner()
}

/// √((α·x)² + (β·y)²) for columns of one length, where an absent `y` counts as ones.
pub(super) fn hypot<T: Scalar>(
    (alpha, x): (f64, &DeviceMatrix<T>),
    (beta, y): (f64, Option<&DeviceMatrix<T>>),
) -> DeviceMatrix<T> {
    map(Scaling::Hypot, (alpha, beta), x, y)
}

/// |x| for a column.
pub(super) fn moduli<T: Scalar>(x: &DeviceMatrix<T>) -> DeviceMatrix<T> {
    hypot((1.0, x), (0.0, None))
}

/// 1 / |x| for a column, with zeros for its zeros.
pub(super) fn reciprocals<T: Scalar>(x: &DeviceMatrix<T>) -> DeviceMatrix<T> {
    map(Scaling::Reciprocal, (0.0, 0.0), x, None)
}

/// √|x| for a column.
pub(super) fn roots<T: Scalar>(x: &DeviceMatrix<T>) -> DeviceMatrix<T> {
    map(Scaling::Root, (0.0, 0.0), x, None)
}

/// A one for each element of a column that has at least this magnitude, and otherwise a zero.
pub(super) fn at_least<T: Scalar>(x: &DeviceMatrix<T>, least: f64) -> DeviceMatrix<T> {
    map(Scaling::AtLeast, (least, 0.0), x, None)
}

/// How many elements of a column have at least this magnitude.
pub(super) async fn count_from<T: Scalar>(x: &DeviceMatrix<T>, least: f64) -> Result<usize> {
    Ok(real(&at_least(x, least).cast::<f64>().sum()).await? as usize)
}

/// The Euclidean norm of each row, as a column.
pub(super) fn row_norms<T: Scalar>(a: &SparseMatrix<T>) -> DeviceMatrix<T> {
    let values = a.values().clone().plain();
    let mut operation = values.start(Opcode::Scaling(Scaling::RowNorms));
    operation.input(1, a.pattern()).input(2, &values);
    operation.produce((a.nrows(), 1)).into_inner()
}

/// The same for a rank's rows.
pub(super) fn whole_row_norms<T: Scalar>(a: &RowBlock<T>) -> DeviceMatrix<T> {
    let local = row_norms(&a.local);
    match a.remote_matrix() {
        Some(remote) => hypot((1.0, &local), (1.0, Some(&row_norms(remote)))),
        None => local,
    }
}

/// A column of `n` numbers near ±1 that have nothing to do with any system, and are the same each
/// time for one `seed`.
pub(super) fn random<T: Scalar>(device: &Device, n: usize, seed: u32) -> DeviceMatrix<T> {
    let mut operation = Operation::new::<T>(device, Opcode::Scaling(Scaling::Random));
    operation.constant(0, (seed.into(), 0.0));
    operation.produce((n, 1)).into_inner()
}
