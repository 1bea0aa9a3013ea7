//! Lets one waiting future at a time keep its task awake.
//!
//! A future that has the permit asks for another poll at once, which spares its thread a wake-up. If many
//! did, they would crowd out useful tasks.

use std::mem;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::CachePadded;

use super::super::sync::primitives::{AtomicU64, Instant, statics};
use super::policy;
use crate::runtime::sync::in_job;
use crate::runtime::{Mechanism, is_disabled};

statics! {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    /// When the present permit expires. It is a time, not a lock, so a forgotten future is harmless.
    static EXPIRY: AtomicU64 = AtomicU64::new(0);
    static PAUSES: CachePadded<AtomicU64> = CachePadded::new(AtomicU64::new(0));
}

/// A count that rises when a burst of calls seems to have ended: at a spinning future's first poll, and
/// at its second, which comes when its task has nothing else to do.
pub(crate) fn pauses() -> u64 {
    PAUSES.load(Relaxed)
}

/// Whether some future is spinning.
pub(crate) fn is_taken() -> bool {
    now() < EXPIRY.load(Relaxed)
}

fn now() -> u64 {
    START.elapsed().as_nanos() as u64
}

/// One future's claim on the permit to spin.
#[derive(Default)]
pub(crate) struct SpinPermit {
    /// When this future's permit expires, or zero if it has had none.
    expiry: u64,
    polls: u8,
}

impl SpinPermit {
    /// Whether this future has the permit, which it takes if no other has it. A job's thread stays awake
    /// anyway, so it leaves the permit to the future that waits for the job.
    pub fn spins(&mut self) -> bool {
        if !policy::has_spare_cores() || in_job::is_set() {
            return false;
        }
        let now = now();
        if self.expiry == 0 {
            let (held, expiry) = (
                EXPIRY.load(Relaxed),
                now + policy::FUTURE_SPIN.as_nanos() as u64,
            );
            if held < now && (EXPIRY.compare_exchange(held, expiry, Relaxed, Relaxed)).is_ok() {
                self.expiry = expiry;
            }
        }
        if now < self.expiry && self.polls < 2 {
            self.polls += 1;
            PAUSES.fetch_add(1, Relaxed);
        }
        now < self.expiry
    }

    /// Gives the permit back, if this future has it.
    #[inline]
    pub fn end(&mut self) {
        let expiry = mem::take(&mut self.expiry);
        if expiry != 0 && is_disabled(Mechanism::OwnPermit) {
            EXPIRY.store(0, Relaxed);
        } else if expiry != 0 {
            _ = EXPIRY.compare_exchange(expiry, 0, Relaxed, Relaxed);
        }
    }
}

impl Drop for SpinPermit {
    #[inline]
    fn drop(&mut self) {
        self.end();
    }
}
