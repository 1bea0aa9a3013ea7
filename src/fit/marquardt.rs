//! The Levenberg–Marquardt method, as steps to be traced.
//!
//! The columns are scaled by the largest norms that they have had, and the damping follows Nielsen's rule for the gain
//! ratio. Bounds are kept by clamping a step, after the unknowns that press against theirs are fixed. The first
//! iteration takes no step, and only evaluates the start, so that the model is traced once.
//!
//! A small step proves nothing by itself, since damping or an outdated scale may be its cause. So a fit converges only
//! where the gradient is small too, and only if JᵀJ is far enough from singular for its step to be trusted.

use std::cell::Cell;

use super::options::{FitOptions, Loss};
use super::outcome::FitStop;
use crate::base::scalar::narrow;
use crate::{Condition, Device, DeviceMatrix, DeviceScalar, Llt, Scalar, Side, jacobian};

type Matrix<T> = DeviceMatrix<T>;

/// The best x, with JᵀJ, Jᵀr and the squares of the columns' scales there. Then its cost, the damping, what a failed
/// step multiplies that by, the last gain that was predicted, whether the fit has stalled where JᵀJ looked singular,
/// the iterations, and the [`FitStop`] or zero. That gain is negative if its step made the cost worse.
pub(super) type State<T> = ([Matrix<T>; 4], [DeviceScalar<T>; 7]);

const FIRST_DAMPING: f64 = 1e-3;
/// A column whose square falls to this share of itself in one step has faded.
const FADED: f64 = 1e-4;
/// In place of a [`FitStop`], a rounding limit that the cost's own curvature has shown. JᵀJ may then be singular.
const CURVED: f64 = 16.0;

/// The residuals at some unknowns, each times the root of its weight, and whether there are weights.
pub(super) type Model<'a, T> = &'a dyn Fn(Matrix<T>) -> (Matrix<T>, bool);

pub(super) struct Method<T: Scalar> {
    options: FitOptions,
    bounds: Option<[Matrix<T>; 2]>,
    /// The residuals that the model has, and whether they have weights, once it has been traced.
    residuals: Cell<(usize, bool)>,
}

fn scaled<T: Scalar>(normal: &Matrix<T>, scales: &Matrix<T>) -> Matrix<T> {
    let sides = [scales.clone(), scales.transpose().into()];
    normal
        .cwise_zip(sides, |element, [row, col]| element * row * col)
        .into()
}

/// The state at a start `x`.
#[track_caller]
pub(super) fn first<T: Scalar>(x: Matrix<T>) -> State<T> {
    let (device, n) = (x.device().clone(), x.nrows());
    let zeros = |cols| Matrix::zeros(&device, n, cols).into_inner();
    let scalars = [0.0, FIRST_DAMPING, 2.0, f64::INFINITY, 0.0, -1.0, 0.0];
    (
        [x, zeros(n), zeros(1), zeros(1)],
        scalars.map(|x| DeviceScalar::new(&device, narrow(x))),
    )
}

pub(super) fn is_running<T: Scalar<Real = T>>((_, [.., stop]): &State<T>) -> Condition<T> {
    stop.eq(T::ZERO)
}

impl<T: Scalar<Real = T>> Method<T> {
    const EPSILON: f64 = T::DTYPE.epsilon();
    const LEAST: f64 = T::DTYPE.least();

    #[track_caller]
    pub fn new(device: &Device, options: FitOptions) -> Self {
        let upload = |bounds: &Vec<f64>| {
            Matrix::from_fn(device, bounds.len(), 1, |i, _| narrow(bounds[i])).into_inner()
        };
        Self {
            bounds: (options.bounds.as_ref()).map(|bounds| bounds.each_ref().map(upload)),
            options,
            residuals: Cell::default(),
        }
    }

    /// JᵀJ, Jᵀr and the cost at `x`.
    fn evaluate(
        &self,
        model: Model<'_, T>,
        x: &Matrix<T>,
    ) -> (Matrix<T>, Matrix<T>, DeviceScalar<T>) {
        let (r, j) = jacobian(x, |x| {
            let (residuals, is_weighted) = model(x);
            let len = residuals.nrows() * residuals.ncols();
            self.residuals.set((len, is_weighted));
            residuals.reshape(len, 1)
        });
        let (weighted, sum): (Matrix<T>, _) = match self.options.loss {
            Loss::Squared => (j.clone(), r.dot(&r)),
            loss => {
                let [terms, weights] = loss.of(&DeviceScalar::of(r.clone()));
                (
                    j.cwise_zip([weights.storage], |j, [weight]| j * weight)
                        .into(),
                    terms.storage.sum(),
                )
            }
        };
        (
            (weighted.transpose() * j).into(),
            (weighted.transpose() * r).into(),
            sum * narrow::<T>(0.5),
        )
    }

    /// One over the root of each of some `squares`, or zero for an unknown that presses against its bound.
    fn scales(&self, [x, _, gradient, _]: &[Matrix<T>; 4], squares: &Matrix<T>) -> Matrix<T> {
        let one = DeviceScalar::new(x.device(), T::ONE);
        let scales =
            squares.cwise_map(|square| square.gt(T::ZERO).select(&square, one).sqrt().recip());
        let Some([lower, upper]) = &self.bounds else {
            return scales.into();
        };
        let fixed = scales.cwise_zip(
            [x, gradient, lower, upper],
            |scale, [x, slope, lower, upper]| {
                let is_fixed =
                    (x.le(lower) & slope.ge(T::ZERO)) | (x.ge(upper) & slope.le(T::ZERO));
                scale * (!is_fixed).to_scalar()
            },
        );
        fixed.into()
    }

    pub fn iterate(&self, model: Model<'_, T>, (matrices, scalars): State<T>) -> State<T> {
        let [x, normal, gradient, squares] = &matrices;
        let [cost, damping, growth, promised, has_stalled, iterations, _] = &scalars;
        let constant = |value: f64| DeviceScalar::new(x.device(), narrow::<T>(value));
        let (scales, is_first) = (self.scales(&matrices, squares), iterations.lt(T::ZERO));

        let mut damped = scaled(normal, &scales);
        // The damping hardly changes the step if it is below all eigenvalues. Those of unknowns that cannot move do not
        // count.
        let mut lowered = damped.clone();
        let diagonal = damped
            .diagonal()
            .cwise_map(|x| x.eq(T::ZERO).select(constant(1.0), x - damping));
        lowered.diagonal_mut().assign(diagonal);
        let is_undamped = Llt::compute_lenient(lowered, Side::Lower).succeeded();
        damped.diagonal_mut().add_scalar(damping);
        let (factor, slope) = (
            Llt::compute_lenient(damped, Side::Lower),
            gradient.cwise_mul(&scales),
        );
        let is_solved = factor.succeeded();
        let scaled_step = is_solved.select(
            factor.solve(&slope),
            Matrix::zeros(x.device(), x.nrows(), 1),
        );
        let mut trial = x - scaled_step.cwise_mul(&scales);
        if let Some(bounds) = &self.bounds {
            trial = trial.cwise_zip(bounds.each_ref(), |x, [lower, upper]| x.clamp(lower, upper));
        }
        let step = &trial - x;
        let curvature = step.dot(normal * &step);
        let predicted = -gradient.dot(&step) - &curvature * narrow::<T>(0.5);

        // A model that fails at a trial only rejects that step. At the start it fails the fit.
        let (new_normal, new_gradient, new_cost) = self.evaluate(model, &trial);
        let counts = new_gradient.succeeded() | &is_first;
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
        let ratio = is_noise.select(constant(1.0), &gain / &predicted);
        let (shortfall, new_present) = (&predicted - gain, Matrix::from(new_normal.diagonal()));
        let count = |holds: &dyn Fn([DeviceScalar<T>; 4]) -> Condition<T>| {
            let each = new_present.cwise_zip([&present, &step, x], |new, [old, step, x]| {
                holds([new, old, step, x]).to_scalar()
            });
            counts.select(each.sum(), constant(0.0))
        };
        // A long step is refused if it leaves its unknown next to no effect, since no later step would bring that back.
        // One across zero whose own gain is as predicted is leaving a penalty, and could not be made short enough.
        let stranded = count(&|[new, old, step, x]| {
            let own = &old * &step * &step;
            let is_poor = own.gt(&noise) & shortfall.gt(own * narrow::<T>(0.01));
            new.lt(old * narrow::<T>(FADED))
                & step.abs().gt(x.abs())
                & ((step * x).gt(T::ZERO) | is_poor)
        });
        // The slope before a step says little about that after it, if the step has left a penalty and so shrunk a
        // column. An unknown that falls towards zero may be about to leave one.
        let unsettled = count(&|[new, old, step, x]| {
            let is_falling = (&x + &step).abs().lt(x.abs() * narrow::<T>(0.0625));
            (new.lt(&old * narrow::<T>(0.25)) | is_falling)
                & (old * &step * &step).gt(narrow::<T>(Self::LEAST))
        });

        let tolerance = self.options.tolerance.unwrap_or(Self::EPSILON.powf(0.6));
        // With no gains to go by, the step of an unknown near zero is compared with the others' terms.
        let reach = x
            .cwise_zip([squares, &scales], |x, [square, scale]| {
                x * (square * scale)
            })
            .max_abs();
        let reach = has_gains.select(constant(0.0), reach);
        let excess = step.cwise_zip([x, &scales], |step, [x, scale]| {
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
        let is_small = excess.sum().eq(T::ZERO)
            | (predicted.abs().le(cost * narrow::<T>(least_gain)) & &has_gains);
        // Rounding may turn the smallest steps uphill. To damp those would keep the fit from ever ending.
        let is_rounded = &is_small & &is_noise & growth.eq(narrow::<T>(2.0));
        let is_better = &is_finite
            & stranded.eq(T::ZERO)
            & (predicted.gt(T::ZERO) | ((!&has_gains | is_rounded) & &is_solved))
            & ratio.gt(narrow::<T>(1e-4));
        let is_least = damping.le(narrow::<T>(2.0 * Self::EPSILON));
        let is_slow = &is_noise & predicted.ge(promised) & promised.ge(T::ZERO) & has_gains;
        let has_ended = &is_solved
            & !&is_first
            & (!&is_better | unsettled.eq(T::ZERO))
            & (&is_undamped | &is_least)
            & (&is_small | is_slow | !&is_undamped);
        let present_slope = gradient.cwise_mul(self.scales(&matrices, &present));
        let size = if self.options.loss == Loss::Squared {
            cost.clone()
        } else {
            (cost * narrow::<T>(Self::EPSILON)).max(cost.min(&terms))
        };
        let rounding = size.sqrt() * (&size + &terms).sqrt() * narrow::<T>(800.0 * Self::EPSILON);
        let allowed =
            (&size + &terms) * narrow::<T>(4.0 * (x.nrows() as f64 * tolerance).powi(2)) + rounding;
        let is_outdated = (squares - &present * narrow::<T>(4.0))
            .col_maxima()
            .sum()
            .gt(T::ZERO);
        // Under outdated scales, even the least damping may hide a way down between columns that are much alike.
        let root = narrow::<T>(Self::EPSILON.sqrt());
        let is_held = &has_ended & &is_outdated & !is_undamped & size.gt(&terms * root);
        let has_stalled = has_stalled.max(is_held.to_scalar());
        let is_flat = present_slope.dot(&present_slope).le(&allowed) & !is_held;
        // Where J is singular at the minimum, steps fail until the damping stands in for the curvature that JᵀJ lacks.
        let pulls = gradient.cwise_zip([x, &scales], |slope, [x, scale]| {
            slope * x * scale.gt(T::ZERO).to_scalar()
        });
        let share = is_outdated.select(
            constant(Self::EPSILON.sqrt()),
            constant(Self::EPSILON.powf(0.25)),
        );
        let is_pulled = pulls.norm().gt(&size * share);
        let is_level = slope.dot(&slope).le(size * root + allowed) & !&is_pulled;
        let is_curved = promised.lt(T::ZERO) & &is_noise & damping.gt(root) & is_level;
        let is_stuck = !&is_better & !&is_first & damping.gt(narrow::<T>(1.0 / Self::EPSILON));
        let code = |stop: FitStop| f64::from(stop as u8);
        let stops = [
            (is_stuck.clone(), code(FitStop::Stagnated)),
            (
                (is_stuck | &has_ended) & &is_flat,
                code(FitStop::RoundingLimit),
            ),
            // After a stall, what looks like curvature may be the rounding along a valley with no end.
            (is_curved.clone(), code(FitStop::RoundingLimit)),
            (is_curved & has_stalled.eq(T::ZERO), CURVED),
            (&has_ended & &is_flat & is_small, code(FitStop::Converged)),
            (&is_first & !&is_finite, code(FitStop::NotFinite)),
        ];
        let last = iterations
            .ge(narrow::<T>(self.options.max_iterations as f64 - 1.0))
            .to_scalar();
        let stop = (stops.into_iter()).fold(
            last * narrow::<T>(code(FitStop::IterationLimit)),
            |stop, (holds, reason)| holds.select(constant(reason), stop),
        );

        let shrink = (-(&ratio + &ratio - T::ONE).powi(3) + T::ONE).max(narrow::<T>(0.1));
        let eased = (damping * shrink).max(narrow::<T>(Self::EPSILON));
        // A penalty that has been left no longer sets its unknown's scale.
        let new_squares = squares.cwise_zip(
            [&new_present, &present, &step, x],
            |square, [new, old, step, x]| {
                let has_left = new.lt(old * narrow::<T>(FADED)) & ((&x + step) * x).le(T::ZERO);
                has_left.select(&new, square.max(&new))
            },
        );
        let accepted = (
            [
                trial.into_inner(),
                new_normal,
                new_gradient,
                new_squares.into_inner(),
            ],
            [
                new_cost,
                is_first.select(damping, eased),
                constant(2.0),
                is_first.select(promised, predicted.abs()),
            ],
        );
        let refuted = is_worse.select(constant(-1.0), promised.abs());
        let rejected = (
            &matrices,
            [cost.clone(), damping * growth, growth + growth, refuted],
        );
        let ([x, normal, gradient, squares], [cost, damping, growth, promised]) =
            (is_better | &is_first).select(accepted, rejected);
        // Columns that have shrunk far below their scales hardly move, so those scales are forgotten.
        let restarts = is_outdated & !is_flat & !is_first & (has_ended | (is_noise & is_pulled));
        let (squares, damping) = restarts.select(
            (normal.diagonal(), constant(FIRST_DAMPING)),
            (squares, damping),
        );
        let iterations = iterations + T::ONE;
        (
            [x, normal, gradient, squares],
            [
                cost,
                damping,
                growth,
                promised,
                has_stalled,
                iterations,
                stop,
            ],
        )
    }

    /// The [`FitStop`] of a state.
    fn verdict(
        &self,
        (matrices @ [x, normal, gradient, _], [.., stop]): &State<T>,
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
        let scales = self.scales(matrices, &squares);
        let idle = squares.cwise_zip([&scales], |square, [scale]| {
            (square.lt(narrow::<T>(Self::LEAST)) & scale.gt(T::ZERO)).to_scalar()
        });
        // A factor whose best value is zero, such as the height of a peak that is not there, rightly silences others.
        let zeros = x.cwise_zip([&squares, gradient], |x, [square, slope]| {
            let (size, best) = (x.abs(), x - slope / &square);
            // The fit ends before it gets there, once the factor's square underflows.
            let is_vanishing = size.lt(narrow::<T>((Self::LEAST / Self::EPSILON).sqrt()))
                & best.abs().lt(&size * narrow::<T>(Self::EPSILON.sqrt()));
            let is_zero = size.lt(narrow::<T>(16.0 * Self::LEAST)) | is_vanishing;
            (is_zero & square.ge(narrow::<T>(Self::LEAST))).to_scalar()
        });
        let is_plateau = idle.sum().gt(T::ZERO) & zeros.sum().eq(T::ZERO);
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

    /// Gives x, the summary that [`Fitted`](super::Fitted) reads, and the covariance or else any small matrix.
    pub fn results(&self, state: &State<T>) -> [Matrix<T>; 3] {
        let (([x, normal, ..], [cost, .., iterations, _]), stop) = (state, &self.verdict(state));
        let (device, n) = (x.device(), x.nrows());
        let summary = Matrix::from_scalars(device, [[cost], [iterations], [stop]]).into_inner();
        if !self.options.has_covariance {
            return [x.clone(), summary.clone(), summary.row(0).into()];
        }
        let factor = Llt::compute(normal, Side::Lower);
        let (inverse, unknown) = (
            factor.inverse(),
            Matrix::filled(device, n, n, narrow::<T>(f64::INFINITY)),
        );
        let covariance = match self.residuals.get() {
            (_, true) => inverse.into_inner(),
            (residuals, false) if residuals > n => {
                (inverse * (cost * narrow::<T>(2.0 / (residuals - n) as f64))).into()
            }
            _ => unknown.clone(),
        };
        [
            x.clone(),
            summary,
            factor.succeeded().select(covariance, unknown),
        ]
    }
}
