//! Element-wise maps against a copy, and fits against the same method in plain Rust.

use std::array::from_fn;
use std::hint::black_box;

use linflow::{Arg, Batch, Device, DeviceMatrix, Fit, FitOptions};
use nalgebra_0_35::{Matrix5, Vector5};
use rayon::prelude::*;

use crate::common::measure::{Medians, Plan};
use crate::common::{Result, timed};

/// A peak is sampled on a square of this side. Its unknowns are the height, x, y, the width and the offset.
const SIDE: usize = 5;
const SAMPLES: usize = SIDE * SIDE;
/// A fit stops once a step changes its cost by this part, or after so many steps.
const STOP: (f32, usize) = (1e-4, 20);

struct Peak {
    samples: [f32; SAMPLES],
    start: [f32; 5],
    x: f32,
}

/// Huber's weights of so many residuals.
#[cfg(feature = "cuda")]
pub async fn map(rig: &crate::gpu::Rig, len: usize) -> Result<Medians> {
    let residuals =
        DeviceMatrix::from_fn(&rig.device, len, 1, |i, _| (i % 17) as f64 - 8.0).await?;
    let ours = async || {
        let weigh = async || {
            residuals
                .cwise_map(|r| r.abs().gt(2.0).select(2.0 / r.abs(), 1.0))
                .await
        };
        let (time, weights) = timed(weigh).await;
        let first = weights?.block(0, 0, 9, 1).to_host().await?;
        crate::common::programs::check(&[first[(0, 0)], first[(8, 0)]], &[0.25, 1.0])?;
        Ok(time)
    };
    let baseline = crate::common::vendor::copy(&rig.gpu, len)?;
    Plan::DEFAULT.compare(ours, baseline).await
}

fn place(k: usize) -> [f32; 2] {
    [(k % SIDE) as f32, (k / SIDE) as f32]
}

fn peak(seed: usize) -> Peak {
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

fn fit_plainly(Peak { samples, start, .. }: &Peak) -> Vector5<f32> {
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

/// Fits so many Gaussian peaks. The mean error in x must be within 1% of the plain loop's.
pub async fn peaks(device: Device, count: usize) -> Result<Medians> {
    let peaks: Vec<_> = (0..count).into_par_iter().map(peak).collect();
    let [xs, ys] =
        [0, 1].map(|axis| DeviceMatrix::from_fn(&device, SAMPLES, 1, |k, _| place(k)[axis]));
    let options = FitOptions::new()
        .with_tolerance(STOP.0.sqrt().into())
        .with_max_iterations(STOP.1);
    let fit = Fit::compile_with(
        &device,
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
    .await?;
    let starts = Batch::from_fn(&device, count, 5, 1, |k, i, _| peaks[k].start[i]).await?;
    let samples = Batch::from_fn(&device, count, SAMPLES, 1, |k, i, _| peaks[k].samples[i]).await?;

    let error = |xs: &[f32]| -> f64 {
        xs.iter()
            .zip(&peaks)
            .map(|(x, peak)| f64::from(x - peak.x).abs())
            .sum()
    };
    let mut plain: Vec<_> = peaks.par_iter().map(|peak| fit_plainly(peak)[1]).collect();
    let bound = 1.01 * error(&plain);
    let ours = async || {
        let (time, fits) = timed(async || fit.call_batch(&starts, &samples).await).await;
        let found = error(fits?.best_x().block(1, 0, 1, 1).to_host().await?.as_slice());
        match found <= bound {
            true => Ok(time),
            false => {
                Err(format!("the errors in x add up to {found}, and the bound is {bound}").into())
            }
        }
    };
    let baseline = async || {
        let all = plain.par_iter_mut().zip(&peaks);
        let (time, ()) = timed(async || all.for_each(|(x, peak)| *x = fit_plainly(peak)[1])).await;
        black_box(&plain);
        Ok(time)
    };
    let plan = Plan {
        first_uses: 2,
        blocks: 2,
        ..Plan::DEFAULT
    };
    plan.compare(ours, baseline).await
}
