//! Deferred drops: frees memory away from the threads that must not wait.
//!
//! Unmapping a large block takes milliseconds, and a driver's free may wait for the whole device.
//! The thread lives only while it has work.

use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::super::sync::primitives::{Mutex, statics, thread};
use crate::runtime::sync::process::Process;
use crate::runtime::{Mechanism, is_disabled};

type Task = Box<dyn FnOnce() + Send>;

statics! {
    /// The tasks, and the process whose thread does them; or `None` while no thread runs.
    static TASKS: Mutex<Option<(Process, Vec<Task>)>> = Mutex::new(None);
}

/// Runs `task` soon. If it panics, later tasks still run.
pub(crate) fn defer(task: impl FnOnce() + Send + 'static) {
    let mut tasks = TASKS.lock();
    // A forked child has no such thread, and the parent's tasks are not its to do.
    std::mem::forget(tasks.take_if(|(process, _)| !process.is_current()));
    let running = tasks.is_some();
    tasks.get_or_insert_default().1.push(Box::new(task));
    drop(tasks);
    let builder = || thread::Builder::new().name("linflow-free".into());
    if !running && builder().spawn(run_tasks).is_err() {
        run_tasks();
    }
}

/// A value that is dropped on that thread, since its destructor may be slow, or a user's.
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
            defer(move || drop(value));
        }
    }
}

/// Keeps other threads from the tasks until the result is dropped.
#[cfg(unix)]
pub(crate) fn pause() -> impl Sized {
    TASKS.lock()
}

pub(crate) fn is_idle() -> bool {
    (TASKS.lock().as_ref()).is_none_or(|(process, _)| !process.is_current())
}

fn run_tasks() {
    loop {
        let mut tasks = TASKS.lock();
        let Some(task) = tasks.as_mut().and_then(|(_, tasks)| tasks.pop()) else {
            if is_disabled(Mechanism::ThreadExit) {
                drop(tasks);
                tasks = TASKS.lock();
            }
            *tasks = None;
            return;
        };
        drop(tasks);
        _ = catch_unwind(AssertUnwindSafe(task));
    }
}
