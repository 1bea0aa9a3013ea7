//! The stopping rule of all methods: which x is a solution, and which of two is the better.

use super::rounding::{MARGIN, Rounding};
use super::scales::EVEN;
use super::solution::StopReason;
use super::stage::Stage;
use super::system::{Checked, System};
use crate::{DeviceMatrix, Result, Scalar};

/// The steps like its last that restarted GMRES is taken to have before it.
const CREEPING_STEPS: f64 = 32.0;

#[derive(Clone, Copy, Debug)]
pub(super) struct Rule {
    pub tolerance: f64,
    /// The tolerance for LSQR's gradient, which an absolute one for the residual does not loosen.
    pub flatness: f64,
    /// Whether the caller chose the tolerance. If not, a solve may stop short of it at the limit of rounding.
    pub is_given: bool,
    /// The greatest error that passes at the limit of rounding.
    pub small: f64,
    /// Where LSQR takes its gradient, in passing. A gradient within the tolerance says nothing of
    /// singular values below that.
    pub depth: f64,
}

/// An x as the rule sees it.
#[derive(Clone)]
pub(super) struct Candidate<T: Scalar> {
    pub checked: Checked<T>,
    /// The gradient with what heavy rows may hide of it, or infinity if it is not to count.
    pub gradient: f64,
    /// What rounding may hide of the residual, if that is not small.
    doubt: f64,
}

impl<T: Scalar> Candidate<T> {
    /// What the tolerance is compared with, if the scaled residual may be `slack` times that.
    pub fn error(&self, slack: f64) -> f64 {
        let Checked {
            residual, scaled, ..
        } = self.checked;
        match residual.is_nan() || scaled.is_nan() {
            true => f64::INFINITY,
            false => residual.max(scaled / slack).min(self.gradient),
        }
    }
}

impl Rule {
    pub fn new<T: Scalar>(given: Option<f64>) -> Self {
        let (tolerance, small, depth) = match T::DTYPE.is_double() {
            true => (1e-8, 1e-4, 1e-12),
            false => (1e-5, 1e-2, 1e-5),
        };
        Self {
            tolerance: given.unwrap_or(tolerance),
            flatness: given.unwrap_or(tolerance),
            is_given: given.is_some(),
            small,
            depth: given.unwrap_or(depth),
        }
    }

    /// The same rule with a tolerance that a solve may stop short of, at the limit of rounding.
    pub fn aiming_at(self, tolerance: f64) -> Self {
        Self {
            tolerance,
            flatness: tolerance,
            is_given: false,
            depth: self.depth.min(tolerance),
            ..self
        }
    }

    /// Takes luck out of the errors that were found in this `stage`.
    pub async fn assess<T: Scalar>(
        &self,
        system: &mut System<T>,
        stage: &Stage<T>,
        mut checked: Checked<T>,
    ) -> Result<Candidate<T>> {
        let (epsilon, stiffness, mut doubt) = (T::DTYPE.epsilon(), system.scales.stiffness, 0.0);
        let bound = epsilon * system.scales.largest * checked.growth;
        if bound > self.small && checked.residual.is_finite() {
            let rounding = Rounding::of(system, &checked.x).await?;
            if rounding.noise > self.small {
                checked.residual = checked.residual.max(rounding.residual);
                doubt = match rounding.looks_singular {
                    true => f64::INFINITY,
                    false => rounding.noise,
                };
            }
        }
        let gradient = match checked.gradient {
            // The stage has yet to show that no exact solution exists.
            _ if stage.weights().is_some() => f64::INFINITY,
            seen if stiffness > 1.0 => seen.max(stiffness * seen.max(epsilon).min(checked.depth)),
            seen => seen,
        };
        Ok(Candidate {
            checked,
            gradient,
            doubt,
        })
    }

    /// The success that `found` is, if any.
    ///
    /// Its scaled residual may be `slack` times the tolerance. With [`EVEN`], the rule changes nothing for
    /// rows of one size, and so the sizes need not be exact.
    pub fn accepts<T: Scalar>(&self, found: &Candidate<T>, slack: f64) -> Option<StopReason> {
        let Checked {
            residual, scaled, ..
        } = found.checked;
        if residual <= self.tolerance && scaled <= slack * self.tolerance {
            return Some(StopReason::Converged);
        }
        (found.error(slack) <= self.flatness).then_some(StopReason::LeastSquares)
    }

    /// The success that `found` is, if rounding allows no better. A cycle has just solved for a
    /// correction from x = `from` to x = `to`, and the true errors gained next to nothing by it. If the method
    /// `creeps`, many more such steps may lie ahead.
    pub async fn accepts_at_limit<T: Scalar>(
        &self,
        system: &mut System<T>,
        found: &Candidate<T>,
        [from, to]: [&DeviceMatrix<T>; 2],
        creeps: bool,
    ) -> Result<Option<StopReason>> {
        let checked = &found.checked;
        let stop = match checked.residual <= self.tolerance {
            true => StopReason::Converged,
            false if self.is_given => return Ok(None),
            false => StopReason::RoundingLimit,
        };
        let residuals = checked.residual.max(checked.scaled);
        // The gradient is relative to the residual. In a tall matrix, its share of b is what counts.
        let gradient = match system.shape {
            (rows, cols) if rows > cols => found.gradient * residuals.min(1.0),
            _ => found.gradient,
        };
        if residuals.min(gradient) > self.small {
            return Ok(None);
        }
        let (step, length) = (system.ranks.norm(&(to - from)), system.ranks.norm(to));
        let rounding = Rounding::of(system, &checked.x).await?;
        let steps = if creeps { CREEPING_STEPS } else { 1.0 };
        let has_settled = steps * step.await? <= self.small * length.await?;
        let is_met = |error: f64, tolerance: f64, noise: f64| {
            error <= tolerance || error <= (MARGIN * noise).min(self.small)
        };
        let solves = has_settled
            && !rounding.looks_singular
            && is_met(checked.residual, self.tolerance, rounding.noise)
            && is_met(checked.scaled, EVEN * self.tolerance, rounding.scaled_noise);
        // The noise in the residual has a gradient of its own, and heavy rows magnify the rounding of x.
        let heavy = MARGIN * T::DTYPE.epsilon() * system.scales.stiffness.max(checked.excess);
        let least = heavy.min(self.small).max(self.tolerance);
        let floor = (MARGIN * rounding.noise / checked.residual).max(least);
        let is_least = gradient <= self.small && checked.gradient <= floor;
        Ok((solves || is_least).then_some(stop))
    }

    /// Whether `found` is a better result than `best`, for a solve that began at `start`.
    ///
    /// The residual decides until it is small, and then the whole error does.
    pub fn prefers<T: Scalar>(
        &self,
        found: &Candidate<T>,
        best: &Candidate<T>,
        start: f64,
    ) -> bool {
        let rank = |candidate: &Candidate<T>| match candidate.error(EVEN) {
            error if error <= self.small && candidate.doubt == 0.0 => (0.0, error),
            error => {
                let residual = candidate.checked.residual + candidate.doubt;
                (residual.max(self.small), error)
            }
        };
        found.checked.residual <= start.max(self.tolerance) && rank(found) < rank(best)
    }
}
