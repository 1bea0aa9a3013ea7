// What the product kernels share.
//
// The operands are those of `Opcode::Product`, c is m×n, and k is the inner dimension. With k = 0,
// neither factor is read. The result also goes to the item's inline download, if it has one.
#pragma once
#include "common.cuh"
#include "product.h"

INLINE T multiply_add(T x, T y, T sum) {
#if IS_COMPLEX
    return {fma(-x.im, y.im, fma(x.re, y.re, sum.re)), fma(x.im, y.re, fma(x.re, y.im, sum.im))};
#else
    return fma(x, y, sum);
#endif
}

INLINE bool in_triangle(unsigned flags, int i, int j) { return flags & UPPER ? i <= j : i >= j; }

// The transpose of b, or a: a matrix whose rows are summed over. A thread walks along one of them.
struct Factor {
    Input input;
    bool self_adjoint, upper;

    INLINE Factor(const Item& item, int operand)
        : input(item, operand),
          self_adjoint(item.flags & (operand == 1 ? SELF_ADJOINT_A : SELF_ADJOINT_B)),
          upper(bool(item.flags & UPPER) == (operand == 1)) {
        if (operand == 2) {
            const int down = input.down;
            input.down = input.across, input.across = down;
        }
    }

    INLINE const T* address(int i, int l) const {
        return input.first + ((long long)i * input.down + (long long)l * input.across);
    }

    // An element, by its address, of a factor that is not self-adjoint.
    INLINE T read(const T* address) const { return input.conjugated ? conj(*address) : *address; }

    // An element of any factor.
    INLINE T operator()(int i, int l) const {
        const bool mirrored = self_adjoint && (upper ? i > l : i < l);
        const T x = input(mirrored ? l : i, mirrored ? i : l);
        return mirrored ? conj(x) : self_adjoint && i == l ? make(real(x), 0) : x;
    }
};

struct Output {
    T* c;
    T* download;
    int ld, m, n;
    unsigned flags;
    T alpha, beta;

    INLINE Output(const Item& item)
        : c(static_cast<T*>(item.p[0])), download(item.download), ld(item.ld[0]), m(item.m), n(item.n),
          flags(item.flags), alpha(coefficient(item, 0, 3)), beta(constant(item, 1)) {}

    INLINE bool has(int i, int j) const {
        return i < m && j < n && (!(flags & TRIANGLE_OF_C) || in_triangle(flags, i, j));
    }

    // The element as it was, if the result depends on it.
    INLINE T old(int i, int j) const { return is_zero(beta) ? zero() : c[i + (long long)j * ld]; }

    INLINE void write(int i, int j, T sum, T old) const {
        T value = is_zero(alpha) ? zero() : scale(alpha, sum);
        if (!is_zero(beta)) value += scale(beta, old);
        if (flags & TRIANGLE_OF_C && i == j) value = make(real(value), 0);
        c[i + (long long)j * ld] = value;
        if (download) download[i + (long long)j * m] = value;
    }
};
