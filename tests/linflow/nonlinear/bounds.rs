//! Fits whose steps meet their bounds, against the minima that plain loops find.

use fastrand::Rng;
use futures::future::try_join_all;
use linflow::{Arg, DeviceMatrix, Fit, FitOptions, FitStop, Result, Scalar};

use crate::common::*;

const ROWS: usize = 24;

#[tokio::test]
async fn a_clamped_step_does_not_pass_for_rounding() -> Result<()> {
    let t = Vec::from_iter((0..40_u8).map(|i| f32::from(i) / 10.0));
    let y = Vec::from_iter(t.iter().map(|t| 1.06 * (-2.36 * t).exp() + 2000.68));
    for device in devices() {
        let options = FitOptions::new().with_bounds([0.0, 0.1, 2000.0], [5.0, 3.0, 2001.0]);
        let data = [Arg::<f32>::matrix(40, 1); 2];
        let fit = Fit::compile_with(device, 3, data, options, |x, [t, y]| {
            let [height, rate, offset] = [0, 1, 2].map(|i| x.element(i, 0));
            t.cwise_zip([y], |t, [y]| height * (-(t * rate)).exp() + offset - y)
        })
        .await?;
        for start in [[0.44, 0.37, 2000.27], [1.0, 1.0, f32::INFINITY]] {
            let best = fit.call_host(&start, [&t, &y]).await?;
            let errors = best.x.as_slice().iter().zip([1.06, 2.36, 2000.68]);
            let is_near = errors.map(|(x, y)| (x - y).abs()).all(|x| x < 0.01);
            assert!(is_near, "{device}, {start:?}: {best:?}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_level_at_its_bound_of_zero_hides_no_plateau() -> Result<()> {
    let t = Vec::from_iter((0..24_u8).map(|i| f64::from(i) / 8.0));
    let peak = |height: f64| {
        Vec::from_iter(
            t.iter()
                .map(|t| height * (-((t - 1.5) / 0.3).powi(2)).exp() - 0.5),
        )
    };
    for device in devices() {
        let options = FitOptions::new().with_bounds([0.0, -99.0, 0.1, 0.0], [99.0; 4]);
        let data = [Arg::<f64>::matrix(24, 1); 2];
        let fit = Fit::compile_with(device, 4, data, options, |x, [t, y]| {
            let [height, centre, width, level] = [0, 1, 2, 3].map(|i| x.element(i, 0));
            t.cwise_zip([y], |t, [y]| {
                height * (-((t - centre) / width).powi(2)).exp() + level - y
            })
        })
        .await?;
        let far = fit.call_host(&[1.0, 15.0, 0.3, 0.0], [&t, &peak(2.0)]);
        let stop = far.await.unwrap_err().fitted::<f64>().map(|best| best.stop);
        assert_eq!(stop, Some(FitStop::Plateau), "{device}");
        // An absent peak rightly has no centre, whether its height falls to zero or starts there.
        for height in [1.0, 0.0] {
            let best = fit
                .call_host(&[height, 1.4, 0.3, 0.0], [&t, &peak(0.0)])
                .await?;
            assert_eq!([best.x[(0, 0)], best.x[(3, 0)]], [0.0; 2], "{device}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn exact_data_are_fitted_where_the_minimum_is_on_a_bound() -> Result<()> {
    let t = Vec::from_iter((0..24_u8).map(|i| f64::from(i) / 8.0));
    for device in devices() {
        let options = FitOptions::new().with_bounds([0.0, 0.125, 0.0, 2.0], [99.0, 1.0, 99.0, 6.0]);
        let data = [Arg::<f64>::matrix(24, 1); 2];
        let fit = Fit::compile_with(device, 4, data, options, |x, [t, y]| {
            let [a, slow, b, fast] = [0, 1, 2, 3].map(|i| x.element(i, 0));
            t.cwise_zip([y], |t, [y]| {
                a * (-(&t * slow)).exp() + b * (-(t * fast)).exp() - y
            })
        })
        .await?;
        for height in (1..60).map(|k| f64::from(k) / 10.0) {
            let y = Vec::from_iter(t.iter().map(|t| height * (-0.7 * t).exp()));
            let best = fit.call_host(&[1.0, 0.5, 1.0, 3.0], [&t, &y]).await?;
            let errors = [
                best.x[(0, 0)] - height,
                best.x[(1, 0)] - 0.7,
                best.x[(2, 0)],
            ];
            assert!(errors.iter().all(|x| x.abs() < 1e-8), "{device}: {best:?}");
        }
    }
    Ok(())
}

/// The x within ±1 that minimizes ‖A·x − y‖, by coordinate descent.
fn minimum(a: &[f64], y: &[f64]) -> Vec<f64> {
    let (mut x, mut residuals) = (vec![0.0; a.len() / ROWS], y.to_vec());
    for _ in 0..2000 {
        for (x, column) in x.iter_mut().zip(a.chunks(ROWS)) {
            let dot = |v: &[f64]| column.iter().zip(v).map(|(a, v)| a * v).sum::<f64>();
            let step = (*x + dot(&residuals) / dot(column)).clamp(-1.0, 1.0) - *x;
            *x += step;
            (residuals.iter_mut().zip(column)).for_each(|(r, a)| *r -= a * step);
        }
    }
    x
}

/// Linear models whose first unknown is a level near `offset`, and whose other columns are alike.
async fn check_linear<T: Scalar<Real = T> + Into<f64>>(n: usize, offset: f64) -> Result<()> {
    let shifted = |i: usize, x: f64| x + if i == 0 { offset } else { 0.0 };
    let mut rng = Rng::with_seed(n as u64);
    let mut uniform = |len| Vec::from_iter((0..len).map(|_| 2.0 * rng.f64() - 1.0));
    let problems = Vec::from_iter((0..200).map(|_| {
        let (shared, own) = (uniform(ROWS), uniform(ROWS * n));
        let element = |i| {
            if i < ROWS {
                1.0
            } else {
                0.5 + shared[i % ROWS] + 0.3 * own[i]
            }
        };
        let (a, x) = (Vec::from_iter((0..ROWS * n).map(element)), uniform(n));
        let row = |i| (0..n).map(|j| 1.5 * a[i + j * ROWS] * x[j]).sum::<f64>();
        let y = Vec::from_iter((0..ROWS).map(|i| real::<T>(offset + row(i))));
        let expected = minimum(&a, &Vec::from_iter(y.iter().map(|&y| y.into() - offset)));
        let start = uniform(n).into_iter().enumerate();
        let start = Vec::from_iter(start.map(|(i, x)| real::<T>(shifted(i, 1.5 * x))));
        (
            start,
            Vec::from_iter(a.into_iter().map(real::<T>)),
            y,
            expected,
        )
    }));
    for device in devices() {
        let [lower, upper] = [-1.0, 1.0].map(|x| Vec::from_iter((0..n).map(|i| shifted(i, x))));
        let options = FitOptions::new().with_bounds(lower, upper);
        let data = [Arg::<T>::matrix(ROWS, n), Arg::matrix(ROWS, 1)];
        let model = |x: DeviceMatrix<T>, [a, y]: [DeviceMatrix<T>; 2]| a * x - y;
        let fit = Fit::compile_with(device, n, data, options, model).await?;
        let calls = problems
            .iter()
            .map(|(start, a, y, _)| fit.call_host(start, [a, y]));
        for (best, (.., expected)) in try_join_all(calls).await?.iter().zip(&problems) {
            let is_near = |i| (best.x[(i, 0)].into() - shifted(i, expected[i])).abs() < 0.01;
            assert!(
                (0..n).all(is_near),
                "{device}: {best:?} is not {expected:?}"
            );
            assert!(best.iterations < 30, "{device}: {best:?}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_linear_model_ends_at_its_one_minimum() -> Result<()> {
    check_linear::<f32>(4, 2000.0).await
}

#[tokio::test]
async fn a_step_within_the_tolerance_may_free_another_unknown() -> Result<()> {
    check_linear::<f64>(2, 1e10).await
}
