//! Runs cycles for as long as the true errors need it and gain by it.

use std::f64::consts::FRAC_1_SQRT_2;

use super::cycle::{End, Goal};
use super::method::Method;
use super::rule::{Candidate, Rule};
use super::scales::EVEN;
use super::solution::StopReason;
use super::stage::Stage;
use super::system::{Checked, System};
use super::{general, tuned};
use crate::base::scalar::narrow;
use crate::{DeviceMatrix, Error, ErrorKind, Result, Scalar};

/// So many cycles in a row that gain next to nothing end the solve.
pub(super) const PATIENCE: usize = 3;

pub(super) struct Driver<T: Scalar> {
    pub system: System<T>,
    pub rule: Rule,
    stage: Stage<T>,
    /// Whether a recurrence has arrived and the truth has not. The next must then go further.
    has_drifted: bool,
    /// Whether the last residual of a failed solve was greater than the first.
    pub has_grown: bool,
    /// Whether GMRES was still filling its cycles when it came to the limit of rounding.
    pub has_crept: bool,
    /// The cycles in a row that have gained next to nothing.
    idle: usize,
}

impl<T: Scalar> Driver<T> {
    pub async fn new(mut system: System<T>, rule: Rule) -> Result<Self> {
        Ok(Self {
            stage: Stage::first(&mut system).await?,
            system,
            rule,
            has_drifted: false,
            has_grown: false,
            has_crept: false,
            idle: 0,
        })
    }

    /// Goes back to the first stage, after a change to the system's scales or to the norms of b.
    pub async fn rescale(&mut self) -> Result<()> {
        (self.stage, self.has_drifted) = (Stage::first(&mut self.system).await?, false);
        Ok(())
    }

    /// Runs cycles until the rule is met or cannot be.
    pub async fn run(
        &mut self,
        guess: Option<DeviceMatrix<T>>,
    ) -> Result<(Candidate<T>, StopReason)> {
        self.idle = 0;
        let (found, end) = self.cycle(guess.clone()).await?;
        if !found.checked.residual.is_finite() {
            let message = "the residual is not finite: the matrix, the right-hand side or the guess \
                       holds a NaN or an infinity, or the solution overflows";
            return Err(Error::new(ErrorKind::NotFinite, message));
        }
        if let Some(stop) = self.accepts(&found) {
            return Ok((found, stop));
        }
        let start = match guess {
            Some(guess) => self.check(guess).await?,
            None => self.zero().await?,
        };
        self.go_on(start, found, end).await
    }

    /// The cycles after the first, which went from `start` to `found`.
    async fn go_on(
        &mut self,
        start: Candidate<T>,
        mut found: Candidate<T>,
        mut end: End,
    ) -> Result<(Candidate<T>, StopReason)> {
        let (rule, method, first) = (self.rule, self.system.method, start.checked.residual);
        let (mut least, mut best, mut from) = (self.distance(&start), start.clone(), start);
        let stop = loop {
            // GMRES may rightly creep, but any other cycle should gain much.
            let creeps = end == End::Full && method != Method::BiCgStab;
            let (distance, gain) = (self.distance(&found), if creeps { 0.999 } else { 0.9 });
            self.idle = if distance < gain * least {
                0
            } else {
                self.idle + 1
            };
            least = least.min(distance);
            if rule.prefers(&found, &best, first) {
                best = found.clone();
            }
            if self.idle > 0 {
                // Near a least-squares solution, residuals tie and only gradients differ. And the best x of a
                // stage with weights solves another problem, however small its errors.
                let is_near = found.error(EVEN) < 2.0 * best.error(EVEN);
                let is_flatter =
                    found.gradient < best.gradient && (is_near || self.stage.seeks_least_squares());
                let closest = if is_flatter || found.error(EVEN) < best.error(EVEN) {
                    &found
                } else {
                    &best
                };
                let mut stop = rule.accepts(closest, EVEN);
                if stop.is_none() && (creeps || matches!(end, End::Reached | End::Flat)) {
                    let step = [&from.checked.x, &found.checked.x];
                    stop = rule
                        .accepts_at_limit(&mut self.system, closest, step, creeps)
                        .await?;
                }
                if let Some(stop) = stop {
                    self.has_crept = creeps;
                    return Ok((closest.clone(), stop));
                }
            }

            let is_spent = self.system.iterations >= self.system.max_iterations;
            if !is_spent && self.advance(&found, end).await? {
                (least, from) = (f64::INFINITY, best.clone());
            } else {
                match end {
                    End::Breakdown if method == Method::Cg || self.idle >= PATIENCE => {
                        break StopReason::Breakdown;
                    }
                    _ if is_spent => break StopReason::IterationLimit,
                    _ if self.idle >= PATIENCE => break StopReason::Stagnated,
                    _ => self.has_drifted |= matches!(end, End::Reached | End::Flat),
                }
                // The residual of BiCGSTAB's recurrence can be far from the true one.
                let is_lost = method == Method::BiCgStab && distance > self.distance(&from);
                if distance.is_finite() && !is_lost {
                    from = found;
                }
            }
            (found, end) = self.cycle(Some(from.checked.x.clone())).await?;
            if let Some(stop) = self.accepts(&found) {
                return Ok((found, stop));
            }
        };

        self.has_grown = found.checked.residual > first;
        if method == Method::Cg
            && end == End::Limit
            && found.checked.residual > from.checked.residual
        {
            let between = self
                .least_between(&from.checked.x, &found.checked.x)
                .await?;
            if rule.prefers(&between, &best, first) {
                best = between;
            }
        }
        let stop = rule.accepts(&best, EVEN).unwrap_or(stop);
        Ok((best, stop))
    }

    async fn cycle(&mut self, guess: Option<DeviceMatrix<T>>) -> Result<(Candidate<T>, End)> {
        let (goal, system, stage) = (self.goal(), &mut self.system, &self.stage);
        let (before, mut outcome) = (system.iterations, None);
        if system.method == Method::Cg && system.sparse.is_some() && system.inverse.is_fixed() {
            let (found, end) = match tuned::suits(system) {
                true => tuned::cycle(system, stage, guess.clone(), goal.target).await?,
                false => general::cycle(system, stage, guess.clone(), goal, (0, false)).await?,
            };
            if end != End::Breakdown || found.residual < 1.0 || system.iterations == before {
                outcome = Some((found, end));
            } else {
                // It diverged, and kept no earlier iterate. Another run finds the best of them again.
                system.iterations = before;
            }
        }
        let (found, end) = match outcome {
            Some(outcome) => outcome,
            None => general::cycle(system, stage, guess, goal, (self.idle, true)).await?,
        };
        Ok((self.rule.assess(system, stage, found).await?, end))
    }

    fn goal(&self) -> Goal {
        let share = if self.has_drifted { 0.5 } else { 1.0 };
        let (target, depth) = (share * self.rule.tolerance, share * self.rule.depth);
        match (self.stage.weights(), self.system.scales.stiffness) {
            // Then neither of the two residuals that it is the mean of is above the tolerance.
            (Some(_), _) => Goal {
                target: FRAC_1_SQRT_2 * target,
                depth,
            },
            (None, stiffness) => Goal {
                target,
                depth: if stiffness > 1.0 {
                    depth.min(0.5 * target / stiffness)
                } else {
                    depth
                },
            },
        }
    }

    /// Once the rows have weights, the solve aims to bring the scaled residual down to the tolerance itself.
    fn accepts(&self, found: &Candidate<T>) -> Option<StopReason> {
        let slack = self.stage.weights().map_or(EVEN, |_| 1.0);
        self.rule.accepts(found, slack)
    }

    /// What the cycles of this stage should lower.
    fn distance(&self, found: &Candidate<T>) -> f64 {
        match self.stage.residual(&found.checked) {
            residual if residual.is_nan() => f64::INFINITY,
            residual if self.stage.weights().is_some() => residual,
            residual if residual > self.rule.tolerance => residual.min(found.gradient),
            _ => found.error(EVEN),
        }
    }

    /// Goes to the next stage, if this one has done what it can. Returns whether it did.
    pub async fn advance(&mut self, found: &Candidate<T>, end: End) -> Result<bool> {
        let Checked {
            residual, scaled, ..
        } = found.checked;
        let fits = residual <= self.rule.tolerance;
        let is_stalled = self.idle > 0 || matches!(end, End::Flat | End::Breakdown);
        let next = (self.stage).next(&mut self.system, fits, is_stalled, scaled > residual);
        let Some(next) = next.await? else {
            return Ok(false);
        };
        (self.stage, self.has_drifted, self.idle) = (next, false, 0);
        Ok(true)
    }

    pub async fn check(&mut self, x: DeviceMatrix<T>) -> Result<Candidate<T>> {
        let (checked, _) = self.system.check(x).await?;
        self.rule
            .assess(&mut self.system, &self.stage, checked)
            .await
    }

    /// x = 0, whose residual is b.
    async fn zero(&mut self) -> Result<Candidate<T>> {
        let checked = Checked {
            scaled: self.system.scales.rows.as_ref().map_or(0.0, |_| 1.0),
            ..Checked::new(self.system.zeros(), 1.0, 0.0)
        };
        self.rule
            .assess(&mut self.system, &self.stage, checked)
            .await
    }

    /// The x with the least residual on the line through these two.
    ///
    /// Conjugate gradients approach the solution even while their residual grows. This keeps their direction.
    async fn least_between(
        &mut self,
        from: &DeviceMatrix<T>,
        to: &DeviceMatrix<T>,
    ) -> Result<Candidate<T>> {
        let step = (to - from).into_inner();
        let image = self.system.a.apply(&step);
        let length = self.system.ranks.norm(&image).await?;
        let overlap = (image / narrow::<T>(length)).dot(self.system.residual(from));
        let share = self.system.ranks.sum(overlap).await?.re / length;
        self.check((from + step * narrow::<T>(share)).into_inner())
            .await
    }
}
