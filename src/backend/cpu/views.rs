//! A call's operands as faer's matrices and as slices.

use std::{ptr, slice};

use faer::traits::ComplexField;
use faer::{Conj, MatMut, MatRef};
use num_complex::Complex;

use crate::Scalar;
use crate::base::scalar::{narrow, widen};
use crate::ir::View;

pub(super) trait Element: Scalar + ComplexField {}
impl<T: Scalar + ComplexField> Element for T {}

pub(super) type Wide = Complex<f64>;

#[inline]
pub(super) fn conj<T: Scalar>(x: T) -> T {
    narrow(widen(x).conj())
}

#[inline]
pub(super) fn real<T: Scalar>(x: T) -> T {
    T::from_re_im(x.re_im().0, 0.0)
}

/// x / y, with no square of a part of `y`, which could overflow.
#[inline]
pub(super) fn quotient(x: Wide, y: Wide) -> Wide {
    match y.im {
        0.0 if x.im == 0.0 => (x.re / y.re).into(),
        0.0 => x / y.re,
        _ => x.fdiv(y),
    }
}

/// Multiplies `x` by `factor`. With a real factor, an infinity in one part of `x` leaves the other alone.
#[inline]
pub(super) fn scale<T: Scalar>(factor: T, x: T) -> T {
    match factor.re_im() {
        (re, 0.0) if T::DTYPE.is_complex() => narrow(widen(x) * re),
        _ => factor * x,
    }
}

/// An operand of any form.
#[derive(Clone, Copy)]
pub(super) struct Input<'a, T> {
    /// The matrix, transposed if it is, but not yet conjugated.
    pub stored: MatRef<'a, T>,
    pub conj: Conj,
}

impl<T: Element> Input<'_, T> {
    #[inline]
    pub fn at(&self, i: usize, j: usize) -> T {
        match self.conj {
            Conj::No => self.stored[(i, j)],
            Conj::Yes => conj(self.stored[(i, j)]),
        }
    }

    pub fn copy_to(&self, mut to: MatMut<'_, T>) {
        to.copy_from(self.stored);
        if self.conj == Conj::Yes {
            (to.col_iter_mut()).for_each(|column| column.iter_mut().for_each(|x| *x = conj(*x)));
        }
    }
}

/// An empty matrix has no address.
fn pointer<T>(view: View) -> *mut T {
    match view.len() {
        0 => ptr::dangling_mut(),
        _ => view.address as *mut T,
    }
}

/// # Safety
///
/// `view` is a matrix of `T`, perhaps empty, that nothing writes during `'a`.
pub(super) unsafe fn input<'a, T>(view: View) -> Input<'a, T> {
    let (rows, cols) = (view.rows as usize, view.cols as usize);
    let (down, across) = if view.len() == 0 {
        (0, 0)
    } else {
        view.steps()
    };
    Input {
        // SAFETY: the caller's promise.
        stored: unsafe {
            MatRef::from_raw_parts(pointer(view), rows, cols, down as isize, across as isize)
        },
        conj: if view.conjugated { Conj::Yes } else { Conj::No },
    }
}

/// # Safety
///
/// As for [`input`], and `view` is not conjugated.
pub(super) unsafe fn read<'a, T>(view: View) -> MatRef<'a, T> {
    // SAFETY: the caller's promise.
    unsafe { input(view).stored }
}

/// # Safety
///
/// `view` is a plain matrix of `T` that nothing else touches during `'a`.
pub(super) unsafe fn write<'a, T>(view: View) -> MatMut<'a, T> {
    let (rows, cols) = (view.rows as usize, view.cols as usize);
    // SAFETY: the caller's promise.
    unsafe { MatMut::from_raw_parts_mut(pointer(view), rows, cols, 1, view.ld as isize) }
}

/// # Safety
///
/// `view` is empty, or a matrix of `T` without gaps that nothing writes during `'a`.
pub(super) unsafe fn elements<'a, T>(view: View) -> &'a [T] {
    // SAFETY: the caller's promise.
    unsafe { slice::from_raw_parts(pointer(view), view.len()) }
}

/// # Safety
///
/// `view` is empty, or a matrix of `T` without gaps that nothing else touches during `'a`.
pub(super) unsafe fn elements_mut<'a, T>(view: View) -> &'a mut [T] {
    // SAFETY: the caller's promise.
    unsafe { slice::from_raw_parts_mut(pointer(view), view.len()) }
}
