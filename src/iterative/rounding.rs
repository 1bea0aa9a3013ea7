//! How much of a residual is rounding.
//!
//! Multiples of x round differently from x, and so do their products with A. So the residuals that they
//! give show how far the computed one can be trusted, for any operator, and agree with it where the
//! arithmetic is exact.

use super::system::System;
use crate::base::scalar::narrow;
use crate::{DeviceMatrix, Result, Scalar};

const MULTIPLES: [f64; 5] = [0.625, 0.6875, 0.75, 0.8125, 0.875];

/// A quantity within this factor of what rounding changes it by is rounding itself.
pub(super) const MARGIN: f64 = 4.0;

/// What rounding does to the residual of one x, relative to b.
#[derive(Clone, Copy, Default)]
pub(super) struct Rounding {
    /// The most that another rounding changes the residual by.
    pub noise: f64,
    /// The noise with the rows scaled to one size.
    pub scaled_noise: f64,
    /// The greatest of the other residuals.
    pub residual: f64,
    /// Whether A is square and xᴴ·A·x is lost in the noise. Then x has grown along a direction in which
    /// A is singular, where only rounding can make up for the part of b that no x fits.
    pub looks_singular: bool,
}

/// The residual of `x`, as each multiple of it gives that.
pub(super) fn other_residuals<T: Scalar>(
    system: &System<T>,
    x: &DeviceMatrix<T>,
) -> impl Iterator<Item = DeviceMatrix<T>> {
    MULTIPLES.into_iter().map(move |multiple| {
        let image = system.a.apply(&(x * narrow::<T>(multiple)).into());
        (&system.b - image / narrow::<T>(multiple)).into_inner()
    })
}

impl Rounding {
    pub async fn of<T: Scalar>(system: &mut System<T>, x: &DeviceMatrix<T>) -> Result<Self> {
        let (r, n, is_square) = (system.residual(x), system.shape.1, system.is_square);
        let ranks = system.ranks.clone();
        let direction = (x / narrow::<T>(ranks.norm(x).await?)).into_inner();
        let others = Vec::from_iter(other_residuals(system, x).map(|other| {
            let change = (&other - &r).into_inner();
            let along = is_square.then(|| ranks.norm(&change.cwise_mul(&direction)));
            (ranks.norm(&other), system.norms(&change), along)
        }));
        let energy = is_square.then(|| ranks.sum(direction.dot(&system.b - &r)));

        let ([b_norm, _], mut rounding) = (system.norms_of_b().await?, Self::default());
        // A bound on the sum of the magnitudes in the product of the noise and the direction.
        let mut doubt = 0.0_f64;
        for (other, change, along) in others {
            let [noise, scaled_noise] = system.relative(change.await?).await?;
            rounding.noise = rounding.noise.max(noise);
            rounding.scaled_noise = rounding.scaled_noise.max(scaled_noise);
            rounding.residual = rounding.residual.max(other.await? / b_norm);
            if let Some(along) = along {
                doubt = doubt.max(noise.min((n as f64).sqrt() * along.await? / b_norm));
            }
        }
        if let Some(energy) = energy {
            rounding.looks_singular = energy.await?.norm() / b_norm < MARGIN * doubt;
        }
        Ok(rounding)
    }
}
