//! What the handshakes between threads are built from.
//!
//! The modules that import this are compiled a second time in `handshakes`, over loom's primitives.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

pub(super) use std::sync::atomic::{AtomicBool, AtomicU64};
pub(super) use std::time::Instant;
pub(super) use std::{hint, thread};

pub(super) use crate::locks::{Mutex, MutexGuard};

/// The standard library's condition variable, which makes no system call while no thread sleeps.
#[derive(Default)]
pub(super) struct Condvar {
    bell: std::sync::Condvar,
    /// It goes up under the mutex, so whoever changes the condition afterwards sees that.
    sleepers: AtomicU32,
}

impl Condvar {
    #[inline]
    pub fn notify_one(&self) {
        if self.sleepers.load(Relaxed) > 0 {
            self.bell.notify_one();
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
            Some(limit) => drop(self.bell.wait_timeout_while(guard, limit, waits)),
            None => drop(self.bell.wait_while(guard, waits)),
        }
        self.sleepers.fetch_sub(1, Relaxed);
    }
}

/// How a thread waits for a lock that many threads each hold for a moment.
#[derive(Clone, Copy)]
pub(super) enum Manner {
    /// It tries often.
    Eager,
    /// After a few tries it keeps away for microseconds, since each try takes the lock's cache line
    /// from the thread that holds it.
    Patient,
}

/// Takes such a lock, trying for some 50 µs if it `spins`.
///
/// The mutex itself soon sleeps, and then whoever unlocks it next pays for a system call.
#[inline]
pub(super) fn lock_busy<T>(
    mutex: &Mutex<T>,
    manner: Manner,
    spins: impl Fn() -> bool,
) -> MutexGuard<'_, T> {
    #[cold]
    fn contend<T>(mutex: &Mutex<T>, manner: Manner, spins: bool) -> MutexGuard<'_, T> {
        let (tries, pause) = match manner {
            _ if !spins => (0, 0),
            Manner::Eager => (200, 8),
            Manner::Patient => (12, 256),
        };
        let retry = |tried: u32| {
            (0..if tried < 3 { 8 } else { pause }).for_each(|_| hint::spin_loop());
            mutex.try_lock()
        };
        (0..tries).find_map(retry).unwrap_or_else(|| mutex.lock())
    }
    (mutex.try_lock()).unwrap_or_else(|| contend(mutex, manner, spins()))
}

/// Declares statics, which loom must make afresh for each interleaving.
macro_rules! statics {
    ($($item:item)*) => { $($item)* };
}

pub(super) use statics;
