//! The self-adjoint eigendecomposition.

use fastrand::Rng;
use futures::future::join_all;
use linflow::{
    BatchEigen, DeviceMatrix, ErrorKind, HostMatrix, Result, Scalar, SelfAdjointEigen, Side, Svd,
};

use crate::common::*;
use crate::qr::{assert_near, assert_orthonormal, degenerate, extreme, failures, length};

for_every_scalar!(
    the_vectors_are_orthonormal_and_leave_small_residuals,
    known_spectra_come_out_at_any_scale,
    a_matrix_may_fade_to_subnormal_numbers,
    repeated_values_are_in_order_with_their_vectors,
    bad_input_fails_alone,
    a_batch_of_any_rank_has_a_status_for_each_item,
);

/// A random self-adjoint matrix, and its `side` triangle with NaN in the other.
fn self_adjoint<T: Scalar>(n: usize, side: Side, rng: &mut Rng) -> [HostMatrix<T>; 2] {
    let r = random::<T>(n, n, rng);
    let a = from_fn(n, n, |i, j| r[(i, j)] + conj(r[(j, i)]));
    let read = |i, j| i == j || (i > j) == (side == Side::Lower);
    let triangle = from_fn(n, n, |i, j| if read(i, j) { a[(i, j)] } else { nan() });
    [a, triangle]
}

async fn the_vectors_are_orthonormal_and_leave_small_residuals<T: Scalar>() -> Result<()> {
    let mut rng = Rng::with_seed(1);
    let sizes = [0, 1, 2, 6, 6, 6, 32, 32, 33, 150].into_iter();
    let cases = sizes.flat_map(|n| [(n, Side::Lower), (n, Side::Upper)]);
    let cases = Vec::from_iter(cases.map(|(n, side)| (side, self_adjoint::<T>(n, side, &mut rng))));
    for device in devices() {
        let checks = cases.iter().map(|(side, [a, triangle])| {
            let input = upload(device, triangle);
            let alone = SelfAdjointEigen::compute_values(&input, *side).to_host();
            let eigen = SelfAdjointEigen::compute(input, *side);
            let (values, vectors) = (eigen.values().to_host(), eigen.vectors().to_host());
            async move {
                let widen =
                    |x: HostMatrix<T::Real>| Vec::from_iter(x.into_vec().into_iter().map(wide));
                let (values, v, n) = (widen(values.await?), vectors.await?, a.nrows());
                let (case, bound) = (&format!("{device}, n = {n}"), 8.0 * tolerance::<T>(n));
                assert!(
                    values.len() == n && values.is_sorted_by_key(|value| value.re),
                    "{case}"
                );
                assert_within(&widen(alone.await?), &values, bound * norm(a), case);
                let x = probe(n);
                let scaled = Vec::from_iter(x.iter().zip(&values).map(|(x, value)| x * value));
                assert_within(
                    &times(a, &times(&v, &x)),
                    &times(&v, &scaled),
                    bound * norm(a),
                    case,
                );
                assert_within(&times(&adjoint(&v), &times(&v, &x)), &x, 4.0 * bound, case);
                Ok(())
            }
        });
        join_all(checks).await.into_iter().collect::<Result<()>>()?;
    }
    Ok(())
}

async fn known_spectra_come_out_at_any_scale<T: Scalar>() -> Result<()> {
    let extreme = extreme::<T>();
    for device in devices() {
        for (n, scale) in [9, 40]
            .into_iter()
            .flat_map(|n| [0.0, 1.0, extreme, 1.0 / extreme].map(|s| (n, s)))
        {
            // The second difference has the eigenvalues 2 − 2·cos(kπ / (n + 1)).
            let entry = |i: usize, j| real::<T>(scale * [2.0, -1.0, 0.0][i.abs_diff(j).min(2)]);
            let a = DeviceMatrix::from_fn(device, n, n, entry);
            let values = SelfAdjointEigen::compute_values(a, Side::Lower)
                .to_host()
                .await?;
            let found = Vec::from_iter(values.as_slice().iter().map(|&x| wide(x)));
            let angle = |k: usize| k as f64 * std::f64::consts::PI / (n + 1) as f64;
            let expected =
                Vec::from_iter((1..=n).map(|k| C64::from(scale * (2.0 - 2.0 * angle(k).cos()))));
            let case = format!("{device}, n = {n}, scale {scale:e}");
            assert_within(&found, &expected, 32.0 * tolerance::<T>(n) * scale, &case);
        }
    }
    Ok(())
}

async fn a_matrix_may_fade_to_subnormal_numbers<T: Scalar>() -> Result<()> {
    // The second half is that small.
    let (n, bits) = (
        130,
        if epsilon::<T>() > 1e-10 {
            130.0
        } else {
            1030.0
        },
    );
    let fade = |i: usize| (-bits * (i as f64 / 60.0).min(1.0)).exp2();
    let a = from_fn(n, n, |i, j| {
        real::<T>(if i.abs_diff(j) <= 1 {
            fade(i.min(j))
        } else {
            0.0
        })
    });
    for device in devices() {
        let eigen = SelfAdjointEigen::compute(upload(device, &a), Side::Lower);
        let svd = Svd::compute(upload(device, &a));
        let results = [
            ("eigen", eigen.values(), eigen.vectors()),
            ("SVD", svd.values(), svd.u()),
        ];
        for (name, values, vectors) in results {
            assert_orthonormal(&vectors.to_host().await?, &format!("{device}, {name}"));
            let error = length(values.to_host().await?.as_slice()) / length(a.as_slice()) - 1.0;
            assert!(error.abs() <= tolerance::<T>(n), "{device}, {name}");
        }
    }
    Ok(())
}

async fn repeated_values_are_in_order_with_their_vectors<T: Scalar>() -> Result<()> {
    let mut rng = Rng::with_seed(3);
    for (n, exponent) in [
        (20, 0),
        (64, 0),
        (64, 116),
        (64, -100),
        (150, 116),
        (300, 0),
    ] {
        // Three values, mixed by a reflection.
        let (w, scale) = (random::<T>(n, 1, &mut rng), f64::from(exponent).exp2());
        let w = Vec::from_iter(w.as_slice().iter().map(|&x| wide(x) / length(w.as_slice())));
        let value = |i: usize| (1 + i % 3) as f64;
        let mean: f64 = (0..n).map(|i| value(i) * w[i].norm_sqr()).sum();
        let a = from_fn(n, n, |i, j| {
            let mixed = w[i] * w[j].conj() * (4.0 * mean - 2.0 * (value(i) + value(j)));
            let x = (mixed + f64::from(i == j) * value(i)) * scale;
            T::from_re_im(x.re, x.im)
        });
        for device in devices() {
            let (input, case) = (
                upload(device, &a),
                format!("{device}, n = {n}, 2^{exponent}"),
            );
            let (eigen, svd) = (
                SelfAdjointEigen::compute(&input, Side::Lower),
                Svd::compute(&input),
            );
            let alone = SelfAdjointEigen::compute_values(&input, Side::Upper);
            assert!(alone.to_host().await?.as_slice().is_sorted(), "{case}");
            for (values, vectors, sign) in [
                (eigen.values(), eigen.vectors(), 1.0),
                (svd.values(), svd.v(), -1.0),
            ] {
                let (values, v, x) = (values.to_host().await?, vectors.to_host().await?, probe(n));
                let values = values.as_slice();
                assert!(
                    values.is_sorted_by_key(|&value| sign * wide(value).re),
                    "{case}"
                );
                let scaled =
                    Vec::from_iter(x.iter().zip(values).map(|(x, &value)| x * wide(value)));
                let bound = 32.0 * tolerance::<T>(n) * norm(&a);
                assert_within(
                    &times(&a, &times(&v, &x)),
                    &times(&v, &scaled),
                    bound,
                    &case,
                );
            }
        }
    }
    Ok(())
}

async fn bad_input_fails_alone<T: Scalar>() -> Result<()> {
    for device in devices() {
        for n in [4, 40] {
            let start = |corner: f64| {
                let entry = |i, j| real::<T>(if (i, j) == (n - 1, 0) { corner } else { 2.0 });
                let a = DeviceMatrix::from_fn(device, n, n, entry);
                SelfAdjointEigen::compute(a, Side::Lower).values().max_abs()
            };
            let [infinite, healthy, nan] = [f64::INFINITY, 2.0, f64::NAN].map(start);
            assert_eq!(
                failure(infinite.await),
                Some(ErrorKind::NotFinite),
                "{device}"
            );
            assert_eq!(failure(nan.await), Some(ErrorKind::NotFinite), "{device}");
            let error = wide(healthy.await?).re / (2 * n) as f64 - 1.0;
            assert!(error.abs() <= 8.0 * tolerance::<T>(n), "{device}");
        }
        let oblong = SelfAdjointEigen::compute(DeviceMatrix::<T>::zeros(device, 3, 2), Side::Upper);
        assert_eq!(
            failure(oblong.values().to_host().await),
            Some(ErrorKind::Shape)
        );
    }
    Ok(())
}

async fn a_batch_of_any_rank_has_a_status_for_each_item<T: Scalar>() -> Result<()> {
    // More of the smallest than a GPU takes at once.
    for (n, count) in [(2, 4100), (32, 7), (33, 7), (140, 7)] {
        let mut items = Vec::from(
            degenerate::<T>(n, n).map(|(_, a)| from_fn(n, n, |i, j| a[(i, j)] + conj(a[(j, i)]))),
        );
        let mut rng = Rng::with_seed(2);
        items.resize_with(count, || self_adjoint(n, Side::Upper, &mut rng)[0].clone());
        items[count - 2][(0, n - 1)] = nan();
        for device in devices() {
            let eigen = BatchEigen::compute(upload_batch(device, &items, (n, n)), Side::Upper);
            let (values, vectors) = (
                eigen.values().to_host().await?,
                eigen.vectors().to_host().await?,
            );
            assert_eq!(
                failures(&values),
                [(count - 2, ErrorKind::NotFinite)],
                "{device}, n = {n}"
            );
            for k in (0..count).filter(|&k| k != count - 2) {
                let (a, v, x, case) = (
                    &items[k],
                    item(&vectors, k)?,
                    probe(n),
                    format!("{device}, n = {n}, item {k}"),
                );
                assert_orthonormal(&v, &case);
                let scaled = Vec::from_iter(
                    x.iter()
                        .zip(values.get(k)?)
                        .map(|(x, &value)| x * wide(value)),
                );
                let bound = 8.0 * tolerance::<T>(n) * length(a.as_slice());
                assert_near(&times(a, &times(&v, &x)), &times(&v, &scaled), bound, &case);
            }
        }
    }
    Ok(())
}
