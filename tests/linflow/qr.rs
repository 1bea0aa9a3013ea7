//! The QR factorization, and the checks that least squares and the SVD share with it.

use fastrand::Rng;
use futures::future::try_join_all;
use linflow::{
    BatchQr, Device, DeviceMatrix, ErrorKind, HostBatch, HostMatrix, Qr, Result, Scalar,
};

use crate::common::*;

for_every_scalar!(
    the_factors_give_the_matrix_back,
    any_rank_and_scale_is_factored,
    views_are_factored_and_left_alone,
    bad_input_fails_alone,
    a_batch_has_a_status_for_each_item,
);

/// A shape for each way in which a GPU factors: by a thread, a warp, a block, a block without
/// shared memory, and the vendor's library.
pub const METHODS: [(usize, usize); 5] = [(5, 3), (20, 9), (50, 30), (400, 30), (2200, 30)];

/// The shapes on both sides of each limit on a GPU's shared memory, of which a shape needs `bytes`.
pub fn edges(bytes: impl Fn(usize, usize) -> usize) -> Vec<(usize, usize)> {
    let edge = |(limit, n)| {
        let m = (n..).find(|&m| bytes(m, n) > limit).unwrap();
        [(m - 1, n), (m, n)]
    };
    [(528, 3), (4608, 9), (44 << 10, 30)].map(edge).concat()
}

/// A number whose square, and whose inverse's square, is out of range.
pub fn extreme<T: Scalar>() -> f64 {
    if epsilon::<T>() > 1e-10 { 1e25 } else { 1e200 }
}

pub fn scaled<T: Scalar>(a: &HostMatrix<T>, factor: f64) -> HostMatrix<T> {
    from_fn(a.nrows(), a.ncols(), |i, j| a[(i, j)] * real(factor))
}

/// Matrices of too low a rank, or nearly so, each with a name.
pub fn degenerate<T: Scalar>(m: usize, n: usize) -> [(&'static str, HostMatrix<T>); 5] {
    let r = random::<T>(m, n, &mut Rng::with_seed(7));
    let grade = |i: usize| real(epsilon::<T>().powf(1.5 * i as f64 / n as f64));
    [
        ("zeros", from_fn(m, n, |_, _| T::ZERO)),
        ("ones", from_fn(m, n, |_, _| T::ONE)),
        (
            "repeats",
            from_fn(m, n, |i, j| r[(i, j / 2)] * real((j % 3) as f64)),
        ),
        (
            "Hilbert",
            from_fn(m, n, |i, j| real(1.0 / (i + j + 1) as f64)),
        ),
        ("graded rows", from_fn(m, n, |i, j| r[(i, j)] * grade(i))),
    ]
}

/// `a` in each layout.
pub fn views<T: Scalar>(device: &Device, a: &HostMatrix<T>) -> [DeviceMatrix<T>; LAYOUTS] {
    std::array::from_fn(|layout| laid_out(device, a, layout))
}

pub fn failures<T: Scalar>(batch: &HostBatch<T>) -> Vec<(usize, ErrorKind)> {
    batch
        .failures()
        .map(|(index, error)| (index, error.kind()))
        .collect()
}

/// The 2-norm, at any scale.
pub fn length<T: Scalar>(x: &[T]) -> f64 {
    let parts = || x.iter().flat_map(|x| <[f64; 2]>::from(x.re_im()));
    let unit = parts().fold(f64::MIN_POSITIVE, |unit, part| unit.max(part.abs()));
    unit * parts()
        .map(|part| (part / unit).powi(2))
        .sum::<f64>()
        .sqrt()
}

/// Asserts that two vectors are no further apart than `bound`.
#[track_caller]
pub fn assert_near(found: &[C64], expected: &[C64], bound: f64, case: &str) {
    assert_eq!(found.len(), expected.len(), "{case}");
    let distance = length(&Vec::from_iter(
        found.iter().zip(expected).map(|(x, y)| x - y),
    ));
    assert!(
        distance <= bound && bound.is_finite(),
        "{case}: off by {distance:.1e}, not {bound:.1e}"
    );
}

#[track_caller]
pub fn assert_orthonormal<T: Scalar>(q: &HostMatrix<T>, case: &str) {
    let x = probe(q.ncols());
    let bound = 4.0 * tolerance::<T>(q.nrows()) * length(&x);
    assert_near(
        &times(&adjoint(q), &times(q, &x)),
        &x,
        bound,
        &format!("{case}, orthogonality"),
    );
}

#[track_caller]
pub fn assert_qr<T: Scalar>(a: &HostMatrix<T>, q: &HostMatrix<T>, r: &HostMatrix<T>, case: &str) {
    let (m, n) = a.shape();
    assert_eq!((q.nrows(), r.shape()), (m, (m.min(n), n)), "{case}");
    assert!(all(r, |i, j, x| i <= j || x == T::ZERO), "{case}");
    assert_orthonormal(q, case);
    let x = probe(n);
    let mut y = times(r, &x);
    y.resize(q.ncols(), C64::ZERO);
    assert_near(
        &times(q, &y),
        &times(a, &x),
        4.0 * tolerance::<T>(m) * length(a.as_slice()),
        case,
    );
}

/// Factors `input`, which holds `a`.
pub async fn check<T: Scalar>(a: &HostMatrix<T>, input: DeviceMatrix<T>, name: &str) -> Result<()> {
    let ((m, n), device) = (a.shape(), input.device().clone());
    let (qr, case) = (Qr::compute(input), format!("{device}, {m}×{n} {name}"));
    let (thin, r) = (qr.q().to_host(), qr.r().to_host());
    let full = (m <= 400).then(|| qr.full_q().to_host());
    let (thin, r) = (thin.await?, r.await?);
    assert_eq!(thin.ncols(), m.min(n), "{case}");
    assert_qr(a, &thin, &r, &case);
    if let Some(full) = full {
        let full = full.await?;
        assert_eq!(full.ncols(), m, "{case}");
        assert_qr(a, &full, &r, &format!("{case}, full"));
    }
    Ok(())
}

async fn the_factors_give_the_matrix_back<T: Scalar>() -> Result<()> {
    let size = size_of::<T>();
    let mut shapes = vec![
        (0, 0),
        (3, 0),
        (1, 1),
        (4, 1),
        (2, 2),
        (8, 8),
        (9, 9),
        (97, 97),
        (130, 70),
    ];
    shapes.extend([
        (256, 256),
        (257, 256),
        (2048, 32),
        (2049, 32),
        (1408, 2),
        (1409, 2),
    ]);
    shapes.extend(edges(|m, n| n * (32 + m * size)));
    shapes.extend(edges(|m, n| (2 * m + 1) * n * size));
    let mut rng = Rng::with_seed(1);
    let both_ways = shapes.into_iter().flat_map(|(m, n)| [(m, n), (n, m)]);
    let cases = Vec::from_iter(both_ways.map(|(m, n)| random::<T>(m, n, &mut rng)));
    for device in devices() {
        // All at once, so that the sizes share launches.
        try_join_all(
            cases
                .iter()
                .map(|a| check(a, upload(device, a).into(), "random")),
        )
        .await?;
    }
    Ok(())
}

/// The degenerate matrices, and one near each end of the type's range.
pub fn ranks_and_scales<T: Scalar>(m: usize, n: usize) -> Vec<(&'static str, HostMatrix<T>)> {
    let r = random::<T>(m, n, &mut Rng::with_seed(2));
    let mut cases = Vec::from(degenerate(m, n));
    cases.extend([
        ("huge", scaled(&r, extreme::<T>())),
        ("tiny", scaled(&r, 1.0 / extreme::<T>())),
    ]);
    cases
}

async fn any_rank_and_scale_is_factored<T: Scalar>() -> Result<()> {
    for (m, n) in METHODS {
        let cases = ranks_and_scales::<T>(m, n);
        for device in devices() {
            try_join_all(
                cases
                    .iter()
                    .map(|(name, a)| check(a, upload(device, a).into(), name)),
            )
            .await?;
        }
    }
    Ok(())
}

async fn views_are_factored_and_left_alone<T: Scalar>() -> Result<()> {
    for (m, n) in METHODS.into_iter().chain([(4, 4), (3, 7)]) {
        let a = random::<T>(m, n, &mut Rng::with_seed(3));
        for view in devices().iter().flat_map(|device| views(device, &a)) {
            check(&a, view.clone(), "shared view").await?;
            assert!(view.to_host().await? == a, "{view:?}");
            check(&a, view, "owned view").await?;
        }
    }
    Ok(())
}

async fn bad_input_fails_alone<T: Scalar>() -> Result<()> {
    let largest = if epsilon::<T>() > 1e-10 {
        f32::MAX.into()
    } else {
        f64::MAX
    };
    for device in devices() {
        for (m, n) in METHODS {
            let a = random::<T>(m, n, &mut Rng::with_seed(4));
            let spoil = |at, value| {
                let entry = |i, j| if (i, j) == at { real(value) } else { a[(i, j)] };
                Qr::compute(DeviceMatrix::from_fn(device, m, n, entry))
                    .q()
                    .to_host()
            };
            let bad = [
                spoil((0, n - 1), f64::NAN),
                spoil((m - 1, 0), f64::NEG_INFINITY),
            ];
            let overflowing = Qr::compute(DeviceMatrix::filled(device, m, n, real::<T>(largest)));
            check(&a, upload(device, &a).into(), "healthy").await?;
            for q in bad {
                assert_eq!(
                    failure(q.await),
                    Some(ErrorKind::NotFinite),
                    "{device}, {m}×{n}"
                );
            }
            assert_eq!(
                failure(overflowing.await),
                Some(ErrorKind::NotFinite),
                "{device}, {m}×{n}"
            );
        }
    }
    Ok(())
}

async fn a_batch_has_a_status_for_each_item<T: Scalar>() -> Result<()> {
    let mut rng = Rng::with_seed(5);
    for (m, n) in METHODS.into_iter().chain([(3, 5), (2048, 32)]) {
        let count = if m < 50 { 70 } else { 4 };
        let mut items = Vec::from_iter((0..count).map(|_| random::<T>(m, n, &mut rng)));
        items[1][(m - 1, n - 1)] = nan();
        for device in devices() {
            let qr = BatchQr::compute(upload_batch(device, &items, (m, n)));
            let (q, r) = (qr.q().to_host().await?, qr.r().to_host().await?);
            assert_eq!(
                [failures(&q), failures(&r)],
                [[(1, ErrorKind::NotFinite)]; 2],
                "{device}"
            );
            for k in (0..count).filter(|&k| k != 1) {
                assert_qr(
                    &items[k],
                    &item(&q, k)?,
                    &item(&r, k)?,
                    &format!("{device}, {m}×{n}, item {k}"),
                );
            }
        }
    }
    Ok(())
}
