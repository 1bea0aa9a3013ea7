//! The sizes of the calls that move or add the items of a batch by their indices.

use super::call::Call;
use super::opcode::Indexed;

impl Indexed {
    /// The rows and the columns of an item that the call moves or makes.
    pub fn item_shape(self, call: &Call) -> (u32, u32) {
        let [_, x, y, ..] = &call.operands();
        match self {
            Self::SumProducts => (x.rows, y.cols),
            Self::FirstFailure => (1, 1),
            Self::Untile => (call.constants[0].re as u32, call.constants[0].im as u32),
            Self::Gather | Self::Scatter | Self::Sum | Self::Tile => (x.rows, x.cols),
        }
    }

    /// How many items the call moves or makes.
    pub fn count(self, call: &Call) -> usize {
        let [out, x, _, _, members] = &call.operands();
        match self {
            Self::Scatter => members.cols as usize,
            Self::Tile => out.len() / x.len().max(1),
            _ => out.cols as usize,
        }
    }
}
