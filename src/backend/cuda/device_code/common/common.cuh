// What every kernel shares: the element type, the table of items, and failure reports.
//
// IS_DOUBLE and IS_COMPLEX select the element. The host makes each header whose name ends in `.h` from
// its own definitions, in the `shared!` block that has that name.
#pragma once

#define INLINE __device__ __forceinline__
// Register arrays stay in registers only while every index is a constant.
#define UNROLL _Pragma("unroll")
// Messages between the blocks of a cluster need sm_90 and NVRTC 12.1. Without them the host launches no
// cluster.
#define CLUSTER_MESSAGES (__CUDA_ARCH__ >= 900 && !(__CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ == 0))

#if IS_DOUBLE
using Real = double;
#else
using Real = float;
#endif

constexpr Real EPSILON = IS_DOUBLE ? 0x1p-52 : 0x1p-23;

INLINE bool is_finite(Real x) { return isfinite(x); }

#if IS_COMPLEX
struct __align__(2 * sizeof(Real)) T {
    Real re, im;
};

INLINE T make(Real re, Real im) { return {re, im}; }
INLINE Real real(T x) { return x.re; }
INLINE Real imag(T x) { return x.im; }
INLINE T conj(T x) { return {x.re, -x.im}; }
INLINE bool is_finite(T x) { return is_finite(x.re) && is_finite(x.im); }

INLINE T operator-(T x) { return {-x.re, -x.im}; }
INLINE T operator+(T x, T y) { return {x.re + y.re, x.im + y.im}; }
INLINE T operator-(T x, T y) { return {x.re - y.re, x.im - y.im}; }
INLINE T operator*(T x, T y) { return {x.re * y.re - x.im * y.im, x.re * y.im + x.im * y.re}; }
INLINE T operator*(T x, Real y) { return {x.re * y, x.im * y}; }
INLINE T operator/(T x, Real y) { return {x.re / y, x.im / y}; }

// Smith's method: the squares of y's parts, which could overflow, are never formed.
INLINE T operator/(T x, T y) {
    if (fabs(y.re) < fabs(y.im)) {
        x = {x.im, -x.re};
        y = {y.im, -y.re};
    }
    const Real ratio = y.im / y.re;
    return T{x.re + x.im * ratio, x.im - x.re * ratio} / (y.re + y.im * ratio);
}

INLINE T& operator+=(T& x, T y) { return x = x + y; }
INLINE T& operator-=(T& x, T y) { return x = x - y; }
INLINE T& operator*=(T& x, T y) { return x = x * y; }
#else
using T = Real;

INLINE T make(Real re, Real) { return re; }
INLINE Real real(T x) { return x; }
INLINE Real imag(T) { return 0; }
INLINE T conj(T x) { return x; }
#endif

INLINE T zero() { return make(0, 0); }
INLINE bool is_zero(T x) { return real(x) == 0 && imag(x) == 0; }

// A complex division adds its operands' parts, which must not overflow.
INLINE T quotient(T x, T y) {
    const Real largest = fmax(fmax(fabs(real(x)), fabs(imag(x))), fmax(fabs(real(y)), fabs(imag(y))));
    const Real scale = IS_COMPLEX && !is_finite(2 * largest) ? 0.5 : 1;
    return (x * scale) / (y * scale);
}

// The most terms that a thread adds in turn, where there are many more. A running sum of k like terms
// can be off by k·ε/4.
constexpr unsigned PIECE_TERMS = 2048;

#include "opcode.h"
#include "report.h"
// An item's layout needs `T` and `Report`.
#include "item.h"

#define IS_F32 (!IS_DOUBLE && !IS_COMPLEX)
#define LAUNCH const __grid_constant__ Launch launch

// Reports an item's first bad pivot, counted from 0. Call it at most once, from one thread of the item's
// first block.
INLINE void fail(const Item& item, unsigned cause, int pivot) {
    item.report->code = unsigned(pivot) << CAUSE_BITS | cause;
}

template <class Pointee>
INLINE Pointee* advance(Pointee* pointer, unsigned stride, unsigned index) {
    return reinterpret_cast<Pointee*>((unsigned long long)pointer + (unsigned long long)stride * index);
}

// Item `index` of a launch that has no table. Its report is not zeroed.
INLINE Item strided_item(const Launch& launch, unsigned index) {
    Item item = launch.first;
    UNROLL for (int k = 0; k < ARGS; ++k) item.p[k] = advance(item.p[k], launch.strides[k], index);
    item.download = advance(item.download, launch.download_stride, index);
    item.report = advance(item.report, launch.status_stride, index);
    return item;
}

// Puts this block's item in shared memory, in one trip across the bus, and zeroes its status. Ends
// with a barrier. A block has at least eight threads.
INLINE const Item& block_item(const Launch& launch) {
    __shared__ Item item;
    if (launch.table) {
        if (threadIdx.x < sizeof(Item) / sizeof(uint4)) {
            reinterpret_cast<uint4*>(&item)[threadIdx.x] =
                reinterpret_cast<const uint4*>(launch.table + blockIdx.x)[threadIdx.x];
        }
    } else if (threadIdx.x == 0) {
        item = strided_item(launch, blockIdx.x);
        if (launch.status_stride && blockIdx.y == 0) item.report->code = 0;
    }
    __syncthreads();
    return item;
}

INLINE bool is_transposed(const Item& item, int k) { return item.forms >> 2 * k & 1; }
INLINE bool is_conjugated(const Item& item, int k) { return IS_COMPLEX && item.forms >> 2 * k & 2; }

// An input of any form.
struct Input {
    const T* first;
    int down, across;
    bool conjugated;

    INLINE Input(const Item& item, int k)
        : first(static_cast<const T*>(item.p[k])),
          down(is_transposed(item, k) ? item.ld[k] : 1),
          across(is_transposed(item, k) ? 1 : item.ld[k]),
          conjugated(is_conjugated(item, k)) {}

    INLINE T operator()(int i, int j) const {
        const T x = first[(long long)i * down + (long long)j * across];
        return IS_COMPLEX && conjugated ? conj(x) : x;
    }
};

INLINE T constant(const Item& item, int which) {
    return make(item.constants[which][0], item.constants[which][1]);
}

// factor · x. With a real factor, an infinity in one part of x leaves the other alone.
INLINE T scale(T factor, T x) { return imag(factor) == 0 ? x * real(factor) : factor * x; }

// A constant, times the 1×1 operand `k` if that is present and the constant is not zero.
INLINE T coefficient(const Item& item, int which, int k) {
    const T host = constant(item, which);
    return item.p[k] && !is_zero(host) ? scale(host, *static_cast<const T*>(item.p[k])) : host;
}

// Gives a scalar result to p[0], and to the host.
template <typename Value>
INLINE void publish(const Item& item, Value value) {
    *static_cast<Value*>(item.p[0]) = value;
    *reinterpret_cast<Value*>(item.report->value) = value;
}
