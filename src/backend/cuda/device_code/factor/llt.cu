// Cholesky factorisation of matrices of order up to SIZE, wholly in registers.
//
// llt.cuh describes the item. With FUSED, a solve may follow, as system.cuh describes.
#include "fused.cuh"
#include "llt.cuh"

struct Notes {
    Diagonals diagonals;
    NoiseTerm terms[SIZE];
};

KERNEL run(LAUNCH) {
    auto& [diagonals, terms] = borrow<Notes>();
    if (threadIdx.x == 0) worst_of_block = SOUND, lost_of_block = 0;
    const Item& item = block_item(launch);

    Tile tile;
    load<true>(tile, item, 0, 0, item.m);
    publish_diagonal(tile, diagonals.elements);
    factor(tile, item.m);
    store<true>(tile, item, 0, 0, item.m);
    publish_diagonal(tile, diagonals.roots);
    __syncthreads();

    screen_tile(diagonals, item, 0, item.m);
    __syncthreads();
#if FUSED
    solve<Method::Cholesky>(item, after_factorisation());
#endif
    conclude<THREADS, true>(item, terms);
}
