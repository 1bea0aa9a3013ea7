//! Sends each opcode to the module that routes it and runs it.

use super::route::{Route, SHORT_WORK};
use super::{
    batch, cg, elementwise, entries, fft, formula, product, program, qr, reduce, script, solvers,
    sparse, svd, symbolic, transfer,
};
use crate::Result;
use crate::backend::cuda::launch::{Context, Group};
use crate::backend::interface::{Cost, Plan, load};
use crate::ir::{Call, Opcode};

/// The most work in a short batch, which spreads over the whole GPU.
const SHORT_BATCH_WORK: u64 = 1 << 26;
/// What an item of a batch costs however small it is, in the same unit.
const WORK_PER_ITEM: u64 = 1 << 10;

/// The kinds of call, which never share a group. Within a level, groups are launched in this order, so
/// solves come first and factorizations last: next to each other, they fuse.
enum Kind {
    Solve,
    Triangular,
    Transfer,
    Elementwise,
    Reduce,
    Product,
    Qr,
    FormQ,
    LeastSquares,
    Svd,
    Eigen,
    Fft,
    Procedure,
    Program,
    Sparse,
    Script,
    Cg,
    Lu,
    Llt,
}

#[inline]
fn route(context: &Context, call: &Call) -> (Kind, Route) {
    match call.opcode {
        Opcode::Solve(_) => (Kind::Solve, solvers::route(call)),
        Opcode::Triangular { .. } => (Kind::Triangular, solvers::route(call)),
        Opcode::Transfer => (Kind::Transfer, transfer::route(call)),
        Opcode::Nop
        | Opcode::Map(_)
        | Opcode::Combine(_)
        | Opcode::Arithmetic(_)
        | Opcode::LogDeterminant
        | Opcode::Estimate(_)
        | Opcode::Determinant => (Kind::Elementwise, elementwise::route(call)),
        Opcode::Apply(_) | Opcode::Formula => (Kind::Elementwise, formula::route(call)),
        Opcode::Indexed(_) => (Kind::Reduce, batch::route(call)),
        Opcode::Reduce(_) if call.is_batch() => (Kind::Reduce, batch::route(call)),
        Opcode::Reduce(_) => (Kind::Reduce, reduce::route(call)),
        Opcode::Product(_) => (Kind::Product, product::route(call)),
        Opcode::Qr(_) => (Kind::Qr, qr::route(call)),
        Opcode::FormQ => (Kind::FormQ, qr::route(call)),
        Opcode::LeastSquares { .. } => (Kind::LeastSquares, qr::route(call)),
        Opcode::Svd => (Kind::Svd, svd::route(call)),
        Opcode::Eigen { .. } => (Kind::Eigen, svd::route_eigen(call)),
        Opcode::Fft { .. } => (Kind::Fft, fft::route(context, call)),
        Opcode::Procedure => (Kind::Procedure, Route::SOLO),
        Opcode::Program(_) => (Kind::Program, program::route(call)),
        Opcode::Sparse(_) | Opcode::Scaling(_) => (Kind::Sparse, sparse::route(call)),
        Opcode::Symbolic(_) => (Kind::Sparse, symbolic::ROUTE),
        Opcode::Entries(_) => (Kind::Sparse, entries::route(call)),
        Opcode::Script => (Kind::Script, Route::SOLO),
        Opcode::Cg { .. } => (Kind::Cg, cg::route(context, call)),
        Opcode::Lu => (Kind::Lu, solvers::route(call)),
        Opcode::Llt { .. } => (Kind::Llt, solvers::route(call)),
    }
}

pub(crate) fn plan(context: &'static Context, call: &Call) -> Plan {
    let (kind, route) = route(context, call);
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
                short && context.prepare(kernel) & other.is_none_or(|other| context.prepare(other));
            let cost = if short { Cost::Short } else { Cost::Grouped };
            (
                cost,
                kernel.index() as u64,
                inlines_download && (short || call.count > 1),
            )
        }
        Route::Generated(plan) => {
            let key = (kind as u64) << 56 | plan.key;
            return Plan { key, ..plan };
        }
        Route::Library { class, grouped } => {
            let grouped = grouped && !call.is_batch();
            let cost = if grouped { Cost::Grouped } else { Cost::Solo };
            (cost, 1 << 52 | (call.dtype as u64) << 48 | class, false)
        }
    };
    Plan {
        cost,
        key: (kind as u64) << 56 | u64::from(call.is_batch()) << 55 | class,
        inlines_download,
        // Separate calls run side by side, while each batch has the GPU to itself.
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
            Opcode::Sparse(_) | Opcode::Scaling(_) => sparse::run(group, calls),
            Opcode::Symbolic(_) => symbolic::run(group, calls),
            Opcode::Entries(_) => entries::run(group, calls),
            Opcode::Script => script::run(group, calls),
            Opcode::Cg { .. } => cg::run(group, calls),
            Opcode::Program(_) => program::run(group, calls),
            Opcode::Transfer => transfer::run(group, calls),
            Opcode::Procedure => unreachable!("the queue runs procedures itself"),
            Opcode::Nop
            | Opcode::Map(_)
            | Opcode::Combine(_)
            | Opcode::Arithmetic(_)
            | Opcode::LogDeterminant
            | Opcode::Estimate(_)
            | Opcode::Determinant => elementwise::run(group, calls),
            Opcode::Apply(_) | Opcode::Formula => formula::run(group, calls),
            Opcode::Indexed(_) => batch::run(group, calls),
            Opcode::Reduce(_) if calls[0].is_batch() => batch::run(group, calls),
            Opcode::Reduce(_) => reduce::run(group, calls),
            Opcode::Product(_) => product::run(group, calls),
            Opcode::Qr(_) | Opcode::FormQ | Opcode::LeastSquares { .. } => qr::run(group, calls),
            Opcode::Fft { .. } => fft::run(group, calls),
            Opcode::Svd => svd::run(group, calls),
            Opcode::Eigen { .. } => svd::run_eigen(group, calls),
        }
    }
}
