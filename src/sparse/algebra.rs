//! Sums and products of sparse matrices.

use std::sync::Arc;

use super::kept::Kept;
use super::matrix::SparseMatrix;
use super::structure::{Derived, Structure};
use super::symbolic::Counted;
use crate::dense::{Operation, Term};
use crate::ir::Entries;
use crate::{Job, Result, Scalar};

/// The pattern of a sum or a product of `a` and `b`: the `last` one if that was of these, and else what `count` leads
/// to.
async fn derive(
    last: &Kept<Derived>,
    [a, b]: [&Structure; 2],
    count: impl Future<Output = Result<Counted>>,
) -> Result<Arc<Structure>> {
    let partner = Arc::downgrade(&b.layout);
    let (_, result) = match last.get_if(a.device(), |(known, _)| known.ptr_eq(&partner)) {
        Ok(known) => known,
        Err(vacancy) => {
            let result = a.child(count.await?.fill()?);
            vacancy.fill((partner, Arc::clone(&result)), [&result.layout.pattern])
        }
    };
    Ok(result.share())
}

impl<T: Scalar> SparseMatrix<T> {
    /// Fails, with the first cause, unless the matrices share a device and pass `check`.
    async fn fits(
        &self,
        other: &Self,
        fit: bool,
        check: impl FnOnce(&mut Operation<'_>),
    ) -> Result<()> {
        if fit && self.device() == other.device() {
            return Ok(());
        }
        let refusal = self.require(|operation| check(operation.input(2, other.values())));
        refusal.await.map(drop)
    }

    /// Starts adding `other`, or subtracting it.
    #[track_caller]
    pub(super) fn sum(self, other: Self, subtract: bool) -> Job<Self> {
        Job::start(&self.device().clone(), async move {
            let (a, b, shapes) = (
                &self.structure,
                &other.structure,
                (self.shape(), other.shape()),
            );
            self.fits(&other, shapes.0 == shapes.1, |operation| {
                _ = operation.same_shapes("a sum", shapes.0, shapes.1)
            })
            .await?;
            let structure = match a.is(b) {
                true => Arc::clone(a),
                false => derive(&a.last_sum, [a, b], a.union(b)).await?,
            };
            let [left, right] = [&self, &other].map(|term| term.on(&structure).values().clone());
            let right = if subtract {
                Term::from(right).negated()
            } else {
                right.into()
            };
            Self::new(structure, Term::from(left).plus(right).into_inner())
                .computed_from([&self, &other])
                .into_op()
                .await
        })
    }

    /// The product with a matrix that fits, row by row. Neither keeps anything of it.
    pub(crate) async fn times_sparse(&self, other: &Self) -> Result<Self> {
        let pattern = self
            .structure
            .product(&other.structure, usize::MAX)
            .await?
            .fill()?;
        Ok(self.times_on(other, &Arc::new(pattern)))
    }

    /// Starts the product with `other`.
    #[track_caller]
    pub(crate) fn product(self, other: Self) -> Job<Self> {
        Job::start(&self.device().clone(), async move {
            let (a, b, shapes) = (
                &self.structure,
                &other.structure,
                (self.shape(), other.shape()),
            );
            self.fits(&other, shapes.0.1 == shapes.1.0, |operation| {
                _ = operation.multipliable(shapes.0, shapes.1)
            })
            .await?;
            let structure =
                derive(&a.last_product, [a, b], a.product(b, i32::MAX as usize)).await?;
            self.pair(Entries::Multiply, &other.transpose(), &structure)
                .computed_from([&self, &other])
                .into_op()
                .await
        })
    }
}
