// Prefix sums of counts.
#pragma once
#include "pattern.cuh"

using Count = unsigned long long;

// The sum of `own` over the threads before this one. `total` gets that over the block, all of which calls it.
INLINE Count scan_block(Count own, Count& total) {
    __shared__ Count warps[THREADS / 32];
    const unsigned lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    Count sum = own;
    UNROLL for (unsigned distance = 1; distance < 32; distance *= 2) {
        const Count before = __shfl_up_sync(~0u, sum, distance);
        if (lane >= distance) sum += before;
    }
    __syncthreads();
    if (lane == 31) warps[warp] = sum;
    __syncthreads();
    total = 0;
    UNROLL for (unsigned k = 0; k < THREADS / 32; ++k) {
        if (k < warp) sum += warps[k];
        total += warps[k];
    }
    return sum - own;
}

// The counts that fall to this block. The count of each row is stored one place late.
struct Segment {
    size_t begin, end;

    INLINE explicit Segment(unsigned rows) {
        const size_t share = (size_t(rows) + gridDim.y - 1) / gridDim.y;
        begin = 1 + min(size_t(rows), blockIdx.y * share), end = 1 + min(size_t(rows), (blockIdx.y + 1) * share);
    }
};

// Gives `totals` the sum of each block's segment.
INLINE void add_segments(const unsigned* counts, unsigned rows, Count* totals) {
    const Segment segment(rows);
    Count own = 0, total;
    for (size_t i = segment.begin + threadIdx.x; i < segment.end; i += THREADS) own += counts[i];
    scan_block(own, total);
    if (threadIdx.x == 0) totals[blockIdx.y] = total;
}

// Turns the counts into offsets, with the `totals` of as many blocks. Gives the offset at the end of the segment.
INLINE Count scan_segments(unsigned* counts, unsigned rows, const Count* totals) {
    const Segment segment(rows);
    Count own = 0, start, total;
    for (unsigned block = threadIdx.x; block < blockIdx.y; block += THREADS) own += totals[block];
    scan_block(own, start);
    if (blockIdx.y == 0 && threadIdx.x == 0) counts[0] = 0;
    for (size_t first = segment.begin; first < segment.end; first += THREADS, start += total) {
        const size_t i = first + threadIdx.x;
        own = i < segment.end ? counts[i] : 0;
        const Count before = scan_block(own, total);
        if (i < segment.end) counts[i] = start + before + own;
    }
    return start;
}
