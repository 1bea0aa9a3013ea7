//! The operations that write a matrix element by element.

use std::marker::PhantomData;

use faer::MatMut;
use num_complex::Complex;

use super::reduce::arithmetic;
use super::views::{Element, conj, elements, input, real, scale};
use crate::Scalar;
use crate::base::scalar::{narrow, widen};
use crate::ir::report::merge;
use crate::ir::{Arithmetic, Combine, Map, View};

/// The side of the squares in which a transposed input is walked, to stay in the cache.
const TILE: usize = 32;

/// # Safety
///
/// `from` is the source that `kind` needs, and is not `out`.
pub(super) unsafe fn map<T: Element>(kind: Map, mut out: MatMut<'_, T>, from: View) {
    // SAFETY: the caller's promise; each is called only for the kinds with such a source.
    let (a, perm) = (
        |i, j| unsafe { input::<T>(from).at(i, j) },
        || unsafe { elements::<u32>(from) },
    );
    for j in 0..out.ncols() {
        for i in 0..out.nrows() {
            out[(i, j)] = match kind {
                Map::Identity | Map::UnitLower | Map::UnitUpper if i == j => T::ONE,
                Map::SelfAdjoint if i == j => real(a(i, i)),
                Map::Lower | Map::UnitLower | Map::SelfAdjoint if i >= j => a(i, j),
                Map::Upper | Map::UnitUpper if i <= j => a(i, j),
                Map::SelfAdjoint => conj(a(j, i)),
                Map::Permutation if perm()[i] as usize == j => T::ONE,
                _ => T::ZERO,
            };
        }
    }
}

/// An input that is read through a pointer, since it may be the output.
#[derive(Clone, Copy)]
struct Source<T>(View, PhantomData<T>);

impl<T: Scalar> Source<T> {
    fn new(view: View) -> Self {
        Self(view, PhantomData)
    }

    /// # Safety
    ///
    /// The view is a matrix of `T` with this element. If `plain`, it is plain.
    #[inline(always)]
    unsafe fn at(&self, i: usize, j: usize, plain: bool) -> T {
        let (down, across) = if plain {
            (1, self.0.ld as usize)
        } else {
            self.0.steps()
        };
        // SAFETY: the caller's promise.
        let x = unsafe {
            (self.0.address as *const T)
                .add(i * down + j * across)
                .read()
        };
        if !plain && self.0.conjugated {
            conj(x)
        } else {
            x
        }
    }
}

/// Writes `value(i, j, plain)` to each element of `out`. The last argument is `plain`, as a constant
/// that lets the common loop use vector instructions. For those, `value` must also own what it captures.
///
/// # Safety
///
/// `out` is a plain matrix of `T` to which no reference exists.
#[inline(always)]
unsafe fn fill<T>(out: View, plain: bool, value: impl Fn(usize, usize, bool) -> T) {
    let (rows, cols, ld) = (out.rows as usize, out.cols as usize, out.ld as usize);
    // SAFETY: the caller's promise, and the loops stay inside the matrix.
    let put =
        move |i: usize, j: usize, x: T| unsafe { (out.address as *mut T).add(i + j * ld).write(x) };
    if plain {
        for j in 0..cols {
            for i in 0..rows {
                put(i, j, value(i, j, true));
            }
        }
        return;
    }
    for top in (0..rows).step_by(TILE) {
        for j in 0..cols {
            (top..rows.min(top + TILE)).for_each(|i| put(i, j, value(i, j, false)));
        }
    }
}

/// # Safety
///
/// The views are the first operands of [`Opcode::Combine`](crate::ir::Opcode::Combine), of
/// this `kind` and type.
pub(super) unsafe fn combine<T: Scalar>(
    kind: Combine,
    [out, x, y]: [View; 3],
    (alpha, beta): (T, T),
) {
    let (has_x, has_y) = (
        x.is_present() && alpha != T::ZERO,
        y.is_present() && beta != T::ZERO,
    );
    let plain = x.is_plain() && y.is_plain();
    let (a, b) = (Source::<T>::new(x), Source::<T>::new(y));
    let divide = |x: T, y: T| arithmetic(Arithmetic::Div, x, y);
    // SAFETY: the caller's promise. Each kind reads only the inputs that it has, as their own types,
    // and an element is read before the one in its place is written.
    unsafe {
        match kind {
            Combine::Sum if has_x && has_y => fill(out, plain, move |i, j, plain| {
                scale(alpha, a.at(i, j, plain)) + scale(beta, b.at(i, j, plain))
            }),
            Combine::Sum if has_x || has_y => {
                let (factor, only) = if has_x { (alpha, a) } else { (beta, b) };
                fill(out, plain, move |i, j, plain| {
                    scale(factor, only.at(i, j, plain))
                });
            }
            Combine::Shift if has_y => fill(out, plain, move |i, j, plain| {
                alpha + scale(beta, b.at(i, j, plain))
            }),
            Combine::Sum | Combine::Shift => {
                let value = if kind == Combine::Shift {
                    alpha
                } else {
                    T::ZERO
                };
                fill(out, true, move |_, _, _| value);
            }
            Combine::Product => fill(out, plain, move |i, j, plain| {
                a.at(i, j, plain) * b.at(i, j, plain)
            }),
            Combine::Quotient => fill(out, plain, move |i, j, plain| {
                divide(a.at(i, j, plain), b.at(i, j, plain))
            }),
            Combine::Divide => fill(out, plain, move |i, j, plain| {
                divide(a.at(i, j, plain), alpha)
            }),
            Combine::CastReal if x.element == 4 => cast::<f32, T>(out, x),
            Combine::CastReal => cast::<f64, T>(out, x),
            Combine::CastComplex if x.element == 8 => cast::<Complex<f32>, T>(out, x),
            Combine::CastComplex => cast::<Complex<f64>, T>(out, x),
            Combine::Filter => {
                let value = |i: usize| elements::<T::Real>(y)[i].re_im().0;
                let damping = alpha.re_im().0;
                let floor = T::from_re_im(beta.re_im().0 * value(0), 0.0).re_im().0;
                fill(out, false, move |i, j, _| match value(i) {
                    s if s <= floor => T::ZERO,
                    s => narrow(widen(a.at(i, j, false)) / (s + damping * (damping / s))),
                });
            }
            Combine::Checked => fill(out, false, move |i, j, _| a.at(i, j, false)),
            Combine::FirstFailure => {
                let status = |view: View, i| match view.is_present() {
                    true => *(view.address as *const u32).add(i * view.steps().0),
                    false => 0,
                };
                let (site, is_lenient) = (alpha.re_im().0 as u32, beta != T::ZERO);
                fill(out, true, move |i, _, _| {
                    merge(status(x, i), status(y, i), site, is_lenient)
                });
            }
            // A batch that runs as one matrix has an item, and a status, in each column.
            Combine::Masked => fill(out, plain, move |i, j, plain| {
                match *(y.address as *const u32).add(j * y.ld as usize) {
                    0 => a.at(i, j, plain),
                    _ => T::from_re_im(f64::NAN, f64::NAN),
                }
            }),
        }
    }
}

/// # Safety
///
/// `from` is a matrix of `S`, and `out` one of `T` of the same shape.
unsafe fn cast<S: Scalar, T: Scalar>(out: View, from: View) {
    let from = Source::<S>::new(from);
    // SAFETY: the caller's promise.
    unsafe {
        fill(out, false, move |i, j, _| {
            narrow::<T>(widen(from.at(i, j, false)))
        })
    }
}
