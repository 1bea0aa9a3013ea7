use std::ops::Range;

use ::sprs_0_11::{CsMat, CsMatI, SpIndex, TriMatI};
use linflow::{Device, DeviceMatrix, ErrorKind, HostSparse, Result, SparseMatrix};

use super::{SHAPES, assert_refused, mark};
use crate::common::{C64, failure};

/// The entries in a block of one pattern, which has empty rows and columns.
fn entries(rows: Range<usize>, cols: Range<usize>) -> Vec<(usize, usize, C64)> {
    let (top, left) = (rows.start, cols.start);
    let places = rows.flat_map(|i| cols.clone().map(move |j| (i, j)));
    let kept = places.filter(|&(i, j)| (i + 2 * j) % 3 == 0 && i % 7 != 2 && j % 5 != 3);
    kept.map(|(i, j)| (i - top, j - left, mark(i, j))).collect()
}

fn expected(rows: Range<usize>, cols: Range<usize>) -> Result<HostSparse<C64>> {
    HostSparse::from_triplets(rows.len(), cols.len(), &entries(rows, cols))
}

fn check<I: SpIndex, P: SpIndex>() -> Result<()> {
    for (rows, cols) in SHAPES {
        let (mut triplets, whole) = (TriMatI::new((rows, cols)), expected(0..rows, 0..cols)?);
        for (i, j, x) in entries(0..rows, 0..cols).into_iter().rev() {
            triplets.add_triplet(i, j, x / 2.0);
            triplets.add_triplet(i, j, x / 2.0);
        }
        assert_eq!(HostSparse::try_from(&triplets)?, whole);
        let [csr, csc]: [CsMatI<C64, I, P>; 2] = [triplets.to_csr(), triplets.to_csc()];
        assert_eq!(HostSparse::try_from(&csr)?, whole);
        assert_eq!(HostSparse::try_from(&csc)?, whole);
        // The offsets of these slices do not start at zero.
        let (lower, right) = (rows / 2..rows - rows / 4, cols / 2..cols - cols / 4);
        let found = HostSparse::try_from(csr.slice_outer(lower.clone()))?;
        assert_eq!(found, expected(lower, 0..cols)?);
        let found = HostSparse::try_from(csc.slice_outer(right.clone()))?;
        assert_eq!(found, expected(0..rows, right)?);
    }
    Ok(())
}

#[test]
fn every_form_and_index_type_gives_the_same_matrix() -> Result<()> {
    check::<usize, usize>()?;
    check::<i16, u32>()
}

#[tokio::test]
async fn new_values_may_come_in_the_order_of_the_source() -> Result<()> {
    let source = CsMat::new_csc(
        (2, 2),
        vec![0, 2, 4],
        vec![0, 1, 0, 1],
        vec![4.0, 2.0, 1.0, 5.0],
    );
    let (device, host) = (Device::cpu(), HostSparse::try_from(&source)?);
    let a = SparseMatrix::from_host(&device, host.clone());
    let values = DeviceMatrix::from_slice(&device, 4, 1, source.data());
    assert_eq!(a.with_input_values(&values).to_host().await?, host);
    let doubtful = a.with_values(&values).to_host().await;
    assert_eq!(failure(doubtful), Some(ErrorKind::InvalidInput));
    Ok(())
}

#[test]
fn a_matrix_beyond_32_bits_is_refused() {
    let wide = CsMat::<C64>::zero((1, u32::MAX as usize));
    assert_refused(HostSparse::try_from(&wide), "too large");
}
