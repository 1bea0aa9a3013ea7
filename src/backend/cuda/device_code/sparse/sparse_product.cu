// y = α·A·x + β·y for a CSR matrix A with k entries.
//
// p[0] is the m×n matrix y, and p[1] is x, of any form. p[2] is the pattern, p[3] the values, which
// may be conjugated, and p[4] α's factor, if it has one.
#include "rows.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, 1024 / THREADS) run(LAUNCH) {
    const Item& item = block_item(launch);
    const T alpha = coefficient(item, 0, 4), beta = constant(item, 1);
    const int bits = lane_bits(item.m, item.k, PER_LANE);
    // Blocks beyond those that one column can use take other columns.
    const unsigned parts = min(gridDim.y, unsigned(item.m - 1) / (THREADS >> bits) + 1);
    const unsigned column_groups = gridDim.y / parts, column_group = blockIdx.y / parts;
    if (column_group >= column_groups) return;
    const Deal deal{unsigned(item.m), bits, blockIdx.y % parts, parts};

    for (unsigned j = column_group; j < item.n; j += column_groups) {
        T* const y = global<T>(item.p[0]) + (long long)j * item.ld[0];
        if (is_zero(alpha)) {
            for (unsigned i = deal.part * THREADS + threadIdx.x; i < item.m; i += parts * THREADS)
                y[i] = is_zero(beta) ? zero() : scale(beta, y[i]);
            continue;
        }
        multiply(Operands(item, j), deal, [&](unsigned i, T sum) { y[i] = accumulate(alpha, sum, beta, y + i); });
    }
}
