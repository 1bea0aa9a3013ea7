//! Fits a Gaussian peak to each of many small images, as in localization microscopy.
//!
//! [`compile`] is the whole fit, and [`fit_plainly`] is a loop with nalgebra and derivatives by hand.

use std::array::from_fn;

use linflow::{Arg, Batch, BatchFitted, Device, DeviceMatrix, Fit, FitOptions, Result};
use nalgebra_0_35::{Matrix5, Vector5};

/// A peak is sampled on a square of this side. Its unknowns are the height, x, y, the width and the offset.
const SIDE: usize = 5;
const SAMPLES: usize = SIDE * SIDE;
/// A fit stops once a step changes its cost by this part, or after so many steps.
const STOP: (f32, usize) = (1e-4, 20);

pub(crate) struct Peak {
    samples: [f32; SAMPLES],
    start: [f32; 5],
    /// The true x.
    x: f32,
}

pub(crate) async fn compile(device: &Device) -> Result<Fit<f32, DeviceMatrix<f32>>> {
    let [xs, ys] =
        [0, 1].map(|axis| DeviceMatrix::from_fn(device, SAMPLES, 1, |k, _| place(k)[axis]));
    let options = FitOptions::new()
        .with_tolerance(STOP.0.sqrt().into())
        .with_max_iterations(STOP.1);
    Fit::compile_with(
        device,
        5,
        Arg::<f32>::matrix(SAMPLES, 1),
        options,
        |p, samples| {
            let [height, x0, y0, width, offset] = from_fn(|i| p.element(i, 0));
            let factor = -0.5 / (&width * &width);
            samples.cwise_zip([&xs, &ys], |sample, [x, y]| {
                height * (((x - x0).powi(2) + (y - y0).powi(2)) * factor).exp() + offset - sample
            })
        },
    )
    .await
}

fn place(k: usize) -> [f32; 2] {
    [(k % SIDE) as f32, (k / SIDE) as f32]
}

pub(crate) fn peak(seed: usize) -> Peak {
    let mut rng = fastrand::Rng::with_seed(seed as u64);
    let mut spread = || 2.0 * rng.f32() - 1.0;
    let truth = [500.0, 2.0 + 0.5 * spread(), 2.0 + 0.5 * spread(), 1.0, 10.0];
    let samples = from_fn(|k| {
        let [x, y] = place(k);
        // Twelve uniform numbers are nearly normal, here with a deviation of 5.
        let noise = 2.5 * (0..12).map(|_| spread()).sum::<f32>();
        truth[0] * (-((x - truth[1]).powi(2) + (y - truth[2]).powi(2)) / 2.0).exp()
            + truth[4]
            + noise
    });
    let (start, x) = (truth.map(|value| value * (1.0 + 0.2 * spread())), truth[1]);
    Peak { samples, start, x }
}

/// JᵀJ, Jᵀr and the sum of squares, with derivatives by hand.
fn normal_equations(
    samples: &[f32; SAMPLES],
    p: &Vector5<f32>,
) -> (Matrix5<f32>, Vector5<f32>, f32) {
    let (mut normal, mut gradient, mut cost) = (Matrix5::zeros(), Vector5::zeros(), 0.0);
    let sharpness = p[3].powi(-2);
    for (k, sample) in samples.iter().enumerate() {
        let (dx, dy) = (place(k)[0] - p[1], place(k)[1] - p[2]);
        let square = dx * dx + dy * dy;
        let bell = (-0.5 * square * sharpness).exp();
        let (residual, slope) = (sample - p[0] * bell - p[4], p[0] * bell * sharpness);
        let row = Vector5::new(bell, slope * dx, slope * dy, slope * square / p[3], 1.0);
        normal += row * row.transpose();
        gradient += row * residual;
        cost += residual * residual;
    }
    (normal, gradient, cost)
}

pub(crate) fn fit_plainly(Peak { samples, start, .. }: &Peak) -> Vector5<f32> {
    let (mut p, mut damping) = (Vector5::from(*start), 1e-3);
    let mut best = normal_equations(samples, &p);
    for _ in 0..STOP.1 {
        let damped = best.0 + Matrix5::from_diagonal(&best.0.diagonal()) * damping;
        let Some(factor) = damped.cholesky() else {
            break;
        };
        let trial = p + factor.solve(&best.1);
        let next = normal_equations(samples, &trial);
        let is_done = (next.2 - best.2).abs() < STOP.0 * next.2.max(1.0);
        match next.2 < best.2 {
            true => (p, best, damping) = (trial, next, damping / 10.0),
            false => damping *= 10.0,
        }
        if is_done {
            break;
        }
    }
    p
}

/// The starts and the samples.
pub(crate) fn upload(device: &Device, peaks: &[Peak]) -> [Batch<f32>; 2] {
    [
        Batch::from_fn(device, peaks.len(), 5, 1, |k, i, _| peaks[k].start[i]).into(),
        Batch::from_fn(device, peaks.len(), SAMPLES, 1, |k, i, _| {
            peaks[k].samples[i]
        })
        .into(),
    ]
}

pub(crate) fn mean_error(xs: &[f32], peaks: &[Peak]) -> f64 {
    let errors = xs
        .iter()
        .zip(peaks)
        .map(|(x, peak)| f64::from(x - peak.x).abs());
    errors.sum::<f64>() / peaks.len() as f64
}

pub(crate) async fn error_of(fits: &BatchFitted<f32>, peaks: &[Peak]) -> Result<f64> {
    Ok(mean_error(
        fits.best_x().row(1).to_host().await?.as_slice(),
        peaks,
    ))
}

#[tokio::main]
async fn main() -> Result<()> {
    let (device, peaks) = (Device::auto().await?, Vec::from_iter((0..20_000).map(peak)));
    let [starts, samples] = upload(&device, &peaks);
    let fits = compile(&device).await?.call_batch(starts, samples).await?;
    let converged = fits.to_host().await?.iter().flatten().count();
    let plain = Vec::from_iter(peaks.iter().map(|peak| fit_plainly(peak)[1]));
    let (ours, theirs) = (error_of(&fits, &peaks).await?, mean_error(&plain, &peaks));
    println!(
        "{device}: {converged} of {} fits converged. x is off by {ours:.5}, and by {theirs:.5} with nalgebra",
        peaks.len()
    );
    assert!(ours <= 1.01 * theirs);
    Ok(())
}
