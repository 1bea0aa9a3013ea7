// A chain's sparse products, in which each thread ends with the sums of its own rows.
//
// The matrix is so sparse that `sparse_product.cu` gives a row one lane, and the order of each sum
// is that kernel's. THREADS is the size of its blocks, and not of ours.
#pragma once
#include "rows.cuh"

// The sum of a row that is too long for one lane. The whole warp calls it, and stands in for each
// warp that would share the row.
__device__ __noinline__ T long_row(Operands a, unsigned begin, unsigned end) {
    const unsigned lane = threadIdx.x % 32, warps = end - begin > WARP_ROW ? WARPS : 1;
    T own = zero();
    _Pragma("unroll 1") for (unsigned warp = 0; warp < warps; ++warp) {
        const T sum = sum_lanes(long_share(a, begin, end, 32 * warp + lane, 32 * warps), 32);
        if (lane == warp) own = sum;
    }
    return sum_lanes(own, 32);
}

// Adds to `sums` those of the rows from `first` on, `stride` apart. The whole warp calls it.
template <int COUNT>
INLINE void sum_rows(const Operands& a, int rows, int first, int stride, T (&sums)[COUNT]) {
    constexpr int ENTRIES = sizeof(T) > 8 ? 2 : 4;
    unsigned begin[COUNT], length[COUNT], short_length[COUNT], most = 0;
    bool has_long = false;
    UNROLL for (int r = 0; r < COUNT; ++r) {
        begin[r] = a.offset(min(first + r * stride, rows));
        length[r] = a.offset(min(first + r * stride + 1, rows)) - begin[r];
        short_length[r] = length[r] > LANE_ROW ? 0 : length[r];
        has_long |= length[r] > LANE_ROW;
        most = max(most, short_length[r]);
    }
    _Pragma("unroll 1") for (unsigned done = 0; done < most; done += ENTRIES) {
        // Beyond a row's end the matrix's first entry is read: that needs no branch.
        T terms[COUNT][ENTRIES];
        UNROLL for (int r = 0; r < COUNT; ++r) {
            UNROLL for (int k = 0; k < ENTRIES; ++k) {
                const unsigned entry = done + k < short_length[r] ? begin[r] + done + k : 0;
                terms[r][k] = a.term(a.values[entry], a.column(entry));
            }
        }
        UNROLL for (int r = 0; r < COUNT; ++r) {
            UNROLL for (int k = 0; k < ENTRIES; ++k) sums[r] += done + k < short_length[r] ? terms[r][k] : zero();
        }
    }
    if (!__any_sync(~0u, has_long)) return;
    UNROLL for (int r = 0; r < COUNT; ++r) {
        for (unsigned left = __ballot_sync(~0u, length[r] > LANE_ROW); left; left &= left - 1) {
            const int owner = __ffs(left) - 1;
            const unsigned from = __shfl_sync(~0u, begin[r], owner);
            const T sum = long_row(a, from, from + __shfl_sync(~0u, length[r], owner));
            if (threadIdx.x % 32 == owner) sums[r] = sum;
        }
    }
}
