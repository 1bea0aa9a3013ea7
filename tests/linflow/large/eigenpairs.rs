//! Eigenpairs of large matrices, against closed forms and dense decompositions.

use std::f64::consts::PI;

use futures::StreamExt;
use linflow::{
    Device, DeviceMatrix, Eigenpairs, Eigenproblem, ErrorKind, HostSparse, Preconditioner, Result,
    Scalar, SelfAdjointEigen, Side, SparseLlt, StopReason, rigid_body_modes,
};

use super::problems::*;
use crate::common::*;

for_every_scalar!(
    both_ends_with_repeated_values,
    a_singular_matrix_with_a_mass,
    tiny_problems
);

/// Checks the values, and by plain loops the residuals and that the vectors are orthonormal.
async fn check<T: Scalar>(
    (k, m): (&HostSparse<T>, Option<&HostSparse<T>>),
    pairs: &Eigenpairs<T>,
    expected: &[f64],
    case: &str,
) -> Result<()> {
    let (x, bound) = (
        pairs.vectors.to_host().await?,
        if epsilon::<T>() < 1e-8 { 1e-7 } else { 2e-3 },
    );
    let times = |a: Option<&HostSparse<T>>, j: usize| {
        let mut y = vec![C64::ZERO; x.nrows()];
        match a {
            Some(a) => a
                .triplets()
                .for_each(|(row, col, value)| y[row] += wide(value) * wide(x[(col, j)])),
            None => (0..y.len()).for_each(|i| y[i] = wide(x[(i, j)])),
        }
        y
    };
    let greatest = expected
        .iter()
        .fold(1e-300, |most: f64, value| most.max(value.abs()));
    assert_eq!(
        (pairs.values.len(), x.ncols()),
        (expected.len(), expected.len()),
        "{case}"
    );
    for (j, &value) in expected.iter().enumerate() {
        let (found, kx, mx) = (wide(pairs.values[j]).re, times(Some(k), j), times(m, j));
        assert!(
            (found - value).abs() <= bound * greatest,
            "{case}: {:?}, not {expected:?}",
            pairs.values
        );
        let norm =
            |y: &mut dyn Iterator<Item = C64>| y.fold(0.0, |norm: f64, y| norm.hypot(y.norm()));
        let residual = norm(&mut kx.iter().zip(&mx).map(|(k, m)| k - m * found))
            / norm(&mut mx.iter().copied());
        assert!(
            residual <= bound * greatest,
            "{case}: pair {j} has {residual:e}"
        );
        for other in 0..=j {
            let overlap: C64 = (0..x.nrows())
                .map(|i| wide(x[(i, other)]).conj() * mx[i])
                .sum();
            assert!(
                (overlap - f64::from(other == j)).norm() <= bound,
                "{case}: {j} and {other} have {overlap}"
            );
        }
    }
    Ok(())
}

/// The eigenvalues of the Laplacian of a square, from the lowest up.
fn spectrum(side: usize, is_held: bool) -> Vec<f64> {
    let one = |k: usize| {
        2.0 - 2.0
            * (PI * (k + usize::from(is_held)) as f64 / (side + usize::from(is_held)) as f64).cos()
    };
    let mut values = Vec::from_iter((0..side * side).map(|k| one(k / side) + one(k % side)));
    values.sort_by(f64::total_cmp);
    values
}

async fn both_ends_with_repeated_values<T: Scalar>() -> Result<()> {
    let (k, mut values) = (matrix::<T>(&laplacian(&[18, 18]), true), spectrum(18, true));
    for device in devices() {
        let problem = Eigenproblem::new(sparse(device, &k));
        let solving = problem.lowest(8);
        let (progress, pairs) = (solving.progress(), solving.await?);
        check(
            (&k, None),
            &pairs,
            &values[..8],
            &format!("{device}, lowest"),
        )
        .await?;
        assert_eq!(progress.count().await, pairs.iterations + 1);
        assert!(
            problem
                .with_guess(&pairs.vectors)
                .lowest(8)
                .await?
                .iterations
                <= pairs.iterations
        );
        values.reverse();
        check(
            (&k, None),
            &problem.highest(3).await?,
            &values[..3],
            &format!("{device}, highest"),
        )
        .await?;
        values.reverse();
    }
    Ok(())
}

async fn a_singular_matrix_with_a_mass<T: Scalar>() -> Result<()> {
    // Its pencil has the values of the plain one, times 1e6.
    let scale = |i: usize| 1.0 + (i % 3) as f64;
    let scaled = diffusion(&[18, 18], false, |_, _| 1e3)
        .into_iter()
        .map(|(i, j, x)| (i, j, x * scale(i) * scale(j)));
    let k = matrix::<T>(&scaled.collect(), false);
    let m = matrix::<T>(
        &(0..324).map(|i| (i, i, 1e-3 * scale(i).powi(2))).collect(),
        false,
    );
    let values = Vec::from_iter(spectrum(18, false)[..4].iter().map(|value| 1e6 * value));
    for device in devices() {
        let pairs = Eigenproblem::new(sparse(device, &k))
            .with_mass(sparse(device, &m))
            .lowest(4)
            .await?;
        check((&k, Some(&m)), &pairs, &values, &device.to_string()).await?;
    }
    Ok(())
}

async fn tiny_problems<T: Scalar>() -> Result<()> {
    for device in devices() {
        for (side, count) in [(1, 0), (1, 1), (2, 4), (5, 3), (9, 30)] {
            let k = matrix::<T>(&laplacian(&[side, side]), true);
            let pairs = Eigenproblem::new(sparse(device, &k)).lowest(count).await?;
            check(
                (&k, None),
                &pairs,
                &spectrum(side, true)[..count],
                &format!("{device}, {side}"),
            )
            .await?;
        }
    }
    Ok(())
}

async fn dense_values(device: &Device, k: &HostSparse<f64>, count: usize) -> Result<Vec<f64>> {
    let values = SelfAdjointEigen::compute_values(sparse(device, k).to_dense(), Side::Lower);
    Ok(values.to_host().await?.as_slice()[..count].to_vec())
}

#[tokio::test]
async fn hard_spectra() -> Result<()> {
    let well = (0..400).map(|i| {
        (
            i,
            i,
            if (i % 20 / 5, i / 100) == (1, 2) {
                -6.0
            } else {
                0.0
            },
        )
    });
    let indefinite = Vec::from_iter(laplacian(&[20, 20]).into_iter().chain(well));
    let adjacency = Vec::from_iter(laplacian(&[20, 20]).into_iter().filter(|(i, j, _)| i != j));
    let identity = Vec::from_iter((0..400).map(|i| (i, i, 1.0)));
    let two_values = Vec::from_iter((0..400).map(|i| (i, i, if i % 100 == 0 { 1.0 } else { 2.0 })));
    let tiny = Vec::from_iter(
        laplacian(&[20, 20])
            .into_iter()
            .map(|(i, j, x)| (i, j, 1e-200 * x)),
    );
    let zero = vec![(399, 399, 0.0)];
    for (case, triplets) in [indefinite, adjacency, identity, two_values, tiny, zero]
        .iter()
        .enumerate()
    {
        let k = matrix::<f64>(triplets, false);
        let values = dense_values(&Device::cpu(), &k, 6).await?;
        for device in devices() {
            let pairs = Eigenproblem::new(sparse(device, &k)).lowest(6).await?;
            check((&k, None), &pairs, &values, &format!("{device}, {case}")).await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_value_far_below_the_smooth_modes_is_found() -> Result<()> {
    let chain = |scale: f64, more: Triplets| {
        let chain = laplacian(&[300])
            .into_iter()
            .map(move |(i, j, x)| (i, j, scale * x));
        matrix::<f64>(&chain.chain(more).collect(), false)
    };
    let cases = [
        chain(1.0, vec![(150, 150, -100.0)]),
        chain(1e-6, vec![(300, 300, -1e3)]),
        chain(1e-9, vec![(300, 300, 0.0)]),
        chain(1.0, (100..110).map(|i| (i, i, -1.0)).collect()),
        chain(1.0, vec![(100, 200, 10.0), (200, 100, 10.0)]),
        chain(1.0, (0..300).map(|i| (i, i, -2.0)).collect()),
    ];
    let values = dense_values(&Device::cpu(), &cases[0], 2).await?;
    for device in devices() {
        let pairs = Eigenproblem::new(sparse(device, &cases[0]))
            .lowest(2)
            .await?;
        assert!(
            (pairs.values[1] / values[1] - 1.0).abs() < 1e-8 && pairs.iterations < 50,
            "{device}: {pairs:?}"
        );
    }
    for (case, k) in cases.iter().enumerate() {
        let value = dense_values(&Device::cpu(), k, 1).await?[0];
        for device in devices() {
            for preconditioner in [Preconditioner::multigrid(), Preconditioner::ic()] {
                let problem =
                    Eigenproblem::new(sparse(device, k)).with_preconditioner(preconditioner);
                let pairs = problem.lowest(1).await?;
                assert!(
                    (pairs.values[0] - value).abs() <= 1e-9 * value.abs() + 1e-20,
                    "{device}, {case}: {pairs:?}, not {value}"
                );
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_heavy_value_in_view_does_not_excuse_the_others() -> Result<()> {
    let full = |n: usize| {
        (0..n * n).map(move |k| (k / n, k % n, 1.0 / (1 + (k / n).abs_diff(k % n)) as f64))
    };
    let values = dense_values(&Device::cpu(), &matrix(&full(7).collect(), false), 6).await?;
    for penalty in [1e18, 1e30] {
        let k = matrix::<f64>(&full(8).chain([(0, 0, penalty)]).collect(), false);
        for device in devices() {
            let pairs = Eigenproblem::new(sparse(device, &k)).lowest(6).await?;
            assert!(
                pairs
                    .values
                    .iter()
                    .zip(&values)
                    .all(|(x, y)| (x / y - 1.0).abs() < 1e-10),
                "{device}: {pairs:?}"
            );
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_free_body_has_six_modes_of_zero_and_a_penalty_holds_it() -> Result<()> {
    let (triplets, nodes) = elasticity([8, 3, 2]);
    let free = matrix::<f64>(&triplets, false);
    let penalized = matrix::<f64>(
        &triplets
            .iter()
            .copied()
            .chain((0..36).map(|i| (i, i, 1e30)))
            .collect(),
        false,
    );
    let rest = triplets
        .iter()
        .filter(|(i, j, _)| *i.min(j) >= 36)
        .map(|&(i, j, x)| (i - 36, j - 36, x));
    let values = [
        dense_values(&Device::cpu(), &free, 9).await?,
        dense_values(&Device::cpu(), &matrix(&rest.collect(), false), 3).await?,
    ];
    for device in devices() {
        let modes = Some(rigid_body_modes(DeviceMatrix::from_rows(device, &nodes)).into_inner());
        let multigrid = Preconditioner::Multigrid { block: 3, modes };
        let pairs = Eigenproblem::new(sparse(device, &free))
            .with_preconditioner(multigrid.clone())
            .lowest(9)
            .await?;
        check((&free, None), &pairs, &values[0], &device.to_string()).await?;
        assert!(pairs.iterations < 60, "{device}: {pairs:?}");
        let pairs = Eigenproblem::new(sparse(device, &penalized))
            .with_preconditioner(multigrid)
            .lowest(3)
            .await?;
        assert!(
            pairs
                .values
                .iter()
                .zip(&values[1])
                .all(|(x, y)| (x / y - 1.0).abs() < 1e-8),
            "{device}: {pairs:?}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_guess_does_not_hide_a_lower_mode() -> Result<()> {
    let [before, after] = [1.1, 0.9].map(|along| {
        matrix::<f64>(
            &diffusion(&[16, 16], true, |axis, _| [along, 1.0][axis]),
            false,
        )
    });
    let values = dense_values(&Device::cpu(), &after, 2).await?;
    for device in devices() {
        let guess = Eigenproblem::new(sparse(device, &before))
            .lowest(2)
            .await?
            .vectors;
        let pairs = Eigenproblem::new(sparse(device, &after))
            .with_guess(guess)
            .lowest(2)
            .await?;
        check((&after, None), &pairs, &values, &device.to_string()).await?;
    }
    Ok(())
}

#[tokio::test]
async fn many_zeros_are_found_and_values_that_rounding_hides_are_refused() -> Result<()> {
    let path = |k: usize| {
        diffusion(&[40], false, move |_, place| {
            0.1 + ((7 * place[0] + k) % 10) as f64 / 9.0
        })
    };
    let paths = (0..12).flat_map(|k| {
        path(k)
            .into_iter()
            .map(move |(i, j, x)| (40 * k + i, 40 * k + j, x))
    });
    let (paths, line) = (matrix::<f64>(&paths.collect(), false), laplacian(&[1000]));
    let isolated = matrix::<f32>(
        &laplacian(&[20, 20])
            .into_iter()
            .chain([(405, 405, 0.0)])
            .collect(),
        false,
    );
    for device in devices() {
        let pairs = Eigenproblem::new(sparse(device, &paths)).lowest(2).await?;
        assert!(
            pairs.values.iter().all(|value| value.abs() < 1e-14),
            "{device}: {pairs:?}"
        );
        let values = Eigenproblem::new(sparse(device, &isolated))
            .lowest(7)
            .await?
            .values;
        assert!(
            values[5].abs() < 1e-6
                && (f64::from(values[6]) / spectrum(20, true)[0] - 1.0).abs() < 1e-4,
            "{device}: {values:?}"
        );
        // The square's lowest value is 1e-10, and its highest 16.
        let line = sparse(device, &matrix::<f32>(&line, false));
        assert_eq!(
            failure(Eigenproblem::new((&line * &line).await?).lowest(3).await),
            Some(ErrorKind::NoConvergence)
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_small_problem_may_have_penalties() -> Result<()> {
    let free = diffusion(&[7, 7], false, |_, _| 1.0);
    let rest = free
        .iter()
        .filter(|(i, j, _)| *i.min(j) >= 7)
        .map(|&(i, j, x)| (i - 7, j - 7, x));
    let values = dense_values(&Device::cpu(), &matrix(&rest.collect(), false), 5).await?;
    let k = matrix::<f64>(
        &free
            .into_iter()
            .chain((0..7).map(|i| (i, i, 1e20)))
            .collect(),
        false,
    );
    for device in devices() {
        check(
            (&k, None),
            &Eigenproblem::new(sparse(device, &k)).lowest(5).await?,
            &values,
            &device.to_string(),
        )
        .await?;
    }
    Ok(())
}

#[tokio::test]
async fn faults_are_named_and_what_was_reached_is_kept() -> Result<()> {
    for device in devices() {
        let of = |triplets: Triplets| sparse(device, &matrix::<f64>(&triplets, false));
        let problem = Eigenproblem::new(of(laplacian(&[20, 20])));
        let error = problem.with_max_iterations(1).lowest(2).await.unwrap_err();
        let best = error.eigenpairs::<f64>().unwrap();
        assert_eq!(
            (error.kind(), best.stop, best.values.len()),
            (ErrorKind::NoConvergence, StopReason::IterationLimit, 2)
        );
        assert_eq!(
            failure(problem.with_tolerance(0.0).lowest(2).await),
            Some(ErrorKind::NoConvergence)
        );
        assert_eq!(
            failure(problem.with_tolerance(f64::NAN).lowest(2).await),
            Some(ErrorKind::InvalidInput)
        );
        assert_eq!(
            failure(problem.lowest(401).await),
            Some(ErrorKind::InvalidInput)
        );
        assert_eq!(
            failure(problem.with_guess(ones(device, 3)).lowest(1).await),
            Some(ErrorKind::Shape)
        );
        assert_eq!(
            failure(problem.with_mass(of(laplacian(&[3]))).lowest(1).await),
            Some(ErrorKind::Shape)
        );
        let indefinite = laplacian(&[20, 20])
            .into_iter()
            .chain((0..400).map(|i| (i, i, -0.1)));
        assert_eq!(
            failure(problem.with_mass(of(indefinite.collect())).lowest(1).await),
            Some(ErrorKind::NotPositiveDefinite { pivot: 0 })
        );
        let guess = DeviceMatrix::filled(device, 400, 1, f64::NAN);
        assert!(
            problem
                .with_guess(guess)
                .lowest(1)
                .await
                .unwrap_err()
                .message()
                .contains("guess")
        );
        let odd = Preconditioner::Chebyshev { degree: 0 };
        assert_eq!(
            failure(problem.with_preconditioner(odd).lowest(1).await),
            Some(ErrorKind::InvalidInput)
        );
        let massless = problem.with_mass(of((1..400).map(|i| (i, i, 1.0)).collect()));
        assert_eq!(
            failure(massless.lowest(1).await),
            Some(ErrorKind::NotPositiveDefinite { pivot: 0 })
        );
        assert_eq!(
            failure(Eigenproblem::new(of(convection(20, 1.0))).lowest(1).await),
            Some(ErrorKind::InvalidInput)
        );
        assert_eq!(
            failure(
                Eigenproblem::new(of(vec![(0, 0, f64::NAN)]))
                    .lowest(1)
                    .await
            ),
            Some(ErrorKind::NotFinite)
        );
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs the data folder that LINFLOW_DATA names"]
async fn public_matrices_have_the_values_of_a_dense_decomposition() -> Result<()> {
    for name in ["1138_bus.mtx", "nos7.mtx", "gr_30_30.mtx"] {
        let k = public(name);
        let values = dense_values(&Device::cpu(), &k, 5).await?;
        for device in devices() {
            let (problem, factors) = (
                Eigenproblem::new(sparse(device, &k)),
                SparseLlt::compute(sparse(device, &k), Side::Lower),
            );
            for problem in [problem.with_preconditioner(factors.await?.into()), problem] {
                let pairs = problem.lowest(5).await?;
                assert!(
                    pairs
                        .values
                        .iter()
                        .zip(&values)
                        .all(|(x, y)| (x / y - 1.0).abs() < 1e-6),
                    "{device}, {name}: {pairs:?}"
                );
            }
        }
    }
    Ok(())
}
