//! The lists of all families and of all headers.

use super::class::{Family, Table, source};
use super::{
    batch, chain, direct, formula, fourier, generated, helpers, item, orthogonal, product, script,
    solvers, sparse,
};
use crate::ir::{self, Source};

/// Lists the tables, and has the compiler check that each family has exactly its own.
macro_rules! tables {
    ($($family:ident => $table:path,)*) => {
        pub(super) static TABLES: &[&Table] = &[$(&$table),*];

        const _: () = {
            let ($(Family::$family)|*) = Family::Helper;
            $(assert!(matches!($table.family, Family::$family));)*
        };
    };
}

tables! {
    Helper => helpers::HELPERS,
    Batch => batch::BATCH,
    Sparse => sparse::SPARSE,
    Cg => sparse::CG,
    WeightedCg => sparse::WEIGHTED_CG,
    Direct => direct::DIRECT,
    Qr => orthogonal::QR,
    Reflect => orthogonal::REFLECT,
    Svd => orthogonal::SVD,
    Product => product::PRODUCTS,
    Chain => chain::CHAIN,
    Fourier => fourier::FOURIER,
    Llt => solvers::LLT,
    Lu => solvers::LU,
    HighOccupancyLlt => solvers::HIGH_OCCUPANCY_LLT,
    HighOccupancyLu => solvers::HIGH_OCCUPANCY_LU,
    Solve => solvers::SOLVES,
    SubwarpSolve => solvers::SUBWARP_SOLVE,
}

/// Lists the headers that are made from Rust's definitions, and then those in each folder of `device_code`.
macro_rules! headers {
    ($($made:expr),*; $($folder:literal: $($name:literal)*;)*) => {
        /// Every file that a kernel may include.
        pub(super) static HEADERS: &[&Source] = &[$(&$made,)* $($(&source!($folder, $name),)*)*];
    };
}

headers! {
    batch::HEADER, chain::HEADER, fourier::HEADER, helpers::MAP_HEADER, helpers::REDUCE_HEADER,
    ir::CG_HEADER, ir::OPCODE_HEADER, ir::QR_HEADER, ir::REPORT_HEADER, ir::SCALING_HEADER,
    ir::noise::HEADER, item::HEADER, orthogonal::HEADER, product::HEADER, solvers::HEADER,
    generated::HEADER, ir::FORMULA_HEADER, formula::HEADER, sparse::HEADER, ir::sparse::SPARSE_HEADER,
    ir::script::SCRIPT_HEADER, script::HEADER;
    "chain": "chain_rows.cuh";
    "common": "common.cuh" "power.cuh" "status.cuh";
    "elementwise": "arithmetic.cuh" "combine.cuh" "elementary.cuh" "formula_input.cuh" "formula_kernel.cuh"
        "reduce.cuh";
    "factor": "determinant.cuh" "fused.cuh" "llt.cuh" "noise.cuh" "pivots.cuh" "review.cuh" "solve.cuh"
        "solvers.cuh" "substitution.cuh" "subwarp.cuh" "system.cuh" "tile.cuh";
    "orthogonal": "column_groups.cuh" "eigen.cuh" "elimination.cuh" "householder.cuh" "qr.cuh"
        "reflect.cuh" "svd.cuh";
    "product": "product.cuh";
    "program": "program.cuh" "program_factor.cuh" "program_orthogonal.cuh" "program_product.cuh";
    "script": "script_kernel.cuh" "script_orthogonalize.cuh" "script_rows.cuh" "script_scalars.cuh" "script_sweeps.cuh"
        "script_triangular.cuh";
    "sparse": "cg.cuh" "cg_resident.cuh" "cg_streamed.cuh" "block_group.cuh"
        "pattern.cuh" "product_pattern.cuh" "rows.cuh" "scan.cuh" "strip.cuh";
}
