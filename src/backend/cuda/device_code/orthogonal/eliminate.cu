// What surrounds the vendor's QR routines: one phase of `elimination.cuh`, a factor's swaps, or a solve's scaling.
//
// p[0] is the m×n matrix, and p[2] the factor's notes. In a phase, p[1] is the spare matrix, p[3] has
// STATE_BYTES for each column and as many more, all zero at first, and k is the step. p[4] is an integer
// that CHECK sets if R is not finite, and the first constant is the tolerance of the rank.
//
// To be swapped, p[0] may be transposed, and k is the number of reflectors. The blocks of a grid column
// share an item.
#include "elimination.cuh"

enum Phase {
    MEASURE,
    DECIDE,
    SCALE,
    BEGIN,
    SEARCH,
    SWAP_ROWS,
    SWAP_COLUMNS,
    DIVIDE,
    SUBTRACT,
    JUDGE,
    SPLIT,
    MULTIPLY,
    JOIN,
    RESTORE,
    CHECK,
    // These scale right-hand sides or solutions in p[0]. p[1] has an integer for each, which is zero at first.
    FIND_EXCESS,
    TAKE_EXCESS,
    RETURN_EXCESS,
    // These apply the swaps to the rows of p[0], if there are any.
    PERMUTE_AS_ROWS,
    PERMUTE_AS_COLUMNS,
    UNDO_ROWS,
    UNDO_COLUMNS,
};

// A column's elements that are not zero: their number, and the sum and the largest of their exponents.
struct Tally {
    Key count, sum, top;
};

constexpr int STATE_BYTES = 96;
static_assert(sizeof(Column) + sizeof(Tally) + sizeof(Candidates) <= STATE_BYTES, "the host's allowance");
// The rows that a warp tallies at a time.
constexpr unsigned STRETCH = 1024;

// The whole warp calls it.
template <int KEYS>
INLINE void publish_largest(Key* to, const Key (&keys)[KEYS]) {
    UNROLL for (int k = 0; k < KEYS; ++k) {
        const Key largest = warp_largest(keys[k]);
        if (threadIdx.x % 32 == 0 && largest) atomicMax(to + k, largest);
    }
}

INLINE void tally_columns(Share share, Matrix a, unsigned m, int n, Tally* tallies) {
    const Share warps{share.first / 32, share.step / 32};
    warps.each((m + STRETCH - 1) / STRETCH, n, [&](unsigned stretch, int c) {
        unsigned count = 0, sum = 0, top = 0;
        for (unsigned i = stretch * STRETCH + threadIdx.x % 32; i < min(m, (stretch + 1) * STRETCH); i += 32) {
            const Real size = larger_part(a[c][i]);
            const unsigned exponent = size == 0 ? 0 : exponent_of(size) + BIAS;
            count += size != 0, sum += exponent, top = max(top, exponent);
        }
        UNROLL for (int step = 16; step > 0; step /= 2) {
            count += __shfl_xor_sync(~0u, count, step), sum += __shfl_xor_sync(~0u, sum, step);
            top = max(top, __shfl_xor_sync(~0u, top, step));
        }
        if (threadIdx.x % 32 != 0) return;
        atomicAdd(&tallies[c].count, Key(count)), atomicAdd(&tallies[c].sum, Key(sum));
        atomicMax(&tallies[c].top, Key(top));
    });
}

INLINE void permute(const Item& item, Share share) {
    const Pivots pivots(item.p[2], item.k);
    if (!pivots.exist()) return;
    const Input y(item, 0);
    const unsigned phase = item.flags;
    const unsigned* const swaps = phase == PERMUTE_AS_ROWS || phase == UNDO_ROWS ? pivots.rows() : pivots.columns();
    for (unsigned c = share.first; c < item.n; c += share.step)
        apply_swaps(swaps, item.k, phase >= UNDO_ROWS, const_cast<T*>(y.first) + (long long)c * y.across, y.down);
}

INLINE void scale_sides(const Item& item, Share share) {
    const Matrix y = matrix(item, 0);
    int* const excesses = static_cast<int*>(item.p[1]);
    share.each(item.m, item.n, [&](int i, int c) {
        const int excess = item.flags == FIND_EXCESS ? excess_of(larger_part(y[c][i])) : excesses[c];
        if (excess == 0) return;
        if (item.flags == FIND_EXCESS)
            atomicMax(excesses + c, excess);
        else
            y[c][i] = Power(item.flags == TAKE_EXCESS ? -excess : excess)(y[c][i]);
    });
}

extern "C" __global__ void __launch_bounds__(THREADS) run(LAUNCH) {
    const Item& item = block_item(launch);
    const Share share{blockIdx.y * THREADS + threadIdx.x, gridDim.y * THREADS};
    if (item.flags >= PERMUTE_AS_ROWS) return permute(item, share);
    if (item.flags >= FIND_EXCESS) return scale_sides(item, share);

    const int m = item.m, n = item.n, k = item.k;
    Column* const columns = static_cast<Column*>(item.p[3]);
    Tally* const tallies = reinterpret_cast<Tally*>(columns + n);
    Candidates* const steps = reinterpret_cast<Candidates*>(tallies + n);
    Ranges& ranges = *reinterpret_cast<Ranges*>(steps + n);
    const Matrix a = matrix(item, 0);
    const Elimination elimination{a, matrix(item, 1), m, n, columns, Pivots(item.p[2], min(m, n)), share};
    switch (item.flags) {
        case MEASURE:
            tally_columns(share, a, m, n, tallies);
            return publish_largest(ranges.keys, Ranges::of(share, a, m, n, [](int) { return 0; }).keys);
        case DECIDE:
            for (unsigned c = share.first; c < n; c += share.step) {
                const Tally tally = tallies[c];
                columns[c].exponent = tally.count ? int(tally.top) - BIAS : 0;
                if (ranges.are_wide() || tally.top * tally.count > tally.sum + GRADED * tally.count)
                    atomicMax(&elimination.pivots.exist(), 1u);
            }
            return;
        case SCALE: return share.each(m, n, [&](int i, int c) { a[c][i] = Power(-columns[c].exponent)(a[c][i]); });
        case BEGIN: return publish_largest(steps[0].keys, elimination.begin().keys);
        case SEARCH: {
            // Other blocks are writing the rest.
            const Candidates found = {{steps[k].keys[Candidates::HEAVIEST], steps[k].keys[Candidates::OWN]}};
            return publish_largest(steps[k].keys, elimination.search(k, found.column(k)).keys);
        }
        case SWAP_ROWS: return elimination.swap_rows(k, steps[k]);
        case SWAP_COLUMNS: return elimination.swap_columns(k, steps[k]);
        case DIVIDE: return elimination.divide(k, steps[k]);
        // The last step has no elements left, and so no candidates to publish.
        case SUBTRACT: return publish_largest(steps[k + 1].keys, elimination.subtract(k).keys);
        case JUDGE:
            // The noise is no longer needed, and so large a matrix has room for the slots.
            if (m == n && blockIdx.y == 0) elimination.judge(a, operand<Slot>(item, 1));
            return;
        case SPLIT: return elimination.split();
        case MULTIPLY: return elimination.multiply(item.constants[0][0]);
        case JOIN: return elimination.join();
        case RESTORE:
            return share.each(n, n, [&](int i, int c) {
                if (i <= c) a[c][i] = Power(columns[c].exponent)(a[c][i]);
            });
        case CHECK:
            return share.each(min(m, n), n, [&](int i, int c) {
                if (i <= c && !is_finite(a[c][i])) atomicMax(static_cast<int*>(item.p[4]), 1);
            });
    }
}
