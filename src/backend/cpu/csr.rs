//! Operands as CSR matrices, and loops over their rows that may spread over the cores.

use std::mem;
use std::ops::Range;

use faer::Par;
use rayon::prelude::*;

use super::views::elements;
use crate::Scalar;
use crate::base::scalar::{PIECE, long_sum};
use crate::ir::View;

/// The rows that one thread takes at a time. It is fixed, so that sums over them are too.
pub(super) const CHUNK: usize = 2048;

/// Where a matrix has its entries.
#[derive(Clone, Copy)]
pub(super) struct Pattern<'a> {
    pub offsets: &'a [u32],
    pub columns: &'a [u32],
}

impl<'a> Pattern<'a> {
    /// # Safety
    ///
    /// The view is a pattern of so many rows, which nothing writes during `'a`.
    pub unsafe fn of(view: View, rows: usize) -> Self {
        // SAFETY: the caller's promise.
        let (offsets, columns) = unsafe { elements(view) }.split_at(rows + 1);
        Self { offsets, columns }
    }

    #[inline]
    pub fn range(&self, i: usize) -> Range<usize> {
        self.offsets[i] as usize..self.offsets[i + 1] as usize
    }

    #[inline]
    pub fn row(&self, i: usize) -> &'a [u32] {
        &self.columns[self.range(i)]
    }

    /// The index of the entry in this place, if there is one.
    #[inline]
    pub fn find(&self, i: usize, j: usize) -> Option<usize> {
        let within = self.row(i).binary_search(&(j as u32)).ok()?;
        Some(self.offsets[i] as usize + within)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Csr<'a, T> {
    pub pattern: Pattern<'a>,
    pub values: &'a [T],
}

impl<'a, T: Scalar> Csr<'a, T> {
    /// # Safety
    ///
    /// The views are a pattern and its values, which nothing writes during `'a`.
    pub unsafe fn of(pattern: View, values: View) -> Self {
        // SAFETY: the caller's promise.
        unsafe {
            Self {
                pattern: Pattern::of(pattern, pattern.len() - values.len() - 1),
                values: elements(values),
            }
        }
    }

    pub fn rows(&self) -> usize {
        self.pattern.offsets.len() - 1
    }

    #[inline]
    pub fn row(&self, i: usize) -> impl DoubleEndedIterator<Item = (usize, T)> + use<'a, T> {
        self.entries(self.pattern.range(i))
    }

    #[inline]
    pub fn entries(
        &self,
        range: Range<usize>,
    ) -> impl DoubleEndedIterator<Item = (usize, T)> + use<'a, T> {
        let entries = self.pattern.columns[range.clone()]
            .iter()
            .zip(&self.values[range]);
        entries.map(|(&j, &value)| (j as usize, value))
    }

    #[inline]
    pub fn at(&self, i: usize, j: usize) -> T {
        self.pattern
            .find(i, j)
            .map_or(T::ZERO, |at| self.values[at])
    }

    /// Puts the products of `x` with the rows from `first` on into `out`.
    pub fn multiply(&self, first: usize, x: &[T], out: &mut [T]) {
        let offsets = &self.pattern.offsets[first..=first + out.len()];
        let range = offsets[0] as usize..offsets[out.len()] as usize;
        let (mut columns, mut values) = (&self.pattern.columns[range.clone()], &self.values[range]);
        for ((out, ends), i) in out.iter_mut().zip(offsets.windows(2)).zip(first..) {
            let len = (ends[1] - ends[0]) as usize;
            let (row, factors);
            ((row, columns), (factors, values)) = (columns.split_at(len), values.split_at(len));
            *out = match len <= PIECE {
                true => (row.iter().zip(factors))
                    .fold(T::ZERO, |sum, (&j, &value)| sum + value * x[j as usize]),
                false => self.dot(i, x),
            };
        }
    }

    /// Row `i` times `x`.
    #[inline]
    pub fn dot(&self, i: usize, x: &[T]) -> T {
        long_sum(
            self.pattern.range(i),
            #[inline(always)]
            move |piece| (self.entries(piece)).fold(T::ZERO, |sum, (j, value)| sum + value * x[j]),
        )
    }
}

/// Sets element `i` of `out` to `value(i, what it was)`.
pub(super) fn update<E: Copy + Send>(
    out: &mut [E],
    par: Par,
    value: impl Fn(usize, E) -> E + Sync,
) {
    let chunk = |(index, chunk): (usize, &mut [E])| {
        (chunk.iter_mut().zip(index * CHUNK..)).for_each(|(x, i)| *x = value(i, *x));
    };
    match par {
        Par::Seq => chunk((0, out)),
        _ => out.par_chunks_mut(CHUNK).enumerate().for_each(chunk),
    }
}

/// The most parts, for each thread, that [`by_rows`] makes.
const PARTS: usize = 4;

/// Passes `write` each row with its share of `out`, which ends where the next row's `start`s. Neighbouring rows share
/// a workspace that `begin` makes.
pub(super) fn by_rows<E: Send, W>(
    (rows, start): (usize, impl Fn(usize) -> usize + Sync),
    (mut out, par): (&mut [E], Par),
    begin: impl Fn() -> W + Sync,
    write: impl Fn(&mut W, usize, &mut [E]) + Sync,
) {
    let part = |(rows, mut out): (Range<usize>, &mut [E])| {
        let mut workspace = begin();
        for i in rows {
            let row;
            (row, out) = mem::take(&mut out).split_at_mut(start(i + 1) - start(i));
            write(&mut workspace, i, row);
        }
    };
    if par == Par::Seq {
        return part((0..rows, out));
    }
    let (step, mut parts) = (rows.div_ceil(PARTS * par.degree()).max(1), Vec::new());
    for first in (0..rows).step_by(step) {
        let (end, own) = (rows.min(first + step), mem::take(&mut out));
        let (own, rest) = own.split_at_mut(start(end) - start(first));
        parts.push((first..end, own));
        out = rest;
    }
    parts.into_par_iter().for_each(part);
}
