//! Integers on a device: statuses, permutations and indices.

use crate::Device;
use crate::ir::View;
use crate::runtime::Handle;

/// The element type of a call that moves or compares integers. It has their size, and the call does no
/// arithmetic in it.
pub(crate) type Word = f32;

/// A column of 32-bit integers, or one for each item of a batch.
///
/// Taken for floats, small integers are subnormal, and arithmetic may flush them to zero. So this type
/// has none: it can only be an operand of a call that knows what it holds.
#[derive(Clone)]
pub(crate) struct Integers {
    pub handle: Handle,
    pub view: View,
}

impl Integers {
    /// Makes so many integers for a command to write.
    #[inline]
    pub fn unwritten(device: &Device, len: u32) -> Self {
        let view = View::packed::<u32>(len, 1);
        let handle = Handle::new(device, view.bytes());
        Self { handle, view }
    }

    /// Another view of the same storage.
    pub fn with_view(&self, view: View) -> Self {
        let handle = self.handle.clone();
        Self { handle, view }
    }
}
