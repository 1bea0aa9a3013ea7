//! Users' ordered chains of work.
//!
//! A stream is an empty buffer that each of its commands writes, so the ordinary hazard tracking
//! orders them, and they are placed and grouped like any others.

use std::fmt;
use std::future::IntoFuture;
use std::sync::Arc;

use super::command::Command;
use super::current_stream::{Current, Enclosing, enter, with_current};
use super::device::Device;
use super::handle::Handle;
use super::op::Op;
use crate::backend::procedure::Procedure;
use crate::runtime::completion::block::Waiter;
use crate::{Error, Result};

/// An ordered chain of work.
///
/// Operations are always ordered by the data that they share, so most programs need no stream.
/// Those on one stream also run in the order of their calls when they share nothing, and can be
/// awaited as a whole. The work of different streams is still grouped.
///
/// Awaiting a stream, or a reference to one, waits for all that it was given so far. That gives
/// the first failure among all those operations, every time; streams are cheap, so make a new one
/// to start afresh. A failure does not stop the stream: only operations that use the failed result
/// fail too.
///
/// # Examples
///
/// ```
/// use linflow::{Device, DeviceMatrix, Lu, Stream};
///
/// # futures::executor::block_on(async {
/// let device = Device::cpu();
/// let stream = Stream::new(&device);
/// let inverse = stream.run(|| Lu::compute(DeviceMatrix::from_rows(&device, &[[4.0]])).inverse());
/// (&stream).await?;
/// assert_eq!(inverse.to_host().await?[(0, 0)], 0.25);
/// # Ok::<(), linflow::Error>(()) }).unwrap();
/// ```
#[derive(Clone)]
pub struct Stream {
    token: Handle,
    prelude: Option<Arc<dyn Procedure>>,
}

impl Stream {
    /// Makes an empty stream. Its clones are the same stream.
    pub fn new(device: &Device) -> Self {
        let (token, prelude) = (Handle::new(device, 0), None);
        Self { token, prelude }
    }

    /// The device that the stream's work runs on.
    pub fn device(&self) -> &Device {
        self.token.device()
    }

    /// Calls `f`, and puts the operations that it starts on this thread on the stream.
    ///
    /// An operation on another device fails, in its own future only: it is no part of the stream.
    /// If calls of `run` are nested, the innermost counts.
    /// An `async` block that `f` returns runs later, so its operations are not on the stream.
    pub fn run<R>(&self, f: impl FnOnce() -> R) -> R {
        let prelude = (self.prelude.clone()).map(|wait| Command::procedure(self.device(), wait));
        // Work that a job puts on its own stream is a part of that job, and must not wait for its end.
        let token = match Enclosing::contains(&self.token) {
            true => Handle::new(self.device(), 0),
            false => self.token.clone(),
        };
        let _restore = enter(Some(Current {
            token,
            lacks_prelude: prelude.as_ref().is_some_and(Command::is_rejected),
        }));
        if let Some(mut command) = prelude {
            command.always_run();
            command.submit();
        }
        f()
    }

    /// A stream on which each [`run`](Self::run) begins with `prelude`.
    pub(crate) fn with_prelude(device: &Device, prelude: Arc<dyn Procedure>) -> Self {
        let prelude = Some(prelude);
        Self {
            prelude,
            ..Self::new(device)
        }
    }

    /// Calls `f` outside the current stream, if that belongs to `device`.
    pub(crate) fn suspend<R>(device: &Device, f: impl FnOnce() -> R) -> R {
        let mut belongs = false;
        with_current(|current| belongs = current.token.device() == device);
        let _restore = belongs.then(|| enter(None));
        f()
    }

    /// Whether this thread's commands go on a stream.
    #[inline]
    pub(crate) fn is_running() -> bool {
        let mut is_running = false;
        with_current(|_| is_running = true);
        is_running
    }
}

impl IntoFuture for &Stream {
    type Output = Result<()>;
    type IntoFuture = Op<()>;

    fn into_future(self) -> Op<()> {
        if Enclosing::contains(&self.token) {
            let message = "a stream cannot be awaited from within a solve that is on it: the stream \
                           waits for that solve";
            return Op::new((), Waiter::failed(Error::invalid(message)));
        }
        Op::new((), self.token.written())
    }
}

impl IntoFuture for Stream {
    type Output = Result<()>;
    type IntoFuture = Op<()>;

    #[track_caller]
    fn into_future(self) -> Op<()> {
        (&self).into_future()
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Stream({})", self.device())
    }
}
