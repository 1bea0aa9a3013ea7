//! The inverses of a matrix's diagonal blocks.

use crate::ir::Sparse;
use crate::{Batch, BatchLu, DeviceMatrix, Error, Result, Scalar, SparseMatrix};

/// Inverts the blocks of this order, which is at most the matrix's, in the layout of [`Sparse::Blocks`].
pub(in crate::iterative) async fn invert<T: Scalar>(
    a: &SparseMatrix<T>,
    order: usize,
) -> Result<DeviceMatrix<T>> {
    let (n, blocks) = (a.nrows(), Sparse::Blocks { padded: true });
    if order == 1 {
        let ones = DeviceMatrix::filled(a.device(), 1, n, T::ONE);
        return Ok(ones.cwise_div(a.expand(blocks, (1, n))).into_inner());
    }
    let blocks = a
        .expand(blocks, (order, n.next_multiple_of(order)))
        .into_inner();
    let inverses = BatchLu::compute(Batch::from_squares(blocks)).inverse();
    if let Some((block, cause)) = inverses
        .block(0, 0, 0, 0)
        .to_host()
        .await?
        .failures()
        .next()
    {
        let (first, last) = (block * order, n.min((block + 1) * order) - 1);
        let message =
            format!("the Jacobi block of rows {first} to {last} cannot be inverted: {cause}");
        return Err(Error::new(cause.kind(), message));
    }
    Ok(inverses.side_by_side().block(0, 0, order, n).into())
}
