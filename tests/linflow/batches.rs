//! `Batch`: its algebra, its solves, and its items' statuses.

use fastrand::Rng;
use linflow::{
    Batch, BatchEigen, BatchLlt, BatchLu, DeviceMatrix, DeviceScalar, ErrorKind, Result, Scalar,
    Side,
};

use crate::common::*;

for_every_scalar!(
    algebra_works_on_each_item,
    solves_and_inverses,
    an_item_fails_alone,
    eigenvalues
);

async fn algebra_works_on_each_item<T: Scalar>() -> Result<()> {
    let mut rng = Rng::with_seed(1);
    for device in devices() {
        for (count, m, n) in [(0, 2, 2), (1, 3, 2), (5, 0, 2), (5, 2, 0), (70, 4, 3)] {
            let a: Vec<_> = (0..count).map(|_| random::<T>(m, n, &mut rng)).collect();
            let shared = random::<T>(m, m, &mut rng);
            let (x, s) = (upload_batch(device, &a, (m, n)), upload(device, &shared));
            let two = DeviceScalar::new(device, real::<T>(2.0));
            let y =
                (&two * (&x * x.adjoint()) - &s).transpose() * &s + &s * (-&x * x.adjoint()) / &two;
            let (host, corner) = (
                y.to_host().await?,
                y.block(m / 2, 0, m / 2, m).to_host().await?,
            );
            assert_eq!(
                (host.len(), host.shape(), host.failures().count()),
                (count, (m, m), 0)
            );
            for (k, a) in a.iter().enumerate() {
                let gram = product(a, &adjoint(a));
                let left = product(
                    &from_fn(m, m, |i, j| real::<T>(2.0) * gram[(j, i)] - shared[(j, i)]),
                    &shared,
                );
                let right = product(&shared, &gram);
                let found = item(&host, k)?;
                assert_close(
                    &found,
                    &from_fn(m, m, |i, j| left[(i, j)] - right[(i, j)] / real(2.0)),
                    "algebra",
                );
                assert_eq!(y.item(k).to_host().await?, found);
                assert_eq!(
                    item(&corner, k)?,
                    from_fn(m / 2, m, |i, j| found[(i + m / 2, j)])
                );
            }
        }
    }
    Ok(())
}

async fn solves_and_inverses<T: Scalar>() -> Result<()> {
    let mut rng = Rng::with_seed(2);
    for device in devices() {
        for n in SIZES
            .into_iter()
            .chain([3, 4, 5, 6, 12])
            .filter(|&n| n <= 129 || (n == 513 && device.is_gpu()))
        {
            let (count, columns) = (if n <= 33 { 37 } else { 4 }, 1 + n % 3);
            let a: Vec<_> = (0..count)
                .map(|_| positive_definite::<T>(n, &mut rng))
                .collect();
            let b: Vec<_> = (0..count)
                .map(|_| random::<T>(n, columns, &mut rng))
                .collect();
            let (on_a, on_b) = (
                upload_batch(device, &a, (n, n)),
                upload_batch(device, &b, (n, columns)),
            );
            let llt = BatchLlt::compute(&on_a, Side::Upper);
            let (x, l) = (llt.solve(&on_b).to_host(), llt.l().to_host());
            let lu = BatchLu::compute(on_a);
            let (y, inverse) = (lu.solve(&on_b).to_host(), lu.inverse().to_host());
            let (x, l, y, inverse) = (x.await?, l.await?, y.await?, inverse.await?);
            for k in 0..count {
                let case = format!("{device}, item {k}");
                assert_solves(&a[k], &item(&x, k)?, &b[k], &case);
                assert_solves(&a[k], &item(&y, k)?, &b[k], &case);
                assert_solves(&a[k], &item(&inverse, k)?, &identity(n), &case);
                assert_factors(&a[k], &item(&l, k)?, &adjoint(&item(&l, k)?), &case);
            }
        }
    }
    Ok(())
}

async fn an_item_fails_alone<T: Scalar>() -> Result<()> {
    for device in devices() {
        for n in [2, 40, 130] {
            // Identities, but for one element at the end of one item's diagonal.
            let spoilt = |bad: usize, value: f64| {
                Batch::from_fn(device, 6, n, n, move |k, i, j| {
                    real::<T>(if (k, i, j) == (bad, n - 1, n - 1) {
                        value
                    } else {
                        f64::from(i == j)
                    })
                })
            };
            let first = BatchLlt::compute(spoilt(1, -1.0), Side::Lower).inverse();
            let second = BatchLu::compute(spoilt(4, 0.0)).inverse();
            // Item 1 fails again here, but its first cause counts.
            let x = BatchLu::compute(&first * spoilt(1, f64::NAN)).solve(&second + &second);
            let host = x.to_host().await?;
            let pivot = n - 1;
            let expected = [
                (1, ErrorKind::NotPositiveDefinite { pivot }),
                (4, ErrorKind::Singular { pivot }),
            ];
            let found: Vec<_> = host
                .failures()
                .map(|(k, error)| (k, error.kind()))
                .collect();
            assert_eq!(found, expected, "{device}, n = {n}");
            for (k, elements) in host.iter().enumerate() {
                assert_eq!(failure(x.item(k).trace().await), failure(elements.clone()));
                assert!(elements.is_err() || x.item(k).trace().await? == real(2.0 * n as f64));
            }
        }
    }
    Ok(())
}

async fn eigenvalues<T: Scalar>() -> Result<()> {
    let mut rng = Rng::with_seed(3);
    for device in devices() {
        for n in [1, 3, 32, 33] {
            let mut a: Vec<_> = (0..5)
                .map(|_| positive_definite::<T>(n, &mut rng))
                .collect();
            a[2][(n - 1, 0)] = nan();
            let eigen = BatchEigen::compute(upload_batch(device, &a, (n, n)), Side::Lower);
            let (values, vectors) = (
                eigen.values().to_host().await?,
                eigen.vectors().to_host().await?,
            );
            assert_eq!(failure(values.get(2)), Some(ErrorKind::NotFinite));
            for k in [0, 1, 3, 4] {
                let (w, v) = (values.get(k)?, item(&vectors, k)?);
                let scaled = from_fn(n, n, |i, j| v[(i, j)] * real(wide(w[j]).re));
                assert_solves(&a[k], &v, &scaled, "A·V = V·Λ");
                assert_solves(&adjoint(&v), &v, &identity(n), "Vᴴ·V = I");
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn more_items_or_columns_than_a_grid_has_rows() -> Result<()> {
    const COUNT: usize = 600_000;
    for device in devices() {
        let a = Batch::from_vec(device, COUNT, 2, 2, [4.0, 0.0, 0.0, 4.0].repeat(COUNT));
        let b = Batch::from_vec(device, COUNT, 2, 1, [8.0, 12.0].repeat(COUNT));
        let columns = DeviceMatrix::from_vec(device, 2, COUNT, [8.0, 12.0].repeat(COUNT));
        let expected = [2.0, 3.0].repeat(COUNT);
        for x in [
            BatchLlt::compute(&a, Side::Lower).solve(&b),
            BatchLu::compute(&a).solve(&b),
        ] {
            let x = x.to_host().await?;
            assert!(
                x.as_slice() == expected && x.failures().count() == 0,
                "{device}"
            );
        }
        let x = linflow::Llt::compute(a.item(COUNT - 1), Side::Lower).solve(&columns);
        assert!(x.to_host().await?.as_slice() == expected, "{device}");
    }
    Ok(())
}

#[tokio::test]
async fn more_items_than_the_vendors_routines_get_at_once() -> Result<()> {
    for device in devices() {
        let a = Batch::from_fn(
            device,
            9000,
            2,
            2,
            |k, i, j| if i == j { k as f64 } else { 1.0 },
        );
        let shifted = &a + DeviceMatrix::identity(device, 2);
        let values = BatchEigen::compute_values(shifted, Side::Lower)
            .to_host()
            .await?;
        for (values, k) in values.iter().zip(0..) {
            let (values, k) = (values?, f64::from(k));
            assert!(
                (values[0] - k).abs() + (values[1] - k - 2.0).abs() < 1e-10,
                "{device}: {values:?}"
            );
        }
    }
    Ok(())
}

#[tokio::test]
async fn wrong_shapes_fail_the_whole_batch() {
    for device in devices() {
        let ones = |count, rows, cols| Batch::from_fn(device, count, rows, cols, |_, _, _| 1.0);
        let cases = [
            (ones(3, 2, 2) + ones(4, 2, 2), "3 and 4 items"),
            (ones(3, 2, 3) * ones(3, 2, 3), "would need 3 rows"),
            (BatchLu::compute(ones(3, 2, 3)).inverse(), "square"),
            (
                Batch::from_vec(device, 2, 2, 2, vec![0.0; 7]),
                "7 elements cannot make 2 matrices of 2×2",
            ),
            (ones(usize::MAX, 1, 1), "too large"),
            (ones(2, 1 << 15, 1 << 15), "too large"),
        ];
        for (batch, text) in cases {
            let error = batch.transpose().to_host().await.unwrap_err();
            assert!(
                error.kind() == ErrorKind::Shape && error.to_string().contains(text),
                "{error}"
            );
        }
        assert_eq!(
            failure(ones(3, 2, 2).item(3).ready().await),
            Some(ErrorKind::Shape)
        );
    }
}
