//! Writes a solve with a sparse triangle into a script.
//!
//! A GPU takes the rows of one level together. They lie far apart in the matrix, so it solves with a copy of the
//! triangle in the order of the levels, where neighbouring threads read neighbouring memory, and can read ahead.

use std::sync::Arc;

use super::host_work::{on_host, upload};
use super::matrix::SparseMatrix;
use super::script::{Builder, Schedule};
use super::structure::Structure;
use crate::ir::script::{Sweep, Vector};
use crate::{DeviceMatrix, Result, Scalar};

/// What a solve with a triangle needs of its pattern.
#[derive(Clone)]
pub(crate) struct Analysis<T: Scalar> {
    schedule: Schedule,
    renumbering: Option<Renumbering<T>>,
}

#[derive(Clone)]
struct Renumbering<T: Scalar> {
    /// The triangle's pattern in level order. The columns of a row are not sorted, so only a sweep may read it.
    triangle: Arc<Structure>,
    /// The pattern whose matrix of ones picks that triangle's values.
    entries: Arc<Structure>,
    /// The matrices that put a vector into level order, and back.
    permutations: [SparseMatrix<T>; 2],
}

impl<T: Scalar> Analysis<T> {
    pub async fn new(structure: &Structure, is_upper: bool) -> Result<Self> {
        if structure.device().is_gpu() && structure.shape().0 > 0 {
            return Self::in_level_order(structure, is_upper).await;
        }
        let schedule = Schedule::new(structure, is_upper).await?;
        Ok(Self {
            schedule,
            renumbering: None,
        })
    }

    /// Finds the levels, on a worker thread.
    async fn in_level_order(structure: &Structure, is_upper: bool) -> Result<Self> {
        let (device, pattern, n) = (
            structure.device(),
            structure.host().await?,
            structure.shape().0,
        );
        let order = on_host(structure.work(), move || pattern.level_order(is_upper)).await?;
        let picks = |picked, len| Structure::selection(device, Arc::new(picked), len).map(Arc::new);
        let (count, indices) = (order.entries.len(), order.indices);
        let triangle =
            Structure::on_device((n, n), count, upload(device, indices.len(), || indices));
        let forth = SparseMatrix::ones(picks(order.rows, n)?);
        let back = SparseMatrix::new(picks(order.places, n)?, forth.values().clone());
        let renumbering = Renumbering {
            triangle: Arc::new(triangle),
            entries: picks(order.entries, structure.entries)?,
            permutations: [forth.into_op().await?, back.into_op().await?],
        };
        let schedule = Schedule::of_levels(device, order.starts).await?;
        Ok(Self {
            schedule,
            renumbering: Some(renumbering),
        })
    }
}

/// One triangle of a matrix, and the reciprocals of its diagonal, unless that counts as ones.
#[derive(Clone)]
pub(crate) struct Substitution<T: Scalar> {
    /// A matrix of the same order that has the triangle, which on a GPU is renumbered.
    pub(super) triangle: SparseMatrix<T>,
    schedule: Schedule,
    permutations: Option<[SparseMatrix<T>; 2]>,
    inverses: Option<DeviceMatrix<T>>,
}

impl<T: Scalar> Substitution<T> {
    /// Takes the values of `a`, which has the pattern that was analysed.
    pub async fn new(
        analysis: &Analysis<T>,
        a: &SparseMatrix<T>,
        mut inverses: Option<DeviceMatrix<T>>,
    ) -> Result<Self> {
        let order = analysis.renumbering.as_ref();
        let triangle = match order {
            None => a.with_sorted_values(a.values().clone().plain()),
            Some(order) => {
                if let Some(inverses) = &mut inverses {
                    *inverses = (&order.permutations[0] * &*inverses).await?;
                }
                let values = SparseMatrix::ones(Arc::clone(&order.entries)) * a.values();
                SparseMatrix::new(Arc::clone(&order.triangle), values.into_inner())
                    .into_op()
                    .await?
            }
        };
        let (schedule, permutations) = (
            analysis.schedule.clone(),
            order.map(|order| order.permutations.clone()),
        );
        Ok(Self {
            triangle,
            schedule,
            permutations,
            inverses,
        })
    }

    /// Writes the steps that turn `x` from the right-hand side into the solution.
    pub fn write(&self, s: &mut Builder<T>, x: Vector) {
        let matrix = s.matrix(&self.triangle);
        let triangle = s.triangle(matrix, &self.schedule);
        let inverses = self.inverses.as_ref().map(|inverses| s.input(inverses));
        let Some([forth, back]) = &self.permutations else {
            return s.sweep(Sweep::Substitute {
                triangle,
                inverses,
                x,
            });
        };
        let ordered = s.times(forth, x);
        let ordered = s.store(ordered);
        s.sweep(Sweep::Substitute {
            triangle,
            inverses,
            x: ordered,
        });
        let solution = s.times(back, ordered);
        s.assign(x, solution);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Device;
    use crate::ir::script::BEGIN;

    /// The CPU can run the GPU's form too.
    #[tokio::test]
    async fn level_order_gives_the_same_solution() -> Result<()> {
        let (device, mut rng) = (Device::cpu(), fastrand::Rng::with_seed(1));
        for (n, per_row, is_upper) in [
            (1, 0, false),
            (9, 0, true),
            (300, 5, false),
            (3000, 3, true),
        ] {
            let entries =
                Vec::from_iter((0..n * per_row).map(|k| (k % n, rng.usize(..n), rng.f64() / 8.0)));
            let a = SparseMatrix::from_triplets(&device, n, n, &entries).await?;
            let mut expected = Vec::from_iter((0..n).map(|i| i as f64));
            let inverses =
                DeviceMatrix::from_fn(&device, n, 1, |i, _| 1.0 / (1 + i % 3) as f64).await?;
            let analysis = Analysis::in_level_order(&a.structure, is_upper).await?;
            let mut s = Builder::new(&device);
            let x = s.own(DeviceMatrix::from_slice(&device, n, 1, &expected).await?);
            Substitution::new(&analysis, &a, Some(inverses))
                .await?
                .write(&mut s, x);
            let run = s.finish(0, 1);
            run.submit(BEGIN);
            for i in (0..n).map(|k| if is_upper { n - 1 - k } else { k }) {
                let row = entries
                    .iter()
                    .filter(|&&(row, j, _)| row == i && j != i && (j > i) == is_upper);
                expected[i] = row.fold(expected[i], |rest, &(_, j, value)| {
                    rest - value * expected[j]
                }) / (1 + i % 3) as f64;
            }
            let found = run.get(x).to_host().await?;
            assert!(
                found
                    .as_slice()
                    .iter()
                    .zip(&expected)
                    .all(|(x, y)| (x - y).abs() < 1e-9),
                "{n}"
            );
        }
        Ok(())
    }
}
