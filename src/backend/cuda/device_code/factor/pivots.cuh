// How the factorisations choose and take their pivots.
#pragma once
#include "noise.cuh"

// Exact for perfect squares. The value is NaN unless `x` is positive and finite.
INLINE Divisor<Real> square_root(Real x) {
    const Real inverse = rsqrt(x), root = x * inverse;
    return {fma(fma(-root, root, x), inverse / 2, root), inverse};
}

// The bits of a magnitude. They order as the numbers do, with NaN above all, so a NaN is chosen as
// the pivot, and reported, as soon as its column is reached.
#if IS_DOUBLE
using Key = unsigned long long;
INLINE Key key_of(T x) { return __double_as_longlong(magnitude(x)); }
#else
using Key = unsigned;
INLINE Key key_of(T x) { return __float_as_uint(magnitude(x)); }
#endif

// A candidate for pivot is named by `position << ROW_BITS | row`, so the least name is the first.
constexpr int ROW_BITS = 10;
constexpr unsigned NONE = ~0u;

INLINE unsigned warp_max(unsigned x) {
#if __CUDA_ARCH__ >= 800
    return __reduce_max_sync(ALL_LANES, x);
#else
    UNROLL for (int step = 1; step < WARP; step *= 2) x = max(x, __shfl_xor_sync(ALL_LANES, x, step));
    return x;
#endif
}

// The least name among the lanes with the greatest key.
INLINE unsigned warp_best(Key key, unsigned name) {
    bool leads = true;
    UNROLL for (int shift = 8 * sizeof(Key) - 32; shift >= 0; shift -= 32) {
        const unsigned word = leads ? unsigned(key >> shift) : 0;
        leads &= word == warp_max(word);
    }
    return ~warp_max(leads ? ~name : 0);
}

// Whether one candidate is better than another.
INLINE bool precedes(Key key, unsigned name, Key other_key, unsigned other_name) {
    return (key > other_key) | ((key == other_key) & (name < other_name));
}

INLINE unsigned name_of(int position, int row) { return unsigned(position) << ROW_BITS | row; }
INLINE int row_of(unsigned name) { return name & ((1 << ROW_BITS) - 1); }

// Under a zero pivot all is zero already, and should stay so instead of becoming NaN.
INLINE ScaledDivisor divisor_of(T pivot) { return ScaledDivisor(is_zero(pivot) ? make(1, 0) : pivot); }
