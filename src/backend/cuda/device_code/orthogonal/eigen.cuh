// The eigenvalues and eigenvectors of a small self-adjoint matrix, by one-sided Jacobi.
//
// A shift makes the matrix positive definite, so that its right singular vectors are its eigenvectors. The values
// are their Rayleigh quotients. p[0] takes the vectors, p[1] is the m×m matrix, of any form, whose lower triangle
// is read, and p[2] takes the values. The item group's memory holds a `Column` for each column, and 2m×m elements.
#pragma once
#include "noise.h"
#include "svd.cuh"

INLINE void decompose_self_adjoint(const Item& item) {
    const int n = item.m;
    Column* const columns = reinterpret_cast<Column*>(item_memory());
    const Matrix a{reinterpret_cast<T*>(columns + n), 2 * n};
    const ColumnGroups groups(n, n);
    const Input input(item, 1);
    const auto element = [&](int i, int c) { return i >= c ? input(i, c) : conj(input(c, i)); };

    bool finite = true, is_real = true;
    groups.each(0, n, [&](int c, int lane) {
        const int exponent = exponent_of(load_column(groups, lane, element, c, a[c], n, finite));
        if (lane == 0) columns[c].exponent = exponent;
    });
    const bool bad_input = item_any(!finite);
    int exponent = NO_EXPONENT;
    for (int c = 0; c < n; ++c) exponent = max(exponent, columns[c].exponent);
    const Power down(-exponent), up(exponent);
    groups.each(0, n, [&](int c, int lane) {
        Real sum = 0;
        for (int i = lane; i < n; i += groups.width()) {
            const T x = down(a[c][i]);
            is_real &= i != c || fabs(imag(x)) <= Real(IS_DOUBLE ? REAL_F64 : REAL_F32);
            a[c][i] = i == c ? make(real(x), 0) : x, a[c][n + i] = make(i == c, 0);
            sum += fabs(real(x)) + fabs(imag(x));
        }
        sum = groups.sum(sum);
        if (lane == 0) columns[c].norm = sum;
    });
    const bool not_real = item_any(!is_real);
    Real shift = 0;
    for (int c = 0; c < n; ++c) shift = fmax(shift, columns[c].norm * Real(1.125));
    for (int c = item_thread(); c < n; c += ITEM_THREADS) a[c][c] += make(shift, 0);
    sync_item_group();

    const bool converged = orthogonalize(a, n, n, 2 * n);
    groups.each(0, n, [&](int c, int lane) {
        const T* const v = a[c] + n;
        Real quotient = 0, squares = 0;
        for (int i = lane; i < n; i += groups.width()) {
            T row = zero();
            for (int k = 0; k < n; ++k) row += down(element(i, k)) * v[k];
            quotient += real(conj(v[i]) * row), squares += square(v[i]);
        }
        quotient = groups.sum(quotient) / groups.sum(squares);
        if (lane == 0) columns[c].norm = bad_input ? 0 : quotient;
    });
    sync_item_group();
    for (int c = item_thread(); c < n; c += ITEM_THREADS) {
        int place = 0;
        for (int other = 0; other < n; ++other)
            place += other < c ? columns[other].norm <= columns[c].norm : columns[other].norm < columns[c].norm;
        const Real value = up(columns[c].norm);
        static_cast<Real*>(item.p[2])[place] = value, finite &= is_finite(value);
        for (int i = 0; i < n; ++i) matrix(item, 0)[place][i] = a[c][n + i];
    }
    if ((item_any(!finite) || not_real || !converged) && item_thread() == 0)
        fail(item, bad_input ? Cause::InputNotFinite : not_real ? Cause::NotReal : Cause::NoResult, 0);
}
