//! Measures how far heavy rows are out of balance, which neither the plain nor the scaled residual shows.
//!
//! A *penalty* is a row that is nearly all diagonal, so that it alone settles its unknown. Other heavy rows may cancel,
//! as those of a tie or of a stiff inclusion do. Their sum is then a light equation.

use super::rounding::{MARGIN, other_residuals};
use super::rule::Rule;
use super::scales::{EVEN, Sizes};
use super::system::System;
use super::vectors::{at_least, hypot, reciprocals};
use crate::{DeviceMatrix, Result, Scalar};

/// The rows of a square system, whose sizes are uneven.
pub(super) struct Balance<T: Scalar> {
    rows: Sizes<T>,
    /// A one for each row that is no penalty, and zeros for the others.
    coupled: DeviceMatrix<T>,
}

impl<T: Scalar> Balance<T> {
    pub fn new(system: &System<T>) -> Self {
        let rows = system.scales.rows.clone().expect("the rows are uneven");
        // The rest of a row makes these differ.
        let ratio = |seed| {
            let column = system
                .ranks
                .random::<T>(system.b.device(), system.b.nrows(), seed);
            system.a.apply(&column).cwise_div(&column).into_inner()
        };
        let first = ratio(0);
        let rest = root_of_squares((1..5).map(|seed| (ratio(seed) - &first).into_inner()));
        let coupled = at_least(&rest.cwise_mul(&rows.inverses), 1.0 / EVEN);
        Self { rows, coupled }
    }

    /// The [excess](Self::excess) of `x`, and its [reduced residual](Self::reduced_residual).
    pub async fn measure(
        &self,
        system: &mut System<T>,
        rule: Rule,
        x: &DeviceMatrix<T>,
    ) -> Result<(f64, f64)> {
        let r = system.residual(x);
        let excess = self.excess(system, rule, x, r.clone()).await?;
        Ok((excess, self.reduced_residual(system, x, r).await?))
    }

    /// A column with zeros but for the penalties.
    fn of_penalties(&self, column: &DeviceMatrix<T>) -> DeviceMatrix<T> {
        (column - column.cwise_mul(&self.coupled)).into_inner()
    }

    /// The relative residual of the system that is left once the penalties' unknowns are known. A penalty's share of b
    /// would excuse a large residual in any other heavy row. It is zero if it is only rounding.
    async fn reduced_residual(
        &self,
        system: &mut System<T>,
        x: &DeviceMatrix<T>,
        r: DeviceMatrix<T>,
    ) -> Result<f64> {
        let [_, scaled] = system.norms_of_b().await?;
        let norm = |column: DeviceMatrix<T>| system.ranks.norm(&column.cwise_mul(&self.coupled));
        let (r, b) = (norm(r), norm(system.residual(&self.of_penalties(x))));
        let terms = norm(x.cwise_mul(&self.rows.values).into());
        let (r, b) = (r.await?, b.await?.max(self.rows.least * scaled));
        Ok(if r > T::DTYPE.epsilon() * terms.await? * MARGIN / 2.0 {
            r / b
        } else {
            0.0
        })
    }

    /// The greatest factor by which a row's residual, or the noise in that, exceeds both the rounding of b and a small
    /// share of the terms that its lightest unknowns add to A·x.
    async fn excess(
        &self,
        system: &System<T>,
        rule: Rule,
        x: &DeviceMatrix<T>,
        r: DeviceMatrix<T>,
    ) -> Result<f64> {
        let (ranks, n, epsilon) = (&system.ranks, x.nrows(), T::DTYPE.epsilon());
        let rows = &self.rows;
        let lightness = hypot((rows.least, &rows.inverses), (0.0, None));
        let terms = ranks.max_abs(&system.a.apply(&x.cwise_mul(&lightness)));
        let largest = ranks.max_abs(x);
        let (allowed, largest) = (
            rule.small.max(rule.tolerance.sqrt()) * terms.await?,
            largest.await?,
        );
        // Rounding may cancel a residual by luck, so what it changes counts too.
        let noise = (epsilon * system.scales.largest * largest > allowed).then(|| {
            root_of_squares(other_residuals(system, x).map(|other| (other - &r).into_inner()))
        });
        if ranks
            .max_abs(&hypot((1.0, &r), (noise.is_some().into(), noise.as_ref())))
            .await?
            <= allowed
        {
            return Ok(0.0);
        }
        // The ratio of these two is about the lightness of the lightest unknown in each row.
        let [once, twice] =
            [lightness.clone(), lightness.cwise_mul(&lightness).into()].map(|weights| {
                let image = |seed| {
                    system
                        .a
                        .apply(&ranks.random(x.device(), n, seed).cwise_mul(&weights))
                };
                root_of_squares((0..4).map(image))
            });
        let contact = twice.cwise_mul(reciprocals(&once));
        // Terms that cancel excuse nothing, so the rounding is that of b. But an unknown that a penalty holds near zero
        // is found only to a share of the largest one's rounding.
        let penalties = self.of_penalties(&rows.values);
        let floor = (epsilon * largest / 8.0, Some(&penalties));
        let excess = |error: &DeviceMatrix<T>, excused: (f64, Option<&DeviceMatrix<T>>)| {
            let rounding = hypot((MARGIN * epsilon, &system.b), excused).cwise_mul(&contact);
            let weights = reciprocals(&hypot((1.0, &rounding), (allowed, None)));
            ranks.max_abs(&error.cwise_mul(&contact).cwise_mul(weights))
        };
        let of_residual = excess(&r, floor).await?;
        Ok(match noise {
            Some(noise) => of_residual.max(excess(&noise, (MARGIN * epsilon, Some(&r))).await?),
            None => of_residual,
        })
    }
}

/// The root of the sum of the squares of several `columns`, element by element.
fn root_of_squares<T: Scalar>(columns: impl Iterator<Item = DeviceMatrix<T>>) -> DeviceMatrix<T> {
    let sum = columns.reduce(|sum, column| hypot((1.0, &sum), (1.0, Some(&column))));
    sum.expect("there are several")
}
