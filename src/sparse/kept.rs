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

/// The place for a result that is not kept. It is taken before the result's work begins.
pub(super) struct Vacancy<'a, V> {
    kept: &'a Kept<V>,
    refusals: u64,
}

impl<V: Clone> Kept<V> {
    /// The result, or else the place for a new one.
    pub fn get(&self, device: &Device) -> Result<V, Vacancy<'_, V>> {
        self.get_if(device, |_| true)
    }

    /// As [`get`](Self::get), for a result that `suits`.
    pub fn get_if(
        &self,
        device: &Device,
        suits: impl FnOnce(&V) -> bool,
    ) -> Result<V, Vacancy<'_, V>> {
        let mut kept = self.0.lock();
        let refusals = device.refusals();
        kept.take_if(|entry| {
            // A caller may learn of a refusal, and try again, before the parts have heard of it.
            let is_in_doubt = entry.refusals != refusals;
            (entry.parts.iter())
                .any(|part| (is_in_doubt && !part.is_complete()) || part.has_failed())
        });
        let value = kept
            .as_ref()
            .map(|entry| &entry.value)
            .filter(|value| suits(value));
        value.cloned().ok_or(Vacancy {
            kept: self,
            refusals,
        })
    }
}

impl<V: Clone> Vacancy<'_, V> {
    /// Keeps `value`, which fails if any of its `parts` does.
    pub fn fill<'a, T: Scalar>(
        self,
        value: V,
        parts: impl IntoIterator<Item = &'a DeviceMatrix<T>>,
    ) -> V {
        let parts = parts
            .into_iter()
            .map(|part| part.handle.written())
            .collect();
        *self.kept.0.lock() = Some(Entry {
            value: value.clone(),
            parts,
            refusals: self.refusals,
        });
        value
    }
}
