// Puts a matrix where the vendor's LU is to factor it, with its extreme columns scaled.
//
// The vendor may multiply by a pivot's inverse, which is out of range for an extreme pivot. A power of
// two on a column changes neither the pivoting nor L, and review.cu takes it off U again.
//
// p[0] is the m×m output and p[1] the source, which may be the same. p[2] gets each column's scale.
// The report notes if anything is not finite. The warps of a grid column share an item's columns.
#include "power.cuh"
#include "substitution.cuh"

constexpr int WARPS = THREADS / WARP;

// The scale for a column with these extremes, its zeros apart.
INLINE Real scale_for(Real smallest, Real largest) {
    constexpr int TOP = IS_DOUBLE ? 1024 : 128;
    if (exponent_of(largest) > TOP - 8) return 0x1p-8;
    if (exponent_of(smallest) > 64 - TOP) return 1;
    // It stays well below the top, to leave the elements room to grow.
    return Power::normal(max(0, min(IS_DOUBLE ? 128 : 64, TOP - 32 - exponent_of(largest))));
}

extern "C" __global__ void __launch_bounds__(THREADS) run(LAUNCH) {
    const Item& item = block_item(launch);
    const int m = item.m, lane = threadIdx.x % WARP;
    bool finite = true;
    for (int j = blockIdx.y * WARPS + warp_index(); j < m; j += gridDim.y * WARPS) {
        const T* const from = operand(item, 1) + (long long)j * item.ld[1];
        T* const to = operand(item, 0) + (long long)j * item.ld[0];
        Real smallest = 1, largest = 0;
        constexpr int DEPTH = 4;
        for (int first = lane; first < m; first += DEPTH * WARP) {
            T values[DEPTH];
            UNROLL for (int d = 0; d < DEPTH; ++d) values[d] = first + d * WARP < m ? from[first + d * WARP] : zero();
            UNROLL for (int d = 0; d < DEPTH; ++d) {
                const Real size = larger_part(values[d]);
                finite &= is_finite(values[d]);
                largest = fmax(largest, size), smallest = size > 0 ? fmin(smallest, size) : smallest;
                if (to != from && first + d * WARP < m) to[first + d * WARP] = values[d];
            }
        }
        smallest = all_reduce<WARP>(smallest, Least{}), largest = all_reduce<WARP>(largest, Greatest{});
        const Real scale = is_finite(largest) ? scale_for(smallest, largest) : 1;
        if (lane == 0) operand(item, 2)[j] = make(scale, 0);
        if (scale == 1) continue;
        for (int i = lane; i < m; i += WARP) to[i] = to[i] * scale;
    }
    if (__syncthreads_or(!finite) && threadIdx.x == 0) item.report->not_finite = 1;
}
