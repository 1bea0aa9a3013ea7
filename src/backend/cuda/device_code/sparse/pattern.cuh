// Sparse patterns in device memory, and loops over their rows and entries that the blocks of a grid column share.
#pragma once
#include "common.cuh"
#include "sparse.h"
#include "sparse_operations.h"

constexpr unsigned ABSENT = ~0u;

// The first place from `at` to `end` whose integer is at least `wanted`, in a list that rises.
INLINE unsigned lower_bound(const unsigned* list, unsigned at, unsigned end, unsigned wanted) {
    while (at < end) {
        const unsigned middle = at + (end - at) / 2;
        if (list[middle] < wanted) at = middle + 1; else end = middle;
    }
    return at;
}

// As `lower_bound`, in steps that grow and then shrink, for a place that is likely to be near.
INLINE unsigned seek(const unsigned* list, unsigned at, unsigned end, unsigned wanted) {
    unsigned step = 1;
    for (; step <= end - at && list[at + step - 1] < wanted; step *= 2) at += step;
    return lower_bound(list, at, step <= end - at ? at + step - 1 : end, wanted);
}

struct Pattern {
    const unsigned* offsets;
    const unsigned* columns;
    unsigned rows;

    INLINE Pattern(const void* pattern, unsigned rows)
        : offsets(static_cast<const unsigned*>(pattern)), columns(offsets + rows + 1), rows(rows) {}

    INLINE unsigned begin(unsigned row) const { return offsets[row]; }
    INLINE unsigned end(unsigned row) const { return offsets[row + 1]; }
    INLINE unsigned entries() const { return offsets[rows]; }

    // The index of the entry in this place, or ABSENT.
    INLINE unsigned find(unsigned row, unsigned column) const {
        const unsigned last = end(row), at = lower_bound(columns, begin(row), last, column);
        return at < last && columns[at] == column ? at : ABSENT;
    }

    // Calls `visit(row, entry)` for each entry. Neighbouring threads take neighbouring ones, however long the rows are.
    template <class Visit>
    INLINE void each_entry(Visit&& visit) const {
        const size_t count = entries(), warp = (size_t(blockIdx.y) * THREADS + threadIdx.x) / 32;
        for (size_t first = warp * 32 * ENTRY_RUN + threadIdx.x % 32; first < count; first += size_t(gridDim.y) * THREADS * ENTRY_RUN) {
            unsigned next = lower_bound(offsets, 1, rows, first + 1);
            _Pragma("unroll 1") for (unsigned entry = first; entry < min(count, first + 32 * ENTRY_RUN); entry += 32) {
                next = seek(offsets, next, rows, entry + 1);
                visit(next - 1, entry);
            }
        }
    }
};

// Calls `visit(index)` for each index below `count`.
template <class Visit>
INLINE void each_index(unsigned count, Visit&& visit) {
    for (size_t i = size_t(blockIdx.y) * THREADS + threadIdx.x; i < count; i += size_t(gridDim.y) * THREADS) visit(unsigned(i));
}

// The lanes of this thread's group, which has 2^bits neighbours.
INLINE unsigned group_mask(int bits) { return ~0u >> (32 - (1 << bits)) << (threadIdx.x % 32 >> bits << bits); }

// The binary logarithm of the lanes that share a row of the mean length.
INLINE int lane_bits(unsigned rows, unsigned entries, unsigned per_lane) {
    int bits = 0;
    while (bits < 5 && entries > ((unsigned long long)rows * per_lane << bits)) ++bits;
    return bits;
}

INLINE double modulus(T x) { return IS_COMPLEX ? hypot(double(real(x)), double(imag(x))) : fabs(double(real(x))); }
