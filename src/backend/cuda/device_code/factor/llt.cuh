// The steps of a Cholesky factorisation on one register tile.
//
// Item: p[0] receives L in its lower triangle; p[1] is A, and may be p[0]. With `flags & 1` only
// A's upper triangle is read, otherwise only its lower. Nothing above L's diagonal is written,
// which is what makes reading the upper triangle in place safe. noise.cuh has the flag LENIENT.
//
// `DIAGONAL` marks a tile on the diagonal. Its registers that lie wholly above the diagonal are
// never touched, and so cost nothing. A tile uses `width` of its columns, and one on the diagonal
// as many of its rows. The rest hold zeros. A tile below the diagonal has all its rows in the matrix.
#pragma once
#include "pivots.cuh"
#include "tile.cuh"

static_assert(DOWN % ACROSS == 0, "the pivots of one register column lie in one register row");

template <bool DIAGONAL>
INLINE constexpr bool is_held(int a, int b) {
    return !DIAGONAL || DOWN * (a + 1) > ACROSS * b;
}

// Whether the element is in use, and in the lower triangle of the matrix.
template <bool DIAGONAL>
INLINE bool is_inside(int a, int b, int width) {
    if (!DIAGONAL) return column(b) < width;
    return row(a) < width && (DOWN * a >= ACROSS * (b + 1) || column(b) <= row(a));
}

// Loads the tile of A whose first element is at (`top`, `left`).
template <bool DIAGONAL>
INLINE void load(Tile& tile, const Item& item, int top, int left, int width) {
    const bool upper = item.flags & 1;
    const int i = top + row(0), j = left + column(0);
    const Cursor input(item, 1, upper ? j : i, upper ? i : j);
    const int down = upper ? input.ld : 1, across = upper ? 1 : input.ld;
    UNROLL for (int b = 0; b < COLUMNS; ++b) {
        const Cursor source(input.origin, across, 0, ACROSS * b);
        UNROLL for (int a = 0; a < ROWS; ++a) {
            if (!is_held<DIAGONAL>(a, b)) continue;
            const T* element = source.origin + (long long)down * (DOWN * a);
            const T x = is_inside<DIAGONAL>(a, b, width) ? *element : zero();
            tile[a][b] = upper ? conj(x) : x;
        }
    }
}

// Stores the tile of L whose first element is at (`top`, `left`).
template <bool DIAGONAL>
INLINE void store(const Tile& tile, const Item& item, int top, int left, int width) {
    const Cursor output(item, 0, top + row(0), left + column(0));
    UNROLL for (int b = 0; b < COLUMNS; ++b) {
        UNROLL for (int a = 0; a < ROWS; ++a) {
            if (is_held<DIAGONAL>(a, b) && is_inside<DIAGONAL>(a, b, width)) {
                output(DOWN * a, ACROSS * b) = tile[a][b];
            }
        }
    }
}

// Subtracts x yᴴ from the register columns from `first` on.
template <bool DIAGONAL>
INLINE void subtract_outer(Tile& tile, const T* x, const T* y, int first) {
    T mine[ROWS];
    UNROLL for (int a = 0; a < ROWS; ++a) {
        if (is_held<DIAGONAL>(a, first)) mine[a] = x[row(a)];
    }
    UNROLL for (int b = 0; b < COLUMNS; ++b) {
        if (b < first) continue;
        const T factor = conj(y[column(b)]);
        UNROLL for (int a = 0; a < ROWS; ++a) {
            if (is_held<DIAGONAL>(a, b)) tile[a][b] = minus_product(tile[a][b], mine[a], factor);
        }
    }
}

// Factors a diagonal tile, of which `size` rows are in use, with one barrier for each column.
// A bad pivot stops nothing: it leaves NaN on the diagonal, there and in all later columns.
INLINE void factor(Tile& tile, int size) {
    // Two buffers, so that a column can be written while the one before is still being read.
    __shared__ T finished[2][SIZE];
    UNROLL for (int b = 0; b < COLUMNS; ++b) {
        const int top = ACROSS * b / DOWN, end = min(ACROSS * (b + 1), size);
        _Pragma("unroll 1") for (int k = ACROSS * b; k < end; ++k) {
            T* current = finished[k & 1];
            const Real pivot = __shfl_sync(ALL_LANES, real(tile[top][b]), k, DOWN);
            if (column(b) == k) {
                const Divisor<Real> root = square_root(pivot);
                UNROLL for (int a = 0; a < ROWS; ++a) {
                    if (a < top) continue;
                    tile[a][b] = root.divide(tile[a][b]);
                    // Zeros down to the diagonal keep the update off the finished columns.
                    current[row(a)] = a > top || row(a) > k ? tile[a][b] : zero();
                }
                if (row(top) == k) tile[top][b] = make(root.value, 0);
            }
            __syncthreads();
            subtract_outer<true>(tile, current, current, b);
        }
    }
}

// Copies the tile's diagonal to shared memory. Rows that are not in use come too, with values that
// mean nothing.
INLINE void publish_diagonal(const Tile& tile, T (&diagonal)[SIZE]) {
    UNROLL for (int b = 0; b < COLUMNS; ++b) {
        if (row(ACROSS * b / DOWN) == column(b)) diagonal[column(b)] = tile[ACROSS * b / DOWN][b];
    }
}

// A tile's diagonal, as A had it and as L has it.
struct Diagonals {
    T elements[SIZE], roots[SIZE];
};

// Screens this thread's pivot of a tile, which has `width` columns from `left` on.
INLINE void screen_tile(const Diagonals& diagonals, const Item& item, int left, int width) {
    static_assert(SIZE <= THREADS, "a thread for each pivot");
    const int k = threadIdx.x;
    if (k >= width) return;
    const Real root = real(diagonals.roots[k]);
    record(screen_cholesky(root, diagonals.elements[k], left + k, item.flags & LENIENT));
    atomicAdd(&lost_of_block, lost_bits(root * root, diagonals.elements[k]));
}
