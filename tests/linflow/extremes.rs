//! Factorizations and solves at the ends of a type's range, and with diagonals that are not real.

use fastrand::Rng;
use linflow::ErrorKind::{InvalidInput, NotFinite, NotPositiveDefinite};
use linflow::{
    Batch, BatchEigen, BatchLlt, BatchLu, BatchSvd, Complex, DeviceMatrix, HostMatrix, Llt, Lu, Qr,
    Result, Scalar, SelfAdjointEigen, Side, Svd,
};

use crate::common::*;
use crate::singular::{batch_shapes, is_single, orders};

for_every_scalar!(
    a_matrix_of_any_scale_is_solved,
    one_extreme_row_is_solved,
    a_batch_of_mixed_scales_is_solved,
    qr_solves_for_a_side_whose_norm_overflows,
    the_svd_solves_for_a_side_whose_norm_overflows,
    a_triangle_with_an_extreme_column_is_solved,
);

/// The scales at which a matrix's elements are subnormal, or close to overflowing.
fn scales<T: Scalar>() -> [f64; 2] {
    let exponents = if is_single::<T>() {
        [-135, 124]
    } else {
        [-1040, 1020]
    };
    exponents.map(|exponent| f64::from(exponent).exp2())
}

/// A positive definite matrix whose factors have few digits, so that subnormal numbers hold them.
fn coarse<T: Scalar>(n: usize, scale: f64) -> HostMatrix<T> {
    from_fn(n, n, |i, j| match (i.abs_diff(j), i < j) {
        (0, _) => real(scale * 9.0),
        (1, above) => T::from_re_im(scale * 2.0, scale * if above { 1.0 } else { -1.0 }),
        _ => T::ZERO,
    })
}

/// Asserts that `x` is the first columns of the identity, to the digits that [`scales`] leaves.
#[track_caller]
fn assert_identity<T: Scalar>(x: &HostMatrix<T>, case: &str) {
    let bound = if is_single::<T>() { 1e-3 } else { 1e-9 };
    assert!(
        all(x, |i, j, x| (wide(x) - f64::from(i == j)).norm() < bound),
        "{case}: {:?}",
        x[(0, 0)]
    );
}

async fn a_matrix_of_any_scale_is_solved<T: Scalar>() -> Result<()> {
    for device in devices() {
        let large = device.is_gpu().then_some(&LARGE);
        for &n in [1].iter().chain(orders(device)).chain(large) {
            for scale in scales::<T>() {
                let (a, case) = (
                    upload(device, &coarse::<T>(n, scale)),
                    format!("{device}, n = {n}, {scale:e}"),
                );
                let (lu, b) = (Lu::compute(&a), a.block(0, 0, n, n.min(2)));
                let solves = [
                    ("Cholesky", Llt::compute(&a, Side::Upper).solve(&b)),
                    ("in place", Llt::compute(a.copy(), Side::Lower).solve(&b)),
                    ("LU", lu.solve(&b)),
                    ("one column", lu.solve(a.col(0))),
                    ("adjoint", lu.solve_adjoint(&b)),
                    ("transpose", lu.solve_transpose(b.conjugate())),
                ];
                for (name, x) in solves {
                    let x = x
                        .to_host()
                        .await
                        .unwrap_or_else(|error| panic!("{case}, {name}: {error}"));
                    assert_identity(&x, &format!("{case}, {name}"));
                }
            }
        }
    }
    Ok(())
}

async fn one_extreme_row_is_solved<T: Scalar>() -> Result<()> {
    for device in devices() {
        for &n in orders(device) {
            for scale in scales::<T>() {
                // Upper bidiagonal with its rows rotated, and a pivot whose parts are both extreme.
                let element =
                    |i: usize, j: usize| match (j.wrapping_sub((i + 1) % n), (i + 1) % n == 1) {
                        (0, true) => T::from_re_im(12.0 * scale, -14.0 * scale),
                        (0, false) => real(2.0),
                        (1, false) => T::ONE,
                        _ => T::ZERO,
                    };
                let a = DeviceMatrix::from_fn(device, n, n, element);
                let x = Lu::compute(&a).solve(a.block(0, 0, n, 3)).to_host().await?;
                assert_identity(&x, &format!("{device}, n = {n}, {scale:e}"));
            }
        }
    }
    Ok(())
}

async fn a_batch_of_mixed_scales_is_solved<T: Scalar>() -> Result<()> {
    let [tiny, huge] = scales::<T>();
    for device in devices() {
        for &(n, count) in batch_shapes(device) {
            let items = [tiny, 1.0, huge].map(|scale| coarse::<T>(n, scale));
            let a = Batch::from_fn(device, count, n, n, |k, i, j| items[k % 3][(i, j)]);
            let b = a.block(0, 0, n, 1);
            for x in [
                BatchLlt::compute(&a, Side::Lower).solve(&b),
                BatchLu::compute(&a).solve(&b),
            ] {
                let x = x.to_host().await?;
                for k in 0..count {
                    assert_identity(&item(&x, k)?, &format!("{device}, n = {n}, item {k}"));
                }
            }
        }
    }
    Ok(())
}

async fn qr_solves_for_a_side_whose_norm_overflows<T: Scalar>() -> Result<()> {
    let top = if is_single::<T>() {
        f32::MAX.into()
    } else {
        f64::MAX
    };
    for device in devices() {
        let shapes = [
            (2, 2),
            (2, 4),
            (12, 12),
            (40, 20),
            (120, 120),
            (300, 300),
            (40_000, 2),
            (2, 40_000),
        ];
        for (m, n) in shapes {
            // Copies of a matrix with 2 on its diagonal and 1 beside it, and of a solution of ones and twos.
            let k = m.min(n);
            let unit = top / 5.5 / (m.max(n) / k) as f64;
            let element = |i: usize, j: usize| [2.0, 1.0, 0.0][((i % k) ^ (j % k)).min(2)];
            let a = DeviceMatrix::from_fn(device, m, n, |i, j| real::<T>(unit * element(i, j)));
            // The second column would vanish if it were scaled with the first.
            let sizes = [(m / k).max(1) as f64, 16.0 / unit];
            let side = |i: usize, j: usize| (4 + i % 2) as f64 * (unit * sizes[j]) * (n / k) as f64;
            let b = DeviceMatrix::from_fn(device, m, 2, |i, j| real::<T>(side(i, j)));
            let x = Qr::compute(a).solve(b).to_host().await?;
            let bound = 32.0 * (m.max(n) as f64).sqrt() * epsilon::<T>();
            let fits = |i, j: usize, x| (wide(x) / sizes[j] - (1 + i % 2) as f64).norm() < bound;
            assert!(
                all(&x, fits),
                "{device}, {m}×{n}: {}, {}",
                x[(0, 0)],
                x[(0, 1)]
            );
        }
    }
    Ok(())
}

async fn the_svd_solves_for_a_side_whose_norm_overflows<T: Scalar>() -> Result<()> {
    let [tiny, huge] = if is_single::<T>() {
        [1e-36, 3e38]
    } else {
        [1e-306, 1.5e308]
    };
    for device in devices() {
        // Twenty readings of each of two unknowns.
        let element = |i: usize, j: usize| real::<T>((i % 2 == j).into());
        let is_near = |x: T, size: f64| (wide(x) / size - 1.0).norm() < 64.0 * epsilon::<T>();
        let svd = Svd::compute(DeviceMatrix::from_fn(device, 40, 2, element));
        let x = svd
            .solve(DeviceMatrix::filled(device, 40, 1, real(huge)))
            .to_host()
            .await?;
        assert!(all(&x, |_, _, x| is_near(x, huge)), "{device}: {x:?}");
        let sizes = [tiny, huge, 1.0];
        let svd = BatchSvd::compute(Batch::from_fn(device, 3, 40, 2, |_, i, j| element(i, j)));
        let x = svd
            .solve(Batch::from_fn(device, 3, 40, 1, |k, _, _| {
                real::<T>(sizes[k])
            }))
            .to_host()
            .await?;
        for (k, size) in sizes.into_iter().enumerate() {
            assert!(
                x.get(k)?.iter().all(|&x| is_near(x, size)),
                "{device}, item {k}"
            );
        }
    }
    Ok(())
}

async fn a_triangle_with_an_extreme_column_is_solved<T: Scalar>() -> Result<()> {
    for device in devices() {
        for (n, width) in [(2, 1), (5, 3), (40, 1), (600, 1), (LARGE, 1), (LARGE, 6)] {
            for t in scales::<T>() {
                // The first column is all t, and the rest is the identity's.
                let a = from_fn::<T>(n, n, |i, j| match j {
                    0 => T::from_re_im(t, t),
                    _ => real((i == j).into()),
                });
                let rest = if t < 1.0 { 3.0 } else { t };
                let expected = from_fn::<T>(n, width, |i, _| real(if i == 0 { 2.0 } else { rest }));
                let b = from_fn(n, width, |i, _| {
                    a[(i, 0)] * real(2.0) + real(if i == 0 { 0.0 } else { rest })
                });
                let reversed = |a: &HostMatrix<T>| {
                    from_fn(n, a.ncols(), |i, j| a[(n - 1 - i, a.ncols() - 1 - j)])
                };
                for (side, a, b, expected) in [
                    (Side::Upper, reversed(&a), reversed(&b), reversed(&expected)),
                    (Side::Lower, a, b, expected),
                ] {
                    for layout in [0, 3] {
                        let triangle = laid_out(device, &a, layout).triangular(side);
                        let x = triangle.solve(upload(device, &b)).to_host().await?;
                        let fits = |i, j, x| {
                            (wide(x) / wide(expected[(i, j)]).re - 1.0).norm()
                                < 8.0 * epsilon::<T>()
                        };
                        assert!(
                            all(&x, fits),
                            "{device}, n = {n}, {t:e}, {side:?}, layout {layout}"
                        );
                    }
                }
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_subnormal_complex_pivot_divides_itself() -> Result<()> {
    for device in devices() {
        let a = DeviceMatrix::filled(device, 1, 1, Complex::new(4e-39_f32, 0.0));
        let x = Lu::compute(&a).solve(&a).to_host().await?;
        assert_eq!(x.as_slice(), [Complex::ONE], "{device}");
    }
    Ok(())
}

#[tokio::test]
async fn a_ratio_that_overflows_does_not_spoil_a_solution() -> Result<()> {
    for device in devices() {
        let a = DeviceMatrix::from_rows(device, &[[1.0_f32, 0.0], [1e35, 1e-10]]);
        let b = DeviceMatrix::from_rows(device, &[[0.0], [1e-10]]);
        let x = a.triangular(Side::Lower).solve(b).to_host().await?;
        assert_eq!(x.as_slice(), [0.0, 1.0], "{device}");
    }
    Ok(())
}

async fn a_diagonal_must_be_real_but_for_rounding<T: Scalar>() -> Result<()> {
    let mut rng = Rng::with_seed(1);
    for device in devices() {
        for (&n, side) in orders(device)
            .iter()
            .zip([Side::Lower, Side::Upper].into_iter().cycle())
        {
            let a = positive_definite::<T>(n, &mut rng);
            let with = |share: f64| {
                from_fn(n, n, |i, j| {
                    match (i == j, (i > j) == (side == Side::Lower)) {
                        (true, _) if i == n / 2 => {
                            T::from_re_im(wide(a[(i, j)]).re, wide(a[(i, j)]).re * share)
                        }
                        (false, false) => nan(),
                        _ => a[(i, j)],
                    }
                })
            };
            let items = [
                4.0 * epsilon::<T>(),
                0.5,
                -8.0 * epsilon::<T>().sqrt(),
                f64::NAN,
            ]
            .map(with);
            let of_llt = [
                None,
                Some(InvalidInput),
                Some(InvalidInput),
                Some(NotPositiveDefinite { pivot: n / 2 }),
            ];
            let of_eigen = [
                None,
                Some(InvalidInput),
                Some(InvalidInput),
                Some(NotFinite),
            ];
            let (batch, case) = (
                upload_batch(device, &items, (n, n)),
                format!("{device}, n = {n}"),
            );

            let together = BatchLlt::compute(&batch, side).l().to_host().await?;
            for (k, expected) in of_llt.into_iter().enumerate() {
                let alone = Llt::compute(upload(device, &items[k]), side).await;
                assert_eq!(
                    [failure(alone), failure(together.get(k))],
                    [expected; 2],
                    "{case}, item {k}"
                );
            }
            let l = item(&together, 0)?;
            assert_factors(&a, &l, &adjoint(&l), &case);
            if n > 60 {
                continue;
            }
            let together = BatchEigen::compute_values(&batch, side).to_host().await?;
            for (k, expected) in of_eigen.into_iter().enumerate() {
                let alone = SelfAdjointEigen::compute(upload(device, &items[k]), side).await;
                assert_eq!(
                    [failure(alone), failure(together.get(k))],
                    [expected; 2],
                    "{case}, item {k}"
                );
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_complex_diagonal_must_be_real_but_for_rounding() -> Result<()> {
    a_diagonal_must_be_real_but_for_rounding::<Complex<f32>>().await?;
    a_diagonal_must_be_real_but_for_rounding::<C64>().await
}

#[tokio::test]
async fn an_eigenproblem_takes_rounding_on_a_zero_diagonal() -> Result<()> {
    for device in devices() {
        let a = DeviceMatrix::from_rows(
            device,
            &[[C64::new(0.0, 1e-16), C64::I], [-C64::I, C64::ZERO]],
        );
        let values = SelfAdjointEigen::compute_values(a, Side::Lower)
            .to_host()
            .await?;
        assert_close(&values, &from_rows(&[[-1.0], [1.0]]), &device.to_string());
    }
    Ok(())
}
