//! A `Vec` that is page-locked where it lies.

use std::sync::Arc;

use crate::backend::interface::Backend;
use crate::{Result, Scalar};

/// A `Vec` that the back end has page-locked. Making one and dropping one both call the driver, which may wait for the
/// device.
pub(crate) struct Registration<T> {
    data: Vec<T>,
    backend: Arc<dyn Backend>,
}

impl<T: Scalar> Registration<T> {
    /// Takes `data`, whose capacity is not zero, unless it fails.
    pub fn new(backend: &Arc<dyn Backend>, data: &mut Vec<T>) -> Result<Self> {
        let backend = Arc::clone(backend);
        // SAFETY: the elements do not move, and are unregistered before they are freed.
        unsafe { backend.register(data.as_mut_ptr() as u64, data.len().max(1) * size_of::<T>()) }?;
        let data = std::mem::take(data);
        Ok(Self { data, backend })
    }
}

impl<T> Drop for Registration<T> {
    fn drop(&mut self) {
        // SAFETY: `new` registered this, and a transfer owns a share of what it uses.
        unsafe { self.backend.unregister(self.data.as_mut_ptr() as u64) };
    }
}
