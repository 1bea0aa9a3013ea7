//! Assembles a chain's calls into the steps of its kernel, with barriers where they are needed.

use smallvec::SmallVec;

use super::step::{Role, Step, spacing};
use crate::backend::cuda::kernels::Item;
use crate::backend::cuda::kernels::chain::{ACTION_SHIFT, BARRIER, REAL, STEPS};
use crate::ir::{Call, LISTED_ARGS, View};

/// The mark of a scalar that must be loaded, in place of the step that gave it.
const LOADED: u32 = u32::MAX;
/// The form of an operand whose `ld` leads from one row to the next.
const TRANSPOSED: u32 = 1;

/// The memory that a step touches through one operand.
#[derive(Clone, Copy)]
struct Touch {
    start: u64,
    end: u64,
    /// The spacing and the size of its elements, if each is touched only by its own thread.
    owned: Option<(u32, u8)>,
}

impl Touch {
    fn new(view: &View, role: Role) -> Self {
        let last = view.block(view.rows - 1, view.cols - 1, 1, 1);
        Self {
            start: view.address,
            end: last.address + u64::from(view.element),
            owned: spacing(view)
                .filter(|_| role == Role::Owned)
                .map(|spacing| (spacing, view.element)),
        }
    }

    fn overlaps(&self, other: &Self) -> bool {
        self.start < other.end && other.start < self.end
    }

    /// Whether two threads may touch the same byte.
    fn crosses(&self, other: &Self) -> bool {
        let aligned =
            self.owned.is_some() && (self.start, self.owned) == (other.start, other.owned);
        self.overlaps(other) && !aligned
    }
}

#[derive(Default)]
pub(super) struct Assembler {
    pub steps: SmallVec<[Item; 16]>,
    /// The elements in the longest vector.
    pub longest: u32,
    /// Each step's output, and whether that is a scalar which the threads keep.
    outputs: SmallVec<[(Touch, bool); STEPS]>,
    /// The last step that has a barrier before it.
    barrier: usize,
    /// What has been read since then.
    reads: SmallVec<[Touch; 32]>,
}

impl Assembler {
    /// Adds a call that has a [`length`](super::step::length), as one of at most [`STEPS`].
    pub fn push(&mut self, call: &Call) {
        let step = Step::of(call).expect("only steps are fused");
        let len = call.args[step.shape].len() as u32;
        let mut item = Item {
            m: len,
            n: 1,
            k: call.args[1].element.into(),
            ..Item::of(call, step.kind | (step.action as u32) << ACTION_SHIFT)
        };
        if step.gives_scalar() && usize::from(call.args[0].element) == call.dtype.real().size() {
            item.flags |= REAL;
        }
        let mut reads = SmallVec::<[Touch; LISTED_ARGS]>::new();
        for (index, (view, role)) in call.args.iter().zip(step.roles).enumerate() {
            if role == Role::Unused {
                item.p[index] = 0;
                continue;
            }
            let touch = Touch::new(view, role);
            let kept = (role == Role::Scalar)
                .then(|| self.keeper(&touch))
                .flatten();
            if role == Role::Scalar {
                item.ld[index] = kept.unwrap_or(LOADED);
            } else if role == Role::Owned {
                item.ld[index] = spacing(view).expect("a step's vectors are evenly spaced");
                item.forms |= TRANSPOSED << (2 * index);
            }
            reads.extend((index > 0 && kept.is_none()).then_some(touch));
        }

        let output = Touch::new(&call.args[0], Role::Owned);
        let mut written = self.outputs[self.barrier..].iter().map(|(touch, _)| touch);
        let reads = reads.as_slice();
        if written.any(|old| old.crosses(&output) || reads.iter().any(|read| read.crosses(old)))
            || self.reads.iter().any(|old| old.crosses(&output))
        {
            item.flags |= BARRIER;
            self.barrier = self.outputs.len();
            self.reads.clear();
        }
        self.steps.push(item);
        self.longest = self.longest.max(len);
        self.outputs.push((output, step.gives_scalar()));
        self.reads.extend_from_slice(reads);
    }

    /// The step whose scalar is still what this memory holds.
    fn keeper(&self, scalar: &Touch) -> Option<u32> {
        let last = (self.outputs.iter()).rposition(|(output, _)| output.overlaps(scalar))?;
        let (output, is_kept) = self.outputs[last];
        (is_kept && (output.start, output.end) == (scalar.start, scalar.end)).then_some(last as u32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::scalar::Dtype;
    use crate::ir::Arithmetic;
    use crate::ir::Combine;
    use crate::ir::Opcode;
    use crate::ir::Reduction;

    const SUM: Opcode = Opcode::Combine(Combine::Sum);
    const DOT: Opcode = Opcode::Reduce(Reduction::Dot);
    const DIV: Opcode = Opcode::Arithmetic(Arithmetic::Div);

    /// So many doubles, from that element of the memory on.
    fn at(first: u64, len: u32) -> View {
        View {
            address: 8 * first,
            ..View::packed::<f64>(len, 1)
        }
    }

    /// The steps that get a barrier.
    fn barriers(calls: &[(Opcode, &[View])]) -> Vec<usize> {
        let mut assembler = Assembler::default();
        for &(opcode, args) in calls {
            let mut call = Call::new(opcode, Dtype::F64);
            call.args[..args.len()].copy_from_slice(args);
            call.constants = [1.0.into(); 2];
            assembler.push(&call);
        }
        let waits = |&step: &usize| assembler.steps[step].flags & BARRIER != 0;
        (0..calls.len()).filter(waits).collect()
    }

    #[test]
    fn whole_vectors_and_their_scalars_need_no_barrier() {
        let ([x, y], [a, b]) = ([100, 200].map(|k| at(k, 100)), [1, 2].map(|k| at(k, 1)));
        let calls: [(_, &[_]); 5] = [
            (SUM, &[x, x, y]),
            (DOT, &[a, x, y]),
            (DIV, &[b, a]),
            (SUM, &[y, y, x, a, b]),
            (SUM, &[x, y]),
        ];
        assert_eq!(barriers(&calls), [0; 0]);
    }

    #[test]
    fn what_another_thread_touches_needs_one() {
        let [x, shifted, y, z] = [100, 101, 300, 400].map(|k| at(k, 100));
        let (a, row) = (
            at(1, 1),
            View {
                ld: 2,
                ..at(100, 50).transpose().simplified()
            },
        );
        let pairs: [[&[View]; 2]; 6] = [
            [&[x, y], &[z, shifted]],
            [&[y, x], &[shifted, z]],
            [&[x, y], &[shifted, z]],
            [&[x, y], &[at(400, 50), row]],
            [&[a, at(2, 1)], &[x, x, y, a]],
            [&[x, x, y, a], &[a, at(2, 1)]],
        ];
        for [first, second] in pairs {
            assert_eq!(barriers(&[(SUM, first), (SUM, second), (SUM, second)]), [1]);
        }
    }
}
