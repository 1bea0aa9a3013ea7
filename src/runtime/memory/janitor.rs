//! Frees memory away from the threads that must not wait.
//!
//! Unmapping a large block takes milliseconds, and a driver's free may wait for the whole device.
//! The thread lives only while it has work.

use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::process::Process;
use super::sync::{Mutex, statics, thread};
use super::{Safeguard, omits};

type Chore = Box<dyn FnOnce() + Send>;

statics! {
    /// The chores, and the process whose thread does them; or `None` while no thread runs.
    static CHORES: Mutex<Option<(Process, Vec<Chore>)>> = Mutex::new(None);
}

/// Runs `chore`, which must not panic, soon.
pub(in crate::runtime) fn defer(chore: impl FnOnce() + Send + 'static) {
    let mut chores = CHORES.lock();
    // A forked child has no such thread, and the parent's chores are not its to do.
    std::mem::forget(chores.take_if(|(process, _)| !process.is_current()));
    let running = chores.is_some();
    chores.get_or_insert_default().1.push(Box::new(chore));
    drop(chores);
    let builder = || thread::Builder::new().name("linflow-free".into());
    if !running && builder().spawn(sweep).is_err() {
        sweep();
    }
}

/// A value that the janitor drops, since its destructor may be slow, or a user's.
pub(crate) struct Deferred<T: Send + 'static>(Option<T>);

impl<T: Send + 'static> Deferred<T> {
    pub fn new(value: T) -> Self {
        Self(Some(value))
    }

    pub fn into_inner(mut self) -> T {
        self.0.take().expect("it is there until it is dropped")
    }
}

impl<T: Send + 'static> Deref for Deferred<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("it is there until it is dropped")
    }
}

impl<T: Send + 'static> Drop for Deferred<T> {
    fn drop(&mut self) {
        if let Some(value) = self.0.take().filter(|_| std::mem::needs_drop::<T>()) {
            defer(move || _ = catch_unwind(AssertUnwindSafe(|| drop(value))));
        }
    }
}

/// Keeps other threads from the chores until the result is dropped.
#[cfg(unix)]
pub(in crate::runtime) fn pause() -> impl Sized {
    CHORES.lock()
}

pub(in crate::runtime) fn is_idle() -> bool {
    (CHORES.lock().as_ref()).is_none_or(|(process, _)| !process.is_current())
}

fn sweep() {
    loop {
        let mut chores = CHORES.lock();
        let Some(chore) = chores.as_mut().and_then(|(_, chores)| chores.pop()) else {
            if omits(Safeguard::Resignation) {
                drop(chores);
                chores = CHORES.lock();
            }
            *chores = None;
            return;
        };
        drop(chores);
        chore();
    }
}
