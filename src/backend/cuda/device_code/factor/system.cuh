// The items of the solves, and of the factorisations that go on to solve.
//
// A solve: p[0] receives X, which has n columns; p[1] is B, of any form; p[2] is the factor or the
// triangular matrix; p[3] is LU's permutation. `flags` is a `Method`, with its options.
//
// A factorisation: p[0] receives the factor; p[1] is A, and may be p[0]; p[2] receives LU's
// permutation. If k is not zero, it then solves A X = B for k columns, with X in p[3] and B in p[4].
// Where a whole block has the item, k is at most one.
//
// X also goes to the item's inline download, if it has one. A factor's values steer no address in a solve.
#pragma once
#include "solvers.cuh"

constexpr int METHOD_BITS = UPPER_TRIANGLE - 1;

// Where an item keeps the parts of its solve.
struct Places {
    int x, b, factor, permutation;
    bool follows_factorisation;

    INLINE unsigned columns(const Item& item) const { return follows_factorisation ? item.k : item.n; }
};

INLINE constexpr Places alone() { return {0, 1, 2, 3, false}; }
INLINE constexpr Places after_factorisation() { return {3, 4, 0, 2, true}; }

INLINE void store_unknown(const Item& item, Places places, int i, unsigned j, T value) {
    operand(item, places.x)[i + (long long)j * item.ld[places.x]] = value;
    if (item.download) item.download[i + (long long)j * item.m] = value;
}
