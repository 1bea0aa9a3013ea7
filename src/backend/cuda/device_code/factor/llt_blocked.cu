// Cholesky factorisation of matrices of order up to LIMIT, one register tile at a time.
//
// llt.cuh describes the item. The method is left-looking: a tile is loaded, updated by all the
// finished columns to its left, finished and stored, so that L is written only once. Finished
// columns come back through shared memory in slabs of ACROSS, each fetched while the one before is
// in use. The first column of tiles is the narrow one: it has nothing to its left, and few steps, so
// the time grows smoothly with the order.
#include "llt.cuh"

using Slab = T[ACROSS][SIZE];

union Room {
    // The finished columns beside this tile's rows, and beside the diagonal tile above it.
    struct {
        Slab own, pivots;
    } rows;
    // The terms of the noise, once L is finished.
    NoiseTerm terms[LIMIT];
};

__shared__ Room room;
// The diagonals of the latest diagonal tile.
__shared__ Diagonals diagonals;

// One thread's share of a slab, on its way to shared memory.
struct Share {
    T values[ROWS];

    // Reads the slab of L at (`top`, `left`), with zeros on and above the diagonal, in the rows from
    // `bottom` on, and in the columns from `end` on.
    INLINE void fetch(const Item& item, int top, int left, int bottom, int end) {
        const int j = left + column(0);
        const Cursor source(item, 0, top + row(0), j);
        UNROLL for (int a = 0; a < ROWS; ++a) {
            const int i = top + row(a);
            values[a] = j < i && i < bottom && j < end ? source(DOWN * a, 0) : zero();
        }
    }

    INLINE void publish(Slab& slab) const {
        UNROLL for (int a = 0; a < ROWS; ++a) slab[column(0)][row(a)] = values[a];
    }
};

// Subtracts from the tile at (`top`, `left`) what the columns before `left` contribute.
template <bool DIAGONAL>
INLINE void subtract_finished(Tile& tile, const Item& item, int top, int left) {
    Share own, pivots;
    const auto fetch = [&](int first) {
        if (first >= left) return;
        own.fetch(item, top, first, item.m, left);
        if (!DIAGONAL) pivots.fetch(item, left, first, item.m, left);
    };
    fetch(0);
    for (int first = 0; first < left; first += ACROSS) {
        own.publish(room.rows.own);
        if (!DIAGONAL) pivots.publish(room.rows.pivots);
        __syncthreads();
        fetch(first + ACROSS);
        _Pragma("unroll 2") for (int k = 0; k < min(ACROSS, left - first); ++k) {
            subtract_outer<DIAGONAL>(tile, room.rows.own[k], DIAGONAL ? room.rows.own[k] : room.rows.pivots[k], 0);
        }
        __syncthreads();
    }
}

// Multiplies the tile from the right by D⁻ᴴ, where D is L's tile at (`corner`, `corner`).
INLINE void divide_by_diagonal(Tile& tile, const Item& item, int corner, int width) {
    Share pivots;
    const int end = corner + width;
    const auto fetch = [&](int b) { pivots.fetch(item, corner, corner + ACROSS * b, end, end); };
    fetch(0);
    UNROLL for (int b = 0; b < COLUMNS; ++b) {
        if (ACROSS * b >= width) break;
        pivots.publish(room.rows.pivots);
        if (b + 1 < COLUMNS) fetch(b + 1);
        const Real value = real(diagonals.roots[column(b)]);
        const Divisor<Real> root{value, 1 / value};
        _Pragma("unroll 1") for (int k = 0; k < min(ACROSS, width - ACROSS * b); ++k) {
            if (column(0) == k) {
                UNROLL for (int a = 0; a < ROWS; ++a) {
                    room.rows.own[k][row(a)] = tile[a][b] = root.divide(tile[a][b]);
                }
            }
            __syncthreads();
            subtract_outer<false>(tile, room.rows.own[k], room.rows.pivots[k], b);
        }
        __syncthreads();
    }
}

KERNEL run(LAUNCH) {
    if (threadIdx.x == 0) worst_of_block = SOUND, lost_of_block = 0;
    const Item& item = block_item(launch);
    const int m = item.m;

    for (int left = 0, width = (m - 1) % SIZE + 1; left < m; left += width, width = SIZE) {
        Tile tile;
        load<true>(tile, item, left, left, width);
        publish_diagonal(tile, diagonals.elements);
        subtract_finished<true>(tile, item, left, left);
        factor(tile, width);
        store<true>(tile, item, left, left, width);
        publish_diagonal(tile, diagonals.roots);
        __syncthreads();
        screen_tile(diagonals, item, left, width);

        for (int top = left + width; top < m; top += SIZE) {
            load<false>(tile, item, top, left, width);
            subtract_finished<false>(tile, item, top, left);
            divide_by_diagonal(tile, item, left, width);
            store<false>(tile, item, top, left, width);
        }
        __syncthreads();
    }
    conclude<THREADS, true>(item, room.terms);
}
