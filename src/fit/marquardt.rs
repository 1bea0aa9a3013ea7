//! The Levenberg–Marquardt method, as steps to be traced.
//!
//! The columns are scaled by the largest norms that they have had, and the damping follows Nielsen's rule for the gain
//! ratio. Unknowns that press against their bounds are fixed, and those that a step would take past theirs stop there
//! while the rest are solved for again. The first iteration takes no step, and only evaluates the start, so that the
//! loop holds the model once.

use super::ending::Ending;
use super::state::{FIRST_DAMPING, Matrix, Method, Model, State};
use super::step::{FADED, Step, Trial};
use crate::base::scalar::narrow;
use crate::{DeviceScalar, Llt, Scalar, Side};

impl<T: Scalar<Real = T>> Method<T> {
    pub fn iterate(&self, model: Model<'_, T>, state: State<T>) -> State<T> {
        let step = self.propose(&state);
        let trial = self.try_step(model, &state, &step);
        let Ending {
            stop,
            has_stalled,
            restarts,
        } = self.ending(&state, &step, &trial);

        let (matrices @ [x, .., squares], [cost, damping, growth, promised, _, iterations, _]) =
            &state;
        let Step {
            step,
            end,
            predicted,
            is_first,
            ..
        } = step;
        let Trial {
            new_normal,
            new_gradient,
            new_cost,
            present,
            new_present,
            ratio,
            is_worse,
            is_better,
            ..
        } = trial;
        let constant = |value: f64| DeviceScalar::new(x.device(), narrow::<T>(value));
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
            [end, new_normal, new_gradient, new_squares.into_inner()],
            [
                new_cost,
                is_first.select(damping, eased),
                constant(2.0),
                is_first.select(promised, predicted.abs()),
            ],
        );
        let refuted = is_worse.select(constant(-1.0), promised.abs());
        let rejected = (
            matrices,
            [cost.clone(), damping * growth, growth + growth, refuted],
        );
        let ([x, normal, gradient, squares], [cost, damping, growth, promised]) =
            (is_better | &is_first).select(accepted, rejected);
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

    /// Gives x, the summary that [`Fitted`](super::Fitted) reads, and the covariance or else any small matrix.
    pub fn results(&self, model: Model<'_, T>, state: &State<T>) -> [Matrix<T>; 3] {
        let (([x, normal, ..], [cost, .., iterations, _]), stop) =
            (state, &self.verdict(model, state));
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
