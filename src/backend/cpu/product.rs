//! Matrix products, over faer.

use std::ops::Range;

use faer::linalg::matmul::matmul_with_conj;
use faer::{Accum, Conj, Mat, MatMut, Par};

use super::views::{Element, Input, conj, real, scale};
use crate::base::scalar::PIECE;
use crate::ir::Product;

/// The columns that a rank update takes at a time.
const PANEL: usize = 128;
/// The rows and columns of a product from which faer adds its terms in blocks of a few hundred.
const BLOCKED: usize = 32;
/// The most terms for which those blocks are few enough to be added in turn.
const BLOCKED_DEPTH: usize = 256 * PIECE;
/// The least multiplications in a piece that several threads share.
const SHARED_PIECE: usize = 1 << 21;

/// c = α·a·b + β·c.
pub(super) fn multiply<T: Element>(
    kind: Product,
    mut c: MatMut<'_, T>,
    a: Input<'_, T>,
    b: Input<'_, T>,
    (alpha, beta): (T, T),
    par: Par,
) {
    let rows = c.nrows();
    let touched = |j: usize| match kind {
        Product::RankUpdate { upper: true } => 0..j + 1,
        Product::RankUpdate { upper: false } => j..rows,
        _ => 0..rows,
    };
    let replaces = beta == T::ZERO && alpha != T::ZERO;
    for j in (0..c.ncols()).filter(|_| !replaces && beta != T::ONE) {
        for i in touched(j) {
            c[(i, j)] = if beta == T::ZERO {
                T::ZERO
            } else {
                scale(beta, c[(i, j)])
            };
        }
    }
    let accumulate = if replaces { Accum::Replace } else { Accum::Add };
    let general = |c: MatMut<'_, T>, a: Input<'_, T>, b: Input<'_, T>| {
        general(c, accumulate, a, b, alpha, par)
    };
    match kind {
        _ if alpha == T::ZERO => {}
        Product::General(_) => general(c.as_mut(), a, b),
        Product::SelfAdjoint { upper, right } => {
            let whole = mirror(if right { b } else { a }, upper);
            let (stored, conj) = (whole.as_ref(), Conj::No);
            match right {
                true => general(c.as_mut(), a, Input { stored, conj }),
                false => general(c.as_mut(), Input { stored, conj }, b),
            }
        }
        // Not faer's triangular product: with AVX2, for `Complex<f64>`, it writes to both triangles.
        Product::RankUpdate { upper } => {
            for left in (0..rows).step_by(PANEL) {
                let width = PANEL.min(rows - left);
                let b = Input {
                    stored: b.stored.subcols(left, width),
                    ..b
                };
                let a = |top, height| Input {
                    stored: a.stored.subrows(top, height),
                    ..a
                };
                let (top, height) = if upper {
                    (0, left)
                } else {
                    (left + width, rows - left - width)
                };
                general(
                    c.as_mut().submatrix_mut(top, left, height, width),
                    a(top, height),
                    b,
                );
                let mut corner = c.as_ref().submatrix(left, left, width, width).to_owned();
                general(corner.as_mut(), a(left, width), b);
                for j in 0..width {
                    for i in if upper { 0..j + 1 } else { j..width } {
                        c[(left + i, left + j)] = corner[(i, j)];
                    }
                }
            }
        }
    }
    if let Product::RankUpdate { .. } = kind {
        (0..rows).for_each(|i| c[(i, i)] = real(c[(i, i)]));
    }
}

/// Adds α·a·b to `c`, or replaces `c` by it. The rounding does not grow with a long inner dimension.
#[inline]
pub(super) fn general<T: Element>(
    c: MatMut<'_, T>,
    accumulate: Accum,
    a: Input<'_, T>,
    b: Input<'_, T>,
    alpha: T,
    par: Par,
) {
    let (depth, is_blocked) = (a.stored.ncols(), c.nrows().min(c.ncols()) >= BLOCKED);
    if depth > if is_blocked { BLOCKED_DEPTH } else { 2 * PIECE } {
        return whole(c, accumulate, a, b, alpha, par);
    }
    matmul_with_conj(
        c, accumulate, a.stored, a.conj, b.stored, b.conj, alpha, par,
    );
}

/// As [`general`], but the product is finished before it meets `c`.
pub(super) fn whole<T: Element>(
    c: MatMut<'_, T>,
    accumulate: Accum,
    a: Input<'_, T>,
    b: Input<'_, T>,
    alpha: T,
    par: Par,
) {
    let elements = c.col_iter_mut().flat_map(|column| column.iter_mut());
    for (c, sum) in elements.zip(by_halves(a, b, par)) {
        *c = match accumulate {
            Accum::Replace => scale(alpha, sum),
            Accum::Add => *c + scale(alpha, sum),
        };
    }
}

/// The elements of a·b, column after column, as the sum over each half of the inner dimension.
fn by_halves<T: Element>(a: Input<'_, T>, b: Input<'_, T>, par: Par) -> Vec<T> {
    let ((m, depth), n) = (a.stored.shape(), b.stored.ncols());
    if depth <= PIECE {
        let mut sums = vec![T::ZERO; m * n];
        let c = MatMut::from_column_major_slice_mut(&mut sums, m, n);
        let par = if m * n * depth < SHARED_PIECE {
            Par::Seq
        } else {
            par
        };
        general(c, Accum::Replace, a, b, T::ONE, par);
        return sums;
    }
    let half = |terms: Range<usize>| {
        let (left, right) = (a.stored.get(.., terms.clone()), b.stored.get(terms, ..));
        by_halves(
            Input { stored: left, ..a },
            Input { stored: right, ..b },
            par,
        )
    };
    let (first, second) = (|| half(0..depth / 2), || half(depth / 2..depth));
    let (mut sums, others) = match par {
        Par::Seq => (first(), second()),
        _ => rayon::join(first, second),
    };
    (sums.iter_mut().zip(others)).for_each(|(sum, other)| *sum += other);
    sums
}

/// The self-adjoint matrix that one triangle of `a` stands for.
fn mirror<T: Element>(a: Input<'_, T>, upper: bool) -> Mat<T> {
    let n = a.stored.nrows();
    Mat::from_fn(n, n, |i, j| match () {
        () if i == j => real(a.at(i, i)),
        () if (i < j) == upper => a.at(i, j),
        () => conj(a.at(j, i)),
    })
}
