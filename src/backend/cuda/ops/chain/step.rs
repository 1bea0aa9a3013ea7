//! Which calls can be steps of a chain, and how a step uses its operands.

use crate::backend::cuda::kernels::chain::{Action, ROUND};
use crate::backend::cuda::kernels::helpers::{STRANDS, TILE};
use crate::backend::cuda::kernels::sparse::PER_LANE;
use crate::ir::{Call, Combine, LISTED_ARGS, Opcode, Reduction, Space, Sparse, View};

/// The elements that a block takes in one round of loads.
pub(crate) const ROUND_ELEMENTS: u32 = ROUND * TILE;
/// The most rounds in a group. For more, a launch of its own is quicker.
pub(crate) const ROUNDS: u32 = 4;
/// The longest vector in a chain.
pub(crate) const LONGEST: u32 = ROUNDS * ROUND_ELEMENTS * STRANDS;
/// The most entries in a mean row. Up to here `rows.cuh` gives a row one lane.
const ROW: usize = PER_LANE as usize;

/// Which threads touch an operand. The first operand is written, and the others are read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Unused,
    /// An operand whose every element is touched by the one thread that it belongs to.
    Owned,
    /// One value that all threads need.
    Scalar,
    /// An operand of which any thread may read any element.
    Shared,
}

pub(super) struct Step {
    pub action: Action,
    pub kind: u32,
    pub roles: [Role; LISTED_ARGS],
    /// The operand that has the shape of all that are owned, but for a reduction's result.
    pub shape: usize,
}

impl Step {
    #[inline]
    pub fn of(call: &Call) -> Option<Self> {
        use Role::{Owned, Scalar, Shared, Unused};
        let (action, kind, mut roles) = match call.opcode {
            Opcode::Combine(kind) if kind as u32 <= Combine::CastComplex as u32 => {
                let mut roles = [Owned, Owned, Owned, Scalar, Scalar];
                for (which, constant) in call.constants.iter().enumerate() {
                    if *constant == 0.0.into() {
                        roles[3 + which] = Unused;
                        if matches!(kind, Combine::Sum | Combine::Shift) {
                            roles[1 + which] = Unused;
                        }
                    }
                }
                (Action::Combine, kind as u32, roles)
            }
            Opcode::Transfer if call.args[0].space == Space::Pinned => {
                (Action::Copy, 0, [Owned, Owned, Unused, Unused, Unused])
            }
            // A chain's sum would lose the sign of a zero.
            Opcode::Reduce(Reduction::Sum) if call.args[1].len() == 1 => return None,
            Opcode::Reduce(kind) => {
                let roles = [Owned, Owned, Owned, Unused, Unused];
                (Action::Reduce, kind as u32, roles)
            }
            Opcode::Arithmetic(kind) => {
                let roles = [Owned, Scalar, Scalar, Unused, Unused];
                (Action::Arithmetic, kind as u32, roles)
            }
            Opcode::Sparse(Sparse::Product) => {
                let [y, _, _, values, _] = &call.operands();
                if y.cols > 1 || values.len() > ROW * y.len() || call.constants[0] == 0.0.into() {
                    return None;
                }
                (
                    Action::SparseProduct,
                    0,
                    [Owned, Shared, Shared, Shared, Scalar],
                )
            }
            _ => return None,
        };
        for (role, view) in roles.iter_mut().zip(call.args.iter()) {
            if !view.is_present() {
                *role = Unused;
            }
        }
        let shape = usize::from(action == Action::Reduce);
        Some(Self {
            action,
            kind,
            roles,
            shape,
        })
    }

    pub fn gives_scalar(&self) -> bool {
        matches!(self.action, Action::Reduce | Action::Arithmetic)
    }
}

/// The distance between a matrix's elements, column by column, if it is always the same and
/// below 4 GiB.
#[inline]
pub(super) fn spacing(view: &View) -> Option<u32> {
    let (down, across) = view.steps();
    let spacing = match (view.rows, view.cols) {
        (1, 1) => 1,
        (1, _) => across,
        (rows, cols) if cols == 1 || across == down * rows as usize => down,
        _ => return None,
    };
    let fits = u32::try_from(spacing * usize::from(view.element)).is_ok();
    fits.then_some(spacing as u32)
}

/// The elements in the vectors of a call that can be a step.
#[inline]
pub(super) fn length(call: &Call) -> Option<u32> {
    let step = Step::of(call).filter(|_| !call.is_batch())?;
    let len = call.args[step.shape].len();
    let mut operands = call.args.iter().zip(step.roles).skip(step.shape);
    let is_vector = |view: &View| view.len() == len && spacing(view).is_some();
    let suits = (1..=LONGEST as usize).contains(&len)
        && operands.all(|(view, role)| role != Role::Owned || is_vector(view));
    suits.then_some(len as u32)
}
