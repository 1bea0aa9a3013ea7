//! What the Levenberg–Marquardt method works with, and what it carries from one iteration to the next.

use std::cell::Cell;

use super::bounds::Bounds;
use super::options::{FitOptions, Loss};
use crate::base::scalar::narrow;
use crate::{Condition, Device, DeviceMatrix, DeviceScalar, Scalar, jacobian};

pub(super) type Matrix<T> = DeviceMatrix<T>;

/// The best x, with JᵀJ, Jᵀr and the squares of the columns' scales there. Then its cost, the damping, what a failed
/// step multiplies that by, the last gain that was predicted, whether the fit has stalled where JᵀJ looked singular,
/// the iterations, and the [`FitStop`](super::FitStop) or zero. That gain is negative if its step made the cost worse.
pub(super) type State<T> = ([Matrix<T>; 4], [DeviceScalar<T>; 7]);

pub(super) const FIRST_DAMPING: f64 = 1e-3;

/// The residuals at some unknowns, each times the root of its weight, and whether there are weights.
pub(super) type Model<'a, T> = &'a dyn Fn(Matrix<T>) -> (Matrix<T>, bool);

pub(super) struct Method<T: Scalar> {
    pub options: FitOptions,
    pub bounds: Option<Bounds<T>>,
    /// The residuals that the model has, and whether they have weights, once it has been traced.
    pub residuals: Cell<(usize, bool)>,
}

pub(super) fn scaled<T: Scalar>(normal: &Matrix<T>, scales: &Matrix<T>) -> Matrix<T> {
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
    pub const EPSILON: f64 = T::DTYPE.epsilon();
    pub const LEAST: f64 = T::DTYPE.least();

    #[track_caller]
    pub fn new(device: &Device, options: FitOptions) -> Self {
        Self {
            bounds: (options.bounds.as_ref()).map(|bounds| Bounds::upload(device, bounds)),
            options,
            residuals: Cell::default(),
        }
    }

    pub fn tolerance(&self) -> f64 {
        self.options.tolerance.unwrap_or(Self::EPSILON.powf(0.6))
    }

    /// JᵀJ, Jᵀr and the cost at `x`.
    pub fn evaluate(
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
    pub fn scales(&self, x: &Matrix<T>, gradient: &Matrix<T>, squares: &Matrix<T>) -> Matrix<T> {
        let one = DeviceScalar::new(x.device(), T::ONE);
        let scales =
            squares.cwise_map(|square| square.gt(T::ZERO).select(&square, one).sqrt().recip());
        match &self.bounds {
            Some(bounds) => scales.cwise_mul(bounds.free(x, gradient)).into(),
            None => scales.into(),
        }
    }
}
