//! The classes of the sparse kernels.

use super::class::{Class, Family, Kernel, MAX_BLOCKS, Table, classes, source};
use super::item::Item;
use crate::base::scalar::Dtype;
use crate::ir::{Scaling, shared};

shared! {
    HEADER = "sparse.h";

    /// What `sparse.cu` writes.
    pub(crate) enum SparseElements {
        Dense,
        Blocks,
        PaddedBlocks,
    }

    /// What a launch of `symbolic.cu` does.
    pub(crate) enum SymbolicPhase {
        /// Counts each row's columns by a rule.
        Count,
        Fill,
        /// Adds up each block's counts.
        Totals,
        /// Turns counts into offsets.
        Scan,
        /// Counts the entries in each row of a transpose.
        Tally,
        /// Puts those into their rows, in any order.
        Scatter,
        /// Sorts the short rows.
        Rank,
        /// Sorts the long rows.
        Sort,
        Aggregate,
    }

    /// The entries that a thread takes after one search for its row.
    pub(crate) const ENTRY_RUN: u32 = 8;
    /// The bytes of a block's slots in a grid. One of more than 32 blocks has [`COPIES`] of them.
    pub(crate) const SLOT_BYTES: u32 = 32;

    /// The entries for which a row of the mean length gets a lane, if the matrix is in device memory.
    pub(crate) const PER_LANE: u32 = 8;
    /// `cg.cu`'s flag for the last slice, which is added to a [`CgStart`](crate::ir::CgStart).
    pub(crate) const LAST: u32 = 4;
    /// The blocks in a solver's cluster.
    pub(crate) const CLUSTER_BLOCKS: u32 = 8;
    /// The most blocks in a solver's grid.
    pub(crate) const MAX_GRID_BLOCKS: u32 = 160;
    /// The bytes at the start of a solve's state, which a grid's slots follow.
    pub(crate) const PROGRESS_BYTES: u32 = 128;
    /// The copies of its slots that a grid of more than 32 blocks has, so that fewer wait on each.
    pub(crate) const COPIES: u32 = 4;
}

const PATTERN_THREADS: u32 = 256;

/// The blocks of `entries.cu` or `symbolic.cu` that have so many threads, within a bound.
pub(crate) fn pattern_blocks(threads: u64) -> u32 {
    threads.div_ceil(PATTERN_THREADS.into()).clamp(1, 2048) as u32
}

pub(super) const PRODUCT_THREADS: u32 = 256;
/// The most blocks in a product, which are about as many as a large GPU runs at once. A second wave would
/// leave part of it idle.
const PRODUCT_BLOCKS: u64 = 528;

/// The lanes that each row of a product gets, as `lane_bits` in `rows.cuh` counts those.
pub(crate) fn row_lanes(rows: u32, entries: u32) -> u32 {
    let share = u64::from(PER_LANE) * u64::from(rows.max(1));
    u64::from(entries)
        .div_ceil(share)
        .next_power_of_two()
        .min(32) as u32
}

/// The blocks that give each row its lanes.
fn product_blocks(item: &Item) -> u64 {
    let blocks =
        (u64::from(item.m) * u64::from(row_lanes(item.m, item.k))).div_ceil(PRODUCT_THREADS.into());
    (blocks * u64::from(item.n)).min(PRODUCT_BLOCKS)
}

classes! {
    SPARSE = Family::Sparse;

    /// The sparse kernels that are not solvers.
    pub(crate) enum SparseKernel {
        Elements => Class::new(source!("sparse", "sparse.cu"), 256)
            .shared_by(|item| item.elements().div_ceil(256)).uncontracted(),
        Product => Class::new(source!("sparse", "sparse_product.cu"), PRODUCT_THREADS)
            .shared_by(product_blocks).uncontracted(),
        Entries => Class::new(source!("sparse", "entries.cu"), PATTERN_THREADS).shared_by(|item| item.n.into()),
        Symbolic => Class {
            dtypes: &[Dtype::F32],
            ..Class::new(source!("sparse", "symbolic.cu"), PATTERN_THREADS).shared_by(|item| item.n.into())
        },
        Scaling => Class {
            blocks: |item| match item.flags == Scaling::RowNorms as u32 {
                true => u64::from(item.m).div_ceil(256 / 32),
                false => u64::from(item.m).div_ceil(256),
            },
            ..Class::new(source!("sparse", "scaling.cu"), 256)
        },
    }
}

/// The blocks that work on one system.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Span {
    Block,
    Cluster,
    Grid,
}

/// Defines the solvers, with a table of their classes for systems without weights and one for those with
/// them. A class's limit is the rows that a block can keep on the chip.
macro_rules! solvers {
    ($($(#[$doc:meta])* $name:ident => $shape:tt,)*) => {
        /// The kernels for conjugate gradients.
        #[derive(Clone, Copy, PartialEq, Eq)]
        pub(crate) enum CgKernel {
            $($(#[$doc])* $name,)*
        }

        pub(super) static CG: Table = Table::new(Family::Cg, &[$(solvers!(0, $name, $shape)),*]);
        pub(super) static WEIGHTED_CG: Table =
            Table::new(Family::WeightedCg, &[$(solvers!(1, $name, $shape)),*]);
    };
    ($weighted:literal, $name:ident, ($span:ident, $shared:expr, $threads:literal, $rows:literal, $width:literal)) => {
        Class {
            defines: &[
                ("WEIGHTED", $weighted),
                ("ON_CLUSTER", const { matches!(Span::$span, Span::Cluster) as u32 }),
                ("ON_GRID", const { matches!(Span::$span, Span::Grid) as u32 }),
                ("ROWS", $rows),
                ("WIDTH", $width),
            ],
            limit: $threads * $rows,
            shared: $shared,
            blocks: |_| CgKernel::$name.blocks().into(),
            ..Class::new(source!("sparse", "cg.cu"), $threads)
        }
    };
}

// The span, a block's bytes of shared memory, its threads, their rows, and a row's width.
solvers! {
    /// A block so small that several share a multiprocessor.
    SmallBlock => (Block, 48 << 10, 128, 2, 9),
    Block => (Block, u32::MAX, 256, 4, 9),
    /// A cluster, only for a GPU whose clusters have messages.
    Cluster => (Cluster, u32::MAX, 256, 4, 9),
    /// A grid of few threads, whose registers hold short rows whole.
    NarrowGrid => (Grid, u32::MAX, 256, 4, 9),
    Grid => (Grid, u32::MAX, 512, 4, 7),
    /// A grid that keeps nothing on the chip, and so has all the more cache.
    Streamed => (Grid, 0, 512, 0, 0),
}

impl CgKernel {
    /// The solver's kernel, for a system with weights or without.
    #[inline]
    pub fn solver(self, dtype: Dtype, is_weighted: bool) -> Kernel {
        let table = if is_weighted { &WEIGHTED_CG } else { &CG };
        table.kernel(self as usize, dtype)
    }

    /// The blocks of a solver that is not a grid.
    #[inline]
    pub fn blocks(self) -> u32 {
        match self {
            Self::Cluster => CLUSTER_BLOCKS,
            _ => 1,
        }
    }

    /// The most systems in a launch of such a solver. With more, each would get fewer blocks.
    pub fn most_items(self) -> usize {
        (MAX_BLOCKS / u64::from(self.blocks())) as usize
    }

    /// The fewest blocks of a solver that keep so many rows on the chip, if the preconditioner's
    /// blocks, which they do not split, have this order.
    #[inline]
    pub fn blocks_for(self, rows: u32, order: u32) -> u32 {
        match CG.classes[self as usize].limit {
            limit if rows <= limit => 1,
            limit => rows.div_ceil(limit - order.max(1)),
        }
    }
}
