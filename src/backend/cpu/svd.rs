//! The singular value decomposition, over faer.

use faer::diag::Diag;
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::svd::{self, ComputeSvdVectors, SvdParams};
use faer::perm::swap_cols_idx;
use faer::reborrow::ReborrowMut;
use faer::{Mat, MatMut, MatRef, Par, Spec};

use super::householder;
use super::power::normalize;
use super::views::{Element, Input};
use crate::Scalar;
use crate::ir::report::Cause;

/// Decomposes `a`, which is not wide. `vectors` are U and V.
pub(super) fn decompose<T: Element>(
    values: &mut [<T as Scalar>::Real],
    a: Input<'_, T>,
    vectors: Option<[MatMut<'_, T>; 2]>,
    par: Par,
) -> Option<Cause> {
    let (m, n) = a.stored.shape();
    let mut work = Mat::zeros(m, n);
    a.copy_to(work.as_mut());
    let Some(power) = normalize(work.as_mut()) else {
        return Some(Cause::InputNotFinite);
    };
    // A tall matrix becomes a triangle here, before faer would do that with its own QR.
    let diagonal = if 2 * m > 3 * n {
        through_qr(work.as_mut(), vectors, par)
    } else {
        directly(work.as_ref(), vectors, par)
    };
    let Some(diagonal) = diagonal else {
        return Some(Cause::NoConvergence);
    };
    for (value, found) in values.iter_mut().zip(diagonal) {
        *value = power.times(Scalar::from_re_im(found, 0.0));
    }
    (!values.iter().all(|value| value.re_im().0.is_finite())).then_some(Cause::NoResult)
}

fn through_qr<T: Element>(
    mut a: MatMut<'_, T>,
    vectors: Option<[MatMut<'_, T>; 2]>,
    par: Par,
) -> Option<Vec<f64>> {
    let n = a.ncols();
    let mut tau = vec![T::ZERO; n];
    householder::triangulate(a.rb_mut(), &mut tau, par);
    let r = Mat::from_fn(n, n, |i, j| if i <= j { a[(i, j)] } else { T::ZERO });
    let Some([mut u, v]) = vectors else {
        return directly(r.as_ref(), None, par);
    };
    u.fill(T::ZERO);
    u.rb_mut().diagonal_mut().fill(T::ONE);
    let values = directly(r.as_ref(), Some([u.rb_mut().get_mut(..n, ..n), v]), par)?;
    householder::apply(a.as_ref(), &tau, false, u, par);
    Some(values)
}

fn directly<T: Element>(
    a: MatRef<'_, T>,
    vectors: Option<[MatMut<'_, T>; 2]>,
    par: Par,
) -> Option<Vec<f64>> {
    let (m, n) = a.shape();
    let (wanted, mut u, mut v) = match vectors {
        None => (ComputeSvdVectors::No, None, None),
        Some([u, v]) if u.ncols() == n => (ComputeSvdVectors::Thin, Some(u), Some(v)),
        Some([u, v]) => (ComputeSvdVectors::Full, Some(u), Some(v)),
    };
    let (mut params, mut diagonal) = (Spec::<SvdParams, T>::default(), Diag::zeros(n));
    // Divide and conquer can overflow on a block of subnormal numbers. QR iteration is slower.
    [params.recursion_threshold, usize::MAX]
        .into_iter()
        .find(|&threshold| {
            params.recursion_threshold = threshold;
            let mut memory =
                MemBuffer::new(svd::svd_scratch::<T>(m, n, wanted, wanted, par, params));
            let stack = MemStack::new(&mut memory);
            svd::svd(
                a,
                diagonal.as_mut(),
                u.rb_mut(),
                v.rb_mut(),
                par,
                stack,
                params,
            )
            .is_ok()
                && diagonal.column_vector().is_all_finite()
        })?;
    let mut values = Vec::from_iter((0..n).map(|i| diagonal[i].re_im().0.abs()));
    // It can also leave the values of a singular matrix out of order.
    for i in 0..n {
        let largest = (i..n).fold(i, |best, j| if values[j] > values[best] { j } else { best });
        if largest != i {
            values.swap(i, largest);
            for vectors in [u.rb_mut(), v.rb_mut()].into_iter().flatten() {
                swap_cols_idx(vectors, i, largest);
            }
        }
    }
    Some(values)
}
