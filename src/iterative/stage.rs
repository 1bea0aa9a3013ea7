//! Which scaling of the system the cycles work on.
//!
//! A solve begins with the system as it is given, unless its scales are extreme. If that does not meet
//! the stopping rule, the next *stage* weighs the rows, or for LSQR scales the columns.

use std::f64::consts::FRAC_1_SQRT_2;
use std::sync::Arc;

use super::inverse::Inverse;
use super::method::Method;
use super::scales::Sizes;
use super::system::{Checked, System};
use super::vectors::hypot;
use crate::{DeviceMatrix, Result, Scalar};

/// What has been done about uneven rows.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Rows {
    AsGiven,
    Weighed,
    /// GMRES has stalled with weights that serve both residuals, so they now serve only the scaled one.
    /// Where b lies in light rows, the plain residual may have to grow before it can fall.
    Equalized,
    /// LSQR has found that weights, which change a least-squares problem, lead to no exact solution.
    Restored,
}

/// The scaled matrix is W·A·C, for diagonal matrices W and C. One that is absent is the identity.
pub(super) struct Stage<T: Scalar> {
    rows: Rows,
    pub weights: Option<DeviceMatrix<T>>,
    pub columns: Option<DeviceMatrix<T>>,
    /// The preconditioner, which for LSQR is that of the scaled matrix.
    pub inverse: Inverse<T>,
}

impl<T: Scalar> Stage<T> {
    pub async fn first(system: &mut System<T>) -> Result<Self> {
        // Beyond this spread, a method with no preconditioner is too slow to be worth a try.
        let extreme = if T::DTYPE.is_double() { 1e6 } else { 1e4 };
        let is_extreme = |sizes: &Option<Sizes<T>>| sizes.iter().any(|s| s.spread() > extreme);
        let ((m, n), scales) = (system.shape, &system.scales);
        let (is_lsqr, has_none) = (
            system.method == Method::Lsqr,
            system.has_no_preconditioner(),
        );
        let rows = match m <= n && (has_none || is_lsqr) && is_extreme(&scales.rows) {
            true => Rows::Weighed,
            false => Rows::AsGiven,
        };
        // Scaled columns would not lead to the shortest of a wide system's solutions.
        let columns =
            scales.columns.is_some() && (!has_none || m >= n && is_extreme(&scales.columns));
        Self::new(system, rows, columns).await
    }

    /// The stage to try after this one, if there is any. `fits` says that ‖b − A·x‖ meets the
    /// tolerance, `is_stalled` that the last cycle could do no more, and `lags` that the light rows
    /// have the greater error.
    pub async fn next(
        &self,
        system: &mut System<T>,
        fits: bool,
        is_stalled: bool,
        lags: bool,
    ) -> Result<Option<Self>> {
        let ((m, n), scales) = (system.shape, &system.scales);
        let (is_lsqr, has_columns) = (system.method == Method::Lsqr, self.columns.is_some());
        let is_gmres = matches!(system.method, Method::Gmres { .. });
        let may_help = m <= n && (lags || is_lsqr || is_gmres || system.has_no_preconditioner());
        let (rows, columns) = match self.rows {
            Rows::AsGiven if scales.rows.is_some() && (fits || is_stalled && may_help) => {
                (Rows::Weighed, has_columns || m > n)
            }
            Rows::Weighed if is_stalled && !fits && is_gmres => (Rows::Equalized, false),
            _ if !(is_lsqr && is_stalled) => return Ok(None),
            rows if !has_columns && scales.columns.is_some() => (rows, true),
            Rows::Weighed => (Rows::Restored, scales.columns.is_some()),
            _ => return Ok(None),
        };
        Self::new(system, rows, columns).await.map(Some)
    }

    async fn new(system: &mut System<T>, rows: Rows, scales_columns: bool) -> Result<Self> {
        let (mut row_weights, mut column_weights) = (None, None);
        let mut inverse = system.inverse.clone();
        if let (Rows::Weighed | Rows::Equalized, Some(sizes)) = (rows, system.scales.rows.clone()) {
            // With these, ‖W·r‖ / ‖W·b‖ is the root of the mean square of both relative residuals.
            let [norm, scaled_norm] = system.norms_of_b().await?;
            let tiny = T::DTYPE.least();
            let plain = match rows {
                Rows::Weighed => (sizes.least * (scaled_norm / norm)).max(tiny),
                _ => tiny,
            };
            let weights = hypot((sizes.least, &sizes.inverses), (plain, None));
            if system.method == Method::Lsqr {
                inverse = Inverse::Identity;
                if scales_columns {
                    let columns = Sizes::of_columns(system.probed(), Some(&weights));
                    column_weights = Some(columns.await?.inverses);
                }
            } else if system.has_no_preconditioner() {
                inverse = Inverse::Blocks(sizes.inverses.transpose().into_inner().plain());
            }
            row_weights = Some(weights);
        } else if let (true, Some(sizes)) = (scales_columns, &system.scales.columns) {
            column_weights = Some(sizes.inverses.clone());
            if !system.is_built_in && !system.has_no_preconditioner() {
                inverse = Inverse::Scaled(Arc::new(inverse), sizes.values.clone());
            }
        }
        Ok(Self {
            rows,
            weights: row_weights,
            columns: column_weights,
            inverse,
        })
    }

    pub fn weights(&self) -> Option<&DeviceMatrix<T>> {
        self.weights.as_ref()
    }

    /// ‖W·r‖ / ‖W·b‖.
    pub fn residual(&self, found: &Checked<T>) -> f64 {
        match self.weights() {
            Some(_) => FRAC_1_SQRT_2 * found.residual.hypot(found.scaled),
            None => found.residual,
        }
    }

    /// Whether the scaled matrix is the one whose gradient [`System::check`] finds.
    pub fn is_as_checked(&self, system: &System<T>) -> bool {
        self.weights().is_none() && self.columns.is_some() == system.scales.columns.is_some()
    }

    /// Whether only a least-squares solution is left to look for, however small the residual.
    pub fn seeks_least_squares(&self) -> bool {
        self.rows == Rows::Restored
    }
}
