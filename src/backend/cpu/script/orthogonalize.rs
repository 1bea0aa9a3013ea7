//! Classical Gram–Schmidt, twice.

use faer::Par;
use rayon::prelude::*;

use super::machine::PARALLEL_ELEMENTS;
use super::pass::dot;
use crate::Scalar;
use crate::backend::cpu::csr::CHUNK;
use crate::backend::cpu::views::{Wide, elements};
use crate::base::scalar::{narrow, widen};
use crate::ir::View;
use crate::ir::script::GramSchmidt;

/// Whether a sweep over so many rows and columns is worth sharing among threads.
pub(super) fn is_large(rows: usize, cols: usize) -> bool {
    (rows * cols) as u64 >= PARALLEL_ELEMENTS
}

/// Runs [`Sweep::Orthogonalize`](crate::ir::script::Sweep::Orthogonalize), and gives the norm if it finds that.
/// `column` has one more element than the basis has columns in use.
///
/// # Safety
///
/// `basis` has those columns, of `T` and as long as `w`, and nothing writes them.
pub(super) unsafe fn run<T: Scalar>(
    (part, basis): (GramSchmidt, View),
    w: &mut [T],
    column: &mut [T],
    size: f64,
    par: Par,
) -> Option<f64> {
    let count = column.len() - 1;
    let is_parallel = par != Par::Seq && is_large(w.len(), count);
    let unit = if size > 0.0 { size } else { 1.0 };
    // Takes these multiples of the columns away, and gives the next ones, or else the sum of the scaled squares.
    let mut sweep = |taken: &[T], is_last: bool| {
        let chunk = |(index, w): (usize, &mut [T])| {
            let len = w.len() as u32;
            // SAFETY: the caller's promise.
            let part = |k: usize| unsafe {
                elements::<T>(basis.block((index * CHUNK) as u32, k as u32, len, 1))
            };
            for (k, &share) in taken.iter().enumerate() {
                w.iter_mut()
                    .zip(part(k))
                    .for_each(|(w, &v)| *w -= share * v);
            }
            match is_last {
                true => vec![
                    w.iter()
                        .map(|&w| (widen(w) / unit).norm_sqr())
                        .sum::<f64>()
                        .into(),
                ],
                false => Vec::from_iter((0..count).map(|k| dot(part(k), w))),
            }
        };
        let parts = match is_parallel {
            true => Vec::from_par_iter(w.par_chunks_mut(CHUNK).enumerate().map(chunk)),
            false => Vec::from_iter(w.chunks_mut(CHUNK).enumerate().map(chunk)),
        };
        let sums = 0..if is_last { 1 } else { count };
        Vec::from_iter(sums.map(|k| parts.iter().map(|part| part[k]).sum::<Wide>()))
    };
    if part == GramSchmidt::Subtract {
        sweep(&column[..count], true);
        return None;
    }
    let mut taken = Vec::new();
    column.fill(T::ZERO);
    for _ in 0..2 {
        taken = sweep(&taken, false).into_iter().map(narrow).collect();
        column
            .iter_mut()
            .zip(&taken)
            .for_each(|(sum, &share)| *sum += share);
        if part == GramSchmidt::Project {
            return None;
        }
    }
    let norm = sweep(&taken, true)[0].re.sqrt() * unit;
    column[count] = T::from_re_im(norm, 0.0);
    Some(norm)
}
