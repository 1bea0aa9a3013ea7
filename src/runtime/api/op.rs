//! The future that operations return.

use std::fmt;
use std::future::{Future, IntoFuture};
use std::ops::Deref;
use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project::pin_project;

use crate::Result;
use crate::runtime::completion::block::Waiter;

/// An operation that has started, and the handle to its result.
///
/// An `Op` dereferences to its result before that is ready, so steps chain with no `await`
/// between them. Await it to learn that the work is done, or why it failed. A failure also
/// reaches every operation that uses the result, so awaiting the last step is enough.
///
/// Dropping or forgetting an `Op` is safe and does not wait. Work is skipped if, when its turn
/// comes, no handle and no queued operation can see its result.
///
/// [The manual](crate::manual::p01_guide#op-work-that-has-started) introduces it.
///
/// # Examples
///
/// ```
/// use linflow::{Device, DeviceMatrix, Llt, Side};
///
/// # futures::executor::block_on(async {
/// let a = DeviceMatrix::from_rows(&Device::cpu(), &[[9.0_f64]]);
/// let llt = Llt::compute(&a, Side::Lower); // `a` need not be ready
/// (&llt).await?; // optional
/// assert_eq!(llt.l().to_host().await?[(0, 0)], 3.0);
/// # Ok::<(), linflow::Error>(()) }).unwrap();
/// ```
#[pin_project]
#[must_use = "work whose result is dropped may be skipped"]
pub struct Op<T> {
    value: T,
    waiter: Waiter,
    /// Makes a waiter that covers what has been done to the value since `waiter` was made.
    renew: Option<fn(&T) -> Waiter>,
}

impl<T> Op<T> {
    pub(crate) fn new(value: T, waiter: Waiter) -> Self {
        let renew = None;
        Self {
            value,
            waiter,
            renew,
        }
    }

    /// Gives the operation another handle to its result.
    pub(crate) fn wrap<U>(self, wrap: impl FnOnce(T) -> U) -> Op<U> {
        let waiter = self.renew.map_or(self.waiter, |renew| renew(&self.value));
        Op::new(wrap(self.value), waiter)
    }

    /// Lets more work be done to the value. The next poll asks `renew` what to wait for.
    pub(crate) fn reopen(&mut self, renew: fn(&T) -> Waiter) -> &mut T {
        self.renew = Some(renew);
        &mut self.value
    }

    /// Takes the handle without waiting. If the work fails, so does whatever uses the handle.
    pub fn into_inner(self) -> T {
        self.value
    }
}

impl<T> Deref for Op<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: Clone> Future for Op<T> {
    type Output = Result<T>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        let this = self.project();
        if let Some(renew) = this.renew.take() {
            *this.waiter = renew(this.value);
        }
        this.waiter.poll(cx).map_ok(|_| this.value.clone())
    }
}

/// Awaiting a reference leaves the `Op` usable.
impl<T: Clone> IntoFuture for &Op<T> {
    type Output = Result<T>;
    type IntoFuture = Op<T>;

    fn into_future(self) -> Op<T> {
        Op {
            renew: self.renew,
            ..Op::new(self.value.clone(), self.waiter.clone())
        }
    }
}

impl<T: fmt::Debug> fmt::Debug for Op<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Op").field(&self.value).finish()
    }
}
