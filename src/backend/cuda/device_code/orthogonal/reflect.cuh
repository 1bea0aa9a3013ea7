// Uses a QR factor with m rows and k reflectors: forms n columns of Q, or solves for n columns.
//
// To form Q, p[0] is the output, p[1] the factor and p[2] its notes. If those have pivots, p[3] is the
// unpivoted factor and p[4] its notes. To solve, p[0] is the output, p[1] the right-hand sides, of any
// form, p[2] the factor and p[3] its notes; the first constant is the tolerance of the rank. `CheckRank`
// is a solve for no columns with a factor of any size, unless STAGED. Its p[0] is a workspace of k elements.
//
// The item group's memory holds at least one column of m elements and, if STAGED, the factor and tau.
// Each column group takes a column from start to end. The blocks of a grid column share an item.
#pragma once
#include "householder.cuh"
#include "noise.cuh"

// A column is examined if the estimate of its noise is at least this share of its diagonal element.
constexpr Real SUSPECT = 0x1p-10;

// R, with each column in units of its diagonal element. A square can then only overflow if that is lost.
struct Scaled {
    Matrix r;
    static constexpr bool unit = false;

    INLINE Power power(int c) const { return Power(-exponent_of(larger_part(r[c][c]))); }
    INLINE T operator()(int i, int c) const { return power(c)(r[c][i]); }
};

// One of R's first k columns whose diagonal element is lost in the rounding of larger columns that cancel
// in it, or else k. `cpu/qr.rs` has its twin. `probe` has room for k elements.
INLINE int cancelled(ColumnGroups groups, Scaled scaled, int k, T* probe) {
    // Element c is column c of the inverse times irregular weights, so it is about that column's norm.
    int first = k, greatest = k;
    Real most = SUSPECT;
    ROLLED for (int start = 0; start < k; start += groups.count()) {
        const int own = start + (item_thread() >> groups.shift), c = min(own, k - 1);
        const int lane = own < k ? groups.lane() : IDLE;
        const Power power = scaled.power(c);
        const T* const column = scaled.r[c];
        Real squares = 0;
        T sum = zero();
        for (int i = lane; i <= c; i += groups.width()) {
            const T x = power(column[i]);
            squares += square(x);
            if (i < start) sum += x * probe[i];
        }
        const Real weight = sqrt(groups.sum(squares)) * (1 + 0x9e3779b9u * c * Real(0x1p-32));
        const T inverse = make(-1, 0) / power(column[c]);
        sum = groups.sum(sum);
        ROLLED for (int j = start; j < min(start + groups.count(), k); ++j) {
            // This sign keeps the two from cancelling.
            if (j == c && lane == 0) probe[c] = (sum + make(copysign(weight, real(sum)), 0)) * inverse;
            const T element = power(column[min(j, c)]);
            sync_item_group();
            sum += element * probe[j];
            const Real size = magnitude(probe[j]) * NOISE;
            if (size >= 1) first = min(first, j);
            if (size >= most) most = size, greatest = j;
        }
    }
    ROLLED for (int turn = 0; turn < 2; ++turn) {
        const int c = turn ? greatest : first;
        if (c == k) continue;
        sync_item_group();
        ROLLED for (int i = item_thread(); i <= c; i += ITEM_THREADS) probe[i] = make(i == c, 0);
        double squares = 0;
        back_substitute<ITEM_THREADS>(
            scaled, c + 1, [=](int i) -> T& { return probe[i]; }, NOISE, [&](int, double part) { squares += part; });
        if (!(all_reduce<ITEM_THREADS>(squares, Sum{}) < 1)) return c;
    }
    return k;
}

// Fails the item at a column of R that depends on others. `room` has k elements. Ends with a barrier.
INLINE void check_rank(const Item& item, Matrix r, T* room) {
    const ColumnGroups groups(item.k > 512 ? 1 : item.k, item.k);
    const Real tolerance = item.constants[0][0];
    // The first column whose diagonal element is lost in its own norm.
    int first = item.k;
    // The square of the determinant, with the columns scaled to a norm of one.
    float volume = 1;
    groups.each(0, item.k, [&](int c, int lane) {
        const Power power = Scaled{r}.power(c);
        Real sum = 0;
        for (int i = lane; i <= c; i += groups.width()) sum += square(power(r[c][i]));
        const Real own = square(power(r[c][c]));
        sum = groups.sum(sum);
        if (!(own > tolerance * tolerance * sum)) first = min(first, c);
        if (lane == 0) volume *= __fdividef(own, sum);
    });
    first = all_reduce<ITEM_THREADS>(first, Least{});
    volume = all_reduce<ITEM_THREADS>(volume, [](float x, float y) { return x * y; });
    // The inverse's norm is less than 2 over that determinant.
    if (!(volume > 4 * NOISE * NOISE)) first = cancelled(groups, {r}, first, room);
    if (item_thread() == 0 && first < item.k) fail(item, Cause::RankDeficient, first);
    sync_item_group();
}

// Solves with the k×k triangle R or its adjoint, in place.
INLINE void substitute(ColumnGroups groups, int lane, Matrix r, bool adjoint, T* y, int k) {
    for (int step = 0; step < k; ++step) {
        const int j = adjoint ? step : k - 1 - step;
        const T x = quotient(y[j], adjoint ? conj(r[j][j]) : r[j][j]);
        sync_column_group();
        if (lane == 0) y[j] = x;
        if (adjoint)
            for (int i = j + 1 + lane; i < k; i += groups.width()) y[i] -= conj(r[i][j]) * x;
        else
            for (int i = lane; i < j; i += groups.width()) y[i] -= r[j][i] * x;
        sync_column_group();
    }
}

// Multiplies the first k elements of y by the Q of a k×k factor.
INLINE void reflect_all(ColumnGroups groups, int lane, Matrix qr, const T* tau, T* y, int k) {
    ROLLED for (int j = k - 1; j >= 0; --j) reflect(groups, lane, qr[j], make(1, 0), tau[j], y, j, k);
}

INLINE void apply_reflectors(const Item& item) {
    const int m = item.m, n = item.n, k = item.k;
    const unsigned task = item.flags;
    Matrix qr = task == Reflection::FormQ ? matrix(item, 1) : matrix(item, 2);
    void* const notes = task == Reflection::FormQ ? item.p[2] : item.p[3];
    const T* tau = static_cast<const T*>(notes);
    const Pivots pivots(notes, k);
    const bool pivoted = pivots.exist();
    T* const memory = item_memory();
    const int used = STAGED ? (m + 1) * k : 0;
    if (STAGED) {
        const ColumnGroups groups(k, m);
        const Matrix copy{memory + k, m};
        groups.each(0, k, [&](int c, int lane) {
            for (int i = lane; i < m; i += groups.width()) copy[c][i] = qr[c][i];
        });
        for (int j = item_thread(); j < k; j += ITEM_THREADS) memory[j] = tau[j];
        qr = copy, tau = memory;
        sync_item_group();
    }
    if (task != Reflection::FormQ && blockIdx.y == 0) {
        if (!pivoted)
            check_rank(item, qr, !STAGED && task == Reflection::CheckRank ? matrix(item, 0).first : memory + used);
        else if (item_thread() == 0 && pivots.dependent() != ~0u)
            fail(item, Cause::RankDeficient, pivots.dependent());
    }
    if (n == 0) return;

    const int room = min(n, (CAPACITY - used) / m), rows = task == Reflection::Solve ? k : m;
    const ColumnGroups groups(room, m);
    const int share = min(room, groups.count());
    const Input b(item, 1);
    const T one = make(1, 0);
    for (long long first = blockIdx.y * share; first < n; first += gridDim.y * share) {
        groups.each(0, min(n - int(first), share), [&](int place, int lane) {
            const int c = first + place;
            T* const y = memory + used + place * m;
            Real largest = 0;
            for (int i = lane; i < m; i += groups.width()) {
                y[i] =
                    task == Reflection::FormQ ? (i == c ? one : zero())
                    : task == Reflection::Solve || i < k ? b(i, c) : zero();
                largest = fmax(largest, larger_part(y[i]));
            }
            const int excess = excess_of(groups.largest(largest));
            if (excess) scale_column(groups, lane, y, m, -excess);
            sync_column_group();
            const auto permute = [&](bool as_rows, bool undo) {
                if (lane == 0) apply_swaps(as_rows ? pivots.rows() : pivots.columns(), k, undo, y, 1);
                sync_column_group();
            };
            if (pivoted && task != Reflection::FormQ) permute(task == Reflection::Solve, false);
            if (pivoted && task == Reflection::FormQ)
                reflect_all(groups, lane, matrix(item, 3), static_cast<T*>(item.p[4]), y, k);
            if (task == Reflection::Solve)
                for (int j = 0; j < k; ++j) reflect(groups, lane, qr[j], one, conj(tau[j]), y, j, m);
            if (task != Reflection::FormQ) substitute(groups, lane, qr, task == Reflection::SolveAdjoint, y, k);
            // A column of the identity is not changed by the reflectors after its own.
            const int end =
                task == Reflection::Solve ? 0 : task == Reflection::FormQ && !pivoted ? min(first + share, (long long)k) : k;
            for (int j = end - 1; j >= 0; --j) reflect(groups, lane, qr[j], one, tau[j], y, j, m);
            if (pivoted) permute(task != Reflection::Solve, true);
            if (excess) scale_column(groups, lane, y, rows, excess);
            for (int i = lane; i < rows; i += groups.width()) {
                matrix(item, 0)[c][i] = y[i];
                if (item.download) item.download[i + (long long)c * rows] = y[i];
            }
        });
    }
}
