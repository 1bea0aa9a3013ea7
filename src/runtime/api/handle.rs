//! What users hold of a buffer: a name for it, and nothing that the device's threads touch.
//!
//! Moving a cache line between cores takes as long as all else in a small operation. So the buffer
//! itself belongs to the scheduler, which is told by message when the last handle is gone.

use std::any::Any;
use std::sync::atomic::{AtomicBool, Ordering, fence};
use std::sync::{Arc, Weak};

use super::device::Device;
use crate::ir::Space;
use crate::runtime::channel::submission::{Key, next_key};
use crate::runtime::sync::mutation::{Mechanism, is_disabled};
use crate::{Error, ErrorKind};

/// A share in a buffer on a device. Its first command must write all of its bytes.
#[derive(Clone)]
pub(crate) struct Handle(Arc<Name>);

struct Name {
    /// The device, whose threads this keeps alive for as long as anything could give them work.
    device: Device,
    key: Key,
    bytes: usize,
    space: Space,
    /// Whether a command that should have written the buffer was rejected. The scheduler does not know of
    /// that, nor perhaps of the buffer, so no later command may name it.
    is_poisoned: AtomicBool,
    /// Whether the handle stands in for adopted memory that a write could not go to. It is poisoned too.
    is_misplaced: bool,
    /// Whether the buffer was written while a program was traced, and so exists only there. It is poisoned too.
    is_traced: AtomicBool,
    /// Whether its first command was refused, because it was past the device's limit.
    is_oversized: AtomicBool,
}

impl PartialEq for Handle {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Handle {
    #[inline]
    pub fn new(device: &Device, bytes: usize) -> Self {
        Self::new_in(device, bytes, Space::Device)
    }

    /// Names a new buffer. Unless `space` is pooled, its first command [imports](super::command::Command::import) its
    /// memory.
    #[inline]
    pub fn new_in(device: &Device, bytes: usize, space: Space) -> Self {
        Self::named(device, bytes, space, false)
    }

    /// A handle that stands in for adopted memory which a write could not go to. Every command that
    /// names it fails, so that no later write succeeds where the memory's owner would not look.
    pub fn misplace(device: &Device) -> Self {
        Self::named(device, 0, Space::Adopted, true)
    }

    /// Why no command may name it, if it is such a stand-in, or is traced.
    pub(crate) fn fault(&self) -> Option<Error> {
        if self.is_traced() {
            return Some(escaped());
        }
        let message = "a write could not go to the matrix's adopted memory, which is unchanged: a clone, a view, \
                       a loan or a running solve shared it, or the write needed a layout without gaps; \
                       drop those first, or `copy` what is to be kept, and adopt the memory again";
        (self.0.is_misplaced).then(|| Error::invalid(message))
    }

    #[inline]
    fn named(device: &Device, bytes: usize, space: Space, is_misplaced: bool) -> Self {
        let (device, key) = (device.clone(), next_key());
        Self(Arc::new(Name {
            device,
            key,
            bytes,
            space,
            is_poisoned: is_misplaced.into(),
            is_misplaced,
            is_traced: false.into(),
            is_oversized: false.into(),
        }))
    }

    #[inline]
    pub fn space(&self) -> Space {
        self.0.space
    }

    #[inline]
    pub(crate) fn key(&self) -> Key {
        self.0.key
    }

    #[inline]
    pub(crate) fn is_poisoned(&self) -> bool {
        self.0.is_poisoned.load(Ordering::Relaxed)
    }

    pub(crate) fn poison(&self) {
        self.0.is_poisoned.store(true, Ordering::Relaxed);
    }

    fn is_traced(&self) -> bool {
        self.0.is_traced.load(Ordering::Relaxed)
    }

    pub(super) fn mark_traced(&self) {
        self.0.is_traced.store(true, Ordering::Relaxed);
        self.poison();
    }

    #[inline]
    pub fn is_oversized(&self) -> bool {
        self.0.is_oversized.load(Ordering::Relaxed)
    }

    pub fn mark_oversized(&self) {
        self.0.is_oversized.store(true, Ordering::Relaxed);
    }

    /// A reference whose strong count is the number of handles.
    pub(super) fn watch(&self) -> Weak<dyn Any> {
        Arc::downgrade(&self.0) as _
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.0.bytes
    }

    #[inline]
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// Whether the buffer may be written: no other handle shares it, nor a user who only lent it, and
    /// it is not poisoned. If so, all that the others submitted is ahead of what this thread submits next.
    ///
    /// Adopted memory counts even if it is poisoned, so that a write to it fails, and does not succeed in
    /// new storage where its user would not look. So does a traced buffer, which its trace can write.
    #[inline]
    pub fn is_unique(&self) -> bool {
        let alone = Arc::strong_count(&self.0) == 1 || is_disabled(Mechanism::CopyOnWrite);
        let unique = alone && self.space() != Space::Viewed;
        fence(Ordering::Acquire);
        unique && (!self.is_poisoned() || self.space() == Space::Adopted || self.is_traced())
    }
}

/// The error of a traced value that is used where it does not exist.
pub(super) fn escaped() -> Error {
    let message = "a traced value has escaped: it has no contents outside the closure of `Program::compile`, \
                   `repeat` or `scan` that made it, nor on another thread; return it from that closure \
                   instead, and there write only to a clone of a matrix that is captured";
    Error::invalid(message)
}

/// The error of an operand that is on another device than its command.
#[cold]
pub(super) fn mismatch(what: &str, found: &Device, expected: &Device) -> Error {
    let message = format!(
        "{what} is on {found}, but the operation is on another device, {expected}; open a \
         `Device` once and clone it to share it, or move the matrix with `to_device`"
    );
    Error::new(ErrorKind::DeviceMismatch, message)
}

impl Drop for Name {
    fn drop(&mut self) {
        let shared = self.device.shared();
        shared.released.push(self.key, &shared.submissions);
    }
}
