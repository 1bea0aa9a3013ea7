//! Jobs: operations of many steps, in which the host decides what comes next.
//!
//! They are async functions over the other operations. Threads of the device's own poll them, so they
//! go on whether or not their futures are polled, on any executor.

use std::fmt;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker, ready};

use async_task::FallibleTask;
use futures::FutureExt;
use futures::future::BoxFuture;
use tracing::Instrument;

use super::command::Command;
use super::current_stream::{Enclosing, with_current};
use super::device::Device;
use crate::base::call_site;
use crate::base::scalar::Dtype;
use crate::ir::Opcode;
use crate::runtime::completion::spin_permit::SpinPermit;
use crate::runtime::execute::job_threads::spawn;
use crate::runtime::sync::process::Process;
use crate::runtime::sync::{in_job, in_trace};
use crate::{Error, ErrorKind, Precision, Result};

/// Polls `work`, on whichever thread, with the precision and within the streams that this thread has
/// now. A panic becomes an error.
fn in_scope<T>(work: impl Future<Output = Result<T>>) -> impl Future<Output = Result<T>> {
    let (precision, mut streams) = (Precision::current(), Enclosing::current());
    async move {
        let mut work = pin!(AssertUnwindSafe(work).catch_unwind());
        let poll = |cx: &mut Context<'_>| {
            in_job::during(|| precision.run(|| streams.enter(|| work.as_mut().poll(cx))))
        };
        let name = "a step on the host";
        let panicked = |panic: Box<_>| Err(Error::panicked(ErrorKind::Backend, name, &*panic));
        poll_fn(poll).await.unwrap_or_else(panicked)
    }
}

/// Runs `work`, which starts no command, to its end on one of the device's job threads.
pub(crate) fn detach(device: &Device, work: impl Future<Output = ()> + Send + 'static) {
    let held = device.clone();
    let work = in_scope(work.map(Ok)).map(move |_| drop(held));
    let (runnable, task) = spawn(device.shared(), work.boxed());
    task.detach();
    runnable.schedule();
}

/// An operation that has started, and whose result the host must help to find.
///
/// Unlike an [`Op`](super::op::Op), it has no result to show until it has been awaited. It goes on
/// whether or not it is polled. Dropping it is safe, does not wait, and stops it after its present
/// step. On a [`Stream`](super::stream::Stream), later work waits for it, but it may begin before earlier
/// work whose results it does not use has ended.
///
/// # Examples
///
/// ```
/// use linflow::{Device, SparseMatrix};
///
/// # futures::executor::block_on(async {
/// let device = Device::cpu();
/// let a = SparseMatrix::from_triplets(&device, 2, 2, &[(0, 1, 3.0_f64)]);
/// let job = &a + a.transpose(); // the host must learn how many entries the sum has
/// assert_eq!(job.await?.nnz(), 2);
/// # Ok::<(), linflow::Error>(()) }).unwrap();
/// ```
#[must_use = "dropping it stops the work"]
pub struct Job<T> {
    task: FallibleTask<Result<T>>,
    permit: SpinPermit,
    process: Process,
}

impl<T: Send + 'static> Job<T> {
    #[track_caller]
    pub(crate) fn start(
        device: &Device,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Self {
        // A solver's future has tens of kilobytes, which a debug build would copy on the stack many times.
        Self::start_boxed(device, work.boxed())
    }

    #[track_caller]
    fn start_boxed(device: &Device, work: BoxFuture<'static, Result<T>>) -> Self {
        let (mut gate, mut refusal, location) = (None, None, call_site::current());
        with_current(|current| {
            let mut command = Command::new(device, Opcode::Nop, Dtype::F32);
            match current.token.device() == device {
                true => gate.insert(command.submit_gated().1).set(Ok(())),
                false => refusal = Some(command.submit()),
            }
        });
        let on_stream = gate.is_some() || refusal.is_some();
        let (held, work) = (device.clone(), in_scope(work));
        let task = async move {
            if let Some(mut refusal) = refusal {
                let refusal = poll_fn(|cx| refusal.poll(cx)).await;
                refusal.map_err(|error| error.at(location))?;
            }
            let result = work.await.map_err(|error| error.at(location));
            if let (Some(gate), Err(error)) = (&mut gate, &result) {
                gate.set(Err(error.bare()));
            }
            drop((gate, held));
            result
        };
        let (runnable, task) = spawn(device.shared(), task.in_current_span());
        let process = device.shared().process;
        // Its own commands must stay off the stream, where they would wait for its end.
        match on_stream {
            true => runnable.schedule(),
            false if !process.is_current() => drop(runnable),
            false => _ = runnable.run(),
        }
        Self {
            task: task.fallible(),
            permit: SpinPermit::default(),
            process,
        }
    }
}

/// A waker whose panic goes no further. A task would end the process for it.
#[derive(Clone)]
struct Shielded(Waker);

impl Wake for Shielded {
    fn wake(self: Arc<Self>) {
        _ = catch_unwind(AssertUnwindSafe(|| Arc::unwrap_or_clone(self).0.wake()));
    }
}

impl<T> Future for Job<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        self.process.check()?;
        if !self.task.is_finished() && self.permit.spins() {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let waker = Waker::from(Arc::new(Shielded(cx.waker().clone())));
        let result = ready!(self.task.poll_unpin(&mut Context::from_waker(&waker)));
        self.permit.end();
        let message = "the device is lost: one of its threads has stopped or could not start";
        let result = result.unwrap_or_else(|| Err(Error::new(ErrorKind::DeviceLost, message)));
        Poll::Ready(result.inspect_err(in_trace::awaited))
    }
}

impl<T> fmt::Debug for Job<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job")
            .field("finished", &self.task.is_finished())
            .finish()
    }
}
