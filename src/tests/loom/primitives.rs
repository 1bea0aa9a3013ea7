//! loom's primitives, with the methods of those that they stand in for.

use std::cell::Cell;
use std::time::Duration;

pub use loom::sync::MutexGuard;
pub use loom::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};
pub use loom::thread;

pub(crate) use crate::runtime::sync::primitives::Retries;

pub mod hint {
    pub use loom::hint::spin_loop;
}

macro_rules! statics {
    ($($(#[$attribute:meta])* static $name:ident: $type:ty = $value:expr;)*) => {
        $(loom::lazy_static! { $(#[$attribute])* static ref $name: $type = $value; })*
    };
}

pub(super) use statics;

#[derive(Default)]
pub struct Mutex<T>(loom::sync::Mutex<T>);

impl<T> Mutex<T> {
    pub fn new(value: T) -> Self {
        Self(loom::sync::Mutex::new(value))
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap()
    }
}

pub fn lock_retrying<T>(mutex: &Mutex<T>, _: fn() -> Retries) -> MutexGuard<'_, T> {
    mutex.lock()
}

#[derive(Default)]
pub struct Condvar(loom::sync::Condvar);

impl Condvar {
    pub fn notify_one(&self) {
        self.0.notify_one();
    }

    /// With a limit, it times out at once.
    pub fn wait_while<T>(
        &self,
        mut guard: MutexGuard<'_, T>,
        waits: impl Fn(&mut T) -> bool,
        limit: Option<Duration>,
    ) {
        while limit.is_none() && waits(&mut guard) {
            guard = self.0.wait(guard).unwrap();
        }
    }
}

thread_local! {
    /// All of a model's threads share one of the system's.
    static CLOCK: Cell<(Duration, Duration)> = const { Cell::new((Duration::ZERO, Duration::ZERO)) };
}

/// A time that passes only as it is read, so that every spin ends and an interleaving can be replayed.
#[derive(Clone, Copy)]
pub struct Instant(Duration);

impl Instant {
    /// Starts again, at a pace at which a spin lasts for two or three iterations.
    pub fn reset() {
        CLOCK.set((Duration::from_secs(1), Duration::from_micros(160)));
    }

    pub fn set_pace(step: Duration) {
        CLOCK.set((CLOCK.get().0, step));
    }

    pub fn now() -> Self {
        let (now, step) = CLOCK.get();
        CLOCK.set((now + step, step));
        Self(now + step)
    }

    pub fn elapsed(&self) -> Duration {
        Self::now().0 - self.0
    }
}
