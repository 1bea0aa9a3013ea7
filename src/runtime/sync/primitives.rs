//! The locks, atomics and clock that the exchanges between threads use.
//!
//! The loom tests compile the files that import this a second time, over loom's primitives. So those
//! files name this module, and each other, by relative paths.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

pub(crate) use std::sync::atomic::{AtomicBool, AtomicU64};
pub(crate) use std::time::Instant;
pub(crate) use std::{hint, thread};

pub(crate) use crate::base::locks::{Mutex, MutexGuard};

/// The standard library's condition variable, which makes no system call while no thread sleeps.
#[derive(Default)]
pub(crate) struct Condvar {
    inner: std::sync::Condvar,
    /// The number of sleeping threads. It goes up under the mutex, so whoever changes the condition afterwards sees
    /// that.
    sleepers: AtomicU32,
}

impl Condvar {
    #[inline]
    pub fn notify_one(&self) {
        if self.sleepers.load(Relaxed) > 0 {
            self.inner.notify_one();
        }
    }

    /// Sleeps while `waits` holds, for at most `limit`, and then unlocks the mutex.
    pub fn wait_while<T>(
        &self,
        guard: MutexGuard<'_, T>,
        waits: impl Fn(&mut T) -> bool,
        limit: Option<Duration>,
    ) {
        self.sleepers.fetch_add(1, Relaxed);
        match limit {
            Some(limit) => drop(self.inner.wait_timeout_while(guard, limit, waits)),
            None => drop(self.inner.wait_while(guard, waits)),
        }
        self.sleepers.fetch_sub(1, Relaxed);
    }
}

/// How often a thread tries a taken lock before it sleeps, and how many spins it pauses between the
/// later tries.
#[derive(Clone, Copy)]
pub(crate) struct Retries {
    pub count: u32,
    pub pause: u32,
}

/// Takes a lock that many threads each hold for a moment.
///
/// The mutex itself soon sleeps, and then whoever unlocks it next pays for a system call.
#[inline]
pub(crate) fn lock_retrying<T>(mutex: &Mutex<T>, retries: fn() -> Retries) -> MutexGuard<'_, T> {
    #[cold]
    fn contend<T>(mutex: &Mutex<T>, Retries { count, pause }: Retries) -> MutexGuard<'_, T> {
        let retry = |tried: u32| {
            (0..if tried < 3 { 8 } else { pause }).for_each(|_| hint::spin_loop());
            mutex.try_lock()
        };
        (0..count).find_map(retry).unwrap_or_else(|| mutex.lock())
    }
    (mutex.try_lock()).unwrap_or_else(|| contend(mutex, retries()))
}

/// Declares statics, which loom must make afresh for each interleaving.
macro_rules! statics {
    ($($item:item)*) => { $($item)* };
}

pub(crate) use statics;
