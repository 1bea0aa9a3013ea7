//! The self-adjoint eigendecomposition, over faer.

use faer::diag::Diag;
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::evd::{self, ComputeEigenvectors, SelfAdjointEvdParams};
use faer::perm::swap_cols_idx;
use faer::{Mat, MatMut, MatRef, Par, Spec};

use super::power::normalize;
use super::views::{Element, conj, real};
use crate::Scalar;
use crate::ir::noise::imaginary;
use crate::ir::report::Cause;

/// Decomposes `a`, or `v` itself if there is none. Without `vectors`, `v` is left as it is.
pub(super) fn decompose<T: Element>(
    mut v: MatMut<'_, T>,
    a: Option<MatRef<'_, T>>,
    values: &mut [<T as Scalar>::Real],
    (upper, vectors): (bool, bool),
    par: Par,
) -> Option<Cause> {
    let (n, a) = (values.len(), a.unwrap_or(v.as_ref()));
    let mut lower = Mat::from_fn(n, n, |i, j| match () {
        () if i < j => T::ZERO,
        () if upper => conj(a[(j, i)]),
        () => a[(i, j)],
    });
    let Some(power) = normalize(lower.as_mut()) else {
        return Some(Cause::InputNotFinite);
    };
    if (0..n).any(|i| lower[(i, i)].re_im().1.abs() > imaginary(T::DTYPE)) {
        return Some(Cause::NotReal);
    }
    (0..n).for_each(|i| lower[(i, i)] = real(lower[(i, i)]));
    let wanted = if vectors {
        ComputeEigenvectors::Yes
    } else {
        ComputeEigenvectors::No
    };
    let (mut params, mut diagonal) = (
        Spec::<SelfAdjointEvdParams, T>::default(),
        Diag::<T>::zeros(n),
    );
    // Divide and conquer can overflow on a block of subnormal numbers. QR iteration is slower.
    let converged = [params.recursion_threshold, usize::MAX]
        .into_iter()
        .any(|threshold| {
            params.recursion_threshold = threshold;
            let mut memory =
                MemBuffer::new(evd::self_adjoint_evd_scratch::<T>(n, wanted, par, params));
            let (u, stack) = (vectors.then(|| v.as_mut()), MemStack::new(&mut memory));
            evd::self_adjoint_evd(lower.as_ref(), diagonal.as_mut(), u, par, stack, params).is_ok()
                && diagonal.column_vector().is_all_finite()
        });
    for (i, value) in values.iter_mut().enumerate() {
        *value = power.times(Scalar::from_re_im(diagonal[i].re_im().0, 0.0));
    }
    if !values.is_sorted() {
        sort(values, vectors.then_some(v));
    }
    let finite = values.iter().all(|value| value.re_im().0.is_finite());
    match converged {
        true => (!finite).then_some(Cause::NoResult),
        false => Some(Cause::NoConvergence),
    }
}

/// Puts the values in rising order, each with its vector. Divide and conquer can leave close ones out of it.
fn sort<T: Element>(values: &mut [<T as Scalar>::Real], mut vectors: Option<MatMut<'_, T>>) {
    for i in 0..values.len() {
        let lesser = |best: usize, j: usize| if values[j] < values[best] { j } else { best };
        let least = (i..values.len()).fold(i, lesser);
        values.swap(i, least);
        if let Some(vectors) = vectors.as_mut().filter(|_| least != i) {
            swap_cols_idx(vectors.as_mut(), i, least);
        }
    }
}
