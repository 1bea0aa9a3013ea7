// The arithmetic of reductions, in double precision whatever the type.
//
// Every kernel adds in this order, so that a value has the same bits whichever computes it:
//
// 1. The elements are cut into tiles, each of ROWS rows of 32. A tile's columns are summed downwards.
// 2. Tile t belongs to strand t % STRANDS. A strand adds its tiles' column sums, tile by tile.
// 3. `merge_lanes` adds the 32 columns of a strand, and then the strands.
//
// All sums start from +0, so elements and strands that are missing may count as zeros. But the sum of one
// element is that element, with the sign of its zero.
#pragma once
#include "common.cuh"
#include "reduce.h"

constexpr int ROWS = TILE / 32, WIDEST = PARTIAL_BYTES / sizeof(double);
constexpr double TINY = 0x1p-500, HUGE_NUMBER = 0x1p480, UP = 0x1p600, DOWN = 0x1p-600;

// A sum's parts, or a magnitude. For a norm of doubles, the sums of the squares of the middling, the
// tiny and the huge numbers; the last two are scaled towards the middle.
template <Reduction::Kind KIND>
struct Partial {
    static constexpr int WIDTH =
        KIND <= Reduction::Sum && IS_COMPLEX ? 2 : KIND == Reduction::Norm && IS_DOUBLE ? WIDEST : 1;
    double part[WIDTH];

    template <class Double>
    static INLINE Partial load(Double* from, int step) {
        Partial loaded;
        UNROLL for (int w = 0; w < WIDTH; ++w) loaded.part[w] = from[w * step];
        return loaded;
    }

    INLINE void store(double* to, int step) const {
        UNROLL for (int w = 0; w < WIDTH; ++w) to[w * step] = part[w];
    }

    INLINE void merge(Partial other) {
        UNROLL for (int w = 0; w < WIDTH; ++w) {
            const double x = other.part[w];
            part[w] = KIND != Reduction::MaxAbs ? part[w] + x : x > part[w] || isnan(x) ? x : part[w];
        }
    }

    // The whole warp calls it. Each lane gets the result of the LANES that it is among.
    template <int LANES>
    INLINE void merge_lanes() {
        UNROLL for (int distance = LANES / 2; distance > 0; distance /= 2) {
            Partial other;
            UNROLL for (int w = 0; w < WIDTH; ++w) other.part[w] = __shfl_xor_sync(~0u, part[w], distance);
            merge(other);
        }
    }

    static INLINE Partial square(double x) {
        if constexpr (WIDTH == WIDEST) {
            const bool tiny = fabs(x) < TINY, huge = fabs(x) > HUGE_NUMBER;
            x *= tiny ? UP : huge ? DOWN : 1;
            x *= x;
            return {tiny || huge ? 0 : x, tiny ? x : 0, huge ? x : 0};
        }
        return {x * x};
    }

    // Out of line, since it is long. `hypot` would let an infinity hide a NaN.
    static __device__ __noinline__ double magnitude(double re, double im) {
        return isnan(re) || isnan(im) ? re + im : hypot(re, im);
    }

    // What one element adds. Only a dot product reads `b`.
    static INLINE Partial term(T a, T b) {
        const double re = real(a), im = imag(a);
        if constexpr (WIDTH == 2) {
            if (KIND == Reduction::Sum) return {re, im};
            return {re * real(b) + im * imag(b), re * imag(b) - im * real(b)};
        }
        if (KIND <= Reduction::Sum) return {KIND == Reduction::Dot ? re * real(b) : re};
        if (KIND == Reduction::MaxAbs) return {IS_COMPLEX ? magnitude(re, im) : fabs(re)};
        Partial sum = square(re);
        if (IS_COMPLEX) sum.merge(square(im));
        return sum;
    }

    INLINE T value() const {
        if constexpr (WIDTH == 2) return make(part[0], part[1]);
        if constexpr (WIDTH == WIDEST) {
            if (!isnan(part[0]) && (part[1] != 0 || part[2] != 0))
                return make(hypot(sqrt(part[2]) * UP, hypot(sqrt(part[0]), sqrt(part[1]) * DOWN)), 0);
        }
        return make(KIND == Reduction::Norm ? sqrt(part[0]) : part[0], 0);
    }
};

// Whether the value is real, whatever the elements are.
INLINE bool is_real(int reduction) { return reduction >= Reduction::MaxAbs; }
