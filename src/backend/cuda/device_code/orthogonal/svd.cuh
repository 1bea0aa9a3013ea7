// The singular value decomposition of an m×n matrix that is not wide, by one-sided Jacobi.
//
// Rotations V make the columns of A·V orthogonal, and their norms are the singular values. U comes
// from a Householder QR of A·V, so it is orthonormal even where columns have vanished.
//
// p[0] takes the values, and p[1] is the matrix, of any form. p[2] takes k columns of U, and p[3]
// takes V; k is zero if they are absent. The work is done on A with V, if wanted, below it. The
// item group's memory holds a `Column` for each column and, if STAGED, that matrix. Otherwise p[4] does.
#pragma once
#include "householder.cuh"

// The largest element is scaled to just under 2^HEADROOM, so that products of squared norms are in range.
constexpr int HEADROOM = 10;
// A column with this squared norm is below the rounding of the largest element, and is left alone.
constexpr Real NEGLIGIBLE = EPSILON * EPSILON * (1 << (2 * HEADROOM - 6));
constexpr int MAX_SWEEPS = 100;

// Makes the first m elements of p and q orthogonal, by rotating all `height`. Says if they were not.
INLINE bool rotate(ColumnGroups groups, int lane, T* p, T* q, int m, int height, Real tolerance) {
    Real pp = 0, qq = 0;
    T pq = zero();
    for (int i = lane; i < m; i += groups.width()) {
        const T x = p[i], y = q[i];
        pp += square(x), qq += square(y), pq += conj(x) * y;
    }
    pp = groups.sum(pp), qq = groups.sum(qq), pq = groups.sum(pq);
    if (fmin(pp, qq) <= NEGLIGIBLE || square(pq) <= tolerance * tolerance * pp * qq) return false;

    const Real gap = qq - pp, inverse = rsqrt(gap * gap + 4 * square(pq));
    const Real cosine_squared = (1 + fabs(gap) * inverse) / 2, secant = rsqrt(cosine_squared);
    const T sine = pq * copysign(inverse * secant, gap);
    // One minus the cosine. The cosine itself would round to one, and let the norms creep up.
    const Real versine = square(sine) / (1 + cosine_squared * secant);
    for (int i = lane; i < height; i += groups.width()) {
        const T x = p[i], y = q[i];
        p[i] = x - (x * versine + conj(sine) * y);
        q[i] = y - (y * versine - sine * x);
    }
    return true;
}

// Says whether it converged. In a sweep, each column meets each other, as in a tournament.
INLINE bool orthogonalize(Matrix a, int m, int n, int height) {
    const ColumnGroups groups(n / 2, m);
    const Real tolerance = EPSILON * (2 + sqrtf(m >> groups.shift));
    const int rounds = (n - 1) | 1;
    for (int sweep = 0; sweep < MAX_SWEEPS; ++sweep) {
        bool rotated = false;
        for (int round = 0; round < rounds; ++round) {
            // Pair 0 has the last column of an even number, which stays put while the others circle.
            groups.each(n & 1, (n + 1) / 2, [&](int pair, int lane) {
                const int up = round + pair, down = round - pair;
                const int p = pair == 0 ? n - 1 : up < rounds ? up : up - rounds;
                const int q = down < 0 ? down + rounds : down;
                rotated |= rotate(groups, lane, a[p], a[q], m, height, tolerance);
            });
            sync_item_group();
        }
        if (!item_any(rotated)) return true;
    }
    return false;
}

// Scales each column to about one, and notes its norm and its place, from the longest down.
INLINE void rank_columns(ColumnGroups groups, Matrix a, int m, int n, Column* columns) {
    groups.each(0, n, [&](int c, int lane) {
        Real largest = 0;
        for (int i = lane; i < m; i += groups.width()) largest = fmax(largest, larger_part(a[c][i]));
        const int exponent = exponent_of(groups.largest(largest));
        scale_column(groups, lane, a[c], m, -exponent);
        const Real norm = sqrt(squared_norm(groups, lane, a[c], 0, m));
        if (lane == 0) columns[c].norm = Power(exponent)(norm);
    });
    sync_item_group();
    for (int c = item_thread(); c < n; c += ITEM_THREADS) {
        int place = 0;
        for (int other = 0; other < n; ++other)
            place += other < c ? columns[other].norm >= columns[c].norm : columns[other].norm > columns[c].norm;
        columns[place].source = c;
    }
    sync_item_group();
}

// Writes k columns of the Q of `a`, each turned so that its element of R's diagonal is positive.
INLINE void form_u(Matrix u, int k, Matrix a, int m, int n, const Column* columns) {
    const ColumnGroups groups(k, m);
    const T one = make(1, 0);
    groups.each(0, k, [&](int c, int lane) {
        const T diagonal = c < n ? a[columns[c].source][c] : one;
        const T phase = square(diagonal) > VANISHING ? diagonal / sqrt(square(diagonal)) : one;
        for (int i = lane; i < m; i += groups.width()) u[c][i] = i == c ? phase : zero();
        sync_column_group();
        for (int j = n - 1; j >= 0; --j) reflect(groups, lane, a[columns[j].source], one, columns[j].tau, u[c], j, m);
    });
}

INLINE void decompose_singular(const Item& item) {
    const int m = item.m, n = item.n, height = item.k ? m + n : m;
    Column* const columns = reinterpret_cast<Column*>(item_memory());
    const Matrix a{STAGED ? reinterpret_cast<T*>(columns + n) : static_cast<T*>(item.p[4]), height};
    const ColumnGroups groups(n, m);

    const Input input(item, 1);
    bool finite = true;
    groups.each(0, n, [&](int c, int lane) {
        const int exponent = exponent_of(load_column(groups, lane, input, c, a[c], m, finite));
        for (int i = m + lane; i < height; i += groups.width()) a[c][i] = make(i - m == c, 0);
        if (lane == 0) columns[c].exponent = exponent;
    });
    const bool bad_input = item_any(!finite);
    int exponent = NO_EXPONENT;
    for (int c = 0; c < n; ++c) exponent = max(exponent, columns[c].exponent);
    groups.each(0, n, [&](int c, int lane) { scale_column(groups, lane, a[c], m, HEADROOM - exponent); });
    sync_item_group();

    const bool converged = orthogonalize(a, m, n, height);
    rank_columns(groups, a, m, n, columns);

    const Power restore(exponent - HEADROOM);
    const auto value = [&](int place) { return restore(columns[columns[place].source].norm); };
    for (int c = item_thread(); c < n; c += ITEM_THREADS) static_cast<Real*>(item.p[0])[c] = value(c);
    if (item_thread() == 0 && (bad_input || !converged || !is_finite(value(0))))
        fail(item, bad_input ? Cause::InputNotFinite : Cause::NoResult, 0);
    if (item.k == 0) return;

    groups.each(0, n, [&](int c, int lane) {
        for (int i = lane; i < n; i += groups.width()) matrix(item, 3)[c][i] = a[columns[c].source][m + i];
    });
    factor(a, m, n, columns, false);
    form_u(matrix(item, 2), item.k, a, m, n, columns);
}
