// Householder QR of an m×n matrix.
//
// p[0] is the factor to write, p[1] the matrix, of any form, and p[2] takes the notes. The first two may
// be the same. `flags` is a `Factoring`, and the first constant is the tolerance of the rank. p[3] is
// the notes of the factor to unpivot or, to pivot unless STAGED, a workspace of m×n elements.
//
// The item group's memory holds a `Column` for each column and, if STAGED, the matrix. Otherwise the work is
// done in p[0].
#pragma once
#include "elimination.cuh"
#include "qr.h"

// Every thread of the item group gets the result. It is also a barrier.
INLINE Key item_largest(Key x) {
    if (ITEM_THREADS == 1) return x;
    x = warp_largest(x);
    sync_item_group();
    if (ITEM_THREADS == 32) return x;
    __shared__ Key warps[32];
    if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = x;
    __syncthreads();
    return warp_largest(int(threadIdx.x % 32) < ITEM_THREADS / 32 ? warps[threadIdx.x % 32] : 0);
}

// Whether a column's largest element is far above its typical one, or else the rows differ widely both in
// their largest elements and in their typical ones.
INLINE bool is_graded(ColumnGroups groups, Matrix a, int m, int n, const Column* columns) {
    bool has_peak = false;
    groups.each(0, n, [&](int c, int lane) {
        int excess = 0;
        ROLLED for (int i = lane; i < m; i += groups.width())
            excess += is_zero(a[c][i]) ? 0 : -exponent_of(larger_part(a[c][i])) - GRADED;
        has_peak |= groups.sum(Real(excess)) > 0;
    });
    Ranges ranges =
        Ranges::of({unsigned(item_thread()), ITEM_THREADS}, a, m, n, [&](int c) { return columns[c].exponent; });
    UNROLL for (int k = 0; k < Ranges::KEYS; ++k) ranges.keys[k] = item_largest(ranges.keys[k]);
    return item_any(has_peak) || ranges.are_wide();
}

// Judges a square L·U. The terms take the item group's memory after the columns, so a staged matrix waits in
// the spare one. It begins and ends with a barrier.
INLINE void judge(const Elimination& elimination) {
    const Matrix a = elimination.a, lu = STAGED ? elimination.spare : a;
    const auto copy = [&](Matrix to, Matrix from) {
        sync_item_group();
        if (STAGED) elimination.share.each(elimination.n, elimination.n, [&](int i, int c) { to[c][i] = from[c][i]; });
        sync_item_group();
    };
    char* const free = reinterpret_cast<char*>(elimination.columns + elimination.n);
    copy(lu, a);
    elimination.judge(lu, reinterpret_cast<NoiseTerm*>(free + (unsigned long long)free % alignof(NoiseTerm)));
    copy(a, lu);
}

// Leaves L in the matrix. Ends with a barrier.
INLINE void eliminate(const Elimination& elimination) {
    Candidates found = elimination.begin();
    for (int k = 0; k < elimination.n; ++k) {
        UNROLL for (int which = 0; which < Candidates::ROW; ++which) found.keys[which] = item_largest(found.keys[which]);
        const Candidates rows = elimination.search(k, found.column(k));
        UNROLL for (int which = Candidates::ROW; which < Candidates::KEYS; ++which)
            found.keys[which] = item_largest(rows.keys[which]);
        elimination.swap_rows(k, found);
        sync_item_group();
        elimination.swap_columns(k, found);
        sync_item_group();
        elimination.divide(k, found);
        sync_item_group();
        found = elimination.subtract(k);
    }
    if (elimination.m == elimination.n) judge(elimination);
    elimination.split();
    sync_item_group();
}

INLINE void factor_qr(const Item& item) {
    const int m = item.m, n = item.n;
    Column* const columns = reinterpret_cast<Column*>(item_memory());
    const Matrix out = matrix(item, 0), a = STAGED ? Matrix{reinterpret_cast<T*>(columns + n), m} : out;
    const ColumnGroups groups(n, m);
    const Share share{unsigned(item_thread()), ITEM_THREADS};
    const Input input(item, 1);
    const bool unpivots = item.flags == Factoring::Unpivoted;
    if (unpivots && !Pivots(item.p[3], n).exist())
        return share.each(m, n, [&](int i, int c) { out[c][i] = input(i, c); });

    // Scaling a column changes only that column of R.
    bool finite = true;
    groups.each(0, n, [&](int c, int lane) {
        const int place = unpivots ? Pivots(item.p[3], n).place(c) : c, last = unpivots ? place : m;
        const auto element = [&](int i, int c) { return i <= last ? input(i, c) : zero(); };
        const int exponent = exponent_of(load_column(groups, lane, element, place, a[c], m, finite));
        scale_column(groups, lane, a[c], m, -exponent);
        if (lane == 0) columns[c].exponent = exponent, columns[c].source = c;
    });
    const bool bad_input = item_any(!finite);

    const Pivots pivots(item.p[2], min(m, n));
    const Matrix spare = STAGED ? out : Matrix{static_cast<T*>(item.p[3]), m};
    const Elimination elimination{a, spare, m, n, columns, pivots, share};
    const bool graded = item.flags == Factoring::Pivoted && is_graded(groups, a, m, n, columns);
    if (item_thread() == 0) pivots.exist() = graded;
    if (graded) eliminate(elimination);
    factor(a, m, n, columns, graded);
    if (graded) {
        elimination.multiply(item.constants[0][0]);
        sync_item_group();
        elimination.join();
        sync_item_group();
    }

    groups.each(0, n, [&](int c, int lane) {
        const Power power(columns[c].exponent);
        for (int i = lane; i < m; i += groups.width()) {
            const T x = i <= c ? power(a[c][i]) : a[c][i];
            out[c][i] = x, finite &= is_finite(x);
        }
        if (lane == 0 && c < m) static_cast<T*>(item.p[2])[c] = columns[c].tau;
    });
    if (item_any(!finite) && item_thread() == 0) fail(item, bad_input ? Cause::InputNotFinite : Cause::NoResult, 0);
}
