//! The iterative solvers, judged by residuals from plain loops.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use fastrand::Rng;
use futures::StreamExt;
use futures::future::join_all;
use linflow::{
    Device, DeviceMatrix, ErrorKind, HostMatrix, HostSparse, Iterative, LinearOperator, Method,
    Preconditioner, Qr, Result, Scalar, Solution, SparseMatrix, StopReason, Stream,
};

use crate::common::*;

for_every_scalar!(
    every_method_with_every_preconditioner,
    least_squares,
    extreme_right_hand_sides
);

const METHODS: [Method; 4] = [
    Method::Cg,
    Method::BiCgStab,
    Method::Gmres { restart: 12 },
    Method::Lsqr,
];

/// A band matrix with `diagonal(i)`, and `below` and `above` at distances 1 and 5.
fn banded<T: Scalar>(
    n: usize,
    diagonal: impl Fn(usize) -> f64,
    below: T,
    above: T,
) -> HostSparse<T> {
    let pairs = [1, 5]
        .into_iter()
        .flat_map(|gap| (gap..n).map(move |i| (i, i - gap)));
    let mut triplets: Vec<_> = pairs
        .flat_map(|(i, j)| [(i, j, below), (j, i, above)])
        .collect();
    triplets.extend((0..n).map(|i| (i, i, real(diagonal(i)))));
    HostSparse::from_triplets(n, n, &triplets).unwrap()
}

pub fn tridiagonal<T: Scalar>(n: usize, diagonal: f64) -> HostSparse<T> {
    let row = |i: usize| {
        (i.max(1) - 1..n.min(i + 2))
            .map(move |j| (i, j, real(if i == j { diagonal } else { -1.0 })))
    };
    HostSparse::from_triplets(n, n, &(0..n).flat_map(row).collect::<Vec<_>>()).unwrap()
}

fn diagonal(device: &Device, values: [f64; 2]) -> SparseMatrix<f64> {
    SparseMatrix::from_triplets(device, 2, 2, &[(0, 0, values[0]), (1, 1, values[1])]).into_inner()
}

/// ‖b − A·x‖ / ‖b‖, in double precision.
pub async fn residual<T: Scalar>(
    a: &HostSparse<T>,
    x: &DeviceMatrix<T>,
    b: &HostMatrix<T>,
) -> Result<f64> {
    let (x, mut r) = (
        x.to_host().await?,
        b.as_slice().iter().map(|&b| wide(b)).collect::<Vec<_>>(),
    );
    let norm = |r: &[C64]| r.iter().fold(0.0, |norm: f64, r| norm.hypot(r.norm()));
    let b_norm = norm(&r);
    a.triplets()
        .for_each(|(i, j, value)| r[i] -= wide(value) * wide(x[(j, 0)]));
    Ok(if b_norm == 0.0 {
        norm(&r)
    } else {
        norm(&r) / b_norm
    })
}

/// The solution, whether or not it converged.
pub fn outcome<T: Scalar>(result: Result<Solution<T>>) -> Solution<T> {
    result.unwrap_or_else(|error| {
        error
            .solution()
            .unwrap_or_else(|| panic!("{error}"))
            .clone()
    })
}

async fn every_method_with_every_preconditioner<T: Scalar>() -> Result<()> {
    let (mut rng, tolerance) = (Rng::with_seed(1), 500.0 * epsilon::<T>());
    for device in devices() {
        for (n, method) in [0, 1, 2, 70, 1500]
            .into_iter()
            .flat_map(|n| METHODS.map(|method| (n, method)))
        {
            let below = T::from_re_im(-1.0, 0.3);
            let above = if method == Method::Cg {
                conj(below)
            } else {
                real(0.4)
            };
            let (a, b) = (
                banded(n, |i| 5.0 + (i % 7) as f64, below, above),
                random::<T>(n, 1, &mut rng),
            );
            let (on_a, halving) = (
                SparseMatrix::from_host(device, a.clone()),
                banded(n, |_| 0.5, T::ZERO, T::ZERO),
            );
            let halving = SparseMatrix::from_host(device, halving);
            let kinds = [
                Preconditioner::None,
                Preconditioner::Jacobi,
                Preconditioner::BlockJacobi { order: 9 },
                Preconditioner::custom(halving),
            ];
            for (layout, kind) in kinds.into_iter().enumerate() {
                let case = format!("{device}, n = {n}, {method:?}, {kind:?}");
                let solver = Iterative::compute(method, &on_a, kind)
                    .await?
                    .with_tolerance(tolerance);
                let on_b = laid_out(device, &b, layout + 1);
                let solution = outcome(solver.solve(&on_b).await);
                let found = residual(&a, &solution.x, &b).await?;
                assert!(
                    solution.stop == StopReason::Converged && solution.iterations < 150,
                    "{case}: {solution:?}"
                );
                assert!(solution.residual <= tolerance, "{case}: {solution:?}");
                assert!(
                    (found - solution.residual).abs() < 4.0 * epsilon::<T>(),
                    "{case}: {found}, {solution:?}"
                );
                let again = solver
                    .with_tolerance(1.1 * tolerance)
                    .solve_from(&on_b, &solution.x)
                    .await?;
                assert_eq!(again.iterations, 0, "{case}");
            }
        }
    }
    Ok(())
}

async fn least_squares<T: Scalar>() -> Result<()> {
    let mut rng = Rng::with_seed(2);
    for device in devices() {
        for (m, n, kind) in [
            (40, 10, Preconditioner::None),
            (40, 10, Preconditioner::Jacobi),
            (40, 10, Preconditioner::BlockJacobi { order: 4 }),
            (10, 40, Preconditioner::None),
        ] {
            let (a, b) = (
                random::<T>(m, n, &mut rng),
                upload(device, &random::<T>(m, 1, &mut rng)),
            );
            let triplets: Vec<_> = (0..m * n)
                .map(|k| (k % m, k / m, a.as_slice()[k]))
                .collect();
            let sparse = SparseMatrix::from_triplets(device, m, n, &triplets);
            let lsqr = Iterative::compute(Method::Lsqr, sparse, kind)
                .with_tolerance(50.0 * epsilon::<T>());
            let (solution, expected) = (
                lsqr.solve(&b).await?,
                Qr::compute(upload(device, &a)).solve(&b),
            );
            assert_eq!(
                solution.stop,
                if m > n {
                    StopReason::LeastSquares
                } else {
                    StopReason::Converged
                }
            );
            let error = wide(((&solution.x - &expected).norm() / expected.norm()).await?).re;
            assert!(
                error < 1000.0 * epsilon::<T>(),
                "{device}, {m}×{n}: {error}"
            );
        }
    }
    Ok(())
}

async fn extreme_right_hand_sides<T: Scalar>() -> Result<()> {
    let (a, large) = (
        tridiagonal::<T>(30, 4.0),
        if epsilon::<T>() < 1e-10 { 1e200 } else { 1e30 },
    );
    for device in devices() {
        for (method, scale) in METHODS
            .into_iter()
            .flat_map(|method| [(method, large), (method, 1.0 / large)])
        {
            let b = from_fn(30, 1, |i, _| real::<T>(scale * (1 + i % 3) as f64));
            let solver = Iterative::compute(
                method,
                SparseMatrix::from_host(device, a.clone()),
                Preconditioner::Jacobi,
            );
            let solution = solver.solve(upload(device, &b)).await?;
            assert!(
                residual(&a, &solution.x, &b).await? < 2e-5,
                "{device}, {method:?}, {scale:e}"
            );
        }
    }
    Ok(())
}

/// Conjugate gradients on the back end's own path, and on the general one.
pub fn both_paths<T: Scalar>(a: &SparseMatrix<T>) -> [Iterative<T>; 2] {
    let general = Iterative::from_operator(a.device(), Method::Cg, a.clone(), Preconditioner::None);
    [
        Iterative::compute(Method::Cg, a, Preconditioner::None).into_inner(),
        general.into_inner(),
    ]
}

#[tokio::test]
async fn conjugate_gradients_at_their_edges() -> Result<()> {
    for device in devices() {
        let column = |x: f64, y: f64| DeviceMatrix::from_rows(device, &[[x], [y]]);
        for cg in both_paths(&diagonal(device, [2.0, 5.0])) {
            for zero in [
                cg.solve(column(0.0, 0.0)).await?,
                cg.solve_from(column(0.0, 0.0), column(1.0, 1.0)).await?,
            ] {
                assert_eq!(
                    (zero.iterations, zero.residual, zero.x.max_abs().await?),
                    (0, 0.0, 0.0)
                );
            }
            assert_eq!(
                failure(cg.solve(column(1.0, f64::NAN)).await),
                Some(ErrorKind::NotFinite)
            );
            let none = outcome(cg.with_max_iterations(0).solve(column(1.0, 1.0)).await);
            assert_eq!(
                (none.stop, none.iterations, none.residual),
                (StopReason::IterationLimit, 0, 1.0)
            );
        }
        for cg in both_paths(&diagonal(device, [4.0, 4.0])) {
            assert_close(
                &cg.solve(column(4.0, 8.0)).await?.x.to_host().await?,
                &from_rows(&[[1.0], [2.0]]),
                "4·I",
            );
        }
        for cg in both_paths(&diagonal(device, [1.0, -1.0])) {
            let error = cg.solve(column(1.0, 1.0)).await.unwrap_err();
            assert!(
                error.kind() == ErrorKind::Breakdown
                    && error.to_string().contains("not positive definite")
            );
            for hint in ["both triangles", "boundary conditions"] {
                assert_eq!(error.message().matches(hint).count(), 1, "{error}");
            }
            assert_eq!(outcome::<f64>(Err(error)).x.max_abs().await?, 0.0);
        }
        let triangle = [(0, 0, 1.0), (0, 1, 5.0), (1, 1, 1.0)];
        for cg in both_paths(&SparseMatrix::from_triplets(device, 2, 2, &triangle)) {
            let solve = cg.with_max_iterations(1).solve(column(1.0, 2.0));
            let error = solve.await.unwrap_err().to_string();
            assert!(error.contains("both triangles"), "{error}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_tolerance_that_rounding_denies_is_not_claimed() -> Result<()> {
    let (a, b) = (
        tridiagonal::<f32>(200, 2.0),
        from_fn(200, 1, |i, _| 1.0 / (i + 1) as f32),
    );
    for device in devices() {
        for cg in both_paths(&SparseMatrix::from_host(device, a.clone())) {
            let error = cg
                .with_tolerance(1e-6)
                .solve(upload(device, &b))
                .await
                .unwrap_err();
            assert_eq!(error.kind(), ErrorKind::NoConvergence);
            let solution = outcome::<f32>(Err(error));
            let found = residual(&a, &solution.x, &b).await?;
            assert!(
                solution.stop == StopReason::Stagnated && solution.iterations < 3000,
                "{solution:?}"
            );
            assert!(
                found < 1e-3 && (0.3..3.0).contains(&(solution.residual / found)),
                "{found}, {solution:?}"
            );
        }
    }
    Ok(())
}

#[tokio::test]
async fn sizes_on_each_path_of_the_device_agree_with_the_general_one() -> Result<()> {
    let mut rng = Rng::with_seed(3);
    for device in devices() {
        let large = if device.is_gpu() {
            &[70_000, 300_000, 1_200_000][..]
        } else {
            &[]
        };
        for &n in [33, 1024, 1025, 4097, 30_000].iter().chain(large) {
            let (a, b) = (
                banded(n, |i| 4.1 + (i % 3) as f64, -1.0, -1.0),
                random::<f64>(n, 1, &mut rng),
            );
            let (on_a, on_b) = (
                SparseMatrix::from_host(device, a.clone()),
                upload(device, &b),
            );
            let [tuned, general] = both_paths(&on_a).map(|cg| cg.solve(&on_b));
            let (tuned, general) = (tuned.await?, general.await?);
            assert!(
                tuned.iterations.abs_diff(general.iterations) <= 1,
                "{device}: {tuned:?}, {general:?}"
            );
            assert!(
                residual(&a, &tuned.x, &b).await? <= 1e-8,
                "{device}, n = {n}"
            );
            let blocks =
                Iterative::compute(Method::Cg, &on_a, Preconditioner::BlockJacobi { order: 7 })
                    .solve(&on_b)
                    .await?;
            assert!(
                blocks.iterations <= tuned.iterations && residual(&a, &blocks.x, &b).await? <= 1e-8,
                "{device}, n = {n}"
            );
        }
    }
    Ok(())
}

#[tokio::test]
async fn many_solves_side_by_side_give_the_bits_of_each_alone() -> Result<()> {
    for device in devices() {
        let solve = |k: usize| {
            let a = SparseMatrix::from_host(
                device,
                tridiagonal(20 + 9 * k, if k == 7 { 1.0 } else { 2.0 }),
            );
            let b = DeviceMatrix::from_fn(device, a.nrows(), 1, |i, _| (i % 5) as f64);
            Iterative::compute(Method::Cg, a, Preconditioner::Jacobi).solve(b)
        };
        for (k, together) in join_all((0..40).map(solve)).await.into_iter().enumerate() {
            let (together, alone) = (outcome(together), outcome(solve(k).await));
            assert_eq!(
                together.stop,
                if k == 7 {
                    StopReason::Breakdown
                } else {
                    StopReason::Converged
                }
            );
            assert_eq!(
                together.x.to_host().await?,
                alone.x.to_host().await?,
                "{device}, system {k}"
            );
        }
    }
    Ok(())
}

#[tokio::test]
async fn progress_runs_to_the_true_residual_with_no_one_polling_the_solve() -> Result<()> {
    for device in devices() {
        let a = SparseMatrix::from_host(device, tridiagonal::<f64>(1200, 2.0));
        for cg in both_paths(&a) {
            let solving = cg.solve(DeviceMatrix::filled(device, 1200, 1, 1.0));
            let steps: Vec<_> = solving.progress().collect().await;
            let (solution, last) = (solving.await?, steps[steps.len() - 1]);
            assert!(steps.len() > 2 && steps.is_sorted_by_key(|step| step.iterations));
            assert_eq!(
                (last.iterations, last.residual),
                (solution.iterations, solution.residual)
            );
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_dropped_solve_stops_and_holds_up_no_other_work() -> Result<()> {
    const N: usize = 200_000;
    for device in devices() {
        for cg in both_paths(&SparseMatrix::from_host(device, tridiagonal::<f64>(N, 2.0))) {
            let solving = cg.solve(DeviceMatrix::filled(device, N, 1, 1.0));
            let mut progress = solving.progress();
            progress.next().await;
            assert_eq!(DeviceMatrix::filled(device, 2, 2, 1.0).sum().await?, 4.0);
            drop(solving);
            // It would take N / 2 iterations.
            let last = progress.fold(0, async |_, step| step.iterations).await;
            assert!(last < N / 4, "{device}: {last}");
        }
    }
    Ok(())
}

/// Twice the identity, until it has been applied so often; then it gives the wrong shape, or panics.
struct Faulty(AtomicUsize, bool);

impl LinearOperator<f64> for Faulty {
    fn shape(&self) -> (usize, usize) {
        (2, 2)
    }

    fn apply(&self, x: &DeviceMatrix<f64>) -> DeviceMatrix<f64> {
        match self.0.fetch_sub(1, Ordering::Relaxed) {
            0 if self.1 => panic!("worn out"),
            0 => x.row(0).into(),
            _ => (2.0 * x).into(),
        }
    }
}

#[tokio::test]
async fn bad_input_names_its_cause() {
    for device in devices() {
        let (square, ones) = (diagonal(device, [1.0, 0.0]), |n| {
            DeviceMatrix::filled(device, n, 1, 1.0)
        });
        let wide = SparseMatrix::from_triplets(device, 2, 3, &[(0, 0, 1.0)]);
        let plain = |method| Iterative::compute(method, &square, Preconditioner::None);
        let faulty = |method, panics, kind| {
            Iterative::from_operator(device, method, Faulty(1.into(), panics), kind)
        };
        let singular = Iterative::compute(
            Method::BiCgStab,
            &square,
            Preconditioner::BlockJacobi { order: 2 },
        );
        assert_eq!(
            failure((&singular).await),
            Some(ErrorKind::Singular { pivot: 1 })
        );
        let cases = [
            (singular.solve(ones(2)), "block of rows 0 to 1"),
            (
                Iterative::compute(Method::Cg, &wide, Preconditioner::None).solve(ones(2)),
                "square",
            ),
            (
                Iterative::compute(
                    Method::Cg,
                    &square,
                    Preconditioner::BlockJacobi { order: 0 },
                )
                .solve(ones(2)),
                "from 1 to 64",
            ),
            (
                plain(Method::Gmres { restart: 0 }).solve(ones(2)),
                "at least one vector",
            ),
            (plain(Method::Cg).solve(ones(3)), "needs 2 rows"),
            (
                plain(Method::Cg).solve_from(ones(2), ones(1)),
                "starting guess",
            ),
            (
                plain(Method::Cg).solve(DeviceMatrix::zeros(&Device::cpu(), 2, 1)),
                "another device",
            ),
            (
                plain(Method::Cg).with_tolerance(f64::NAN).solve(ones(2)),
                "tolerance must be",
            ),
            (
                plain(Method::Gmres { restart: 5 }).solve(ones(2)),
                "broke down",
            ),
            (
                plain(Method::BiCgStab).solve(ones(2)),
                "(tolerance 1.00e-8)",
            ),
            (
                plain(Method::Cg).with_max_iterations(1).solve(ones(2)),
                "after 1 iteration, at",
            ),
            (
                faulty(Method::Cg, true, Preconditioner::None).solve(ones(2)),
                "panicked: worn out",
            ),
            (
                faulty(Method::Cg, false, Preconditioner::None).solve(ones(2)),
                "`LinearOperator` gave a 1×1",
            ),
            (
                faulty(Method::Lsqr, false, Preconditioner::None).solve(ones(2)),
                "apply_adjoint",
            ),
            (
                faulty(Method::Cg, false, Preconditioner::Jacobi).solve(ones(2)),
                "needs a sparse matrix",
            ),
        ];
        for (solving, text) in cases {
            let error = solving.await.unwrap_err().to_string();
            assert!(error.contains(text), "{device}: {error}, not {text}");
        }
    }
}

#[tokio::test]
async fn a_solve_on_a_stream_can_use_a_transpose_that_is_asked_for_after_it() -> Result<()> {
    for device in devices() {
        let (a, stream) = (diagonal(device, [2.0, 4.0]), Stream::new(device));
        let b = DeviceMatrix::filled(device, 2, 1, 4.0);
        let lsqr = Iterative::compute(Method::Lsqr, &a, Preconditioner::None);
        let (solving, image) = stream.run(|| (lsqr.solve(&b), a.transpose() * &b));
        stream.await?;
        assert!((solving.await?.x.sum().await? - 3.0).abs() < 1e-7);
        assert_eq!(image.to_host().await?.as_slice(), [8.0, 16.0]);
    }
    Ok(())
}

/// An identity of this order, so slow that the device is done with all else when it returns.
struct Slow(usize);

impl LinearOperator<f64> for Slow {
    fn shape(&self) -> (usize, usize) {
        (self.0, self.0)
    }

    fn apply(&self, x: &DeviceMatrix<f64>) -> DeviceMatrix<f64> {
        for _ in 0..2 {
            futures::executor::block_on(x.norm()).unwrap();
        }
        x.clone()
    }
}

#[tokio::test]
async fn a_solve_that_never_has_to_wait_can_be_dropped() {
    const N: usize = 50_000;
    for device in devices() {
        let a = SparseMatrix::from_host(device, tridiagonal::<f64>(N, 2.0));
        let cg = Iterative::compute(Method::Cg, a, Preconditioner::custom(Arc::new(Slow(N))));
        let solving = cg.solve(DeviceMatrix::filled(device, N, 1, 1.0));
        let mut progress = solving.progress();
        progress.next().await;
        drop(solving);
        // It would take N / 2 iterations.
        let last = progress.fold(0, async |_, step| step.iterations).await;
        assert!(last < N / 4, "{device}: {last}");
    }
}

#[tokio::test]
async fn a_norm_of_b_that_overflows_is_no_convergence() {
    for device in devices() {
        let column = |y: f64| DeviceMatrix::from_rows(device, &[[1.5e308], [y]]);
        let cg = Iterative::compute(
            Method::Cg,
            diagonal(device, [1.0, 1.0]),
            Preconditioner::None,
        );
        let result = cg.solve_from(column(1.5e308), column(0.0)).await;
        assert_eq!(failure(result), Some(ErrorKind::NotFinite));
    }
}

#[tokio::test]
async fn more_long_solves_than_lanes_all_go_on() -> Result<()> {
    const N: usize = 60_000;
    for device in devices() {
        let [cg, _] = both_paths(&SparseMatrix::from_host(device, tridiagonal::<f64>(N, 2.0)));
        let b = DeviceMatrix::filled(device, N, 1, 1.0);
        let mut solves = Vec::new();
        for _ in 0..10 {
            solves.push(cg.solve(&b));
            solves[solves.len() - 1].progress().skip(1).next().await;
        }
        // The first would take N / 2 iterations.
        let first = solves[0].progress();
        drop(solves);
        assert!(
            first.fold(0, async |_, step| step.iterations).await < N / 2,
            "{device}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_solve_that_diverges_gives_its_best_iterate() -> Result<()> {
    // A ring's Laplacian is singular, and b is not quite in its range.
    let n = 60;
    let ring = (0..n).flat_map(|i| [(i, i, 2.0), (i, (i + 1) % n, -1.0), ((i + 1) % n, i, -1.0)]);
    let b = from_fn(n, 1, |i, _| (i % 5) as f64 - 2.0 + 1e-6);
    let a = HostSparse::from_triplets(n, n, &ring.collect::<Vec<_>>())?;
    for device in devices() {
        for cg in both_paths(&SparseMatrix::from_host(device, a.clone())) {
            let solution = outcome::<f64>(Err(cg.solve(upload(device, &b)).await.unwrap_err()));
            assert!(residual(&a, &solution.x, &b).await? <= 1.0, "{solution:?}");
        }
    }
    Ok(())
}
