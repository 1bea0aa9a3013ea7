//! The lists of all families and of all headers.

use super::class::{Family, Table, source};
use super::{batch, chain, direct, fourier, helpers, item, orthogonal, product, solvers, sparse};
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
    Orthogonal => orthogonal::ORTHOGONAL,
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

/// Every file that a kernel may include: first those that are made from Rust's definitions.
pub(super) static HEADERS: &[&Source] = &[
    &ir::OPCODE_HEADER,
    &ir::REPORT_HEADER,
    &ir::CG_HEADER,
    &ir::SCALING_HEADER,
    &item::HEADER,
    &batch::HEADER,
    &chain::HEADER,
    &fourier::HEADER,
    &helpers::MAP_HEADER,
    &helpers::REDUCE_HEADER,
    &product::HEADER,
    &sparse::HEADER,
    &source!("common", "common.cuh"),
    &source!("product", "product.cuh"),
    &source!("sparse", "rows.cuh"),
    &source!("sparse", "item_group.cuh"),
    &source!("sparse", "strip.cuh"),
    &source!("sparse", "cg.cuh"),
    &source!("sparse", "cg_resident.cuh"),
    &source!("sparse", "cg_streamed.cuh"),
    &source!("elementwise", "arithmetic.cuh"),
    &source!("elementwise", "combine.cuh"),
    &source!("elementwise", "reduce.cuh"),
    &source!("sparse", "block_product.cuh"),
    &source!("chain", "chain_rows.cuh"),
    &source!("factor", "solvers.cuh"),
    &source!("factor", "tile.cuh"),
    &source!("factor", "llt.cuh"),
    &source!("common", "power.cuh"),
    &source!("orthogonal", "squads.cuh"),
    &source!("orthogonal", "householder.cuh"),
    &source!("factor", "substitution.cuh"),
    &Source {
        name: "thresholds.cuh",
        text: || ir::noise::HEADER.into(),
    },
    &source!("factor", "noise.cuh"),
    &source!("orthogonal", "elimination.cuh"),
    &source!("factor", "pivots.cuh"),
    &source!("factor", "system.cuh"),
    &source!("factor", "solve.cuh"),
    &source!("factor", "fused.cuh"),
    &source!("factor", "subwarp.cuh"),
];
