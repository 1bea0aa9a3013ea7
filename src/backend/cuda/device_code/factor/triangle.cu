// Copies one triangle of a self-adjoint matrix to the lower triangle of another, for the vendor's
// Cholesky factorisation, and makes the diagonal real.
//
// p[0] is the m×m output and p[1] the source, which may be the same. With `flags & 1` the source's
// upper triangle is read, otherwise its lower. p[2] gets the diagonal as it was, for review.cu. The
// blocks of a grid column share an item's tiles.
#include "common.cuh"

constexpr int SIDE = 32, ACROSS = THREADS / SIDE;

extern "C" __global__ void __launch_bounds__(THREADS) run(LAUNCH) {
    // Padded, so that reading it by rows meets no bank conflicts either.
    __shared__ T tile[SIDE][SIDE + 1];
    const Item& item = block_item(launch);
    T* const out = static_cast<T*>(item.p[0]);
    const T* const source = static_cast<const T*>(item.p[1]);
    const long long out_ld = item.ld[0], source_ld = item.ld[1];
    const bool upper = item.flags & 1;
    const unsigned m = item.m, tiles = (m + SIDE - 1) / SIDE, i = threadIdx.x % SIDE;

    // A column of tiles from the left and one from the right hold `tiles + 1` together. Counting
    // them in such pairs gives every block an equal share.
    for (unsigned turn = blockIdx.y; turn < (tiles + 1) * ((tiles + 1) / 2); turn += gridDim.y) {
        const unsigned pair = turn / (tiles + 1), place = turn % (tiles + 1), twin = tiles - 1 - pair;
        const bool second = place > twin;
        if (second && twin == pair) continue;
        const unsigned top = SIDE * (second ? place - 1 : pair + place), left = SIDE * (second ? twin : pair);

        T values[SIDE / ACROSS];
        UNROLL for (int b = 0; b < SIDE / ACROSS; ++b) {
            const unsigned j = threadIdx.x / SIDE + ACROSS * b;
            const unsigned row = (upper ? left : top) + i, column = (upper ? top : left) + j;
            const bool inside = upper ? row <= column && column < m : column <= row && row < m;
            values[b] = inside ? source[row + column * source_ld] : zero();
        }
        if (upper) {
            UNROLL for (int b = 0; b < SIDE / ACROSS; ++b) tile[threadIdx.x / SIDE + ACROSS * b][i] = values[b];
            __syncthreads();
            UNROLL for (int b = 0; b < SIDE / ACROSS; ++b) values[b] = conj(tile[i][threadIdx.x / SIDE + ACROSS * b]);
            __syncthreads();
        }
        UNROLL for (int b = 0; b < SIDE / ACROSS; ++b) {
            const unsigned row = top + i, column = left + threadIdx.x / SIDE + ACROSS * b;
            if (column <= row && row < m) {
                out[row + column * out_ld] = row == column ? make(real(values[b]), 0) : values[b];
                if (row == column) static_cast<T*>(item.p[2])[row] = values[b];
            }
        }
    }
}
