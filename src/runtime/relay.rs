//! Hands the waking of futures to the thread that is [spinning](super::turn) for one of them.
//!
//! That thread's core already holds the tasks and their queue. Waking them from the reactor would
//! move those cache lines back and forth once for every future. The outcomes are published first, so
//! nothing waits for the thread that took the wakers, and it takes only those of its own device.

use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering;
use std::task::Waker;
use std::time::Duration;

use super::cache::Padded;
use super::mailbox::relax;
use super::sync::{AtomicU64, Instant, Mutex, statics};
use super::{Safeguard, omits, turn};

/// How long an offer stands. The spinning future may not be polled again soon, or ever.
const PATIENCE: Duration = Duration::from_micros(2);
/// The fewest wakers that are worth an offer.
pub(super) const MANY: usize = 3;

statics! {
    /// The id of the device whose wakers are on offer, or zero. It changes under the lock of `OFFER`.
    static OFFERED_BY: Padded<AtomicU64> = Padded(AtomicU64::new(0));
    static OFFER: Mutex<Vec<Waker>> = Mutex::new(Vec::new());
}

/// Keeps other threads from the offer until the result is dropped.
#[cfg(unix)]
pub(super) fn pause() -> impl Sized {
    OFFER.lock()
}

pub(super) fn wake_here(wakers: impl IntoIterator<Item = Waker>) {
    for waker in wakers {
        // One executor's panic must not keep the others waiting.
        _ = catch_unwind(AssertUnwindSafe(|| waker.wake()));
    }
}

/// Wakes futures of the device with this id, on the spinning thread if that takes them at once.
pub(super) fn wake(device: u64, wakers: Vec<Waker>) {
    if wakers.len() < MANY || !turn::is_taken() {
        return wake_here(wakers);
    }
    let mut offer = OFFER.lock();
    if !offer.is_empty() {
        drop(offer);
        return wake_here(wakers);
    }
    *offer = wakers;
    OFFERED_BY.0.store(device, Ordering::Release);
    drop(offer);
    let start = Instant::now();
    while OFFERED_BY.0.load(Ordering::Acquire) == device && start.elapsed() < PATIENCE {
        relax();
    }
    if !omits(Safeguard::Withdrawal) {
        accept(device);
    }
}

/// Wakes the futures that the device with this id has on offer, if there are any.
#[inline]
pub(super) fn accept(device: u64) {
    if OFFERED_BY.0.load(Ordering::Acquire) != device {
        return;
    }
    let mut offer = OFFER.lock();
    if OFFERED_BY.0.load(Ordering::Acquire) == device {
        OFFERED_BY.0.store(0, Ordering::Release);
        let wakers = mem::take(&mut *offer);
        drop(offer);
        wake_here(wakers);
    }
}
