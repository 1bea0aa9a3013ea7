//! One small problem for each of the GPU's kernels whose other tests take too long under racecheck.

use fastrand::Rng;
use linflow::ErrorKind::{NotPositiveDefinite, RankDeficient, Singular};
use linflow::{
    BatchLlt, BatchLu, HostMatrix, Iterative, Llt, Lu, Method, Preconditioner, Qr, Result, Side,
};

use crate::common::*;
use crate::iterative::residual;
use crate::large::problems::{laplacian, matrix, sparse};
use crate::singular::{cholesky_refusals, decay, grounded};

/// A singular matrix with no small pivot, and a regular one whose inverse is looked at too.
fn pair(n: usize) -> [HostMatrix<f32>; 2] {
    let free = decay(n, 1e-4_f64.powf(1.0 / n as f64));
    [free.clone(), grounded(free, 1.0)]
}

/// So many copies of each matrix, as a batch.
async fn factorizations(is_lu: bool, shapes: &[(usize, usize)]) -> Result<()> {
    for (device, &(n, copies)) in devices()
        .iter()
        .flat_map(|device| shapes.iter().map(move |shape| (device, shape)))
    {
        let (items, b) = (pair(n), random::<f32>(n, 1, &mut Rng::with_seed(1)));
        let a = upload_batch(device, &vec![items.clone(); copies].concat(), (n, n));
        let sides = upload_batch(device, &vec![b.clone(); 2 * copies], (n, 1));
        let x = match is_lu {
            true => BatchLu::compute(&a).solve(&sides),
            false => BatchLlt::compute(&a, Side::Lower).solve(&sides),
        };
        let (x, case) = (x.to_host().await?, format!("{device}, n = {n}"));
        assert!(
            matches!(
                failure(x.get(0)),
                Some(Singular { .. } | NotPositiveDefinite { .. })
            ),
            "{case}"
        );
        assert_solves(&items[1], &item(&x, 1)?, &b, &case);
    }
    Ok(())
}

macro_rules! cases {
    ($($name:ident: $run:expr;)*) => {$(
        #[tokio::test]
        async fn $name() -> Result<()> {
            $run.await
        }
    )*};
}

cases! {
    cholesky_in_registers: factorizations(false, &[(3, 520), (12, 1), (24, 1), (20, 512), (40, 1), (70, 1), (66, 96)]);
    cholesky_in_blocks: factorizations(false, &[(135, 1)]);
    lu_in_registers: factorizations(true, &[(3, 520), (12, 1), (24, 1), (20, 512), (40, 1), (70, 1), (34, 96)]);
    lu_in_panels: factorizations(true, &[(135, 1)]);
    cg_in_a_block: iterations(Method::Cg, Preconditioner::Jacobi, 12);
    cg_in_a_cluster: iterations(Method::Cg, Preconditioner::Jacobi, 40);
    cg_in_a_grid: iterations(Method::Cg, Preconditioner::Jacobi, 100);
    multigrid_in_a_cluster: iterations(Method::Cg, Preconditioner::multigrid(), 40);
    multigrid_in_a_grid: iterations(Method::Cg, Preconditioner::multigrid(), 100);
    incomplete_factors_in_a_block: iterations(Method::BiCgStab, Preconditioner::Ilu { fill: 0 }, 12);
    gmres_in_a_cluster: iterations(Method::Gmres { restart: 4 }, Preconditioner::Jacobi, 40);
}

#[tokio::test]
async fn the_vendors_factors_are_reviewed() -> Result<()> {
    let n = 410;
    for device in devices() {
        for (a, is_regular) in pair(n).iter().zip([false, true]) {
            let shared = upload(device, a);
            let outcomes = [
                Llt::compute(&shared, Side::Upper).await.is_ok(),
                Llt::compute(upload(device, a), Side::Lower).await.is_ok(),
                Lu::compute(&shared).await.is_ok(),
            ];
            assert_eq!(outcomes, [is_regular; 3], "{device}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn cholesky_in_a_program() -> Result<()> {
    for (device, n) in devices()
        .iter()
        .flat_map(|device| [(device, 24), (device, 60)])
    {
        let refusals = cholesky_refusals(device, &pair(n)).await?;
        assert_eq!(refusals, [[true, false]; 2], "{device}, n = {n}");
    }
    Ok(())
}

#[tokio::test]
async fn least_squares_with_and_without_heavy_rows() -> Result<()> {
    let mut rng = Rng::with_seed(2);
    for (device, weight) in devices()
        .iter()
        .flat_map(|device| [(device, 1.0), (device, 1e9)])
    {
        for (m, n) in [(6, 3), (30, 8), (90, 20)] {
            let (even, x) = (random::<f64>(m, n, &mut rng), random::<f64>(n, 1, &mut rng));
            let a = from_fn(m, n, |i, j| {
                even[(i, j)] * if i == 1 { weight } else { 1.0 }
            });
            let b = upload(device, &product(&a, &x));
            let found = Qr::compute(upload(device, &a)).solve(&b).to_host().await?;
            assert_close(&found, &x, &format!("{device}, {m}×{n}"));
            let repeated = from_fn(m, n, |i, j| a[(i, j % (n - 1))]);
            let refusal = failure(Qr::compute(upload(device, &repeated)).solve(&b).await);
            assert!(
                matches!(refusal, Some(RankDeficient { .. })),
                "{device}, {m}×{n}"
            );
        }
    }
    Ok(())
}

/// The few iterations that halve the residual of a rough b, on a square grid.
async fn iterations(
    method: Method,
    preconditioner: Preconditioner<f64>,
    side: usize,
) -> Result<()> {
    let a = matrix(&laplacian(&[side, side]), false);
    let b = random::<f64>(side * side, 1, &mut Rng::with_seed(3));
    for device in devices() {
        let solver = Iterative::compute(method, sparse(device, &a), preconditioner.clone());
        let found = solver.with_tolerance(0.4).solve(upload(device, &b)).await?;
        assert!(residual(&a, &found.x, &b).await? <= 0.4, "{device}");
    }
    Ok(())
}
