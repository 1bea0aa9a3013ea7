// Cholesky factorisation of matrices of order up to SIZE, wholly in registers.
//
// llt.cuh describes the item. With FUSED, a solve may follow, as system.cuh describes.
#include "llt.cuh"
#if FUSED
#include "solve.cuh"
#endif

KERNEL run(LAUNCH) {
    __shared__ int first_bad;
    if (threadIdx.x == 0) first_bad = SIZE;
    const Item& item = block_item(launch);

    Tile tile;
    load<true>(tile, item, 0, 0, item.m);
    factor(tile, item.m);
    store<true>(tile, item, 0, 0, item.m);

    visit_diagonal(tile, [](int k, Real root) {
        if (isnan(root)) atomicMin(&first_bad, k);
    });
    __syncthreads();
    if (threadIdx.x == 0 && first_bad < item.m) fail(item, NOT_POSITIVE, first_bad);
#if FUSED
    solve<CHOLESKY>(item, after_factorisation());
#endif
}
