//! Cholesky, LU, their solves, and triangular solves.

use super::route::{Route, SHORT_WORK};
use crate::Result;
use crate::backend::cuda::kernels::solvers::{
    self, LENIENT, Method, UNIT_DIAGONAL, UPPER_TRIANGLE,
};
use crate::backend::cuda::kernels::{Item, Kernel, Launch};
use crate::backend::cuda::launch::group::Group;
use crate::backend::cuda::vendor::{factor, solve};
use crate::ir::{Call, Opcode, Solve, View};

/// The largest order whose factorization is short work.
const SHORT_ORDER: u32 = 128;
/// The largest orders at which groups fuse. Above them a factorization takes longer than a launch,
/// so it is better started at once, to run while the solves are bound.
const FUSED_ORDER: u32 = 16;
/// The most solves that are bound before a factorization could have run, so waiting for them loses less.
const FEW_CALLS: usize = 8;
const FUSED_FEW_LLT: u32 = 32;
/// The most columns narrower than `WIDE_COLUMN` bytes in an inline download. Each crosses the bus on its
/// own, unless it is its item's only one, so more are quicker to download afterwards.
const INLINED_COLUMNS: u64 = 8192;
const WIDE_COLUMN: usize = 128;

/// How a call solves, unless it is a factorization.
#[inline]
fn method(call: &Call) -> Option<Method> {
    match call.opcode {
        Opcode::Solve(Solve::Llt) => Some(Method::Cholesky),
        Opcode::Solve(Solve::Lu) => Some(Method::Lu),
        Opcode::Solve(Solve::LuTranspose | Solve::LuAdjoint) => Some(Method::LuTransposed),
        Opcode::Triangular { .. } => Some(Method::Triangular),
        _ => None,
    }
}

#[inline(always)]
fn kernel(call: &Call) -> Option<Kernel> {
    let (dtype, out) = (call.dtype, &call.args[0]);
    match method(call) {
        Some(method) => solvers::solve(dtype, method, out.rows, out.cols, call.count),
        None if call.opcode == Opcode::Lu => solvers::lu(dtype, out.rows, call.count),
        None => solvers::llt(dtype, out.rows, call.count),
    }
}

#[inline]
fn download_pays(call: &Call) -> bool {
    let x = &call.args[0];
    x.cols == 1
        || u64::from(x.cols) * u64::from(call.count) <= INLINED_COLUMNS
        || x.rows as usize * usize::from(x.element) >= WIDE_COLUMN
}

#[inline]
pub(super) fn route(call: &Call) -> Route {
    let (order, solves) = (call.args[0].rows, method(call).is_some());
    let short = match solves {
        true => call.work() <= SHORT_WORK,
        false => order <= SHORT_ORDER,
    };
    match kernel(call) {
        Some(kernel) => Route::Kernel {
            kernel,
            short,
            inlines_download: solves && short && download_pays(call),
        },
        None => Route::Library {
            class: order.into(),
            grouped: !solves && factor::can_batch(call),
        },
    }
}

/// The most items like this call's that the vendor's routines finish sooner than our kernel would.
/// Ours gives each system one multiprocessor, while the vendor's spread it over all of them, and
/// cost the host a call for each. For a short call it is zero, so that stays on the scheduler's thread.
fn vendor_lead(call: &Call) -> u64 {
    let out = &call.args[0];
    // For each type, the order at which one factorization takes about as long either way. Past it
    // the lead grows as a power of the order.
    let (even, power): ([u64; 4], _) = match call.opcode {
        Opcode::Llt { .. } => ([260, 260, 205, 175], 3),
        Opcode::Lu => ([400, 300, 215, 140], 2),
        _ => {
            let is_long = call.work() > SHORT_WORK && call.download == 0;
            return 2 * u64::from(out.rows > 512 && out.cols == 1 && is_long);
        }
    };
    u64::from(out.rows).pow(power) / even[call.dtype as usize].pow(power)
}

/// Whether a group that is routed to a kernel of ours is too small to keep the GPU busy.
fn vendor_is_faster(calls: &[Call]) -> bool {
    let items = |call: &Call| calls.len() as u64 * u64::from(call.count);
    calls.iter().all(|call| items(call) <= vendor_lead(call))
}

#[inline(always)]
fn item(call: &Call) -> Item {
    let flags = match call.opcode {
        Opcode::Llt { upper } => u32::from(upper) | (u32::from(call.is_lenient()) * LENIENT),
        Opcode::Lu => u32::from(call.is_lenient()) * LENIENT,
        Opcode::Triangular { upper, unit } => {
            (u32::from(upper) * UPPER_TRIANGLE) | (u32::from(unit) * UNIT_DIAGONAL)
        }
        _ => 0,
    };
    let mut item = Item::of(call, flags | method(call).map_or(0, |method| method as u32));
    // The kernels take a transposed solve's factor as a transposed, and perhaps conjugated, operand.
    item.forms |= match call.opcode {
        Opcode::Solve(Solve::LuTranspose) => 0b01 << 4,
        Opcode::Solve(Solve::LuAdjoint) => 0b11 << 4,
        _ => 0,
    };
    item
}

/// # Safety
///
/// As for [`Queue::launch`](crate::backend::interface::Queue::launch).
pub(super) unsafe fn run(group: &mut Group<'_>, calls: &[Call]) -> Result<()> {
    // SAFETY: the caller's promise, and each kernel takes its operands in the order of its opcode.
    unsafe {
        if let Some(kernel) = kernel(&calls[0]).filter(|_| !vendor_is_faster(calls)) {
            return group.run_calls(kernel, calls, item);
        }
        group.itemize(calls, |group, calls| match method(&calls[0]) {
            Some(_) => group.spread(calls, |group, index, _| {
                solve::run(group, &calls[index], item(&calls[index]))
            }),
            None => factor::run(group, calls),
        })
    }
}

/// Whether `solve` is the plain solve with the factor that `factor` makes, item by item, for no
/// more than so many `columns`. A lenient factorization may change its pivots after the kernel would have
/// solved.
fn follows(factor: &Call, solve: &Call, columns: u32) -> bool {
    let same = |made: &View, used: &View| {
        (made.address, made.rows, made.ld, made.stride)
            == (used.address, used.rows, used.ld, used.stride)
    };
    let ([made, _, made_perm, ..], [x, _, used, used_perm, _]) =
        (&factor.operands(), &solve.operands());
    let matches = match (factor.opcode, solve.opcode) {
        (Opcode::Llt { .. }, Opcode::Solve(Solve::Llt)) => true,
        (Opcode::Lu, Opcode::Solve(Solve::Lu)) => same(made_perm, used_perm),
        _ => false,
    };
    matches
        && same(made, used)
        && (factor.dtype, factor.count) == (solve.dtype, solve.count)
        && !solve.has_status
        && !factor.is_lenient()
        && x.cols <= columns
}

/// Factorizations fuse with a solve for each, in the same order. The factorization's own kernel does
/// both, so it is loaded whenever that is.
///
/// The pairs then run side by side. That is safe because a solve's output is a new matrix, and its
/// right-hand side never lies in a factor.
pub(crate) fn fuses(first: &[Call], second: &[Call]) -> bool {
    let largest = match first[0].opcode {
        Opcode::Llt { .. } if first.len() <= FEW_CALLS => FUSED_FEW_LLT,
        Opcode::Llt { .. } | Opcode::Lu => FUSED_ORDER,
        _ => return false,
    };
    let columns = kernel(&first[0]).map_or(0, solvers::fused_columns);
    let pair_follows = |(factor, solve)| follows(factor, solve, columns);
    columns > 0
        && (first[0].is_batch() || first[0].args[0].rows <= largest)
        && (second.is_empty() || second.len() == first.len())
        && first.iter().zip(second).all(pair_follows)
}

/// A factorization with the operands of the solve that follows it, as `system.cuh` orders them.
#[inline(always)]
fn fused_item(factor: &Call, solve: &Call) -> (Item, [View; 5]) {
    let ([l, a, perm, ..], [x, b, ..]) = (factor.operands(), solve.operands());
    let (args, upper) = ([l, a, perm, x, b], Opcode::Llt { upper: true });
    let item = Item {
        k: x.cols,
        download: solve.download,
        ..Item::new(&args, (factor.opcode == upper).into(), factor.report)
    };
    (item, args)
}

/// # Safety
///
/// As for [`Queue::launch_fused`](crate::backend::interface::Queue::launch_fused).
pub(crate) unsafe fn run_fused(
    group: &mut Group<'_>,
    first: &[Call],
    second: &[Call],
) -> Result<()> {
    let kernel = kernel(&first[0]).expect("only a kernel of ours fuses");
    let mut pairs = first.iter().zip(second);
    if !first[0].is_batch() {
        let items = pairs.map(|(factor, solve)| fused_item(factor, solve).0);
        // SAFETY: the caller's promise, and the kernel solves for these columns.
        return unsafe { group.run_each(kernel, items) };
    }
    pairs.try_for_each(|(factor, solve)| {
        let (item, args) = fused_item(factor, solve);
        let launch = Launch {
            strides: args.map(|view| view.stride),
            download_stride: Launch::strided(solve, item).download_stride,
            ..Launch::strided(factor, item)
        };
        // SAFETY: as above, and each operand advances by its own stride.
        unsafe { group.run_strided(kernel, &launch) }
    })
}
