//! Products on all lanes, a tile of the result at a time.

use super::elementwise::Coefficient;
use super::matrix::{Matrix, Operands};
use super::vector::Number;
use crate::ir::program::ADDEND;

/// c = α·a·b + β·d, where `d` is the addend, or else `c` itself.
struct Product<'a, N> {
    c: Matrix<'a, N>,
    a: Matrix<'a, N>,
    b: Matrix<'a, N>,
    d: Matrix<'a, N>,
    alpha: Coefficient<N>,
    beta: Option<Coefficient<N>>,
    zero: N,
}

#[inline(always)]
pub(super) fn multiply<N: Number>(step: &Operands<'_, N>) -> u32 {
    let Some(alpha) = Coefficient::new(step, 0, Some(3)) else {
        return !0;
    };
    let addend = usize::from(ADDEND);
    let product = Product {
        c: step.matrix(0),
        a: step.matrix(1),
        b: step.matrix(2),
        d: step.matrix(if step.has(addend) { addend } else { 0 }),
        alpha,
        beta: Coefficient::new(step, 1, None),
        zero: N::real(step.zero),
    };
    // The widest tile's sums and factors fill the registers, of which AVX-512 has twice sixteen.
    let mut j = 0;
    if const { size_of::<N>() == 64 && size_of::<N::Real>() == 64 } {
        product.columns::<6>(&mut j);
        product.columns::<4>(&mut j);
    }
    if const { !N::IS_COMPLEX } {
        product.columns::<3>(&mut j);
    }
    product.columns::<2>(&mut j);
    product.columns::<1>(&mut j);
    0
}

impl<N: Number> Product<'_, N> {
    /// Computes columns from `j` on, for as long as there are `COLS` more. Four are better split evenly.
    #[inline(always)]
    fn columns<const COLS: usize>(&self, j: &mut usize) {
        while *j + COLS <= self.c.cols && (COLS, self.c.cols - *j) != (3, 4) {
            let mut i = 0;
            if const { !N::IS_COMPLEX } {
                self.tiles::<4, COLS>(&mut i, *j);
            }
            self.tiles::<2, COLS>(&mut i, *j);
            self.tiles::<1, COLS>(&mut i, *j);
            *j += COLS;
        }
    }

    /// Computes tiles from row `top` down, for as long as they fit.
    #[inline(always)]
    #[allow(
        clippy::needless_range_loop,
        reason = "the indices are those of the matrices too"
    )]
    fn tiles<const ROWS: usize, const COLS: usize>(&self, top: &mut usize, left: usize) {
        while *top + ROWS <= self.c.rows {
            let mut sums = [[self.zero; ROWS]; COLS];
            for k in 0..self.a.cols {
                let mut row = [self.zero; COLS];
                for j in 0..COLS {
                    row[j] = self.b.get(k, left + j);
                }
                for i in 0..ROWS {
                    let a = self.a.get(*top + i, k);
                    for j in 0..COLS {
                        sums[j][i] = sums[j][i].add_product(a, row[j]);
                    }
                }
            }
            let (c, d) = (self.c.tail(*top, left), self.d.tail(*top, left));
            // The usual coefficients have loops so simple that the sums never leave the registers.
            match (self.alpha.constant(), self.beta.map(|beta| beta.is_one())) {
                (Some(alpha), None) if !N::IS_COMPLEX => {
                    for j in 0..COLS {
                        for i in 0..ROWS {
                            c.set(i, j, alpha * sums[j][i]);
                        }
                    }
                }
                (Some(alpha), Some(true)) if !N::IS_COMPLEX => {
                    for j in 0..COLS {
                        for i in 0..ROWS {
                            c.set(i, j, d.get(i, j).add_product(alpha, sums[j][i]));
                        }
                    }
                }
                _ => {
                    let mut stored = sums;
                    for (j, column) in stored.iter_mut().enumerate() {
                        for (i, sum) in column.iter_mut().enumerate() {
                            *sum = self.alpha.times(*sum);
                            if let Some(beta) = &self.beta {
                                *sum = *sum + beta.times(d.get(i, j));
                            }
                            c.set(i, j, *sum);
                        }
                    }
                }
            }
            *top += ROWS;
        }
    }
}
