// What the factorisations and the solve share.
#pragma once
#include "common.cuh"
#include "solvers.h"

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = ~0u;

#ifdef REGISTERS
// The blocks to ask for on each multiprocessor, so that a thread is held to REGISTERS, or to twice
// as many for the widest type. Some GPUs hold no more than 16.
INLINE constexpr int resident_blocks(int threads) {
    const int blocks = 65536 / (threads * REGISTERS * (sizeof(T) > 8 ? 2 : 1));
    return blocks < 1 ? 1 : blocks > 16 ? 16 : blocks;
}
#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS, resident_blocks(THREADS))
#endif

template <class Element = T>
INLINE Element* operand(const Item& item, int k) {
    Element* pointer = static_cast<Element*>(item.p[k]);
    // Loads known not to be from shared memory can move past the stores to it.
    __builtin_assume(__isGlobal(pointer));
    return pointer;
}

// A place in a matrix, from which elements at constant distances cost one instruction to address.
struct Cursor {
    T* origin;
    int ld;

    INLINE Cursor(T* matrix, int ld, int i, int j) : origin(matrix + i + (long long)j * ld), ld(ld) {
        // Otherwise the compiler folds i and j back into every address, at ten instructions each.
        asm("" : "+l"(origin));
        __builtin_assume(__isGlobal(origin));
    }

    INLINE Cursor(const Item& item, int k, int i, int j) : Cursor(operand(item, k), item.ld[k], i, j) {}

    INLINE T& operator()(int down, int across) const { return origin[down + (long long)across * ld]; }
};

// Taken from one lane, so that the compiler sees that branches on it keep a warp together, and
// emits no second version of the shuffles under them.
INLINE int warp_index() { return __shfl_sync(ALL_LANES, int(threadIdx.x / WARP), 0); }

// The size by which pivots are compared.
INLINE Real magnitude(T x) { return IS_COMPLEX ? fabs(real(x)) + fabs(imag(x)) : fabs(real(x)); }

// c - a b, in fused operations alone.
INLINE Real minus_product(Real c, Real a, Real b) { return fma(-a, b, c); }

#if IS_COMPLEX
INLINE T minus_product(T c, T a, Real b) { return {fma(-a.re, b, c.re), fma(-a.im, b, c.im)}; }
INLINE T minus_product(T c, T a, T b) {
    return {fma(a.im, b.im, fma(-a.re, b.re, c.re)), fma(-a.im, b.re, fma(-a.re, b.im, c.im))};
}
#endif

// The `x` of lane `from` within each run of `width` lanes. The whole warp must call it.
INLINE T broadcast(T x, int from, int width = WARP) {
    return make(__shfl_sync(ALL_LANES, real(x), from, width),
                IS_COMPLEX ? __shfl_sync(ALL_LANES, imag(x), from, width) : 0);
}

// Divides by multiplying with an approximate inverse. One correction makes a real quotient exact
// whenever it is representable, so that equal rows cancel and small integer systems come out exact.
template <class Value>
struct Divisor {
    Value value, inverse;

    INLINE T divide(T x) const {
        const T quotient = x * inverse;
        return minus_product(quotient, minus_product(x, quotient, value), -inverse);
    }
};

// A `Divisor` for any finite value but zero: extremes, whose inverse is out of range, are rescaled.
struct ScaledDivisor {
    Real scale;
    Divisor<T> scaled;

    ScaledDivisor() = default;

    INLINE explicit ScaledDivisor(T value) {
        constexpr Real LARGE = IS_DOUBLE ? 0x1p1000 : 0x1p120;
        const Real size = magnitude(value);
        scale = size < 1 / LARGE ? Real(0x1p64) : size > LARGE ? Real(0x1p-8) : Real(1);
        scaled = {value * scale, make(1, 0) / (value * scale)};
    }

    INLINE T divide(T x) const { return scaled.divide(x * scale); }
};
