//! Keeps, for each thread, the `Stream` that its commands go on, and the streams that wait for the job that it polls.

use std::cell::RefCell;
use std::mem;

use super::handle::Handle;
use crate::runtime::channel::submission::Key;

thread_local! {
    static CURRENT: RefCell<Option<Current>> = const { RefCell::new(None) };
    static ENCLOSING: RefCell<Vec<Key>> = const { RefCell::new(Vec::new()) };
}

/// A call of [`Stream::run`](super::stream::Stream::run).
pub(super) struct Current {
    /// The stream's buffer.
    pub token: Handle,
    /// Whether the stream's prelude was rejected. Its commands must then fail, or they would start too soon.
    pub lacks_prelude: bool,
}

/// Passes `f` the stream that is running on this thread, if there is one.
#[inline]
pub(super) fn with_current(f: impl FnOnce(&Current)) {
    // There is none while the thread's locals are being destroyed.
    _ = CURRENT.try_with(|current| current.borrow().as_ref().map(f));
}

/// Makes a stream, or none, the current one until the result is dropped.
pub(super) fn enter(current: Option<Current>) -> impl Drop {
    struct Restore(Option<Current>);

    impl Drop for Restore {
        fn drop(&mut self) {
            CURRENT.set(self.0.take());
        }
    }

    Restore(CURRENT.replace(current))
}

/// The streams whose later work waits for a job, and for the jobs that it starts.
pub(super) struct Enclosing(Vec<Key>);

impl Enclosing {
    /// The streams that would wait for a job that this thread started now.
    pub fn current() -> Self {
        let mut keys = (ENCLOSING.try_with(|keys| keys.borrow().clone())).unwrap_or_default();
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

    /// Whether the stream with this buffer waits for the job that this thread is polling.
    pub fn contains(token: &Handle) -> bool {
        ENCLOSING.try_with(|keys| keys.borrow().contains(&token.key())) == Ok(true)
    }
}
