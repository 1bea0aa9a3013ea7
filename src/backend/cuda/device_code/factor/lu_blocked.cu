// LU factorisation with partial pivoting of matrices of order up to ROWS * THREADS, a panel of WIDTH
// columns at a time. lu.cu describes the item, and how rows carry their positions.
//
// A thread holds ROWS whole rows of the panel. The method is left-looking: the panel is loaded,
// updated by each finished panel in turn, and factored. Until the end, a row of the factor is stored
// where it stood in A. Once a row has been a pivot, its registers hold values that mean nothing.
#include "pivots.cuh"

constexpr int WARPS = THREADS / WARP;
// The columns of L that a thread has in flight.
constexpr int DEPTH = 4;
static_assert(ROWS * THREADS <= 1 << ROW_BITS, "a row fits its field");
static_assert(WARP % WIDTH == 0 && WIDTH % DEPTH == 0, "equal shares");

// A row of the panel, padded against bank conflicts.
struct __align__(16) Line {
    T values[WIDTH + 16 / sizeof(T)];
};

// The rows of U that a finished panel's pivots have in this one.
__shared__ Line upper[WIDTH];
// That panel's unit triangle, by columns.
__shared__ T triangle[WIDTH][WIDTH];
// The row that was each column's pivot.
__shared__ int pivot_rows[ROWS * THREADS];
// Each column's pivot.
__shared__ T pivots[ROWS * THREADS];

// A warp's rows are neighbours, so that warps past the end of the matrix have nothing to do.
INLINE int row(int a) { return (threadIdx.x / WARP * ROWS + a) * WARP + threadIdx.x % WARP; }

// One thread's share of a WIDTH x WIDTH square: some columns of one row.
struct Share {
    static constexpr int COUNT = (WIDTH * WIDTH + THREADS - 1) / THREADS;
    T values[COUNT];

    static INLINE int row() { return threadIdx.x % WIDTH; }
    static INLINE int column(int e) { return threadIdx.x / WIDTH + THREADS / WIDTH * e; }
    static INLINE bool has(int e) { return WIDTH * WIDTH % THREADS == 0 || column(e) < WIDTH; }

    // Reads the triangle of the finished panel at column `first`.
    INLINE void fetch_triangle(const Item& item, int first) {
        const Cursor source(item, 0, pivot_rows[first + row()], first + column(0));
        UNROLL for (int e = 0; e < COUNT; ++e) {
            values[e] = column(e) < row() ? source(0, THREADS / WIDTH * e) : zero();
        }
    }

    INLINE void publish_triangle() const {
        UNROLL for (int e = 0; e < COUNT; ++e) {
            if (has(e)) triangle[column(e)][row()] = values[e];
        }
    }
};

// Solves for `upper` with the triangle of the panel at `first`, and stores it in that at `left`.
INLINE void solve_upper(const Item& item, int first, int left) {
    const int i = Share::row();
    Share x;
    UNROLL for (int e = 0; e < Share::COUNT; ++e) {
        x.values[e] = Share::has(e) ? upper[i].values[Share::column(e)] : zero();
    }
    _Pragma("unroll 4") for (int k = 0; k < WIDTH; ++k) {
        const T multiplier = triangle[k][i];
        for (T& value : x.values) value = minus_product(value, multiplier, broadcast(value, k, WIDTH));
    }
    const Cursor output(item, 0, pivot_rows[first + i], left + Share::column(0));
    UNROLL for (int e = 0; e < Share::COUNT; ++e) {
        if (!Share::has(e)) continue;
        upper[i].values[Share::column(e)] = x.values[e];
        if (left + Share::column(e) < item.m) output(0, THREADS / WIDTH * e) = x.values[e];
    }
}

struct Panel {
    T values[ROWS][WIDTH];
    // Negative for rows past the end, which are then never candidates.
    int position[ROWS];
    int parity;

    // Reads the `chosen` rows of operand `k`, from column `left` on.
    template <class Chosen>
    INLINE void load(const Item& item, int k, int left, Chosen chosen) {
        const Cursor input(item, k, row(0), left);
        const int width = item.m - left;
        UNROLL for (int c = 0; c < WIDTH; ++c) {
            UNROLL for (int a = 0; a < ROWS; ++a) values[a][c] = chosen(a) && c < width ? input(WARP * a, c) : zero();
        }
    }

    template <int COLUMNS>
    INLINE void publish(int a, Line& line) const {
        UNROLL for (int c = 0; c < COLUMNS; ++c) line.values[c] = values[a][c];
    }

    // Whether any row of this warp has a position from `k` on.
    INLINE bool reaches(int k) const {
        int last = position[0];
        UNROLL for (int a = 1; a < ROWS; ++a) last = max(last, position[a]);
        return __any_sync(ALL_LANES, last >= k);
    }

    // Subtracts what the finished panels before `left` contribute.
    INLINE void subtract_finished(const Item& item, int left) {
        if (left == 0) return;
        const Cursor finished(item, 0, row(0), 0);
        T next[DEPTH][ROWS];
        const auto fetch = [&](int d, int j) {
            UNROLL for (int a = 0; a < ROWS; ++a) next[d][a] = position[a] > j && j < left ? finished(WARP * a, j) : zero();
        };
        UNROLL for (int d = 0; d < DEPTH; ++d) fetch(d, d);
        Share share;
        share.fetch_triangle(item, 0);
        for (int first = 0; first < left; first += WIDTH) {
            share.publish_triangle();
            UNROLL for (int a = 0; a < ROWS; ++a) {
                if (unsigned(position[a] - first) < WIDTH) publish<WIDTH>(a, upper[position[a] - first]);
            }
            __syncthreads();
            if (first + WIDTH < left) share.fetch_triangle(item, first + WIDTH);
            solve_upper(item, first, left);
            __syncthreads();
            const int steps = reaches(first + WIDTH) ? WIDTH : 0;
            _Pragma("unroll 1") for (int k = 0; k < steps; k += DEPTH) {
                UNROLL for (int d = 0; d < DEPTH; ++d) {
                    UNROLL for (int c = 0; c < WIDTH; ++c) {
                        const T u = upper[k + d].values[c];
                        UNROLL for (int a = 0; a < ROWS; ++a) values[a][c] = minus_product(values[a][c], next[d][a], u);
                    }
                    fetch(d, first + k + d + DEPTH);
                }
            }
            __syncthreads();
        }
    }

    // Names the pivot of column k, which is first in the registers, and gives its value.
    INLINE unsigned choose_pivot(int k, T& pivot) const {
        __shared__ T offers[WARPS];
        __shared__ unsigned names[WARPS];
        Key best = 0;
        unsigned name = NONE;
        T value = zero();
        UNROLL for (int a = 0; a < ROWS; ++a) {
            const Key key = key_of(values[a][0]);
            const unsigned candidate = name_of(position[a], row(a));
            if ((position[a] >= k) & precedes(key, candidate, best, name)) best = key, name = candidate, value = values[a][0];
        }
        if (name == warp_best(best, name) && (name != NONE || threadIdx.x % WARP == 0)) {
            offers[threadIdx.x / WARP] = value;
            names[threadIdx.x / WARP] = name;
        }
        __syncthreads();
        const int other = min(int(threadIdx.x % WARP), WARPS - 1);
        name = warp_best(key_of(offers[other]), names[other]);
        pivot = offers[row_of(name) / (ROWS * WARP)];
        return name;
    }

    // Finishes column k, and shifts the other COLUMNS - 1 down a register as it updates them. So every
    // step is the same code. `end` is the end of the panel.
    template <int COLUMNS>
    INLINE void eliminate(const Item& item, int k, int end) {
        Line& line = upper[0];
        T pivot;
        const unsigned name = choose_pivot(k, pivot);
        const int swapped = name >> ROW_BITS;
        parity ^= swapped != k;
        UNROLL for (int a = 0; a < ROWS; ++a) {
            position[a] = position[a] == swapped ? k : position[a] == k ? swapped : position[a];
            if (position[a] == k) publish<COLUMNS>(a, line);
        }
        const ScaledDivisor divisor = divisor_of(pivot);
        T multipliers[ROWS];
        const Cursor output(item, 0, row(0), k);
        UNROLL for (int a = 0; a < ROWS; ++a) {
            multipliers[a] = divisor.divide(values[a][0]);
            if (position[a] > k) output(WARP * a, 0) = multipliers[a];
        }
        __syncthreads();
        if (reaches(k + 1)) {
            UNROLL for (int c = 1; c < COLUMNS; ++c) {
                const T u = line.values[c];
                UNROLL for (int a = 0; a < ROWS; ++a) values[a][c - 1] = minus_product(values[a][c], multipliers[a], u);
            }
        }
        // The last warp is the likeliest to have time.
        const int c = THREADS - 1 - threadIdx.x;
        if (k + c < end) Cursor(item, 0, row_of(name), k)(0, c) = line.values[c];
        if (c == 0) pivot_rows[k] = row_of(name), pivots[k] = line.values[0];
    }

    // Factors the last COLUMNS columns of the panel at `left`.
    template <int COLUMNS>
    INLINE void factor(const Item& item, int left) {
        constexpr int STEPS = 8;
        const int first = left + WIDTH - COLUMNS, end = min(left + WIDTH, item.m);
        _Pragma("unroll 1") for (int k = first; k < min(first + STEPS, end); ++k) eliminate<COLUMNS>(item, k, end);
        if constexpr (COLUMNS > STEPS) factor<COLUMNS - STEPS>(item, left);
    }

    // Moves the factor's rows to their positions. Says whether this thread's make any pivot a suspect.
    INLINE bool permute(const Item& item) {
        const int m = item.m;
        const auto moves = [&](int a) { return position[a] >= 0 && position[a] != row(a); };
        bool suspected = false;
        for (int left = 0; left < m; left += WIDTH) {
            load(item, 0, left, [&](int a) { return moves(a) || unsigned(position[a]) < left + WIDTH; });
            UNROLL for (int c = 0; c < WIDTH; ++c) {
                const T pivot = pivots[min(left + c, m - 1)];
                UNROLL for (int a = 0; a < ROWS; ++a) {
                    suspected |= (left + c < m) & (unsigned(position[a]) <= left + c) & is_suspect_by(values[a][c], pivot);
                }
            }
            __syncthreads();
            UNROLL for (int a = 0; a < ROWS; ++a) {
                if (!moves(a)) continue;
                const Cursor output(item, 0, position[a], left);
                UNROLL for (int c = 0; c < WIDTH; ++c) {
                    if (left + c < m) output(0, c) = values[a][c];
                }
            }
        }
        return suspected;
    }
};

KERNEL run(LAUNCH) {
    __shared__ NoiseTerm terms[ROWS * THREADS];
    if (threadIdx.x == 0) worst_of_block = SOUND;
    const Item& item = block_item(launch);
    const int m = item.m;

    Panel panel;
    panel.parity = 0;
    UNROLL for (int a = 0; a < ROWS; ++a) panel.position[a] = row(a) < m ? row(a) : -1;
    for (int left = 0; left < m; left += WIDTH) {
        panel.load(item, 1, left, [m](int a) { return row(a) < m; });
        panel.subtract_finished(item, left);
        panel.factor<WIDTH>(item, left);
        __syncthreads();
    }
    const bool suspected = panel.permute(item);

    int* permutation = operand<int>(item, 2);
    for (int k = threadIdx.x; k < m; k += THREADS) permutation[k] = pivot_rows[k];
    if (threadIdx.x == 0) permutation[m] = panel.parity;
    screen_lu<THREADS>(item, pivots, suspected);
    conclude<THREADS, false, true>(item, terms);
}
