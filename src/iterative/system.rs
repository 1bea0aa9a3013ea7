//! The system of one solve, and the true errors of an x for it.

use std::sync::Arc;

use futures::future::OptionFuture;

use super::inverse::Inverse;
use super::method::Method;
use super::operator::{LinearOperator, Sparse};
use super::progress::{self, Reporter};
use super::scales::{EVEN, Probed, Scales, adjoint};
use super::vectors::{hypot, weighed};
use crate::base::scalar::narrow;
use crate::ranks::Ranks;
use crate::{DeviceMatrix, Result, Scalar};

pub(super) struct System<T: Scalar> {
    pub method: Method,
    pub a: Arc<dyn LinearOperator<T>>,
    /// `a` again, with plain values, if it is a sparse matrix.
    pub sparse: Option<Sparse<T>>,
    pub ranks: Ranks,
    /// That of the whole matrix, where `a` has this rank's.
    pub shape: (usize, usize),
    /// Whether x and b have one shape, on every rank.
    pub is_square: bool,
    pub scales: Scales<T>,
    pub inverse: Inverse<T>,
    /// Whether that was made from `a`, and so for LSQR is for its scaled columns.
    pub is_built_in: bool,
    /// A plain column that fits `a`.
    pub b: DeviceMatrix<T>,
    pub reporter: Reporter,
    pub iterations: usize,
    pub max_iterations: usize,
    /// The greatest ‖Aᴴ·u‖ / ‖u‖ that LSQR has seen with the columns of A scaled to one size. It is at
    /// most the norm of that matrix.
    pub a_norm: f64,
    /// [`norms`](Self::norms) of b, once they are known.
    pub b_norms: Option<[f64; 2]>,
}

/// An x whose true errors are known.
#[derive(Clone)]
pub(super) struct Checked<T: Scalar> {
    pub x: DeviceMatrix<T>,
    /// ‖r‖ / ‖b‖.
    pub residual: f64,
    /// The relative residual with the rows scaled to one size, or zero if they are even.
    pub scaled: f64,
    /// For LSQR, ‖Aᴴ·r‖ / (‖A‖·‖r‖) with the columns scaled to one size, and otherwise infinite.
    /// A column of light rows is compared with their part of r alone.
    pub gradient: f64,
    /// The factor by which r is greater than that part, or one.
    pub excess: f64,
    /// What LSQR's recurrence has brought that gradient under, or infinity.
    pub depth: f64,
    /// ‖x‖ / ‖b‖.
    pub growth: f64,
}

impl<T: Scalar> Checked<T> {
    /// Describes an x of which only the residual and the growth matter.
    pub fn new(x: DeviceMatrix<T>, residual: f64, growth: f64) -> Self {
        Self {
            x,
            residual,
            scaled: 0.0,
            gradient: f64::INFINITY,
            excess: 1.0,
            depth: f64::INFINITY,
            growth,
        }
    }
}

impl<T: Scalar> System<T> {
    /// The system with another `b`, whose progress no one sees.
    pub fn with_side(&self, b: DeviceMatrix<T>) -> Self {
        Self {
            a: Arc::clone(&self.a),
            sparse: self.sparse.clone(),
            ranks: self.ranks.clone(),
            scales: self.scales.clone(),
            inverse: self.inverse.clone(),
            b: b.plain(),
            reporter: progress::channel().0,
            iterations: 0,
            b_norms: None,
            ..*self
        }
    }

    pub fn has_no_preconditioner(&self) -> bool {
        matches!(self.inverse, Inverse::Identity)
    }

    pub fn probed(&self) -> Probed<'_, T> {
        Probed {
            device: self.b.device(),
            a: &*self.a,
            ranks: &self.ranks,
            shape: self.shape,
        }
    }

    /// A zero for each unknown.
    pub fn zeros(&self) -> DeviceMatrix<T> {
        DeviceMatrix::zeros(self.b.device(), self.a.shape().1, 1).into_inner()
    }

    /// b − A·x.
    pub fn residual(&self, x: &DeviceMatrix<T>) -> DeviceMatrix<T> {
        (&self.b - self.a.apply(x)).into_inner()
    }

    /// Starts finding the norm of `r`, and that with the rows scaled to one size, or zero if they are even.
    pub fn norms(
        &self,
        r: &DeviceMatrix<T>,
    ) -> impl Future<Output = Result<[f64; 2]>> + Send + use<T> {
        let (plain, rows) = (self.ranks.norm(r), self.scales.rows.as_ref());
        let scaled =
            OptionFuture::from(rows.map(|rows| self.ranks.norm(&r.cwise_mul(&rows.inverses))));
        async { Ok([plain.await?, scaled.await.unwrap_or(Ok(0.0))?]) }
    }

    pub async fn norms_of_b(&mut self) -> Result<[f64; 2]> {
        let norms = match self.b_norms {
            Some(norms) => norms,
            None => self.norms(&self.b).await?,
        };
        Ok(*self.b_norms.insert(norms))
    }

    /// Gives [`norms`](Self::norms) relative to those of b.
    pub async fn relative(&mut self, [norm, scaled]: [f64; 2]) -> Result<[f64; 2]> {
        let [b_norm, b_scaled] = self.norms_of_b().await?;
        // A quotient by a norm that has overflowed would pass for convergence.
        let plain = match b_norm.is_finite() {
            true if norm == 0.0 => 0.0,
            true => norm / b_norm,
            false => f64::NAN,
        };
        Ok([
            plain,
            if b_scaled > 0.0 {
                scaled / b_scaled
            } else {
                0.0
            },
        ])
    }

    /// Finds the errors of `x`, and gives its residual too.
    pub async fn check(&mut self, x: DeviceMatrix<T>) -> Result<(Checked<T>, DeviceMatrix<T>)> {
        let r = self.residual(&x);
        let (length, norms) = (self.ranks.norm(&x), self.norms(&r));
        let ([b_norm, b_scaled], norms) = (self.norms_of_b().await?, norms.await?);
        let ([residual, scaled], norm) = (self.relative(norms).await?, norms[0]);
        let growth = length.await? / b_norm;
        let mut checked = Checked {
            scaled,
            ..Checked::new(x, residual, growth)
        };
        if self.method == Method::Lsqr && norm > 0.0 {
            let columns = self.scales.columns.as_ref().map(|sizes| &sizes.inverses);
            let image = adjoint(&*self.a, &(&r / narrow::<T>(norm)))?;
            let slopes = weighed(columns, &image);
            let mut slope = self.ranks.norm(&slopes).await?;
            // A scaled column has a norm of one.
            let least = if columns.is_some() { 1.0 } else { 0.0 };
            self.a_norm = self.a_norm.max(slope).max(least);
            if let Some(holders) = &self.scales.holders {
                // The size of the rows in which r lies, as a share of the largest.
                let share = (norm / self.scales.largest / (scaled * b_scaled)).min(1.0);
                if scaled > 0.0 && share > EVEN * holders.least {
                    let factors = hypot((share, &holders.inverses), (1.0, None));
                    slope = self.ranks.norm(&slopes.cwise_mul(factors)).await?;
                    checked.excess = share / holders.least;
                }
            }
            checked.gradient = if slope == 0.0 {
                0.0
            } else {
                slope / self.a_norm
            };
            if !self.a_norm.is_finite() {
                checked.residual = f64::NAN;
            }
        }
        Ok((checked, r))
    }
}
