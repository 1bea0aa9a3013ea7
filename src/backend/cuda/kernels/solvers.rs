//! The classes of the Cholesky, LU and solve kernels, and the choice among them.
//!
//! A class serves a range of orders, so that few are ever compiled and items of different orders
//! share a launch. The smallest orders get part of a warp for each item, and the others a block. All
//! use only static shared memory, within the 48 KiB that every GPU allows: no choice here depends
//! on the GPU's limit.

use super::class::{Class, DTYPES, Family, Kernel, Table, source};
use crate::base::scalar::Dtype::{self, C32, C64, F32, F64};
use crate::ir::shared;

/// A kernel of `subwarp.cuh`.
macro_rules! subwarp {
    ($source:literal, $dtypes:expr, $size:literal, $threads:literal, $registers:literal) => {
        Class {
            limit: $size,
            dtypes: $dtypes,
            defines: &[("SIZE", $size), ("REGISTERS", $registers)],
            items_per_block: $threads / $size,
            // A factorization is no wider than this, and so gets one block.
            blocks: |item| item.n.div_ceil($size).into(),
            ..Class::new(source!("factor", $source), $threads)
        }
    };
}

/// A factorisation on the register tile of `tile.cuh`. If it is fused, it can go on to solve.
macro_rules! tiled {
    ($source:literal, $dtypes:expr, $limit:literal, $size:literal, $down:literal x $across:literal, $registers:literal $(, fused $depth:literal)?) => {
        Class {
            limit: $limit,
            dtypes: $dtypes,
            defines: &[
                ("LIMIT", $limit),
                ("SIZE", $size),
                ("DOWN", $down),
                ("ACROSS", $across),
                ("REGISTERS", $registers),
                $(("FUSED", 1), ("SIDES", 1), ("DEPTH", $depth),)?
            ],
            ..Class::new(source!("factor", $source), $down * $across)
        }
    };
}

/// A class of `lu_blocked.cu`.
macro_rules! panelled {
    ($dtypes:expr, $threads:literal, $rows:literal x $width:literal, $registers:literal) => {
        Class {
            limit: $threads * $rows,
            dtypes: $dtypes,
            defines: &[
                ("ROWS", $rows),
                ("WIDTH", $width),
                ("REGISTERS", $registers),
            ],
            ..Class::new(source!("factor", "lu_blocked.cu"), $threads)
        }
    };
}

/// A class of `solve.cu`, once for each [`Method`].
macro_rules! forms {
    ($dtypes:expr, $size:literal, $threads:literal, $sides:literal, $depth:literal, $registers:literal) => {
        forms!($dtypes, $size, $threads, $sides, $depth, $registers, [0, 1, 2, 3])
    };
    ($dtypes:expr, $size:literal, $threads:literal, $sides:literal, $depth:literal, $registers:literal, [$($form:literal),*]) => {
        [$(Class {
            limit: $size,
            dtypes: $dtypes,
            defines: &[
                ("SIDES", $sides),
                ("SIZE", $size),
                ("DEPTH", $depth),
                ("REGISTERS", $registers),
                ("FORM", $form),
            ],
            blocks: |item| item.n.div_ceil($sides).into(),
            ..Class::new(source!("factor", "solve.cu"), $threads)
        }),*]
    };
}

shared! {
    HEADER = "solvers.h";

    /// How a solve works.
    pub(crate) enum Method {
        Cholesky,
        Lu,
        LuTransposed,
        Triangular,
    }

    /// The options that go with a triangular solve's method. The method has the bits below them.
    pub(crate) const UPPER_TRIANGLE: u32 = 4;
    pub(crate) const UNIT_DIAGONAL: u32 = 8;
    /// The flag of a factorization that is [lenient](crate::ir::Call::is_lenient).
    pub(crate) const LENIENT: u32 = 16;

    /// The vendor's factorization that `review.cu` follows.
    pub(crate) enum Review {
        Llt,
        /// Cholesky, after `triangle.cu` has noted A's diagonal.
        LltWithDiagonal,
        /// LU whose swaps have so many bits, after `balance.cu` has noted each column's scale.
        Lu32,
        Lu64,
    }

    /// The bytes that `review.cu`'s workspace has for each row.
    pub(crate) const REVIEW_BYTES: usize = 64;
    /// The rows for each block of `growth.cu`.
    pub(crate) const GROWTH_ROWS: u32 = 32;
}

const ALL: &[Dtype] = &DTYPES;
const REAL: &[Dtype] = &[F32, F64];
const COMPLEX: &[Dtype] = &[C32, C64];
const NOT_C64: &[Dtype] = &[F32, F64, C32];

/// The order up to which all share one class, unless a call has `MANY_ITEMS` items or right-hand sides.
const SUBWARP_ORDER: u32 = 16;
/// The number of items that fills the GPU. From there on, narrower classes are quicker.
const MANY_ITEMS: u64 = 1024;
/// The fewest items that, with a block each, need more than one round of a large GPU's multiprocessors.
const HIGH_OCCUPANCY_ITEMS: u32 = 192;
/// The most right-hand sides that part of a warp takes on after its factorization.
const FUSED_COLUMNS: u32 = 16;
/// The most right-hand sides for which a block for each is fastest. More share a block.
const FEW_COLUMNS: u32 = 4;
/// The largest order of a factor that is so cheap to read that right-hand sides gain nothing by sharing
/// it.
const SMALL_ORDER: u32 = 32;
/// The order past which the vendor's matrix products win once one solve has `MANY_BLOCKS` blocks.
const LARGE_ORDER: u32 = 128;
const MANY_BLOCKS: u32 = 256;

// Kernel, types, largest order, tile if any, threads, registers of a thread. Past the last orders,
// a block would keep its multiprocessor from short work for too long.
// The classes that are not fused have too few blocks on a multiprocessor to hide a solve's waits.
#[rustfmt::skip]
pub(super) static LLT: Table = Table::new(Family::Llt, &[
    subwarp!("llt_subwarp.cu", ALL, 2, 128, 64),
    subwarp!("llt_subwarp.cu", ALL, 4, 128, 64),
    subwarp!("llt_subwarp.cu", ALL, 8, 128, 64),
    subwarp!("llt_subwarp.cu", ALL, 16, 64, 96),
    tiled!("llt.cu", ALL, 32, 32, 8 x 8, 64, fused 1),
    tiled!("llt.cu", ALL, 64, 64, 8 x 8, 128, fused 2),
    tiled!("llt.cu", NOT_C64, 128, 128, 32 x 8, 128),
    tiled!("llt.cu", &[C64], 128, 128, 16 x 16, 128),
    tiled!("llt_blocked.cu", REAL, 768, 128, 16 x 16, 256),
    tiled!("llt_blocked.cu", COMPLEX, 640, 64, 16 x 16, 256),
]);

// The last tiles are the most that a block's registers hold.
// A panel's class: types, threads, a thread's rows and columns, its registers. It takes as many rows as
// its threads hold.
#[rustfmt::skip]
pub(super) static LU: Table = Table::new(Family::Lu, &[
    subwarp!("lu_subwarp.cu", ALL, 2, 128, 64),
    subwarp!("lu_subwarp.cu", ALL, 4, 128, 64),
    subwarp!("lu_subwarp.cu", ALL, 8, 128, 64),
    subwarp!("lu_subwarp.cu", ALL, 16, 64, 96),
    tiled!("lu.cu", REAL, 32, 32, 32 x 2, 80, fused 1),
    tiled!("lu.cu", COMPLEX, 32, 32, 32 x 4, 64, fused 1),
    tiled!("lu.cu", NOT_C64, 64, 64, 32 x 4, 128),
    tiled!("lu.cu", &[C64], 64, 64, 32 x 8, 80),
    tiled!("lu.cu", NOT_C64, 96, 96, 32 x 8, 128),
    tiled!("lu.cu", &[C64], 96, 96, 32 x 16, 128),
    tiled!("lu.cu", NOT_C64, 128, 128, 32 x 16, 128),
    panelled!(NOT_C64, 256, 1 x 32, 128),
    panelled!(NOT_C64, 256, 2 x 32, 256),
    panelled!(REAL, 384, 2 x 32, 168),
    panelled!(&[C32], 384, 2 x 16, 168),
    panelled!(&[C64], 256, 1 x 16, 64),
    panelled!(&[C64], 256, 2 x 16, 128),
    panelled!(&[C64], 320, 2 x 8, 100),
]);

// The classes for at least `HIGH_OCCUPANCY_ITEMS`. They take longer over each, but several share a
// multiprocessor. Those of one warp wait at no barrier, which on an H100 gains from `MANY_ITEMS` on.
#[rustfmt::skip]
pub(super) static HIGH_OCCUPANCY_LLT: Table = Table::new(Family::HighOccupancyLlt, &[
    tiled!("llt.cu", ALL, 32, 32, 8 x 4, 128, fused 1),
    tiled!("llt.cu", ALL, 96, 96, 16 x 8, 128),
    tiled!("llt_blocked.cu", REAL, 256, 64, 16 x 8, 128),
]);
#[rustfmt::skip]
pub(super) static HIGH_OCCUPANCY_LU: Table = Table::new(Family::HighOccupancyLu, &[
    tiled!("lu.cu", ALL, 32, 32, 16 x 2, 128, fused 1),
    tiled!("lu.cu", ALL, 48, 48, 16 x 4, 128),
    panelled!(&[C64], 64, 1 x 16, 96),
    panelled!(ALL, 96, 1 x 16, 80),
    panelled!(NOT_C64, 128, 1 x 32, 128),
    panelled!(&[C64], 128, 1 x 16, 64),
]);

// The last of these classes would take too long to compile for complex types.
#[rustfmt::skip]
pub(super) static SUBWARP_SOLVE: Table = Table::new(Family::SubwarpSolve, &[
    subwarp!("solve_subwarp.cu", ALL, 2, 128, 64),
    subwarp!("solve_subwarp.cu", ALL, 4, 128, 64),
    subwarp!("solve_subwarp.cu", ALL, 8, 128, 64),
    subwarp!("solve_subwarp.cu", ALL, 16, 64, 96),
    subwarp!("solve_subwarp.cu", REAL, 32, 32, 168),
]);

pub(super) static SOLVES: Table = Table::new(Family::Solve, SOLVE.as_flattened());
// Types, largest order, threads, right-hand sides of a block, rows in flight for a thread, registers.
static SOLVE: [[Class; 4]; 8] = [
    forms!(ALL, 32, 64, 1, 1, 64),
    forms!(ALL, 64, 128, 1, 1, 64),
    forms!(ALL, 256, 128, 1, 3, 128),
    forms!(ALL, 128, 256, 8, 2, 128),
    forms!(NOT_C64, 1024, 512, 1, 2, 128),
    forms!(NOT_C64, 512, 512, 8, 2, 128),
    forms!(NOT_C64, 1024, 512, 4, 2, 128),
    forms!(&[C64], 1024, 512, 1, 1, 128),
];

/// The order by which to choose a class, for a call with so many `parts` that can run side by side.
#[inline]
fn class_order(m: u32, parts: u64) -> u32 {
    if parts < MANY_ITEMS {
        m.max(SUBWARP_ORDER)
    } else {
        m
    }
}

/// A family's kernel for `count` factorisations of order `m`. For enough of them, it is one of the
/// `high_occupancy` family, if that is no wider.
#[inline]
fn choose(
    [family, high_occupancy]: [&Table; 2],
    dtype: Dtype,
    m: u32,
    count: u32,
) -> Option<Kernel> {
    let usual = family.first(dtype, class_order(m, count.into()))?;
    if count < HIGH_OCCUPANCY_ITEMS {
        return Some(usual);
    }
    let suits = |&Kernel { class, .. }: &Kernel| {
        let is_one_warp = class.threads == 32;
        class.limit <= usual.class.limit && (!is_one_warp || u64::from(count) >= MANY_ITEMS)
    };
    high_occupancy.first(dtype, m).filter(suits).or(Some(usual))
}

/// The kernel for `count` Cholesky factorisations of order `m`, or `None` for the vendor's routine.
#[inline]
pub(crate) fn llt(dtype: Dtype, m: u32, count: u32) -> Option<Kernel> {
    choose([&LLT, &HIGH_OCCUPANCY_LLT], dtype, m, count)
}

/// The kernel for `count` LU factorisations of order `m`, or `None` for the vendor's routine.
#[inline]
pub(crate) fn lu(dtype: Dtype, m: u32, count: u32) -> Option<Kernel> {
    choose([&LU, &HIGH_OCCUPANCY_LU], dtype, m, count)
}

/// For how many right-hand sides a factorisation's kernel should go on to solve. It may be none, and `solve.cuh`
/// relies on a block having no more than one.
pub(crate) fn fused_columns(kernel: Kernel) -> u32 {
    let class = kernel.class;
    match class.items_per_block {
        1 => class.defines.contains(&("FUSED", 1)).into(),
        _ => FUSED_COLUMNS,
    }
}

/// The kernel for `count` solves of order `m` with `columns` right-hand sides each, or `None` for
/// the vendor's routine.
#[inline]
pub(crate) fn solve(
    dtype: Dtype,
    method: Method,
    m: u32,
    columns: u32,
    count: u32,
) -> Option<Kernel> {
    let parts = u64::from(columns) * u64::from(count);
    if m <= SUBWARP_ORDER || (columns > 1 && parts >= MANY_ITEMS) {
        let kernel = SUBWARP_SOLVE.first(dtype, class_order(m, parts));
        if kernel.is_some() {
            return kernel;
        }
    }
    let sides = |index: usize| SOLVE[index][0].defines[0].1;
    let mut choices = (0..SOLVE.len()).filter(|&index| SOLVE[index][0].takes(dtype, m));
    let mut choice = choices.next()?;
    if columns > FEW_COLUMNS && m > SMALL_ORDER {
        choice = choices.find(|&index| sides(index) > 1).unwrap_or(choice);
    }
    let vendor_wins = m > LARGE_ORDER && columns > MANY_BLOCKS * sides(choice);
    let class = choice * SOLVE[0].len() + method as usize;
    (!vendor_wins).then_some(SOLVES.kernel(class, dtype))
}
