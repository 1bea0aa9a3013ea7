//! The record from which `formula.cu` reads a formula and its inputs, and the parameters of `formula_kernel.cuh`.

use crate::ir::{Instruction, MOST_INPUTS, MOST_INSTRUCTIONS, shared};

shared! {
    HEADER = "formula_record.h";

    /// The most bytes in a record. An instruction brings at most two constants.
    pub(crate) const RECORD_BYTES: usize = size_of::<RecordHead>()
        + MOST_INPUTS * size_of::<RecordInput>()
        + MOST_INSTRUCTIONS * (size_of::<Instruction>() + 32)
        + 16;

    /// The threads in a block of a formula's own kernel, and the elements of each.
    pub(crate) const FORMULA_THREADS: u32 = 256;
    pub(crate) const FORMULA_DEPTH: u32 = 4;

    /// An output that has no gaps: so many elements, in items of m×n.
    pub(crate) struct FormulaOutput {
        pub first: u64 as "void*",
        pub len: u64 as "unsigned long long",
        pub m: u32 as "unsigned",
        pub n: u32 as "unsigned",
    }

    /// How many of each part follow.
    pub(crate) struct RecordHead {
        pub inputs: u32 as "unsigned",
        pub constants: u32 as "unsigned",
        pub instructions: u32 as "unsigned",
        /// Whether the call [chooses](crate::ir::Call::chooses).
        pub chooses: u32 as "unsigned",
    }

    /// How an input is read.
    pub(crate) enum InputForm {
        Absent,
        /// It lies as the output does.
        Flat,
        /// It has one element for all items.
        Single,
        Any,
    }

    pub(crate) struct RecordInput {
        pub first: u64 as "const char*",
        /// The elements from one row to the next and from one column to the next, and the bytes to the next item.
        pub down: u32 as "unsigned",
        pub across: u32 as "unsigned",
        pub stride: u32 as "unsigned",
        /// The size of its real elements, or zero if they have the call's type.
        pub real_bytes: u32 as "unsigned",
        pub conjugated: u32 as "unsigned",
        /// An [`InputForm`].
        pub form: u32 as "unsigned",
    }
}
