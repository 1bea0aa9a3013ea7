//! Every method with the larger preconditioners, and the solvers' options.

use fastrand::Rng;
use futures::StreamExt;
use linflow::{
    DeviceMatrix, ErrorKind, HostSparse, Iterative, Method, Preconditioner, Qr, Result, Scalar,
    Side, SparseLlt, StopReason,
};

use super::problems::*;
use crate::common::*;
use crate::iterative::residual;

for_every_scalar!(
    every_method_gains_by_every_preconditioner,
    rows_of_any_mix_of_lengths_are_multiplied,
    minres_solves_indefinite_systems,
    columns_are_solved_each_alone
);

const GMRES: Method = Method::Gmres { restart: 30 };

async fn every_method_gains_by_every_preconditioner<T: Scalar>() -> Result<()> {
    let a = matrix::<T>(&laplacian(&[18, 18]), false);
    for device in devices() {
        for method in [
            Method::Cg,
            Method::Minres,
            Method::BiCgStab,
            GMRES,
            Method::Lsqr,
        ] {
            let plain = iterations(device, &a, method, Preconditioner::Jacobi).await?;
            for preconditioner in [
                Preconditioner::ilu(),
                Preconditioner::Chebyshev { degree: 4 },
                Preconditioner::multigrid(),
            ] {
                let case = format!("{device}, {method:?}, {preconditioner:?}");
                let found = iterations(device, &a, method, preconditioner).await?;
                assert!(found < plain, "{case}: {found} and {plain}");
            }
        }
    }
    Ok(())
}

/// On a GPU, some of these rows take a lane, some a warp, and some a block.
async fn rows_of_any_mix_of_lengths_are_multiplied<T: Scalar>() -> Result<()> {
    let mut rng = Rng::with_seed(4);
    for (n, lengths) in [
        (500, [9, 32, 33, 200]),
        (6000, [12, 70, 1024, 1025]),
        (90_000, [20, 300, 1500, 9000]),
    ] {
        let mut triplets = Vec::from_iter((0..n).map(|i| (i, i, 2.0)));
        for (k, i) in (0..n).rev().step_by(n / 23).enumerate() {
            let (length, first) = (lengths[k % 4], rng.usize(..n));
            let entry = |j| (i, (first + j) % n, rng.f64() / length as f64);
            triplets.extend((1..length).map(entry));
        }
        let a = matrix::<T>(&triplets, false);
        for device in devices() {
            let count = iterations(device, &a, GMRES, Preconditioner::Jacobi).await?;
            assert!(count < 20, "{device}, n = {n}: {count}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_system_for_many_blocks_is_solved_by_every_method_and_in_few_commands() -> Result<()> {
    let (a, b) = (matrix::<f64>(&convection(45, 1.0), false), rhs::<f64>(2025));
    for device in own_devices().await? {
        for method in [
            Method::BiCgStab,
            Method::Gmres { restart: 150 },
            Method::Lsqr,
        ] {
            let solver = Iterative::compute(
                method,
                sparse(&device, &a),
                Preconditioner::BlockJacobi { order: 2 },
            )
            .await?;
            let before = device.stats().commands;
            let solving = solver.solve(upload(&device, &b));
            let (progress, solution) = (solving.progress(), solving.await?);
            let commands = (device.stats().commands - before) as usize;
            assert!(
                residual(&a, &solution.x, &b).await? < 2e-8,
                "{device}, {method:?}"
            );
            assert!(
                commands < 60 + solution.iterations,
                "{device}, {method:?}: {commands} for {solution:?}"
            );
            let steps = progress.collect::<Vec<_>>().await;
            assert!(steps.is_sorted_by(|x, y| y.iterations - x.iterations <= 1));
        }
    }
    Ok(())
}

async fn minres_solves_indefinite_systems<T: Scalar>() -> Result<()> {
    let shifted = Vec::from_iter(
        laplacian(&[10, 10])
            .into_iter()
            .chain((0..100).map(|i| (i, i, -0.5))),
    );
    let constraints = (0..10).flat_map(|k| [(100 + k, 9 * k, 1.0), (9 * k, 100 + k, 1.0)]);
    let saddle = Vec::from_iter(laplacian(&[10, 10]).into_iter().chain(constraints));
    let signs = Vec::from_iter((0..50).map(|i| (i, i, if i % 2 == 0 { 2.0 } else { -3.0 })));
    for device in devices() {
        for (triplets, most) in [(&shifted, 150), (&saddle, 150), (&signs, 3)] {
            for preconditioner in [Preconditioner::None, Preconditioner::Jacobi] {
                let found = iterations(
                    device,
                    &matrix::<T>(triplets, true),
                    Method::Minres,
                    preconditioner,
                )
                .await?;
                assert!(found <= most, "{device}: {found}");
            }
        }
        for sign in [1.0, -1.0] {
            let waves = laplacian(&[20, 20])
                .into_iter()
                .chain((0..400).map(|i| (i, i, -0.2)));
            let a = matrix::<T>(&waves.map(|(i, j, x)| (i, j, sign * x)).collect(), true);
            let found = iterations(device, &a, Method::Minres, Preconditioner::multigrid()).await?;
            assert!(found <= 40, "{device}: {found}");
        }
        let (a, b) = (
            sparse(device, &matrix::<T>(&signs, true)),
            ones::<T>(device, 50),
        );
        let error = Iterative::compute(Method::Minres, a, Preconditioner::BlockJacobi { order: 2 })
            .solve(b)
            .await
            .unwrap_err();
        assert!(
            error.kind() == ErrorKind::Breakdown && error.message().contains("not definite"),
            "{error}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn minres_takes_any_scale_and_fails_where_there_is_no_solution() -> Result<()> {
    for device in devices() {
        for scale in [1e-200, -1e200] {
            let scaled = Vec::from_iter(
                laplacian(&[8, 8])
                    .into_iter()
                    .map(|(i, j, x)| (i, j, scale * x)),
            );
            for preconditioner in [
                Preconditioner::None,
                Preconditioner::Jacobi,
                Preconditioner::ic(),
            ] {
                assert!(
                    iterations(
                        device,
                        &matrix::<f64>(&scaled, false),
                        Method::Minres,
                        preconditioner
                    )
                    .await?
                        < 40
                );
            }
        }
        let singular = sparse(
            device,
            &matrix::<f64>(&diffusion(&[30], false, |_, _| 1.0), false),
        );
        let error = Iterative::compute(Method::Minres, singular, Preconditioner::None)
            .solve(upload(device, &rhs(30)))
            .await
            .unwrap_err();
        assert!(error.solution::<f64>().unwrap().residual <= 1.0, "{error}");
    }
    Ok(())
}

async fn columns_are_solved_each_alone<T: Scalar>() -> Result<()> {
    let a = matrix::<T>(&convection(8, 1.0), true);
    let mut b = random::<T>(64, 5, &mut Rng::with_seed(2));
    (0..64).for_each(|i| b[(i, 2)] = T::ZERO);
    for device in devices() {
        let (solver, on_device) = (
            Iterative::compute(GMRES, sparse(device, &a), Preconditioner::ilu()),
            laid_out(device, &b, 1),
        );
        let all = solver.solve(&on_device).await?;
        let mut iterations = 0;
        for j in 0..5 {
            let one = solver.solve(on_device.col(j)).await?;
            assert_eq!(one.x.to_host().await?, all.x.col(j).to_host().await?);
            iterations += one.iterations;
        }
        assert_eq!(all.iterations, iterations);
        assert_eq!(solver.solve_from(&on_device, &all.x).await?.iterations, 0);
        assert_eq!(
            solver.solve(on_device.block(0, 0, 64, 0)).await?.x.shape(),
            (64, 0)
        );
        assert_eq!(
            failure(solver.solve_from(&on_device, all.x.col(0)).await),
            Some(ErrorKind::Shape)
        );
        let error = solver
            .with_max_iterations(1)
            .solve(on_device.block(0, 2, 64, 3))
            .await
            .unwrap_err();
        let best = error.solution::<T>().unwrap();
        assert!(error.message().starts_with("column 1: "), "{error}");
        assert_eq!(
            (best.x.shape(), best.iterations, best.stop),
            ((64, 3), 2, StopReason::IterationLimit)
        );
    }
    Ok(())
}

#[tokio::test]
async fn an_absolute_tolerance_ends_a_solve_sooner() -> Result<()> {
    for device in devices() {
        let (a, b) = (
            sparse(device, &matrix::<f64>(&laplacian(&[20, 20]), false)),
            ones::<f64>(device, 400),
        );
        for method in [Method::Cg, GMRES, Method::Lsqr] {
            let solver = Iterative::compute(method, &a, Preconditioner::Jacobi);
            let (loose, tight) = (
                solver.with_absolute_tolerance(0.02).solve(&b).await?,
                solver.solve(&b).await?,
            );
            assert!(
                (&b - &a * &loose.x).norm().await? <= 0.02 && loose.iterations < tight.iterations,
                "{device}, {method:?}"
            );
            assert_eq!(
                solver
                    .with_absolute_tolerance(21.0)
                    .solve(&b)
                    .await?
                    .iterations,
                0
            );
            assert_eq!(
                failure(solver.with_absolute_tolerance(-1.0).solve(&b).await),
                Some(ErrorKind::InvalidInput)
            );
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_solver_or_its_parts_precondition_another() -> Result<()> {
    let a = matrix::<f64>(&laplacian(&[24, 24]), false);
    for device in devices() {
        let inner = Iterative::compute(Method::Cg, sparse(device, &a), Preconditioner::Jacobi)
            .with_max_iterations(8);
        for method in [GMRES, Method::Cg, Method::BiCgStab] {
            let found = iterations(device, &a, method, inner.as_preconditioner()).await?;
            assert!(found < 25, "{device}, {method:?}: {found}");
        }
        let refused = Iterative::compute(
            Method::Minres,
            sparse(device, &a),
            inner.as_preconditioner(),
        )
        .await;
        assert_eq!(failure(refused), Some(ErrorKind::InvalidInput));
        let small = Iterative::compute(
            GMRES,
            sparse(device, &matrix(&laplacian(&[3]), false)),
            inner.preconditioner(),
        );
        assert_eq!(failure(small.await), Some(ErrorKind::Shape));
        let factors = SparseLlt::compute(sparse(device, &a), Side::Lower).await?;
        assert_eq!(iterations(device, &a, Method::Cg, factors.into()).await?, 1);
        // A matrix that is known only by its products, with the multigrid of a sparse one.
        let multigrid =
            Iterative::compute(Method::Cg, sparse(device, &a), Preconditioner::multigrid())
                .preconditioner();
        let free = Iterative::from_operator(device, Method::Minres, sparse(device, &a), multigrid);
        assert!(free.solve(ones(device, 576)).await?.iterations < 20);
    }
    Ok(())
}

#[tokio::test]
async fn least_squares_takes_a_factorization_of_the_normal_equations() -> Result<()> {
    let mut rng = Rng::with_seed(3);
    let entries = Vec::from_iter(
        (0..600)
            .map(|k| (k / 4, if k < 40 { k } else { rng.usize(..40) }))
            .map(|(i, j)| (i, j, (i % 5 + 1) as f64 * 3_f64.powi(j as i32 % 9))),
    );
    let (a, b) = (
        HostSparse::from_triplets(150, 40, &entries)?,
        random::<f64>(150, 1, &mut rng),
    );
    for device in devices() {
        let (a, b): (_, DeviceMatrix<f64>) = (sparse(device, &a), upload(device, &b).into());
        let exact = Qr::compute(a.to_dense()).solve(&b);
        let first = Iterative::compute(Method::Lsqr, &a, Preconditioner::Ic { fill: 40 });
        for solver in [
            Iterative::compute(Method::Lsqr, &a, first.preconditioner()),
            first,
        ] {
            let solution = solver.solve(&b).await?;
            assert!(
                solution.iterations <= 4 && (&solution.x - &exact).norm().await? < 1e-10,
                "{device}: {solution:?}"
            );
        }
    }
    Ok(())
}
