//! Singular matrices are refused on every route, and regular ones that come close are not.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use fastrand::Rng;
use futures::future::join_all;
use linflow::ErrorKind::{self, NotFinite, NotPositiveDefinite, RankDeficient, Singular};
use linflow::{
    Arg, Batch, BatchLlt, BatchLu, BatchQr, Device, DeviceMatrix, HostMatrix, Llt, Lu, Program, Qr,
    Result, Scalar, Side, matrix_market,
};

use crate::common::*;

for_every_scalar!(
    small_matrices_whose_pivot_is_noise_are_refused,
    singular_matrices_of_any_order_are_refused,
    markov_generators_are_refused_though_no_pivot_is_small,
    chains_of_ever_softer_springs_are_refused_unless_held,
    regular_matrices_whose_inverses_grow_are_solved,
    a_batch_refuses_only_its_singular_items,
    regular_matrices_with_small_pivots_are_solved,
    hilbert_matrices_are_solved_while_digits_remain,
    a_singular_matrix_has_factors_and_a_determinant_of_zero,
    a_lenient_factorization_finds_the_null_vector,
    a_lenient_factorization_still_refuses_nan,
    qr_refuses_a_column_in_which_larger_ones_cancel,
    qr_finds_such_a_column_among_many,
    qr_refuses_a_free_chain_and_solves_a_held_one,
);

/// An order for each of a GPU's kernels, and last one for the vendor's routines.
pub const ORDERS: [usize; 8] = [3, 12, 24, 60, 90, 120, 135, 790];

/// Those orders, but on the CPU, which has one method, not the last.
pub fn orders(device: &Device) -> &'static [usize] {
    &ORDERS[..ORDERS.len() - usize::from(!device.is_gpu())]
}

/// Orders and counts of batches: for a GPU's narrowest kernels, its crowded ones, its blocked ones, and
/// the vendor's routines, fanned out and batched.
pub fn batch_shapes(device: &Device) -> &'static [(usize, usize)] {
    const SHAPES: [(usize, usize); 10] = [
        (2, 1030),
        (7, 1030),
        (20, 9),
        (4, 1030),
        (27, 1030),
        (40, 193),
        (70, 193),
        (270, 9),
        (780, 3),
        (769, 49),
    ];
    &SHAPES[..if device.is_gpu() { SHAPES.len() } else { 3 }]
}

pub fn is_single<T: Scalar>() -> bool {
    size_of::<T::Real>() == 4
}

/// The Laplacian of a graph, added up in the type's own arithmetic. A complex one has its rows and columns
/// turned by phases.
fn laplacian<T: Scalar>(
    n: usize,
    edges: impl IntoIterator<Item = (usize, usize, f64)>,
) -> HostMatrix<T> {
    let mut a = from_fn(n, n, |_, _| T::ZERO);
    let is_complex = size_of::<T>() > size_of::<T::Real>();
    for (i, j, weight) in edges {
        let angle = if is_complex { i as f64 - j as f64 } else { 0.0 };
        let link = T::from_re_im(weight * angle.cos(), weight * angle.sin());
        a[(i, j)] -= link;
        a[(j, i)] -= conj(link);
        a[(i, i)] += real(weight);
        a[(j, j)] += real(weight);
    }
    a
}

/// A free chain of springs, whose stiffnesses span so many `decades`.
fn chain<T: Scalar>(n: usize, decades: f64, rng: &mut Rng) -> HostMatrix<T> {
    laplacian(
        n,
        (1..n).map(|i| (i - 1, i, 10_f64.powf(-decades * rng.f64()))),
    )
}

/// A chain with as many more edges between random nodes.
fn network<T: Scalar>(n: usize, rng: &mut Rng) -> HostMatrix<T> {
    let edges = (1..n).flat_map(|i| [i - 1, rng.usize(..i)].map(|j| (j, i, 0.1 + rng.f64())));
    laplacian(n, edges)
}

/// `a` with a spring from its first node to the ground, which makes it regular.
pub fn grounded<T: Scalar>(mut a: HostMatrix<T>, stiffness: f64) -> HostMatrix<T> {
    a[(0, 0)] += real(stiffness);
    a
}

/// The generator of a birth–death chain, whose columns add up to zero and whose null vector is geometric.
fn generator<T: Scalar>(n: usize, birth: f64) -> HostMatrix<T> {
    let mut a = from_fn(n, n, |_, _| T::ZERO);
    for (from, to, rate) in (1..n).flat_map(|i| [(i - 1, i, birth), (i, i - 1, 1.0 - birth)]) {
        a[(to, from)] += real(rate);
        a[(from, from)] -= real(rate);
    }
    a
}

/// A random matrix in which one row is a combination of all the others.
fn dependent_row<T: Scalar>(n: usize, rng: &mut Rng) -> HostMatrix<T> {
    let (mut a, weights, row) = (
        random::<T>(n, n, rng),
        random::<T>(n, 1, rng),
        rng.usize(..n),
    );
    for j in 0..n {
        let others = (0..n).filter(|&i| i != row);
        a[(row, j)] = others.fold(T::ZERO, |sum, i| sum + weights[(i, 0)] * a[(i, j)]);
    }
    a
}

/// `a` with its rows and its columns scaled, each within so many decades of one.
fn scaled<T: Scalar>(a: &HostMatrix<T>, decades: [f64; 2], rng: &mut Rng) -> HostMatrix<T> {
    let n = a.nrows();
    let [rows, columns] = decades.map(|decades| {
        Vec::from_iter((0..n).map(|_| 10_f64.powf(decades * (2.0 * rng.f64() - 1.0))))
    });
    from_fn(n, n, |i, j| a[(i, j)] * real(rows[i] * columns[j]))
}

/// Solves by each method that suits `a`: by LU, and if it is self-adjoint by Cholesky, both in place and
/// from a copy of the other triangle.
async fn solutions<T: Scalar>(
    device: &Device,
    a: &HostMatrix<T>,
    b: &HostMatrix<T>,
) -> Vec<Result<HostMatrix<T>>> {
    let (on_a, on_b) = (upload(device, a), upload(device, b));
    let mut solves = vec![Lu::compute(&on_a).solve(&on_b).to_host()];
    if *a == adjoint(a) {
        solves.push(Llt::compute(&on_a, Side::Upper).solve(&on_b).to_host());
        solves.push(
            Llt::compute(upload(device, a), Side::Lower)
                .solve(&on_b)
                .to_host(),
        );
    }
    join_all(solves).await
}

async fn assert_refused<T: Scalar>(device: &Device, a: &HostMatrix<T>, case: &str) {
    let b = from_fn(a.nrows(), 1, |_, _| T::ONE);
    for (method, x) in solutions(device, a, &b).await.into_iter().enumerate() {
        let kind = failure(x);
        let fits = match method {
            0 => matches!(kind, Some(Singular { .. })),
            _ => matches!(kind, Some(NotPositiveDefinite { .. })),
        };
        let n = a.nrows();
        assert!(fits, "{device}, {case}, n = {n}, method {method}: {kind:?}");
    }
}

async fn small_matrices_whose_pivot_is_noise_are_refused<T: Scalar>() -> Result<()> {
    let mut matrices = vec![
        from_rows::<T, 3>(&[[0.1, 0.2, 0.3], [0.4, 0.5, 0.6], [0.7, 0.8, 0.9]]),
        from_rows(&[[10.0, 3.0, 7.0], [3.0, 3.0, 0.0], [7.0, 0.0, 7.0]]),
    ];
    for (p, q) in (1..10).flat_map(|p| (1..10).map(move |q| (p, q))) {
        let [p, q] = [p, q].map(|tenths| f64::from(tenths) / 10.0);
        matrices.push(from_rows(&[[p, -p, 0.0], [-p, p + q, -q], [0.0, -q, q]]));
    }
    for device in devices() {
        join_all(
            matrices
                .iter()
                .map(|a| assert_refused(device, a, "together")),
        )
        .await;
        for a in &matrices[..9] {
            assert_refused(device, a, "alone").await;
        }
    }
    Ok(())
}

async fn singular_matrices_of_any_order_are_refused<T: Scalar>() -> Result<()> {
    let (mut rng, decades) = (Rng::with_seed(1), if is_single::<T>() { 3.0 } else { 9.0 });
    for device in devices() {
        for &n in orders(device) {
            let rng = &mut rng;
            let (mut repeated, part) = (random::<T>(n, n, rng), chain::<T>(n / 2 + 1, 1.0, rng));
            (0..n).for_each(|j| repeated[(n - 1, j)] = repeated[(n / 3, j)]);
            let floating = |i: usize, j: usize| match i.max(j) <= n / 2 {
                true => part[(i, j)],
                false => real((i == j).into()),
            };
            let mut cases = vec![
                ("a chain", chain(n, 1.0, rng)),
                ("a graded chain", chain(n, decades, rng)),
                ("a network", network(n, rng)),
                ("a floating part", from_fn(n, n, floating)),
                ("a repeated row", repeated),
                ("a dependent row", dependent_row(n, rng)),
                ("a dependent column", adjoint(&dependent_row(n, rng))),
                (
                    "scaled",
                    scaled(&dependent_row(n, rng), [2.0 * decades; 2], rng),
                ),
            ];
            if n < 200 {
                let [b, c] = [(); 2].map(|()| random::<T>(n, n - 1, rng));
                cases.push(("a Gram matrix", product(&b, &adjoint(&b))));
                cases.push(("a product", product(&b, &adjoint(&c))));
            }
            for (case, a) in &cases {
                assert_refused(device, a, case).await;
            }
        }
    }
    Ok(())
}

async fn markov_generators_are_refused_though_no_pivot_is_small<T: Scalar>() -> Result<()> {
    let huge = real::<T>(if is_single::<T>() { 1e30 } else { 1e290 });
    for device in devices() {
        for &n in orders(device) {
            let mut matrices = Vec::new();
            for birth in [0.03, 0.1, 0.3, 0.45, 0.7, 0.9] {
                let a = generator::<T>(n, birth);
                matrices.extend([adjoint(&a), from_fn(n, n, |i, j| a[(i, j)] * huge), a]);
            }
            join_all(
                matrices
                    .iter()
                    .map(|a| assert_refused(device, a, "a generator")),
            )
            .await;

            // Among regular ones, in a batch and in a program.
            matrices.push(grounded(generator(n, 0.3), -1.0));
            let (count, regular) = (2 * matrices.len(), matrices.len() - 1);
            let source = |k: usize| if k.is_multiple_of(2) { k / 2 } else { regular };
            let a = Batch::from_fn(device, count, n, n, |k, i, j| matrices[source(k)][(i, j)]);
            let mut inverses = vec![BatchLu::compute(&a).inverse()];
            if n <= 60 {
                let invert = |a: DeviceMatrix<T>| Lu::compute(&a).inverse();
                inverses.push(
                    Program::compile(device, Arg::<T>::matrix(n, n), invert)
                        .await?
                        .call_batch(&a),
                );
            }
            for inverses in inverses {
                let inverses = inverses.to_host().await?;
                for k in 0..count {
                    let is_refused = matches!(failure(inverses.get(k)), Some(Singular { .. }));
                    assert_eq!(
                        is_refused,
                        source(k) != regular,
                        "{device}, n = {n}, item {k}"
                    );
                }
            }
        }
    }
    Ok(())
}

/// Bᴴ·B, where each row of B says that an unknown is `ratio` times the one before. Its null vector is geometric.
pub fn decay<T: Scalar>(n: usize, ratio: f64) -> HostMatrix<T> {
    let mut a = from_fn(n, n, |_, _| T::ZERO);
    for i in 1..n {
        a[(i - 1, i - 1)] += real(ratio * ratio);
        a[(i, i)] += T::ONE;
        (a[(i - 1, i)], a[(i, i - 1)]) = (real(-ratio), real(-ratio));
    }
    a
}

/// Whether each matrix is refused: in a batch and, if it is small, in a program.
pub async fn cholesky_refusals<T: Scalar>(
    device: &Device,
    matrices: &[HostMatrix<T>],
) -> Result<Vec<Vec<bool>>> {
    let (count, n) = (matrices.len(), matrices[0].nrows());
    let a = upload_batch(device, matrices, (n, n));
    let mut factors = vec![BatchLlt::compute(&a, Side::Lower).l()];
    if n <= 60 {
        let factor = |a: DeviceMatrix<T>| Llt::compute(&a, Side::Lower).l();
        let program = Program::compile(device, Arg::<T>::matrix(n, n), factor).await?;
        factors.push(program.call_batch(&a));
    }
    let mut refusals = Vec::new();
    for factors in factors {
        let factors = factors.to_host().await?;
        let is_refused = |k| matches!(failure(factors.get(k)), Some(NotPositiveDefinite { .. }));
        refusals.push((0..count).map(is_refused).collect());
    }
    Ok(refusals)
}

async fn chains_of_ever_softer_springs_are_refused_unless_held<T: Scalar>() -> Result<()> {
    let digits = -epsilon::<T>().log10();
    for device in devices() {
        for &n in [6].iter().chain(&orders(device)[1..]) {
            let mut matrices = Vec::new();
            for decades in [0.8, 1.0, 1.3, 2.1, 3.0].map(|share| share * digits) {
                let ratio = 10_f64.powf(-decades / n as f64);
                let springs = (1..n).map(|i| (i - 1, i, 0.7 * ratio.powi(i as i32)));
                let free = [
                    laplacian(n, springs),
                    decay(n, ratio.sqrt()),
                    decay(n, -ratio.sqrt()),
                ];
                matrices.extend(
                    free.into_iter()
                        .flat_map(|a: HostMatrix<T>| [a.clone(), grounded(a, 1.0)]),
                );
            }
            let expected = Vec::from_iter((0..matrices.len()).map(|k| k % 2 == 0));
            for refusals in cholesky_refusals(device, &matrices).await? {
                assert_eq!(refusals, expected, "{device}, n = {n}, together");
            }
            for (k, a) in matrices
                .iter()
                .enumerate()
                .step_by(if n < 200 { 1 } else { 5 })
            {
                let shared = upload(device, a);
                for llt in [
                    Llt::compute(&shared, Side::Upper),
                    Llt::compute(upload(device, a), Side::Lower),
                ] {
                    let is_refused = matches!(failure(llt.await), Some(NotPositiveDefinite { .. }));
                    assert_eq!(is_refused, expected[k], "{device}, n = {n}, matrix {k}");
                }
            }
        }
    }
    Ok(())
}

async fn regular_matrices_whose_inverses_grow_are_solved<T: Scalar>() -> Result<()> {
    for device in devices() {
        for &n in orders(device) {
            // Its inverse holds powers of two, up to 2⁶⁰, but no terms cancel.
            let doubling = from_fn::<T>(n, n, |i, j| match j.wrapping_sub(i) {
                0 => T::ONE,
                1 if j <= 60 => real(-2.0),
                _ => T::ZERO,
            });
            for a in [adjoint(&doubling), doubling] {
                let b = from_fn(n, 1, |i, _| a[(i, 0)]);
                for x in solutions(device, &a, &b).await {
                    assert_solves(&a, &x?, &b, &format!("{device}"));
                }
            }
        }
    }
    Ok(())
}

async fn a_batch_refuses_only_its_singular_items<T: Scalar>() -> Result<()> {
    let mut rng = Rng::with_seed(2);
    for device in devices() {
        for &(n, count) in batch_shapes(device) {
            // Sound, singular, and suspect but regular.
            let items = [
                positive_definite::<T>(n, &mut rng),
                network(n, &mut rng),
                grounded(network(n, &mut rng), 1e3 * n as f64 * epsilon::<T>()),
            ];
            let a = Batch::from_fn(device, count, n, n, |k, i, j| items[k % 3][(i, j)]);
            let b = random::<T>(n, 1, &mut rng);
            let on_b = Batch::from_fn(device, count, n, 1, |_, i, _| b[(i, 0)]);
            let pivot = n - 1;
            for (x, kind) in [
                (
                    BatchLlt::compute(&a, Side::Lower).solve(&on_b),
                    NotPositiveDefinite { pivot },
                ),
                (BatchLu::compute(&a).solve(&on_b), Singular { pivot }),
            ] {
                let (x, case) = (x.to_host().await?, format!("{device}, n = {n}"));
                for k in 0..count {
                    assert_eq!(
                        failure(x.get(k)),
                        (k % 3 == 1).then_some(kind),
                        "{case}, item {k}"
                    );
                }
                for k in [0, 2] {
                    assert_solves(&items[k], &item(&x, k)?, &b, &case);
                }
            }
        }
    }
    Ok(())
}

async fn regular_matrices_with_small_pivots_are_solved<T: Scalar>() -> Result<()> {
    let (mut rng, decades) = (Rng::with_seed(3), if is_single::<T>() { 8.0 } else { 60.0 });
    for device in devices() {
        for &n in orders(device) {
            let rng = &mut rng;
            let (general, definite) = (random::<T>(n, n, rng), positive_definite::<T>(n, rng));
            let sizes =
                Vec::from_iter((0..n).map(|_| 10_f64.powf(decades * (2.0 * rng.f64() - 1.0))));
            let cases = [
                ("scaled rows", scaled(&general, [decades, 0.0], rng)),
                ("scaled columns", scaled(&general, [0.0, decades], rng)),
                (
                    "scaled alike",
                    from_fn(n, n, |i, j| definite[(i, j)] * real(sizes[i] * sizes[j])),
                ),
                ("a penalty", grounded(chain(n, 0.5, rng), 1e30)),
                // About two digits remain.
                (
                    "a soft support",
                    grounded(network(n, rng), 64.0 * n as f64 * epsilon::<T>()),
                ),
            ];
            for (case, a) in &cases {
                let b = from_fn(n, 1, |i, _| a[(i, 0)]);
                for x in solutions(device, a, &b).await {
                    let case = format!("{device}, {case}");
                    let x = x.unwrap_or_else(|error| panic!("{case}, n = {n}: {error}"));
                    assert_solves(a, &x, &b, &case);
                }
            }
        }
    }
    Ok(())
}

async fn hilbert_matrices_are_solved_while_digits_remain<T: Scalar>() -> Result<()> {
    let hilbert = |n| from_fn::<T>(n, n, |i, j| real(1.0 / (i + j + 1) as f64));
    let [regular, hopeless] = if is_single::<T>() { [5, 9] } else { [10, 15] }.map(hilbert);
    let ones = from_fn(regular.nrows(), 1, |_, _| T::ONE);
    for device in devices() {
        for x in solutions(device, &regular, &product(&regular, &ones)).await {
            assert!(
                all(&x?, |_, _, x| (wide(x) - 1.0).norm() < 0.02),
                "{device}"
            );
        }
        assert_refused(device, &hopeless, "Hilbert's").await;
    }
    Ok(())
}

async fn a_singular_matrix_has_factors_and_a_determinant_of_zero<T: Scalar>() -> Result<()> {
    let mut rng = Rng::with_seed(5);
    for device in devices() {
        let mut matrices = vec![
            from_rows::<T, 2>(&[[1.0, 2.0], [2.0, 4.0]]),
            from_rows(&[[0.0]]),
        ];
        for &n in orders(device) {
            let full = random::<T>(n, n, &mut rng);
            matrices.push(from_fn(
                n,
                n,
                |i, j| if j == 1 { T::ZERO } else { full[(i, j)] },
            ));
            matrices.push(dependent_row(n, &mut rng));
        }
        // Dependants are made both while the failure is in flight and once it is known.
        for (k, a) in matrices.iter().enumerate() {
            let (lu, case) = (
                Lu::compute(upload(device, a)),
                format!("{device}, matrix {k}"),
            );
            if k % 3 == 0 {
                assert!(
                    matches!(failure((&lu).await), Some(Singular { .. })),
                    "{case}"
                );
            }
            assert_eq!(lu.determinant().await?, T::ZERO, "{case}");
            assert_eq!(
                wide(lu.log_abs_determinant().await?).re,
                f64::NEG_INFINITY,
                "{case}"
            );
            assert!(wide(lu.rcond().await?).re < epsilon::<T>(), "{case}");
            let permuted = (lu.p() * upload(device, a)).to_host().await?;
            assert_factors(
                &permuted,
                &lu.l().to_host().await?,
                &lu.u().to_host().await?,
                &case,
            );

            // A solve fails, and so does all that is computed from it, even another determinant.
            let derived = Lu::compute_lenient(lu.inverse());
            for kind in [
                failure(derived.determinant().await),
                failure(derived.rcond().await),
                failure(lu.await),
            ] {
                assert!(matches!(kind, Some(Singular { .. })), "{case}: {kind:?}");
            }
        }
    }
    Ok(())
}

/// Asserts that `x` is finite, and that A·x vanishes but for rounding.
fn assert_null_vector<T: Scalar>(a: &HostMatrix<T>, x: &HostMatrix<T>, case: &str) {
    assert!(norm(x) > 0.0, "{case}");
    let zeros = from_fn(a.nrows(), 1, |_, _| T::ZERO);
    let bound = 8.0 * a.nrows() as f64 * epsilon::<T>() * norm(a) * norm(x);
    let widen = |x: &HostMatrix<T>| Vec::from_iter(x.as_slice().iter().map(|&x| wide(x)));
    assert_within(&times(a, &widen(x)), &widen(&zeros), bound, case);
}

async fn a_lenient_factorization_finds_the_null_vector<T: Scalar>() -> Result<()> {
    let mut rng = Rng::with_seed(4);
    for device in devices() {
        for &n in orders(device) {
            let case = &format!("{device}, n = {n}");
            // One is shifted by an eigenvalue exactly, and the last has a positive pivot of 2ε.
            let shifted =
                from_fn::<T>(n, n, |i, j| real(if i == j { i as f64 - 1.0 } else { 0.0 }));
            let mut barely = identity::<T>(n);
            (barely[(0, n - 1)], barely[(n - 1, 0)]) = (T::ONE, T::ONE);
            barely[(n - 1, n - 1)] = real(1.0 + 2.0 * epsilon::<T>());
            let items = [shifted, network(n, &mut rng), barely];
            let b = from_fn::<T>(n, 1, |i, _| real(1.0 + i as f64 / n as f64));
            let (on_b, batch) = (upload(device, &b), upload_batch(device, &items, (n, n)));
            let sides = Batch::from_fn(device, 3, n, 1, |_, i, _| b[(i, 0)]);
            let together = BatchLu::compute_lenient(&batch)
                .solve(&sides)
                .to_host()
                .await?;
            for (k, a) in items.iter().enumerate() {
                let x = Lu::compute_lenient(upload(device, a)).solve(&on_b);
                assert_null_vector(a, &x.to_host().await?, case);
                assert_null_vector(a, &item(&together, k)?, case);
            }

            assert_refused(device, &items[2], "barely definite").await;
            let x = Llt::compute_lenient(upload(device, &items[2]), Side::Lower).solve(&on_b);
            assert_null_vector(&items[2], &x.to_host().await?, case);
            let together = BatchLlt::compute_lenient(&batch, Side::Lower).solve(&sides);
            let together = together.to_host().await?;
            assert_null_vector(&items[2], &item(&together, 2)?, case);
            assert_eq!(
                failure(together.get(0)),
                Some(NotPositiveDefinite { pivot: 0 })
            );
        }
    }
    Ok(())
}

async fn a_lenient_factorization_still_refuses_nan<T: Scalar>() -> Result<()> {
    for device in devices() {
        for &n in orders(device) {
            // The NaN comes after a zero pivot, and still decides.
            let element = |i, j| {
                if (i, j) == (n - 2, n - 1) {
                    nan()
                } else {
                    T::ZERO
                }
            };
            let a = DeviceMatrix::from_fn(device, n, n, element);
            let found: [Option<ErrorKind>; 2] = [
                failure(Lu::compute(&a).await),
                failure(Lu::compute_lenient(&a).await),
            ];
            assert_eq!(found, [Some(NotFinite); 2], "{device}, n = {n}");
        }
    }
    Ok(())
}

/// Solves a public matrix as a dense one, for a solution of ones, and asserts that to within `error`.
async fn solve_public<T: Scalar>(name: &str, error: f64) -> Result<()> {
    let folder = std::env::var_os("LINFLOW_DATA").expect("LINFLOW_DATA is not set");
    let file = File::open(Path::new(&folder).join("mtx").join(name))?;
    let matrix = matrix_market::read::<T>(BufReader::new(file))?;
    let n = matrix.shape().0;
    let mut a = from_fn(n, n, |_, _| T::ZERO);
    (matrix.triplets().iter()).for_each(|&(i, j, value)| a[(i, j)] += value);
    let b = product(&a, &from_fn(n, 1, |_, _| T::ONE));
    for device in devices() {
        for x in solutions(device, &a, &b).await {
            let x = x.unwrap_or_else(|error| panic!("{device}, {name}: {error}"));
            assert!(
                all(&x, |_, _, x| (wide(x) - 1.0).norm() < error),
                "{device}, {name}"
            );
        }
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs the data folder that LINFLOW_DATA names"]
async fn public_matrices_are_solved() -> Result<()> {
    for name in [
        "1138_bus", "gr_30_30", "jpwh_991", "nos7", "orsirr_1", "west0479",
    ] {
        solve_public::<f64>(&format!("{name}.mtx"), 1e-5).await?;
    }
    for name in ["1138_bus", "gr_30_30", "jpwh_991", "orsirr_1"] {
        solve_public::<f32>(&format!("{name}.mtx"), 0.05).await?;
    }
    solve_public::<linflow::Complex<f32>>("young1c.mtx", 1e-4).await
}

/// How `Qr` fails to solve with `a`, which it must do alike alone and in a batch.
async fn qr_failure<T: Scalar>(device: &Device, a: &HostMatrix<T>) -> Result<Option<ErrorKind>> {
    let b = from_fn(a.nrows(), 1, |_, _| T::ONE);
    let alone = failure(
        Qr::compute(upload(device, a))
            .solve(upload(device, &b))
            .await,
    );
    let [a, b] = [a, &b].map(|x| upload_batch(device, &[x.clone(), x.clone()], x.shape()));
    let batched = BatchQr::compute(a).solve(b).to_host().await?;
    assert_eq!(failure(batched.get(1)), alone);
    Ok(alone)
}

async fn qr_refuses_a_column_in_which_larger_ones_cancel<T: Scalar>() -> Result<()> {
    let mut rng = Rng::with_seed(1);
    for device in devices() {
        for (rows, epoch) in [(5, 1000), (30, 1000), (30, 10_000), (3000, 10_000)] {
            // Starts, ends and durations, which are all exact.
            let times = (0..rows).map(|_| (rng.u32(epoch..2 * epoch), rng.u32(1..20)));
            let times = Vec::from_iter(times.map(|(s, d)| [s, s + d, d].map(f64::from)));
            let mut a = from_rows::<T, 3>(&times);
            assert_eq!(
                qr_failure(device, &a).await?,
                Some(RankDeficient { index: 2 })
            );
            assert_eq!(
                qr_failure(device, &adjoint(&a)).await?,
                Some(RankDeficient { index: 2 })
            );

            (0..rows).for_each(|i| a[(i, 2)] += real(10.0 * rng.f64()));
            assert_eq!(qr_failure(device, &a).await?, None);
        }
    }
    Ok(())
}

async fn qr_finds_such_a_column_among_many<T: Scalar>() -> Result<()> {
    let mut rng = Rng::with_seed(3);
    for device in devices() {
        for (m, n) in [(8, 5), (30, 12), (60, 40), (200, 120), (600, 530)] {
            let (mut a, index) = (random::<T>(m, n, &mut rng), n - 2);
            for i in 0..m {
                let (start, duration) = (rng.u32(100_000..200_000), rng.u32(1..20));
                let times = [start, start + duration, duration].map(|x| real(x.into()));
                [a[(i, 0)], a[(i, n / 2)], a[(i, index)]] = times;
            }
            assert_eq!(
                qr_failure(device, &a).await?,
                Some(RankDeficient { index }),
                "{device}, {m}×{n}"
            );
        }
    }
    Ok(())
}

async fn qr_refuses_a_free_chain_and_solves_a_held_one<T: Scalar>() -> Result<()> {
    let mut rng = Rng::with_seed(2);
    for device in devices() {
        let mut chains = Vec::from_iter((0..30).map(|k| chain::<T>(4 + k % 7, 3.0, &mut rng)));
        // This one is graded, so it is eliminated first.
        let n = if is_single::<T>() { 12 } else { 24 };
        chains.push(laplacian(
            n,
            (1..n).map(|i| (i - 1, i, 0.45_f64.powi(i as i32))),
        ));
        // These take a GPU's wider kernels and the vendor's routines, with and without the elimination.
        for n in [24, 60, 135, 300] {
            let soft = |i| 0.45_f64.powi(i as i32).max(1e-4);
            chains.push(laplacian(
                n,
                (1..n).map(|i| (i - 1, i, 1.0 - 0.5 * rng.f64())),
            ));
            chains.push(laplacian(n, (1..n).map(|i| (i - 1, i, soft(i)))));
        }
        for a in chains {
            let found = qr_failure(device, &a).await?;
            assert!(
                matches!(found, Some(RankDeficient { .. })),
                "{device}, n = {}",
                a.nrows()
            );

            let (a, b) = (
                grounded(a.clone(), 1.0),
                random::<T>(a.nrows(), 1, &mut rng),
            );
            let x = Qr::compute(upload(device, &a)).solve(upload(device, &b));
            assert_solves(&a, &x.to_host().await?, &b, "a held chain");
        }
    }
    Ok(())
}

#[tokio::test]
async fn qr_takes_subnormal_columns() -> Result<()> {
    let t = f64::MIN_POSITIVE / 256.0;
    for device in devices() {
        let a = DeviceMatrix::from_rows(device, &[[2.0 * t, t], [t, 2.0 * t]]);
        let b = DeviceMatrix::from_rows(device, &[[4.0 * t], [5.0 * t]]);
        let x = Qr::compute(a).solve(b).to_host().await?;
        assert!((x[(0, 0)] - 1.0).abs() + (x[(1, 0)] - 2.0).abs() < 1e-11);
    }
    Ok(())
}

/// A network fills in with products too small to change the diagonal, which all have one sign.
#[tokio::test]
async fn large_networks_are_refused() -> Result<()> {
    let mut rng = Rng::with_seed(6);
    for device in devices() {
        // So many go to a GPU's own kernels.
        let (n, count) = (700, if device.is_gpu() { 42 } else { 1 });
        let a = network::<linflow::Complex<f32>>(n, &mut rng);
        let batch = upload_batch(device, &vec![a; count], (n, n));
        let (b, pivot) = (batch.block(0, 0, n, 1), n - 1);
        let x = BatchLu::compute(&batch).solve(&b).to_host().await?;
        assert_eq!(failure(x.get(0)), Some(Singular { pivot }), "{device}");
        let x = BatchLlt::compute(&batch, Side::Lower).solve(&b);
        let found = failure(x.to_host().await?.get(0));
        assert_eq!(found, Some(NotPositiveDefinite { pivot }), "{device}");

        for n in [1500, 3000].into_iter().filter(|_| device.is_gpu()) {
            assert_refused(device, &network::<f32>(n, &mut rng), "real").await;
            let a = network::<linflow::Complex<f32>>(n, &mut rng);
            assert_refused(device, &a, "complex").await;
        }
    }
    Ok(())
}
