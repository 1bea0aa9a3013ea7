//! Entries with global indices on the host, and their ways to devices and to other ranks.

use std::ops::Range;

use crate::ranks::{Communicator, Lists};
use crate::sparse::host_work::on_host;
use crate::sparse::matrix::SparseMatrix;
use crate::{Device, HostSparse, Result, Scalar};

pub(crate) type Triplet<T> = (u64, u64, T);

/// The global indices that a matrix's rows or columns stand for.
#[derive(Clone, Copy)]
pub(crate) enum Numbering<'a> {
    Own(&'a Range<u64>),
    /// For an upload they must rise.
    Listed(&'a [u64]),
}

impl Numbering<'_> {
    fn len(self) -> usize {
        match self {
            Self::Own(range) => (range.end - range.start) as usize,
            Self::Listed(list) => list.len(),
        }
    }

    fn global(self, index: usize) -> u64 {
        match self {
            Self::Own(range) => range.start + index as u64,
            Self::Listed(list) => list[index],
        }
    }

    fn local(self, index: u64) -> usize {
        match self {
            Self::Own(range) => (index - range.start) as usize,
            Self::Listed(list) => list.partition_point(|&earlier| earlier < index),
        }
    }

    /// These indices, each once and rising.
    pub fn list(indices: impl Iterator<Item = u64>) -> Vec<u64> {
        let mut list = Vec::from_iter(indices);
        list.sort_unstable();
        list.dedup();
        list
    }
}

/// Makes a matrix of the triplets, and sums duplicates. One with many rows is made as its transpose, so the host's work
/// follows the entries.
pub(crate) async fn upload<T: Scalar>(
    device: &Device,
    [rows, cols]: [Numbering<'_>; 2],
    triplets: &[Triplet<T>],
) -> Result<SparseMatrix<T>> {
    let is_tall = rows.len() > cols.len();
    let turned = move |(i, j)| if is_tall { (j, i) } else { (i, j) };
    let local = |&(i, j, value): &Triplet<T>| {
        let (i, j) = turned((rows.local(i), cols.local(j)));
        (i, j, value)
    };
    let (triplets, (m, n)) = (
        Vec::from_iter(triplets.iter().map(local)),
        turned((rows.len(), cols.len())),
    );
    let host = on_host(m + triplets.len(), move || {
        HostSparse::from_triplets(m, n, &triplets)
    })
    .await?;
    let matrix = SparseMatrix::from_host(device, host).await?;
    Ok(if is_tall { matrix.transposed() } else { matrix })
}

/// The reverse of [`upload`].
pub(crate) async fn download<T: Scalar>(
    matrix: &SparseMatrix<T>,
    [rows, cols]: [Numbering<'_>; 2],
) -> Result<Vec<Triplet<T>>> {
    let is_tall = rows.len() > cols.len();
    let host = if is_tall {
        matrix.transposed().to_host()
    } else {
        matrix.to_host()
    }
    .await?;
    let global = |(i, j, value)| match is_tall {
        true => (rows.global(j), cols.global(i), value),
        false => (rows.global(i), cols.global(j), value),
    };
    Ok(host.triplets().map(global).collect())
}

fn encode<T: Scalar>((i, j, value): Triplet<T>) -> [u64; 4] {
    [i, j, value.re_im().0.to_bits(), value.re_im().1.to_bits()]
}

fn decode<T: Scalar>(lists: impl IntoIterator<Item = Vec<u64>>) -> Vec<Triplet<T>> {
    let triplet =
        |&[i, j, re, im]: &[u64; 4]| (i, j, T::from_re_im(f64::from_bits(re), f64::from_bits(im)));
    lists
        .into_iter()
        .flat_map(|words| Vec::from_iter(words.as_chunks().0.iter().map(triplet)))
        .collect()
}

/// Sends each triplet to the rank beside it, and gives those that were sent to this one, in the order of their senders.
pub(super) async fn route<T: Scalar>(
    ranks: &Communicator,
    triplets: Vec<(usize, Triplet<T>)>,
) -> Result<Vec<Triplet<T>>> {
    let mut lists = Lists::new();
    for (rank, triplet) in triplets {
        lists.entry(rank).or_default().extend(encode(triplet));
    }
    let own = lists.remove_entry(&ranks.rank());
    let mut lists = ranks.route(lists).await?;
    lists.extend(own);
    Ok(decode(lists.into_values()))
}

/// Gives the triplets of all ranks.
pub(super) async fn gather<T: Scalar>(
    ranks: &Communicator,
    own: Vec<Triplet<T>>,
) -> Result<Vec<Triplet<T>>> {
    ranks
        .gather_lists(own.into_iter().flat_map(encode).collect())
        .await
        .map(decode)
}
