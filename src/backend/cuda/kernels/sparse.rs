//! The classes of the sparse kernels.

use super::item::Item;
use super::{Class, Family, Kernel, MAX_BLOCKS};
use crate::base::scalar::Dtype;
use crate::ir::Scaling;

/// In the order of [`CLASSES`], where the solvers then come again with weights.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SparseKernel {
    Elements,
    Product,
    Scaling,
    /// Conjugate gradients in a block so small that several share a multiprocessor.
    CgSmallBlock,
    CgBlock,
    /// Only for a card whose clusters have messages.
    CgCluster,
    /// A grid of few threads, whose registers hold short rows whole.
    CgNarrowGrid,
    CgGrid,
    /// A grid that keeps nothing on the chip, and so has all the more cache.
    CgStreamed,
}

pub(super) const PRODUCT_THREADS: u32 = 256;
/// About as many as a large card runs at once. A second wave would leave part of it idle.
const PRODUCT_BLOCKS: u64 = 528;
/// `team.cuh`'s number.
const CLUSTER_BLOCKS: u32 = 8;
const SOLVERS: usize = 6;

/// The blocks that give each row its lanes, as `rows.cuh` counts those.
fn product_blocks(item: &Item) -> u64 {
    let rows = u64::from(item.m);
    let lanes = u64::from(item.k).div_ceil(8 * rows).next_power_of_two();
    let blocks = (rows * lanes.min(32)).div_ceil(PRODUCT_THREADS.into());
    (blocks * u64::from(item.n)).min(PRODUCT_BLOCKS)
}

/// Its limit is the rows that a block can keep on the chip.
macro_rules! cg {
    ($weighted:literal, $shared:expr, $team:literal, $threads:literal, $rows:literal, $width:literal) => {
        Class {
            defines: &[
                ("WEIGHTED", $weighted),
                ("TEAM", $team),
                ("THREADS", $threads),
                ("ROWS", $rows),
                ("WIDTH", $width),
            ],
            limit: $threads * $rows,
            shared: $shared,
            blocks: |_| if $team == 1 { CLUSTER_BLOCKS.into() } else { 1 },
            ..Class::new(source!("sparse", "cg.cu"), $threads)
        }
    };
}

pub(super) static CLASSES: [Class; 3 + 2 * SOLVERS] = [
    Class {
        blocks: |item| (u64::from(item.m) * u64::from(item.n)).div_ceil(256),
        contracts: false,
        ..Class::new(source!("sparse", "sparse.cu"), 256)
    },
    Class {
        defines: &[("THREADS", PRODUCT_THREADS)],
        blocks: product_blocks,
        contracts: false,
        ..Class::new(source!("sparse", "sparse_product.cu"), PRODUCT_THREADS)
    },
    Class {
        blocks: |item| match item.flags == Scaling::RowNorms as u32 {
            true => u64::from(item.m).div_ceil(256 / 32),
            false => u64::from(item.m).div_ceil(256),
        },
        ..Class::new(source!("sparse", "scaling.cu"), 256)
    },
    cg!(0, 48 << 10, 0, 128, 2, 9),
    cg!(0, u32::MAX, 0, 256, 4, 9),
    cg!(0, u32::MAX, 1, 256, 4, 9),
    cg!(0, u32::MAX, 2, 256, 4, 9),
    cg!(0, u32::MAX, 2, 512, 4, 7),
    cg!(0, 0, 2, 512, 0, 0),
    cg!(1, 48 << 10, 0, 128, 2, 9),
    cg!(1, u32::MAX, 0, 256, 4, 9),
    cg!(1, u32::MAX, 1, 256, 4, 9),
    cg!(1, u32::MAX, 2, 256, 4, 9),
    cg!(1, u32::MAX, 2, 512, 4, 7),
    cg!(1, 0, 2, 512, 0, 0),
];

impl SparseKernel {
    #[inline]
    pub fn kernel(self, dtype: Dtype) -> Kernel {
        Kernel::new(Family::Sparse, self as usize, dtype)
    }

    /// A solver, for a system with weights or without.
    #[inline]
    pub fn solver(self, dtype: Dtype, is_weighted: bool) -> Kernel {
        let class = self as usize + SOLVERS * usize::from(is_weighted);
        Kernel::new(Family::Sparse, class, dtype)
    }

    /// The blocks of a solver that is not a grid.
    #[inline]
    pub fn blocks(self) -> u32 {
        match self {
            Self::CgCluster => CLUSTER_BLOCKS,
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
        match CLASSES[self as usize].limit {
            limit if rows <= limit => 1,
            limit => rows.div_ceil(limit - order.max(1)),
        }
    }
}
