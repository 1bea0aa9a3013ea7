//! The operations on CSR matrices.

use std::ops::Range;

use faer::{MatMut, Par};
use rayon::prelude::*;

use super::views::{Element, conj, elements, elements_mut, input, scale, write};
use crate::Scalar;
use crate::base::scalar::long_sum;
use crate::ir::{Call, Sparse, View};

/// The rows that one thread takes at a time. It is fixed, so that sums over them are too.
pub(super) const CHUNK: usize = 2048;

#[derive(Clone, Copy)]
pub(super) struct Csr<'a, T> {
    offsets: &'a [u32],
    columns: &'a [u32],
    values: &'a [T],
}

impl<'a, T: Scalar> Csr<'a, T> {
    fn new(pattern: &'a [u32], values: &'a [T]) -> Self {
        let (offsets, columns) = pattern.split_at(pattern.len() - values.len());
        Self {
            offsets,
            columns,
            values,
        }
    }

    /// # Safety
    ///
    /// The views are a pattern and its values, which nothing writes during `'a`.
    pub unsafe fn of(pattern: View, values: View) -> Self {
        // SAFETY: the caller's promise.
        unsafe { Self::new(elements(pattern), elements(values)) }
    }

    fn rows(&self) -> usize {
        self.offsets.len() - 1
    }

    #[inline]
    fn range(&self, i: usize) -> Range<usize> {
        self.offsets[i] as usize..self.offsets[i + 1] as usize
    }

    #[inline]
    fn row(&self, i: usize) -> impl Iterator<Item = (usize, T)> {
        self.entries(self.range(i))
    }

    #[inline]
    fn entries(&self, range: Range<usize>) -> impl Iterator<Item = (usize, T)> {
        let entries = self.columns[range.clone()].iter().zip(&self.values[range]);
        entries.map(|(&j, &value)| (j as usize, value))
    }

    /// Row `i` times `x`.
    #[inline]
    pub fn dot(&self, i: usize, x: &[T]) -> T {
        long_sum(
            self.range(i),
            #[inline(always)]
            move |piece| (self.entries(piece)).fold(T::ZERO, |sum, (j, value)| sum + value * x[j]),
        )
    }

    /// The sum of the products of the entries that row `i` shares with row `j` of `other`.
    fn shared(&self, i: usize, other: &Self, j: usize) -> T {
        let (few, row, many, range) = match self.range(i).len() <= other.range(j).len() {
            true => (self, i, other, other.range(j)),
            false => (other, j, self, self.range(i)),
        };
        let (columns, values) = (&many.columns[range.clone()], &many.values[range]);
        let partner = |k: usize| columns.binary_search(&(k as u32)).ok().map(|at| values[at]);
        let add = |sum, (k, x)| partner(k).map_or(sum, |y| sum + x * y);
        long_sum(few.range(row), |piece| {
            few.entries(piece).fold(T::ZERO, add)
        })
    }
}

/// Sets element `i` of `out` to `value(i, what it was)`.
fn update<T: Scalar>(out: &mut [T], par: Par, value: impl Fn(usize, T) -> T + Sync) {
    let chunk = |(index, chunk): (usize, &mut [T])| {
        (chunk.iter_mut().zip(index * CHUNK..)).for_each(|(x, i)| *x = value(i, *x));
    };
    match par {
        Par::Seq => chunk((0, out)),
        _ => out.par_chunks_mut(CHUNK).enumerate().for_each(chunk),
    }
}

/// Element `i` of the product of diagonal blocks of this `order` with `x`.
#[inline]
pub(super) fn block_row<T: Scalar>(blocks: &[T], order: usize, i: usize, x: &[T]) -> T {
    let pairs = blocks[i * order..][..order]
        .iter()
        .zip(&x[i / order * order..]);
    pairs.fold(T::ZERO, |sum, (&m, &x)| sum + m * x)
}

/// # Safety
///
/// As for [`Queue::launch`](crate::backend::interface::Queue::launch), and `T` is the call's type.
pub(super) unsafe fn run<T: Element>(
    kind: Sparse,
    call: &Call,
    coefficients: impl Fn() -> (T, T),
    par: Par,
) {
    let [out, second, third, fourth, _] = call.operands();
    // SAFETY: the views are valid for the call, with the shapes that `Sparse` states.
    unsafe {
        match kind {
            Sparse::Product => product(
                Csr::of(third, fourth),
                fourth.conjugated,
                [out, second],
                coefficients(),
                par,
            ),
            Sparse::Gather => {
                let (from, indices) = (elements::<T>(second), elements::<u32>(third));
                update(elements_mut(out), par, |i, _| {
                    let x = from.get(indices[i] as usize).copied().unwrap_or(T::ZERO);
                    if second.conjugated { conj(x) } else { x }
                });
            }
            Sparse::Dense => {
                let (a, mut out) = (Csr::<T>::of(second, third), write::<T>(out));
                out.fill(T::ZERO);
                (0..a.rows()).for_each(|i| a.row(i).for_each(|(j, value)| out[(i, j)] = value));
            }
            Sparse::Blocks { padded } => blocks::<T>(write(out), Csr::of(second, third), padded),
            Sparse::BlockProduct => {
                let (blocks, x) = (elements::<T>(third), elements(second));
                update(elements_mut(out), par, |i, _| {
                    block_row(blocks, third.rows as usize, i, x)
                });
            }
            Sparse::Multiply => {
                let (rows, rest) = elements::<u32>(second).split_at(out.len());
                let (columns, rest) = rest.split_at(out.len());
                let (left, right) = rest.split_at(call.constants[0].re as usize + 1 + third.len());
                let (a, b) = (
                    Csr::<T>::new(left, elements(third)),
                    Csr::new(right, elements(fourth)),
                );
                update(elements_mut(out), par, |at, _| {
                    a.shared(rows[at] as usize, &b, columns[at] as usize)
                });
            }
        }
    }
}

/// # Safety
///
/// `y` and `x` are the operands of a product with `a`.
unsafe fn product<T: Element>(
    a: Csr<'_, T>,
    conjugated: bool,
    [y, x]: [View; 2],
    (alpha, beta): (T, T),
    par: Par,
) {
    // The product with a conjugate is the conjugate of the product with the conjugate of x.
    let x = View {
        conjugated: x.conjugated ^ conjugated,
        ..x
    };
    let mut copy = Vec::new();
    for j in 0..y.cols {
        let (from, to) = (
            x.block(0, j, x.rows, 1).simplified(),
            y.block(0, j, y.rows, 1),
        );
        // SAFETY: the caller's promise, and a plain column has no gaps.
        let (from, to) = unsafe {
            if !from.is_plain() {
                copy.clear();
                copy.extend((0..from.len()).map(|i| input::<T>(from).at(i, 0)));
            }
            (
                if from.is_plain() {
                    elements(from)
                } else {
                    &*copy
                },
                elements_mut(to),
            )
        };
        update(to, par, |i, old| {
            let sum = if alpha == T::ZERO {
                T::ZERO
            } else {
                a.dot(i, from)
            };
            let sum = scale(alpha, if conjugated { conj(sum) } else { sum });
            if beta == T::ZERO {
                sum
            } else {
                sum + scale(beta, old)
            }
        });
    }
}

fn blocks<T: Element>(mut out: MatMut<'_, T>, a: Csr<'_, T>, padded: bool) {
    let order = out.nrows();
    out.fill(T::ZERO);
    for i in 0..out.ncols() {
        if i < a.rows() {
            let inside = a.row(i).filter(|(j, _)| j / order == i / order);
            inside.for_each(|(j, value)| out[(j % order, i)] = value);
        }
        if padded && (i >= a.rows() || (order == 1 && out[(0, i)] == T::ZERO)) {
            out[(i % order, i)] = T::ONE;
        }
    }
}
