//! The operations on a matrix A in CSR form. None is ever a batch.
//!
//! A `pattern` is a column of 32-bit integers: A's rows + 1 offsets, then the column of each entry,
//! rising within a row. `values` is a column with an element for each entry.

use super::header::shared;

/// The operations between a sparse matrix and dense ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Sparse {
    /// `[y, x, pattern, values, alpha]`: y = α·A·x + β·y. `x` has any form, and `values` may be
    /// conjugated. The same input gives the same bits.
    Product,
    /// `[out, pattern, values]`: A with its zeros. `values` may be empty.
    Dense,
    /// `[blocks, pattern, values]`: A's diagonal blocks of order b, the rows of `blocks`, transposed
    /// and side by side: blocks(k, i) = A(i, i / b · b + k). `blocks` may have more columns than A
    /// has rows, and `values` may be empty. With `padded`, the diagonal elements past the end of A
    /// are one, and so, if b is 1, is a zero.
    Blocks { padded: bool },
}

/// The operations that make patterns, and other columns of integers. Their type is `f32`, for its size.
///
/// The first constant's parts are the rows and the columns of the pattern that is made or, for a graph, read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Symbolic {
    /// `[offsets, a, b]`: the offsets of the pattern that a rule makes of `a` and `b`. The report has the number of
    /// entries, in 64 bits. The offsets are right only if that fits in 32.
    Count(Rule),
    /// `[pattern, a, b, offsets]`: that pattern.
    Fill(Rule),
    /// `[pattern, a]`: the pattern of the transpose. The second constant is the rows of `a`.
    Transpose,
    Aggregation(Aggregation),
}

shared! {
    SPARSE_HEADER = "sparse_operations.h";

    /// Which columns a row of a new pattern has.
    pub(crate) enum Rule {
        /// Those of the patterns `a` and `b`.
        Union,
        /// Those of the product of the patterns `a` and `b`. The second constant is the rows of `b`.
        Product,
        /// Those of the longest row of `b` that the row of `a` names, so no more than `Product` has. It is only
        /// counted.
        Longest,
        /// Those of the pattern `a` whose integer in `b`, which has one for each entry, is not zero.
        Filter,
        /// With the second constant's parts as h and w, row `i` has the w columns from `a[i / h]` · w on, or none if
        /// that is [`NO_AGGREGATE`]. If `a` is absent, `a[k]` is `k`.
        Blocks,
        /// One if the key in `a` is [`ROOT`], and otherwise none. It is only counted.
        Roots,
    }

    /// A step in splitting a graph into aggregates: `[out, graph, x, keys]`, with an integer for each node in all
    /// but the pattern `graph`. A node counts as its own neighbour.
    ///
    /// An aggregate grows from a *root*. A node's *key* is [`ROOT`], zero if it cannot be one, or else its priority.
    pub(crate) enum Aggregation {
        /// The [`priority`] of each node, or zero if it has no other neighbour.
        Priorities,
        /// The greatest `x` among the neighbours.
        Greatest,
        /// The next keys, where `x` is the `Greatest` of `keys`. A priority that is the greatest within two edges makes
        /// a root, and one with a root that near becomes zero. If the second constant is not zero, the report has
        /// whether any priority is left.
        Elect,
        /// The number of the node if it is a root, or else of its last neighbour that is one, or [`NO_AGGREGATE`]. `x`
        /// is the offsets that [`Rule::Roots`] gives.
        JoinRoots,
        /// The node's aggregate in `x`, or else that of its first neighbour that has one.
        JoinNeighbours,
    }

    pub(crate) const ROOT: u32 = u32::MAX;
    pub(crate) const NO_AGGREGATE: u32 = u32::MAX;
    /// The odd factors of [`priority`].
    pub(crate) const FIRST_FACTOR: u32 = 0x7feb_352d;
    pub(crate) const SECOND_FACTOR: u32 = 0x046c_a68b;

    /// The operations that write values for a pattern: `[out, pattern, …]`. The first constant's parts are the rows of
    /// `pattern`, and those of any `b`. Values other than `out` may be empty.
    pub(crate) enum Entries {
        /// `[out, pattern, b, values]`: the elements of B in the same places, which are zero where it has no entry.
        Lookup,
        /// As `Lookup`, for Bᵀ.
        LookupTransposed,
        /// `[out, pattern, dense]`: in place (i, j), the element of `dense` in row i and column j modulo its width.
        Sample,
        /// `[out, pattern, values, left, right, diagonal]`: diag(left)·A·diag(right) + diag(diagonal). Any of the three
        /// columns may be absent. A factor of zero gives zero, whatever the entry is.
        Rescale,
        /// `[out, pattern, a, a's values, b, b's values]`: A·Bᵀ, where each entry is a sum of its own, in pieces.
        Multiply,
        /// `[out, pattern, a, a's values, b, b's values]`: A·B, row by row. `pattern` has all of its entries.
        Accumulate,
        /// `[out, pattern, values]`, where `out` has an element for each row: the sum of the moduli beside the
        /// diagonal, over the diagonal's. It is zero if that sum is, and otherwise at most the largest finite number.
        Couplings,
        /// `[out, pattern, values, couplings]`, where `out` has integers: one on the diagonal and for each strong
        /// entry, and otherwise zero. An entry is strong if its row and its column are not [`ISOLATED`], and its
        /// modulus is at least the second constant times the row's greatest of that kind. One with the diagonal's
        /// sign counts only for the share [`SAME_SIGN`].
        Strong,
        /// `[out, pattern, b, values, couplings]`: I − ω·D⁻¹·B, for the second constant ω and B's diagonal D, where the
        /// entries of B that `pattern` lacks are added to the diagonal, unless their columns are [`ISOLATED`].
        Smoother,
    }

    /// The greatest coupling of an unknown that relaxation alone settles, such as one with a penalty.
    pub(crate) const ISOLATED: f64 = 0.05;
    pub(crate) const SAME_SIGN: f64 = 0.25;
}

/// A number from 1 to 2³¹ that no other node has, and that has nothing to do with the nodes' order.
pub(crate) fn priority(node: u32) -> u32 {
    let mix = |x: u32, factor: u32| (x ^ x >> 15).wrapping_mul(factor) & u32::MAX >> 1;
    let x = mix(mix(node, FIRST_FACTOR), SECOND_FACTOR);
    (x ^ x >> 15) + 1
}
