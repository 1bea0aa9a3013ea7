//! Blocks, transposes and diagonals: as snapshots, for writing, and as any operation's input.

use fastrand::Rng;
use linflow::{DeviceMatrix, ErrorKind, Llt, Lu, Result, Scalar, SelfAdjointEigen, Side};

use crate::common::*;

for_every_scalar!(
    views_read_their_part,
    mutable_views_write_through,
    an_output_may_alias_an_input,
    reductions_and_decompositions_take_views,
);

async fn views_read_their_part<T: Scalar>() -> Result<()> {
    let a = random::<T>(9, 6, &mut Rng::with_seed(1));
    for device in devices() {
        for layout in 0..LAYOUTS {
            let x = laid_out(device, &a, layout);
            let cases = [
                (x.block(0, 0, 9, 6), a.clone()),
                (x.block(2, 1, 4, 3), from_fn(4, 3, |i, j| a[(i + 2, j + 1)])),
                (x.block(9, 6, 0, 0), from_fn(0, 0, |_, _| T::ZERO)),
                (x.row(8), from_fn(1, 6, |_, j| a[(8, j)])),
                (x.col(5), from_fn(9, 1, |i, _| a[(i, 5)])),
                (x.col(5).adjoint(), from_fn(1, 9, |_, j| conj(a[(j, 5)]))),
                (x.row(3).transpose(), from_fn(6, 1, |i, _| a[(3, i)])),
                (x.diagonal(), from_fn(6, 1, |i, _| a[(i, i)])),
                (x.diagonal().row(4), from_fn(1, 1, |_, _| a[(4, 4)])),
                (
                    x.adjoint().block(1, 2, 5, 7).diagonal(),
                    from_fn(5, 1, |i, _| conj(a[(i + 2, i + 1)])),
                ),
                (x.transpose().conjugate(), adjoint(&a)),
            ];
            let views = cases.map(|(view, expected)| (view.into_inner(), expected));
            let whole = (x.clone(), a.clone());
            for (case, (view, expected)) in [whole].into_iter().chain(views).enumerate() {
                assert_eq!(
                    view.to_host().await?,
                    expected,
                    "{device}, layout {layout}, case {case}"
                );
            }
            let square = DeviceMatrix::from_diagonal(x.diagonal()).to_host().await?;
            assert!(all(&square, |i, j, x| x
                == if i == j { a[(i, i)] } else { T::ZERO }));
        }
    }
    Ok(())
}

async fn mutable_views_write_through<T: Scalar>() -> Result<()> {
    let mut rng = Rng::with_seed(2);
    let (a, b) = (random::<T>(7, 6, &mut rng), random::<T>(6, 3, &mut rng));
    for device in devices() {
        for layout in 0..LAYOUTS {
            let (mut x, y) = (
                laid_out(device, &a, layout),
                laid_out(device, &b, layout + 1),
            );
            let (mut expected, before) = (a.clone(), x.to_host());
            x.block_mut(1, 2, 6, 3).assign(&y);
            (0..18).for_each(|k| expected[(1 + k % 6, 2 + k / 6)] = b[(k % 6, k / 6)]);
            let (snapshot, then) = (x.row(1), from_fn(1, 6, |_, j| expected[(1, j)]));
            x.row_mut(1).add_assign(y.col(0).adjoint());
            (0..6).for_each(|j| expected[(1, j)] += conj(b[(j, 0)]));
            x.diagonal_mut().sub_assign(y.col(1));
            (0..6).for_each(|i| expected[(i, i)] -= b[(i, 1)]);
            x.diagonal_mut()
                .add_assign(&y * real::<T>(2.0) * y.row(0).transpose());
            (0..18).for_each(|k| {
                expected[(k % 6, k % 6)] += real::<T>(2.0) * b[(k % 6, k / 6)] * b[(0, k / 6)]
            });
            let mut last = x.col_mut(5);
            last *= real::<T>(3.0);
            (0..7).for_each(|i| expected[(i, 5)] *= real(3.0));
            let case = format!("{device}, layout {layout}");
            assert_close(&x.to_host().await?, &expected, &case);
            assert_eq!(
                (before.await?, snapshot.to_host().await?),
                (a.clone(), then),
                "{case}"
            );
        }
    }
    Ok(())
}

async fn an_output_may_alias_an_input<T: Scalar>() -> Result<()> {
    let n = 70;
    let a = random::<T>(n, n, &mut Rng::with_seed(3));
    for device in devices() {
        let mut x = upload(device, &a);
        x += x.adjoint();
        assert_eq!(
            x.to_host().await?,
            from_fn(n, n, |i, j| a[(i, j)] + conj(a[(j, i)]))
        );
        let mut x = upload(device, &a);
        let top = x.block(0, 0, n - 1, n);
        x.block_mut(1, 0, n - 1, n).assign(top);
        assert_eq!(
            x.to_host().await?,
            from_fn(n, n, |i, j| a[(i.max(1) - 1, j)])
        );
    }
    Ok(())
}

async fn reductions_and_decompositions_take_views<T: Scalar>() -> Result<()> {
    let mut rng = Rng::with_seed(4);
    for device in devices() {
        // 200 is past the size that one block of threads reduces.
        for (n, layout) in [5, 40, 200]
            .into_iter()
            .flat_map(|n| (1..LAYOUTS).map(move |layout| (n, layout)))
        {
            let (a, b) = (
                positive_definite::<T>(n, &mut rng),
                random::<T>(n, 2, &mut rng),
            );
            let (x, y) = (
                || laid_out(device, &a, layout),
                laid_out(device, &b, layout + 1),
            );
            let (plain, case) = (upload(device, &a), format!("{device}, layout {layout}"));
            for side in [Side::Lower, Side::Upper] {
                assert_solves(
                    &a,
                    &Llt::compute(x(), side).solve(&y).to_host().await?,
                    &b,
                    &case,
                );
            }
            assert_solves(&a, &Lu::compute(x()).solve(&y).to_host().await?, &b, &case);
            let values = SelfAdjointEigen::compute_values(x(), Side::Lower);
            let squares = wide(plain.squared_norm().await?);
            let found = [
                wide(x().dot(&plain).await?),
                wide(plain.dot(x()).await?),
                wide(x().norm().await?).powi(2),
                wide(values.squared_norm().await?),
            ];
            assert_within(&found, &[squares; 4], tolerance::<T>(n) * squares.re, &case);
            assert_eq!(x().max_abs().await?, plain.max_abs().await?, "{case}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_view_that_does_not_fit_is_a_failure() {
    for device in devices() {
        let mut a = DeviceMatrix::<f64>::zeros(device, 3, 4);
        let error = a.block(2, 0, 2, 4).to_host().await.unwrap_err();
        assert_eq!(
            error.message(),
            "a 2×4 block at (2, 0) does not fit in a 3×4 matrix"
        );
        for (sum, part) in [
            (a.row(3).sum(), "row 3"),
            (a.col(4).sum(), "column 4"),
            (a.element(0, 7), "element (0, 7)"),
        ] {
            assert_eq!(
                sum.await.unwrap_err().message(),
                format!("a 3×4 matrix has no {part}")
            );
        }
        for view in [
            a.row(3),
            a.col(usize::MAX),
            a.block(1, 1, usize::MAX, usize::MAX),
        ] {
            assert_eq!(failure((&view + &view).sum().await), Some(ErrorKind::Shape));
        }
        assert!(a.ready().await.is_ok());
        a.col_mut(4).fill(1.0);
        assert_eq!(failure(a.await), Some(ErrorKind::Shape));
    }
}

#[tokio::test]
async fn a_resize_keeps_the_corner_and_adds_zeros() -> Result<()> {
    let a = random::<f64>(6, 5, &mut Rng::with_seed(5));
    for device in devices() {
        for layout in 0..LAYOUTS {
            let (mut x, mut kept) = (laid_out(device, &a, layout), a.shape());
            for (rows, cols) in [(4, 5), (5, 3), (6, 5), (8, 2), (3, 9), (0, 1), (2, 2)] {
                x.resize(rows, cols);
                kept = (kept.0.min(rows), kept.1.min(cols));
                let expected = from_fn(rows, cols, |i, j| {
                    if i < kept.0 && j < kept.1 {
                        a[(i, j)]
                    } else {
                        0.0
                    }
                });
                assert_eq!(x.to_host().await?, expected, "{device}, layout {layout}");
            }
        }
        let mut x = upload(device, &a);
        x.resize(2, 2);
        let snapshot = x.clone();
        assert_eq!(x.capacity(), (6, 5));
        x.resize(3, 3);
        assert_eq!(snapshot.to_host().await?, from_fn(2, 2, |i, j| a[(i, j)]));
        x.reserve(9, 2);
        assert_eq!(
            (x.shape(), x.capacity(), x.element(1, 1).await?),
            ((3, 3), (9, 3), a[(1, 1)])
        );
        x.resize(usize::MAX, 3);
        assert_eq!(failure(x.await), Some(ErrorKind::Shape));
    }
    Ok(())
}
