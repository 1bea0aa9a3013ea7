//! Chooses how the threads of an item group share a product.
//!
//! A cost is about the cycles of a multiprocessor that one warp takes, times four. Shared memory, which gives a warp
//! 128 bytes in a cycle, is what is short.

use crate::base::scalar::Dtype;

/// The shape of a product: the rows and the columns of its result, and the terms in each element.
pub(super) type Sizes = (u32, u32, u32);
/// The rows and the columns of a tile, and the cost of a product with that.
pub(super) type Choice = ((u32, u32), u32);

/// The cheapest tile of at most so many `elements`, and of this `side`.
fn cheapest(side: u32, elements: u32, cost: impl Fn(u32, u32) -> u32) -> Choice {
    let tiles = (1..=side).flat_map(|rows| (1..=side).map(move |cols| (rows, cols)));
    let choices = tiles
        .filter(|(rows, cols)| rows * cols <= elements)
        .map(|(rows, cols)| ((rows, cols), cost(rows, cols)));
    choices
        .min_by_key(|&(_, cost)| cost)
        .expect("a tile may have one element")
}

/// Chooses the elements that each of so many threads adds up at a time.
pub(super) fn for_threads((m, n, k): Sizes, threads: u32, dtype: Dtype) -> Choice {
    let multiplications = if dtype.is_complex() { 4 } else { 1 };
    cheapest(6, (144 / dtype.size() as u32).min(24), |rows, cols| {
        let rounds = (m.div_ceil(rows) * n.div_ceil(cols)).div_ceil(threads);
        rounds * (k * (6 * (rows + cols) + multiplications * rows * cols) + 12 * rows * cols)
    })
}

/// Chooses the 8×8 tiles that each warp adds up at a time on the tensor cores, where an item has so many threads.
pub(super) fn for_warps((m, n, k): Sizes, threads: u32) -> Choice {
    cheapest(4, 9, |rows, cols| {
        let rounds = (m.div_ceil(8 * rows) * n.div_ceil(8 * cols)).div_ceil(threads.div_ceil(32));
        // One instruction takes two rows of tiles.
        let depth = k.div_ceil(4) * 8 * (rows + cols + rows.div_ceil(2) * cols);
        32_u32.div_ceil(threads) * rounds * (depth + 20 * rows * cols)
    })
}
