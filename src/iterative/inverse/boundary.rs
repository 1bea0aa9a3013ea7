//! What a level of multigrid needs where ranks meet.
//!
//! With A = Aₗ + Aᵣ and P = Pₗ + Pᵣ for the local and the remote parts, A·P is Aₗ·Pₗ + E, where E has entries only near
//! other ranks. So the coarse matrix is Pₗᴴ·Aₗ·Pₗ, which is found as on one device, plus Pₗᴴ·E, Pᵣᴴ·Aₗ·Pₗ and Pᵣᴴ·E.
//! The last two lie in other ranks' rows.

use crate::base::scalar::{modulus, narrow};
use crate::dense::Word;
use crate::ir::sparse::{ISOLATED, NO_AGGREGATE};
use crate::ranks::Ranks;
use crate::sparse::distributed::Numbering::{self, Listed, Own};
use crate::sparse::distributed::{Partition, RowBlock, Triplet, download, mirror, upload};
use crate::{DeviceMatrix, Result, Scalar, SparseMatrix};

/// A row of the prolongation gets no remote part if that would reach more aggregates. Each pair of those would be an
/// entry of the coarse matrix.
const LONGEST_ROW: usize = 32;

/// The values of a coarsening.
pub(super) struct Transfer<T: Scalar> {
    pub prolongation: RowBlock<T>,
    pub restriction: RowBlock<T>,
}

/// What a rank has found from its local part alone.
pub(super) struct Local<'a, T: Scalar> {
    pub tentative: &'a SparseMatrix<T>,
    /// That of the sweep that has smoothed the prolongation, if one has.
    pub weight: Option<f64>,
    pub prolongation: SparseMatrix<T>,
    pub restriction: SparseMatrix<T>,
    /// Aₗ·Pₗ.
    pub image: SparseMatrix<T>,
    pub coarse: SparseMatrix<T>,
}

/// Makes an aggregate of each node, of `block` unknowns, that has none only because its neighbours are on other ranks.
pub(super) async fn add_singles<T: Scalar>(
    a: &RowBlock<T>,
    (couplings, block): (&DeviceMatrix<T>, usize),
    (aggregates, mut count): (DeviceMatrix<Word>, usize),
) -> Result<(DeviceMatrix<Word>, usize)> {
    let Some(remote) = a.remote.as_ref().filter(|remote| remote.matrix.is_some()) else {
        return Ok((aggregates, count));
    };
    let (found, couplings, first) = (
        aggregates.to_host(),
        couplings.to_host(),
        remote.rows.own().start,
    );
    let (mut found, couplings) = (found.await?.into_vec(), couplings.await?);
    for row in remote
        .triplets()
        .await?
        .into_iter()
        .map(|(i, ..)| (i - first) as usize)
    {
        if found[row / block].to_bits() == NO_AGGREGATE && modulus(couplings[(row, 0)]) > ISOLATED {
            (found[row / block], count) = (Word::from_bits(count as u32), count + 1);
        }
    }
    Ok((
        DeviceMatrix::from_vec(aggregates.device(), found.len(), 1, found).into_inner(),
        count,
    ))
}

fn columns<'a, T: Scalar>(triplets: impl IntoIterator<Item = &'a Triplet<T>>) -> Vec<u64> {
    Numbering::list(triplets.into_iter().map(|entry| entry.1))
}

/// Adds the remote parts, and gives the next level's matrix too.
pub(super) async fn couple<T: Scalar>(
    session: &Ranks,
    a: &RowBlock<T>,
    local: Local<'_, T>,
) -> Result<(Transfer<T>, RowBlock<T>)> {
    let Local {
        tentative,
        weight,
        prolongation,
        restriction,
        image,
        coarse,
    } = local;
    let Some((remote, ranks)) = a.spread(session) else {
        return Ok((
            Transfer {
                prolongation: prolongation.into(),
                restriction: restriction.into(),
            },
            coarse.into(),
        ));
    };
    let (device, partition) = (
        ranks.device(),
        Partition::of_lengths(ranks, coarse.nrows()).await?,
    );
    let (fine_rows, coarse_rows) = (remote.rows.own(), partition.own());
    let (fine, own, ghosts) = (
        Own(&fine_rows),
        Own(&coarse_rows),
        Listed(&remote.halo.ghosts),
    );

    let width = tentative.nnz().div_ceil(tentative.nrows().max(1)).max(1);
    // Pᵣ is −weight·D⁻¹·Aᵣ times the ghosts' rows of the tentative prolongation.
    let (fetched, mut outer) = (remote.fetch(ranks, &[(tentative, own)]).await?, Vec::new());
    if let (Some(matrix), Some(weight)) = (&remote.matrix, weight) {
        let factors = DeviceMatrix::filled(device, matrix.nrows(), 1, narrow::<T>(-weight))
            .cwise_div(a.local.padded_diagonal());
        let (smoother, list) = (
            matrix.rescaled([Some(&factors), None, None]),
            columns(&fetched),
        );
        let product = smoother
            .times_sparse(&upload(device, [ghosts, Listed(&list)], &fetched).await?)
            .await?;
        outer = download(&product, [fine, Listed(&list)]).await?;
        outer.sort_by_key(|entry| entry.0);
        let is_short = |row: &&[Triplet<T>]| row.len() <= LONGEST_ROW * width;
        outer = (outer
            .chunk_by(|a, b| a.0 == b.0)
            .filter(is_short)
            .flatten()
            .copied())
        .collect();
    }
    let whole = RowBlock::new(
        ranks,
        [remote.rows.clone(), partition.clone()],
        prolongation,
        outer.clone(),
    )
    .await?;
    let restriction = whole.adjoint_with(session, restriction).await?;

    let mut parts = vec![(&whole.local, own)];
    parts.extend(
        whole
            .remote
            .iter()
            .flat_map(|remote| Some((remote.matrix.as_ref()?, Listed(&remote.halo.ghosts)))),
    );
    let (fetched, mut terms) = (remote.fetch(ranks, &parts).await?, Vec::new());
    let list = columns(fetched.iter().chain(&outer));
    if let Some(matrix) = remote.matrix.as_ref().filter(|_| !list.is_empty()) {
        let (listed, adjoint) = (Listed(&list), SparseMatrix::adjoint_once);
        let (outer, fetched) = (
            upload(device, [fine, listed], &outer).await?,
            upload(device, [ghosts, listed], &fetched).await?,
        );
        let e =
            (a.local.times_sparse(&outer).await? + matrix.times_sparse(&fetched).await?).await?;
        terms.extend(
            download(
                &adjoint(&e).times_sparse(&whole.local).await?,
                [listed, own],
            )
            .await?
            .into_iter()
            .map(mirror),
        );
        let outer = adjoint(&outer);
        terms.extend(download(&outer.times_sparse(&image).await?, [listed, own]).await?);
        terms.extend(download(&outer.times_sparse(&e).await?, [listed, listed]).await?);
    }
    drop(image);
    let coarse = RowBlock::scattered(ranks, [partition.clone(), partition], coarse, terms).await?;
    Ok((
        Transfer {
            prolongation: whole,
            restriction,
        },
        coarse,
    ))
}
