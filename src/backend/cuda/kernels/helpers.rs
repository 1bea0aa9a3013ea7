//! The kernels that have one class each.

use super::class::{Class, Family, Kernel, Table, classes, source};
use super::solvers::GROWTH_ROWS;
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

classes! {
    HELPERS = Family::Helper;

    /// The kernels that have one class each.
    pub(crate) enum Helper {
        Map => Class::new(source!("elementwise", "map.cu"), 256)
            .shared_by(|item| item.elements().div_ceil(8 * 256)),
        Combine => Class::new(source!("elementwise", "combine.cu"), 256)
            .shared_by(|item| item.elements().div_ceil(4 * 256)).uncontracted(),
        Rescale => Class::new(source!("orthogonal", "rescale.cu"), 256)
            .shared_by(|item| item.elements().div_ceil(8 * 256)),
        Verify => Class::new(source!("orthogonal", "verify.cu"), 1024)
            .shared_by(|item| item.n.into()),
        Finish => Class::new(source!("orthogonal", "finish.cu"), 256),
        Triangle => Class::new(source!("factor", "triangle.cu"), 256)
            .shared_by(|item| item.elements().div_ceil(2 * 32 * 32)),
        Balance => Class::new(source!("factor", "balance.cu"), 256)
            .shared_by(|item| item.m.div_ceil(8).into()),
        Review => Class::new(source!("factor", "review.cu"), 512).shared_by(|item| item.k.into()),
        Growth => Class::new(source!("factor", "growth.cu"), 512)
            .shared_by(|item| item.m.div_ceil(GROWTH_ROWS).into()),
        Recheck => Class::new(source!("factor", "recheck.cu"), 256)
            .shared_by(|item| item.n.div_ceil(4).into()),
        Estimate => Class::new(source!("factor", "estimate.cu"), 256),
        Determinant => Class::new(source!("factor", "determinant.cu"), 32),
        Reduce => Class::new(source!("elementwise", "reduce.cu"), TILE)
            .shared_by(|item| item.k.into()).uncontracted(),
        Arithmetic => Class::new(source!("elementwise", "arithmetic.cu"), 32).uncontracted(),
        Formula => Class::new(source!("elementwise", "formula.cu"), 128)
            .shared_by(|item| (item.elements() * u64::from(item.k)).div_ceil(4 * 128).min(2048)).uncontracted(),
        Eliminate => Class {
            defines: &[("ITEM_THREADS", 256), ("BYTES", 0)],
            blocks: |item| item.elements().div_ceil(8 * 256),
            ..Class::new(source!("orthogonal", "eliminate.cu"), 256)
        },
    }
}
