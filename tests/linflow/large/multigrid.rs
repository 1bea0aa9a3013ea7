//! Multigrid, judged by its iterations.

use futures::StreamExt;
use linflow::{
    Device, DeviceMatrix, Dirichlet, ErrorKind, HostSparse, Iterative, Method, Preconditioner,
    Result, Scalar, rigid_body_modes,
};

use super::problems::*;
use crate::common::*;
use crate::iterative::residual;

for_every_scalar!(
    a_laplacian_takes_few_iterations,
    rigid_body_modes_suit_elasticity
);

async fn count<T: Scalar>(device: &Device, triplets: &Triplets) -> Result<usize> {
    iterations(
        device,
        &matrix::<T>(triplets, false),
        Method::Cg,
        Preconditioner::multigrid(),
    )
    .await
}

async fn a_laplacian_takes_few_iterations<T: Scalar>() -> Result<()> {
    for device in devices() {
        for sides in [&[1][..], &[200], &[40, 40], &[12, 13, 14]] {
            let found = count::<T>(device, &laplacian(sides)).await?;
            assert!(found <= 20, "{device}, {sides:?}: {found}");
        }
        // Its near-null vector turns from one unknown to the next.
        let a = matrix::<T>(&laplacian(&[30, 30]), true);
        let turned = DeviceMatrix::from_fn(device, 900, 1, |i, _| {
            match T::from_re_im(0.0, 1.0) == T::ZERO {
                true => real(1e-3),
                false => T::from_re_im((0.3 * i as f64).cos(), (0.3 * i as f64).sin()),
            }
        });
        let modes = Some(turned.into_inner());
        let found = iterations(
            device,
            &a,
            Method::Cg,
            Preconditioner::Multigrid { block: 1, modes },
        )
        .await?;
        assert!(found <= 25, "{device}: {found}");
    }
    Ok(())
}

#[tokio::test]
async fn iterations_hardly_grow_with_the_size_or_the_coefficients() -> Result<()> {
    let checkers = |_, place: &[usize]| {
        if (place[0] / 10 + place[1] / 10).is_multiple_of(2) {
            1e6
        } else {
            1.0
        }
    };
    let negated = Vec::from_iter(
        laplacian(&[50, 50])
            .into_iter()
            .map(|(i, j, x)| (i, j, -1e-120 * x)),
    );
    let cases = [
        laplacian(&[200, 200]),
        laplacian(&[30, 30, 30]),
        diffusion(&[80, 80], true, |axis, _| [1.0, 1e-3][axis]),
        diffusion(&[16, 16, 16], true, |axis, _| [1.0, 1e-2, 1.0][axis]),
        diffusion(&[80, 80], true, checkers),
        negated,
    ];
    for (case, triplets) in cases.iter().enumerate() {
        let mut counts = Vec::new();
        for device in devices() {
            counts.push(count::<f64>(device, triplets).await?);
        }
        assert!(
            counts
                .iter()
                .all(|&count| count < 25 && count.abs_diff(counts[0]) <= 1),
            "{case}: {counts:?}"
        );
    }
    Ok(())
}

async fn rigid_body_modes_suit_elasticity<T: Scalar>() -> Result<()> {
    let (triplets, nodes) = elasticity([14, 4, 4]);
    let (a, held) = (matrix::<T>(&triplets, false), Vec::from_iter(0..3 * 25));
    for device in devices() {
        let modes = rigid_body_modes(DeviceMatrix::from_fn(device, nodes.len(), 3, |i, j| {
            real::<T>(nodes[i][j] + 100.0)
        }));
        let forces = (sparse(device, &a) * &modes).max_abs().await? / modes.max_abs().await?;
        assert!(
            wide(forces).re < 20.0 * epsilon::<T>(),
            "{device}: {forces}"
        );
        let a = Dirichlet::new(device, a.nrows(), &held)?
            .matrix(sparse(device, &a))
            .await?
            .to_host()
            .await?;
        let with = |modes| {
            iterations(
                device,
                &a,
                Method::Cg,
                Preconditioner::Multigrid { block: 3, modes },
            )
        };
        let (rigid, plain) = (with(Some(modes.into_inner())).await?, with(None).await?);
        assert!(rigid < 30 && rigid < plain, "{device}: {rigid} and {plain}");
    }
    Ok(())
}

#[tokio::test]
async fn boundary_rows_and_unconnected_unknowns_do_no_harm() -> Result<()> {
    let (side, n) = (40, 1600);
    let free = diffusion(&[side, side], false, |_, _| 1e9);
    let penalized = |weight: f64| {
        Vec::from_iter(
            free.iter()
                .copied()
                .chain((0..side).map(|i| (i, i, weight))),
        )
    };
    let unit_rows = Vec::from_iter(
        free.iter()
            .copied()
            .filter(|entry| entry.0 >= side)
            .chain((0..side).map(|i| (i, i, 1.0))),
    );
    let unconnected = Vec::from_iter(
        laplacian(&[side, side])
            .into_iter()
            .chain((n..3 * n).map(|i| (i, i, i as f64))),
    );
    let hub = (0..n).flat_map(|i| [(i, n, -0.1), (n, i, -0.1), (i, i, 0.1), (n, n, 0.1)]);
    let with_hub = Vec::from_iter(laplacian(&[side, side]).into_iter().chain(hub));
    let diagonal = Vec::from_iter((0..n).map(|i| (i, i, 1.0 + i as f64)));
    for device in devices() {
        for (case, triplets) in [
            penalized(1e30),
            penalized(1e14),
            unconnected.clone(),
            with_hub.clone(),
            diagonal.clone(),
        ]
        .iter()
        .enumerate()
        {
            let found = count::<f64>(device, triplets).await?;
            assert!(found < 30, "{device}, {case}: {found}");
        }
        let (a, b) = (
            matrix::<f64>(&unit_rows, false),
            from_fn(n, 1, |i, _| if i < side { 1.0 } else { 1e9 }),
        );
        for method in [Method::Gmres { restart: 40 }, Method::BiCgStab] {
            let solution =
                Iterative::compute(method, sparse(device, &a), Preconditioner::multigrid())
                    .solve(upload(device, &b))
                    .await?;
            assert!(
                solution.iterations < 40 && residual(&a, &solution.x, &b).await? < 1e-8,
                "{device}: {solution:?}"
            );
            assert!((solution.x.element(3, 0).await? - 1.0).abs() < 1e-6);
        }
        // A singular matrix, with a right-hand side in its range.
        let (a, b) = (
            matrix::<f64>(&free, false),
            from_fn(n, 1, |i, _| if i < n / 2 { 1.0 } else { -1.0 }),
        );
        let solution =
            Iterative::compute(Method::Cg, sparse(device, &a), Preconditioner::multigrid())
                .solve(upload(device, &b))
                .await?;
        assert!(
            solution.iterations < 25 && residual(&a, &solution.x, &b).await? < 1e-8,
            "{device}: {solution:?}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_refresh_keeps_the_levels_and_takes_new_values() -> Result<()> {
    let first = matrix::<f64>(&laplacian(&[50, 50]), false);
    let second = matrix::<f64>(
        &diffusion(&[50, 50], true, |_, place| 1.0 + place[0] as f64),
        false,
    );
    let mut all_levels = Vec::new();
    for device in own_devices().await? {
        let (a, b) = (sparse(&device, &first), rhs::<f64>(2500));
        let commands = || device.stats().commands;
        let start = commands();
        let cg = Iterative::compute(Method::Cg, &a, Preconditioner::multigrid())
            .await?
            .with_tolerance(1e-11);
        let (whole, levels) = (
            commands() - start,
            cg.setup_progress().collect::<Vec<_>>().await,
        );
        assert!(
            levels.len() > 1
                && levels[0].unknowns == 2500
                && levels.is_sorted_by(|x, y| x.unknowns > 3 * y.unknowns)
        );
        let values = DeviceMatrix::from_slice(&device, second.nnz(), 1, second.values());
        let start = commands();
        let again = cg.refresh(a.with_sorted_values(values)).await?;
        assert!(2 * (commands() - start) < whole + 40);
        assert_eq!(again.setup_progress().collect::<Vec<_>>().await, levels);
        // Another pattern gets a whole set-up.
        let other = matrix::<f64>(&laplacian(&[2500]), false);
        for (solver, a) in [
            (again, &second),
            (cg.refresh(sparse(&device, &other)).await?, &other),
            (cg, &first),
        ] {
            let solution = solver
                .with_tolerance(1e-9)
                .solve(upload(&device, &b))
                .await?;
            assert!(
                solution.iterations < 35 && residual(a, &solution.x, &b).await? < 2e-9,
                "{device}: {solution:?}"
            );
        }
        all_levels.push(levels);
    }
    assert!(
        all_levels
            .iter()
            .all(|levels| levels[1] == all_levels[0][1])
    );
    Ok(())
}

#[tokio::test]
async fn a_solve_fits_in_five_times_its_matrix_and_less_is_an_error() -> Result<()> {
    for sides in [&[500, 500][..], &[60, 60, 60]] {
        let a = matrix::<f64>(&laplacian(sides), false);
        let bytes = 12 * a.nnz() + 4 * a.nrows();
        for device in own_devices().await? {
            let (b, on_device) = (ones::<f64>(&device, a.nrows()), sparse(&device, &a));
            let solve = || {
                Iterative::compute(Method::Cg, &on_device, Preconditioner::multigrid()).solve(&b)
            };
            device.set_memory_limit(2 * bytes);
            assert_eq!(failure(solve().await), Some(ErrorKind::OutOfMemory));
            device.set_memory_limit(5 * bytes);
            assert!(solve().await?.iterations < 25, "{device}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn what_does_not_suit_multigrid_is_named() -> Result<()> {
    for device in devices() {
        let mut triplets = laplacian(&[20, 20]);
        let a = sparse(device, &matrix::<f64>(&triplets, false));
        let with = |block, modes| {
            Iterative::compute(Method::Cg, &a, Preconditioner::Multigrid { block, modes })
        };
        let nans = DeviceMatrix::filled(device, 400, 1, f64::NAN).into_inner();
        assert_eq!(failure(with(0, None).await), Some(ErrorKind::InvalidInput));
        assert_eq!(failure(with(3, None).await), Some(ErrorKind::InvalidInput));
        assert_eq!(
            failure(with(1, Some(ones(device, 399))).await),
            Some(ErrorKind::Shape)
        );
        assert_eq!(
            failure(with(1, Some(nans)).await),
            Some(ErrorKind::NotFinite)
        );
        assert_eq!(
            failure(rigid_body_modes(ones::<f64>(device, 5)).await),
            Some(ErrorKind::Shape)
        );
        triplets.extend([(400, 7, 1.0), (7, 400, 1.0)]);
        let saddle = Iterative::compute(
            Method::Minres,
            sparse(device, &matrix::<f64>(&triplets, false)),
            Preconditioner::multigrid(),
        );
        let error = saddle.await.unwrap_err();
        assert!(
            error.message().contains("row 400") && error.message().contains("MINRES"),
            "{error}"
        );
        triplets.push((400, 400, f64::NAN));
        let broken = Iterative::compute(
            Method::Cg,
            sparse(device, &matrix::<f64>(&triplets, false)),
            Preconditioner::multigrid(),
        );
        assert_eq!(failure(broken.await), Some(ErrorKind::NotFinite));
        assert_eq!(
            iterations(
                device,
                &HostSparse::<f64>::from_triplets(0, 0, &[])?,
                Method::Cg,
                Preconditioner::multigrid()
            )
            .await?,
            0
        );
    }
    Ok(())
}

/// The counts are those of PyAMG 5's smoothed aggregation with its defaults, for the same right-hand side and
/// tolerance.
#[tokio::test]
#[ignore = "needs the data folder that LINFLOW_DATA names"]
async fn public_matrices_take_at_most_twice_the_iterations_of_pyamg() -> Result<()> {
    let cases = [
        ("1138_bus.mtx", 1e-8, 68),
        ("bcsstk14.mtx.gz", 1e-8, 134),
        ("gr_30_30.mtx", 1e-8, 6),
        ("nos7.mtx", 1e-6, 9),
        ("s3rmt3m3.mtx.gz", 1e-5, 2614),
    ];
    for (name, tolerance, known) in cases {
        let a = public(name);
        for device in devices() {
            let solver =
                Iterative::compute(Method::Cg, sparse(device, &a), Preconditioner::multigrid());
            let solution = solver
                .with_tolerance(tolerance)
                .solve(upload(device, &rhs(a.nrows())))
                .await?;
            assert!(
                solution.iterations < 30.max(2 * known),
                "{device}, {name}: {solution:?}"
            );
        }
    }
    Ok(())
}
