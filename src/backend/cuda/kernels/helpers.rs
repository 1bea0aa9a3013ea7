//! The kernels that have one class each.

use super::class::{Class, Family, Kernel, Table, classes, source};
use super::item::Item;
use crate::base::scalar::Dtype;
use crate::ir::shared;

shared! {
    MAP_HEADER = "map.h";

    /// `map.cu`'s flag for a copy. Its flags follow the kinds of [`Map`](crate::ir::Map).
    pub(crate) const COPY: u32 = 16;
    pub(crate) const GATHER_ROWS: u32 = 17;
    /// The flags that write only the lower triangle, and may work in place.
    pub(crate) const LOWER_TO_LOWER: u32 = 19;
    pub(crate) const UPPER_TO_LOWER: u32 = 20;
    /// The flag for a copy that notes in the report if anything is not finite. It may work in place.
    pub(crate) const CHECKED_COPY: u32 = 21;
    /// An option of the last three flags: that note, and a zero in each such element's place.
    pub(crate) const ONLY_FINITE: u32 = 32;
}

shared! {
    REDUCE_HEADER = "reduce.h";

    /// The elements in a reduction's tile, and the threads in a block of a reduction or of a chain.
    pub(crate) const TILE: u32 = 512;
    /// The strands that a reduction deals its tiles to, and the most blocks in a chain's cluster.
    pub(crate) const STRANDS: u32 = 16;
    /// The size of the widest partial result of a reduction.
    pub(crate) const PARTIAL_BYTES: usize = 24;
    /// `reduce.cu`'s flag for operands that can be read as one column.
    pub(crate) const FLAT: u32 = 8;
}

fn elements(item: &Item) -> u64 {
    u64::from(item.m) * u64::from(item.n)
}

classes! {
    HELPERS = Family::Helper;

    /// The kernels that have one class each.
    pub(crate) enum Helper {
        Map => Class {
            blocks: |item| elements(item).div_ceil(8 * 256),
            ..Class::new(source!("elementwise", "map.cu"), 256)
        },
        Combine => Class {
            blocks: |item| elements(item).div_ceil(4 * 256),
            contracts: false,
            ..Class::new(source!("elementwise", "combine.cu"), 256)
        },
        Rescale => Class {
            blocks: |item| elements(item).div_ceil(8 * 256),
            ..Class::new(source!("orthogonal", "rescale.cu"), 256)
        },
        Verify => Class {
            blocks: |item| item.n.into(),
            ..Class::new(source!("orthogonal", "verify.cu"), 1024)
        },
        Finish => Class::new(source!("orthogonal", "finish.cu"), 256),
        Triangle => Class {
            blocks: |item| elements(item).div_ceil(2 * 32 * 32),
            ..Class::new(source!("factor", "triangle.cu"), 256)
        },
        Balance => Class {
            blocks: |item| item.m.div_ceil(8).into(),
            ..Class::new(source!("factor", "balance.cu"), 256)
        },
        Review => Class {
            blocks: |item| item.k.into(),
            ..Class::new(source!("factor", "review.cu"), 512)
        },
        Recheck => Class {
            blocks: |item| item.n.div_ceil(4).into(),
            ..Class::new(source!("factor", "recheck.cu"), 256)
        },
        Estimate => Class::new(source!("factor", "estimate.cu"), 256),
        Determinant => Class::new(source!("factor", "determinant.cu"), 32),
        Reduce => Class {
            blocks: |item| item.k.into(),
            contracts: false,
            ..Class::new(source!("elementwise", "reduce.cu"), TILE)
        },
        Arithmetic => Class {
            contracts: false,
            ..Class::new(source!("elementwise", "arithmetic.cu"), 32)
        },
        Eliminate => Class {
            defines: &[("THREADS", 256), ("TEAM", 256), ("BYTES", 0)],
            blocks: |item| elements(item).div_ceil(8 * 256),
            ..Class::new(source!("orthogonal", "eliminate.cu"), 256)
        },
    }
}
