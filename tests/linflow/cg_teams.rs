//! Conjugate gradients on irregular matrices, at each size that a GPU gives to other blocks.

use fastrand::Rng;
use futures::future::try_join_all;
use linflow::{
    Device, HostSparse, Iterative, Method, Preconditioner, Result, Scalar, SparseMatrix,
};

use crate::common::*;

for_every_scalar!(
    irregular_rows_converge_on_every_team,
    penalties_and_a_negative_sign_suit_every_team
);

/// Rows, links from each, the farthest that a link reaches, and rows linked to all the others.
type Shape = (usize, usize, usize, usize);

const SMALL: [Shape; 6] = [
    (256, 1, 1, 0),
    (257, 3, 20, 1),
    (1024, 2, 900, 2),
    (1025, 1, 1, 0),
    // Too many entries for one block, and then for a cluster.
    (900, 8, 900, 0),
    (500, 150, 500, 0),
];
const LARGE: [Shape; 6] = [
    (8000, 2, 3, 0),
    (9000, 2, 3, 0),
    (9000, 10, 300, 3),
    // Each block's halo is more than it can fetch ahead.
    (60_000, 3, 60_000, 0),
    // No block has room for the full row.
    (60_000, 1, 1, 1),
    (300_000, 1, 9, 1),
];

/// A Hermitian matrix whose diagonal dominates.
fn network<T: Scalar>((n, links, reach, hubs): Shape, rng: &mut Rng) -> HostSparse<T> {
    let (mut triplets, mut diagonal) = (Vec::new(), vec![1.0; n]);
    let mut link = |i: usize, j: usize, weight: f64| {
        let value = T::from_re_im(-0.8 * weight, 0.6 * weight);
        triplets.extend([(i, j, value), (j, i, conj(value))]);
        diagonal[i] += weight;
        diagonal[j] += weight;
    };
    for i in 0..n {
        (0..links).for_each(|_| link(i, (i + rng.usize(1..=reach)) % n, rng.f64()));
        (0..hubs).for_each(|hub| link(i, n / 2 + hub, 10.0 / n as f64));
    }
    triplets.extend((0..n).map(|i| (i, i, real(diagonal[i]))));
    HostSparse::from_triplets(n, n, &triplets).unwrap()
}

fn length(vector: &[C64]) -> f64 {
    vector.iter().map(C64::norm_sqr).sum::<f64>().sqrt()
}

async fn irregular_rows_converge_on_every_team<T: Scalar>() -> Result<()> {
    let (mut rng, tolerance) = (Rng::with_seed(1), 500.0 * epsilon::<T>());
    for device in devices() {
        let large = if device.is_gpu() { &LARGE[..] } else { &[] };
        for &shape in SMALL.iter().chain(large) {
            let (a, b) = (network(shape, &mut rng), random::<T>(shape.0, 1, &mut rng));
            let on_a = SparseMatrix::from_host(device, a.clone());
            for preconditioner in [
                Preconditioner::Jacobi,
                Preconditioner::BlockJacobi { order: 5 },
            ] {
                let cg =
                    Iterative::compute(Method::Cg, &on_a, preconditioner).with_tolerance(tolerance);
                let solution = cg.solve(upload(device, &b)).await?;
                let x = solution.x.to_host().await?;
                let mut r: Vec<_> = b.as_slice().iter().map(|&b| wide(b)).collect();
                let b_length = length(&r);
                (a.triplets()).for_each(|(i, j, value)| r[i] -= wide(value) * wide(x[(j, 0)]));
                let residual = length(&r) / b_length;
                assert!(
                    residual <= 1.5 * tolerance && solution.iterations < 100,
                    "{device}, {shape:?}: {residual:e} after {solution:?}"
                );
            }
        }
    }
    Ok(())
}

async fn penalties_and_a_negative_sign_suit_every_team<T: Scalar>() -> Result<()> {
    let (mut rng, tolerance) = (Rng::with_seed(4), 500.0 * epsilon::<T>());
    let penalty = |i: usize| if i % 37 == 5 { 1e20 } else { 1.0 };
    for device in devices() {
        let large = if device.is_gpu() { &LARGE[..] } else { &[] };
        for &shape in SMALL.iter().chain(large) {
            let (n, x) = (shape.0, random::<T>(shape.0, 1, &mut rng));
            let scale = |i, j| real::<T>(if i == j { -penalty(i) } else { -1.0 });
            let network = network::<T>(shape, &mut rng);
            let entries = network
                .triplets()
                .map(|(i, j, value)| (i, j, value * scale(i, j)));
            let a = SparseMatrix::from_triplets(device, n, n, &Vec::from_iter(entries));
            let x = upload(device, &x);
            for preconditioner in [
                Preconditioner::None,
                Preconditioner::BlockJacobi { order: 5 },
            ] {
                let cg =
                    Iterative::compute(Method::Cg, &a, preconditioner).with_tolerance(tolerance);
                let solution = cg.solve(&a * &x).await?;
                let error = wide(((&solution.x - &x).norm() / x.norm()).await?).re;
                assert!(
                    error <= 20.0 * tolerance && solution.iterations < 150,
                    "{device}, {shape:?}: {error:e} after {solution:?}"
                );
            }
        }
    }
    Ok(())
}

/// More systems than one launch of clusters takes.
#[tokio::test]
async fn a_crowd_of_solves_agrees() -> Result<()> {
    let mut rng = Rng::with_seed(3);
    for device in devices() {
        let a = SparseMatrix::from_host(device, network::<f64>(SMALL[4], &mut rng));
        let b = upload(device, &random::<f64>(a.nrows(), 1, &mut rng));
        let cg = Iterative::compute(Method::Cg, a, Preconditioner::Jacobi);
        let count = if device.is_gpu() { 3000 } else { 8 };
        let solutions = try_join_all((0..count).map(|_| cg.solve(&b))).await?;
        assert!((solutions.iter()).all(|each| each.residual == solutions[0].residual));
    }
    Ok(())
}

/// Grids take turns on a card, and clusters share a launch.
#[tokio::test]
async fn solves_from_two_devices_give_the_bits_of_one_alone() -> Result<()> {
    let mut rng = Rng::with_seed(2);
    for device in devices() {
        let other = match device.cuda_ordinal() {
            Some(ordinal) => Device::cuda(ordinal).await?,
            None => Device::cpu(),
        };
        let large = if device.is_gpu() { &LARGE[..] } else { &[] };
        for &shape in SMALL[3..5].iter().chain(large) {
            let (a, b) = (
                network(shape, &mut rng),
                random::<f64>(shape.0, 1, &mut rng),
            );
            let solvers = [device, &other].map(|device| {
                let a = SparseMatrix::from_host(device, a.clone());
                let cg = Iterative::compute(Method::Cg, a, Preconditioner::Jacobi);
                (cg, upload(device, &b))
            });
            let solve = async |k: usize| {
                let (cg, b) = &solvers[k % 2];
                cg.solve(b).await?.x.to_host().await
            };
            let alone = solve(0).await?;
            let together = try_join_all((0..8).map(solve)).await?;
            assert!(together.iter().all(|x| *x == alone), "{device}, {shape:?}");
        }
    }
    Ok(())
}

/// The mock's kernels do nothing, so only its log tells which were launched.
#[test]
#[cfg(all(feature = "cuda", target_os = "linux"))]
#[ignore = "needs a C compiler"]
fn a_card_with_no_room_for_a_cluster_gets_a_grid() -> Result<()> {
    if std::env::var(crate::child::CHILD).is_ok() {
        return futures::executor::block_on(async {
            let device = Device::cuda(0).await?;
            let a = network::<f64>(SMALL[4], &mut Rng::with_seed(1));
            let b = upload(&device, &from_fn(a.shape().0, 1, |_, _| 1.0));
            let a = SparseMatrix::from_host(&device, a);
            let cg = Iterative::compute(Method::Cg, a, Preconditioner::None).await?;
            _ = cg.with_max_iterations(1).solve(b).await;
            Ok(())
        });
    }
    let mocks = crate::mock::Mocks::new();
    for (variable, value, is_grid) in [
        ("MOCK_CLUSTERS", "16", false),
        ("MOCK_CLUSTERS", "0", true),
        ("MOCK_FAULT", "cuOccupancyMaxActiveClusters 801", false),
    ] {
        let log = mocks.run("", &[(variable, value)]);
        assert!(log.contains("called cuOccupancyMaxActiveClusters"), "{log}");
        assert_eq!(
            log.contains("called cuLaunchCooperativeKernel"),
            is_grid,
            "{log}"
        );
    }
    Ok(())
}
