// The element-wise arithmetic of `Opcode::Combine`. An item has its operands, and in k the bytes in
// an element of p[1].
#pragma once
#include "common.cuh"

// An element of an input whose parts are `Component`s, one or two of them.
template <class Component>
INLINE T cast(const Input& x, int parts, int i, int j) {
    const Component* element =
        reinterpret_cast<const Component*>(x.first) + parts * ((long long)i * x.down + (long long)j * x.across);
    const Real im = IS_COMPLEX && parts == 2 ? element[1] : 0;
    return make(element[0], x.conjugated ? -im : im);
}

// Passes `fill` a function that gives element (i, j) of the output, for a kind up to Combine::CastComplex.
// An `Operand` is as an `Input`.
template <class Operand, class Fill>
INLINE void combine(const Item& item, int kind, T alpha, T beta, Fill fill) {
    const Operand x(item, 1), y(item, 2);
    const bool has_x = x.first && !is_zero(alpha), has_y = y.first && !is_zero(beta);
    switch (kind) {
        case Combine::Sum:
        case Combine::Shift:
            return fill([&](int i, int j) {
                const T a = has_x ? x(i, j) : zero(), b = has_y ? y(i, j) : zero();
                const T first = kind == Combine::Shift ? alpha : has_x ? scale(alpha, a) : zero();
                return has_y ? first + scale(beta, b) : first;
            });
        case Combine::Product: return fill([&](int i, int j) { return x(i, j) * y(i, j); });
        case Combine::Quotient:
        case Combine::Divide:
            return fill([&](int i, int j) { return quotient(x(i, j), kind == Combine::Divide ? alpha : y(i, j)); });
        default: {
            const Input from(item, 1);
            const int parts = kind == Combine::CastReal ? 1 : 2;
            const bool wide = item.k == 8 * parts;
            return fill([&](int i, int j) {
                return wide ? cast<double>(from, parts, i, j) : cast<float>(from, parts, i, j);
            });
        }
    }
}
