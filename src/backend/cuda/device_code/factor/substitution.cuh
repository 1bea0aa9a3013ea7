// A back substitution for the rare paths, which any factorisation's threads can run after their work.
//
// It takes any order and any finite diagonal, keeps no shared memory of its own, and is slower than
// solve.cuh. N threads work on one matrix: one thread, several warps, or a run of up to all lanes in one
// warp. In the last case the order is at most N, and the whole warp makes each call, each run for its own matrix.
#pragma once
#include "solvers.cuh"

template <int N>
INLINE void synchronize() {
    if constexpr (N > WARP) __syncthreads(); else if constexpr (N > 1) __syncwarp();
}

// Whether these N threads must take a branch: if they `want` to, or others that they keep company do.
template <int N>
INLINE bool must_enter(bool want) { return N == 1 || N >= WARP ? want : __any_sync(ALL_LANES, want); }

// Combines one value from each of the N threads, and gives them all the result.
template <int N, class Value, class Combine>
INLINE Value all_reduce(Value value, Combine combine) {
    UNROLL for (int step = 1; step < (N < WARP ? N : WARP); step *= 2) {
        value = combine(value, __shfl_xor_sync(ALL_LANES, value, step));
    }
    if constexpr (N > WARP) {
        __shared__ Value parts[N / WARP];
        if (threadIdx.x % WARP == 0) parts[threadIdx.x / WARP] = value;
        __syncthreads();
        value = parts[0];
        _Pragma("unroll 1") for (int warp = 1; warp < N / WARP; ++warp) value = combine(value, parts[warp]);
        __syncthreads();
    }
    return value;
}

struct Least {
    template <class Value>
    INLINE Value operator()(Value x, Value y) const { return y < x ? y : x; }
};

struct Greatest {
    template <class Value>
    INLINE Value operator()(Value x, Value y) const { return y > x ? y : x; }
};

struct Sum {
    template <class Value>
    INLINE Value operator()(Value x, Value y) const { return x + y; }
};

// An upper triangular matrix. With negative steps, it is a lower one in reverse order.
struct Upper {
    const T* first;
    int down, across;
    bool unit, conjugated;

    INLINE T operator()(int i, int j) const {
        const T x = first[(long long)i * down + (long long)j * across];
        return IS_COMPLEX && conjugated ? conj(x) : x;
    }
};

// The square of a modulus, in double precision for its range.
INLINE double wide_square(T x) {
    const double re = real(x), im = imag(x);
    return IS_COMPLEX ? re * re + im * im : re * re;
}

// Solves with the first n rows and columns of `a`, in place of the `x(i)`. For each row i, the sum of
// |scale · a(i, j) · x(j)|² over j goes to `note(i, part)`, in parts. It begins and ends with a barrier.
template <int N, class Triangle, class Unknown, class Note>
INLINE void back_substitute(const Triangle& a, int n, Unknown x, Real scale, Note note) {
    // A panel has a column for each of these lanes, which fetch AHEAD columns at a time.
    constexpr int LANES = N < WARP ? N : WARP, AHEAD = LANES < 4 ? LANES : 4;
    const int rank = threadIdx.x % N;
    int end = n;
    do {
        const int first = max(end - LANES, 0);
        synchronize<N>();
        if (rank < LANES) {
            const int i = first + rank;
            const ScaledDivisor divisor(i < end && !a.unit ? a(i, i) : make(1, 0));
            const auto depends = [&](int lane) { return lane > rank && first + lane < end; };
            T rest = i < end ? x(i) : zero();
            double squares = 0;
            _Pragma("unroll 1") for (int last = LANES - 1; last > 0; last -= AHEAD) {
                T elements[AHEAD];
                UNROLL for (int d = 0; d < AHEAD; ++d) elements[d] = depends(last - d) ? a(i, first + last - d) : zero();
                UNROLL for (int d = 0; d < AHEAD; ++d) {
                    const T term = elements[d] * broadcast(divisor.divide(rest), last - d, LANES);
                    if (depends(last - d)) rest -= term, squares += wide_square(term * scale);
                }
            }
            if (i < end) x(i) = divisor.divide(rest), note(i, squares + wide_square(rest * scale));
        }
        if constexpr (N > WARP) {
            // With four lanes to a row, a warp reads whole sectors whether `a` is transposed or not.
            constexpr int SHARES = 4;
            __syncthreads();
            _Pragma("unroll 1") for (int top = 0; top < first; top += N / SHARES) {
                const int i = top + rank / SHARES;
                T sum = zero();
                double squares = 0;
                if (i < first) {
                    // A small block has no registers to spare, and few rows.
                    _Pragma("unroll (N < 256 ? 1 : WARP / SHARES)") for (int e = 0; e < WARP / SHARES; ++e) {
                        const int j = first + rank % SHARES + SHARES * e;
                        const T term = a(i, j) * x(j);
                        sum += term, squares += wide_square(term * scale);
                    }
                }
                sum = make(all_reduce<SHARES>(real(sum), Sum{}), IS_COMPLEX ? all_reduce<SHARES>(imag(sum), Sum{}) : 0);
                squares = all_reduce<SHARES>(squares, Sum{});
                if (i < first && rank % SHARES == 0) x(i) -= sum, note(i, squares);
            }
        } else if constexpr (N == 1) {
            _Pragma("unroll 1") for (int i = 0; i < first; ++i) {
                const T term = a(i, first) * x(first);
                x(i) -= term, note(i, wide_square(term * scale));
            }
        }
        end = first;
    } while ((N == 1 || N > WARP) && end > 0);
    synchronize<N>();
}
