//! Bases that are orthonormal in the inner product of M, and the best vectors within one.

use super::pencil::{Pencil, column_dots, not_definite, scale_columns};
use crate::base::scalar::narrow;
use crate::iterative::vectors::{at_least, reciprocals, roots};
use crate::{DeviceMatrix, ErrorKind, Llt, Result, Scalar, SelfAdjointEigen, Side, Triangular};

/// A direction is dropped as dependent if its square is at most so many epsilons of the greatest.
const DEPENDENT: f64 = 64.0;

/// 1 / √|x| for a row, with zeros for its zeros.
pub(super) fn inverse_roots<T: Scalar>(row: &DeviceMatrix<T>) -> DeviceMatrix<T> {
    reciprocals(&roots(&row.transpose())).transpose().into()
}

/// An orthonormal basis of what the columns of `w` have beside an orthonormal one that is `known`. It may have fewer
/// columns.
///
/// It takes the eigenvectors of their Gram matrix, and not its Cholesky factor, which may not exist (Stathopoulos and
/// Wu's SVQB).
pub(super) async fn extend<T: Scalar>(
    pencil: &Pencil<T>,
    known: &DeviceMatrix<T>,
    w: DeviceMatrix<T>,
) -> Result<DeviceMatrix<T>> {
    // So that the squares are in range.
    let mut w = (&w / (w.max_abs().cast::<T>() + narrow::<T>(T::DTYPE.least()))).into_inner();
    for _ in 0..2 {
        let (count, mut mw) = (w.ncols(), pencil.times_mass(&w));
        if count == 0 {
            break;
        }
        let scales = inverse_roots(&column_dots(&w, &mw));
        if known.ncols() > 0 {
            w = (&w - known * (known.adjoint() * mw)).into_inner();
            mw = pencil.times_mass(&w);
        }
        // Each column counts by what is left of it. One that is only rounding now is seen to be so in the second round.
        let gram = (w.adjoint() * mw).into_inner();
        let is_left = gram
            .diagonal()
            .cwise_mul(scales.transpose())
            .cwise_mul(scales.transpose());
        let is_left = at_least(&is_left, (DEPENDENT * T::DTYPE.epsilon()).powi(2));
        let scales = DeviceMatrix::from(
            inverse_roots(&gram.diagonal().transpose()).cwise_mul(is_left.transpose()),
        );
        let gram = scale_columns(&scale_columns(&gram, &scales).adjoint(), &scales);
        let eigen = SelfAdjointEigen::compute(gram, Side::Lower);
        let squares = eigen.values().cast::<f64>().to_host().await?;
        let (squares, greatest) = (squares.as_slice(), squares[(count - 1, 0)].max(1.0));
        if squares[0] < -0.01 * greatest {
            return Err(not_definite());
        }
        let dropped =
            squares.partition_point(|&square| square <= DEPENDENT * T::DTYPE.epsilon() * greatest);
        let lengths = inverse_roots(&eigen.values().cast::<T>().transpose());
        let turn = scale_columns(
            &scale_columns(eigen.vectors(), &lengths).transpose(),
            &scales,
        );
        w = (w * turn.transpose().block(0, dropped, count, count - dropped)).into_inner();
    }
    Ok(w)
}

/// Solves the eigenproblem of a pair of dense matrices. Gives a unitary Y and the second one's Cholesky factor U. The
/// vectors are U⁻¹·Y, from the lowest value up.
pub(super) async fn ritz<T: Scalar>(
    k: DeviceMatrix<T>,
    m: DeviceMatrix<T>,
) -> Result<(DeviceMatrix<T>, Triangular<T>)> {
    let factor = Llt::compute(m, Side::Lower)
        .l()
        .await
        .map_err(|error| match error.kind() {
            ErrorKind::NotPositiveDefinite { .. } => not_definite(),
            _ => error,
        })?;
    let lower = factor.triangular(Side::Lower);
    let eigen = SelfAdjointEigen::compute(lower.solve(lower.solve(k).adjoint()), Side::Lower);
    Ok((eigen.vectors().clone(), lower.adjoint()))
}
