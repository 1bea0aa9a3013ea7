//! The scheduler's table of buffers.
//!
//! A buffer gets its memory when its first command is launched. It gives the memory back when the
//! users' last handle is gone and the last command that uses it has retired.

use std::any::Any;
use std::mem::{self, ManuallyDrop};
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::hazards::Hazards;
use super::table::{KEPT_IDS, Table};
use crate::Error;
use crate::ir::Space;
use crate::runtime::channel::submission::Key;
use crate::runtime::execute::in_flight::BufferId;
use crate::runtime::memory::{Memory, Pool, RawBlock, block_size};
use crate::runtime::sync::mutation::{Mechanism, is_disabled};

/// Why a buffer holds no result.
#[derive(Clone)]
pub(super) struct Failure {
    /// The place in program order of the command that failed first.
    pub order: u64,
    pub error: Error,
    /// Whether the failure only says that the buffer's own LU factors are singular. They are whole all the same.
    pub is_readable: bool,
    pub _kept: Option<Arc<dyn Any + Send + Sync>>,
}

#[derive(Default)]
enum Storage {
    #[default]
    None,
    Device(RawBlock),
    /// The host's side of a transfer, or other memory with an owner of its own. Only
    /// [`BufferTable::remove`] frees it: if a panic drops the table, the device may still be reading.
    Owned(ManuallyDrop<Memory>),
}

#[derive(Default)]
pub(super) struct Buffer {
    pub bytes: usize,
    pub space: Space,
    /// The address of the buffer's memory, or zero until it has any.
    pub address: u64,
    storage: Storage,
    /// The bytes that the buffer has from a pool.
    block: usize,
    pub has_handle: bool,
    /// The unretired commands that use the buffer, and one more while it has a handle.
    users: u32,
    /// The users, without the commands that only write the buffer.
    pub readers: u32,
    pub hazards: Hazards,
    /// The command whose write was the last to be launched or refused.
    pub writer: u32,
    /// Whether that write was refused, so that there is nothing to read.
    pub is_unwritten: bool,
    /// Why the last write to retire failed.
    pub failure: Option<Box<Failure>>,
}

impl Buffer {
    pub fn give(&mut self, block: RawBlock) {
        (self.address, self.storage) = (block.address(), Storage::Device(block));
    }

    pub fn own(&mut self, memory: Memory) {
        self.address = memory.address();
        self.storage = Storage::Owned(ManuallyDrop::new(memory));
    }
}

#[derive(Default)]
pub(super) struct BufferTable {
    /// The buffers that users have handles to.
    held: FxHashMap<Key, BufferId>,
    buffers: Table<Buffer>,
    /// Device memory on its way back to the pool.
    freed: Vec<RawBlock>,
    /// The bytes in the blocks of the buffers that have handles.
    bytes_with_handles: usize,
    /// The bytes in the blocks of the other buffers, and their number.
    temporaries: (usize, usize),
    /// Whether work has been given up while it may be running. Nothing is freed from then on.
    pub leaks: bool,
}

impl BufferTable {
    /// Finds the buffer of a handle. One that is new gets this size and space.
    #[inline]
    pub fn find(&mut self, key: Key, bytes: usize, space: Space) -> BufferId {
        let create = || {
            self.buffers.insert(Buffer {
                bytes,
                space,
                has_handle: true,
                users: 1,
                readers: 1,
                ..Buffer::default()
            })
        };
        *self.held.entry(key).or_insert_with(create)
    }

    /// Makes a buffer with no handle, for one command to use.
    pub fn adopt(&mut self, memory: Memory) -> BufferId {
        let id = self.buffers.insert(Buffer::default());
        self[id].own(memory);
        id
    }

    /// Gives a handle's new buffer a user's memory. That user counts as a reader for good.
    pub fn import(&mut self, key: Key, memory: Memory) {
        let id = self.find(key, 0, Space::Adopted);
        self[id].own(memory);
        self[id].readers += 1;
    }

    /// Counts the block that a buffer has just been given by a pool.
    #[inline]
    pub fn count(&mut self, id: BufferId) {
        let buffer = &mut self.buffers[id];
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

    /// Counts one more user of a buffer.
    #[inline]
    pub fn join(&mut self, id: BufferId, reads: bool) -> &mut Buffer {
        let buffer = &mut self[id];
        buffer.users += 1;
        buffer.readers += u32::from(reads);
        buffer
    }

    /// Undoes a [`join`](Self::join).
    #[inline]
    pub fn leave(&mut self, id: BufferId, reads: bool) {
        let buffer = &mut self[id];
        buffer.users -= 1;
        buffer.readers -= u32::from(reads);
        if buffer.users == 0 {
            self.remove(id);
        }
    }

    /// Notes that the last handle with this key is gone.
    pub fn release(&mut self, key: Key) {
        let Some(id) = self.held.remove(&key) else {
            return;
        };
        // A burst must not leave its room behind for good.
        let needed = self.held.len().max(KEPT_IDS as usize);
        if self.held.capacity() > 4 * needed {
            self.held.shrink_to(needed);
        }
        let buffer = &mut self.buffers[id];
        buffer.has_handle = false;
        if buffer.block > 0 {
            self.bytes_with_handles -= buffer.block;
            self.count(id);
        }
        if is_disabled(Mechanism::HeldMemory)
            && let Storage::Device(block) = mem::take(&mut self[id].storage)
        {
            self.freed.push(block);
        }
        self.leave(id, true);
    }

    fn remove(&mut self, id: BufferId) {
        let buffer = self.buffers.remove(id);
        if buffer.block > 0 {
            self.temporaries = (self.temporaries.0 - buffer.block, self.temporaries.1 - 1);
        }
        match buffer.storage {
            _ if self.leaks => {}
            Storage::None => {}
            Storage::Device(block) => self.freed.push(block),
            Storage::Owned(memory) => drop(ManuallyDrop::into_inner(memory)),
        }
    }

    /// Gives freed device memory back to `pool`, with one lock.
    pub fn flush(&mut self, pool: &Pool) {
        if !self.freed.is_empty() {
            pool.give_back(self.freed.drain(..));
            self.freed.shrink_to(KEPT_IDS as usize);
        }
    }
}

impl Index<BufferId> for BufferTable {
    type Output = Buffer;

    #[inline]
    fn index(&self, id: BufferId) -> &Buffer {
        &self.buffers[id]
    }
}

impl IndexMut<BufferId> for BufferTable {
    #[inline]
    fn index_mut(&mut self, id: BufferId) -> &mut Buffer {
        &mut self.buffers[id]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::channel::submission::next_key;

    #[test]
    fn the_room_for_a_burst_is_given_back_though_a_buffer_stays() {
        let (mut table, staying) = (BufferTable::default(), next_key());
        let id = table.find(staying, 24, Space::Device);
        let burst = Vec::from_iter((0..300_000).map(|_| next_key()));
        for &key in &burst {
            table.find(key, 8, Space::Device);
        }
        assert!(table.buffers.end() > 300_000);
        burst.into_iter().for_each(|key| table.release(key));
        assert!(table.buffers.end() <= KEPT_IDS as usize);
        assert!(table.held.capacity() <= 4 * KEPT_IDS as usize);
        assert_eq!(table.find(staying, 0, Space::Device), id);
        assert_eq!(table[id].bytes, 24);
    }
}
