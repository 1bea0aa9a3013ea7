//! The future of a program's results on the host.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{fmt, mem};

use futures::FutureExt;
use futures::future::{BoxFuture, ready};

use super::values::{Record, Values};
use crate::ir::failure;
use crate::ir::program::linkage::{ALIGNMENT, result_bytes};
use crate::runtime::Member;
use crate::{Error, Result};

/// A call of [`Program::call_host`](crate::Program::call_host) that has started, and the future of its results.
///
/// It borrows nothing. Dropping or forgetting it is safe, and does not wait.
///
/// [`Program`](crate::Program) has an example.
#[must_use = "a call that is dropped may be skipped"]
pub struct HostCall<R: Values>(State<R>);

enum State<R: Values> {
    /// The call is an item of one command.
    Fused {
        member: Member,
        is_gpu: bool,
    },
    /// The call is replayed, or has failed.
    Boxed(BoxFuture<'static, Result<R::Host>>),
    Done,
}

impl<R: Values> HostCall<R> {
    /// # Safety
    ///
    /// The member's results are those of a program that gives `R`.
    #[inline]
    pub(super) unsafe fn fused(member: Member, is_gpu: bool) -> Self {
        Self(State::Fused { member, is_gpu })
    }

    pub(super) fn boxed(future: BoxFuture<'static, Result<R::Host>>) -> Self {
        Self(State::Boxed(future))
    }

    #[cold]
    pub(super) fn failed(error: Error) -> Self {
        Self::boxed(ready(Err(error)).boxed())
    }
}

impl<R: Values> Future for HostCall<R> {
    type Output = Result<R::Host>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let outcome = match &mut self.0 {
            State::Fused { member, is_gpu } => {
                ready!(member.poll(cx)).and_then(|(records, index)| {
                    let shapes = member.results();
                    let bytes = result_bytes(shapes);
                    let record = records as usize + index * bytes;
                    // SAFETY: the command has succeeded, and so has written this record, which ends with a status. The
                    // member keeps the memory, and the record is this call's alone.
                    unsafe {
                        let status = member
                            .is_shared()
                            .then(|| *((record + bytes - ALIGNMENT) as *const u32));
                        (status.and_then(failure)).map_or_else(
                            || {
                                Ok(R::read(&mut Record::new(
                                    record,
                                    shapes,
                                    member.block(),
                                    *is_gpu,
                                )))
                            },
                            Err,
                        )
                    }
                })
            }
            State::Boxed(future) => ready!(future.poll_unpin(cx)),
            State::Done => Err(Error::invalid("the call has already given its results")),
        };
        drop(mem::replace(&mut self.0, State::Done));
        Poll::Ready(outcome)
    }
}

impl<R: Values> fmt::Debug for HostCall<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HostCall").finish_non_exhaustive()
    }
}
