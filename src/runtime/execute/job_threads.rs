//! The threads that poll a device's jobs.
//!
//! Invariant: while a job can be woken, at least one thread is outside [`may_block`]. So a user's
//! operator, or a long step on the host, holds up no other job, and may even wait for one.

use std::cell::Cell;
use std::future::poll_fn;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::task::Poll;

use async_task::{Runnable, Task};

use super::shared::Shared;
use crate::runtime::memory::Deferred;

thread_local! {
    /// The device whose jobs this thread polls, unless it is inside [`may_block`].
    static SERVES: Cell<Option<Arc<Shared>>> = const { Cell::new(None) };
}

/// Makes a task whose wake-ups go to the device's job threads.
pub(crate) fn spawn<T: Send + 'static>(
    shared: &Arc<Shared>,
    work: impl Future<Output = T> + Send + 'static,
) -> (Runnable, Task<T>) {
    if shared.process.is_current() {
        shared.jobs.started.call_once(|| add_thread(shared));
    }
    let (process, shared) = (shared.process, Arc::downgrade(shared));
    async_task::spawn(work, move |runnable: Runnable| {
        if !process.is_current() {
            return std::mem::forget(runnable);
        }
        // A job that is rejected is not dropped here: its destructor may need a lock that the waker holds.
        let runnable = Deferred::new(runnable);
        if let Some(shared) = Weak::upgrade(&shared) {
            (shared.jobs.ready).post(|ready| ready.push_back(runnable.into_inner()));
        }
    })
}

fn add_thread(shared: &Arc<Shared>) {
    shared.spawn("linflow-jobs".into(), |shared| {
        SERVES.set(Some(Arc::clone(shared)));
        shared.jobs.serve();
        SERVES.take();
    });
}

/// Runs `f`, which may take any time. On a job thread, another one polls the other jobs meanwhile.
pub(crate) fn may_block<R>(f: impl FnOnce() -> R) -> R {
    struct Rejoin(Arc<Shared>);

    impl Drop for Rejoin {
        fn drop(&mut self) {
            self.0.jobs.free.fetch_add(1, SeqCst);
            SERVES.set(Some(Arc::clone(&self.0)));
        }
    }

    let _rejoin = SERVES.take().map(|shared| {
        // The last free thread passes its count on to a new one.
        if !shared.jobs.leave() {
            add_thread(&shared);
        }
        Rejoin(shared)
    });
    f()
}

/// Moves a job, whose first poll is on its caller's thread, to a job thread.
pub(crate) async fn leave_caller() {
    let mut has_yielded = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

/// Runs a long step of a job where it holds up neither the job's caller nor other jobs.
pub(crate) async fn unblock<R>(f: impl FnOnce() -> R) -> R {
    leave_caller().await;
    may_block(f)
}
