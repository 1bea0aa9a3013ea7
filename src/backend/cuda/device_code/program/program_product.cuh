// Products and reductions in a generated kernel.
//
// A product passes `finish` each element of a·b once, with its row and its column.
#pragma once
#include "program.cuh"
#include "solvers.cuh"

namespace program {

// The self-adjoint matrix that the lower triangle of `A` stands for.
template <class A>
struct Mirrored {
    static constexpr int M = A::M, N = A::N;
    A a;

    INLINE T operator()(int i, int j) const {
        const T x = a(max(i, j), min(i, j));
        return i > j ? x : i < j ? conj(x) : make(real(x), 0);
    }
};

template <class A>
INLINE Mirrored<A> mirrored(A a) { return {a}; }

// A thread adds up ROWS×COLS elements at a time. They are spread out, so that neighbours read different banks.
template <int ROWS, int COLS, class A, class B, class Finish>
INLINE void multiply(A a, B b, Finish finish) {
    constexpr int M = A::M, N = B::N, K = A::N, DOWN = (M + ROWS - 1) / ROWS, ACROSS = (N + COLS - 1) / COLS;
    constexpr int ROUNDS = (DOWN * ACROSS + G - 1) / G, AHEAD = IS_UNROLLED || K * ROWS * COLS <= 256 ? K : 4;
    _Pragma("unroll (IS_UNROLLED || ROUNDS * K * ROWS * COLS <= 256 ? ROUNDS : 1)") for (int round = 0; round < ROUNDS; ++round) {
        const unsigned tile = round * G + rank();
        if (tile >= DOWN * ACROSS) break;
        const int top = tile % DOWN, left = tile / DOWN;
        T sums[ROWS][COLS] = {};
        _Pragma("unroll AHEAD") for (int k = 0; k < K; ++k) {
            T column[ROWS];
            UNROLL for (int r = 0; r < ROWS; ++r) column[r] = a((r + 1) * DOWN <= M ? top + r * DOWN : min(top + r * DOWN, M - 1), k);
            UNROLL for (int c = 0; c < COLS; ++c) {
                const T x = b(k, (c + 1) * ACROSS <= N ? left + c * ACROSS : min(left + c * ACROSS, N - 1));
                UNROLL for (int r = 0; r < ROWS; ++r) sums[r][c] = minus_product(sums[r][c], -column[r], x);
            }
        }
        UNROLL for (int c = 0; c < COLS; ++c) {
            UNROLL for (int r = 0; r < ROWS; ++r) {
                const int i = top + r * DOWN, j = left + c * ACROSS;
                if (((r + 1) * DOWN <= M || i < M) && ((c + 1) * ACROSS <= N || j < N)) finish(i, j, sums[r][c]);
            }
        }
    }
}

#if IS_DOUBLE && !IS_COMPLEX && __CUDA_ARCH__ >= 800
// A warp adds up ROWS×COLS tiles of 8×8 at a time, on the tensor cores.
template <int ROWS, int COLS, class A, class B, class Finish>
INLINE void multiply_tiles(A a, B b, Finish finish) {
    constexpr int M = A::M, N = B::N, K = A::N, WARPS = MEETING / 32;
    constexpr int DOWN = (M + 8 * ROWS - 1) / (8 * ROWS), ACROSS = (N + 8 * COLS - 1) / (8 * COLS);
    constexpr int ROUNDS = (DOWN * ACROSS + WARPS - 1) / WARPS;
    const int outer = threadIdx.x % 32 / 4, inner = threadIdx.x % 4;
    // With a tile's last four columns in this order, its loads and its stores all spread over the banks.
    const auto column = [](int j) { return j ^ j >> 2; };
    _Pragma("unroll 1") for (int round = 0; round < ROUNDS; ++round) {
        const unsigned block = round * WARPS + threadIdx.x % MEETING / 32;
        if (block >= DOWN * ACROSS) break;
        const int top = block % DOWN * 8 * ROWS + outer, left = block / DOWN * 8 * COLS;
        double sums[ROWS][COLS][2] = {};
        _Pragma("unroll 4") for (int first = 0; first < K; first += 4) {
            const int k = K % 4 ? min(first + inner, K - 1) : first + inner;
            const bool exists = K % 4 == 0 || first + inner < K;
            double x[ROWS], y[COLS];
            UNROLL for (int r = 0; r < ROWS; ++r) x[r] = exists ? a(min(top + 8 * r, M - 1), k) : 0;
            UNROLL for (int c = 0; c < COLS; ++c) y[c] = exists ? b(k, min(left + 8 * c + column(outer), N - 1)) : 0;
            UNROLL for (int c = 0; c < COLS; ++c) {
                UNROLL for (int r = 0; r < ROWS; r += __CUDA_ARCH__ >= 900 && ROWS % 2 == 0 ? 2 : 1) {
                    if constexpr (__CUDA_ARCH__ >= 900 && ROWS % 2 == 0) {
                        asm volatile("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                            : "+d"(sums[r][c][0]), "+d"(sums[r][c][1]), "+d"(sums[r + 1][c][0]), "+d"(sums[r + 1][c][1])
                            : "d"(x[r]), "d"(x[r + 1]), "d"(y[c]));
                    } else {
                        asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
                            : "+d"(sums[r][c][0]), "+d"(sums[r][c][1]) : "d"(x[r]), "d"(y[c]));
                    }
                }
            }
        }
        UNROLL for (int c = 0; c < 2 * COLS; ++c) {
            UNROLL for (int r = 0; r < ROWS; ++r) {
                const int i = top + 8 * r, j = left + c / 2 * 8 + column(2 * inner + c % 2);
                if (i < M && j < N) finish(i, j, sums[r][c / 2][c % 2]);
            }
        }
    }
}
#endif

// Combines `term(i, j)` over an M×N matrix. Each thread of the item group gets the result.
template <int M, int N, class Value, class Term, class Join>
INLINE Value fold(Value value, Term term, Join join) {
    constexpr int LANES = M * N <= 8 ? 1 : G < 32 ? G : 32;
    _Pragma("unroll (IS_UNROLLED ? M * N : M * N <= 32 * LANES ? 32 : 4)") for (int first = 0; first < M * N; first += LANES) {
        const unsigned e = first + threadIdx.x % LANES;
        if (e < M * N) value = join(value, term(e % M, e / M));
    }
    UNROLL for (int step = 1; step < LANES; step *= 2) value = join(value, __shfl_xor_sync(~0u, value, step));
    return value;
}

template <int M, int N, class Term>
INLINE T sum(Term term) {
    const auto plus = [](Real x, Real y) { return x + y; };
    const Real re = fold<M, N>(Real(0), [&](int i, int j) { return real(term(i, j)); }, plus);
    return make(re, IS_COMPLEX ? fold<M, N>(Real(0), [&](int i, int j) { return imag(term(i, j)); }, plus) : 0);
}

template <class A>
INLINE T squared_norm(A a, Real factor = 1) {
    return sum<A::M, A::N>([&](int i, int j) {
        const T x = a(i, j) * factor;
        return make(IS_COMPLEX ? real(x) * real(x) + imag(x) * imag(x) : real(x) * real(x), 0);
    });
}

// Squares that overflow, or that may have underflowed, take a second pass with a scale.
template <class A>
INLINE T norm(A a) {
    constexpr Real SCALE = IS_DOUBLE ? 0x1p600 : 0x1p90, TINY = IS_DOUBLE ? 1e-250 : 1e-28;
    Real squares = real(squared_norm(a));
    const Real factor = isinf(squares) ? 1 / SCALE : squares < TINY ? SCALE : 1;
    if (G == 1 ? factor != 1 : __any_sync(~0u, factor != 1)) squares = real(squared_norm(a, factor));
    return make(sqrt(squares) * (factor == 1 ? 1 : factor == SCALE ? 1 / SCALE : SCALE), 0);
}

template <class A>
INLINE T max_abs(A a) {
    const auto modulus = [&](int i, int j) {
        const Real re = real(a(i, j)), im = imag(a(i, j));
        // `hypot` would let an infinity hide a NaN.
        return !IS_COMPLEX ? fabs(re) : isnan(re) || isnan(im) ? re + im : hypot(re, im);
    };
    return make(fold<A::M, A::N>(Real(0), modulus, [](Real most, Real x) { return x > most || isnan(x) ? x : most; }), 0);
}

}  // namespace program
