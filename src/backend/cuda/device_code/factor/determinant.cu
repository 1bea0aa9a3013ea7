// A determinant from a factor's diagonal, by one warp.
//
// p[0] gets the value, and so does the report. p[1] is the m×m factor; m may be 0. It is an LU factor
// if p[2] is its permutation, and otherwise a Cholesky factor. With flags 1, which the second always
// has, the value is the real logarithm of the modulus.
#include "determinant.cuh"

extern "C" __global__ void __launch_bounds__(THREADS) run(LAUNCH) {
    const Item& item = block_item(launch);
    const T* const factor = static_cast<const T*>(item.p[1]);
    LongProduct product = {1, 0, 0};
    for (long long k = threadIdx.x; k < item.m; k += 32) {
        product = product.times(LongProduct::of(factor[k * (item.ld[1] + 1LL)]));
    }
    for (int distance = 16; distance > 0; distance /= 2) {
        product = product.times({__shfl_xor_sync(~0u, product.re, distance),
                                 __shfl_xor_sync(~0u, product.im, distance),
                                 __shfl_xor_sync(~0u, product.exponent, distance)});
    }
    if (threadIdx.x != 0) return;
    const int parity = item.m > 0 && item.p[2] ? static_cast<const int*>(item.p[2])[item.m] : 0;
    const T value = product.finish(item.p[2] != nullptr, parity, item.flags);
    item.flags ? publish(item, real(value)) : publish(item, value);
}
