//! Transposes, sums and products whose rows are long, or spread widely.

use std::collections::BTreeMap;

use fastrand::Rng;
use linflow::{ErrorKind, HostSparse, Result, SparseLu};

use super::problems::*;
use crate::common::*;

/// Small whole numbers, whose sums are exact. Row 1 and column 2 have so many entries.
fn scattered(
    (rows, cols): (usize, usize),
    entries: usize,
    long: usize,
    rng: &mut Rng,
) -> HostSparse<f64> {
    let mut places = Vec::from_iter((0..entries).map(|_| (rng.usize(..rows), rng.usize(..cols))));
    (0..long).for_each(|_| places.extend([(1, rng.usize(..cols)), (rng.usize(..rows), 2)]));
    let triplets = Vec::from_iter(
        places
            .into_iter()
            .map(|(i, j)| (i, j, f64::from(rng.u8(1..5)))),
    );
    HostSparse::from_triplets(rows, cols, &triplets).unwrap()
}

#[tokio::test]
async fn patterns_are_those_of_plain_loops() -> Result<()> {
    let mut rng = Rng::with_seed(1);
    for (m, k, n, entries, long) in [
        (5, 4, 3, 0, 0),
        (300, 200, 100, 9000, 0),
        (5000, 4000, 600_000, 8000, 3000),
        (90, 700, 50, 30_000, 0),
    ] {
        let [a, other] = [(); 2].map(|()| scattered((m, k), entries, long, &mut rng));
        let b = scattered((k, n), entries, long / 20, &mut rng);
        let mut sums = BTreeMap::new();
        for (i, middle, x) in a.triplets() {
            let row = b.row_offsets()[middle] as usize..b.row_offsets()[middle + 1] as usize;
            row.for_each(|at| {
                *sums.entry((i, b.col_indices()[at] as usize)).or_insert(0.0) += x * b.values()[at]
            });
        }
        let product = HostSparse::from_triplets(
            m,
            n,
            &Vec::from_iter(sums.into_iter().map(|((i, j), x)| (i, j, x))),
        )?;
        let transpose = HostSparse::from_triplets(
            k,
            m,
            &Vec::from_iter(a.triplets().map(|(i, j, x)| (j, i, x))),
        )?;
        let sum =
            HostSparse::from_triplets(m, k, &Vec::from_iter(a.triplets().chain(other.triplets())))?;
        for device in devices() {
            let on_device = sparse(device, &a);
            assert!(
                on_device.transpose().to_host().await? == transpose,
                "{device}, {m}"
            );
            assert!(
                (&on_device + sparse(device, &other))
                    .await?
                    .to_host()
                    .await?
                    == sum,
                "{device}, {m}"
            );
            assert!(
                (&on_device * sparse(device, &b)).await?.to_host().await? == product,
                "{device}, {m}"
            );
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_product_that_is_too_large_is_refused_without_being_counted() -> Result<()> {
    let n = 300_000;
    let column = HostSparse::from_triplets(n, 1, &Vec::from_iter((0..n).map(|i| (i, 0, 1.0_f32))))?;
    let row = HostSparse::from_triplets(1, n, &Vec::from_iter((0..n).map(|j| (0, j, 1.0_f32))))?;
    for device in devices() {
        assert_eq!(
            failure((sparse(device, &column) * sparse(device, &row)).await),
            Some(ErrorKind::Shape)
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_pattern_from_the_device_can_be_factored_and_factored_again() -> Result<()> {
    for device in devices() {
        let a = sparse(device, &matrix::<f64>(&convection(6, 1.0), false));
        let (square, b) = ((&a * a.transpose()).await?, ones::<f64>(device, 36));
        let mut lu = SparseLu::compute(&square).await?;
        lu.refactor(2.0 * &square);
        assert!((2.0 * &square * lu.solve(&b) - &b).norm().await? < 1e-12);
        lu.refactor(a.transpose());
        assert_eq!(failure(lu.ready().await), Some(ErrorKind::InvalidInput));
    }
    Ok(())
}
