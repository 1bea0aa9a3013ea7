//! The scheduler's table of buffers.
//!
//! A buffer gets its memory when its first command is launched. It gives the memory back when the
//! users' last handle is gone and the last command that uses it has retired.

use std::any::Any;
use std::collections::HashMap;
use std::hash::BuildHasherDefault;
use std::mem::{self, ManuallyDrop};
use std::sync::Arc;

use super::cache::warm;
use super::flight::Tables;
use super::graph::Hazards;
use super::handle::{Key, KeyHasher};
use super::ids::Ids;
use super::memory::{Pool, Slot, block_size};
use super::{Memory, Safeguard, omits};
use crate::Error;
use crate::backend::Space;

pub(super) type BufferId = u32;

#[derive(Clone)]
pub(super) struct Failure {
    /// The place in program order of the command that it began in.
    pub order: u64,
    pub error: Error,
    /// Whether it only says that the buffer's own LU factors are singular. They are whole all the same.
    pub is_readable: bool,
    pub _kept: Option<Arc<dyn Any + Send + Sync>>,
}

#[derive(Default)]
enum Storage {
    #[default]
    None,
    Device(Slot),
    /// The host's side of a transfer, or other memory with an owner of its own. Only [`Ledger::remove`] frees it: if a panic drops the ledger, the
    /// device may still be reading.
    Owned(ManuallyDrop<Memory>),
}

#[derive(Default)]
pub(super) struct Buffer {
    pub bytes: usize,
    pub space: Space,
    /// Zero until it has memory.
    pub address: u64,
    storage: Storage,
    /// The bytes that it has from a pool.
    block: usize,
    pub has_handle: bool,
    /// The unretired commands that use it, and one more while users have a handle to it.
    users: u32,
    /// The same, without the commands that only write it.
    pub watchers: u32,
    pub hazards: Hazards,
    /// The command whose write was the last to be launched or refused.
    pub writer: u32,
    /// That write was refused, so there is nothing to read.
    pub void: bool,
    /// Why the last write to retire failed.
    failure: Option<Failure>,
}

impl Buffer {
    pub fn give(&mut self, slot: Slot) {
        (self.address, self.storage) = (slot.address(), Storage::Device(slot));
    }

    pub fn own(&mut self, memory: Memory) {
        self.address = memory.address();
        self.storage = Storage::Owned(ManuallyDrop::new(memory));
    }

    pub fn failure(&self) -> Option<&Failure> {
        self.failure.as_ref()
    }
}

#[derive(Default)]
pub(super) struct Ledger {
    /// The buffers that users have handles to.
    held: HashMap<Key, BufferId, BuildHasherDefault<KeyHasher>>,
    ids: Ids,
    /// By id. Those of other ids are as new.
    buffers: Vec<Buffer>,
    /// Device memory on its way back to the pool.
    freed: Vec<Slot>,
    /// From flights that have retired.
    pub spare_tables: Vec<Tables>,
    /// The bytes in the blocks of the buffers that have handles.
    bytes_with_handles: usize,
    /// The bytes in the blocks of the other buffers, and their number.
    temporaries: (usize, usize),
    /// Set once work has been given up while it may be running. Nothing is freed from then on.
    pub leaks: bool,
}

#[inline]
fn take_place(ids: &mut Ids, buffers: &mut Vec<Buffer>) -> BufferId {
    let id = ids.take();
    if id == buffers.len() {
        buffers.push(Buffer::default());
    }
    warm(buffers.get(ids.next()));
    id as BufferId
}

impl Ledger {
    /// The buffer of a handle. One that is new gets this size and space.
    #[inline]
    pub fn find(&mut self, key: Key, bytes: usize, space: Space) -> BufferId {
        *self.held.entry(key).or_insert_with(|| {
            let id = take_place(&mut self.ids, &mut self.buffers);
            let buffer = &mut self.buffers[id as usize];
            (buffer.bytes, buffer.space, buffer.users, buffer.watchers) = (bytes, space, 1, 1);
            buffer.has_handle = true;
            id
        })
    }

    /// A buffer with no handle, for one command to use.
    pub fn adopt(&mut self, memory: Memory) -> BufferId {
        let id = take_place(&mut self.ids, &mut self.buffers);
        self.get(id).own(memory);
        id
    }

    /// Gives a handle's new buffer a user's memory, which that user may be watching.
    pub fn lodge(&mut self, key: Key, memory: Memory) {
        let id = self.find(key, 0, Space::Adopted);
        let buffer = self.get(id);
        buffer.own(memory);
        buffer.watchers += 1;
    }

    #[inline]
    pub fn get(&mut self, id: BufferId) -> &mut Buffer {
        &mut self.buffers[id as usize]
    }

    #[inline]
    pub fn buffer(&self, id: BufferId) -> &Buffer {
        &self.buffers[id as usize]
    }

    /// Counts the block that a buffer has just been given by a pool.
    #[inline]
    pub fn count(&mut self, id: BufferId) {
        let buffer = &mut self.buffers[id as usize];
        buffer.block = block_size(buffer.bytes);
        if buffer.has_handle {
            self.bytes_with_handles += buffer.block;
        } else {
            self.temporaries = (self.temporaries.0 + buffer.block, self.temporaries.1 + 1);
        }
    }

    pub fn bytes_with_handles(&self) -> usize {
        self.bytes_with_handles
    }

    /// The bytes of the buffers that only unfinished commands keep.
    pub fn temporary_bytes(&self) -> usize {
        self.temporaries.0
    }

    pub fn mean_temporary(&self) -> usize {
        self.temporaries.0 / self.temporaries.1.max(1)
    }

    /// Starts fetching a buffer.
    #[inline]
    pub fn warm(&self, id: BufferId) {
        warm(self.buffers.get(id as usize));
    }

    /// Counts one more user of a buffer.
    #[inline]
    pub fn join(&mut self, id: BufferId, watches: bool) -> &mut Buffer {
        let buffer = self.get(id);
        buffer.users += 1;
        buffer.watchers += u32::from(watches);
        buffer
    }

    /// Undoes a [`join`](Self::join).
    #[inline]
    pub fn leave(&mut self, id: BufferId, watched: bool) {
        let buffer = self.get(id);
        buffer.users -= 1;
        buffer.watchers -= u32::from(watched);
        if buffer.users == 0 {
            self.remove(id);
        }
    }

    /// Notes that the last handle with this key is gone.
    pub fn release(&mut self, key: Key) {
        if let Some(id) = self.held.remove(&key) {
            let buffer = &mut self.buffers[id as usize];
            buffer.has_handle = false;
            if buffer.block > 0 {
                self.bytes_with_handles -= buffer.block;
                self.count(id);
            }
            if omits(Safeguard::HeldMemory)
                && let Storage::Device(slot) = mem::take(&mut self.get(id).storage)
            {
                self.freed.push(slot);
            }
            self.leave(id, true);
        }
    }

    fn remove(&mut self, id: BufferId) {
        let buffer = &mut self.buffers[id as usize];
        self.ids.give_back(id as usize);
        if buffer.block > 0 {
            self.temporaries = (self.temporaries.0 - buffer.block, self.temporaries.1 - 1);
        }
        match mem::take(&mut buffer.storage) {
            _ if self.leaks => {}
            Storage::None => {}
            Storage::Device(slot) => self.freed.push(slot),
            Storage::Owned(memory) => drop(ManuallyDrop::into_inner(memory)),
        }
        *buffer = Buffer::default();
    }

    pub fn set_failure(&mut self, id: BufferId, failure: Option<Failure>) {
        self.get(id).failure = failure;
    }

    /// Gives freed device memory back to `pool`, with one lock.
    pub fn flush(&mut self, pool: &Pool) {
        if self.freed.is_empty() {
            return;
        }
        pool.give_back(self.freed.drain(..));
        // A burst should not leave its tables behind for good.
        if self.ids.is_empty() && self.buffers.capacity() > 1 << 16 {
            *self = Self {
                leaks: self.leaks,
                ..Self::default()
            };
        }
    }
}
