//! Fourier transforms.
//!
//! Our kernel takes those that are bound by latency. It needs no plan, and a group of any lengths,
//! directions and views is one launch, or two. The rest go to cuFFT.

use super::route::Route;
use crate::Result;
use crate::backend::cuda::kernels::Item;
use crate::backend::cuda::kernels::fourier::{
    self, FIRST, HALF_INPUT, HALF_OUTPUT, INVERSE, REAL_INPUT, REAL_OUTPUT, SECOND,
};
use crate::backend::cuda::launch::{Context, Group};
use crate::backend::cuda::vendor;
use crate::base::scalar::Dtype;
use crate::ir::fourier::largest_factor;
use crate::ir::{Call, Fourier, Space, Transform, View};

/// The most elements that our kernel takes if the lengths are powers of two, and otherwise.
const POWER_OF_TWO_ELEMENTS: usize = 1 << 20;
const ELEMENTS: usize = 1 << 16;
/// The largest prime factor of a length for our kernel, which takes as many steps for an element as a
/// length's prime factors add up to.
const LARGEST_FACTOR: u32 = 509;
/// The most elements times the largest factor.
const STEPS: usize = 1 << 22;

/// How our kernel makes a transform.
#[derive(Clone, Copy)]
enum Passes {
    /// One pass over the columns.
    Whole,
    /// Two passes over the columns, the first with lines of this length.
    Split(u32),
    /// One pass over the columns, and one over the rows.
    Plane,
}

impl Passes {
    #[inline]
    fn of(transform: &Transform, dtype: Dtype) -> Option<Self> {
        let Transform { rows, cols, .. } = *transform;
        let across = if transform.plane { cols } else { 1 };
        let elements = rows as usize * cols as usize;
        let suits = if rows.is_power_of_two() && across.is_power_of_two() {
            elements <= POWER_OF_TWO_ELEMENTS
        } else {
            elements <= ELEMENTS && {
                let factor = largest_factor(rows).max(largest_factor(across));
                factor <= LARGEST_FACTOR && elements * factor as usize <= STEPS
            }
        };
        let fits = |length| fourier::width(dtype, length) > 0;
        if !suits || !fits(across) {
            None
        } else if transform.plane {
            fits(rows).then_some(Self::Plane)
        } else if fits(rows) {
            Some(Self::Whole)
        } else {
            let first = (1..=rows.isqrt()).rfind(|&first| rows.is_multiple_of(first))?;
            (fits(first) && fits(rows / first)).then_some(Self::Split(first))
        }
    }

    /// Whether the output has no room for what the first pass makes.
    #[inline]
    fn needs_scratch(self, kind: Fourier) -> bool {
        matches!(
            (self, kind),
            (Self::Split(_), Fourier::Real) | (Self::Split(_) | Self::Plane, Fourier::InverseReal)
        )
    }
}

#[inline]
pub(super) fn route(context: &Context, call: &Call) -> Route {
    let transform = Transform::of(call);
    match Passes::of(&transform, call.dtype) {
        Some(passes) => Route::kernel(
            fourier::pass(call.dtype),
            !passes.needs_scratch(transform.kind),
        ),
        // Calls that must wait for a plan take one lane between them, and no others wait with them.
        None => Route::Library {
            class: context.fft_plans.has(call).into(),
            grouped: true,
        },
    }
}

/// # Safety
///
/// As for [`Queue::launch`](crate::backend::interface::Queue::launch).
pub(super) unsafe fn run(group: &mut Group<'_>, calls: &[Call]) -> Result<()> {
    let (mut firsts, mut seconds) = (Vec::with_capacity(calls.len()), Vec::new());
    for call in calls {
        let transform = Transform::of(call);
        let Some(passes) = Passes::of(&transform, call.dtype) else {
            // SAFETY: the caller's promise, and a group has one route.
            return unsafe { vendor::fft::run(group, calls) };
        };
        let mut between = call.args[0];
        if passes.needs_scratch(transform.kind) {
            let rows = match passes {
                Passes::Plane => call.args[1].rows,
                _ => transform.rows,
            };
            between = View::packed::<u8>(rows, transform.cols);
            between.element = call.dtype.size() as u8;
            between.address = group.scratch.take(Space::Device, between.bytes())?;
        }
        let (first, second) = items(call, &transform, passes, between);
        firsts.push(first);
        seconds.extend(second.map(|item| Item {
            flags: item.flags | SECOND,
            ..item
        }));
    }
    let kernel = fourier::pass(calls[0].dtype);
    // SAFETY: the caller's promise. Each pass has the shapes that the kernel states, and one that
    // works in place writes each line where it was read.
    unsafe {
        group.run(kernel, &firsts)?;
        group.run(kernel, &seconds)
    }
}

/// A call's passes. If there are two, they meet in `between`.
fn items(
    call: &Call,
    transform: &Transform,
    passes: Passes,
    between: View,
) -> (Item, Option<Item>) {
    let ([out, from, ..], Transform { rows, cols, .. }) = (call.operands(), *transform);
    let (reads, writes) = match transform.kind {
        Fourier::Forward => (0, 0),
        Fourier::Inverse => (INVERSE, INVERSE),
        Fourier::Real => (REAL_INPUT, HALF_OUTPUT),
        Fourier::InverseReal => (INVERSE | HALF_INPUT, INVERSE | REAL_OUTPUT),
    };
    let pass = |views: [View; 2], flags, (length, interleaved): (u32, u32), scale| {
        let mut item = Item::new(&views, flags, call.report);
        (item.m, item.n, item.k) = (length, interleaved * views[0].cols, interleaved);
        item.ld[2] = fourier::width(call.dtype, length);
        let angles = [length, length * interleaved].map(|n| -2.0 / f64::from(n));
        item.constants = [[scale, 0.0], angles];
        item
    };
    let columns = |views, scale| pass(views, reads | writes, (rows, 1), scale);
    let across = |views: [View; 2], scale| {
        let views = views.map(View::transpose);
        pass(views, reads & INVERSE, (cols, 1), scale)
    };
    let (first, second, scale) = ([between, from], [out, between], transform.scale());
    match passes {
        Passes::Whole => (columns([out, from], scale), None),
        Passes::Split(length) => (
            pass(first, reads | FIRST, (length, rows / length), scale),
            Some(pass(second, writes, (rows / length, length), 1.0)),
        ),
        Passes::Plane if transform.kind == Fourier::InverseReal => {
            (across(first, scale), Some(columns(second, 1.0)))
        }
        Passes::Plane => (columns(first, scale), Some(across(second, 1.0))),
    }
}
