//! Decides when a fit ends, and why.
//!
//! A small step proves nothing by itself, since damping, a bound or an outdated scale may be its cause. So a fit
//! converges only where the gradient is small too, and only if JᵀJ is far enough from singular for its step to be
//! trusted.

use super::options::Loss;
use super::outcome::FitStop;
use super::state::{Matrix, Method, Model, State, scaled};
use super::step::{Step, Trial};
use crate::base::scalar::narrow;
use crate::{Condition, DeviceScalar, Llt, Scalar, Side};

/// In place of a [`FitStop`], a rounding limit that the cost's own curvature has shown. JᵀJ may then be singular.
const CURVED: f64 = 16.0;
/// The iterations after which residuals that are all rounding end a fit.
const PATIENCE: f64 = 100.0;

/// What an iteration says about the end.
pub(super) struct Ending<T: Scalar> {
    /// These two go into the [`State`].
    pub stop: DeviceScalar<T>,
    pub has_stalled: DeviceScalar<T>,
    /// Whether columns have shrunk so far below their scales that they hardly move.
    pub restarts: Condition<T>,
}

impl<T: Scalar<Real = T>> Method<T> {
    pub fn ending(
        &self,
        (matrices, scalars): &State<T>,
        step: &Step<T>,
        trial: &Trial<T>,
    ) -> Ending<T> {
        let [x, _, gradient, squares] = matrices;
        let [cost, damping, _, promised, has_stalled, iterations, _] = scalars;
        let Step {
            scales,
            slope,
            predicted,
            is_first,
            is_solved,
            is_undamped,
            ..
        } = step;
        let Trial {
            present,
            terms,
            unsettled,
            is_finite,
            has_gains,
            is_noise,
            is_real,
            is_clamped,
            is_small,
            is_better,
            ..
        } = trial;
        let constant = |value: f64| DeviceScalar::new(x.device(), narrow::<T>(value));
        let tolerance = self.tolerance();
        // A step that the bounds have cut may be short, or gain nothing, far from the minimum.
        let unless_clamped = |holds: Condition<T>| match is_clamped {
            Some(is_clamped) => holds & !is_clamped,
            None => holds,
        };
        let is_least = damping.le(narrow::<T>(2.0 * Self::EPSILON));
        // A step that leads uphill even in the linear model has lost its larger part to the rounding of x.
        let is_idle = (predicted.ge(promised) & promised.ge(T::ZERO)) | predicted.lt(T::ZERO);
        let is_slow = is_noise & &is_idle & has_gains;
        let has_ended = unless_clamped(is_solved & !is_first)
            & (!is_better | unsettled.eq(T::ZERO))
            & (is_undamped | &is_least)
            & (is_small | is_slow | !is_undamped);
        let present_slope = gradient.cwise_mul(self.scales(x, gradient, present));
        let size = if self.options.loss == Loss::Squared {
            cost.clone()
        } else {
            (cost * narrow::<T>(Self::EPSILON)).max(cost.min(terms))
        };
        let rounding = size.sqrt() * (&size + terms).sqrt() * narrow::<T>(800.0 * Self::EPSILON);
        let allowed =
            (&size + terms) * narrow::<T>(4.0 * (x.nrows() as f64 * tolerance).powi(2)) + rounding;
        let is_outdated = (squares - present * narrow::<T>(4.0))
            .col_maxima()
            .sum()
            .gt(T::ZERO);
        // Under outdated scales, even the least damping may hide a way down between columns that are much alike.
        let root = narrow::<T>(Self::EPSILON.sqrt());
        let is_held = &has_ended & &is_outdated & !is_undamped & (size.gt(terms * root) | is_real);
        let has_stalled = has_stalled.max(is_held.to_scalar());
        let is_flat = present_slope.dot(&present_slope).le(&allowed) & !is_held;
        // Where J is singular at the minimum, steps fail until the damping stands in for the curvature that JᵀJ lacks.
        let pulls = gradient.cwise_zip([x, scales], |slope, [x, scale]| {
            slope * x * scale.gt(T::ZERO).to_scalar()
        });
        let share = is_outdated.select(
            constant(Self::EPSILON.sqrt()),
            constant(Self::EPSILON.powf(0.25)),
        );
        let is_pulled = pulls.norm().gt(&size * share);
        let is_level = slope.dot(slope).le(size * root + allowed) & !&is_pulled;
        let is_curved =
            unless_clamped(promised.lt(T::ZERO) & is_noise & damping.gt(root) & is_level);
        let is_stuck = !is_better & !is_first & damping.gt(narrow::<T>(1.0 / Self::EPSILON));
        // On exact data, steps of mere rounding can go round in a cycle. A heavy row makes any cost look as small, so
        // this waits for many iterations.
        let is_cycling = cost.lt(terms * narrow::<T>(4.0 * Self::EPSILON * Self::EPSILON))
            & iterations.ge(narrow::<T>(PATIENCE))
            & (!is_better | is_idle)
            & is_noise
            & has_gains;
        let code = |stop: FitStop| f64::from(stop as u8);
        let stops = [
            (is_cycling, code(FitStop::RoundingLimit)),
            (is_stuck.clone(), code(FitStop::Stagnated)),
            (
                (is_stuck | &has_ended) & &is_flat,
                code(FitStop::RoundingLimit),
            ),
            // After a stall, what looks like curvature may be the rounding along a valley with no end.
            (is_curved.clone(), code(FitStop::RoundingLimit)),
            (is_curved & has_stalled.eq(T::ZERO), CURVED),
            (&has_ended & &is_flat & is_small, code(FitStop::Converged)),
            (is_first & !is_finite, code(FitStop::NotFinite)),
        ];
        let last = iterations
            .ge(narrow::<T>(self.options.max_iterations as f64 - 1.0))
            .to_scalar();
        let stop = (stops.into_iter()).fold(
            last * narrow::<T>(code(FitStop::IterationLimit)),
            |stop, (holds, reason)| holds.select(constant(reason), stop),
        );
        let restarts = is_outdated & !is_flat & !is_first & (has_ended | (is_noise & is_pulled));
        Ending {
            stop,
            has_stalled,
            restarts,
        }
    }

    /// The [`FitStop`] of a state.
    pub fn verdict(
        &self,
        model: Model<'_, T>,
        ([x, normal, gradient, _], [.., stop]): &State<T>,
    ) -> DeviceScalar<T> {
        let constant =
            |stop: FitStop| DeviceScalar::new(normal.device(), narrow::<T>(f64::from(stop as u8)));
        let known = stop
            .eq(narrow::<T>(CURVED))
            .select(constant(FitStop::RoundingLimit), stop);
        if self.options.is_lenient {
            return known;
        }
        // An unknown that is fixed counts as determined.
        let squares = Matrix::from(normal.diagonal());
        let scales = self.scales(x, gradient, &squares);
        let idle = squares.cwise_zip([&scales], |square, [scale]| {
            (square.lt(narrow::<T>(Self::LEAST)) & scale.gt(T::ZERO)).to_scalar()
        });
        // A factor whose best value is zero, such as the height of a peak that is not there, rightly silences others.
        // The fit ends before it gets there, once the factor's square underflows. Others may vanish along with it, so
        // the slope is taken with all the tiny ones at zero.
        let is_tiny =
            |x: &DeviceScalar<T>| (x.abs()).lt(narrow::<T>((Self::LEAST / Self::EPSILON).sqrt()));
        let tiny = x.cwise_map(|x| is_tiny(&x).to_scalar() * x);
        let slope = (gradient - normal * tiny).into_inner();
        let zeros = x.cwise_zip([&squares, &slope], |x, [square, slope]| {
            let (size, best) = (x.abs(), slope / &square);
            let is_vanishing =
                is_tiny(&x) & best.abs().lt(&size * narrow::<T>(Self::EPSILON.sqrt()));
            let is_zero = size.lt(narrow::<T>(16.0 * Self::LEAST)) | is_vanishing;
            (is_zero & square.ge(narrow::<T>(Self::LEAST))).to_scalar()
        });
        let mut is_plateau = idle.sum().gt(T::ZERO) & zeros.sum().eq(T::ZERO);
        if self.bounds.is_some() {
            // A bound may hold at zero an unknown that is no factor. Moving a factor gives the others an effect.
            let nudge = narrow::<T>(Self::EPSILON.sqrt());
            let nudged = x.cwise_map(|x| is_tiny(&x).to_scalar() * nudge + x);
            let (there, ..) = self.evaluate(model, &nudged);
            let still_idle = idle.cwise_zip([there.diagonal()], |idle, [square]| {
                idle * square.lt(narrow::<T>(Self::LEAST)).to_scalar()
            });
            let count = there
                .succeeded()
                .select(still_idle.sum(), DeviceScalar::new(x.device(), T::ZERO));
            is_plateau = is_plateau | count.gt(T::ZERO);
        }
        // A column whose square underflows has no digits to compare with the others.
        let scales = scales.cwise_zip([&idle], |scale, [idle]| scale * (-idle + T::ONE));
        let mut shifted = scaled(normal, &scales);
        shifted
            .diagonal_mut()
            .fill(narrow::<T>(1.0 - 16.0 * Self::EPSILON));
        let is_singular = !Llt::compute_lenient(shifted, Side::Lower).succeeded();
        let has_converged =
            stop.eq(constant(FitStop::Converged)) | stop.eq(constant(FitStop::RoundingLimit));
        let known = (is_singular & &has_converged).select(constant(FitStop::Singular), known);
        (is_plateau & has_converged).select(constant(FitStop::Plateau), known)
    }
}
