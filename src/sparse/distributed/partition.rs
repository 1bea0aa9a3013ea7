//! Which rank has which rows or columns.

use std::ops::Range;
use std::sync::Arc;

use crate::ranks::Communicator;
use crate::{Error, ErrorKind, Result};

/// The most rows or columns in all. Double precision counts them exactly.
const MOST: u64 = 1 << 53;

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Partition {
    /// Where each rank's part begins, and then where the last ends.
    starts: Arc<[u64]>,
    rank: usize,
}

impl Partition {
    /// Gives each rank as many as it asks for.
    pub async fn of_lengths(ranks: &Communicator, own: usize) -> Result<Self> {
        let lengths = ranks
            .gather("a numbering of unknowns", Ok([own as u64, 0]))
            .await?;
        let ends = lengths.into_iter().scan(0, |end, [len, _]| {
            *end += len;
            Some(*end)
        });
        Ok(Self {
            starts: [0].into_iter().chain(ends).collect(),
            rank: ranks.rank(),
        })
    }

    /// Checks that the ranks' ranges of these `things` follow each other from zero. An empty one may lie anywhere.
    pub async fn of_ranges(ranks: &Communicator, own: &Range<u64>, things: &str) -> Result<Self> {
        let ranges = ranks
            .gather("a distributed matrix", Ok([own.start, own.end]))
            .await?;
        let mut starts = vec![0];
        for (rank, [start, end]) in ranges.into_iter().enumerate() {
            let next = starts[rank];
            if start != end && (start != next || end > MOST) {
                let message = format!(
                    "rank {rank} has the {things} {start}..{end}, but they must begin at {next} and end by 2^53: each rank names only its own {things}, which follow those of the rank before"
                );
                return Err(Error::new(ErrorKind::Shape, message));
            }
            starts.push(next + (end - start));
        }
        Ok(Self {
            starts: starts.into(),
            rank: ranks.rank(),
        })
    }

    pub fn own(&self) -> Range<u64> {
        self.starts[self.rank]..self.starts[self.rank + 1]
    }

    pub fn total(&self) -> u64 {
        self.starts[self.starts.len() - 1]
    }

    /// The rank that has an index below the total.
    pub fn owner(&self, index: u64) -> usize {
        self.starts.partition_point(|&start| start <= index) - 1
    }
}
