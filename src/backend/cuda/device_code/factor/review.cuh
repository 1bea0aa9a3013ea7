// What review.cu and growth.cu share. They follow a vendor's Cholesky or LU factorisation, in that order.
//
// p[0] is the m×m factor, p[1] the vendor's `info`, p[2] LU's permutation, p[3] its swaps, counted from 1, and p[4]
// a `Workspace`. The flags are a `Review`, and perhaps LENIENT.
#pragma once
#include "noise.cuh"

constexpr int WARPS = THREADS / WARP;

// What one block of review.cu has found.
struct Screened {
    Finding worst;
    unsigned long long lost;
};

// The workspace, which has REVIEW_BYTES for each row.
struct Workspace {
    // The notes, written by the kernel before the factorisation.
    T* notes;
    NoiseTerm* terms;
    Screened* shares;

    INLINE explicit Workspace(const Item& item)
        : notes(operand(item, 4)),
          terms(reinterpret_cast<NoiseTerm*>(operand<char>(item, 4) + 16ll * item.m)),
          shares(reinterpret_cast<Screened*>(operand<char>(item, 4) + 48ll * item.m)) {}
};
static_assert(sizeof(T) <= 16 && sizeof(NoiseTerm) <= 32 && 48 + sizeof(Screened) <= REVIEW_BYTES, "the parts fit");

INLINE int kind_of(const Item& item) { return item.flags & ~LENIENT; }
INLINE bool is_cholesky(const Item& item) { return kind_of(item) < int(Review::Lu32); }

// The first row that no block of growth.cu has taken. review.cu puts it in the place of `info`.
INLINE int* next_row(const Item& item) { return operand<int>(item, 1); }
