//! The derivatives of a decomposition's factors, given the `change` of its matrix.

use crate::dense::{Weight, select};
use crate::ir::{Elementary, Map};
use crate::{DeviceMatrix, DeviceScalar, Scalar, Side};

type Matrix<T> = DeviceMatrix<T>;

pub(super) fn triangle<T: Scalar>(a: &Matrix<T>, upper: bool, is_strict: bool) -> Matrix<T> {
    let mut part = a
        .map(if upper { Map::Upper } else { Map::Lower })
        .into_inner();
    if is_strict {
        part.diagonal_mut().fill(T::ZERO);
    }
    part
}

/// A scalar that stands for each element.
fn each<T: Scalar>(matrix: impl Into<Matrix<T>>) -> DeviceScalar<T> {
    DeviceScalar::of(matrix.into())
}

/// That of L, which is L·Φ(L⁻¹·dA·L⁻ᵀ), where Φ keeps the lower triangle and halves the diagonal.
pub(super) fn cholesky<T: Scalar>(factor: &Matrix<T>, change: &Matrix<T>) -> Matrix<T> {
    let l = factor.map(Map::Lower).triangular(Side::Lower);
    let inner = l.solve(l.solve(change).transpose()).into_inner();
    let half =
        (triangle(&inner, false, false) + triangle(&inner, false, true)) * T::from_re_im(0.5, 0.0);
    (l.to_dense() * half).into()
}

/// That of U, or else of L, where `solved` is A⁻¹·dA.
pub(super) fn lu<T: Scalar>(factors: &Matrix<T>, solved: &Matrix<T>, is_upper: bool) -> Matrix<T> {
    let u = factors.map(Map::Upper);
    let inner = triangle(
        &u.triangular(Side::Upper).solve_right(&u * solved),
        is_upper,
        !is_upper,
    );
    match is_upper {
        true => (inner * u).into(),
        false => (factors.map(Map::UnitLower) * inner).into(),
    }
}

/// Those of the thin Q and of R.
pub(super) fn qr<T: Scalar>(q: &Matrix<T>, r: &Matrix<T>, change: &Matrix<T>) -> [Matrix<T>; 2] {
    let (m, k) = q.shape();
    let moved = r
        .block(0, 0, k, k)
        .triangular(Side::Upper)
        .solve_right(change.block(0, 0, m, k));
    let inner = (q.transpose() * &moved).into_inner();
    let lower = triangle(&inner, false, true);
    let turn = &lower - lower.transpose();
    let of_r = triangle(&(q.transpose() * change - &turn * r), true, false);
    [(moved + q * (turn - inner)).into(), of_r]
}

/// Divides element (i, j) by the jth of some `values` less the ith, and has zeros on the diagonal. Zeros stay.
/// Otherwise a gap that would lose half of the digits gives a NaN, since huge terms may be meant to cancel.
fn over_gaps<T: Scalar<Real = T>>(elements: DeviceScalar<T>, values: &Matrix<T>) -> Matrix<T> {
    let number = |x: f64| T::from_re_im(x, 0.0);
    let gaps = each(values.transpose()) - each(values);
    let is_wide = gaps
        .abs()
        .gt(values.max_abs() * number(T::DTYPE.epsilon().sqrt()));
    let inverses = select(
        &is_wide.0.storage,
        [gaps.recip().operand(), Weight::host(number(f64::NAN))],
    );
    let mut quotients = elements
        .binary(Elementary::Weighted, inverses.operand())
        .storage;
    quotients.diagonal_mut().fill(T::ZERO);
    quotients
}

/// Those of the eigenvectors and of the eigenvalues.
pub(super) fn eigen<T: Scalar<Real = T>>(
    values: &Matrix<T>,
    vectors: &Matrix<T>,
    change: &Matrix<T>,
) -> [Matrix<T>; 2] {
    let inner = vectors.transpose() * change * vectors;
    [
        (vectors * over_gaps(each(&inner), values)).into(),
        inner.diagonal().into(),
    ]
}

/// Those of the singular values, of the thin U and of V, for a matrix that is not wide.
pub(super) fn svd<T: Scalar<Real = T>>(
    values: &Matrix<T>,
    [u, v]: [&Matrix<T>; 2],
    change: &Matrix<T>,
) -> [Matrix<T>; 3] {
    let (moved, across, half) = (
        change * v,
        each(values.transpose()),
        T::from_re_im(0.5, 0.0),
    );
    let inner = u.transpose() * &moved;
    let common = over_gaps(each((&inner + inner.transpose()) * half), values);
    let sums = each(values) + &across;
    let opposed = each((&inner - inner.transpose()) * half)
        .binary(Elementary::Weighted, sums.recip().operand())
        .storage;
    let mut of_u = (u * (&common + &opposed)).into_inner();
    if u.nrows() > u.ncols() {
        of_u += (each(&moved - u * &inner) / &across).storage;
    }
    [
        inner.diagonal().into(),
        of_u,
        (v * (common - opposed)).into(),
    ]
}
