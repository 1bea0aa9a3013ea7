//! What the host shares with the kernels that are generated for scripts. `script_kernel.cuh` describes those.

use crate::ir::shared;

shared! {
    HEADER = "script_launch.h";

    pub(crate) const SCRIPT_THREADS: u32 = 512;
    /// The most threads' work in a sweep that one block takes alone.
    pub(crate) const SMALL_SWEEP: u32 = 2 * SCRIPT_THREADS;
    /// The pairs of a grid's zeroed memory before its slots, which give the counter of its barriers a cache line.
    pub(crate) const SLOTS_AFTER: u32 = 8;
    /// The most columns of a basis whose inner products are added up together.
    pub(crate) const BASIS_BATCH: u32 = 64;

    /// Where a script's scalar steps have led.
    #[allow(dead_code, reason = "only kernels have one")]
    pub(crate) struct Place {
        /// The code of a pause, or else [`BEGIN`](crate::ir::script::BEGIN) and the run of sweeps that is due.
        pub code: u32 as "unsigned",
        pub run: u32 as "unsigned",
        /// Where to go on after that.
        pub next: u32 as "unsigned",
    }

    pub(crate) struct ScriptLaunch {
        /// The table, in mapped host memory.
        pub table: u64 as "const unsigned long long*",
        pub state: u64 as "double*",
        /// The zeroed slots of a grid's `BlockGroup`.
        pub slots: u64 as "void*",
        /// Room for `orthogonalize`, if the script has that.
        pub partials: u64 as "void*",
        pub words: u32 as "unsigned",
        /// The code that the script is to resume from.
        pub expected: u32 as "unsigned",
    }
}
