// What surrounds the vendor's QR routines: one phase of `elimination.cuh`, a factor's swaps, or a solve's
// scaling.
//
// p[0] is the m×n matrix, and p[2] the factor's notes. In a phase, p[1] is the spare matrix, p[3] has
// STATE_BYTES for each column and as many more, all zero at first, and k is the step. p[4] is an integer
// that `Check` sets if R is not finite, and the first constant is the tolerance of the rank.
//
// To be swapped, p[0] may be transposed, and k is the number of reflectors. The blocks of a grid column
// share an item.
#include "elimination.cuh"

// A column's elements that are not zero: their number, and the sum and the largest of their exponents.
struct ColumnSummary {
    Key count, sum, top;
};

static_assert(sizeof(Column) + sizeof(ColumnSummary) + sizeof(Candidates) <= STATE_BYTES, "the host's allowance");
// The rows that a warp summarizes at a time.
constexpr unsigned STRETCH = 1024;

// The whole warp calls it.
template <int KEYS>
INLINE void publish_largest(Key* to, const Key (&keys)[KEYS]) {
    UNROLL for (int k = 0; k < KEYS; ++k) {
        const Key largest = warp_largest(keys[k]);
        if (threadIdx.x % 32 == 0 && largest) atomicMax(to + k, largest);
    }
}

INLINE void summarize_columns(Share share, Matrix a, unsigned m, int n, ColumnSummary* summaries) {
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
        atomicAdd(&summaries[c].count, Key(count)), atomicAdd(&summaries[c].sum, Key(sum));
        atomicMax(&summaries[c].top, Key(top));
    });
}

INLINE void permute(const Item& item, Share share) {
    const Pivots pivots(item.p[2], item.k);
    if (!pivots.exist()) return;
    const Input y(item, 0);
    const unsigned phase = item.flags;
    const unsigned* const swaps =
        phase == Phase::PermuteAsRows || phase == Phase::UndoRows ? pivots.rows() : pivots.columns();
    for (unsigned c = share.first; c < item.n; c += share.step)
        apply_swaps(swaps, item.k, phase >= Phase::UndoRows, const_cast<T*>(y.first) + (long long)c * y.across, y.down);
}

INLINE void scale_sides(const Item& item, Share share) {
    const Matrix y = matrix(item, 0);
    int* const excesses = static_cast<int*>(item.p[1]);
    share.each(item.m, item.n, [&](int i, int c) {
        const int excess = item.flags == Phase::FindExcess ? excess_of(larger_part(y[c][i])) : excesses[c];
        if (excess == 0) return;
        if (item.flags == Phase::FindExcess)
            atomicMax(excesses + c, excess);
        else
            y[c][i] = Power(item.flags == Phase::TakeExcess ? -excess : excess)(y[c][i]);
    });
}

extern "C" __global__ void __launch_bounds__(THREADS) run(LAUNCH) {
    const Item& item = block_item(launch);
    const Share share{blockIdx.y * THREADS + threadIdx.x, gridDim.y * THREADS};
    if (item.flags >= Phase::PermuteAsRows) return permute(item, share);
    if (item.flags >= Phase::FindExcess) return scale_sides(item, share);

    const int m = item.m, n = item.n, k = item.k;
    Column* const columns = static_cast<Column*>(item.p[3]);
    ColumnSummary* const summaries = reinterpret_cast<ColumnSummary*>(columns + n);
    Candidates* const steps = reinterpret_cast<Candidates*>(summaries + n);
    Ranges& ranges = *reinterpret_cast<Ranges*>(steps + n);
    const Matrix a = matrix(item, 0);
    const Elimination elimination{a, matrix(item, 1), m, n, columns, Pivots(item.p[2], min(m, n)), share};
    switch (item.flags) {
        case Phase::Measure:
            summarize_columns(share, a, m, n, summaries);
            return publish_largest(ranges.keys, Ranges::of(share, a, m, n, [](int) { return 0; }).keys);
        case Phase::Decide:
            for (unsigned c = share.first; c < n; c += share.step) {
                const ColumnSummary summary = summaries[c];
                columns[c].exponent = summary.count ? int(summary.top) - BIAS : 0;
                if (ranges.are_wide() || summary.top * summary.count > summary.sum + GRADED * summary.count)
                    atomicMax(&elimination.pivots.exist(), 1u);
            }
            return;
        case Phase::Scale: return share.each(m, n, [&](int i, int c) { a[c][i] = Power(-columns[c].exponent)(a[c][i]); });
        case Phase::Begin: return publish_largest(steps[0].keys, elimination.begin().keys);
        case Phase::Search: {
            // Other blocks are writing the rest.
            const Candidates found = {{steps[k].keys[Candidates::HEAVIEST], steps[k].keys[Candidates::OWN]}};
            return publish_largest(steps[k].keys, elimination.search(k, found.column(k)).keys);
        }
        case Phase::SwapRows: return elimination.swap_rows(k, steps[k]);
        case Phase::SwapColumns: return elimination.swap_columns(k, steps[k]);
        case Phase::Divide: return elimination.divide(k, steps[k]);
        // The last step has no elements left, and so no candidates to publish.
        case Phase::Subtract: return publish_largest(steps[k + 1].keys, elimination.subtract(k).keys);
        case Phase::Judge:
            // The noise is no longer needed, and so large a matrix has room for the terms.
            if (m == n && blockIdx.y == 0) elimination.judge(a, operand<NoiseTerm>(item, 1));
            return;
        case Phase::Split: return elimination.split();
        case Phase::Multiply: return elimination.multiply(item.constants[0][0]);
        case Phase::Join: return elimination.join();
        case Phase::Restore:
            return share.each(n, n, [&](int i, int c) {
                if (i <= c) a[c][i] = Power(columns[c].exponent)(a[c][i]);
            });
        case Phase::Check:
            return share.each(min(m, n), n, [&](int i, int c) {
                if (i <= c && !is_finite(a[c][i])) atomicMax(static_cast<int*>(item.p[4]), 1);
            });
    }
}
