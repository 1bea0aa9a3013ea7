//! The lowest vectors of a small problem, by dense decompositions.

use super::basis::{inverse_roots, ritz};
use super::pencil::{Pencil, column_dots, scale_columns};
use crate::base::scalar::narrow;
use crate::iterative::vectors::{real, reciprocals};
use crate::{DeviceMatrix, Result, Scalar, SparseMatrix};

fn matrices<T: Scalar>(Pencil { k, m }: &Pencil<T>) -> [DeviceMatrix<T>; 2] {
    let identity = || DeviceMatrix::identity(k.device(), k.nrows());
    [
        k.to_dense().into_inner(),
        m.as_ref()
            .map_or_else(identity, SparseMatrix::to_dense)
            .into_inner(),
    ]
}

/// All vectors, from the lowest value up. Each value's error is the rounding of the greatest.
pub(super) async fn directly<T: Scalar>(pencil: &Pencil<T>) -> Result<DeviceMatrix<T>> {
    let [k, m] = matrices(pencil);
    let (y, upper) = ritz(k, m).await?;
    Ok(upper.solve(y).into_inner())
}

/// The same from the problem's inverse, in which a penalty or a tiny mass does not swamp the low values. It fails if K
/// has a value far below zero.
pub(super) async fn by_inverse<T: Scalar>(pencil: &Pencil<T>) -> Result<DeviceMatrix<T>> {
    let [k, m] = matrices(pencil);
    let shift = 1.0 / real(&m.diagonal().cwise_mul(reciprocals(&k.diagonal())).max_abs()).await?;
    let (y, upper) = ritz((-&m).into(), (k + &m * narrow::<T>(shift)).into_inner()).await?;
    // One step of inverse iteration makes a penalized unknown right to its own last digit.
    let x = upper
        .solve(upper.adjoint().solve(&m * upper.solve(y)))
        .into_inner();
    Ok(scale_columns(
        &x,
        &inverse_roots(&column_dots(&x, &(m * &x))),
    ))
}
