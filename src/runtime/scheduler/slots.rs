//! Gives each command its slot in a completion block, and hands the slots on with its launch list.

use slab::Slab;
use smallvec::SmallVec;

use crate::runtime::completion::block::{Completer, Completion, Payload};
use crate::runtime::execute::in_flight::InFlight;

/// A command's bit in one of the [`PendingBlocks`].
#[derive(Clone, Copy)]
pub(super) struct Slot {
    block: u32,
    index: u8,
}

impl Slot {
    fn bit(self) -> u64 {
        1 << self.index
    }
}

/// The completion blocks that have commands which have not been launched.
#[derive(Default)]
pub(super) struct PendingBlocks {
    completers: Slab<Completer>,
    last: Option<Slot>,
}

impl PendingBlocks {
    /// The slot of the next submission. `begun` has the blocks that submissions have begun.
    #[inline]
    pub fn next_slot(&mut self, begun: &mut impl Iterator<Item = Completer>) -> Slot {
        let (block, index) = match self.last {
            Some(Slot { block, index }) if u32::from(index) + 1 < u64::BITS => (block, index + 1),
            _ => {
                let completer = begun
                    .next()
                    .expect("a block comes with its first submission");
                (self.completers.insert(completer) as u32, 0)
            }
        };
        *self.last.insert(Slot { block, index })
    }

    /// Whether the future of a download is gone.
    pub fn is_abandoned(&self, slot: Slot) -> bool {
        self.completers[slot.block as usize].is_abandoned(slot.bit())
    }

    /// Gives `work` all that the reactor needs to wake its futures if nothing fails. `slots` has, for each
    /// command in the list, its own slot and that of its inline download.
    pub fn hand_over(&mut self, work: &mut InFlight, slots: impl Fn(u32) -> (Slot, Option<Slot>)) {
        let mut runs = SmallVec::<[(u32, u64); 8]>::new();
        let mut destination = |slot: Slot| {
            match runs.last_mut() {
                Some((block, bits)) if *block == slot.block => *bits |= slot.bit(),
                _ => runs.push((slot.block, slot.bit())),
            }
            (runs.len() as u32 - 1, slot.bit())
        };
        work.destinations
            .extend(work.list.entries.iter().map(|entry| {
                let (own, download) = slots(entry.id);
                let own = destination(own);
                [own, download.map_or(own, &mut destination)]
            }));
        work.completions
            .extend(runs.into_iter().map(|(block, bits)| Completion {
                completer: self.split(block, bits),
                outcomes: Vec::new(),
            }));
        let downloads = work.downloads.len();
        for (position, memory) in work.downloads.drain(..) {
            let (index, bit) = work.destinations[position][1];
            let Completion {
                completer,
                outcomes,
            } = &mut work.completions[index as usize];
            if outcomes.is_empty() {
                outcomes.reserve(downloads.min(completer.bits().count_ones() as usize));
            }
            outcomes.push((bit, Ok(Payload::Memory(memory))));
        }
    }

    fn split(&mut self, block: u32, bits: u64) -> Completer {
        let completer = &mut self.completers[block as usize];
        match completer.bits() == bits {
            true => self.completers.remove(block as usize),
            false => completer.split(bits),
        }
    }
}
