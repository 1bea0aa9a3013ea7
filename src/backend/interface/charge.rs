//! Counts memory that comes from outside a device's pools, such as a library's, towards its limit.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::Result;

/// A device's memory limit, as a launch sees it.
pub(crate) trait Budget: Sync {
    /// Counts so many bytes, which the caller is about to allocate, or fails if they would pass the
    /// limit. It may first wait for work in flight. It does not ask whether the system has them.
    fn charge(&self, bytes: usize) -> Result<Charge>;
}

/// Bytes that count as a device's until this is dropped. Keep it beside the memory that it stands for.
#[derive(Default)]
#[must_use = "the bytes count only while it is kept"]
pub(crate) struct Charge {
    total: Option<Arc<AtomicUsize>>,
    bytes: usize,
}

impl Charge {
    /// Adds `bytes` to a device's `total`.
    pub fn new(total: &Arc<AtomicUsize>, bytes: usize) -> Self {
        total.fetch_add(bytes, Relaxed);
        let total = Some(Arc::clone(total));
        Self { total, bytes }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        if let Some(total) = &self.total {
            total.fetch_sub(self.bytes, Relaxed);
        }
    }
}

/// A budget that counts nothing.
#[cfg(test)]
pub(crate) struct Unlimited;

#[cfg(test)]
impl Budget for Unlimited {
    fn charge(&self, _: usize) -> Result<Charge> {
        Ok(Charge::default())
    }
}
