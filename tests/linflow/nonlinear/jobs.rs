//! Whole jobs, against plain code: three examples, Kabsch's alignment and a Gaussian process.

#[allow(dead_code, reason = "its `main` is not called")]
#[path = "../../../examples/ekf.rs"]
mod ekf;
#[allow(dead_code, reason = "its `main` is not called")]
#[path = "../../../examples/ilqr/main.rs"]
mod ilqr;
#[allow(dead_code, reason = "its `main` is not called")]
#[path = "../../../examples/peaks.rs"]
mod peaks;

use fastrand::Rng;
use linflow::{Arg, Batch, DeviceMatrix, Executor, Llt, Lu, Program, Result, Side, Svd, jacobian};
use nalgebra_0_35::{DMatrix, DVector, Matrix3, Rotation3, SMatrix, Vector3};

use crate::common::*;

#[tokio::test]
async fn an_extended_kalman_filter_gates_its_readings() -> Result<()> {
    let targets = ekf::targets(200);
    let spreads = targets.iter().map(|target| ekf::plain(target).1[(0, 0)]);
    assert_eq!(spreads.filter(|&spread| spread > 1.0).count(), 20);
    for device in devices() {
        let results = ekf::compile(device)
            .await?
            .call_batch(ekf::upload(device, &targets))
            .await?;
        assert!(ekf::deviation(&results, &targets).await? < 1e-9, "{device}");
    }
    Ok(())
}

#[tokio::test]
async fn ilqr_finds_the_plain_planner_s_costs() -> Result<()> {
    for device in devices() {
        let planner = ilqr::planner::compile(device).await?;
        assert_ne!(planner.executor(), Executor::Replay, "{}", planner.reason());
        let (inputs, costs) = planner.call_batch(ilqr::starts(device, 5)).await?;
        assert!(ilqr::deviation(&costs).await? < 1e-9, "{device}");
        assert_eq!(inputs.to_matrix(1).max_abs().await?, ilqr::model::LIMIT);
    }
    Ok(())
}

#[tokio::test]
async fn peaks_are_found_as_well_as_by_a_plain_loop() -> Result<()> {
    let all = Vec::from_iter((0..200).map(peaks::peak));
    let plain = peaks::mean_error(
        &Vec::from_iter(all.iter().map(|peak| peaks::fit_plainly(peak)[1])),
        &all,
    );
    for device in devices() {
        let [starts, samples] = peaks::upload(device, &all);
        let fits = peaks::compile(device)
            .await?
            .call_batch(starts, samples)
            .await?;
        assert!(fits.to_host().await?.iter().all(Result::is_ok), "{device}");
        assert!(
            peaks::error_of(&fits, &all).await? < 1.01 * plain,
            "{device}"
        );
    }
    Ok(())
}

/// Flat clouds are among them, for which the best orthogonal matrix may be a reflection.
#[tokio::test]
async fn kabsch_s_alignment_recovers_each_motion() -> Result<()> {
    let mut rng = Rng::with_seed(4);
    let mut vector = || Vector3::from_fn(|_, _| 4.0 * rng.f64() - 2.0);
    let motions = Vec::from_iter((0..12).map(|_| (*Rotation3::new(vector()).matrix(), vector())));
    let flatten = |k: usize| Matrix3::from_diagonal(&Vector3::new(1.0, 1.0, (k % 2) as f64));
    let clouds = Vec::from_iter(
        (0..12)
            .map(|k| flatten(k) * SMatrix::<f64, 3, 7>::from_columns(&[(); 7].map(|()| vector()))),
    );
    for device in devices() {
        let align = Program::compile(device, [Arg::<f64>::matrix(3, 7); 2], |[from, to]| {
            let centred = |cloud: &DeviceMatrix<f64>| {
                cloud.cwise_zip([cloud.row_means()], |x, [mean]| x - mean)
            };
            let svd = Svd::compute(centred(&to) * centred(&from).transpose());
            let (mut u, sign) = (
                svd.u().clone(),
                Lu::compute(svd.u() * svd.v()).determinant().signum(),
            );
            u.col_mut(2).assign(svd.u().col(2) * sign);
            let rotation = u * svd.v().transpose();
            (to.row_means() - &rotation * from.row_means(), rotation)
        })
        .await?;
        let from = Batch::from_fn(device, 12, 3, 7, |k, i, j| clouds[k][(i, j)]);
        let to = Batch::from_fn(device, 12, 3, 7, |k, i, j| {
            (motions[k].0 * clouds[k].column(j) + motions[k].1)[i]
        });
        let (shifts, rotations) = align.call_batch([from, to]).await?;
        let (shifts, rotations) = (shifts.to_host().await?, rotations.to_host().await?);
        for (k, (rotation, shift)) in motions.iter().enumerate() {
            let error = (Matrix3::from_column_slice(rotations.get(k)?) - rotation).norm()
                + (Vector3::from_column_slice(shifts.get(k)?) - shift).norm();
            assert!(error < 1e-12, "{device}, {k}: {error}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_gaussian_process_has_its_likelihood_and_gradient() -> Result<()> {
    const SETTINGS: [f64; 3] = [1.3, 0.7, 0.05];
    for n in [12, 90] {
        let t = DVector::from_fn(n, |i, _| 0.3 * i as f64);
        let y = t.map(f64::sin);
        // Twice the negative logarithm of the likelihood, without its constant.
        let plain = |[height, length, noise]: [f64; 3]| {
            let k = DMatrix::from_fn(n, n, |i, j| {
                height * (-((t[i] - t[j]) / length).powi(2) / 2.0).exp() + noise * f64::from(i == j)
            });
            let factor = k.cholesky().unwrap();
            y.dot(&factor.solve(&y)) + factor.ln_determinant()
        };
        let shifted = |k: usize, step: f64| {
            plain(std::array::from_fn(|i| {
                SETTINGS[i] + step * f64::from(i == k)
            }))
        };
        for device in devices() {
            let [t, y] =
                [&t, &y].map(|column| DeviceMatrix::from_slice(device, n, 1, column.as_slice()));
            let likelihood = Program::compile(device, Arg::<f64>::matrix(3, 1), |settings| {
                jacobian(settings, |settings| {
                    let [height, length, noise] = [0, 1, 2].map(|i| settings.element(i, 0));
                    let mut k = t.cwise_zip([t.transpose()], |s, [t]| {
                        height * (((s - t) / length).powi(2) * -0.5).exp()
                    });
                    k.diagonal_mut().add_scalar(noise);
                    let factor = Llt::compute(k, Side::Lower);
                    y.dot(factor.solve(&y)) + factor.log_determinant()
                })
            })
            .await?;
            let (value, gradient) = likelihood.call_host(&SETTINGS).await?;
            assert!((value - plain(SETTINGS)).abs() < 1e-10, "{device}, {n}");
            for k in 0..3 {
                let slope = (shifted(k, 1e-6) - shifted(k, -1e-6)) / 2e-6;
                assert!(
                    (gradient[(0, k)] / slope - 1.0).abs() < 1e-6,
                    "{device}, {n}, {k}"
                );
            }
        }
    }
    Ok(())
}
