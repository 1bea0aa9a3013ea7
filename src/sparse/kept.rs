//! A result on a device that is computed once, and kept for later callers.

use crate::base::locks::Mutex;
use crate::runtime::Waiter;
use crate::{DeviceMatrix, Scalar};

/// A cached result, which is forgotten once it is known to have failed, since a lack of memory may pass.
pub(super) struct Kept<V>(Mutex<Option<(V, Vec<Waiter>)>>);

impl<V> Default for Kept<V> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<V: Clone> Kept<V> {
    pub fn get(&self) -> Option<V> {
        let mut kept = self.0.lock();
        kept.take_if(|(_, parts)| parts.iter().any(Waiter::has_failed));
        kept.as_ref().map(|(value, _)| value.clone())
    }

    /// Keeps `value`, which fails if any of its `parts` does.
    pub fn set<'a, T: Scalar>(
        &self,
        value: V,
        parts: impl IntoIterator<Item = &'a DeviceMatrix<T>>,
    ) -> V {
        let parts = parts
            .into_iter()
            .map(|part| part.handle.written())
            .collect();
        *self.0.lock() = Some((value.clone(), parts));
        value
    }
}
