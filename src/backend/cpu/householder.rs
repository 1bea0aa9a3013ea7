//! Householder reflections, over faer's products.
//!
//! Reflector `j` is I − v·vᴴ / tau, where v is zero above row `j`, one in it, and below it column `j`
//! of the factor. faer's own QR is not used: it passes over each column that it finds to be nearly
//! dependent, which in a tall matrix of single precision can be any of them.

use faer::linalg::matmul::dot::inner_prod;
use faer::linalg::triangular_solve as triangular;
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Accum, ColMut, ColRef, Conj, Mat, MatMut, MatRef, Par, unzip, zip};

use super::product;
use super::views::{Element, Input};
use crate::base::scalar::{narrow, widen};

/// The most reflectors that are applied as one block.
const BLOCK: usize = 48;
/// With no more reflectors or columns than this, making a block does not pay.
pub(super) const FEW: usize = 8;

/// Factors a matrix whose largest element, or that of each column, is about one.
pub(super) fn triangulate<T: Element>(mut a: MatMut<'_, T>, tau: &mut [T], par: Par) {
    let width = if tau.len() <= FEW {
        1
    } else {
        BLOCK.min(tau.len().div_ceil(2))
    };
    for (j, tau) in (0..).step_by(width).zip(tau.chunks_mut(width)) {
        let (mut panel, rest) = a.rb_mut().get_mut(j.., j..).split_at_col_mut(tau.len());
        match tau {
            [tau] => *tau = make_reflector(panel.rb_mut().col_mut(0)),
            _ => triangulate(panel.rb_mut(), tau, par),
        }
        apply(panel.rb(), tau, true, rest, par);
    }
}

/// Replaces a column by its element of R and its reflector, and gives tau.
fn make_reflector<T: Element>(column: ColMut<'_, T>) -> T {
    let (mut top, mut tail) = column.split_at_row_mut(1);
    let (head, below) = (widen(top[0]), dot(tail.rb(), tail.rb()).re_im().0);
    // This is far below rounding, and far above underflow.
    let vanishing = T::DTYPE.epsilon().powi(4);
    // A tail that is tiny beside the head still counts: it may meet a huge element of another column.
    if head.norm_sqr() + below <= vanishing {
        top[0] = -top[0];
        tail.fill(T::ZERO);
        return T::from_re_im(0.5, 0.0);
    }
    let (size, norm) = (head.norm_sqr().sqrt(), (head.norm_sqr() + below).sqrt());
    let phase = if size > vanishing {
        head / size
    } else {
        1.0.into()
    };
    let inverse: T = narrow(phase.conj() / (size + norm));
    top[0] = narrow(-phase * norm);
    zip!(tail).for_each(|unzip!(x)| *x *= inverse);
    T::from_re_im(norm / (size + norm), 0.0)
}

/// Long sums go by halves, or the rounding of a constant column would grow with its length.
fn dot<T: Element>(x: ColRef<'_, T>, y: ColRef<'_, T>) -> T {
    if x.nrows() > 512 {
        let [(x0, x1), (y0, y1)] = [x, y].map(|column| column.split_at_row(x.nrows() / 2));
        return dot(x0, y0) + dot(x1, y1);
    }
    inner_prod(x.transpose(), Conj::Yes, y, Conj::No)
}

/// Multiplies `y` by the product of the reflectors in `qr`, or by its adjoint.
pub(super) fn apply<T: Element>(
    qr: MatRef<'_, T>,
    tau: &[T],
    adjoint: bool,
    mut y: MatMut<'_, T>,
    par: Par,
) {
    let width = if tau.len().min(y.ncols()) <= FEW {
        1
    } else {
        BLOCK
    };
    let blocks = tau.len().div_ceil(width);
    for block in 0..blocks {
        let j = width * if adjoint { block } else { blocks - 1 - block };
        let end = tau.len().min(j + width);
        let (basis, y) = (qr.get(j.., j..end), y.rb_mut().get_mut(j.., ..));
        match tau[j..end] {
            [tau] => reflect(basis.get(1.., 0), tau, y),
            ref tau => reflect_block(basis, tau, adjoint, y, par),
        }
    }
}

fn reflect<T: Element>(tail: ColRef<'_, T>, tau: T, y: MatMut<'_, T>) {
    let inverse = 1.0 / tau.re_im().0;
    for column in y.col_iter_mut() {
        let (mut top, rest) = column.split_at_row_mut(1);
        let share: T = narrow(widen(top[0] + dot(tail, rest.rb())) * inverse);
        top[0] -= share;
        zip!(rest, tail).for_each(|unzip!(y, v)| *y -= *v * share);
    }
}

/// The reflectors together are I − V·T⁻¹·Vᴴ, where T has tau on its diagonal and Vᴴ·V above it.
fn reflect_block<T: Element>(
    basis: MatRef<'_, T>,
    tau: &[T],
    adjoint: bool,
    y: MatMut<'_, T>,
    par: Par,
) {
    let k = tau.len();
    let head = Mat::from_fn(k, k, |i, j| match () {
        () if i > j => basis[(i, j)],
        () if i == j => T::ONE,
        () => T::ZERO,
    });
    let (v, (top, rest)) = ([head.as_ref(), basis.get(k.., ..)], y.split_at_row_mut(k));
    let plain = |stored| Input {
        stored,
        conj: Conj::No,
    };
    // Adds Vᴴ·x to `sum`.
    let project = |mut sum: MatMut<'_, T>, x: [MatRef<'_, T>; 2]| {
        for (v, stored) in v.into_iter().zip(x) {
            let v = Input {
                stored: v.transpose(),
                conj: Conj::Yes,
            };
            product::general(
                sum.rb_mut(),
                Accum::Add,
                v,
                Input {
                    stored,
                    conj: Conj::No,
                },
                T::ONE,
                par,
            );
        }
    };
    let (mut t, mut shares) = (Mat::zeros(k, k), Mat::zeros(k, top.ncols()));
    project(t.as_mut(), v);
    (0..k).for_each(|j| t[(j, j)] = tau[j]);
    project(shares.as_mut(), [top.rb(), rest.rb()]);
    match adjoint {
        true => triangular::solve_lower_triangular_in_place_with_conj(
            t.transpose(),
            Conj::Yes,
            shares.as_mut(),
            par,
        ),
        false => triangular::solve_upper_triangular_in_place_with_conj(
            t.as_ref(),
            Conj::No,
            shares.as_mut(),
            par,
        ),
    }
    for (y, v) in [top, rest].into_iter().zip(v) {
        product::general(
            y,
            Accum::Add,
            plain(v),
            plain(shares.as_ref()),
            -T::ONE,
            par,
        );
    }
}

pub(super) fn form_q<T: Element>(mut q: MatMut<'_, T>, qr: MatRef<'_, T>, tau: &[T], par: Par) {
    q.fill(T::ZERO);
    q.rb_mut().diagonal_mut().fill(T::ONE);
    // A column of the identity is not changed by the reflectors after its own.
    for (block, tau) in tau.chunks(BLOCK).enumerate().rev() {
        let j = block * BLOCK;
        apply(
            qr.get(j.., j..),
            tau,
            false,
            q.rb_mut().get_mut(j.., j..),
            par,
        );
    }
}
