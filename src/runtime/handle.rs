//! What users hold of a buffer: a name for it, and nothing that the device's threads touch.
//!
//! Moving a cache line between cores takes as long as all else in a small operation. So the buffer
//! itself belongs to the scheduler, which is told by message when the last handle is gone.

use std::cell::Cell;
use std::hash::Hasher;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering, fence};

use super::{Command, Device, Safeguard, Waiter, omits};
use crate::backend::{Opcode, Space, View};
use crate::scalar::Dtype;
use crate::{Error, ErrorKind};

/// Names a buffer. It is never used again for another.
pub(super) type Key = NonZeroU64;

#[inline]
pub(super) fn next_key() -> Key {
    const STRIDE: u64 = 1 << 16;
    static UNCLAIMED: AtomicU64 = AtomicU64::new(0);
    thread_local! {
        static NEXT: Cell<u64> = const { Cell::new(0) };
    }
    let mut key = NEXT.get();
    if key.is_multiple_of(STRIDE) {
        key = UNCLAIMED.fetch_add(STRIDE, Ordering::Relaxed);
    }
    NEXT.set(key + 1);
    Key::MIN.saturating_add(key)
}

/// Hashes one key. Runs of eight, which are mostly used together, get neighbouring buckets.
#[derive(Default)]
pub(super) struct KeyHasher(u64);

impl Hasher for KeyHasher {
    fn write(&mut self, _: &[u8]) {
        unreachable!("a key is hashed as a `u64`");
    }

    #[inline]
    fn write_u64(&mut self, key: u64) {
        const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
        let run = (key / 8).wrapping_mul(ODD) >> 32;
        // The table takes its bucket from the low bits, and tells neighbours apart by the top ones.
        self.0 = key.wrapping_mul(ODD) & !0 << 40 | run << 3 | (key % 8);
    }

    #[inline]
    fn finish(&self) -> u64 {
        self.0
    }
}

/// A share in a buffer on a device. Its first command must write all of its bytes.
#[derive(Clone)]
pub(crate) struct Handle(Arc<Name>);

struct Name {
    /// Keeps the device's threads alive for as long as anything could give them work.
    device: Device,
    key: Key,
    bytes: usize,
    space: Space,
    /// Whether a command that should have written it was turned away. The scheduler does not know of
    /// that, nor perhaps of the buffer, so no later command may name it.
    is_spoilt: AtomicBool,
    /// Whether it stands in for adopted memory that a write could not go to. It is spoilt too.
    is_misplaced: bool,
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

    /// Unless `space` is pooled, the buffer's first command [lodges](Command::lodge) it.
    #[inline]
    pub fn new_in(device: &Device, bytes: usize, space: Space) -> Self {
        Self::named(device, bytes, space, false)
    }

    /// A handle that stands in for adopted memory which a write could not go to. Every command that
    /// names it fails, so that no later write succeeds where the memory's owner would not look.
    pub fn misplace(device: &Device) -> Self {
        Self::named(device, 0, Space::Adopted, true)
    }

    /// Why no command may name it, if it is such a stand-in.
    pub(super) fn misplaced(&self) -> Option<Error> {
        let message = "a write could not go to the matrix's adopted memory, which is unchanged: a clone, a view, \
                       a loan or a running solve shared it, or the write needed a layout without gaps; \
                       drop those first, or `copy` what is to be kept, and adopt the memory again";
        (self.0.is_misplaced).then(|| Error::new(ErrorKind::InvalidInput, message))
    }

    #[inline]
    fn named(device: &Device, bytes: usize, space: Space, is_misplaced: bool) -> Self {
        let (device, key) = (device.clone(), next_key());
        Self(Arc::new(Name {
            device,
            key,
            bytes,
            space,
            is_spoilt: is_misplaced.into(),
            is_misplaced,
            is_oversized: false.into(),
        }))
    }

    #[inline]
    pub fn space(&self) -> Space {
        self.0.space
    }

    pub(super) fn key(&self) -> Key {
        self.0.key
    }

    #[inline]
    pub(super) fn is_spoilt(&self) -> bool {
        self.0.is_spoilt.load(Ordering::Relaxed)
    }

    pub(super) fn spoil(&self) {
        self.0.is_spoilt.store(true, Ordering::Relaxed);
    }

    #[inline]
    pub fn is_oversized(&self) -> bool {
        self.0.is_oversized.load(Ordering::Relaxed)
    }

    pub fn mark_oversized(&self) {
        self.0.is_oversized.store(true, Ordering::Relaxed);
    }

    pub fn bytes(&self) -> usize {
        self.0.bytes
    }

    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// Waits for the writes to the buffer so far, and fails if the buffer carries a failure.
    pub fn written(&self) -> Waiter {
        let mut command = Command::new(self.device(), Opcode::Nop, Dtype::F32);
        command.read(0, self, &View::default());
        command.enqueue()
    }

    /// Whether the buffer may be written: no other handle shares it, nor a user who only lent it, and
    /// it is not spoilt. If so, all that the others submitted is ahead of what this thread submits next.
    ///
    /// Adopted memory counts even if it is spoilt, so that a write to it fails, and does not succeed in
    /// new storage where its user would not look.
    pub fn is_unique(&self) -> bool {
        let alone = Arc::strong_count(&self.0) == 1 || omits(Safeguard::CopyOnWrite);
        let unique = alone && self.space() != Space::Viewed;
        fence(Ordering::Acquire);
        unique && (!self.is_spoilt() || self.space() == Space::Adopted)
    }
}

impl Drop for Name {
    fn drop(&mut self) {
        let shared = self.device.shared();
        shared.released.push(self.key, &shared.intake);
    }
}
