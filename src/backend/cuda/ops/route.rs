//! A route says whether a kernel or a library runs a call. Each family's module chooses it.

use crate::backend::cuda::kernels::Kernel;
use crate::backend::interface::Plan;

/// The most [work](crate::ir::Call::work) in a short call, unless its module knows better.
pub(super) const SHORT_WORK: u64 = 1 << 18;

#[derive(Clone, Copy)]
pub(crate) enum Route {
    /// One of our kernels. Calls with the same kernel are a group.
    Kernel {
        kernel: Kernel,
        /// Whether one item takes microseconds, and needs no device scratch. It needs no other kernel,
        /// but for a product's [alternative](super::product::alternative).
        short: bool,
        /// Whether the kernel writes an item's inline download.
        inlines_download: bool,
    },
    /// A generated kernel, which has its own plan. The key has at most 48 bits.
    Generated(Plan),
    /// A library or the copy engine, on a lane.
    Library {
        /// A number of at most 48 bits. Calls of one kind, type and class may be a group.
        class: u64,
        /// Whether a group gains anything. If not, each call gets a lane to itself.
        grouped: bool,
    },
}

impl Route {
    /// A library's routine that gets a lane to itself.
    pub const SOLO: Self = Self::Library {
        class: 0,
        grouped: false,
    };

    /// A kernel that makes no inline download.
    #[inline]
    pub fn kernel(kernel: Kernel, short: bool) -> Self {
        Self::Kernel {
            kernel,
            short,
            inlines_download: false,
        }
    }
}
