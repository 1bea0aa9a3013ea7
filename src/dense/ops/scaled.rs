//! The one thing that waits to be started: a scaled matrix or product.

use std::fmt;
use std::future::IntoFuture;
use std::ops::Deref;
use std::sync::OnceLock;

use super::term::Term;
use crate::base::call_site;
use crate::{DeviceMatrix, Op, Result, Scalar};

/// `alpha * &a` or `alpha * &a * &b`, as a description that has not been started.
///
/// That is what lets `x += alpha * &p` be one pass with no temporary, and `c += alpha * &a * &b` one
/// product. It starts when it is added, assigned, awaited or used as a matrix, to which it
/// dereferences. Its matrices are snapshots, so the result is the same whenever that is.
///
/// It is no future itself: for `join_all` or `timeout`, start it with `into_future()`.
///
/// As in BLAS, a coefficient of zero gives zeros, even where the matrices hold NaNs.
///
/// # Examples
///
/// ```
/// use linflow::{Device, DeviceMatrix};
///
/// # futures::executor::block_on(async {
/// let a = DeviceMatrix::from_rows(&Device::cpu(), &[[1.0_f64, 2.0], [0.0, 1.0]]);
/// let mut c = a.clone();
/// c += 10.0 * &a * &a;
/// assert_eq!(c.to_host().await?.as_slice(), [11.0, 0.0, 42.0, 11.0]);
/// assert_eq!((a.trace() * &a).sum().await?, 8.0);
/// # Ok::<(), linflow::Error>(()) }).unwrap();
/// ```
#[must_use = "it does nothing until it is used"]
pub struct Scaled<T: Scalar> {
    term: Term<T>,
    started: OnceLock<Box<Op<DeviceMatrix<T>>>>,
}

impl<T: Scalar> Scaled<T> {
    #[inline]
    pub(crate) fn new(term: Term<T>) -> Self {
        let started = OnceLock::new();
        Self { term, started }
    }

    #[inline]
    pub(crate) fn into_term(self) -> Term<T> {
        let started = self.started.into_inner();
        started.map_or(self.term, |op| op.into_inner().into())
    }

    pub(crate) fn to_term(&self) -> Term<T> {
        let started = self.started.get();
        started.map_or_else(|| self.term.clone(), |op| DeviceMatrix::clone(op).into())
    }

    /// Starts it, and takes the matrix without waiting, as [`Op::into_inner`] does.
    #[track_caller]
    pub fn into_inner(self) -> DeviceMatrix<T> {
        self.into()
    }

    /// The number of rows.
    pub fn nrows(&self) -> usize {
        self.shape().0
    }

    /// The number of columns.
    pub fn ncols(&self) -> usize {
        self.shape().1
    }

    /// The rows and the columns. Asking for them starts nothing.
    pub fn shape(&self) -> (usize, usize) {
        self.term.shape()
    }
}

/// Cloning starts nothing. If it has not been started, each clone does the work when it is used.
impl<T: Scalar> Clone for Scaled<T> {
    fn clone(&self) -> Self {
        Self::new(self.to_term())
    }
}

impl<T: Scalar> Deref for Scaled<T> {
    type Target = DeviceMatrix<T>;

    #[track_caller]
    fn deref(&self) -> &DeviceMatrix<T> {
        let _site = call_site::hold();
        self.started.get_or_init(|| Box::new(self.term.start()))
    }
}

impl<T: Scalar> IntoFuture for Scaled<T> {
    type Output = Result<DeviceMatrix<T>>;
    type IntoFuture = Op<DeviceMatrix<T>>;

    #[track_caller]
    fn into_future(self) -> Op<DeviceMatrix<T>> {
        match self.started.into_inner() {
            Some(op) => *op,
            None => self.term.start(),
        }
    }
}

impl<T: Scalar> From<Scaled<T>> for DeviceMatrix<T> {
    #[track_caller]
    fn from(scaled: Scaled<T>) -> Self {
        scaled.into_future().into_inner()
    }
}

impl<T: Scalar> From<&Scaled<T>> for DeviceMatrix<T> {
    fn from(scaled: &Scaled<T>) -> Self {
        Self::clone(scaled)
    }
}

impl<T: Scalar> fmt::Debug for Scaled<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (rows, cols) = self.shape();
        write!(
            f,
            "Scaled({rows}×{cols} {:?} on {})",
            T::DTYPE,
            self.term.a.device()
        )
    }
}
