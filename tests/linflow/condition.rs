//! Estimates of condition numbers.

use fastrand::Rng;
use linflow::{
    BatchLlt, BatchLu, DeviceMatrix, ErrorKind, HostMatrix, Llt, Lu, Result, Scalar, Side,
};

use crate::common::*;
use crate::singular::is_single;

for_every_scalar!(
    the_estimate_is_close_to_the_exact_value,
    the_estimate_is_the_same_at_any_scale,
);

fn one_norm<T: Scalar>(a: &HostMatrix<T>) -> f64 {
    let sum = |column: &[T]| column.iter().map(|&x| wide(x).norm()).sum();
    a.as_slice().chunks(a.nrows()).map(sum).fold(0.0, f64::max)
}

async fn the_estimate_is_close_to_the_exact_value<T: Scalar>() -> Result<()> {
    let mut rng = Rng::with_seed(1);
    for n in [1, 2, 5, 16, 40, 300] {
        let items = [random::<T>(n, n, &mut rng), positive_definite(n, &mut rng)];
        for device in devices() {
            let batch = upload_batch(device, &items, (n, n));
            let by_lu = BatchLu::compute(&batch).rcond().to_host().await?;
            let by_llt = BatchLlt::compute(&batch, Side::Lower)
                .rcond()
                .to_host()
                .await?;
            for (k, a) in items.iter().enumerate() {
                let lu = Lu::compute(upload(device, a));
                let inverse = lu.inverse().to_host().await?;
                assert_solves(a, &inverse, &identity(n), &device.to_string());
                let mut estimates = vec![lu.rcond().await?, by_lu.get(k)?[0]];
                if k == 1 {
                    let llt = Llt::compute(upload(device, a), Side::Upper);
                    estimates.extend([llt.rcond().await?, by_llt.get(k)?[0]]);
                }
                for estimate in estimates {
                    let ratio = wide(estimate).re * one_norm(a) * one_norm(&inverse);
                    assert!(
                        (0.99..1.5).contains(&ratio),
                        "{device}, n = {n}, item {k}: {ratio}"
                    );
                }
            }
        }
    }
    Ok(())
}

async fn the_estimate_is_the_same_at_any_scale<T: Scalar>() -> Result<()> {
    let exponents = if is_single::<T>() {
        [-130, 0, 126]
    } else {
        [-1030, 0, 1022]
    };
    for device in devices() {
        for scale in exponents.map(|exponent| f64::from(exponent).exp2()) {
            // The second difference has the norm 4, and its inverse (n + 1)² / 8.
            let entry = |i: usize, j| real::<T>(scale * [2.0, -1.0, 0.0][i.abs_diff(j).min(2)]);
            let a = DeviceMatrix::from_fn(device, 7, 7, entry);
            for estimate in [
                Lu::compute(&a).rcond(),
                Llt::compute(&a, Side::Lower).rcond(),
            ] {
                let found = wide(estimate.await?).re;
                assert!(
                    (32.0 * found - 1.0).abs() < 1e-3,
                    "{device}, {scale:e}: {found}"
                );
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn hilberts_matrix_has_its_published_condition_number() -> Result<()> {
    for device in devices() {
        let a = DeviceMatrix::from_fn(device, 6, 6, |i, j| 1.0 / (i + j + 1) as f64);
        for estimate in [
            Lu::compute(&a).rcond(),
            Llt::compute(&a, Side::Lower).rcond(),
        ] {
            assert!(
                (estimate.await? * 29_070_279.0 - 1.0).abs() < 1e-6,
                "{device}"
            );
        }
    }
    Ok(())
}

#[tokio::test]
async fn it_shows_a_singular_matrix_that_has_no_small_pivot() -> Result<()> {
    // A birth–death chain, whose null vector falls by 3/7 with each row.
    let n = 100;
    let rate = |i: usize, j: usize| match (i + 1 == j, i == j + 1) {
        (true, _) => 0.7,
        (_, true) => 0.3,
        _ => 0.0,
    };
    let element = |i, j| {
        if i == j {
            (0..n).map(|i| rate(i, j)).sum()
        } else {
            -rate(i, j)
        }
    };
    for device in devices() {
        let a = DeviceMatrix::<f64>::from_fn(device, n, n, element);
        assert!(
            Lu::compute_lenient(a).rcond().await? < f64::EPSILON,
            "{device}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn an_empty_matrix_gives_one_and_a_failure_passes_on() -> Result<()> {
    for device in devices() {
        let filled = |rows, cols, value: f64| DeviceMatrix::filled(device, rows, cols, value);
        assert_eq!(Lu::compute(filled(0, 0, 0.0)).rcond().await?, 1.0);
        assert_eq!(
            Llt::compute(filled(0, 0, 0.0), Side::Lower).rcond().await?,
            1.0
        );
        assert_eq!(
            failure(Lu::compute(filled(3, 2, 1.0)).rcond().await),
            Some(ErrorKind::Shape)
        );
        assert_eq!(
            failure(Lu::compute(filled(2, 2, f64::NAN)).rcond().await),
            Some(ErrorKind::NotFinite)
        );
        let indefinite = Llt::compute(filled(2, 2, -1.0), Side::Lower).rcond().await;
        assert_eq!(
            failure(indefinite),
            Some(ErrorKind::NotPositiveDefinite { pivot: 0 })
        );
    }
    Ok(())
}
