//! The sparse direct solvers, against residuals by plain loops.
//!
//! Where `LINFLOW_CUDSS` demands cuDSS, the tests also assert that a GPU used it.

mod memory;
mod singular;
mod symmetry;

use std::fs::{self, File};
use std::io::BufReader;
use std::path::PathBuf;

use fastrand::Rng;
use futures::executor::block_on;
use linflow::{
    Complex, Device, DeviceMatrix, ErrorKind, HostMatrix, HostSparse, Op, Result, Scalar, Side,
    SparseEngine, SparseLdlt, SparseLlt, SparseLu, SparseMatrix, matrix_market,
};

use crate::common::{
    C64, LAYOUTS, adjoint, devices, epsilon, failure, from_fn, laid_out, product, random, real,
    upload, wide,
};

type Triplets = Vec<(usize, usize, C64)>;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Llt,
    Ldlt,
    Lu,
}

const KINDS: [Kind; 3] = [Kind::Llt, Kind::Ldlt, Kind::Lu];

#[derive(Clone)]
enum Factor<T: Scalar> {
    Llt(SparseLlt<T>),
    Ldlt(SparseLdlt<T>),
    Lu(SparseLu<T>),
}

macro_rules! each {
    ($factor:expr, $name:ident => $body:expr) => {
        match $factor {
            Factor::Llt($name) => $body,
            Factor::Ldlt($name) => $body,
            Factor::Lu($name) => $body,
        }
    };
}

impl<T: Scalar> Factor<T> {
    fn new(kind: Kind, a: &SparseMatrix<T>, side: Side) -> Self {
        match kind {
            Kind::Llt => Self::Llt(SparseLlt::compute(a, side).into_inner()),
            Kind::Ldlt => Self::Ldlt(SparseLdlt::compute(a, side).into_inner()),
            Kind::Lu => Self::Lu(SparseLu::compute(a).into_inner()),
        }
    }

    fn lenient(kind: Kind, a: &SparseMatrix<T>, side: Side) -> Self {
        match kind {
            Kind::Llt => Self::Llt(SparseLlt::compute_lenient(a, side).into_inner()),
            Kind::Ldlt => Self::Ldlt(SparseLdlt::compute_lenient(a, side).into_inner()),
            Kind::Lu => Self::Lu(SparseLu::compute_lenient(a).into_inner()),
        }
    }

    fn of(kind: Kind, device: &Device, a: &HostSparse<T>) -> Self {
        Self::new(
            kind,
            &SparseMatrix::from_host(device, a.clone()),
            Side::Lower,
        )
    }

    fn refactor(&mut self, a: &SparseMatrix<T>) {
        each!(self, factor => factor.refactor(a));
    }

    fn solve(&self, b: &DeviceMatrix<T>) -> Op<DeviceMatrix<T>> {
        each!(self, factor => factor.solve(b))
    }

    fn rcond(&self) -> Result<f64> {
        block_on(each!(self, factor => factor.rcond())).map(|rcond| wide(rcond).re)
    }

    fn failure(&self) -> Option<ErrorKind> {
        failure(block_on(each!(self, factor => factor.ready())))
    }

    #[track_caller]
    fn assert_first_engine(&self, device: &Device, case: &str) {
        let expected = match std::env::var("LINFLOW_CUDSS").unwrap_or_default().as_str() {
            _ if !device.is_gpu() => SparseEngine::Faer,
            "off" => SparseEngine::Faer,
            "" | "auto" => return,
            _ => SparseEngine::Cudss,
        };
        assert_eq!(
            each!(self, factor => factor.engine()),
            Some(expected),
            "{case}"
        );
    }
}

fn fetch<T: Scalar>(x: &DeviceMatrix<T>) -> Result<HostMatrix<T>> {
    block_on(x.to_host())
}

fn sparse<T: Scalar>(n: usize, triplets: &Triplets) -> HostSparse<T> {
    let narrow = |&(i, j, z): &(usize, usize, C64)| (i, j, T::from_re_im(z.re, z.im));
    HostSparse::from_triplets(n, n, &Vec::from_iter(triplets.iter().map(narrow))).unwrap()
}

fn from_rows<T: Scalar>(rows: &[&[f64]]) -> HostSparse<T> {
    let n = rows.len();
    let all = (0..n * n).map(|k| (k / n, k % n, C64::from(rows[k / n][k % n])));
    sparse(n, &all.filter(|entry| entry.2 != C64::ZERO).collect())
}

/// A matrix that suits `kind` and no simpler method, with about `per_row` entries in a row. Few
/// have faer work by columns, and many by blocks.
fn suitable(kind: Kind, n: usize, per_row: usize) -> Triplets {
    let (mut rng, mut triplets) = (Rng::with_seed(n as u64), Triplets::new());
    let strong = 4.0 * per_row as f64;
    for i in 0..n {
        let (j, value) = match kind {
            Kind::Llt => (i, strong.into()),
            // Pairs of unknowns whose diagonal entries are absent, or negative if one is left over.
            Kind::Ldlt if i ^ 1 < n => {
                (i ^ 1, C64::new(strong, if i % 2 == 0 { 1.0 } else { -1.0 }))
            }
            Kind::Ldlt => (i, (-strong).into()),
            Kind::Lu => ((i + n / 2) % n, C64::new(strong, 1.0)),
        };
        triplets.push((i, j, value));
        for j in Vec::from_iter((0..per_row / 2).map(|_| rng.usize(..n))) {
            let value = C64::new(rng.f64() - 0.5, rng.f64() - 0.5);
            if i != j {
                let mirror = if kind == Kind::Lu {
                    0.5 * value
                } else {
                    value.conj()
                };
                triplets.extend([(i, j, value), (j, i, mirror)]);
            }
        }
    }
    triplets
}

/// The largest ‖b − A·x‖ / (‖A‖·‖x‖ + ‖b‖) of any column, in the infinity norm.
fn backward_error(a: &Triplets, x: &[C64], b: &[C64], n: usize) -> f64 {
    let norm = |v: &[C64]| v.iter().map(|z| z.norm()).fold(0.0, f64::max);
    assert!(x.len() == b.len() && x.iter().all(|x| x.is_finite()));
    let mut sums = vec![C64::ZERO; n];
    a.iter().for_each(|&(i, _, value)| sums[i] += value.norm());
    let columns = x.chunks(n.max(1)).zip(b.chunks(n.max(1)));
    let errors = columns.map(|(x, b)| {
        let mut r = b.to_vec();
        a.iter().for_each(|&(i, j, value)| r[i] -= value * x[j]);
        norm(&r) / (norm(&sums) * norm(x) + norm(b))
    });
    errors.fold(0.0, f64::max)
}

#[track_caller]
fn assert_solves<T: Scalar>(
    a: &HostSparse<T>,
    x: &DeviceMatrix<T>,
    b: &HostMatrix<T>,
    case: &str,
) -> f64 {
    let x = fetch(x).unwrap_or_else(|error| panic!("{case}: {error}"));
    assert_eq!(x.shape(), b.shape(), "{case}");
    let [x, b] = [&x, b].map(|of| Vec::from_iter(of.as_slice().iter().map(|&z| wide(z))));
    let triplets = a.triplets().map(|(i, j, z)| (i, j, wide(z))).collect();
    let error = backward_error(&triplets, &x, &b, a.shape().0);
    assert!(error <= 64.0 * epsilon::<T>(), "{case}: {error:e}");
    error
}

/// Runs each generic `fn name<T>(&Device, Kind, case: &str)` for all types, devices and kinds.
macro_rules! for_all {
    ($($name:ident),+ $(,)?) => {
        mod all {$(
            #[test]
            fn $name() {
                use super::{C64, Complex, $name as test};
                super::run_all([test::<f32>, test::<f64>, test::<Complex<f32>>, test::<C64>]);
            }
        )+}
    };
}
use for_all;

fn run_all(tests: [fn(&Device, Kind, &str); 4]) {
    for (test, name) in tests.into_iter().zip(["f32", "f64", "c32", "c64"]) {
        for (device, kind) in devices()
            .iter()
            .flat_map(|device| KINDS.map(|kind| (device, kind)))
        {
            test(device, kind, &format!("{device}, {name}, {kind:?}"));
        }
    }
}

for_all!(solves_every_size_and_layout, singular_matrices_are_errors);

fn solves_every_size_and_layout<T: Scalar>(device: &Device, kind: Kind, case: &str) {
    let mut rng = Rng::with_seed(1);
    for (n, per_row, widths) in [
        (0, 2, &[0, 2][..]),
        (1, 2, &[1]),
        (2, 2, &[0, 1, 256, 257]),
        (33, 4, &[3; LAYOUTS]),
        (300, 24, &[2]),
    ] {
        let (a, case) = (
            sparse::<T>(n, &suitable(kind, n, per_row)),
            format!("{case}, n = {n}"),
        );
        let factor = Factor::of(kind, device, &a);
        for (layout, &width) in widths.iter().enumerate() {
            let b = random(n, width, &mut rng);
            assert_solves(&a, &factor.solve(&laid_out(device, &b, layout)), &b, &case);
        }
        assert_eq!(factor.failure(), None, "{case}");
        factor.assert_first_engine(device, &case);
    }
}

/// The Laplacian of a grid with no boundary, whose null vector is all ones, plus `shift` on the diagonal.
fn torus(side: usize, shift: f64) -> Triplets {
    let n = side * side;
    let neighbours =
        |i: usize| [1, n - 1, side, n - side].map(|step| (i, (i + step) % n, C64::from(-1.0)));
    (0..n)
        .flat_map(|i| {
            neighbours(i)
                .into_iter()
                .chain([(i, i, (4.0 + shift).into())])
        })
        .collect()
}

fn singular_matrices_are_errors<T: Scalar>(device: &Device, kind: Kind, case: &str) {
    let mut crowded = suitable(Kind::Llt, 200, 24);
    crowded.retain(|&(i, j, _)| i.min(j) > 1);
    crowded.extend([(0, 7), (7, 0), (1, 7), (7, 1)].map(|(i, j)| (i, j, C64::ONE)));
    for (index, a) in [
        from_rows::<T>(&[&[0.0]]),
        from_rows(&[&[1.0, 1.0], &[1.0, 1.0]]),
        from_rows(&[&[1.0, 2.0, 3.0], &[2.0, 3.0, 4.0], &[3.0, 4.0, 5.0]]),
        // For any values that these two patterns may have.
        from_rows(&[&[1.0, 1.0, 1.0], &[1.0, 0.0, 0.0], &[1.0, 0.0, 0.0]]),
        sparse(200, &crowded),
        sparse(144, &torus(12, 0.0)),
    ]
    .iter()
    .enumerate()
    {
        let factor = Factor::of(kind, device, a);
        let found = factor.failure();
        let expected = match found {
            Some(ErrorKind::NotPositiveDefinite { .. }) => kind == Kind::Llt,
            _ => matches!(found, Some(ErrorKind::Singular { .. })),
        };
        assert!(expected, "{case}, matrix {index}: {found:?}");
        let x = factor.solve(&DeviceMatrix::zeros(device, a.shape().0, 1));
        assert_eq!(failure(fetch(&x)), found, "{case}");
    }
}

fn run_f64(test: fn(&Device, Kind, &str)) {
    for device in devices() {
        KINDS
            .into_iter()
            .for_each(|kind| test(device, kind, &format!("{device}, {kind:?}")));
    }
}

#[test]
fn bad_scaling_and_conditioning_are_not_singularity() {
    run_f64(|device, kind, case| {
        let mut rng = Rng::with_seed(3);
        let scales = Vec::from_iter((0..=100).map(|_| 10_f64.powi(rng.i32(-100..100))));
        let right = usize::from(kind == Kind::Lu);
        let scaled = |scale: &dyn Fn(usize, usize) -> f64| {
            let triplets = suitable(kind, 100, 4).into_iter();
            triplets.map(|(i, j, z)| (i, j, z * scale(i, j))).collect()
        };
        for (index, triplets) in [
            scaled(&|i, j| scales[i] * scales[j + right]),
            scaled(&|_, _| 1e-300),
            scaled(&|_, _| 1e300),
            torus(10, 1e-12),
        ]
        .iter()
        .enumerate()
        {
            let (a, b) = (sparse::<f64>(100, triplets), random(100, 1, &mut rng));
            let x = Factor::of(kind, device, &a).solve(&upload(device, &b));
            assert_solves(&a, &x, &b, &format!("{case}, matrix {index}"));
        }
    });
}

#[test]
fn ldlt_turns_to_lu_where_replaced_pivots_will_not_do() {
    // The pivots of a path with no diagonal are all zero, and its inverse has elements of 2⁵⁰.
    let edge = |i: usize| {
        (
            i + 1,
            i,
            C64::from(if i.is_multiple_of(2) { 1.0 } else { 2.0 }),
        )
    };
    let triplets = (0..99)
        .map(edge)
        .flat_map(|(i, j, z)| [(i, j, z), (j, i, z)]);
    let (a, b) = (
        sparse::<f64>(100, &triplets.collect()),
        random(100, 2, &mut Rng::with_seed(4)),
    );
    for device in devices() {
        let x = Factor::of(Kind::Ldlt, device, &a).solve(&upload(device, &b));
        assert_solves(&a, &x, &b, &device.to_string());
    }
}

#[test]
fn a_solve_that_finds_the_factors_wanting_gets_better_ones() {
    // The first pair's pivot is replaced by one far too large. In the trial solve, the other pairs'
    // huge solutions and the arrow's large norm hide its residual.
    let pair = |(gap, i): (f64, usize)| {
        [
            (i, i, 1.0),
            (i, i + 1, 1.0),
            (i + 1, i, 1.0),
            (i + 1, i + 1, 1.0 + gap),
        ]
    };
    let gaps = [1e-12, 1.2e-11, 1.2e-11, 1.2e-11, 1.2e-11].into_iter();
    let arrow = (11..1000).flat_map(|i| [(i, i, 1.5), (i, 10, 1.0), (10, i, 1.0)]);
    let triplets = gaps.zip((0..).step_by(2)).flat_map(pair).chain(arrow);
    let a = HostSparse::from_triplets(1000, 1000, &Vec::from_iter(triplets)).unwrap();
    let b = from_fn(1000, 1, |i, _| f64::from(i == 0));
    for device in devices() {
        let (ldlt, on_b) = (Factor::of(Kind::Ldlt, device, &a), upload(device, &b));
        for x in [ldlt.solve(&on_b), ldlt.solve(&on_b)] {
            assert_solves(&a, &x, &b, &device.to_string());
        }
    }
}

#[test]
fn llt_names_the_row_that_is_not_positive() {
    for (device, per_row) in devices()
        .iter()
        .flat_map(|device| [(device, 2), (device, 24)])
    {
        let good = sparse::<f64>(300, &suitable(Kind::Llt, 300, per_row));
        let a = SparseMatrix::from_host(device, good.clone());
        let mut llt = SparseLlt::compute(&a, Side::Lower);
        for pivot in [0, 123, 299] {
            let mut values = good.values().to_vec();
            values[good.position(pivot, pivot).unwrap()] = -1.0;
            llt.refactor(a.with_sorted_values(DeviceMatrix::from_vec(
                device,
                values.len(),
                1,
                values,
            )));
            assert_eq!(
                failure(block_on(llt.ready())),
                Some(ErrorKind::NotPositiveDefinite { pivot })
            );
        }
        llt.refactor(&a);
        block_on(llt).unwrap();
    }
}

#[test]
fn refactoring_keeps_program_order_and_clones() {
    run_f64(|device, kind, case| {
        let triplets = suitable(kind, 60, 4);
        let version = |k: usize| {
            let scale = |i: usize| (1 + k * (i % 3)) as f64;
            sparse::<f64>(
                60,
                &triplets
                    .iter()
                    .map(|&(i, j, z)| (i, j, z * scale(i) * scale(j)))
                    .collect(),
            )
        };
        let b = random(60, 2, &mut Rng::with_seed(5));
        let (a, on_b) = (
            SparseMatrix::from_host(device, version(0)),
            upload(device, &b),
        );
        let (mut factor, mut solves) = (Factor::new(kind, &a, Side::Lower), Vec::new());
        for k in 0..8 {
            solves.extend([(k, factor.solve(&on_b)), (k, factor.solve(&on_b))]);
            let clone = (k == 5).then(|| factor.clone());
            // Values that fail, which the next ones make good.
            factor.refactor(&a.with_sorted_values(DeviceMatrix::zeros(device, a.nnz(), 1)));
            let failed = factor.solve(&on_b);
            let next = version(k + 1);
            factor.refactor(&match k % 2 {
                0 => a.with_sorted_values(DeviceMatrix::from_slice(
                    device,
                    a.nnz(),
                    1,
                    next.values(),
                )),
                _ => SparseMatrix::from_host(device, next).into_inner(),
            });
            solves.extend(clone.map(|clone| (k, clone.solve(&on_b))));
            if k == 7 {
                assert_eq!(
                    failure(fetch(&failed)),
                    Some(ErrorKind::Singular { pivot: 0 }),
                    "{case}"
                );
            }
        }
        assert_eq!(factor.failure(), None, "{case}");
        factor.assert_first_engine(device, case);
        drop((factor, a));
        for (k, x) in solves {
            assert_solves(&version(k), &x, &b, &format!("{case}, version {k}"));
        }
    });
}

#[test]
fn factorizations_that_share_the_lanes_do_not_disturb_each_other() {
    // Awaiting each solve has the next take whichever lane is idle.
    let work = |device: &Device, kind: Kind, case: &str| {
        let (a, mut rng) = (sparse::<f64>(33, &suitable(kind, 33, 4)), Rng::with_seed(8));
        let factor = Factor::of(kind, device, &a);
        for width in [1, 3].repeat(12) {
            let b = random(33, width, &mut rng);
            assert_solves(&a, &factor.solve(&upload(device, &b)), &b, case);
        }
        factor.assert_first_engine(device, case);
    };
    std::thread::scope(|scope| (0..6).for_each(|_| _ = scope.spawn(|| run_f64(work))));
}

#[test]
fn lu_follows_values_that_need_other_pivots() {
    // The same pattern, with all of its weight on the diagonal and then beside it.
    let version = |strong: usize| {
        let entry = |i: usize, k: usize| {
            (
                i,
                (i + k) % 200,
                C64::from(if k == strong { 3.0 } else { 0.0 }),
            )
        };
        sparse::<f64>(
            200,
            &(0..200).flat_map(|i| [entry(i, 0), entry(i, 1)]).collect(),
        )
    };
    let b = random(200, 1, &mut Rng::with_seed(6));
    for device in devices() {
        let mut lu = Factor::of(Kind::Lu, device, &version(0));
        assert_eq!(lu.failure(), None);
        lu.refactor(&SparseMatrix::from_host(device, version(1)));
        assert_solves(&version(1), &lu.solve(&upload(device, &b)), &b, "shifted");
        lu.assert_first_engine(device, "shifted");
    }
}

#[test]
fn bad_input_fails_only_what_depends_on_it() {
    use ErrorKind::{DeviceMismatch, InvalidInput, NotFinite, Shape, Singular};

    run_f64(|device, kind, case| {
        let matrix = |rows, cols, triplets: &[_]| {
            SparseMatrix::<f64>::from_triplets(device, rows, cols, triplets)
        };
        let column = |rows, value| DeviceMatrix::filled(device, rows, 1, value);
        let diagonal = |value| matrix(2, 2, &[(0, 0, 1.0), (1, 1, value)]);
        for (a, expected) in [
            (matrix(2, 3, &[]), Shape),
            (matrix(2, 2, &[(2, 0, 1.0)]), InvalidInput),
            (diagonal(f64::NAN), NotFinite),
            (diagonal(f64::INFINITY), NotFinite),
            (diagonal(0.0), Singular { pivot: 1 }),
        ] {
            assert_eq!(
                Factor::new(kind, &a, Side::Lower).failure(),
                Some(expected),
                "{case}"
            );
        }
        // Scaling this right-hand side overflows already.
        let x = Factor::new(kind, &diagonal(1e-300), Side::Lower).solve(&column(2, 1e300));
        assert_eq!(failure(fetch(&x)), Some(NotFinite), "{case}");
        let mut factor = Factor::new(kind, &diagonal(1e-10), Side::Lower);
        for (b, expected) in [
            (column(3, 1.0), Some(Shape)),
            (column(2, f64::NAN), Some(NotFinite)),
            (column(2, 1e300), Some(NotFinite)),
            (
                DeviceMatrix::zeros(&Device::cpu(), 2, 1),
                Some(DeviceMismatch),
            ),
            (column(2, 0.0), None),
            (column(2, 1e-320), None),
        ] {
            assert_eq!(failure(fetch(&factor.solve(&b))), expected, "{case}");
        }
        for (a, expected) in [
            (
                matrix(2, 2, &[(0, 1, 1.0), (1, 0, 1.0)]),
                Some(InvalidInput),
            ),
            (SparseMatrix::identity(device, 3), Some(Shape)),
            (
                SparseMatrix::identity(&Device::cpu(), 2),
                Some(DeviceMismatch),
            ),
            (SparseMatrix::identity(device, 2), None),
        ] {
            factor.refactor(&a);
            assert_eq!(
                failure(fetch(&factor.solve(&column(2, 1.0)))),
                expected,
                "{case}"
            );
        }
    });
}

#[test]
fn long_rows_and_large_matrices_meet_the_tolerance() {
    // An arrow, with enough entries for the host to use several threads.
    let n = 22_000;
    let arm =
        |i: usize| [(i, i, 1.7), (i, 0, 0.1), (0, i, 0.1)].map(|(i, j, x)| (i, j, C64::from(x)));
    let triplets = (1..n).flat_map(arm).chain([(0, 0, C64::from(n as f64))]);
    let (a, b) = (
        sparse::<f64>(n, &triplets.collect()),
        random(n, 3, &mut Rng::with_seed(7)),
    );
    for device in devices() {
        let x = Factor::of(Kind::Llt, device, &a).solve(&upload(device, &b));
        assert_solves(&a, &x, &b, &device.to_string());
    }
}

#[test]
fn a_long_column_does_not_make_the_hosts_lu_dense() {
    // With room for any pivots, the factors would take 720 GB.
    let n = 300_000;
    let arm = |i: usize| [(i, i, 1.7), (i, 0, 0.1)].map(|(i, j, x)| (i, j, C64::from(x)));
    let a = sparse::<f64>(n, &(0..n).flat_map(arm).collect());
    let (b, device) = (random(n, 1, &mut Rng::with_seed(10)), &Device::cpu());
    let x = Factor::of(Kind::Lu, device, &a).solve(&upload(device, &b));
    assert_solves(&a, &x, &b, "a triangular arrow");
}

#[test]
fn bordered_matrices_are_solved_or_found_singular() {
    bordered::<f32>();
    bordered::<f64>();
    bordered::<C64>();
}

fn bordered<T: Scalar>() {
    let (n, device, mut rng) = (900, &Device::cpu(), Rng::with_seed(11));
    let mut border = |inner: &Triplets, width: usize, value: &dyn Fn(&mut Rng) -> C64| {
        let places = (0..n).flat_map(|i| (n..n + width).flat_map(move |k| [(i, k), (k, i)]));
        let edge = places.map(|(i, j)| (i, j, value(&mut rng)));
        sparse::<T>(n + width, &edge.chain(inner.iter().copied()).collect())
    };
    let noise = |rng: &mut Rng| C64::new(rng.f64() - 0.5, rng.f64() - 0.5);
    // The torus is singular without its border. The band lacks a row, so that one pivot has to be in
    // the border, and has no diagonal.
    let entries = |i: usize| [(i, (i + 1) % n, 3.0), (i, (i + 2) % n, 1.0)];
    let band = (1..n).flat_map(entries).map(|(i, j, x)| (i, j, x.into()));
    let (grid, band) = (torus(30, 0.0), band.collect());
    for (case, a) in [
        ("a mean of zero", border(&grid, 1, &|_| C64::ONE)),
        ("three constraints", border(&torus(30, 0.5), 3, &noise)),
        ("a band", border(&band, 2, &noise)),
    ] {
        let on_device = SparseMatrix::from_host(device, a.clone());
        let mut lu = Factor::new(Kind::Lu, &on_device, Side::Lower);
        lu.refactor(&on_device);
        let b = random(a.shape().0, 3, &mut Rng::with_seed(12));
        assert_solves(&a, &lu.solve(&upload(device, &b)), &b, case);
    }
    let found = Factor::of(Kind::Lu, device, &border(&grid, 2, &|_| C64::ONE)).failure();
    assert!(
        matches!(found, Some(ErrorKind::Singular { .. })),
        "{found:?}"
    );
}

/// Gives whether the matrix is square.
fn solve_file<T: Scalar>(name: &str, a: &HostSparse<T>) -> bool {
    let (n, cols) = a.shape();
    if n != cols {
        return false;
    }
    let mirrored = |(i, j, z)| {
        a.position(j, i)
            .is_some_and(|at| wide(a.values()[at]).conj() == wide(z))
    };
    let kinds = match a.triplets().all(mirrored) {
        true if name.starts_with("tuma1") => &KINDS[1..],
        true => &KINDS,
        false => &KINDS[2..],
    };
    // A times ones, and noise.
    let (mut sums, noise) = (vec![T::ZERO; n], random::<T>(n, 1, &mut Rng::with_seed(9)));
    a.triplets().for_each(|(i, _, value)| sums[i] += value);
    let b = from_fn(n, 2, |i, j| if j == 0 { sums[i] } else { noise[(i, 0)] });
    for device in devices() {
        for &kind in kinds {
            let (factor, case) = (
                Factor::of(kind, device, a),
                format!("{name}, {device}, {kind:?}"),
            );
            let error = assert_solves(a, &factor.solve(&upload(device, &b)), &b, &case);
            println!(
                "{case}, {:?}: {error:.1e}",
                each!(&factor, factor => factor.engine())
            );
            if epsilon::<T>() < 1e-13 {
                assert!(error < 1e-13, "{case}");
                factor.assert_first_engine(device, &case);
            }
        }
        if kinds.len() == 2 {
            let found = Factor::of(Kind::Llt, device, a).failure();
            assert!(
                matches!(found, Some(ErrorKind::NotPositiveDefinite { .. })),
                "{found:?}"
            );
        }
    }
    true
}

#[test]
#[ignore = "needs the data folder that LINFLOW_DATA names"]
fn every_square_file_is_solved() -> Result<()> {
    let folder = PathBuf::from(std::env::var_os("LINFLOW_DATA").expect("LINFLOW_DATA is not set"));
    let mut solved = 0;
    for entry in fs::read_dir(folder.join("mtx"))? {
        let (name, file) = entry.map(|entry| (entry.file_name(), File::open(entry.path())))?;
        let name = name.to_string_lossy();
        let a = matrix_market::read::<C64>(BufReader::new(file?))?;
        let ((rows, cols), triplets) = (a.shape(), a.triplets());
        solved += usize::from(match triplets.iter().all(|entry| entry.2.im == 0.0) {
            true => {
                let real = Vec::from_iter(triplets.iter().map(|&(i, j, z)| (i, j, z.re)));
                // Rounding these two to single precision leaves nothing of their solutions.
                if !["nos7", "s3rmt3m3"]
                    .iter()
                    .any(|hard| name.starts_with(hard))
                {
                    let single = Vec::from_iter(real.iter().map(|&(i, j, x)| (i, j, x as f32)));
                    solve_file(&name, &HostSparse::from_triplets(rows, cols, &single)?);
                }
                solve_file(&name, &HostSparse::from_triplets(rows, cols, &real)?)
            }
            false => solve_file(&name, &a.to_sparse()?),
        });
    }
    assert!(solved >= 10, "only {solved} square matrices were found");
    Ok(())
}

/// cuDSS's matching of rows with columns is not safe for two threads at once.
#[test]
fn lu_analyses_that_start_together_are_all_sound() {
    let (n, mut rng) = (60 * 60, Rng::with_seed(22));
    let mut rows = Vec::from_iter(0..n);
    rng.shuffle(&mut rows);
    let shuffled = |(i, j, z): (usize, usize, C64)| (rows[i], j, z * (1.0 + rng.f64() / 8.0));
    let a = sparse::<f64>(n, &torus(60, 1.0).into_iter().map(shuffled).collect());
    let b = random(n, 1, &mut rng);
    for device in devices() {
        let count = if device.is_gpu() { 32 } else { 2 };
        let on_device = SparseMatrix::from_host(device, a.clone());
        let factors = (0..count).map(|_| Factor::new(Kind::Lu, &on_device, Side::Lower));
        for factor in Vec::from_iter(factors) {
            let case = device.to_string();
            assert_solves(&a, &factor.solve(&upload(device, &b)), &b, &case);
            factor.assert_first_engine(device, &case);
        }
    }
}
