//! The tentative prolongation, which cuts the near-null-space vectors into a piece for each aggregate.

use crate::base::scalar::narrow;
use crate::dense::Word;
use crate::iterative::vectors::{at_least, reciprocals, roots};
use crate::ranks::Ranks;
use crate::sparse::Structure;
use crate::{Device, DeviceMatrix, Result, Scalar, SparseMatrix};

/// What a coarser level must be able to show.
#[derive(Clone)]
pub(super) struct Space<T: Scalar> {
    /// The neighbouring unknowns that make a node.
    pub block: usize,
    /// The vectors that the matrix nearly annuls. With none, there is one for each unknown of a node, which is constant
    /// there.
    pub modes: Option<DeviceMatrix<T>>,
}

/// The columns that are one in the same unknown of each node.
pub(super) fn constants<T: Scalar>(device: &Device, nodes: usize, block: usize) -> DeviceMatrix<T> {
    let (identity, ones) = (
        DeviceMatrix::identity(device, block),
        DeviceMatrix::filled(device, 1, nodes, T::ONE),
    );
    let columns = (0..block).map(|k| (identity.col(k) * &ones).reshape(block * nodes, 1));
    DeviceMatrix::hstack(device, columns).into_inner()
}

/// Makes the columns orthonormal within each aggregate, whose `members` are a column of ones. Where one depends on
/// those before it, it becomes zero.
fn orthonormalize<T: Scalar>(
    modes: &DeviceMatrix<T>,
    members: &SparseMatrix<T>,
) -> DeviceMatrix<T> {
    let sums = members.transpose();
    let dots = |x: &DeviceMatrix<T>, y: &DeviceMatrix<T>| {
        (&sums * x.conjugate().cwise_mul(y)).into_inner()
    };
    let mut columns = Vec::<DeviceMatrix<T>>::new();
    for k in 0..modes.ncols() {
        let mut column = DeviceMatrix::from(modes.col(k));
        let before = roots(&dots(&column, &column));
        for earlier in columns.iter().chain(&columns) {
            column = (&column - earlier.cwise_mul(members * dots(earlier, &column))).into_inner();
        }
        let after = roots(&dots(&column, &column));
        let is_new = at_least(
            &after.cwise_mul(reciprocals(&before)),
            256.0 * T::DTYPE.epsilon(),
        );
        columns.push(
            column
                .cwise_mul(members * reciprocals(&after).cwise_mul(is_new))
                .into_inner(),
        );
    }
    DeviceMatrix::hstack(modes.device(), columns).into_inner()
}

impl<T: Scalar> Space<T> {
    /// The unknowns of an aggregate on the next level.
    pub fn width(&self) -> usize {
        self.modes.as_ref().map_or(self.block, DeviceMatrix::ncols)
    }

    /// The tentative prolongation for so many aggregates of the nodes, and the next level's space. It leaves out the
    /// unknowns for which `coupled` is zero.
    pub async fn tentative(
        &self,
        ranks: &Ranks,
        (aggregates, count): (&DeviceMatrix<Word>, usize),
        coupled: &DeviceMatrix<T>,
    ) -> Result<(SparseMatrix<T>, Self)> {
        let (device, n, width) = (coupled.device(), coupled.nrows(), self.width());
        let pattern = |width| {
            Structure::blocks(
                device,
                (n, count * width),
                (self.block, width),
                Some(aggregates),
            )
        };
        let modes = match &self.modes {
            None if self.block == 1 => coupled.clone(),
            modes => {
                let modes = modes
                    .clone()
                    .unwrap_or_else(|| constants(device, n / self.block, self.block));
                let mut columns = Vec::new();
                for (k, size) in Vec::from_iter((0..width).map(|k| ranks.max_abs(&modes.col(k))))
                    .into_iter()
                    .enumerate()
                {
                    columns.push(
                        modes.col(k).cwise_mul(coupled)
                            / narrow::<T>(size.await? + T::DTYPE.least()),
                    );
                }
                DeviceMatrix::hstack(device, columns).into_inner()
            }
        };
        // One vector needs no orthogonal pieces. As it is, it makes the next level's a constant.
        if width == 1 {
            return Ok((
                SparseMatrix::sampled(pattern(1).await?, &modes),
                Self {
                    block: 1,
                    modes: None,
                },
            ));
        }
        let pieces = orthonormalize(&modes, &SparseMatrix::ones(pattern(1).await?));
        let tentative = SparseMatrix::sampled(pattern(width).await?, &pieces);
        let adjoint = tentative.adjoint_once();
        Ok((
            tentative,
            Self {
                block: width,
                modes: Some((adjoint * modes).into_inner()),
            },
        ))
    }
}
