// A solve of order up to SIZE by a whole block. system.cuh describes the item.
//
// A block keeps SIDES right-hand sides in shared memory, and strides over the rest by the grid's
// height. A sweep advances by panels of WIDTH unknowns: a warp for each side solves the panel's
// triangle, then all THREADS subtract the result from the rows still to come. The factor is always
// fetched a phase ahead of its use, since a lone block has nothing else to hide the wait behind.
#pragma once
#include "system.cuh"

enum class Diagonal {
    Unit,
    Positive,  // A Cholesky factor's, whose transpose stands for its adjoint.
    General,
    Given,  // A triangular matrix's, which is `General` unless the sweep is told that it is `unit`.
};

constexpr int WIDTH = SIZE < WARP ? SIZE : WARP;
// Lanes that share a row of a panel. With four, a warp reads whole sectors of memory whether the
// factor is transposed or not.
constexpr int ROW_LANES = 4;
constexpr int ROWS_AT_ONCE = THREADS / ROW_LANES;
static_assert(SIZE % WIDTH == 0 && WIDTH * WIDTH % THREADS == 0, "equal shares");
static_assert(SIDES * WARP <= THREADS, "a warp for each side");

__shared__ T unknowns[SIDES][SIZE];
// By columns, padded so that writing it by rows meets no bank conflicts either.
__shared__ __align__(16) T triangle[WIDTH][WIDTH + 1];

struct UnitDivisor {
    INLINE T divide(T x) const { return x; }
};

// A triangle of the factor, or of its transpose: the lower one if FORWARD, else the upper.
template <bool FORWARD, bool TRANSPOSED, Diagonal DIAGONAL>
struct Sweep {
    T* factor;
    int ld, m, sides, warp;
    bool unit = false;

    // One thread's share of a panel's triangle, and of DEPTH * ROWS_AT_ONCE of its other rows.
    using TriangleShare = T[WIDTH * WIDTH / THREADS];
    using RowsShare = T[DEPTH][WIDTH / ROW_LANES];

    // Panels are counted from where the sweep starts, so only the last, which leaves no rows to
    // update, can be narrow. `done` is the number of unknowns before the panel.
    INLINE int width_after(int done) const { return min(WIDTH, m - done); }
    INLINE bool is_last_after(int done) const { return SIZE == WIDTH || done + WIDTH >= m; }
    INLINE int corner_after(int done) const { return FORWARD ? done : m - done - width_after(done); }

    // Applied where a value is used: at the fetch it would wait for the load.
    static INLINE T oriented(T x) { return TRANSPOSED && DIAGONAL == Diagonal::Positive ? conj(x) : x; }

    // Where element `e` of a triangle's share lies, as stored.
    static INLINE int stored_row() { return threadIdx.x % WIDTH; }
    static INLINE int stored_column(int e) { return threadIdx.x / WIDTH + THREADS / WIDTH * e; }

    INLINE void fetch_triangle(TriangleShare& share, int done) const {
        const int corner = corner_after(done), width = width_after(done), i = stored_row();
        const Cursor source(factor, ld, corner + i, corner + stored_column(0));
        // The columns of row i that lie in the triangle.
        const int first = FORWARD != TRANSPOSED ? 0 : i, end = FORWARD != TRANSPOSED ? i + 1 : width;
        const unsigned count = i < width ? end - first : 0;
        UNROLL for (int e = 0; e < WIDTH * WIDTH / THREADS; ++e) {
            const bool inside = unsigned(stored_column(e) - first) < count;
            share[e] = inside ? source(0, THREADS / WIDTH * e) : zero();
        }
    }

    static INLINE void publish_triangle(const TriangleShare& share) {
        UNROLL for (int e = 0; e < WIDTH * WIDTH / THREADS; ++e) {
            const int i = stored_row(), j = stored_column(e);
            (TRANSPOSED ? triangle[i][j] : triangle[j][i]) = oriented(share[e]);
        }
    }

    static INLINE auto divisor_for(T diagonal) {
        if constexpr (DIAGONAL == Diagonal::Unit) {
            return UnitDivisor{};
        } else if constexpr (DIAGONAL == Diagonal::Positive) {
            // A square root is never so extreme that its inverse is out of range.
            return Divisor<Real>{real(diagonal), 1 / real(diagonal)};
        } else {
            return ScaledDivisor(diagonal);
        }
    }

    // One warp solves the published triangle for the first `width` elements of `x`.
    INLINE void solve_triangle(T* x, int width) const {
        const int lane = threadIdx.x % WARP, i = lane % WIDTH;
        const auto divisor = divisor_for(i < width && !unit ? triangle[i][i] : make(1, 0));
        T rest = lane < width ? x[lane] : zero();
        _Pragma("unroll 8") for (int step = 0; step < WIDTH; ++step) {
            const int k = FORWARD ? step : WIDTH - 1 - step;
            const T solved = broadcast(divisor.divide(rest), k);
            if constexpr (DIAGONAL == Diagonal::Given) {
                // The quicker way below would spread an infinity to unknowns that do not depend on it.
                if (FORWARD ? i > k : i < k) rest = minus_product(rest, triangle[k][i], solved);
            } else {
                rest = minus_product(rest, i == k ? zero() : triangle[k][i], solved);
            }
        }
        if (lane < width) x[lane] = divisor.divide(rest);
    }

    // Reads the panel at column `corner`, in rows from `top`. Those from `end` on keep stale values,
    // whose sums are dropped.
    INLINE void fetch_rows(RowsShare& share, int corner, int top, int end) const {
        const int i = top + threadIdx.x / ROW_LANES, k = corner + threadIdx.x % ROW_LANES;
        const Cursor source(factor, ld, TRANSPOSED ? k : i, TRANSPOSED ? i : k);
        UNROLL for (int d = 0; d < DEPTH; ++d) {
            if (i + ROWS_AT_ONCE * d >= end) continue;
            UNROLL for (int e = 0; e < WIDTH / ROW_LANES; ++e) {
                share[d][e] =
                    TRANSPOSED ? source(ROW_LANES * e, ROWS_AT_ONCE * d) : source(ROWS_AT_ONCE * d, ROW_LANES * e);
            }
        }
    }

    INLINE void subtract_rows(const RowsShare& share, int corner, int top, int end) const {
        if (top + warp * (WARP / ROW_LANES) >= end) return;
        const int member = threadIdx.x % ROW_LANES;
        _Pragma("unroll 1") for (int side = 0; side < sides; ++side) {
            T* x = unknowns[side];
            T sums[DEPTH] = {};
            UNROLL for (int e = 0; e < WIDTH / ROW_LANES; ++e) {
                const T solved = x[corner + member + ROW_LANES * e];
                UNROLL for (int d = 0; d < DEPTH; ++d) {
                    sums[d] = minus_product(sums[d], oriented(share[d][e]), solved);
                }
            }
            UNROLL for (int d = 0; d < DEPTH; ++d) {
                UNROLL for (int step = 1; step < ROW_LANES; step *= 2) {
                    sums[d] += broadcast(sums[d], threadIdx.x ^ step);
                }
                const int i = top + threadIdx.x / ROW_LANES + ROWS_AT_ONCE * d;
                if (member == 0 && i < end) x[i] += sums[d];
            }
        }
    }

    // Runs the sweep. Its first barrier covers earlier writes to `unknowns`, and its last covers its own.
    INLINE void run() const {
        TriangleShare next;
        RowsShare rows = {};
        fetch_triangle(next, 0);
        _Pragma("unroll 1") for (int done = 0;; done += WIDTH) {
            publish_triangle(next);
            __syncthreads();
            const bool last = is_last_after(done);
            const int corner = corner_after(done), end = FORWARD ? m : corner;
            int top = FORWARD ? corner + WIDTH : 0;
            if (!last) {
                fetch_triangle(next, done + WIDTH);
                fetch_rows(rows, corner, top, end);
            }
            if (warp < sides) solve_triangle(unknowns[warp] + corner, width_after(done));
            __syncthreads();
            if (last) return;
            for (;;) {
                subtract_rows(rows, corner, top, end);
                top += DEPTH * ROWS_AT_ONCE;
                if (DEPTH * ROWS_AT_ONCE >= SIZE - WIDTH || top >= end) break;
                fetch_rows(rows, corner, top, end);
            }
        }
    }
};

// Runs the sweeps of an item's method over `unknowns`. `factor` is its operand `k`.
template <int METHOD>
INLINE void run_sweeps(const Item& item, int k, T* factor, int ld, int m, int sides, int warp) {
    if constexpr (METHOD == Method::Cholesky) {
        Sweep<true, false, Diagonal::Positive>{factor, ld, m, sides, warp}.run();
        Sweep<false, true, Diagonal::Positive>{factor, ld, m, sides, warp}.run();
    } else if constexpr (METHOD == Method::Lu) {
        Sweep<true, false, Diagonal::Unit>{factor, ld, m, sides, warp}.run();
        Sweep<false, false, Diagonal::General>{factor, ld, m, sides, warp}.run();
    } else if constexpr (METHOD == Method::LuTransposed) {
        Sweep<true, true, Diagonal::General>{factor, ld, m, sides, warp}.run();
        Sweep<false, true, Diagonal::Unit>{factor, ld, m, sides, warp}.run();
    } else {
        const bool upper = item.flags & UPPER_TRIANGLE, unit = item.flags & UNIT_DIAGONAL;
        if (is_transposed(item, k)) {
            if (upper) return Sweep<false, true, Diagonal::Given>{factor, ld, m, sides, warp, unit}.run();
            return Sweep<true, true, Diagonal::Given>{factor, ld, m, sides, warp, unit}.run();
        }
        if (upper) return Sweep<false, false, Diagonal::Given>{factor, ld, m, sides, warp, unit}.run();
        Sweep<true, false, Diagonal::Given>{factor, ld, m, sides, warp, unit}.run();
    }
}

// The whole block must call it.
template <int METHOD>
INLINE void solve(const Item& item, Places places) {
    T* const factor = operand(item, places.factor);
    const int m = item.m, ld = item.ld[places.factor], warp = THREADS == WARP ? 0 : warp_index();
    // The conjugate of a matrix takes the conjugate of B to the conjugate of X.
    const bool conjugated = METHOD >= Method::LuTransposed && is_conjugated(item, places.factor);

    for (unsigned first = blockIdx.y * SIDES; first < places.columns(item); first += gridDim.y * SIDES) {
        const int sides = SIDES == 1 ? 1 : min(SIDES, int(places.columns(item) - first));
        Input b(item, places.b);
        b.conjugated ^= conjugated;
        // A thread loads the rows that it stored on the pass before, so no barrier lies between.
        for (int i = threadIdx.x; i < m; i += THREADS) {
            const int from = METHOD == Method::Lu ? operand<int>(item, places.permutation)[i] : i;
            T values[SIDES];
            UNROLL for (int side = 0; side < SIDES; ++side) {
                values[side] = side < sides ? b(from, first + side) : zero();
            }
            UNROLL for (int side = 0; side < SIDES; ++side) unknowns[side][i] = values[side];
        }

        run_sweeps<METHOD>(item, places.factor, factor, ld, m, sides, warp);

        for (int i = threadIdx.x; i < m; i += THREADS) {
            const int to = METHOD == Method::LuTransposed ? operand<int>(item, places.permutation)[i] : i;
            _Pragma("unroll 1") for (int side = 0; side < sides; ++side) {
                const T x = unknowns[side][i];
                store_unknown(item, places, to, first + side, conjugated ? conj(x) : x);
            }
        }
        // A fused solve has one column at most. For a loop, the compiler computes its addresses ahead, and spills them.
        if (places.follows_factorisation) break;
    }
}
