// LU factorisation with partial pivoting of matrices of order up to SIZE, wholly in registers.
//
// Item: p[0] receives L and U, packed; p[1] is A, and may be p[0]; p[2] receives m + 1 ints: row i
// of P A is row p[2][i] of A, and the last is P's parity, or NO_SIGN. noise.cuh has that and the
// flag LENIENT. With FUSED, a solve may follow, as system.cuh describes.
//
// Rows never move between threads. Each carries the position that the swaps so far would have given
// it, and is stored there at the end. Every step swaps two positions whatever the values are, so P
// is a permutation even after a failure.
//
// The probe of U's growth is eliminated like one more row. Of the threads that hold column b, the b-th
// keeps what is left of that row there.
#include "fused.cuh"
#include "pivots.cuh"

static_assert(SIZE <= 1 << ROW_BITS, "a row fits its field");
static_assert(THREADS > WARP || SIZE <= WARP, "one warp substitutes only one panel");
static_assert(COLUMNS <= DOWN, "a thread for each column of the probe");

// What the threads that hold a column tell the others.
struct Step {
    T multipliers[SIZE];
    // The probe's multiplier.
    T weight;
    unsigned pivot;
};

struct Notes {
    // The latest pivot's row, in the columns that each run of DOWN threads holds.
    __align__(16) T upper[ACROSS][COLUMNS];
    // Each column's pivot.
    T pivots[SIZE];
    NoiseTerm terms[SIZE];
};

// Whether `column(b) < j`. After the load, columns are counted from the thread's first: otherwise the
// compiler keeps each one's index, and runs out of registers.
INLINE bool is_before(int b, int j) { return ACROSS * b < j - column(0); }

// Chooses the pivot of column k, in register column b, and turns the rows after it into
// multipliers. The whole warp that holds the column must call it.
INLINE void choose_pivot(Tile& tile, const int (&position)[ROWS], T rest, int b, int k, Step& step) {
    const bool holds = column(0) == k - ACROSS * b;
    Key best = 0;
    unsigned name = NONE;
    T value = zero();
    UNROLL for (int a = 0; a < ROWS; ++a) {
        const Key key = key_of(tile[a][b]);
        const unsigned candidate = name_of(position[a], row(a));
        if (holds & (position[a] >= k) & precedes(key, candidate, best, name)) {
            best = key;
            name = candidate;
            value = tile[a][b];
        }
    }
    name = warp_best(best, name);
    const T pivot = broadcast(value, row_of(name), DOWN);
    if (!holds) return;

    const ScaledDivisor divisor = divisor_of(pivot);
    UNROLL for (int a = 0; a < ROWS; ++a) {
        const bool below = position[a] >= k && row(a) != row_of(name);
        const T multiplier = divisor.divide(tile[a][b]);
        step.multipliers[row(a)] = below ? multiplier : zero();
        if (below) tile[a][b] = multiplier;
    }
    if (row(0) == b) step.pivot = name, step.weight = probe_side(k) + divisor.divide(rest);
}

// Subtracts multiples of the pivot's row from the columns after k, which is in register column
// `first`. A thread needs that row only in its own columns, so it comes from within the warp.
INLINE void eliminate(Tile& tile, T& rest, int first, int k, const Step& step) {
    T* const upper = borrow<Notes>().upper[column(0)];
    UNROLL for (int a = 0; a < ROWS; ++a) {
        if (row(a) != row_of(step.pivot)) continue;
        UNROLL for (int b = 0; b < COLUMNS; ++b) {
            if (b >= first) upper[b] = b == first && column(0) <= k - ACROSS * b ? zero() : tile[a][b];
        }
    }
    T multipliers[ROWS];
    UNROLL for (int a = 0; a < ROWS; ++a) multipliers[a] = step.multipliers[row(a)];
    __syncwarp();
    UNROLL for (int b = 0; b < COLUMNS; ++b) {
        if (b < first) continue;
        const T u = upper[b];
        UNROLL for (int a = 0; a < ROWS; ++a) tile[a][b] = minus_product(tile[a][b], multipliers[a], u);
    }
    if (row(0) >= first && row(0) < COLUMNS) rest = minus_product(rest, step.weight, upper[row(0)]);
}

KERNEL run(LAUNCH) {
    // Two buffers, so that a step can be written while the one before is still being read.
    __shared__ Step steps[2];
    if (threadIdx.x == 0) worst_of_block = SOUND;
    const Item& item = block_item(launch);
    const int m = item.m, warp = warp_index();

    Tile tile;
    // Negative for rows past the end, which are then never candidates.
    int position[ROWS];
    const Cursor input(item, 1, row(0), column(0));
    UNROLL for (int a = 0; a < ROWS; ++a) {
        position[a] = row(a) < m ? row(a) : -1;
        UNROLL for (int b = 0; b < COLUMNS; ++b) {
            tile[a][b] = row(a) < m && column(b) < m ? input(DOWN * a, ACROSS * b) : zero();
        }
    }

    bool parity = false;
    T rest = zero();
    UNROLL for (int b = 0; b < COLUMNS; ++b) {
        const int end = min(ACROSS * (b + 1), m);
        _Pragma("unroll 1") for (int k = ACROSS * b; k < end; ++k) {
            Step& step = steps[k & 1];
            if (THREADS == WARP || warp == (k - ACROSS * b) / (WARP / DOWN)) {
                choose_pivot(tile, position, rest, b, k, step);
            }
            __syncthreads();
            const int swapped = step.pivot >> ROW_BITS;
            parity ^= swapped != k;
            UNROLL for (int a = 0; a < ROWS; ++a) {
                position[a] = position[a] == swapped ? k : position[a] == k ? swapped : position[a];
            }
            eliminate(tile, rest, b, k, step);
        }
    }

    // Read again, so that no register holds it meanwhile.
    const int order = item.m;
    int* permutation = operand<int>(item, 2);
    auto& [upper, pivots, terms] = borrow<Notes>();
    UNROLL for (int a = 0; a < ROWS; ++a) {
        if (position[a] < 0) continue;
        const Cursor output(item, 0, position[a], column(0));
        UNROLL for (int b = 0; b < COLUMNS; ++b) {
            if (is_before(b, order)) output(0, ACROSS * b) = tile[a][b];
            if (ACROSS * b == position[a] - column(0)) pivots[position[a]] = tile[a][b];
        }
        if (column(0) == 0) permutation[position[a]] = row(a);
    }
    if (threadIdx.x == 0) permutation[order] = parity;
    __syncthreads();

    bool suspected = row(0) < COLUMNS && is_before(row(0), order) && may_grow(rest, pivots[column(row(0))]);
    UNROLL for (int b = 0; b < COLUMNS; ++b) {
        const T pivot = (pivots + column(0))[ACROSS * b];
        UNROLL for (int a = 0; a < ROWS; ++a) {
            const bool in_u = is_before(b, order) & (position[a] >= 0) & !is_before(b, position[a]);
            suspected |= in_u & is_suspect_by(tile[a][b], pivot);
        }
    }
    screen_lu<THREADS>(item, pivots, suspected);
#if FUSED
    solve<Method::Lu>(item, after_factorisation());
#endif
    conclude<THREADS, false>(item, terms);
}
