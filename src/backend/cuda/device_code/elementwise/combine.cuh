// The element-wise arithmetic of `Opcode::Combine`. An item has its operands, and in k the bytes in
// an element of p[1].
#pragma once
#include "common.cuh"

enum Combine { SUM, SHIFT, PRODUCT, QUOTIENT, DIVIDE, CAST_REAL, CAST_COMPLEX, FILTER, CHECKED, FIRST_FAILURE, MASKED };

// An element of an input whose parts are `Part`s, one or two of them.
template <class Part>
INLINE T cast(const Input& x, int parts, int i, int j) {
    const Part* element =
        reinterpret_cast<const Part*>(x.first) + parts * ((long long)i * x.down + (long long)j * x.across);
    const Real im = IS_COMPLEX && parts == 2 ? element[1] : 0;
    return make(element[0], x.conjugated ? -im : im);
}

// Passes `fill` a function that gives element (i, j) of the output, for a kind up to CAST_COMPLEX.
// An `Operand` is as an `Input`.
template <class Operand, class Fill>
INLINE void combine(const Item& item, int kind, T alpha, T beta, Fill fill) {
    const Operand x(item, 1), y(item, 2);
    const bool has_x = x.first && !is_zero(alpha), has_y = y.first && !is_zero(beta);
    switch (kind) {
        case SUM:
        case SHIFT:
            return fill([&](int i, int j) {
                const T a = has_x ? x(i, j) : zero(), b = has_y ? y(i, j) : zero();
                const T first = kind == SHIFT ? alpha : has_x ? scale(alpha, a) : zero();
                return has_y ? first + scale(beta, b) : first;
            });
        case PRODUCT: return fill([&](int i, int j) { return x(i, j) * y(i, j); });
        case QUOTIENT:
        case DIVIDE:
            return fill([&](int i, int j) { return quotient(x(i, j), kind == DIVIDE ? alpha : y(i, j)); });
        default: {
            const Input from(item, 1);
            const int parts = kind == CAST_REAL ? 1 : 2;
            const bool wide = item.k == 8 * parts;
            return fill([&](int i, int j) {
                return wide ? cast<double>(from, parts, i, j) : cast<float>(from, parts, i, j);
            });
        }
    }
}
