//! The singular value decomposition, and its solves.

use std::f64::consts::PI;

use fastrand::Rng;
use futures::future::try_join_all;
use linflow::{Batch, BatchSvd, DeviceMatrix, ErrorKind, HostMatrix, Result, Scalar, Svd};

use crate::common::*;
use crate::qr::*;

for_every_scalar!(
    the_factors_give_the_matrix_back,
    any_rank_and_scale_is_decomposed,
    views_are_decomposed,
    known_values_come_out_at_any_condition,
    zeros_have_orthonormal_vectors,
    the_solves_filter_the_values,
    bad_input_fails_alone,
    a_batch_has_a_status_for_each_item,
);

fn widen<T: Scalar>(column: &HostMatrix<T>) -> Vec<C64> {
    column.as_slice().iter().map(|&x| wide(x)).collect()
}

#[track_caller]
fn assert_svd<T: Scalar>(
    a: &HostMatrix<T>,
    [u, v]: [&HostMatrix<T>; 2],
    values: &[C64],
    case: &str,
) {
    let (m, n) = a.shape();
    assert_eq!(
        (u.nrows(), values.len(), v.nrows()),
        (m, m.min(n), n),
        "{case}"
    );
    assert!(values.is_sorted_by_key(|value| -value.re), "{case}");
    assert!(
        values.iter().all(|value| value.re.is_sign_positive()),
        "{case}"
    );
    assert_orthonormal(u, &format!("{case}, U"));
    assert_orthonormal(v, &format!("{case}, V"));
    let x = probe(n);
    let mut y = Vec::from_iter(
        times(&adjoint(v), &x)
            .iter()
            .zip(values)
            .map(|(y, value)| y * value.re),
    );
    y.resize(u.ncols(), C64::ZERO);
    let bound = 4.0 * tolerance::<T>(m.max(n)) * length(a.as_slice());
    assert_near(&times(u, &y), &times(a, &x), bound, case);
}

/// Decomposes `input`, which holds `a`, in all three ways, and gives the values.
async fn check<T: Scalar>(
    a: &HostMatrix<T>,
    input: DeviceMatrix<T>,
    name: &str,
) -> Result<Vec<C64>> {
    let (m, n) = a.shape();
    let case = format!("{}, {m}×{n} {name}", input.device());
    let thin = (Svd::compute(&input), [m.min(n); 2]);
    let full = (m.max(n) < 600 && m != n).then(|| (Svd::compute_full(&input), [m, n]));
    let alone = widen(&Svd::compute_values(input).to_host().await?);
    for (svd, widths) in [thin].into_iter().chain(full) {
        let (u, v) = (svd.u().to_host().await?, svd.v().to_host().await?);
        let values = widen(&svd.values().to_host().await?);
        assert_eq!([u.ncols(), v.ncols()], widths, "{case}");
        assert_svd(a, [&u, &v], &values, &format!("{case}, {widths:?}"));
        let bound = 4.0 * tolerance::<T>(m.max(n)) * length(&values);
        assert_near(&alone, &values, bound, &format!("{case}, values alone"));
    }
    Ok(alone)
}

async fn the_factors_give_the_matrix_back<T: Scalar>() -> Result<()> {
    let size = size_of::<T>();
    let mut shapes = vec![
        (0, 0),
        (3, 0),
        (0, 3),
        (1, 1),
        (4, 1),
        (1, 4),
        (2, 2),
        (7, 7),
        (32, 32),
        (33, 33),
    ];
    shapes.extend([
        (12, 12),
        (13, 13),
        (30, 20),
        (31, 20),
        (9, 40),
        (128, 128),
        (129, 128),
        (130, 140),
    ]);
    shapes.extend([
        (512, 2),
        (513, 2),
        (2048, 32),
        (2049, 32),
        (65_536, 1),
        (65_537, 1),
    ]);
    shapes.extend(edges(|m, n| n * (32 + m * size)));
    shapes.extend(edges(|m, n| n * (32 + (m + n) * size)));
    let mut rng = Rng::with_seed(1);
    let cases = Vec::from_iter(shapes.into_iter().map(|(m, n)| random::<T>(m, n, &mut rng)));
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

async fn any_rank_and_scale_is_decomposed<T: Scalar>() -> Result<()> {
    for (m, n) in METHODS.into_iter().chain([(2, 2), (128, 128), (140, 130)]) {
        let mut cases = ranks_and_scales::<T>(m, n);
        cases.push(("identity", from_fn(m, n, |i, j| real(f64::from(i == j)))));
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

async fn views_are_decomposed<T: Scalar>() -> Result<()> {
    for (m, n) in METHODS.into_iter().chain([(4, 4), (3, 7)]) {
        let a = random::<T>(m, n, &mut Rng::with_seed(3));
        let views = devices().iter().flat_map(|device| views(device, &a));
        try_join_all(views.map(|view| check(&a, view, "view"))).await?;
    }
    Ok(())
}

/// Element `i` of vector `k` of an orthonormal basis of sines, with a phase if `T` can have one.
fn sine<T: Scalar>(len: usize, i: usize, k: usize) -> C64 {
    let angle = PI * ((i + 1) * (k + 1) % (2 * len + 2)) as f64 / (len + 1) as f64;
    let phase = if size_of::<T>() > size_of::<T::Real>() {
        C64::cis(i as f64)
    } else {
        C64::ONE
    };
    phase * (2.0 / (len + 1) as f64).sqrt() * angle.sin()
}

/// The sum of value·u·vᴴ, over the first sines.
fn with_values<T: Scalar>(m: usize, n: usize, values: &[f64]) -> HostMatrix<T> {
    let u = from_fn(m, values.len(), |i, k| sine::<T>(m, i, k) * values[k]);
    let column = |j| {
        times(
            &u,
            &Vec::from_iter((0..values.len()).map(|k| sine::<T>(n, j, k).conj())),
        )
    };
    let data = (0..n).flat_map(column).map(|z| T::from_re_im(z.re, z.im));
    HostMatrix::from_vec(m, n, data.collect()).unwrap()
}

async fn known_values_come_out_at_any_condition<T: Scalar>() -> Result<()> {
    for (m, n) in [(6, 3), (50, 30), (140, 130)] {
        for depth in [0.0, 0.3, 0.6, 0.8, 0.9, 1.0] {
            let value = |k| epsilon::<T>().powf(depth * k as f64 / (n - 1) as f64);
            let values = Vec::from_iter((0..n).map(value));
            let (a, name) = (
                with_values::<T>(m, n, &values),
                format!("down to ε^{depth}"),
            );
            let expected = Vec::from_iter(values.into_iter().map(C64::from));
            for device in devices() {
                let found = check(&a, upload(device, &a).into(), &name).await?;
                assert_within(
                    &found,
                    &expected,
                    tolerance::<T>(m),
                    &format!("{device}, {m}×{n} {name}"),
                );
            }
        }
    }
    Ok(())
}

async fn zeros_have_orthonormal_vectors<T: Scalar>() -> Result<()> {
    let cases = Vec::from_iter((1..=40).map(|n| from_fn(2 * n, n, |_, _| T::ZERO)));
    for device in devices() {
        let checks = cases
            .iter()
            .map(|a| check(a, upload(device, a).into(), "zeros"));
        let values = try_join_all(checks).await?.concat();
        assert_eq!(values, [C64::ZERO; 820], "{device}");
    }
    Ok(())
}

async fn the_solves_filter_the_values<T: Scalar>() -> Result<()> {
    let values = [4.0, 2.0, 0.5];
    for (m, n) in [(6, 4), (4, 6), (50, 30), (130, 140)] {
        let (a, b) = (
            with_values::<T>(m, n, &values),
            random::<T>(m, 2, &mut Rng::with_seed(4)),
        );
        // The pseudo-inverse has A's vectors the other way round.
        let solution = |filter: &dyn Fn(f64) -> f64| {
            times(
                &with_values::<T>(n, m, &values.map(filter)),
                &times(&b, &probe(2)),
            )
        };
        let two = solution(&|s| if s > 1.0 { 1.0 / s } else { 0.0 });
        for device in devices() {
            let (svd, on_b) = (Svd::compute(upload(device, &a)), upload(device, &b));
            let coarse = svd.with_threshold(real(0.25));
            assert_eq!(
                (svd.rank().await?, coarse.rank().await?),
                (3, 2),
                "{device}, {m}×{n}"
            );
            let cases = [
                ("shortest", svd.solve(&on_b), solution(&f64::recip)),
                (
                    "full",
                    Svd::compute_full(upload(device, &a)).solve(&on_b),
                    solution(&f64::recip),
                ),
                ("truncated", svd.solve_truncated(&on_b, 2), two.clone()),
                ("threshold", coarse.solve(&on_b), two.clone()),
                (
                    "Tikhonov",
                    svd.solve_tikhonov(&on_b, real(1.5)),
                    solution(&|s| s / (s * s + 2.25)),
                ),
                ("nothing", svd.solve_truncated(&on_b, 0), vec![C64::ZERO; n]),
            ];
            for (name, x, expected) in cases {
                let bound = 16.0 * tolerance::<T>(m.max(n)) * length(b.as_slice());
                let found = times(&x.to_host().await?, &probe(2));
                assert_near(
                    &found,
                    &expected,
                    bound,
                    &format!("{device}, {m}×{n} {name}"),
                );
            }
            assert_eq!(
                failure(svd.solve_tikhonov(&on_b, real(-1.0)).await),
                Some(ErrorKind::InvalidInput)
            );
            assert_eq!(
                failure(svd.solve(on_b.row(0)).await),
                Some(ErrorKind::Shape)
            );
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
        for (m, n) in METHODS.into_iter().chain([(4, 4)]) {
            let start = |rest: f64, corner: f64| {
                let entry = |i, j| real::<T>(if (i, j) == (m - 1, 1) { corner } else { rest });
                Svd::compute(DeviceMatrix::from_fn(device, m, n, entry))
            };
            let case = format!("{device}, {m}×{n}");
            let [infinite, healthy, nan] = [f64::INFINITY, 2.0, f64::NAN].map(|x| start(2.0, x));
            assert_eq!(
                failure(infinite.u().to_host().await),
                Some(ErrorKind::NotFinite),
                "{case}"
            );
            assert_eq!(
                failure(nan.rank().await),
                Some(ErrorKind::NotFinite),
                "{case}"
            );
            assert_eq!(
                failure(start(largest, largest).await),
                Some(ErrorKind::NotFinite),
                "{case}"
            );
            for svd in [healthy, start(2.0, 2.0)] {
                let first = wide(svd.values().to_host().await?[(0, 0)]).re;
                assert!(
                    (first / (4.0 * (m * n) as f64).sqrt() - 1.0).abs() <= tolerance::<T>(m),
                    "{case}"
                );
                assert_eq!(svd.rank().await?, 1, "{case}");
            }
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
        items[2] = from_fn(m, n, |_, _| T::ONE);
        for device in devices() {
            let a = upload_batch(device, &items, (m, n));
            let alone = BatchSvd::compute_values(&a).to_host().await?;
            let svd = if m < 100 {
                BatchSvd::compute_full(a)
            } else {
                BatchSvd::compute(a)
            };
            let (u, v) = (svd.u().to_host().await?, svd.v().to_host().await?);
            let values = svd.values().to_host().await?;
            let found = [
                failures(&u),
                failures(&v),
                failures(&values),
                failures(&alone),
            ];
            assert_eq!(found, [[(1, ErrorKind::NotFinite)]; 4], "{device}, {m}×{n}");
            for k in (0..count).filter(|&k| k != 1) {
                for values in [&values, &alone] {
                    let (vectors, case) = (
                        [&item(&u, k)?, &item(&v, k)?],
                        format!("{device}, {m}×{n}, item {k}"),
                    );
                    assert_svd(&items[k], vectors, &widen(&item(values, k)?), &case);
                }
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn thousands_of_thin_matrices_have_their_columns_norms() -> Result<()> {
    for m in [32, 33] {
        // Item k has two sines of its own, the shorter one first if k is odd.
        let entry =
            |k: usize, i, j: usize| [5.0, 2.0][(j + k) % 2] * sine::<f64>(m, i, (k + j) % m).re;
        for device in devices() {
            let separate = (0..2000).map(|k| {
                Svd::compute(DeviceMatrix::from_fn(device, m, 2, |i, j| entry(k, i, j)))
                    .values()
                    .to_host()
            });
            let separate = try_join_all(separate).await?;
            let batch = BatchSvd::compute(Batch::from_fn(device, 2000, m, 2, entry));
            let batch = batch.values().to_host().await?;
            for (k, alone) in separate.iter().enumerate() {
                for values in [alone.as_slice(), batch.get(k)?] {
                    let error = (values[0] - 5.0).abs() + (values[1] - 2.0).abs();
                    assert!(error < 1e-14, "{device}, {m} rows, item {k}: {values:?}");
                }
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_batchs_solves_filter_each_items_values() -> Result<()> {
    for device in devices() {
        let a = [4.0, 0.0, 0.0, 1.0, 2.0, 0.0, 0.0, 8.0];
        let svd = BatchSvd::compute(Batch::from_slice(device, 2, 2, 2, &a));
        let b = Batch::from_slice(device, 2, 2, 1, &[8.0; 4]);
        for (x, expected) in [
            (svd.solve_truncated(&b, 1), [2.0, 0.0, 0.0, 1.0]),
            (svd.with_threshold(0.5).solve(&b), [2.0, 0.0, 0.0, 1.0]),
            (svd.solve_tikhonov(&b, 2.0), [1.6, 1.6, 2.0, 64.0 / 68.0]),
        ] {
            let x = widen(&x.to_matrix(2).to_host().await?);
            let close = x.iter().zip(expected).all(|(x, y)| (x - y).norm() < 1e-13);
            assert!(close, "{device}: {x:?}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_tall_matrix_keeps_its_small_singular_values() -> Result<()> {
    const ROWS: usize = 200_000;
    let entry = |i: usize, j: usize| [1.0_f32, [0.01, -0.01][i % 2], 2.0][j];
    for device in devices() {
        // The third column depends on the first.
        let svd = Svd::compute(DeviceMatrix::from_fn(device, ROWS, 3, entry));
        assert_eq!(svd.rank().await?, 2, "{device}");
        let b = DeviceMatrix::from_fn(device, ROWS, 1, |i, _| 5.0 + 100.0 * entry(i, 1));
        let x = times(&svd.solve(b).to_host().await?, &[C64::ONE]);
        assert_within(
            &x,
            &[1.0, 100.0, 2.0].map(C64::from),
            0.1,
            &device.to_string(),
        );
    }
    Ok(())
}
