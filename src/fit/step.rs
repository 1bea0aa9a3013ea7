//! Proposes a damped step, and judges it by what the model gives at its end.

use super::options::Loss;
use super::state::{Matrix, Method, Model, State, scaled};
use crate::base::scalar::narrow;
use crate::{Condition, DeviceScalar, Llt, Scalar, Side};

/// A column whose square falls to this share of itself in one step has faded.
pub(super) const FADED: f64 = 1e-4;

/// A step, as the linear model sees it.
pub(super) struct Step<T: Scalar> {
    /// What the columns are multiplied by, and the gradient times that.
    pub scales: Matrix<T>,
    pub slope: Matrix<T>,
    /// The step, and the x that it leads to.
    pub step: Matrix<T>,
    pub end: Matrix<T>,
    /// The gain in the cost.
    pub predicted: DeviceScalar<T>,
    /// If there are bounds, the gain of the step before it was clamped to them.
    pub unclamped: Option<DeviceScalar<T>>,
    /// Whether this is the iteration that only evaluates the start.
    pub is_first: Condition<T>,
    pub is_solved: Condition<T>,
    /// Whether the damping has hardly changed the step.
    pub is_undamped: Condition<T>,
}

/// What the model gives at a step's end.
pub(super) struct Trial<T: Scalar> {
    pub new_normal: Matrix<T>,
    pub new_gradient: Matrix<T>,
    pub new_cost: DeviceScalar<T>,
    /// The squares of the columns, before the step and after it.
    pub present: Matrix<T>,
    pub new_present: Matrix<T>,
    /// The sum of the squares of the model's terms, before the step.
    pub terms: DeviceScalar<T>,
    /// The gain over the predicted one.
    pub ratio: DeviceScalar<T>,
    /// How many unknowns' slopes may have changed beyond prediction.
    pub unsettled: DeviceScalar<T>,
    pub is_finite: Condition<T>,
    /// Whether the costs are large enough for their differences to mean anything.
    pub has_gains: Condition<T>,
    /// Whether both gains are within the cost's rounding, and whether the cost has grown by more than that.
    pub is_noise: Condition<T>,
    pub is_worse: Condition<T>,
    /// Whether the change in the cost is no accident of rounding: it is beyond that, or close to the predicted gain.
    pub is_real: Condition<T>,
    /// If there are bounds, whether they took more than the cost's rounding from the predicted gain.
    pub is_clamped: Option<Condition<T>>,
    /// Whether the step is within the tolerance, and whether it is to be taken.
    pub is_small: Condition<T>,
    pub is_better: Condition<T>,
}

/// The damped step of a scaled system, or zero, and whether the system could be solved.
fn solve<T: Scalar<Real = T>>(
    mut normal: Matrix<T>,
    damping: &DeviceScalar<T>,
    slope: &Matrix<T>,
) -> (Matrix<T>, Condition<T>) {
    let zeros = Matrix::zeros(slope.device(), slope.nrows(), 1);
    normal.diagonal_mut().add_scalar(damping);
    let factor = Llt::compute_lenient(normal, Side::Lower);
    let is_solved = factor.succeeded();
    (is_solved.select(factor.solve(slope), zeros), is_solved)
}

/// The end of a step that holds some unknowns where they were `clamped`. The others' parts of the step to `end` counted
/// on those going further.
fn solve_for_the_rest<T: Scalar<Real = T>>(
    ([x, normal, gradient, _], [_, damping, ..]): &State<T>,
    scales: &Matrix<T>,
    end: &Matrix<T>,
    clamped: &Matrix<T>,
) -> Matrix<T> {
    let rest = end.cwise_zip([clamped], |end, [clamped]| end.eq(clamped).to_scalar());
    let held = rest.cwise_zip([x, clamped], |rest, [x, clamped]| {
        rest.gt(T::ZERO).select(x, clamped)
    });
    let scales = scales.cwise_mul(rest);
    let slope = (gradient + normal * (&held - x)).cwise_mul(&scales);
    // This system is a part of the whole step's, so it can be solved if that can.
    let (scaled_step, _) = solve(scaled(normal, &scales), damping, &slope);
    (held - scaled_step.cwise_mul(scales)).into()
}

impl<T: Scalar<Real = T>> Method<T> {
    pub fn propose(&self, state: &State<T>) -> Step<T> {
        let ([x, normal, gradient, squares], [_, damping, .., iterations, _]) = state;
        let constant = |value: f64| DeviceScalar::new(x.device(), narrow::<T>(value));
        let (scales, is_first) = (self.scales(x, gradient, squares), iterations.lt(T::ZERO));
        let damped = scaled(normal, &scales);
        // The damping hardly changes the step if it is below all eigenvalues. Those of unknowns that cannot move do not
        // count.
        let mut lowered = damped.clone();
        let diagonal = damped
            .diagonal()
            .cwise_map(|x| x.eq(T::ZERO).select(constant(1.0), x - damping));
        lowered.diagonal_mut().assign(diagonal);
        let is_undamped = Llt::compute_lenient(lowered, Side::Lower).succeeded();
        let slope = gradient.cwise_mul(&scales);
        let (scaled_step, is_solved) = solve(damped, damping, &slope);
        let mut end = Matrix::from(x - scaled_step.cwise_mul(&scales));
        let predict = |end: &Matrix<T>| {
            let step = end - x;
            let curvature = step.dot(normal * &step);
            let gain = -gradient.dot(&step) - &curvature * narrow::<T>(0.5);
            (step, gain)
        };
        let mut unclamped = None;
        if let Some(bounds) = &self.bounds {
            unclamped = Some(predict(&end).1);
            // A start is only clamped, and may be infinite.
            let clamped = bounds.clamp(&end);
            let better = solve_for_the_rest(state, &scales, &end, &clamped);
            end = is_first.select(clamped, bounds.clamp(&better));
        }
        let (step, predicted) = predict(&end);
        Step {
            scales,
            slope: slope.into(),
            step: step.into(),
            end,
            predicted,
            unclamped,
            is_first,
            is_solved,
            is_undamped,
        }
    }

    pub fn try_step(&self, model: Model<'_, T>, state: &State<T>, proposed: &Step<T>) -> Trial<T> {
        let ([x, normal, ..], [cost, _, growth, promised, ..]) = state;
        let Step {
            scales,
            step,
            end,
            predicted,
            unclamped,
            is_first,
            is_solved,
            ..
        } = proposed;
        let constant = |value: f64| DeviceScalar::new(x.device(), narrow::<T>(value));
        // A model that fails at a trial only rejects that step. At the start it fails the fit.
        let (new_normal, new_gradient, new_cost) = self.evaluate(model, end);
        let counts = new_gradient.succeeded() | is_first;
        let [new_cost, trace] = counts.select(
            [new_cost, new_normal.trace()],
            [f64::INFINITY; 2].map(constant),
        );
        let is_finite = new_cost.is_finite() & trace.is_finite();

        // A residual is off by the rounding of the model's terms, each of which is about a column times its unknown.
        let present = Matrix::from(normal.diagonal());
        let terms = present.dot(x.cwise_mul(x));
        let magnitude = cost + &terms;
        let noise = (cost.sqrt() * magnitude.sqrt() * narrow::<T>(8.0 * Self::EPSILON))
            .max(narrow::<T>(Self::LEAST));
        // Where the squares underflow, the gains say nothing, but the steps are still sound.
        let has_gains = !magnitude.lt(narrow::<T>(Self::LEAST / Self::EPSILON));
        let gain = cost - &new_cost;
        let is_noise = predicted.le(&noise) & gain.ge(-&noise);
        let is_worse = &is_finite & gain.lt(-&noise);
        let is_clamped = (unclamped.as_ref()).map(|whole| (whole - predicted).gt(&noise));
        let ratio = is_noise.select(constant(1.0), &gain / predicted);
        let (shortfall, new_present) = (predicted - gain, Matrix::from(new_normal.diagonal()));
        let is_real = !&is_noise | shortfall.abs().lt(predicted * narrow::<T>(0.25));
        let count = |step: &Matrix<T>, holds: &dyn Fn([DeviceScalar<T>; 4]) -> Condition<T>| {
            let each = new_present.cwise_zip([&present, step, x], |new, [old, step, x]| {
                holds([new, old, step, x]).to_scalar()
            });
            counts.select(each.sum(), constant(0.0))
        };
        // A long step is refused if it leaves its unknown next to no effect, since no later step would bring that back.
        // One across zero whose own gain is as predicted is leaving a penalty, and could not be made short enough.
        let stranded = count(step, &|[new, old, step, x]| {
            let own = &old * &step * &step;
            let is_poor = own.gt(&noise) & shortfall.gt(own * narrow::<T>(0.01));
            new.lt(old * narrow::<T>(FADED))
                & step.abs().gt(x.abs())
                & ((step * x).gt(T::ZERO) | is_poor)
        });
        // The slope before a step says little about that after it, if the step has left a penalty and so shrunk a
        // column. An unknown that falls towards zero may be about to leave one, unless its bound has stopped it.
        let free_step = match &self.bounds {
            Some(bounds) => step.cwise_mul(bounds.inside(end)).into(),
            None => step.clone(),
        };
        let mut unsettled = count(&free_step, &|[new, old, step, x]| {
            let is_falling = (&x + &step).abs().lt(x.abs() * narrow::<T>(0.0625));
            (new.lt(&old * narrow::<T>(0.25)) | is_falling)
                & (old * &step * &step).gt(narrow::<T>(Self::LEAST))
        });
        if let Some(bounds) = &self.bounds {
            // A step within the tolerance may free an unknown that was fixed. Once the gains have stopped shrinking,
            // that is the work of rounding, which would free it again and again.
            let freed = (bounds.free(end, &new_gradient)).cwise_zip([scales], |free, [scale]| {
                free * scale.eq(T::ZERO).to_scalar()
            });
            let matters = &counts & (!&is_noise | predicted.lt(promised));
            unsettled = unsettled + matters.select(freed.sum(), constant(0.0));
        }

        let is_small = self.is_small(state, proposed, &has_gains);
        // Rounding may turn the smallest steps uphill. To damp those would keep the fit from ever ending.
        let is_rounded = &is_small & &is_noise & growth.eq(narrow::<T>(2.0));
        let is_better = &is_finite
            & stranded.eq(T::ZERO)
            & (predicted.gt(T::ZERO) | ((!&has_gains | is_rounded) & is_solved))
            & ratio.gt(narrow::<T>(1e-4));
        Trial {
            new_normal,
            new_gradient,
            new_cost,
            present,
            new_present,
            terms,
            ratio,
            unsettled,
            is_finite,
            has_gains,
            is_noise,
            is_worse,
            is_real,
            is_clamped,
            is_small,
            is_better,
        }
    }

    /// Whether a step, or else its gain, is within the tolerance.
    fn is_small(
        &self,
        ([x, .., squares], [cost, ..]): &State<T>,
        Step {
            scales,
            step,
            predicted,
            ..
        }: &Step<T>,
        has_gains: &Condition<T>,
    ) -> Condition<T> {
        let constant = |value: f64| DeviceScalar::new(x.device(), narrow::<T>(value));
        let tolerance = self.tolerance();
        // With no gains to go by, the step of an unknown near zero is compared with the others' terms.
        let reach = x
            .cwise_zip([squares, scales], |x, [square, scale]| x * (square * scale))
            .max_abs();
        let reach = has_gains.select(constant(0.0), reach);
        let excess = step.cwise_zip([x, scales], |step, [x, scale]| {
            let allowed = (x.abs().max(scale * &reach) * narrow::<T>(tolerance))
                .max(narrow::<T>(Self::LEAST));
            step.abs().gt(allowed).to_scalar()
        });
        // An outlier can make a robust cost as large as it likes.
        let least_gain = if self.options.loss == Loss::Squared {
            tolerance * tolerance
        } else {
            0.0
        };
        excess.sum().eq(T::ZERO) | (predicted.abs().le(cost * narrow::<T>(least_gain)) & has_gains)
    }
}
