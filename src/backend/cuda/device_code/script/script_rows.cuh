// The rows of a script's sparse products.
#pragma once
#include "rows.cuh"

INLINE unsigned least_in_warp(unsigned own) {
#if __CUDA_ARCH__ >= 800
    return __reduce_min_sync(~0u, own);
#else
    UNROLL for (int distance = 1; distance < 32; distance *= 2) own = min(own, __shfl_xor_sync(~0u, own, distance));
    return own;
#endif
}

// A `Matrix` that is multiplied by x.
struct Times : Csr {
    const T* x;

    INLINE T share(unsigned begin, unsigned end, unsigned place, unsigned lanes) const;
};

// The entries from `begin` to `end`.
struct Range {
    unsigned begin, end;
};

// Up to DEPTH entries of a row, which are `lanes` apart. Unlike `Csr::share` it loads nothing past the row's end, since
// multigrid has many short rows. Each step's loads can be in flight while other work is done.
struct Terms {
    unsigned columns[DEPTH];
    T values[DEPTH], elements[DEPTH];

    INLINE void load_columns(const Csr& a, unsigned first, unsigned end, unsigned lanes) {
        UNROLL for (int d = 0; d < DEPTH; ++d) columns[d] = first + d * lanes < end ? a.column(first + d * lanes) : 0;
    }

    INLINE void load_factors(const Times& a, unsigned first, unsigned end, unsigned lanes) {
        UNROLL for (int d = 0; d < DEPTH; ++d) elements[d] = first + d * lanes < end ? a.x[columns[d]] : zero();
        UNROLL for (int d = 0; d < DEPTH; ++d) values[d] = first + d * lanes < end ? a.values[first + d * lanes] : zero();
    }

    INLINE T added_to(T sum) const {
        UNROLL for (int d = 0; d < DEPTH; ++d) sum += values[d] * elements[d];
        return sum;
    }
};

INLINE T Times::share(unsigned begin, unsigned end, unsigned place, unsigned lanes) const {
    T sum = zero();
    _Pragma("unroll 1") for (unsigned first = begin + place; first < end; first += DEPTH * lanes) {
        Terms terms;
        terms.load_columns(*this, first, end, lanes), terms.load_factors(*this, first, end, lanes);
        sum = terms.added_to(sum);
    }
    return sum;
}

// Gives each thread the sum of the row that it names, if any. Its warp shares that, or above WARP_ROW entries the
// whole block, which must then call this `together`. It is out of line, since a script has many products, and each
// would be compiled again.
__device__ __noinline__ T long_rows(Times a, unsigned begin, unsigned end, bool together) {
    __shared__ unsigned firsts[WARPS], last;
    __shared__ T sums[WARPS];
    const unsigned lane = threadIdx.x % 32;
    T own = zero();
    for (unsigned left = __ballot_sync(~0u, begin < end && end - begin <= WARP_ROW); left; left &= left - 1) {
        const int owner = __ffs(left) - 1;
        const T sum = sum_lanes(a.share(__shfl_sync(~0u, begin, owner), __shfl_sync(~0u, end, owner), lane, 32), 32);
        if (lane == owner) own = sum, begin = end;
    }
    while (together && __syncthreads_or(begin < end)) {
        const unsigned least = least_in_warp(begin < end ? begin : ~0u);
        if (lane == 0) firsts[threadIdx.x / 32] = least;
        __syncthreads();
        const unsigned first = least_in_warp(firsts[lane % WARPS]);
        const bool is_own = begin < end && begin == first;
        if (is_own) last = end;
        __syncthreads();
        const T share = sum_lanes(long_share(a, first, last, threadIdx.x, THREADS), 32);
        if (lane == 0) sums[threadIdx.x / 32] = share;
        __syncthreads();
        const T sum = sum_lanes(lane < WARPS ? sums[lane] : zero(), 32);
        if (is_own) own = sum, begin = end;
    }
    return own;
}
