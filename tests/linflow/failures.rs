//! A numerical failure reaches its dependants, and nothing else.

use fastrand::Rng;
use futures::future::join_all;
use linflow::ErrorKind::{NotFinite, NotPositiveDefinite, Singular};
use linflow::{DeviceMatrix, HostMatrix, Llt, Lu, Result, Scalar, Side};

use crate::common::*;

for_every_scalar!(
    cholesky_names_the_bad_pivot_and_spares_its_neighbours,
    lu_names_the_bad_pivot_and_spares_its_neighbours,
    dependants_get_the_first_cause,
    nan_in_the_last_cholesky_pivot_is_an_error,
    one_indefinite_matrix_does_not_fail_its_group,
    a_group_of_rank_one_matrices_is_singular_and_not_nan,
);

/// A size for each method, with a pivot to spoil.
const PLACES: [(usize, usize); 6] = [(1, 0), (6, 5), (40, 0), (100, 70), (200, 199), (520, 300)];

/// A copy of `a` with `value` at each of `places`.
fn spoilt<T: Scalar>(
    a: &HostMatrix<T>,
    value: f64,
    places: impl IntoIterator<Item = (usize, usize)>,
) -> HostMatrix<T> {
    let mut a = a.clone();
    for place in places {
        a[place] = real(value);
    }
    a
}

async fn cholesky_names_the_bad_pivot_and_spares_its_neighbours<T: Scalar>() -> Result<()> {
    let mut rng = Rng::with_seed(1);
    for (k, (n, pivot)) in PLACES.into_iter().enumerate() {
        let side = [Side::Lower, Side::Upper][k % 2];
        let (a, b) = (positive_definite::<T>(n, &mut rng), random(n, 1, &mut rng));
        let faulty = [
            spoilt(&a, -1.0, [(pivot, pivot), (n - 1, n - 1)]),
            spoilt(&a, 0.0, (0..n).flat_map(|i| [(i, pivot), (pivot, i)])),
            spoilt(&a, f64::NAN, [(pivot, pivot)]),
            spoilt(&a, f64::NAN, [(pivot, 0), (0, pivot)]),
            spoilt(&a, f64::INFINITY, [(pivot, pivot)]),
        ];
        for device in devices() {
            let matrices = [&a].into_iter().chain(&faulty).chain([&a]);
            let inputs: Vec<_> = matrices.map(|a| upload(device, a)).collect();
            let on_b = upload(device, &b);
            let solve = |a| Llt::<T>::compute(a, side).solve(&on_b).to_host();
            let mut answers = join_all(inputs.into_iter().map(solve)).await;
            for (fault, x) in answers.drain(1..=faulty.len()).enumerate() {
                let expected = Some(NotPositiveDefinite { pivot });
                assert_eq!(failure(x), expected, "{device}, n = {n}, fault {fault}");
            }
            for x in answers {
                assert_solves(&a, &x?, &b, &device.to_string());
            }
        }
    }
    Ok(())
}

async fn lu_names_the_bad_pivot_and_spares_its_neighbours<T: Scalar>() -> Result<()> {
    let mut rng = Rng::with_seed(2);
    for (n, pivot) in PLACES {
        let (a, b) = (random::<T>(n, n, &mut rng), random(n, 1, &mut rng));
        let faulty = [
            spoilt(&a, 0.0, (0..n).flat_map(|i| [(i, pivot), (i, n - 1)])),
            spoilt(&a, f64::NAN, [(n / 2, pivot)]),
            spoilt(&a, f64::NAN, (0..n).map(|i| (i, pivot))),
            spoilt(&a, f64::INFINITY, [(n / 2, pivot)]),
        ];
        for device in devices() {
            let matrices = [&a].into_iter().chain(&faulty).chain([&a]);
            let inputs: Vec<_> = matrices.map(|a| upload(device, a)).collect();
            let on_b = upload(device, &b);
            let solve = |a| Lu::<T>::compute(a).solve(&on_b).to_host();
            let mut answers = join_all(inputs.into_iter().map(solve)).await;
            let kinds: Vec<_> = answers.drain(1..=faulty.len()).map(failure).collect();
            assert_eq!(kinds[0], Some(Singular { pivot }), "{device}, n = {n}");
            assert_eq!(kinds[1..], [Some(NotFinite); 3], "{device}, n = {n}");
            for x in answers {
                assert_solves(&a, &x?, &b, &device.to_string());
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_subnormal_pivot_is_used_or_refused_but_gives_no_nan() {
    for device in devices() {
        for (n, pivot) in [(2, 0), (2, 1), (200, 0), (200, 199)] {
            let diagonal = |i| if i == pivot { 1e-39_f32 } else { 1.0 };
            let a =
                DeviceMatrix::from_fn(device, n, n, |i, j| if i == j { diagonal(i) } else { 0.0 });
            match Lu::compute(&a).solve(&a).to_host().await {
                Ok(x) => assert_eq!(x, identity(n), "{device}"),
                Err(error) => assert_eq!(error.kind(), Singular { pivot }, "{device}"),
            }
        }
    }
}

#[tokio::test]
async fn of_two_failed_inputs_the_earlier_is_the_cause() {
    for device in devices() {
        let lu = || Lu::compute(DeviceMatrix::<f64>::zeros(device, 2, 2));
        let b = || DeviceMatrix::from_slice(device, 2, 1, &[1.0]);
        assert_eq!(failure(lu().solve(b()).await), Some(Singular { pivot: 0 }));
        let earlier = b();
        assert_eq!(
            failure(lu().solve(earlier).await),
            Some(linflow::ErrorKind::Shape)
        );
        let tall = Lu::compute(DeviceMatrix::<f64>::zeros(device, 1_000_000, 1));
        assert!(
            tall.inverse()
                .await
                .unwrap_err()
                .to_string()
                .contains("square")
        );
    }
}

async fn dependants_get_the_first_cause<T: Scalar>() -> Result<()> {
    for device in devices() {
        // Dependants are made both while the failure is in flight and once it is known.
        for (n, known) in [(3, false), (3, true), (150, false), (150, true)] {
            let eye = DeviceMatrix::<T>::identity(device, n);
            let bad = upload(device, &spoilt(&identity::<T>(n), 0.0, [(2, 2)]));
            let (llt, lu) = (Llt::compute(&bad, Side::Lower), Lu::compute(&bad));
            let causes = [NotPositiveDefinite { pivot: 2 }, Singular { pivot: 2 }].map(Some);
            if known {
                let found = [failure(llt.l().await), failure(lu.inverse().await)];
                assert_eq!(found, causes, "{device}");
            }

            let healthy = Lu::compute(&eye);
            // A singular matrix has its own factors, but nothing that is computed from its solves has.
            let derived = Lu::compute(lu.inverse());
            let of_llt = vec![llt.solve(&eye), llt.l(), llt.u()];
            let of_lu = vec![
                lu.solve_adjoint(&eye),
                lu.inverse(),
                derived.u(),
                derived.p(),
            ];
            for (matrices, cause) in [of_llt, of_lu].into_iter().zip(causes) {
                for x in matrices {
                    let as_rhs = healthy.solve(&x).to_host();
                    let as_matrix = Llt::compute(&x, Side::Upper).solve(&eye).to_host();
                    assert_eq!(failure(as_rhs.await), cause, "{device}, n = {n}");
                    assert_eq!(failure(as_matrix.await), cause, "{device}, n = {n}");
                    assert_eq!(failure(x.await), cause, "{device}, n = {n}");
                }
            }
            let scalars = (llt.log_determinant().await, derived.determinant().await);
            assert_eq!([failure(scalars.0), failure(scalars.1)], causes, "{device}");
            assert_eq!([failure(llt.await), failure(lu.await)], causes, "{device}");

            // What the failed operations only read is unharmed.
            assert!(eye.to_host().await? == identity(n), "{device}");
            assert_eq!(bad.to_host().await?[(1, 1)], T::ONE, "{device}");
        }
    }
    Ok(())
}

async fn nan_in_the_last_cholesky_pivot_is_an_error<T: Scalar>() -> Result<()> {
    let a = from_rows::<T, 2>(&[[9.0, 3.0], [3.0, f64::NAN]]);
    for device in devices() {
        for side in [Side::Lower, Side::Upper] {
            let found = failure(Llt::compute(upload(device, &a), side).await);
            assert_eq!(found, Some(NotPositiveDefinite { pivot: 1 }), "{device}");
        }
    }
    Ok(())
}

async fn one_indefinite_matrix_does_not_fail_its_group<T: Scalar>() -> Result<()> {
    let group = [
        [[4.0, 2.0], [2.0, 10.0]],
        [[1.0, 3.0], [3.0, 1.0]],
        [[9.0, 0.0], [0.0, 1.0]],
    ];
    for device in devices() {
        let case = &device.to_string();
        let [first, second, third] = group
            .map(|a| upload(device, &from_rows::<T, 2>(&a)))
            .map(|a| Llt::compute(a, Side::Lower).l().to_host());
        assert_close(&first.await?, &from_rows(&[[2.0, 0.0], [1.0, 3.0]]), case);
        let expected = Some(NotPositiveDefinite { pivot: 1 });
        assert_eq!(failure(second.await), expected, "{case}");
        assert_close(&third.await?, &from_rows(&[[3.0, 0.0], [0.0, 1.0]]), case);
    }
    Ok(())
}

async fn a_group_of_rank_one_matrices_is_singular_and_not_nan<T: Scalar>() -> Result<()> {
    let a = from_rows::<T, 3>(&[[2.0, 4.0, 6.0], [1.0, 2.0, 3.0], [4.0, 8.0, 12.0]]);
    for device in devices() {
        for lu in join_all((0..3).map(|_| Lu::compute(upload(device, &a)))).await {
            assert_eq!(failure(lu), Some(Singular { pivot: 1 }), "{device}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn messages_name_their_cause() {
    for device in devices() {
        let filled = |rows, cols, value: f64| DeviceMatrix::filled(device, rows, cols, value);
        let solve =
            |a, rows| Llt::compute(filled(1, 1, a), Side::Lower).solve(filled(rows, 1, 1.0));
        for (result, ending) in [
            (
                solve(f64::NAN, 1),
                "a NaN or an infinity in it, or if it is indefinite use `Lu`",
            ),
            (solve(1.0, 2), "needs 1 row"),
            (
                DeviceMatrix::from_slice(device, 2, 2, &[1.0]),
                "1 element cannot make a 2×2 matrix",
            ),
            (
                linflow::Qr::compute(filled(4, 2, 1.7e308)).r(),
                "overflows; scale the matrix",
            ),
        ] {
            let error = result.await.unwrap_err();
            assert!(error.message().ends_with(ending), "{device}: {error}");
        }
    }
}
