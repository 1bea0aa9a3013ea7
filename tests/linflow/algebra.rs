//! Sums, scalings and the other element-wise operations, against plain loops.

use fastrand::Rng;
use linflow::{Complex, Device, DeviceMatrix, DeviceScalar, ErrorKind, HostMatrix, Result, Scalar};

use crate::common::*;

for_every_scalar!(
    sums_and_scalings,
    updates_in_place,
    element_wise_products_and_quotients,
    a_zero_coefficient_leaves_its_term_out,
    casts,
    stacks,
);

/// Empty, one element, a vector each way, and more than one block of threads.
const SHAPES: [(usize, usize); 7] = [(0, 3), (1, 1), (7, 1), (1, 7), (5, 3), (33, 70), (300, 257)];

fn zip<T: Scalar>(a: &HostMatrix<T>, b: &HostMatrix<T>, f: impl Fn(T, T) -> T) -> HostMatrix<T> {
    from_fn(a.nrows(), a.ncols(), |i, j| f(a[(i, j)], b[(i, j)]))
}

async fn sums_and_scalings<T: Scalar>() -> Result<()> {
    let (mut rng, alpha) = (Rng::with_seed(1), T::from_re_im(1.5, -0.5));
    for device in devices() {
        for (index, (rows, cols)) in SHAPES.into_iter().enumerate() {
            let (a, b) = (
                random::<T>(rows, cols, &mut rng),
                random(rows, cols, &mut rng),
            );
            for layout in 0..LAYOUTS {
                let (x, y) = (
                    laid_out(device, &a, layout),
                    laid_out(device, &b, layout + index),
                );
                let on_device = DeviceScalar::new(device, alpha);
                let cases: [(_, &dyn Fn(T, T) -> T); 8] = [
                    ((&x + &y).to_host(), &|a, b| a + b),
                    ((&x - &y).to_host(), &|a, b| a - b),
                    ((-&x).to_host(), &|a, _| -a),
                    ((&x * alpha).to_host(), &|a, _| alpha * a),
                    ((&x / &on_device).to_host(), &|a, _| a / alpha),
                    ((&x / alpha).to_host(), &|a, _| a / alpha),
                    ((&on_device * &x - &y * alpha).to_host(), &|a, b| {
                        alpha * (a - b)
                    }),
                    ((&x + &on_device * &y * &on_device).to_host(), &|a, b| {
                        a + alpha * alpha * b
                    }),
                ];
                for (case, (found, f)) in cases.into_iter().enumerate() {
                    let case = format!("{device}, {rows}×{cols}, layout {layout}, case {case}");
                    assert_close(&found.await?, &zip(&a, &b, f), &case);
                }
            }
        }
    }
    Ok(())
}

async fn updates_in_place<T: Scalar>() -> Result<()> {
    let (mut rng, alpha) = (Rng::with_seed(2), T::from_re_im(0.5, 2.0));
    for device in devices() {
        for (index, (rows, cols)) in SHAPES.into_iter().enumerate() {
            let (a, b) = (
                random::<T>(rows, cols, &mut rng),
                random(rows, cols, &mut rng),
            );
            for layout in 0..LAYOUTS {
                let (mut x, y) = (
                    laid_out(device, &a, layout),
                    laid_out(device, &b, layout + index),
                );
                let on_device = DeviceScalar::new(device, alpha);
                x += &y * alpha;
                let first = x.to_host();
                x -= &on_device * &y * real::<T>(2.0);
                x *= &on_device;
                let snapshot = x.clone();
                x /= alpha;
                x.add_scalar(T::ONE);
                let case = format!("{device}, {rows}×{cols}, layout {layout}");
                assert_close(&first.await?, &zip(&a, &b, |a, b| a + alpha * b), &case);
                assert_close(
                    &snapshot.to_host().await?,
                    &zip(&a, &b, |a, b| alpha * (a - alpha * b)),
                    &case,
                );
                assert_close(
                    &x.to_host().await?,
                    &zip(&a, &b, |a, b| a - alpha * b + T::ONE),
                    &case,
                );
                x.assign(&y);
                assert_eq!(x.to_host().await?, b, "{case}");
                x.fill(&on_device);
                assert!(all(&x.to_host().await?, |_, _, x| x == alpha), "{case}");
            }
        }
    }
    Ok(())
}

async fn element_wise_products_and_quotients<T: Scalar>() -> Result<()> {
    let mut rng = Rng::with_seed(3);
    for device in devices() {
        for (layout, (rows, cols)) in SHAPES.into_iter().enumerate() {
            let (a, b) = (
                random::<T>(rows, cols, &mut rng),
                random(rows, cols, &mut rng),
            );
            let b = zip(&b, &b, |b, _| b + real(2.0));
            let (x, y) = (
                laid_out(device, &a, layout),
                laid_out(device, &b, layout + 1),
            );
            assert_close(
                &x.cwise_mul(&y).to_host().await?,
                &zip(&a, &b, |a, b| a * b),
                "product",
            );
            assert_close(
                &x.cwise_div(&y).to_host().await?,
                &zip(&a, &b, |a, b| a / b),
                "quotient",
            );
        }
    }
    Ok(())
}

async fn a_zero_coefficient_leaves_its_term_out<T: Scalar>() -> Result<()> {
    for device in devices() {
        let bad = upload(device, &from_rows::<T, 1>(&[[f64::NAN], [f64::INFINITY]]));
        let good = from_rows::<T, 1>(&[[2.0], [3.0]]);
        let zero = DeviceScalar::new(device, T::ZERO);
        assert_eq!(
            (upload(device, &good) + &bad * T::ZERO).to_host().await?,
            good
        );
        assert_eq!(
            (&zero * &bad + upload(device, &good)).to_host().await?,
            good
        );
        // And a coefficient of one changes nothing, not even an imaginary part beside an infinity.
        assert_eq!(bad.copy().to_host().await?[(1, 0)], real(f64::INFINITY));
    }
    Ok(())
}

async fn casts<T: Scalar>() -> Result<()> {
    async fn check<T: Scalar, S: Scalar>(x: &DeviceMatrix<T>, a: &HostMatrix<T>) -> Result<()> {
        let expected = from_fn(a.nrows(), a.ncols(), |i, j| {
            S::from_re_im(wide(a[(i, j)]).re, wide(a[(i, j)]).im)
        });
        assert_eq!(x.cast::<S>().to_host().await?, expected);
        Ok(())
    }
    let a = random::<T>(37, 5, &mut Rng::with_seed(4));
    for device in devices() {
        for layout in 0..LAYOUTS {
            let x = laid_out(device, &a, layout);
            check::<T, f32>(&x, &a).await?;
            check::<T, f64>(&x, &a).await?;
            check::<T, Complex<f32>>(&x, &a).await?;
            check::<T, C64>(&x, &a).await?;
        }
    }
    Ok(())
}

async fn stacks<T: Scalar>() -> Result<()> {
    let a = random::<T>(6, 5, &mut Rng::with_seed(5));
    for device in devices() {
        let x = upload(device, &a);
        let columns = [
            x.block(0, 0, 6, 2),
            x.block(0, 2, 6, 0),
            x.block(0, 2, 6, 3),
        ];
        assert_eq!(DeviceMatrix::hstack(device, &columns).to_host().await?, a);
        assert_eq!(
            DeviceMatrix::vstack(device, (0..6).map(|i| x.row(i)))
                .to_host()
                .await?,
            a
        );
        assert_eq!(
            DeviceMatrix::<T>::hstack(device, &columns[..0])
                .await?
                .shape(),
            (0, 0)
        );
        let error = DeviceMatrix::vstack(device, &columns).await.unwrap_err();
        assert!(error.to_string().contains("2 and 0 columns"), "{error}");
    }
    Ok(())
}

#[tokio::test]
async fn real_coefficients_scale_complex_matrices() -> Result<()> {
    for device in devices() {
        let x = DeviceMatrix::filled(device, 1, 1, C64::new(3.0, 4.0));
        assert_eq!((2.0 * &x).element(0, 0).await?, C64::new(6.0, 8.0));
        assert_eq!((x.norm() * &x).element(0, 0).await?, C64::new(15.0, 20.0));
        assert_eq!((&x / x.norm()).element(0, 0).await?, C64::new(0.6, 0.8));
        assert_eq!(
            (x.sum().conjugate() * x.sum().abs().cast()).await?,
            C64::new(15.0, -20.0)
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_description_holds_its_matrix_as_it_was() -> Result<()> {
    for device in devices() {
        let mut x = DeviceMatrix::filled(device, 2, 2, 1.0_f64);
        let twice = 2.0 * &x;
        x += &twice;
        assert_eq!((twice.sum().await?, x.sum().await?), (8.0, 12.0));
        assert_eq!(twice.await?.sum().await?, 8.0);
    }
    Ok(())
}

#[tokio::test]
async fn a_failed_write_marks_the_matrix_until_it_is_overwritten() -> Result<()> {
    for device in devices() {
        let mut x = DeviceMatrix::filled(device, 2, 2, 1.0_f64);
        x += DeviceMatrix::zeros(device, 3, 2);
        let error = (&x).await.unwrap_err();
        assert_eq!(error.message(), "a sum needs equal shapes, not 2×2 and 3×2");
        x.row_mut(0).fill(2.0);
        x *= 0.0;
        assert_eq!(failure(x.ready().await), Some(ErrorKind::Shape));
        x.fill(3.0);
        assert_eq!(x.sum().await?, 12.0);
        x += DeviceMatrix::zeros(&Device::cpu(), 2, 2);
        assert_eq!(failure(x.await), Some(ErrorKind::DeviceMismatch));
    }
    Ok(())
}

#[tokio::test]
async fn a_shape_whose_elements_overflow_32_bits_is_right_or_refused() -> Result<()> {
    const N: usize = 46_341;
    for device in devices() {
        for (rows, cols) in [(usize::MAX, 2), (1 << 31, 1 << 31), (1 << 30, 1 << 30)] {
            let huge = DeviceMatrix::<f64>::zeros(device, rows, cols);
            let kind = failure((huge.transpose() + huge.transpose()).diagonal().sum().await);
            assert!(
                matches!(kind, Some(ErrorKind::Shape | ErrorKind::OutOfMemory)),
                "{kind:?}"
            );
        }
        // On the CPU, filling 8.6 GB would take most of the tests' time.
        if device.is_gpu() {
            let mut a = DeviceMatrix::filled(device, N, N, 1.0_f32);
            a.diagonal_mut().add_scalar(1.0);
            match a.block(N - 2, N - 2, 2, 2).to_host().await {
                Ok(corner) => assert_eq!(corner.as_slice(), [2.0, 1.0, 1.0, 2.0]),
                Err(error) if error.kind() == ErrorKind::OutOfMemory => continue,
                Err(error) => return Err(error),
            }
            assert_eq!(a.sum().await?, (N * N + N) as f32);
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_scaled_matrix_and_its_clones_keep_their_snapshot() -> Result<()> {
    for device in devices() {
        let mut a = DeviceMatrix::filled(device, 2, 2, 3.0_f64);
        let scaled = 2.0 * &a;
        let before: linflow::Scaled<f64> = scaled.clone();
        a.fill(0.0);
        assert_eq!(scaled.sum().await?, 24.0);
        for clone in [before, scaled.clone()] {
            assert_eq!(clone.await?.sum().await?, 24.0);
        }
    }
    Ok(())
}
