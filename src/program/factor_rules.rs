//! The derivatives of a decomposition's factors, given the `change` of its matrix.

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
pub(super) fn each<T: Scalar>(matrix: impl Into<Matrix<T>>) -> DeviceScalar<T> {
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
fn over_gaps<T: Scalar>(elements: DeviceScalar<T>, values: &Matrix<T>) -> Matrix<T> {
    let gaps = each(values.transpose()) - each(values);
    let mut quotients = elements
        .binary(Elementary::Weighted, gaps.recip().operand())
        .storage;
    quotients.diagonal_mut().fill(T::ZERO);
    quotients
}

/// Those of the eigenvectors and of the eigenvalues.
pub(super) fn eigen<T: Scalar>(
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
pub(super) fn svd<T: Scalar>(
    values: &Matrix<T>,
    [u, v]: [&Matrix<T>; 2],
    change: &Matrix<T>,
) -> [Matrix<T>; 3] {
    let (moved, squares) = (change * v, values.cwise_mul(values));
    let inner = u.transpose() * &moved;
    let (down, across) = (each(values), each(values.transpose()));
    let turn = |own: &DeviceScalar<T>, other: &DeviceScalar<T>| {
        over_gaps(
            each(&inner) * own + each(inner.transpose()) * other,
            &squares,
        )
    };
    let mut of_u = (u * turn(&across, &down)).into_inner();
    if u.nrows() > u.ncols() {
        of_u += (each(&moved - u * &inner) / &across).storage;
    }
    [
        inner.diagonal().into(),
        of_u,
        (v * turn(&down, &across)).into(),
    ]
}
