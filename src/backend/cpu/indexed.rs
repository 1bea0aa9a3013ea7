//! Moves and adds the items of batches by their indices.

use std::ops::Range;

use faer::{Accum, MatMut, Par};
use rayon::prelude::*;

use super::product;
use super::views::{Element, elements, elements_mut, input, write};
use crate::base::scalar::PIECE;
use crate::ir::{Call, Indexed, View};

/// The pieces for each thread, so that sums of uneven lengths still keep all of them busy.
const PIECES: usize = 8;

/// # Safety
///
/// The call's operands are as `kind` states, and `T` is its type.
pub(super) unsafe fn run<T: Element>(kind: Indexed, call: &Call, par: Par) {
    // SAFETY: the caller's promise, and the ranges do not overlap.
    let part = |items| unsafe { run_items::<T>(kind, call, items) };
    spread(kind.count(call), par, &part);
}

fn spread(count: usize, par: Par, part: &(dyn Fn(Range<usize>) + Sync)) {
    if par.degree() == 1 {
        return part(0..count);
    }
    let step = count.div_ceil(PIECES * par.degree()).max(1);
    let pieces = (0..count.div_ceil(step)).into_par_iter();
    pieces.for_each(|piece| part(piece * step..count.min((piece + 1) * step)));
}

/// # Safety
///
/// As for [`run`], and no other thread has these items.
unsafe fn run_items<T: Element>(kind: Indexed, call: &Call, items: Range<usize>) {
    let ([out, x, y, offsets, members], (rows, cols)) = (call.operands(), kind.item_shape(call));
    let width = members.rows as usize;
    // SAFETY: the caller's promise. Each index is that of an item, and each item of the output is
    // written from one of `items` alone.
    unsafe {
        let (offsets, members) = (elements::<u32>(offsets), elements::<u32>(members));
        let member = |at: usize, side: usize| match width {
            0 => at as u32,
            _ => members[at * width + side],
        };
        let terms = |k: usize| match offsets {
            [] => 0..call.constants[0].re as usize,
            _ => offsets[k] as usize..offsets[k + 1] as usize,
        };
        let column = |k: usize| View {
            ld: rows,
            ..out.block(0, k as u32, rows, cols)
        };
        let tile = |whole: View, k: usize| {
            let down = (whole.rows / rows) as usize;
            let (top, left) = ((k % down) as u32 * rows, (k / down) as u32 * cols);
            whole.block(top, left, rows, cols)
        };
        let copy = |to, from| merge(to, from, |to: &mut T, from| *to = from);
        for k in items {
            match kind {
                Indexed::Gather => copy(column(k), x.item(member(k, 0))),
                Indexed::Scatter => copy(column(member(k, 0) as usize), x.item(k as u32)),
                Indexed::Tile => copy(tile(out, k), x.item(k as u32)),
                Indexed::Untile => copy(column(k), tile(x, k)),
                Indexed::Sum => {
                    zeroed::<T>(column(k));
                    for at in terms(k) {
                        merge(column(k), x.item(member(at, 0)), |to: &mut T, from| {
                            *to += from
                        });
                    }
                }
                Indexed::SumProducts => {
                    let mut sum = zeroed::<T>(column(k));
                    let add = match terms(k).len() * x.cols as usize <= PIECE {
                        true => product::general,
                        false => product::whole,
                    };
                    for at in terms(k) {
                        let a = input::<T>(x.item(member(at, 0)));
                        let b = input::<T>(y.item(member(at, 1)));
                        add(sum.as_mut(), Accum::Add, a, b, T::ONE, Par::Seq);
                    }
                }
                Indexed::FirstFailure => {
                    let status = |at, side, view: View| match view.is_present() {
                        true => elements::<u32>(view.item(member(at, side)))[0],
                        false => 0,
                    };
                    let mut all = terms(k).flat_map(|at| [status(at, 0, x), status(at, 1, y)]);
                    let first = all.find(|&status| status != 0);
                    (column(k).address as *mut u32).write(first.unwrap_or(0));
                }
            }
        }
    }
}

/// # Safety
///
/// `view` is a matrix of `T` that is not empty, has no gaps, and that nothing else touches.
unsafe fn zeroed<'a, T: Element>(view: View) -> MatMut<'a, T> {
    // SAFETY: the caller's promise.
    let elements = unsafe { elements_mut::<T>(view) };
    elements.fill(T::ZERO);
    MatMut::from_column_major_slice_mut(elements, view.rows as usize, view.cols as usize)
}

/// Passes `each` every element of `to`, with the one in its place in `from`.
///
/// # Safety
///
/// They are matrices of `T` of one shape, and nothing else touches `to`, which is plain.
#[inline(always)]
unsafe fn merge<T: Element>(to: View, from: View, each: impl Fn(&mut T, T)) {
    // SAFETY: the caller's promise.
    unsafe {
        if to.is_packed(1) && from.is_packed(1) {
            let pairs = elements_mut(to).iter_mut().zip(elements(from));
            return pairs.for_each(|(to, &from)| each(to, from));
        }
        let (mut to, from) = (write::<T>(to), input::<T>(from));
        for j in 0..to.ncols() {
            (0..to.nrows()).for_each(|i| each(&mut to[(i, j)], from.at(i, j)));
        }
    }
}
