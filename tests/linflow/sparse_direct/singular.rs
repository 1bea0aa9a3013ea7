//! Matrices that are singular to rounding, those that are just clear of it, and the condition number.

use super::*;

for_all!(
    small_singular_matrices_are_refused,
    floating_structures_are_refused_and_held_ones_solved,
    ill_conditioned_matrices_are_solved,
    lenient_factors_find_null_vectors,
    rcond_is_that_of_the_inverse
);

/// The Laplacian of springs `(i, j, stiffness)`, summed in `T`'s own precision. `turn` multiplies the
/// rows and the columns, which moves the null vectors away from all ones.
fn springs<T: Scalar>(
    n: usize,
    edges: &[(usize, usize, f64)],
    turn: &dyn Fn(usize, usize) -> C64,
) -> HostSparse<T> {
    let spring = |&(i, j, k): &(usize, usize, f64)| [(i, i, k), (j, j, k), (i, j, -k), (j, i, -k)];
    let entries = edges.iter().flat_map(spring);
    sparse(
        n,
        &entries.map(|(i, j, k)| (i, j, k * turn(i, j))).collect(),
    )
}

fn straight(_: usize, _: usize) -> C64 {
    C64::ONE
}

#[track_caller]
fn assert_singular<T: Scalar>(factor: &Factor<T>, case: &str) {
    match (factor.failure(), factor) {
        (Some(ErrorKind::Singular { .. }), _) => {}
        (Some(ErrorKind::NotPositiveDefinite { .. }), Factor::Llt(_)) => {}
        (found, _) => panic!("{case}: {found:?}"),
    }
}

fn small_singular_matrices_are_refused<T: Scalar>(device: &Device, kind: Kind, case: &str) {
    let chain = |p: f64, q: f64| springs::<T>(3, &[(0, 1, p), (1, 2, q)], &straight);
    let mut all = Vec::from_iter(
        (0..81).map(|k| chain(f64::from(k / 9 + 1) / 10.0, f64::from(k % 9 + 1) / 10.0)),
    );
    // cuDSS takes long over each analysis.
    all.truncate(if device.is_gpu() { 30 } else { 81 });
    let mut again = Factor::of(
        kind,
        device,
        &from_rows(&[&[2.0, 1.0, 0.0], &[1.0, 2.0, 1.0], &[0.0, 1.0, 2.0]]),
    );
    for a in &all[..if device.is_gpu() { 3 } else { 81 }] {
        again.refactor(&SparseMatrix::from_host(device, a.clone()));
        assert_singular(&again, &format!("{case}, again, {a:?}"));
    }
    all.push(from_rows(&[
        &[10.0, 3.0, 7.0],
        &[3.0, 3.0, 0.0],
        &[7.0, 0.0, 7.0],
    ]));
    if kind == Kind::Lu {
        all.push(from_rows(&[
            &[0.1, 0.2, 0.3],
            &[0.4, 0.5, 0.6],
            &[0.7, 0.8, 0.9],
        ]));
    }
    // Products with one rank too few.
    let mut rng = Rng::with_seed(14);
    for n in (2..8).cycle().take(if device.is_gpu() { 6 } else { 60 }) {
        let left = random::<T>(n, n - 1, &mut rng);
        let right = if kind == Kind::Lu {
            random(n - 1, n, &mut rng)
        } else {
            adjoint(&left)
        };
        let a = product(&left, &right);
        all.push(sparse(
            n,
            &(0..n * n)
                .map(|k| (k / n, k % n, wide(a[(k / n, k % n)])))
                .collect(),
        ));
    }
    for a in &all {
        assert_singular(&Factor::of(kind, device, a), &format!("{case}, {a:?}"));
    }
}

fn grid(side: usize, stiffness: &mut dyn FnMut() -> f64) -> Vec<(usize, usize, f64)> {
    let n = side * side;
    let across = (0..n).filter(|i| i % side > 0).map(|i| (i - 1, i));
    let edges = across.chain((side..n).map(|i| (i - side, i)));
    edges.map(|(i, j)| (i, j, stiffness())).collect()
}

/// The stiffness of a plane truss on a grid with uneven joints, which can shift and turn.
fn truss(side: usize, rng: &mut Rng) -> Triplets {
    let joint = |k: usize| {
        [
            (k % side) as f64 + 0.4 * rng.f64(),
            (k / side) as f64 + 0.4 * rng.f64(),
        ]
    };
    let joints = Vec::from_iter((0..side * side).map(joint));
    let braces = (side..side * side)
        .filter(|i| i % side > 0)
        .map(|i| (i - side - 1, i, 1e7));
    let mut triplets = Triplets::new();
    for (i, j, k) in grid(side, &mut || 2.1e7).into_iter().chain(braces) {
        let [x, y] = [0, 1].map(|axis| joints[j][axis] - joints[i][axis]);
        let ends = [(2 * i, x), (2 * i + 1, y), (2 * j, -x), (2 * j + 1, -y)];
        let pairs = ends
            .iter()
            .flat_map(|p| ends.map(|q| (p.0, q.0, p.1 * q.1)));
        triplets.extend(pairs.map(|(p, q, z)| (p, q, (k * z / x.hypot(y).powi(3)).into())));
    }
    triplets
}

fn floating_structures_are_refused_and_held_ones_solved<T: Scalar>(
    device: &Device,
    kind: Kind,
    case: &str,
) {
    let (n, mut rng) = (400, Rng::with_seed(15));
    // Signs and scales. An LU's differ between its rows and its columns.
    let scales =
        Vec::from_iter((0..2 * n).map(|_| {
            (0.5 + rng.f64()) * f64::from([-10, 10][rng.usize(..2)]).powi(rng.i32(-3..4))
        }));
    let scaled =
        |i: usize, j: usize| C64::from(scales[i] * scales[j + usize::from(kind == Kind::Lu) * n]);
    let mut network = Vec::from_iter((1..n).map(|i| (rng.usize(..i), i, 0.1 + rng.f64())));
    network.extend((0..n).map(|i| (i, (i + rng.usize(1..n)) % n, 0.1 + rng.f64())));
    let star = Vec::from_iter((1..n).map(|i| (0, i, 0.1)));
    let mut all = vec![
        springs::<T>(n, &grid(20, &mut || 0.1 + rng.f64()), &straight),
        springs(n, &grid(20, &mut || 0.3), &straight),
        springs(n, &grid(20, &mut || 0.1 + rng.f64()), &scaled),
        springs(n, &network, &straight),
        springs(n, &star, &straight),
        sparse(200, &truss(10, &mut rng)),
    ];
    // Only three unknowns float, beside many that are held.
    let mut island: Triplets = torus(20, 1e-3);
    let floating = springs::<T>(3, &[(0, 1, 0.4), (1, 2, 0.1)], &straight);
    island.extend(floating.triplets().map(|(i, j, z)| (n + i, n + j, wide(z))));
    all.push(sparse(n + 3, &island));
    for (index, a) in all.iter().enumerate() {
        let case = format!("{case}, matrix {index}");
        assert_singular(&Factor::of(kind, device, a), &case);
        let stiffer = |(i, j, z)| {
            (
                i,
                j,
                wide(z)
                    * if i == j {
                        1.0 + 400.0 * epsilon::<T>()
                    } else {
                        1.0
                    },
            )
        };
        let held = sparse::<T>(a.nrows(), &a.triplets().map(stiffer).collect());
        let b = random(a.nrows(), 1, &mut rng);
        assert_solves(
            &held,
            &Factor::of(kind, device, &held).solve(&upload(device, &b)),
            &b,
            &case,
        );
    }
}

fn ill_conditioned_matrices_are_solved<T: Scalar>(device: &Device, kind: Kind, case: &str) {
    let order = if epsilon::<T>() < 1e-10 { 10 } else { 6 };
    let hilbert = |k: usize| {
        (
            k / order,
            k % order,
            (1.0 / (k / order + k % order + 1) as f64).into(),
        )
    };
    // In single precision its condition number is past 1 / ε, but its entries are exact.
    let (n, h) = (12_000, 0.1);
    let sides = (1..n).flat_map(|i| [(i, i - 1, -h), (i - 1, i, -h)]);
    let poisson = (0..n).map(|i| (i, i, 2.0 * h)).chain(sides);
    let mut penalty = torus(10, 0.0);
    penalty.push((0, 0, 1e30.into()));
    for a in [
        sparse::<T>(order, &(0..order * order).map(hilbert).collect()),
        sparse(n, &poisson.map(|(i, j, x)| (i, j, x.into())).collect()),
        sparse(100, &penalty),
    ] {
        // cuDSS's Cholesky works in single precision, where that one's last pivot may come out negative.
        if a.nrows() == n && kind == Kind::Llt && order == 6 && device.is_gpu() {
            continue;
        }
        let b = random(a.nrows(), 1, &mut Rng::with_seed(16));
        let x = Factor::of(kind, device, &a).solve(&upload(device, &b));
        assert_solves(&a, &x, &b, &format!("{case}, order {}", a.nrows()));
    }
}

fn lenient_factors_find_null_vectors<T: Scalar>(device: &Device, kind: Kind, case: &str) {
    let mut rng = Rng::with_seed(17);
    // A last pivot that is one unit of rounding, and positive.
    let mut all = vec![from_rows::<T>(&[&[1.0, 1.0], &[1.0, 1.0 + epsilon::<T>()]])];
    if kind != Kind::Llt {
        let path = Vec::from_iter((1..50).map(|i| (i - 1, i, 1.0)));
        all.extend([
            from_rows(&[&[1.0, 2.0], &[2.0, 4.0]]),
            from_rows(&[&[1e-9, 0.0, 0.0], &[0.0, 0.0, 0.0], &[0.0, 0.0, -2e-9]]),
            from_rows(&[&[1.0, 1.0, 1.0], &[1.0, 0.0, 0.0], &[1.0, 0.0, 0.0]]),
            springs(50, &path, &straight),
            springs(100, &grid(10, &mut || 0.1 + rng.f64()), &straight),
        ]);
    }
    if kind == Kind::Lu {
        all.push(sparse(
            50,
            &(1..50).map(|i| (i, i - 1, C64::new(1.0, 0.5))).collect(),
        ));
    }
    for (index, a) in all.iter().enumerate() {
        let (case, n) = (format!("{case}, matrix {index}"), a.nrows());
        let on_device = SparseMatrix::from_host(device, a.clone());
        assert_singular(&Factor::new(kind, &on_device, Side::Lower), &case);
        let mut factor = Factor::lenient(kind, &on_device, Side::Lower);
        factor.refactor(&on_device);
        let b = from_fn(n, 1, |i, _| real::<T>(2.0 + i as f64));
        let x = factor.solve(&upload(device, &b));
        assert_solves(a, &x, &b, &case);
        let x = fetch(&x).unwrap().into_vec().into_iter().map(wide);
        let triplets = a.triplets().map(|(i, j, z)| (i, j, wide(z))).collect();
        let error = backward_error(&triplets, &Vec::from_iter(x), &vec![C64::ZERO; n], n);
        assert!(error < 64.0 * epsilon::<T>(), "{case}: {error:e}");
        assert!(factor.rcond().unwrap() < 8.0 * epsilon::<T>(), "{case}");
    }
}

fn rcond_is_that_of_the_inverse<T: Scalar>(device: &Device, kind: Kind, case: &str) {
    let mut rng = Rng::with_seed(18);
    for (n, per_row, border) in [(0, 2, 0), (1, 2, 0), (40, 4, 0), (120, 24, 0), (400, 2, 1)] {
        let scales = Vec::from_iter((0..=n).map(|_| 10_f64.powf(2.0 * rng.f64())));
        let mut triplets = suitable(kind, n, per_row);
        let edge = (1..n * border).map(|i| (i, C64::new(rng.f64(), rng.f64()) / 20.0));
        triplets.extend(edge.flat_map(|(i, z)| [(i, 0, z), (0, i, z.conj())]));
        (triplets.iter_mut())
            .for_each(|(i, j, z)| *z *= scales[*i] * scales[*j + usize::from(kind == Kind::Lu)]);
        let a = sparse::<T>(n, &triplets);
        let factor = Factor::of(kind, device, &a);
        let inverse = fetch(&factor.solve(&DeviceMatrix::identity(device, n))).unwrap();
        let mut sums = vec![0.0; n];
        a.triplets().for_each(|(_, j, z)| sums[j] += wide(z).norm());
        let column = |j| (0..n).map(|i| wide(inverse[(i, j)]).norm()).sum::<f64>();
        let norms = sums.into_iter().fold(0.0, f64::max) * (0..n).map(column).fold(0.0, f64::max);
        let ratio = factor.rcond().unwrap() * norms.max(1.0);
        assert!((0.999..2.0).contains(&ratio), "{case}, n = {n}: {ratio}");
    }
    let failed = Factor::of(kind, device, &from_rows::<T>(&[&[0.0]]));
    assert_eq!(
        failure(failed.rcond()),
        Some(ErrorKind::Singular { pivot: 0 }),
        "{case}"
    );
}
