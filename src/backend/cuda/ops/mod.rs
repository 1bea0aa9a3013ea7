//! Chooses what runs a call, and runs it. Each family of operations has a module, with a `route`
//! and a `run`.
//!
//! docs/performance.md has the measurements behind the thresholds.

mod batch;
mod cg;
pub(super) mod chain;
mod elementwise;
mod fft;
mod product;
mod qr;
pub(super) mod reduce;
mod scaling;
pub(super) mod solvers;
mod sparse;
mod svd;
mod transfer;

use super::kernels::Kernel;
use super::launch::context::Card;
use super::launch::group::Group;
use super::vendor::eigen;
use crate::Result;
use crate::backend::interface::{Cost, Plan, load};
use crate::ir::{Call, Opcode};

/// The most [work](Call::work) in a short call, unless its module knows better.
const SHORT_WORK: u64 = 1 << 18;
/// The most work in a short batch, which spreads over the whole card.
const SHORT_BATCH_WORK: u64 = 1 << 26;
/// What an item of a batch costs however small it is, in the same unit.
const WORK_PER_ITEM: u64 = 1 << 10;

#[derive(Clone, Copy)]
pub(crate) enum Route {
    /// One of our kernels. Calls with the same kernel are a group.
    Kernel {
        kernel: Kernel,
        /// Whether one item takes microseconds, and needs no device scratch. It needs no other kernel,
        /// but for a product's [alternative](product::alternative).
        short: bool,
        /// Whether the kernel writes an item's echo.
        inlines_download: bool,
    },
    /// A library or the copy engine, on a lane.
    Library {
        /// Calls of one kind, type and class may be a group. It has at most 48 bits.
        class: u64,
        /// Whether a group gains anything. If not, each call gets a lane to itself.
        grouped: bool,
    },
}

impl Route {
    /// A kernel that writes no echo, and is short if the call's work is.
    #[inline]
    fn kernel(kernel: Kernel, call: &Call) -> Self {
        Self::Kernel {
            kernel,
            short: call.work() <= SHORT_WORK,
            inlines_download: false,
        }
    }
}

/// The route, and a number for the kind of call. Within a level, groups are launched in the order
/// of those numbers, so solves come first and factorizations last: next to each other, they fuse.
#[inline]
fn route(card: &Card, call: &Call) -> (u64, Route) {
    match call.opcode {
        Opcode::Solve(_) => (0, solvers::route(call)),
        Opcode::Triangular { .. } => (1, solvers::route(call)),
        Opcode::Transfer => (2, transfer::route(call)),
        Opcode::Nop
        | Opcode::Map(_)
        | Opcode::Combine(_)
        | Opcode::Arithmetic(_)
        | Opcode::LogDeterminant
        | Opcode::Estimate(_)
        | Opcode::Determinant => (3, elementwise::route(call)),
        Opcode::Indexed(_) => (4, batch::route(call)),
        Opcode::Reduce(_) if call.is_batch() => (4, batch::route(call)),
        Opcode::Reduce(_) => (4, reduce::route(call)),
        Opcode::Product(_) => (5, product::route(call)),

        Opcode::Qr(_) => (6, qr::route(call)),
        Opcode::FormQ => (7, qr::route(call)),
        Opcode::LeastSquares { .. } => (8, qr::route(call)),

        Opcode::Svd => (9, svd::route(call)),
        Opcode::Eigen { .. } => (10, eigen::route(call)),
        Opcode::Fft { .. } => (11, fft::route(card, call)),
        Opcode::Procedure => {
            let (class, grouped) = (0, false);
            (12, Route::Library { class, grouped })
        }
        Opcode::Sparse(_) => (13, sparse::route(call)),
        Opcode::Scaling(_) => (13, scaling::route(call)),
        Opcode::Cg { .. } => (14, cg::route(card, call)),
        Opcode::Lu => (15, solvers::route(call)),
        Opcode::Llt { .. } => (16, solvers::route(call)),
    }
}

pub(crate) fn plan(card: &'static Card, call: &Call) -> Plan {
    let (kind, route) = route(card, call);
    let batch_work = || {
        call.total_work()
            .saturating_add(WORK_PER_ITEM * u64::from(call.count))
    };
    let (cost, class, inlines_download) = match route {
        Route::Kernel {
            kernel,
            short,
            inlines_download,
        } => {
            let short = short && (call.count == 1 || batch_work() <= SHORT_BATCH_WORK);
            // A kernel's first use compiles it, which a lane has the time for.
            let other = product::alternative(call, kernel);
            let short =
                short && card.prepare(kernel) & other.is_none_or(|other| card.prepare(other));
            let cost = if short { Cost::Short } else { Cost::Grouped };
            (
                cost,
                kernel.index() as u64,
                inlines_download && (short || call.count > 1),
            )
        }
        Route::Library { class, grouped } => {
            let grouped = grouped && !call.is_batch();
            let cost = if grouped { Cost::Grouped } else { Cost::Solo };
            (cost, 1 << 52 | (call.dtype as u64) << 48 | class, false)
        }
    };
    Plan {
        cost,
        key: kind << 56 | u64::from(call.is_batch()) << 55 | class,
        inlines_download,
        // Separate calls run side by side, while each batch has the card to itself.
        load: match call.count {
            1 => load(call.work(), 4096 * SHORT_WORK),
            _ => load(batch_work(), 32 * SHORT_BATCH_WORK),
        },
    }
}

/// # Safety
///
/// As for [`Queue::launch`](crate::backend::interface::Queue::launch).
pub(crate) unsafe fn run(group: &mut Group<'_>, calls: &[Call]) -> Result<()> {
    // SAFETY: the caller's promise, and calls that share a key share a module and a route.
    unsafe {
        match calls[0].opcode {
            Opcode::Llt { .. } | Opcode::Lu | Opcode::Solve(_) | Opcode::Triangular { .. } => {
                solvers::run(group, calls)
            }
            Opcode::Sparse(_) => sparse::run(group, calls),
            Opcode::Scaling(_) => scaling::run(group, calls),
            Opcode::Cg { .. } => cg::run(group, calls),
            Opcode::Transfer => transfer::run(group, calls),
            Opcode::Procedure => unreachable!("the queue runs procedures itself"),
            Opcode::Nop
            | Opcode::Map(_)
            | Opcode::Combine(_)
            | Opcode::Arithmetic(_)
            | Opcode::LogDeterminant
            | Opcode::Estimate(_)
            | Opcode::Determinant => elementwise::run(group, calls),
            Opcode::Indexed(_) => batch::run(group, calls),
            Opcode::Reduce(_) if calls[0].is_batch() => batch::run(group, calls),
            Opcode::Reduce(_) => reduce::run(group, calls),
            Opcode::Product(_) => product::run(group, calls),

            Opcode::Qr(_) | Opcode::FormQ | Opcode::LeastSquares { .. } => qr::run(group, calls),

            Opcode::Fft { .. } => fft::run(group, calls),
            Opcode::Svd => svd::run(group, calls),
            Opcode::Eigen { .. } => group.itemize(calls, |group, calls| eigen::run(group, calls)),
        }
    }
}
