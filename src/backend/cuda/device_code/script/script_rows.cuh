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

    INLINE T share(unsigned begin, unsigned end, unsigned place, unsigned lanes) const {
        return Csr::share(begin, end, place, lanes, [&](T value, unsigned j) { return value * x[j]; });
    }
};

// The rare cases are out of line, since a script has many products, and each would be compiled again.
__device__ __noinline__ T warp_row(Times a, unsigned begin, unsigned end) {
    return sum_lanes(a.share(begin, end, threadIdx.x % 32, 32), 32);
}

// Gives the first of each group of so many lanes the sum of its row, from `begin` to `end`. The whole warp calls it,
// and takes the rows that are long for their lanes.
INLINE T short_rows(const Times& a, unsigned begin, unsigned end, unsigned place, unsigned lanes) {
    const bool is_long = end - begin > LANE_ROW * lanes;
    T sum = sum_lanes(a.share(begin, is_long ? begin : end, place, lanes), lanes);
    for (unsigned left = __ballot_sync(~0u, is_long && place == 0); left; left &= left - 1) {
        const int owner = __ffs(left) - 1;
        const T whole = warp_row(a, __shfl_sync(~0u, begin, owner), __shfl_sync(~0u, end, owner));
        if (threadIdx.x % 32 == owner) sum = whole;
    }
    return sum;
}

// The same for rows that the whole block shares, one after the other. Each thread names its own, or none.
__device__ __noinline__ T long_rows(Times a, unsigned begin, unsigned end) {
    __shared__ unsigned firsts[WARPS], last;
    __shared__ T sums[WARPS];
    const unsigned lane = threadIdx.x % 32;
    T own = zero();
    while (__syncthreads_or(begin < end)) {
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
