//! What the host shares with the kernels that are generated for programs. `program.cuh` describes those.

use crate::ir::shared;

shared! {
    HEADER = "program.h";

    /// The largest order whose verdict on noise keeps its workspace on the stack.
    pub(crate) const STACK_ORDER: u32 = 12;
    /// The most bytes of a column that a substitution keeps in registers.
    pub(crate) const COLUMN_REGISTER_BYTES: u32 = 256;

    /// An argument or a result of one call.
    pub(crate) struct Port {
        /// The first item's matrix.
        pub first: u64 as "char*",
        /// The elements from one row to the next, and from one column to the next.
        pub down: u32 as "int",
        pub across: u32 as "int",
        /// The bytes from one item to the next.
        pub stride: u64 as "unsigned long long",
    }

    /// What one call has before its ports.
    pub(crate) struct EntryHead {
        /// The program's captured matrices and numbers.
        pub data: u64 as "char*",
        /// The target of the first result's inline download, or null.
        pub download: u64 as "char*",
        /// The first item's status, or null.
        pub status: u64 as "unsigned*",
        pub status_stride: u32 as "unsigned",
        pub count: u32 as "unsigned",
    }
}
