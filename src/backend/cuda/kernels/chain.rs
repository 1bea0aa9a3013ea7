//! The class of the kernel that runs a chain of operations, and the program that it takes.

use super::class::{Class, Family, Table, source};
use super::helpers::TILE;
use super::item::Item;
use super::sparse::PRODUCT_THREADS;
use crate::ir::shared;

shared! {
    HEADER = "chain.h";

    /// The most steps in a program.
    pub(crate) const STEPS: usize = 32;
    /// The steps in the kernel's parameter, each kilobyte of which adds over a microsecond to a launch.
    pub(crate) const FEW: usize = 8;
    /// The tiles that a block works on at once.
    pub(crate) const ROUND: u32 = 2;
    /// The place of the [`Action`] in a step's flags. The kind is below it.
    pub(crate) const ACTION_SHIFT: u32 = 8;
    /// The flag of a step that waits for all before it.
    pub(crate) const BARRIER: u32 = 1 << 16;
    /// The flag of a step whose scalars are real, whatever the type.
    pub(crate) const REAL: u32 = 1 << 17;

    /// What a step does.
    pub(crate) enum Action {
        Combine,
        Copy,
        Reduce,
        Arithmetic,
        SparseProduct,
    }

    /// The kernel's parameter.
    pub(super) struct Program {
        pub first: [Item; FEW] as "Item[FEW]",
        /// The address of the other steps, in mapped host memory.
        pub rest: u64 as "const Item*",
        pub count: u32 as "unsigned",
    }
}

pub(super) static CHAIN: Table = Table::new(
    Family::Chain,
    &[Class {
        defines: &[("THREADS", PRODUCT_THREADS)],
        contracts: false,
        ..Class::new(source!("chain", "chain.cu"), TILE)
    }],
);
