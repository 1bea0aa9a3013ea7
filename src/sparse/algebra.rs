//! Sums and products of sparse matrices: the pattern on a worker thread, the values on the device.

use std::sync::Arc;

use super::kept::Kept;
use super::matrix::SparseMatrix;
use super::structure::{Structure, Symbolic, check_room, on_host, upload};
use crate::base::host_sparse::Pattern;
use crate::dense::{Operation, Term};
use crate::ir::{Opcode, Sparse};
use crate::{Job, Result, Scalar};

/// Finds a result's pattern, and the lists of indices that its values need.
type Analysis = fn(&Pattern, &Pattern) -> Result<(Pattern, Vec<Vec<u32>>)>;

fn analyse_sum(a: &Pattern, b: &Pattern) -> Result<(Pattern, Vec<Vec<u32>>)> {
    a.union(b).map(|(union, sources)| (union, sources.into()))
}

fn analyse_product(a: &Pattern, b: &Pattern) -> Result<(Pattern, Vec<Vec<u32>>)> {
    let c = a.product(b)?;
    check_room(2 * (c.entries() + b.entries()) + a.indices().len() + b.shape().1)?;
    let (transpose, _) = b.transpose();
    let lists = [c.columns(), a.indices(), transpose.indices()];
    let indices = c
        .rows()
        .chain(lists.into_iter().flatten().copied())
        .collect();
    Ok((c, vec![indices]))
}

async fn analyse(
    last: &Kept<Symbolic>,
    [a, b]: [&Arc<Structure>; 2],
    work: usize,
    analysis: Analysis,
) -> Result<Symbolic> {
    let partner = Arc::downgrade(&b.layout);
    if let Some(symbolic) = last
        .get()
        .filter(|symbolic| symbolic.partner.ptr_eq(&partner))
    {
        return Ok(symbolic);
    }
    let (left, right, device) = (Arc::clone(&a.host), Arc::clone(&b.host), a.device());
    let (pattern, lists) = on_host(work, move || analysis(&left, &right)).await?;
    let symbolic = Symbolic {
        partner,
        result: a.derive(pattern),
        indices: Vec::from_iter(
            lists
                .into_iter()
                .map(|list| upload(device, (list.len(), 0), || list)),
        ),
    };
    let parts = symbolic
        .indices
        .iter()
        .chain([&symbolic.result.layout.pattern]);
    Ok(last.set(symbolic.clone(), parts))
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
        let refusal = {
            let mut operation = self.values().start(Opcode::Nop);
            check(operation.input(1, self.values()).input(2, other.values()));
            operation.produce::<T>((0, 0))
        };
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
            let (structure, left, right) = match Arc::ptr_eq(&a.layout, &b.layout) {
                true => (Arc::clone(a), self.values().clone(), other.values().clone()),
                false => {
                    let symbolic =
                        analyse(&a.last_sum, [a, b], a.work() + b.work(), analyse_sum).await?;
                    (
                        symbolic.result.lend(),
                        self.gather(&symbolic.indices[0]),
                        other.gather(&symbolic.indices[1]),
                    )
                }
            };
            let right = if subtract {
                Term::from(right).negated()
            } else {
                right.into()
            };
            Self::new(structure, Term::from(left).plus(right).into_inner())
                .into_op()
                .await
        })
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
            let work = a.work().saturating_mul(b.work());
            let symbolic = analyse(&a.last_product, [a, b], work, analyse_product).await?;
            let values = {
                let [left, right] =
                    [&self, &other.transpose()].map(|factor| factor.values().clone().plain());
                let mut operation = left.start(Opcode::Sparse(Sparse::Multiply));
                operation.constant(0, (self.nrows() as f64, other.ncols() as f64));
                operation
                    .input(1, &symbolic.indices[0])
                    .input(2, &left)
                    .input(3, &right);
                operation.produce((symbolic.result.entries, 1)).into_inner()
            };
            Self::new(symbolic.result.lend(), values).into_op().await
        })
    }
}
