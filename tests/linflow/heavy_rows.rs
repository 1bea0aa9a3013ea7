//! Iterative solves whose heavy rows depend on each other, or hide the light ones in their rounding.

use fastrand::Rng;
use futures::future::join_all;
use linflow::{
    Batch, DeviceMatrix, Dirichlet, ErrorKind, HostSparse, Iterative, Method, Preconditioner,
    Result, Scalar, SparseMatrix, StopReason,
};

use crate::common::*;
use crate::singular::is_single;
use crate::stopping::{Entries, GMRES, System, accuracy, error, times};

for_every_scalar!(
    a_tie_does_not_pass_for_a_least_squares_solution,
    rows_in_far_larger_units_leave_a_light_side_solvable,
    a_weak_anchor_fixes_what_heavy_rows_leave_free,
    negligible_rows_do_no_harm,
    a_stiff_layer_floats_between_penalties,
    slight_damping_leaves_the_shortest_solution,
    a_loose_tolerance_does_not_excuse_a_tie,
);

/// Unit springs in a chain between two walls, of which the first is at one.
fn chain(n: usize) -> (Entries, Vec<f64>) {
    let sides = (1..n).flat_map(|i| [(i, i - 1, -1.0), (i - 1, i, -1.0)]);
    let entries = (0..n).map(|i| (i, i, 2.0)).chain(sides).collect();
    (entries, (0..n).map(|i| f64::from(i == 0)).collect())
}

/// Each solver gives `x` within the `limit`, or if it `may_fail`, an error that holds its best.
async fn check<T: Scalar>(
    system: &System<T>,
    methods: &[Method],
    (x, limit): (&[f64], f64),
    may_fail: bool,
    case: &str,
) -> Result<Vec<StopReason>> {
    let mut stops = Vec::new();
    for device in devices() {
        for (name, solver) in methods.iter().flat_map(|&m| system.solvers(device, m)) {
            match solver.solve(upload(device, &system.b)).await {
                Ok(found) => {
                    let error = error(&found, x, |_| 1.0).await?;
                    assert!(error <= limit, "{name}, {case}: {error:e}, {found:?}");
                    stops.push(found.stop);
                }
                Err(error) => assert!(
                    may_fail
                        && (error.kind() == ErrorKind::NoConvergence
                            || methods == [Method::BiCgStab]
                                && error.kind() == ErrorKind::Breakdown)
                        && error.solution::<T>().is_some(),
                    "{name}, {case}: {error}"
                ),
            }
        }
    }
    Ok(stops)
}

async fn a_tie_does_not_pass_for_a_least_squares_solution<T: Scalar>() -> Result<()> {
    let (ties, limit) = match is_single::<T>() {
        true => ([1e3, 1e5, 1e6, 1e7], 0.05),
        false => ([1e9, 1e12, 1e14, 1e15], 1e-3),
    };
    for tie in ties {
        let (mut entries, b) = chain(12);
        entries.extend([(4, 4, tie), (5, 5, tie), (4, 5, -tie), (5, 4, -tie)]);
        // The twelve other springs share the stretch.
        let x = Vec::from_iter((0..12).map(|i| 1.0 - f64::from(i + u8::from(i < 5)) / 12.0));
        let system = System::<T>::new(12, &entries, &b);
        check(
            &system,
            &[Method::Lsqr],
            (&x, limit),
            tie > ties[0],
            &format!("{tie:e}"),
        )
        .await?;
    }
    Ok(())
}

async fn rows_in_far_larger_units_leave_a_light_side_solvable<T: Scalar>() -> Result<()> {
    for weight in if is_single::<T>() {
        [1e6, 1e9]
    } else {
        [1e13, 1e20]
    } {
        let (mut entries, b) = chain(12);
        let heavy = entries.iter_mut().filter(|entry| entry.0 % 4 == 3);
        heavy.for_each(|entry| entry.2 *= weight);
        let x = Vec::from_iter((1..13).map(|i| 1.0 - f64::from(i) / 13.0));
        let (system, case) = (System::<T>::new(12, &entries, &b), format!("{weight:e}"));
        let expected = (&x[..], accuracy::<T>());
        let stops = check(&system, &[GMRES], expected, false, &case).await?;
        // Once the heavy rows' rounding exceeds b, it is luck whether BiCGSTAB's first cycle ends before the limit.
        let may_fail = weight * epsilon::<T>() > 1.0;
        check(&system, &[Method::BiCgStab], expected, may_fail, &case).await?;
        assert!(
            stops.contains(&StopReason::RoundingLimit),
            "{case}: {stops:?}"
        );
    }
    Ok(())
}

/// Points round a loop, from two readings of each `gap`, which weighs a point and the next, and one reading of this
/// `weight` of a point alone.
fn surveyed<T: Scalar>(gap: [f64; 2], weight: f64, miss: f64) -> (System<T>, Vec<f64>) {
    const N: usize = 12;
    let mut rng = Rng::with_seed(1);
    let x = Vec::from_iter((0..N).map(|_| 3.0 + rng.f64()));
    let gaps = (0..2 * N).flat_map(|k| [(k, k % N, gap[0]), (k, (k + 1) % N, gap[1])]);
    let entries = Vec::from_iter(gaps.chain([(2 * N, 2, weight)]));
    let mut b = times(&entries, &x, 2 * N + 1);
    // The two readings of a gap miss it on either side.
    (0..2 * N).for_each(|k| b[k] += if k < N { miss } else { -miss });
    (System::new(N, &entries, &b), x)
}

async fn a_weak_anchor_fixes_what_heavy_rows_leave_free<T: Scalar>() -> Result<()> {
    let (weights, limit) = match is_single::<T>() {
        true => ([5e-3, 1e-3, 1e-6, 1e-12], 0.05),
        false => ([1e-5, 3e-7, 1e-10, 1e-20], 1e-3),
    };
    for (weight, miss) in weights.into_iter().flat_map(|w| [(w, 0.0), (w, 0.01)]) {
        let (system, x) = surveyed::<T>([1.0, -1.0], weight, miss);
        let may_fail = miss > 0.0 && weight < weights[0];
        check(
            &system,
            &[Method::Lsqr],
            (&x, limit),
            may_fail,
            &format!("{weight:e}, {miss}"),
        )
        .await?;
    }
    Ok(())
}

async fn negligible_rows_do_no_harm<T: Scalar>() -> Result<()> {
    for (weight, miss) in [(1e-6, 0.0), (1e-6, 0.01), (1e-20, 0.0), (1e-20, 0.01)] {
        let (mut system, x) = surveyed::<T>([1.0, 0.5], weight, miss);
        // Its reading is far off.
        system.b[(24, 0)] *= real::<T>(5.0);
        check(
            &system,
            &[Method::Lsqr],
            (&x, accuracy::<T>()),
            false,
            &format!("{weight:e}, {miss}"),
        )
        .await?;
    }
    Ok(())
}

async fn slight_damping_leaves_the_shortest_solution<T: Scalar>() -> Result<()> {
    let x = Vec::from_iter((0..12).map(|i| f64::from(i * 5 % 12) - 5.5));
    for damping in [1e-5, 1e-9, 1e-20] {
        let gaps = (0..24).flat_map(|k| [(k, k % 12, 1.0), (k, (k + 1) % 12, -1.0)]);
        let mut entries = Vec::from_iter(gaps);
        let mut b = times(&entries, &x, 36);
        (0..24).for_each(|k| b[k] += if k < 12 { 0.1 } else { -0.1 });
        entries.extend((0..12).map(|i| (24 + i, i, damping)));
        let (system, limit) = (System::<T>::new(12, &entries, &b), 10.0 * accuracy::<T>());
        check(
            &system,
            &[Method::Lsqr],
            (&x, limit),
            false,
            &format!("{damping:e}"),
        )
        .await?;
    }
    Ok(())
}

async fn a_loose_tolerance_does_not_excuse_a_tie<T: Scalar>() -> Result<()> {
    for tie in if is_single::<T>() {
        [1e4, 1e5]
    } else {
        [1e6, 1e8]
    } {
        let (mut entries, mut b) = chain(12);
        entries.extend([(4, 4, tie), (5, 5, tie), (4, 5, -tie), (5, 4, -tie)]);
        // The first unknown is held at one.
        entries.push((0, 0, tie));
        b[0] += tie;
        let x = Vec::from_iter((0..12).map(|i| 1.0 - f64::from(i - u8::from(i >= 5)) / 11.0));
        let system = System::<T>::new(12, &entries, &b);
        for device in devices() {
            for (name, cg) in system.solvers(device, Method::Cg) {
                match cg
                    .with_tolerance(1e-3)
                    .solve(upload(device, &system.b))
                    .await
                {
                    Ok(found) => {
                        assert!(error(&found, &x, |_| 1.0).await? < 0.2, "{name}, {tie:e}")
                    }
                    Err(error) => {
                        assert_eq!(error.kind(), ErrorKind::NoConvergence, "{name}, {tie:e}")
                    }
                }
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_stiff_part_does_not_pass_for_rounding() -> Result<()> {
    for tie in [3e5, 2e6] {
        let (mut entries, b) = chain(12);
        entries.extend([4, 5].into_iter().flat_map(|i| {
            [
                (i, i, tie),
                (i + 1, i + 1, tie),
                (i, i + 1, -tie),
                (i + 1, i, -tie),
            ]
        }));
        // The eleven other springs share the stretch.
        let x = Vec::from_iter(
            (0..12_u8).map(|i| 1.0 - f64::from(i + 1 - i.saturating_sub(4).min(2)) / 11.0),
        );
        let system = System::<f32>::new(12, &entries, &b);
        for device in devices() {
            let methods = [Method::Cg, Method::Minres, Method::BiCgStab, GMRES];
            let solvers = methods
                .into_iter()
                .flat_map(|method| system.solvers(device, method));
            // Most run to their limit, one round trip an iteration, so they go side by side.
            let solves = solvers
                .map(async |(name, solver)| (name, solver.solve(upload(device, &system.b)).await));
            for (name, outcome) in join_all(solves).await {
                match outcome {
                    Ok(found) => {
                        assert!(error(&found, &x, |_| 1.0).await? < 0.02, "{name}, {tie:e}")
                    }
                    Err(error) => assert!(
                        error.solution::<f32>().is_some(),
                        "{name}, {tie:e}: {error}"
                    ),
                }
            }
        }
    }
    Ok(())
}

/// The two rows of this tie cancel by subtracting, so shares of one sign may hardly move it.
#[tokio::test]
async fn a_tie_of_opposite_signs_does_not_pass_for_rounding() -> Result<()> {
    for (n, tie) in [(85, 77), (108, 100)] {
        let (mut entries, _) = chain(n);
        let block = [
            (0, 0, 1e5),
            (1, 1, 1e5),
            (0, 1, 1e5 + 2.0),
            (1, 0, 1e5 + 2.0),
        ];
        entries.extend(block.map(|(i, j, value)| (tie + i, tie + j, value)));
        // A unit load just before the tie stretches the springs on either side evenly.
        let (before, after) = (tie as f64, (n - tie) as f64);
        let peak = before * after / (before + after);
        let x = Vec::from_iter((0..n).map(|i| match i as f64 {
            place if i < tie => peak * (place + 1.0) / before,
            _ if i == tie => peak * (after - 1.0) / after,
            place => -peak * (n as f64 - place) / after,
        }));
        let b = Vec::from_iter((0..n).map(|i| f64::from(i + 1 == tie)));
        let system = System::<f32>::new(n, &entries, &b);
        for device in devices() {
            let a = SparseMatrix::from_host(device, system.a.clone());
            let cg = Iterative::compute(Method::Cg, &a, Preconditioner::Jacobi);
            match cg.solve(upload(device, &system.b)).await {
                Ok(found) => assert!(error(&found, &x, |_| peak).await? < 0.02, "{device}, {n}"),
                Err(error) => assert!(error.solution::<f32>().is_some(), "{device}, {n}: {error}"),
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn creeping_does_not_pass_for_rounding() -> Result<()> {
    const SPRINGS: usize = 48;
    let stiffness = |e: usize| {
        2.1e11 * (1.0 + 0.1 * (e % 3) as f64) * if (18..30).contains(&e) { 5e3 } else { 1.0 }
    };
    let nodes = Vec::from_iter((0..SPRINGS).flat_map(|e| [e, e + 1]));
    let pattern = HostSparse::from_blocks(SPRINGS + 1, SPRINGS + 1, (2, 2), &nodes, &nodes)?;
    // Each spring stretches by its share of the compliance.
    let compliance = |end: usize| (0..end).map(|e| stiffness(e).recip()).sum::<f64>();
    let x = Vec::from_iter((0..=SPRINGS).map(|end| 1e-3 * compliance(end) / compliance(SPRINGS)));
    for device in devices() {
        let element = |e, i, j| (if i == j { 1.0 } else { -1.0 } * stiffness(e)) as f32;
        let k = SparseMatrix::from_host(device, pattern.clone())
            .with_blocks(Batch::from_fn(device, SPRINGS, 2, 2, element));
        let ends = Dirichlet::new(device, SPRINGS + 1, &[0, SPRINGS])?;
        let held = DeviceMatrix::from_slice(device, 2, 1, &[0.0, 1e-3]);
        let b = ends.rhs(&k, DeviceMatrix::zeros(device, SPRINGS + 1, 1), held);
        match Iterative::compute(GMRES, ends.matrix(&k).await?, Preconditioner::None)
            .solve(b)
            .await
        {
            Ok(found) => assert!(error(&found, &x, |_| 1e-3).await? < 0.03, "{device}"),
            Err(error) => assert_eq!(error.kind(), ErrorKind::NoConvergence, "{device}"),
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_solve_that_creeps_goes_on_until_it_is_right() -> Result<()> {
    const SPRINGS: usize = 64;
    let stiffness = |e: usize| 1.0 + 0.1 * (e % 3) as f64;
    let compliance = |end: usize| (0..end).map(|e| stiffness(e).recip()).sum::<f64>();
    let x = Vec::from_iter((1..SPRINGS).map(|end| compliance(end) / compliance(SPRINGS)));
    let n = x.len();
    // Some equations are in other units. A GPU rounds otherwise, and leaves an error of 8e-3 in the second system.
    for (unit, heavy, gpu_bound) in [(2e4, 24..40, 2e-3), (8e2, 39..58, 1e-2)] {
        let scale = |i| if heavy.contains(&i) { unit } else { 1.0 };
        let sides = (1..n).flat_map(|i| [(i, i - 1, -stiffness(i)), (i - 1, i, -stiffness(i))]);
        let entries = (0..n).map(|i| (i, i, stiffness(i) + stiffness(i + 1)));
        let entries = Vec::from_iter((entries.chain(sides)).map(|(i, j, k)| (i, j, scale(i) * k)));
        let b = Vec::from_iter((1..=n).map(|i| f64::from(i == n) * stiffness(n)));
        let system = System::<f32>::new(n, &entries, &b);
        for device in devices() {
            let a = SparseMatrix::from_host(device, system.a.clone());
            let solver = Iterative::compute(GMRES, a, Preconditioner::None);
            let found = solver.solve(upload(device, &system.b)).await?;
            let error = error(&found, &x, |_| 1.0).await?;
            assert!(
                error < if device.is_gpu() { gpu_bound } else { 2e-3 },
                "{device}, {unit}: {error:e}"
            );
        }
    }
    Ok(())
}

/// An incomplete factorization spreads the residual through the layer, away from the light unknowns beside it.
async fn a_stiff_layer_floats_between_penalties<T: Scalar>() -> Result<()> {
    const SIDE: usize = 12;
    let (stiffness, limit) = if is_single::<T>() {
        (16384.0, 0.03)
    } else {
        (1e8, 1e-4)
    };
    let (mut entries, mut b) = (Entries::new(), vec![0.0; SIDE * SIDE]);
    for (i, b) in b.iter_mut().enumerate() {
        let row = i / SIDE;
        let k = if (7..11).contains(&row) {
            stiffness
        } else {
            1.0
        };
        for j in [i.checked_sub(SIDE), (i % SIDE > 0).then(|| i - 1)]
            .into_iter()
            .flatten()
        {
            entries.extend([(i, i, k), (j, j, k), (i, j, -k), (j, i, -k)]);
        }
        if row.is_multiple_of(SIDE - 1) {
            entries.push((i, i, 64.0 * stiffness));
            *b = if row == 0 { 64.0 * stiffness } else { 0.0 };
        }
    }
    // The seven soft springs of each column share the stretch.
    let x = Vec::from_iter(
        (0..SIDE * SIDE).map(|i| 1.0 - ((i / SIDE).min(6) + i / SIDE / 11) as f64 / 7.0),
    );
    let system = System::<T>::new(SIDE * SIDE, &entries, &b);
    for device in devices() {
        let a = SparseMatrix::from_host(device, system.a.clone());
        for method in [Method::BiCgStab, GMRES] {
            let solver = Iterative::compute(method, &a, Preconditioner::Ilu { fill: 0 });
            match solver.solve(upload(device, &system.b)).await {
                Ok(found) => {
                    let error = error(&found, &x, |_| 1.0).await?;
                    assert!(error < limit, "{device}, {method:?}: {error:e}");
                }
                Err(error) => assert!(
                    is_single::<T>() && error.solution::<T>().is_some(),
                    "{device}: {error}"
                ),
            }
        }
    }
    Ok(())
}
