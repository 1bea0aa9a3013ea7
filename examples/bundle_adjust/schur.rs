//! One damped Gauss-Newton step, by the Schur complement.
//!
//! With c the cameras' part of the step and p the points', the normal equations are
//!
//! ```text
//! U·c + W·p = −g      Wᵀ·c + V·p = −h
//! ```
//!
//! U has a 9×9 block for each camera, V a 3×3 one for each point, and W a 9×3 one for each
//! observation. So V is easy to invert, which leaves (U − W·V⁻¹·Wᵀ)·c = W·V⁻¹·h − g.

use linflow::{Batch, BatchLlt, DeviceMatrix, DeviceScalar, Op, Result, Side};

use super::residuals::Estimate;
use super::structure::Structure;

/// Added to the diagonal that scales the damping, so that what nothing observes is damped too.
const LEAST_SCALE: f64 = 1e-6;

/// The normal equations at one estimate.
pub struct Normal {
    u: Diagonal,
    v: Diagonal,
    w: Batch<f64>,
    g: Batch<f64>,
    h: Batch<f64>,
}

/// Blocks on the diagonal, and what the damping multiplies before it is added to them.
struct Diagonal {
    blocks: Batch<f64>,
    scales: Batch<f64>,
}

impl Diagonal {
    fn new(blocks: Op<Batch<f64>>) -> Self {
        let identity = DeviceMatrix::<f64>::identity(blocks.device(), blocks.shape().0);
        let scales = blocks.cwise_mul(&identity) + LEAST_SCALE * &identity;
        Self {
            blocks: blocks.into(),
            scales: scales.into(),
        }
    }

    fn damped(&self, damping: f64) -> Op<Batch<f64>> {
        &self.blocks + damping * &self.scales
    }
}

/// Where a step leads.
pub struct Trial {
    pub estimate: Estimate,
    pub cost: DeviceScalar<f64>,
    /// By how much the linear model says that the cost falls.
    pub predicted: DeviceScalar<f64>,
    /// Most steps are taken, so the next equations are started before the host knows.
    pub normal: Normal,
}

impl Normal {
    pub fn new(structure: &Structure, at: &Estimate) -> Self {
        let (jc, r, [v, w, h]) = (&at.by_camera, &at.residuals, &at.terms);
        Self {
            u: Diagonal::new(jc.transpose().sum_products(jc, &structure.own_pairs)),
            v: Diagonal::new(v.segment_sums(&structure.point_of)),
            w: w.clone(),
            g: jc.transpose().sum_products(r, &structure.own_pairs).into(),
            h: h.segment_sums(&structure.point_of).into(),
        }
    }

    /// Starts the step from `at`, where these equations were made. If a factorization fails, so does
    /// all of the trial.
    pub async fn step(&self, structure: &Structure, at: &Estimate, damping: f64) -> Result<Trial> {
        let Structure {
            camera_of,
            point_of,
            ..
        } = structure;
        let inverses = BatchLlt::compute(self.v.damped(damping), Side::Lower)
            .inverse()
            .checked();
        let y = &self.w * inverses.gather(point_of);
        let blocks = self.u.damped(damping).segment_sums(&structure.diagonal)
            - y.sum_products(self.w.transpose(), &structure.shared_pairs);
        let right = (&y * self.h.gather(point_of)).segment_sums(camera_of) - &self.g;
        let c = structure.system.solve(&blocks, &right).await?;

        // `change` becomes J times the step: what the model expects the residuals to gain.
        let mut change = &at.by_camera * c.gather(camera_of);
        let p =
            -(&inverses * ((at.by_point.transpose() * &change).segment_sums(point_of) + &self.h));
        change += &at.by_point * p.gather(point_of);
        let change = change.to_matrix(1);
        let predicted = -change.dot(at.residuals.to_matrix(1) + 0.5 * &change);
        let estimate = Estimate::new(structure, (&at.cameras + c).into(), (&at.points + p).into());
        Ok(Trial {
            cost: estimate.cost(),
            predicted,
            normal: Self::new(structure, &estimate),
            estimate,
        })
    }
}
