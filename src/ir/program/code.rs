//! A function as a back end gets it: instructions over pieces of storage that are written in place.

use std::collections::BTreeMap;

use super::function::{Id, Merge, Shape, Step};
use crate::base::scalar::Dtype;

/// Whose a piece of storage is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Home {
    /// Each problem has its own.
    Problem,
    /// Each problem has its own, which holds a matrix for each iteration of a loop.
    Sequence,
    /// All problems read this captured buffer.
    Captured(usize),
    /// Each problem has its own, which is a status.
    Status,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Storage {
    pub shape: Shape,
    pub home: Home,
    /// The first and the last position at which it is in use.
    pub lifetime: (u32, u32),
}

/// A copy between all of a piece of storage, and an argument or a result.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Transfer {
    /// The place of the argument or result in the list of the results, and then the arguments.
    pub port: usize,
    pub storage: Id,
    /// Whether the copy is of the slice that belongs to this iteration of the innermost loop.
    pub is_slice: bool,
}

/// Values here are pieces of storage, and an update changes its piece in place. The stride of a view is
/// the bytes from one iteration of the innermost loop to the next.
#[derive(Clone, Debug)]
pub(crate) enum Instruction {
    Step(Step),
    Merge(Merge),
    Load(Transfer),
    Store(Transfer),
    Loop {
        count: u32,
        is_backward: bool,
        /// A real number. The loop may end before an iteration in which that is zero.
        running: Option<Id>,
        body: Vec<Instruction>,
    },
}

#[derive(Clone, Debug)]
pub(crate) struct Code {
    /// The type of the elements. Where it is complex, some steps may be of its real type.
    pub dtype: Dtype,
    pub storage: Vec<Storage>,
    pub instructions: Vec<Instruction>,
    /// The piece that ends with the problem's status, if it can fail.
    pub status: Option<Id>,
    pub results: Vec<Shape>,
    pub arguments: Vec<Shape>,
}

impl Code {
    /// Passes `visit` each step, and how often a problem runs it.
    pub fn each_step<'a>(&'a self, mut visit: impl FnMut(&'a Step, u64)) {
        fn walk<'a>(body: &'a [Instruction], times: u64, visit: &mut dyn FnMut(&'a Step, u64)) {
            for instruction in body {
                match instruction {
                    Instruction::Step(step) => visit(step, times),
                    Instruction::Loop { count, body, .. } => {
                        walk(body, times.saturating_mul((*count).into()), visit);
                    }
                    Instruction::Merge(_) | Instruction::Load(_) | Instruction::Store(_) => {}
                }
            }
        }
        walk(&self.instructions, 1, &mut visit);
    }

    /// The [work](crate::ir::Call::work) in one problem.
    pub fn work(&self) -> u64 {
        let ports = self.results.iter().chain(&self.arguments);
        let mut work: u64 = ports.map(|shape| shape.view().len() as u64).sum();
        self.each_step(|step, times| {
            work = work.saturating_add(step.call().work().saturating_mul(times));
        });
        work
    }

    /// Places the pieces that have a `size` in one range, where those in use together do not overlap. Gives
    /// the offset of each, and the length of the range.
    pub fn place(&self, size: impl Fn(Id, &Storage) -> Option<usize>) -> (Vec<usize>, usize) {
        let mut events = Vec::new();
        for (storage, id) in self.storage.iter().zip(0..) {
            if let Some(size) = size(id, storage) {
                let (first, last) = storage.lifetime;
                events.extend([(first, false, !size, id), (last, true, !size, id)]);
            }
        }
        // At one position, pieces begin before any ends, the largest first.
        events.sort_unstable();
        let (mut offsets, mut end) = (vec![0; self.storage.len()], 0);
        // The start and the length of each gap.
        let mut gaps = BTreeMap::from([(0, usize::MAX)]);
        for (_, ends, size, id) in events {
            let (size, offset) = (!size, &mut offsets[id as usize]);
            if ends {
                let length = size + gaps.remove(&(*offset + size)).unwrap_or(0);
                match gaps.range_mut(..*offset).next_back() {
                    Some((start, before)) if start + *before == *offset => *before += length,
                    _ => _ = gaps.insert(*offset, length),
                }
                continue;
            }
            let fitting = gaps.iter().filter(|&(_, &length)| length >= size);
            let (&start, &length) =
                (fitting.min_by_key(|gap| gap.1)).expect("the last gap has no end");
            gaps.remove(&start);
            gaps.extend((length > size).then_some((start + size, length - size)));
            (*offset, end) = (start, end.max(start + size));
        }
        (offsets, end)
    }
}
