//! Shapes, and reductions of rows and columns.

use fastrand::Rng;
use linflow::{DeviceMatrix, ErrorKind, Result};

use crate::common::*;

#[tokio::test]
async fn rows_and_columns_are_reduced_in_any_layout() -> Result<()> {
    let mut rng = Rng::with_seed(5);
    for device in devices() {
        for (layout, (m, n)) in [(1, 1), (5, 3), (2, 37), (300, 7), (1, 6)]
            .into_iter()
            .enumerate()
        {
            let host = random::<f64>(m, n, &mut rng);
            let a = laid_out(device, &host, layout);
            let rows = |first, f: fn(f64, f64) -> f64| {
                from_fn(m, 1, |i, _| (0..n).map(|j| host[(i, j)]).fold(first, f))
            };
            let cols = |first, f: fn(f64, f64) -> f64| {
                from_fn(1, n, |_, j| (0..m).map(|i| host[(i, j)]).fold(first, f))
            };
            let cases = [
                (a.row_sums(), rows(0.0, |x, y| x + y)),
                ((a.col_means() * m as f64).copy(), cols(0.0, |x, y| x + y)),
                (a.row_minima(), rows(f64::NAN, f64::min)),
                (a.row_maxima(), rows(f64::NAN, f64::max)),
                (a.col_minima(), cols(f64::NAN, f64::min)),
                (a.col_maxima(), cols(f64::NAN, f64::max)),
            ];
            for (found, expected) in cases {
                assert_close(
                    &found.to_host().await?,
                    &expected,
                    &format!("{device}, {m}×{n}"),
                );
            }
            assert_eq!(a.reshape(n, m).to_host().await?.as_slice(), host.as_slice());
            let least =
                (0..m * n).min_by(|&i, &j| host.as_slice()[i].total_cmp(&host.as_slice()[j]));
            assert_eq!(Some(a.argmin().await? as usize), least);
        }
    }
    Ok(())
}

#[tokio::test]
async fn edges_of_extremes_shapes_and_cross_products() -> Result<()> {
    for device in devices() {
        let a = DeviceMatrix::from_rows(device, &[[f32::NAN, 0.0], [2.0, 2.0], [1.0, 0.0]]);
        assert_eq!(a.argmax().await?, 1.0);
        assert!(a.block(0, 0, 1, 1).argmax().await?.is_nan());
        assert_eq!(
            failure(a.block(0, 0, 0, 2).col_minima().await),
            Some(ErrorKind::Shape)
        );
        assert_eq!(
            failure(a.reshape(4, 2).to_host().await),
            Some(ErrorKind::Shape)
        );
        let axes = DeviceMatrix::<f32>::identity(device, 3);
        let turned = axes.cross(a.col(1)).to_host().await?;
        assert_eq!(
            turned.as_slice(),
            [0.0, 0.0, 2.0, 0.0, 0.0, 0.0, -2.0, 0.0, 0.0]
        );
    }
    Ok(())
}
