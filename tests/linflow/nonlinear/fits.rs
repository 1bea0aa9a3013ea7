//! Fits against known answers, with weights, bounds, losses and failures.

use futures::future::join_all;
use linflow::{
    Arg, Batch, Device, DeviceMatrix, ErrorKind, Fit, FitOptions, FitStop, Llt, Loss, Result,
    Scalar, Side,
};

use crate::common::*;

type Matrix = DeviceMatrix<f64>;

fn line(x: Matrix, [t, y]: [Matrix; 2]) -> Matrix {
    (t.cwise_map(|t| x.element(0, 0) + x.element(1, 0) * t) - y).into()
}

async fn fit_line(
    device: &Device,
    options: FitOptions,
    y: [f64; 5],
) -> Result<linflow::Fitted<f64>> {
    let fit = Fit::compile_with(device, 2, [Arg::matrix(5, 1); 2], options, line).await?;
    fit.call_host(&[0.0, 0.0], [&[-2.0, -1.0, 0.0, 1.0, 2.0], &y])
        .await
}

#[track_caller]
fn assert_near(found: &[f64], expected: &[f64]) {
    assert!(
        found
            .iter()
            .zip(expected)
            .all(|(x, y)| (x - y).abs() < 1e-7),
        "{found:?} is not {expected:?}"
    );
}

#[tokio::test]
async fn a_line_has_its_textbook_covariance_bounds_and_losses() -> Result<()> {
    for device in devices() {
        let y = [-3.0, -1.0, 6.0, 3.0, 5.0];
        let best = fit_line(device, FitOptions::new().with_covariance(), y).await?;
        assert_near(
            &[best.x[(0, 0)], best.x[(1, 0)], best.cost],
            &[2.0, 2.0, 10.0],
        );
        assert_near(
            best.covariance.unwrap().as_slice(),
            &[20.0 / 15.0, 0.0, 0.0, 20.0 / 30.0],
        );
        // The start is outside the bounds.
        let bounded = FitOptions::new().with_bounds([1.0, f64::NEG_INFINITY], [9.0, 1.5]);
        assert_near(
            fit_line(device, bounded, y).await?.x.as_slice(),
            &[2.0, 1.5],
        );
        // The outlier pulls with a force of δ, against four springs.
        let huber = FitOptions::new().with_loss(Loss::Huber(0.5));
        assert_near(
            fit_line(device, huber, y).await?.x.as_slice(),
            &[1.125, 2.0],
        );
        let offset = fit_line(device, FitOptions::new().with_loss(Loss::Cauchy(0.5)), y)
            .await?
            .x[(0, 0)]
            - 1.0;
        let pull = |r: f64| r / (1.0 + 4.0 * r * r);
        assert_near(&[4.0 * pull(offset) + pull(offset - 5.0)], &[0.0]);
    }
    Ok(())
}

#[tokio::test]
async fn a_weight_of_zero_leaves_a_reading_out() -> Result<()> {
    for device in devices() {
        let (data, options) = (
            [Arg::<f64>::matrix(3, 1); 2],
            FitOptions::new().with_covariance(),
        );
        let mean = Fit::compile_with(device, 1, data, options, |x, [y, weights]| {
            (y.cwise_zip([x], |y, [x]| x - y), weights)
        });
        let best = mean
            .await?
            .call_host(&[0.0], [&[1.0, f64::NAN, 5.0], &[3.0, 0.0, 1.0]])
            .await?;
        assert_near(
            &[best.x[(0, 0)], best.cost, best.covariance.unwrap()[(0, 0)]],
            &[2.0, 6.0, 0.25],
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_fit_that_does_not_converge_is_an_error_with_its_best_point() -> Result<()> {
    for device in devices() {
        let rosenbrock = |x: Matrix, ()| {
            let (x, y) = (x.element(0, 0), x.element(1, 0));
            Matrix::from_scalars(device, [[(y - &x * &x) * 10.0], [1.0 - x]])
        };
        let short = Fit::compile_with(
            device,
            2,
            (),
            FitOptions::new().with_max_iterations(4),
            rosenbrock,
        )
        .await?;
        let error = short.call_host(&[-1.2, 1.0], ()).await.unwrap_err();
        let best = error.fitted::<f64>().unwrap();
        assert_eq!(
            (error.kind(), best.stop, best.iterations),
            (ErrorKind::NoConvergence, FitStop::IterationLimit, 4)
        );
        assert!(best.cost < 12.1);
        for (start, cause) in [(f64::NAN, "start holds a NaN"), (1e200, "too large")] {
            let error = short.call_host(&[start, 1.0], ()).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::NotFinite);
            assert!(error.message().contains(cause), "{error}");
        }

        // A model that fails beyond the edge of its domain, where the minimum would be.
        let root = Fit::compile(device, 1, Arg::<f64>::matrix(1, 1), |x, y| {
            Llt::compute(x, Side::Lower).l() - y
        })
        .await?;
        assert_near(
            root.call_host(&[100.0], &[0.1]).await?.x.as_slice(),
            &[0.01],
        );
        assert_eq!(
            failure(root.call_host(&[-1.0], &[0.1]).await),
            Some(ErrorKind::NotPositiveDefinite { pivot: 0 })
        );
        let edge = Fit::compile(device, 1, (), |x: Matrix, ()| {
            x.cwise_map(|x| x.ge(1.0).select(&x, f64::NAN))
        })
        .await?;
        assert_eq!(
            failure(edge.call_host(&[3.0], ()).await),
            Some(ErrorKind::NoConvergence)
        );
    }
    let infinity = f64::INFINITY;
    let no_value = |bounds: &str| {
        format!(
            "unknown 1 has the bounds {bounds}, but they leave it no finite value in the fit's precision"
        )
    };
    for (lower, upper, cause) in [
        (&[0.0][..], &[1.0][..], "1 lower and 1 upper"),
        (
            &[0.0, 2.0],
            &[1.0, 1.0],
            "unknown 1 has the bounds 2.0 and 1.0, but the lower is above",
        ),
        (&[0.0, f64::NAN], &[1.0, 1.0], "must be a number"),
        (&[0.0, infinity], &[1.0, infinity], &no_value("inf and inf")),
        (
            &[0.0, -infinity],
            &[1.0, -infinity],
            &no_value("-inf and -inf"),
        ),
    ] {
        let options = FitOptions::new().with_bounds(lower, upper);
        let refused = Fit::compile_with(&devices()[0], 2, [Arg::matrix(5, 1); 2], options, line);
        let error = refused.await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert!(error.message().contains(cause), "{error}");
    }
    let past_f32 = FitOptions::new().with_bounds([0.0, 1e39], [1.0, infinity]);
    let refused = Fit::compile_with(
        &devices()[0],
        2,
        Arg::<f32>::matrix(2, 1),
        past_f32,
        |x, y| x - y,
    );
    let error = refused.await.unwrap_err();
    assert!(
        error.message().contains(&no_value("1e39 and inf")),
        "{error}"
    );
    Ok(())
}

#[tokio::test]
async fn a_small_step_alone_is_no_convergence() -> Result<()> {
    for device in devices() {
        let times = Vec::from_iter((0..20).map(f64::from));
        let data = [Arg::<f64>::matrix(20, 1); 2];
        // The rate's column shrinks with the height, by many orders.
        let decay = Fit::compile(device, 2, data, |x, [t, y]| {
            t.cwise_map(|t| x.element(0, 0) * (-x.element(1, 0) * t).exp()) - y
        });
        let y = Vec::from_iter(times.iter().map(|t| 6.0 * (-0.7 * t).exp()));
        assert_near(
            decay
                .await?
                .call_host(&[1e14, 1.0], [&times, &y])
                .await?
                .x
                .as_slice(),
            &[6.0, 0.7],
        );

        let late = Vec::from_iter(times.iter().map(|t| t + 1.7e9));
        let y = Vec::from_iter(times.iter().map(|t| 3.0 + 0.5 * t + 0.1 * (7.0 * t).sin()));
        let error = Fit::compile(device, 2, data, line)
            .await?
            .call_host(&[1.0, 1.0], [&late, &y])
            .await
            .unwrap_err();
        assert_eq!(error.fitted::<f64>().unwrap().stop, FitStop::Singular);
    }
    Ok(())
}

#[tokio::test]
async fn a_minimum_may_have_a_singular_jacobian() -> Result<()> {
    for device in devices() {
        let bowl = Fit::compile(device, 2, (), |x: Matrix, ()| {
            Matrix::from_scalars(
                device,
                [[x.element(0, 0).powi(2) + 1.0], [x.element(1, 0) - 2.0]],
            )
        });
        let best = bowl.await?.call_host(&[3.0, 4.0], ()).await?;
        assert_near(&[best.cost, best.x[(1, 0)]], &[0.5, 2.0]);

        let sum = |x: Matrix, y: Matrix| y.cwise_map(|y| x.sum() - y);
        let redundant = Fit::compile_with(
            device,
            2,
            Arg::matrix(2, 1),
            FitOptions::new().lenient(),
            sum,
        );
        let best = redundant.await?.call_host(&[0.0, 5.0], &[1.0, 3.0]).await?;
        assert_near(&[best.x[(0, 0)] + best.x[(1, 0)]], &[2.0]);
    }
    Ok(())
}

#[tokio::test]
async fn a_fit_leaves_a_stiff_penalty_on_negative_values() -> Result<()> {
    for device in devices() {
        let fit = Fit::compile(device, 1, Arg::<f64>::scalar(), |x, weight| {
            let x = x.element(0, 0);
            Matrix::from_scalars(device, [[&(&x - 2.0)], [&(weight * x.min(0.0))]])
        })
        .await?;
        for weight in [50.0, 1e3, 1e7] {
            assert_near(fit.call_host(&[-1.0], weight).await?.x.as_slice(), &[2.0]);
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_fit_does_not_end_at_the_edge_of_a_penalty() -> Result<()> {
    let times = Vec::from_iter((0..30).map(|i| i as f32 * 1.5e-4));
    let y = Vec::from_iter(times.iter().map(|t| 1.0 + 500.0 * t));
    for device in devices() {
        let data = ([Arg::<f32>::matrix(30, 1); 2], Arg::<f32>::scalar());
        let line = Fit::compile(device, 2, data, |x, ([t, y], weight)| {
            let [level, slope] = [0, 1].map(|i| x.element(i, 0));
            let penalty = DeviceMatrix::from_scalars(device, [[slope.min(0.0) * weight]]);
            DeviceMatrix::vstack(
                device,
                [&t.cwise_zip([y], |t, [y]| level + slope * t - y), &penalty],
            )
        })
        .await?;
        for (weight, k) in [1e3, 1e4, 1e6, 1e9, 1e12]
            .into_iter()
            .flat_map(|w| (1..20).map(move |k| (w, k)))
        {
            let x = line
                .call_host(&[0.0, -0.3 * k as f32], ([&times, &y], weight))
                .await?
                .x;
            assert!(
                (x[(1, 0)] - 500.0).abs() < 0.1,
                "{device}, {weight:e}, start {k}: {x:?}"
            );
        }
    }
    Ok(())
}

/// A decay, and a second channel whose two readings disagree, which has the last unknown.
async fn check_decay<T: Scalar<Real = T> + Into<f64>>(
    narrow: fn(f64) -> T,
    limit: f64,
    limits_at_zero: [f64; 3],
) -> Result<()> {
    let times = Vec::from_iter((0..10).map(|i| f64::from(i) / 2.0));
    let column = |values: &[f64]| Vec::from_iter(values.iter().copied().map(narrow));
    for device in devices() {
        let readings = DeviceMatrix::from_vec(device, 2, 1, column(&[3.0, 4.0])).into_inner();
        let decay = Fit::compile(device, 3, [Arg::<T>::matrix(10, 1); 2], |x, [t, y]| {
            let first = t.cwise_map(|t| x.element(0, 0) * (-x.element(1, 0) * t).exp()) - y;
            DeviceMatrix::vstack(
                device,
                [&first, &readings.cwise_map(|y| x.element(2, 0) - y)],
            )
        })
        .await?;
        for (height, start) in [
            (100.0, [0.1, 0.0, 1.0]),
            (100.0, [0.01, 0.0, 1.0]),
            (100.0, [0.1, -0.1, 1.0]),
            // The second channel's gain is most of the first step's.
            (100.0, [0.1, 0.0, 200.0]),
            (100.0, [0.1, -0.1, 1e4]),
            // Both columns grow and then shrink by many orders.
            (74.0, [0.05, -3.3, 9.0]),
            (0.0, [1.0; 3]),
            (0.0, [7.0, 0.3, -2.0]),
            // The rate's column ends with a subnormal square.
            (0.0, [0.36, -0.3, 9.0]),
            (0.0, [4.86, -1.5, 9.0]),
        ] {
            let y = Vec::from_iter(times.iter().map(|t| narrow(height * (-t).exp())));
            let best = decay
                .call_host(&column(&start), [&column(&times), &y])
                .await;
            let case = format!("{device}, from {start:?}: {best:?}");
            let x = best.expect(&case).x;
            let [found, rate, level] = [0, 1, 2].map(|i| Into::<f64>::into(x[(i, 0)]));
            let errors = [found - height, height * (rate - 1.0), level - 3.5];
            let limits = if height == 0.0 {
                limits_at_zero
            } else {
                [limit; 3]
            };
            assert!((0..3).all(|i| errors[i].abs() < limits[i]), "{case}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_decay_is_fitted_from_a_rate_of_zero_or_to_a_height_of_zero() -> Result<()> {
    check_decay::<f64>(|x| x, 1e-7, [1e-12, 1e-7, 1e-9]).await
}

#[tokio::test]
async fn a_decay_is_fitted_likewise_in_single_precision() -> Result<()> {
    check_decay::<f32>(|x| x as f32, 1e-2, [1e-2; 3]).await
}

async fn check_blank<T: Scalar<Real = T> + Into<f64>>(narrow: fn(f64) -> T) -> Result<()> {
    let times = Vec::from_iter((0..8).map(|i| narrow(f64::from(i))));
    for device in devices() {
        let decay = Fit::compile(device, 3, [Arg::<T>::matrix(8, 1); 2], |x, [t, y]| {
            let [height, rate, level] = [0, 1, 2].map(|i| x.element(i, 0));
            t.cwise_map(|t| &height * (-&rate * t).exp() + &level) - y
        })
        .await?;
        for start in [[1.0, 0.3, 0.0], [5.0, 1.0, -2.0], [-0.1, 0.5, 3.0]] {
            let best = decay.call_host(&start.map(narrow), [&times[..], &[T::ZERO; 8]]);
            let x = best.await?.x;
            let [height, level] = [0, 2].map(|i| Into::<f64>::into(x[(i, 0)]));
            assert!(height.hypot(level) < 1e-12, "{device}, {start:?}: {x:?}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_height_and_a_level_vanish_together_on_blank_data() -> Result<()> {
    check_blank::<f64>(|x| x).await?;
    check_blank::<f32>(|x| x as f32).await
}

#[tokio::test]
async fn a_fit_does_not_succeed_along_a_valley_with_no_end() -> Result<()> {
    let times = Vec::from_iter((0..10u8).map(|i| f32::from(i) / 2.0));
    let y = Vec::from_iter(times.iter().map(|t| 20.0 * (1.0 - (-0.7 * t).exp())));
    for device in devices() {
        // From a negative rate, the height falls for ever while the rate rises towards zero.
        let rise = Fit::compile(device, 2, [Arg::<f32>::matrix(10, 1); 2], |x, [t, y]| {
            t.cwise_map(|t| x.element(0, 0) * (-(-x.element(1, 0) * t).exp() + 1.0)) - y
        })
        .await?;
        for height in [0.02, 0.03, 0.1, 0.5, 1.0, 2.94] {
            for rate in [-0.4, -0.8, -1.0, -1.5] {
                match rise.call_host(&[height, rate], [&times, &y]).await {
                    Ok(best) => assert!(best.cost < 1e-6, "{device}, {height}, {rate}: {best:?}"),
                    Err(error) => assert!(error.fitted::<f32>().is_some(), "{error}"),
                }
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn exact_data_are_fitted_where_an_unknown_is_zero() -> Result<()> {
    let t = Vec::from_iter((0..10).map(|i| f64::from(i) * 0.1));
    for device in devices() {
        let fit = Fit::compile(device, 2, [Arg::matrix(10, 1); 2], line).await?;
        for slope in (1..=40).map(|tenths| f64::from(tenths) / 10.0) {
            let y = Vec::from_iter((0..10).map(|i| f64::from(i) * slope / 10.0));
            let best = fit.call_host(&[1.0, 1.0], [&t, &y]).await?;
            assert_near(best.x.as_slice(), &[0.0, slope]);
            assert!(
                best.iterations < 100,
                "{device}, {slope}: {}",
                best.iterations
            );
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_large_offset_does_not_make_a_slope_pass_for_rounding() -> Result<()> {
    let t = Vec::from_iter((0..40_u8).map(|i| f32::from(i) / 7.0));
    let decay = |x: DeviceMatrix<f32>, [t, y]: [DeviceMatrix<f32>; 2]| {
        let [height, rate, offset] = [0, 1, 2].map(|i| x.element(i, 0));
        t.cwise_zip([y], |t, [y]| height * (-(t * rate)).exp() + offset - y)
    };
    for device in devices() {
        let fit = Fit::compile(device, 3, [Arg::matrix(40, 1); 2], decay).await?;
        let y = Vec::from_iter(t.iter().map(|t| 2.0 * (-0.7 * t).exp() + 1000.0));
        for (start, must_succeed) in [
            ([1.0, 1.0, 1.0], false),
            ([1.0, 1.4, 0.0], false),
            ([1.5, 0.8, 1000.0], true),
        ] {
            match fit.call_host(&start, [&t, &y]).await {
                Ok(best) => assert!((best.x[(1, 0)] - 0.7).abs() < 0.01, "{device}: {best:?}"),
                Err(error) => assert!(
                    !must_succeed && error.kind() == ErrorKind::NoConvergence,
                    "{device}: {error}"
                ),
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_lenient_fit_ends_at_a_minimum_that_rounding_blurs() -> Result<()> {
    let times = Vec::from_iter((0..10).map(|i| f64::from(i) / 2.0));
    for device in devices() {
        let (data, options) = ([Arg::<f64>::matrix(10, 1); 2], FitOptions::new().lenient());
        let fit = Fit::compile_with(device, 4, data, options, |x, [t, y]| {
            let [height, rate, c, d] = [0, 1, 2, 3].map(|i| x.element(i, 0));
            t.cwise_map(|t| &height * (-&rate * t).exp() + &c + &d) - y
        })
        .await?;
        for k in (1..60).map(f64::from) {
            let noisy = |t: &f64| 10.0 * (-t).exp() + 2.0 + 0.05 * (k * (t + 1.0) * 7.0).sin();
            let y = Vec::from_iter(times.iter().map(noisy));
            let best = fit.call_host(&[0.01, 0.8, 2.89, 1.0], [&times, &y]).await?;
            // That is the most that the true values can cost.
            assert!(best.cost < 0.0125, "{device}, {k}: {best:?}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn an_unknown_with_no_effect_is_not_fitted() -> Result<()> {
    let times = Vec::from_iter((1..21).map(f64::from));
    let y = Vec::from_iter(times.iter().map(|t| 200.0 * -(-0.3 * t).exp_m1()));
    let rise = |x: Matrix, [t, y]: [Matrix; 2]| {
        t.cwise_map(|t| x.element(0, 0) * -(-x.element(1, 0) * t).exp_m1()) - y
    };
    for device in devices() {
        let compile =
            |options| Fit::compile_with(device, 2, [Arg::matrix(20, 1); 2], options, rise);
        let strict = compile(FitOptions::new()).await?;
        let error = strict
            .call_host(&[1.0, 2000.0], [&times, &y])
            .await
            .unwrap_err();
        assert_eq!(
            error.fitted::<f64>().unwrap().stop,
            FitStop::Plateau,
            "{device}"
        );
        // From one, the rate has no effect at first. From the other, a full step would take it to the plateau.
        for start in [[0.0, 0.1], [1.0, 5.0]] {
            let best = strict.call_host(&start, [&times, &y]).await?;
            assert_near(best.x.as_slice(), &[200.0, 0.3]);
        }
        // The best height is its bound of zero, which leaves the rate no effect.
        let bounded = compile(FitOptions::new().with_bounds([0.0; 2], [1e3; 2])).await?;
        let falling = Vec::from_iter(y.iter().map(|y| -y));
        assert_eq!(
            bounded.call_host(&[1.0, 0.3], [&times, &falling]).await?.x[(0, 0)],
            0.0
        );
        let fixed = FitOptions::new().with_bounds([0.0, 2000.0], [1e3, 2000.0]);
        for options in [FitOptions::new().lenient(), fixed] {
            let best = compile(options)
                .await?
                .call_host(&[1.0, 2000.0], [&times, &y])
                .await?;
            assert_near(best.x.as_slice(), &[y.iter().sum::<f64>() / 20.0, 2000.0]);
        }
    }
    Ok(())
}

#[tokio::test]
async fn residuals_whose_squares_underflow_are_fitted_or_refused() -> Result<()> {
    let (times, data) = (
        Vec::from_iter((1..21_u8).map(f32::from)),
        [Arg::<f32>::matrix(20, 1); 2],
    );
    for device in devices() {
        let line = Fit::compile(device, 2, data, |x, [t, y]| {
            t.cwise_map(|t| x.element(0, 0) + x.element(1, 0) * t) - y
        })
        .await?;
        for (scale, start) in [(1e-22, 0.0), (1e-30, 0.0), (1e-30, 1.0), (0.0, 1.0)] {
            let y = Vec::from_iter(times.iter().map(|t| scale * (6.0 + 2.0 * t)));
            let x = line.call_host(&[start; 2], [&times, &y]).await?.x;
            let error = (x[(0, 0)] - 6.0 * scale)
                .abs()
                .max((x[(1, 0)] - 2.0 * scale).abs());
            assert!(error <= 1e-3 * scale + 1e-37, "{device}, {scale:e}: {x:?}");
        }
        // Noise about a level, whose slope is next to zero.
        let y = Vec::from_iter((0..20).map(|i| [4e-19, 2e-19, 2e-19, 4e-19][i % 4]));
        let level = line.call_host(&[0.0; 2], [&times, &y]).await?.x[(0, 0)];
        assert!((level - 3e-19).abs() < 1e-22, "{device}: {level:e}");
        // The rate's column is too small to square.
        let decay = Fit::compile(device, 2, data, |x, [t, y]| {
            t.cwise_map(|t| x.element(0, 0) * (-x.element(1, 0) * t).exp()) - y
        })
        .await?;
        let y = Vec::from_iter(times.iter().map(|t| 6e-30 * (-0.3 * t).exp()));
        let error = decay
            .call_host(&[1e-30, 0.1], [&times, &y])
            .await
            .unwrap_err();
        assert_eq!(
            error.fitted::<f32>().unwrap().stop,
            FitStop::Plateau,
            "{device}"
        );
    }
    Ok(())
}

/// Fits peaks of so many samples, of which the third has a NaN.
async fn peaks<T: Scalar<Real = T>>(samples: usize, count: usize, is_fused: bool) -> Result<()> {
    let time = |i: usize| 4.0 * i as f64 / samples as f64;
    let truth = |k: usize| [5.0 + k as f64, 1.5 + 0.02 * k as f64, 0.6];
    let sample = |k: usize, i: usize| {
        let [height, centre, width] = truth(k);
        real::<T>(if (k, i) == (2, 1) {
            f64::NAN
        } else {
            height * (-((time(i) - centre) / width).powi(2)).exp()
        })
    };
    for device in devices() {
        let times = DeviceMatrix::from_fn(device, samples, 1, |i, _| real::<T>(time(i)));
        let fit = Fit::compile(device, 3, Arg::<T>::matrix(samples, 1), |x, y| {
            let [height, centre, width] = [0, 1, 2].map(|i| x.element(i, 0));
            times.cwise_map(|t| height * (-((t - centre) / width).powi(2)).exp()) - y
        })
        .await?;
        assert_eq!(fit.is_fused(), is_fused, "{device}");
        let start = [4.0, 2.0, 1.0].map(real::<T>);
        let alone = (0..count)
            .map(|k| fit.call_host(&start, &Vec::from_iter((0..samples).map(|i| sample(k, i)))));
        let batch = Batch::from_fn(device, count, samples, 1, |k, i, _| sample(k, i));
        for results in [
            join_all(alone).await,
            fit.call_batch(&start, batch).await?.to_host().await?,
        ] {
            for (k, result) in results.into_iter().enumerate() {
                if k == 2 {
                    assert_eq!(failure(result), Some(ErrorKind::NotFinite));
                    continue;
                }
                // The width may have either sign.
                let found = Vec::from_iter(
                    result?
                        .x
                        .as_slice()
                        .iter()
                        .map(|&x| C64::from(wide(x).norm())),
                );
                assert_within(
                    &found,
                    &truth(k).map(C64::from),
                    1e4 * epsilon::<T>(),
                    &format!("{device}, peak {k}"),
                );
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn each_of_many_peaks_is_fitted_alone() -> Result<()> {
    peaks::<f32>(20, 41, true).await?;
    peaks::<f64>(20, 41, true).await
}

#[tokio::test]
async fn a_fit_that_is_too_large_to_fuse_gives_the_same() -> Result<()> {
    peaks::<f64>(30_000, 3, false).await
}
