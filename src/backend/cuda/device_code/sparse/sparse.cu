// The sparse operations that find each element of their m×n output, p[0], on its own.
//
// The operands are in the order of the opcode, and `flags` is one of `SparseElements`. k is the rows of the
// sparse matrix.
#include "pattern.cuh"

INLINE T element(const Item& item, unsigned i, unsigned j) {
    const unsigned entry = Pattern(item.p[1], item.k).find(i, j);
    return entry == ABSENT ? zero() : Input(item, 2)(entry, 0);
}

INLINE T block_element(const Item& item, unsigned k, unsigned i) {
    const unsigned order = item.m, j = i / order * order + k;
    const T value = i < item.k ? element(item, i, j) : zero();
    const bool padding = i == j && (i >= item.k || (order == 1 && is_zero(value)));
    return item.flags == SparseElements::PaddedBlocks && padding ? make(1, 0) : value;
}

extern "C" __global__ void __launch_bounds__(THREADS) run(LAUNCH) {
    const Item& item = block_item(launch);
    const long long count = (long long)item.m * item.n;
    for (long long k = blockIdx.y * THREADS + threadIdx.x; k < count; k += gridDim.y * THREADS) {
        const long long j = item.n == 1 ? 0 : k / item.m, i = k - j * item.m;
        static_cast<T*>(item.p[0])[i + j * item.ld[0]] = item.flags == SparseElements::Dense ? element(item, i, j) : block_element(item, i, j);
    }
}
