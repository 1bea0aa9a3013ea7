//! A result on a device that is computed once, and kept for later callers.

use crate::base::locks::Mutex;
use crate::runtime::Waiter;
use crate::{Device, DeviceMatrix, Scalar};

/// A cached result, which is forgotten if it has failed, since a lack of memory may pass.
pub(super) struct Kept<V>(Mutex<Option<Entry<V>>>);

struct Entry<V> {
    value: V,
    parts: Vec<Waiter>,
    /// The device's count of refusals, from before the work began.
    refusals: u64,
}

impl<V> Default for Kept<V> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<V: Clone> Kept<V> {
    pub fn get(&self, device: &Device) -> Option<V> {
        let mut kept = self.0.lock();
        kept.take_if(|entry| {
            // A caller may learn of a refusal, and try again, before the parts have heard of it.
            let is_in_doubt = entry.refusals != device.refusals();
            (entry.parts.iter())
                .any(|part| (is_in_doubt && !part.is_complete()) || part.has_failed())
        });
        kept.as_ref().map(|entry| entry.value.clone())
    }

    /// Keeps `value`, which fails if any of its `parts` does. `refusals` is [`Device::refusals`] from before its work
    /// began.
    pub fn set<'a, T: Scalar>(
        &self,
        value: V,
        parts: impl IntoIterator<Item = &'a DeviceMatrix<T>>,
        refusals: u64,
    ) -> V {
        let parts = parts
            .into_iter()
            .map(|part| part.handle.written())
            .collect();
        *self.0.lock() = Some(Entry {
            value: value.clone(),
            parts,
            refusals,
        });
        value
    }
}
