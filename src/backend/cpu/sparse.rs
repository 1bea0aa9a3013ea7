//! The operations between CSR matrices and dense ones.

use faer::{MatMut, Par};

use super::csr::{Csr, update};
use super::views::{Element, conj, elements, elements_mut, input, scale, write};
use crate::Scalar;
use crate::ir::{Call, Sparse, View};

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
            Sparse::Dense => {
                let (a, mut out) = (Csr::<T>::of(second, third), write::<T>(out));
                out.fill(T::ZERO);
                (0..a.rows()).for_each(|i| a.row(i).for_each(|(j, value)| out[(i, j)] = value));
            }
            Sparse::Blocks { padded } => blocks::<T>(write(out), Csr::of(second, third), padded),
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
