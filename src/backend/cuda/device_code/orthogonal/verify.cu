// Checks one equation of a singular value decomposition, column by column.
//
// p[0] is an m×n product. It is A·V if p[2] is U and p[3] the values, and should then be U·Σ. If
// they are absent it is Uᴴ·U or Vᴴ·V, and should be the identity. The integer p[1] is set to one if
// a column is off by more than the first constant, times the largest value, or if the values are
// out of order. The elements are of moderate size. The blocks of a grid column share an item.
#include "power.cuh"

extern "C" __global__ void __launch_bounds__(THREADS) run(LAUNCH) {
    __shared__ Real sums[32];
    const Item& item = block_item(launch);
    const Input product(item, 0), u(item, 2);
    const Real* const values = static_cast<const Real*>(item.p[3]);
    const Real bound = Real(item.constants[0][0]) * (values ? values[0] : 1);
    for (int j = blockIdx.y; j < item.n; j += gridDim.y) {
        Real sum = 0;
        for (unsigned i = threadIdx.x; i < item.m; i += blockDim.x)
            sum += square(product(i, j) - (values ? u(i, j) * values[j] : make(i == j, 0)));
        for (int lanes = 16; lanes > 0; lanes /= 2) sum += __shfl_xor_sync(~0u, sum, lanes);
        if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = sum;
        __syncthreads();
        if (threadIdx.x == 0) {
            for (int warp = 1; warp < 32; ++warp) sum += sums[warp];
            const bool ordered = !values || values[j] >= (j + 1 < item.n ? values[j + 1] : 0);
            if (!(ordered && sum <= bound * bound)) *static_cast<int*>(item.p[1]) = 1;
        }
        __syncthreads();
    }
}
