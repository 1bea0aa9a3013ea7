//! The step from one level of multigrid to the next, by smoothed aggregation.
//!
//! The aggregates and all patterns are found once. The values can be found again for any matrix of the same pattern.
//! Over ranks, these are the patterns of the local parts, since an aggregate lies within one rank.

use std::sync::Arc;

use super::aggregates::aggregate;
use super::boundary::{self, Local, Transfer};
use super::relaxation::Relaxation;
use super::tentative::Space;
use crate::ir::sparse::ISOLATED;
use crate::iterative::vectors::{at_least, moduli, reciprocals, roots};
use crate::ranks::Ranks;
use crate::sparse::Structure;
use crate::sparse::distributed::RowBlock;
use crate::{DeviceMatrix, Result, Scalar, SparseMatrix};

/// The thresholds for a [strong](crate::ir::Entries::Strong) entry, and for a strong block.
const STRONG_ENTRY: f64 = 0.3;
const STRONG_BLOCK: f64 = 0.1;
/// The weight of the sweep that smooths the prolongation, times the spectral radius.
const DAMPING: f64 = 1.5;
/// A level is not worth making if it has more than this share of the unknowns.
const LEAST_GAIN: f64 = 0.8;
/// A prolongation is left unsmoothed if a product with it would have so many times the matrix's entries. That takes a
/// node with very many neighbours, or a graph like a random one.
const MOST_GROWTH: usize = 4;

pub(super) struct Coarsening<T: Scalar> {
    tentative: SparseMatrix<T>,
    /// The entries that smooth it, if any do.
    kept: Option<Arc<Structure>>,
    /// The patterns of P, of Pᴴ, of A·P and of Pᴴ·A·P.
    prolongation: Arc<Structure>,
    restriction: Arc<Structure>,
    image: Arc<Structure>,
    coarse: Arc<Structure>,
}

/// The pattern of a product, unless it has more than `most` entries.
async fn bounded(a: &Structure, b: &Structure, most: usize) -> Result<Option<Arc<Structure>>> {
    let counted = a.product(b, most).await?;
    (counted.entries <= most)
        .then(|| counted.fill().map(Arc::new))
        .transpose()
}

async fn product(a: &Structure, b: &Structure) -> Result<Arc<Structure>> {
    a.product(b, usize::MAX).await?.fill().map(Arc::new)
}

/// The matrix that has the sum of each block's moduli, once the diagonal is scaled to ones.
async fn condense<T: Scalar>(a: &SparseMatrix<T>, block: usize) -> Result<SparseMatrix<T>> {
    let (n, scales) = (a.nrows(), reciprocals(&roots(&a.padded_diagonal())));
    let sizes = a.with_sorted_values(moduli(
        a.rescaled([Some(&scales), Some(&scales), None]).values(),
    ));
    let nodes =
        SparseMatrix::ones(Structure::blocks(a.device(), (n, n / block), (block, 1), None).await?);
    let (columns, sums) = (
        sizes.times_on(&nodes, &product(&a.structure, &nodes.structure).await?),
        nodes.transpose(),
    );
    Ok(sums.times_on(
        &columns,
        &product(&sums.structure, &columns.structure).await?,
    ))
}

impl<T: Scalar> Coarsening<T> {
    /// Gives the next level's space too, or nothing if there is to be no such level.
    pub async fn new(
        ranks: &Ranks,
        rows: &RowBlock<T>,
        couplings: &DeviceMatrix<T>,
        space: &Space<T>,
    ) -> Result<Option<(Self, Space<T>)>> {
        let a = &rows.local;
        let graph = match space.block {
            1 => {
                a.structure
                    .filter(a.strong(couplings, STRONG_ENTRY))
                    .await?
            }
            block => {
                let nodes = condense(a, block).await?;
                nodes
                    .structure
                    .filter(nodes.strong(&nodes.couplings(), STRONG_BLOCK))
                    .await?
            }
        };
        let (aggregates, count) =
            boundary::add_singles(rows, (couplings, space.block), aggregate(&graph).await?).await?;
        let total = ranks.totals((count * space.width(), 0)).await?.0;
        if total == 0 || total as f64 > LEAST_GAIN * rows.shape().0 as f64 {
            return Ok(None);
        }
        let (tentative, next) = space
            .tentative(ranks, (&aggregates, count), &at_least(couplings, ISOLATED))
            .await?;
        // Adding weak entries to the diagonal keeps a constant in the null space, but no other vector.
        let kept = if space.block == 1 && space.modes.is_none() {
            graph
        } else {
            Arc::clone(&a.structure)
        };
        let most = MOST_GROWTH * a.nnz() * space.width().div_ceil(space.block);
        let smoothed = async {
            let Some(prolongation) = bounded(&kept, &tentative.structure, most).await? else {
                return Ok(None);
            };
            let Some(image) = bounded(&a.structure, &prolongation, most).await? else {
                return Ok(None);
            };
            let restriction = Arc::new(prolongation.transposed());
            let coarse = bounded(&restriction, &image, most / 2).await?;
            Ok::<_, crate::Error>(coarse.map(|coarse| [prolongation, restriction, image, coarse]))
        };
        let (kept, [prolongation, restriction, image, coarse]) = match smoothed.await? {
            Some(patterns) => (Some(kept), patterns),
            None => {
                let (own, restriction) = (
                    Arc::clone(&tentative.structure),
                    Arc::new(tentative.structure.transposed()),
                );
                let image = product(&a.structure, &own).await?;
                let coarse = product(&restriction, &image).await?;
                (None, [own, restriction, image, coarse])
            }
        };
        Ok(Some((
            Self {
                tentative,
                kept,
                prolongation,
                restriction,
                image,
                coarse,
            },
            next,
        )))
    }

    /// Finds the values, and gives the next level's matrix too. On one device, it only starts that.
    pub async fn evaluate(
        &self,
        ranks: &Ranks,
        level: &Relaxation<T>,
        couplings: &DeviceMatrix<T>,
    ) -> Result<(Transfer<T>, RowBlock<T>)> {
        let (a, weight, tentative) = (&level.a.local, DAMPING / level.radius, &self.tentative);
        let smooth = |kept| {
            a.smoother(kept, couplings, weight)
                .times_on(tentative, &self.prolongation)
        };
        let prolongation = self.kept.as_ref().map_or_else(|| tentative.clone(), smooth);
        let (restriction, image) = (
            prolongation.adjoint_on(&self.restriction),
            a.times_on(&prolongation, &self.image),
        );
        let (coarse, weight) = (
            restriction.times_on(&image, &self.coarse),
            self.kept.as_ref().map(|_| weight),
        );
        boundary::couple(
            ranks,
            &level.a,
            Local {
                tentative,
                weight,
                prolongation,
                restriction,
                image,
                coarse,
            },
        )
        .await
    }
}
