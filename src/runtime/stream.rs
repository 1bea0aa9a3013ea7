//! Users' ordered chains of work.
//!
//! A stream is an empty buffer that each of its commands writes, so the ordinary hazard tracking
//! orders them, and they are placed and grouped like any others.

use std::cell::RefCell;
use std::fmt;
use std::future::IntoFuture;
use std::mem;
use std::sync::Arc;

use super::handle::Key;
use super::{Command, Device, Handle, Op, Waiter};
use crate::backend::Procedure;
use crate::{Error, ErrorKind, Result};

thread_local! {
    static CURRENT: RefCell<Option<Current>> = const { RefCell::new(None) };
    static ENCLOSING: RefCell<Vec<Key>> = const { RefCell::new(Vec::new()) };
}

/// The streams whose later work waits for a job, and for the jobs that it starts.
pub(super) struct Enclosing(Vec<Key>);

impl Enclosing {
    /// The streams that would wait for a job that this thread started now.
    pub fn current() -> Self {
        let mut keys = ENCLOSING
            .try_with(|keys| keys.borrow().clone())
            .unwrap_or_default();
        with_current(|current| keys.push(current.token.key()));
        Self(keys)
    }

    /// Runs a step of the job, which must not unwind.
    pub fn enter<R>(&mut self, step: impl FnOnce() -> R) -> R {
        let mut swap =
            || _ = ENCLOSING.try_with(|keys| mem::swap(&mut *keys.borrow_mut(), &mut self.0));
        swap();
        let result = step();
        swap();
        result
    }

    fn contains(token: &Handle) -> bool {
        ENCLOSING.try_with(|keys| keys.borrow().contains(&token.key())) == Ok(true)
    }
}

/// A call of [`Stream::run`].
pub(super) struct Current {
    /// The stream's buffer.
    pub token: Handle,
    /// Whether its prelude was turned away. Its commands must then fail, or they would start too soon.
    pub lacks_prelude: bool,
}

/// Passes `f` the stream that is running on this thread, if there is one.
#[inline]
pub(super) fn with_current(f: impl FnOnce(&Current)) {
    // There is none while the thread's locals are being destroyed.
    _ = CURRENT.try_with(|current| current.borrow().as_ref().map(f));
}

/// Makes a stream, or none, the current one again.
struct Restore(Option<Current>);

impl Drop for Restore {
    fn drop(&mut self) {
        CURRENT.set(self.0.take());
    }
}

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
        let _restore = Restore(CURRENT.replace(Some(Current {
            token,
            lacks_prelude: prelude.as_ref().is_some_and(Command::is_turned_away),
        })));
        if let Some(mut command) = prelude {
            command.insist();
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
        let _restore = belongs.then(|| Restore(CURRENT.take()));
        f()
    }
}

impl IntoFuture for &Stream {
    type Output = Result<()>;
    type IntoFuture = Op<()>;

    fn into_future(self) -> Op<()> {
        if Enclosing::contains(&self.token) {
            let message = "a stream cannot be awaited from within a solve that is on it: the stream \
                           waits for that solve";
            return Op::new(
                (),
                Waiter::failed(Error::new(ErrorKind::InvalidInput, message)),
            );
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
