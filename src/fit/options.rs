//! The settings of a fit.

use crate::base::error::counted;
use crate::base::scalar::narrow;
use crate::{DeviceScalar, Error, Result, Scalar};

/// What a residual r adds to twice the cost. Each number is the size beyond which a residual counts as an outlier.
///
/// [`FitOptions`] has an example.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Loss {
    /// r².
    #[default]
    Squared,
    /// r² up to δ, and 2δ·|r| − δ² beyond.
    Huber(f64),
    /// δ²·ln(1 + r²/δ²), under which far outliers hardly count. It can have several minima.
    Cauchy(f64),
}

impl Loss {
    /// What a residual adds, and the derivative of that by r².
    pub(super) fn of<T: Scalar<Real = T>>(self, r: &DeviceScalar<T>) -> [DeviceScalar<T>; 2] {
        let number = |x: f64| T::from_re_im(x, 0.0);
        match self {
            Self::Squared => [r * r, r.powi(0)],
            Self::Huber(size) => {
                let beyond = r.abs() * number(2.0 * size) - number(size * size);
                let weight = (r.abs().recip() * number(size)).min(T::ONE);
                [r.abs().le(number(size)).select(r * r, beyond), weight]
            }
            Self::Cauchy(size) => {
                let square = (r / number(size)).powi(2);
                [
                    square.ln_1p() * number(size * size),
                    (square + T::ONE).recip(),
                ]
            }
        }
    }
}

/// The settings of a [`Fit`](crate::Fit).
///
/// # Examples
///
/// ```
/// use linflow::{Arg, Device, Fit, FitOptions, Loss};
///
/// # futures::executor::block_on(async {
/// // A level that is at most 10, among readings with an outlier.
/// let options = FitOptions::new().with_loss(Loss::Huber(1.0)).with_bounds([f64::NEG_INFINITY], [10.0]);
/// let level = Fit::compile_with(&Device::cpu(), 1, Arg::<f64>::matrix(3, 1), options, |x, y| {
///     y.cwise_zip([x], |y, [level]| level - y)
/// })
/// .await?;
/// let best = level.call_host(&[0.0], &[2.0, 2.0, 1000.0]).await?;
/// assert!((best.x[(0, 0)] - 2.5).abs() < 1e-8);
/// # Ok::<(), linflow::Error>(()) }).unwrap();
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct FitOptions {
    pub(super) max_iterations: usize,
    pub(super) tolerance: Option<f64>,
    pub(super) loss: Loss,
    pub(super) bounds: Option<[Vec<f64>; 2]>,
    pub(super) has_covariance: bool,
    pub(super) is_lenient: bool,
}

impl Default for FitOptions {
    fn default() -> Self {
        Self {
            max_iterations: 2000,
            tolerance: None,
            loss: Loss::Squared,
            bounds: None,
            has_covariance: false,
            is_lenient: false,
        }
    }
}

impl FitOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the most steps that are tried, from 1 to 1,000,000. The default is 2,000.
    pub fn with_max_iterations(self, max_iterations: usize) -> Self {
        Self {
            max_iterations,
            ..self
        }
    }

    /// Has a fit stop once a step changes each unknown by at most this part of itself, or the residuals by this part of
    /// their norm. The default is about 4·10⁻¹⁰ in `f64`, and 7·10⁻⁵ in `f32`.
    pub fn with_tolerance(self, tolerance: f64) -> Self {
        let tolerance = Some(tolerance);
        Self { tolerance, ..self }
    }

    /// Sets the loss, which applies to the weighted residuals.
    pub fn with_loss(self, loss: Loss) -> Self {
        Self { loss, ..self }
    }

    /// Keeps each unknown between two bounds, which may be infinite or equal. They are rounded to the nearest values of
    /// the fit's type. A start outside them is moved onto them.
    ///
    /// The model and its derivatives should be finite on the bounds, or a fit may fail there. So give a square root's
    /// argument a lower bound above zero.
    pub fn with_bounds(self, lower: impl Into<Vec<f64>>, upper: impl Into<Vec<f64>>) -> Self {
        let bounds = Some([lower.into(), upper.into()]);
        Self { bounds, ..self }
    }

    /// Has each fit give its [covariance](crate::Fitted::covariance).
    pub fn with_covariance(self) -> Self {
        let has_covariance = true;
        Self {
            has_covariance,
            ..self
        }
    }

    /// Has a fit succeed where its unknowns are [not determined](crate::FitStop::Singular), as when some are redundant,
    /// or where one has [no effect](crate::FitStop::Plateau). From a poor start it may then also succeed far along a
    /// valley in which the cost falls too slowly to be seen.
    pub fn lenient(self) -> Self {
        let is_lenient = true;
        Self { is_lenient, ..self }
    }

    pub(super) fn check<T: Scalar>(&self, unknowns: usize) -> Result<()> {
        let is_positive = |x: f64| x > 0.0 && x.is_finite();
        if let Some(bounds) = &self.bounds {
            check_bounds::<T>(bounds, unknowns)?;
        }
        let message = match self.loss {
            _ if unknowns == 0 => "a fit needs at least one unknown",
            _ if !(1..=1_000_000).contains(&self.max_iterations) => {
                "a fit takes from 1 to 1,000,000 iterations"
            }
            _ if !self.tolerance.is_none_or(|x| (0.0..1.0).contains(&x)) => {
                "a fit's tolerance is at least 0 and below 1"
            }
            Loss::Huber(size) | Loss::Cauchy(size) if !is_positive(size) => {
                "the size in a loss must be positive and finite"
            }
            _ => return Ok(()),
        };
        Err(Error::invalid(message))
    }
}

fn check_bounds<T: Scalar>([lower, upper]: &[Vec<f64>; 2], unknowns: usize) -> Result<()> {
    let (lows, highs) = (lower.len(), upper.len());
    if [lows, highs] != [unknowns; 2] {
        let unknowns = counted(unknowns, "unknown");
        return Err(Error::invalid(format!(
            "a fit of {unknowns} needs as many bounds on each side, but has {lows} lower and {highs} upper"
        )));
    }
    let rounded = |bound: f64| narrow::<T>(bound).re_im().0;
    for (index, (&low, &high)) in lower.iter().zip(upper).enumerate() {
        let fault = if low > high {
            "the lower is above the upper"
        } else if low.is_nan() || high.is_nan() {
            "a bound must be a number"
        } else if rounded(low) <= f64::MAX && rounded(high) >= f64::MIN {
            continue;
        } else {
            "they leave it no finite value in the fit's precision"
        };
        return Err(Error::invalid(format!(
            "unknown {index} has the bounds {low:?} and {high:?}, but {fault}"
        )));
    }
    Ok(())
}
