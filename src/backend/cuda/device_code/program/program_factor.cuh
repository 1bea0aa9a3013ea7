// Cholesky, LU, triangular solves and determinants in a generated kernel. A factorization gives its status.
//
// The steps' own part of the rule on noise is the screen. One thread then applies `noise.cuh`, as a call of its
// own so that it takes no registers from the rest.
#pragma once
#include "determinant.cuh"
#include "noise.cuh"
#include "program.cuh"

namespace program {

INLINE unsigned status_of(Finding verdict, bool cholesky) {
    return verdict == SOUND ? 0 : unsigned(index_of(verdict)) << CAUSE_BITS | cause_of(verdict, cholesky);
}

// The workspace of a verdict. That of a large matrix is the scratch, since a deep stack takes much device memory.
template <int N>
struct Terms {
    NoiseTerm local[N <= STACK_ORDER ? N : 1];

    INLINE NoiseTerm* get() {
        char* const scratch = ITEM_MEMORY;
        return N <= STACK_ORDER ? local : reinterpret_cast<NoiseTerm*>(scratch + (unsigned long long)scratch % 8);
    }
};

template <int N>
__device__ __noinline__ unsigned judge_cholesky(T* l, int ld, Finding worst) {
    Terms<N> terms;
    return status_of(settle<1>({l, ld, N}, true, worst, terms.get(), true), true);
}

template <int N>
__device__ __noinline__ unsigned judge_factors(T* lu, int ld, int* perm, bool lenient) {
    const Factors factors{lu, ld, N};
    _Pragma("unroll 1") for (int k = 0; k < N; ++k) {
        if (!is_finite(factors(k, k))) return status_of(finding(OVERFLOWED, k), false);
    }
    Terms<N> terms;
    const Finding verdict = judge_lu<1>(factors, lenient, terms.get());
    if (verdict != SOUND) perm[N] = NO_SIGN;
    return status_of(verdict, false);
}

// Whether a Cholesky pivot plainly passes the screen, given its element of the matrix. A NaN does not.
INLINE bool is_plain(Real pivot, T element) {
    return pivot > SCREEN * real(element) && (!IS_COMPLEX || fabs(imag(element)) <= EPSILON * real(element));
}

// The square root of a pivot, given its inverse. It is exact for a perfect square.
INLINE Real root_of(Real pivot, Real inverse) {
    const Real root = pivot * inverse;
    return fma(fma(-root, root, pivot), inverse / 2, root);
}

// The factor of a small matrix, which each thread computes for itself and keeps in its registers.
template <int N>
struct Cholesky {
    // The diagonal holds the pivots, which are the squares of the factor's.
    T l[N][N];
    Real inverses[N];
    unsigned status = 0;

    template <class A>
    INLINE Cholesky(A a, bool lenient) {
        bool passes = true;
        unsigned lost = 0;
        UNROLL for (int j = 0; j < N; ++j) {
            UNROLL for (int i = j; i < N; ++i) {
                T rest = a(i, j);
                UNROLL for (int k = 0; k < j; ++k) rest = minus_product(rest, l[i][k], conj(l[j][k]));
                if (i == j) inverses[j] = rsqrt(real(rest)), passes &= is_plain(real(rest), a(j, j));
                if (i == j && j > 0) lost += lost_bits(real(rest), a(j, j));
                l[i][j] = i == j ? rest : rest * inverses[j];
            }
        }
        // Two pivots that are no suspects lose too little to hide a singular matrix.
        Finding worst = N > 3 ? with_lost_bits(SOUND, lost, lenient) : SOUND;
        if (passes && worst == SOUND) return;
        // A lenient factorization has no suspects to examine, and may be expected to fail.
        if (lenient) {
            UNROLL for (int j = 0; j < N; ++j) worst = min(worst, screen_cholesky(real((*this)(j, j)), a(j, j), j, true));
            status = status_of(worst, true);
            return;
        }
        T copy[N * N], diagonal[N];
        UNROLL for (int j = 0; j < N; ++j) {
            diagonal[j] = a(j, j);
            UNROLL for (int i = j; i < N; ++i) copy[i + j * N] = (*this)(i, j);
        }
        _Pragma("unroll 1") for (int j = 0; j < N; ++j) worst = min(worst, screen_cholesky(real(copy[j * (N + 1)]), diagonal[j], j, false));
        status = judge_cholesky<N>(copy, N, worst);
    }

    INLINE T operator()(int i, int j) const { return i == j ? make(root_of(real(l[j][j]), inverses[j]), 0) : l[i][j]; }

    template <class L>
    INLINE void store(L to) const {
        barrier();
        if (rank() != 0) return;
        UNROLL for (int j = 0; j < N; ++j) {
            UNROLL for (int i = j; i < N; ++i) to.set(i, j, (*this)(i, j));
        }
    }

    // A thread takes a column at a time.
    template <class X, class B>
    INLINE void solve(X x, B b) const {
        _Pragma("unroll (IS_UNROLLED ? X::N : X::N * N * N <= 256 * G ? 16 : 1)") for (int first = 0; first < X::N; first += G) {
            const int c = first + rank();
            if (c >= X::N) break;
            T y[N];
            UNROLL for (int i = 0; i < N; ++i) {
                y[i] = b(i, c);
                UNROLL for (int k = 0; k < i; ++k) y[i] = minus_product(y[i], l[i][k], y[k]);
                y[i] = y[i] * inverses[i];
            }
            UNROLL for (int i = N - 1; i >= 0; --i) {
                UNROLL for (int k = N - 1; k > i; --k) y[i] = minus_product(y[i], conj(l[k][i]), y[k]);
                x.set(i, c, y[i] = y[i] * inverses[i]);
            }
        }
    }
};

// Whether w may reach the threshold of growth for a Cholesky factor. A barrier precedes its reads of `l`.
template <class L>
INLINE bool may_have_grown(L l) {
    constexpr int N = L::M;
    T local[G == 1 ? N : 1];
    T* const rests = G == 1 ? local : reinterpret_cast<T*>(ITEM_MEMORY);
    for (int i = rank(); i < N; i += G) rests[i] = zero();
    barrier();
    bool grows = false;
    _Pragma("unroll 1") for (int k = 0; k < N; ++k) {
        const T w = probe_side(k) + rests[k] / real(l(k, k));
        grows |= !(magnitude(w) < CHOLESKY_GROWTH / 2);
        for (int i = k + 1 + rank(); i < N; i += G) rests[i] = minus_product(rests[i], l(i, k), w);
        barrier();
    }
    return grows;
}

// Factors the lower triangle of `a`, which may be `l`, a column at a time. Every thread finds each pivot itself.
template <class L, class A>
INLINE unsigned cholesky(L l, A a, bool lenient) {
    constexpr int N = L::M, ROWS = (N + G - 1) / G;
    Finding worst = SOUND;
    unsigned lost = 0;
    _Pragma("unroll 1") for (int j = 0; j < N; ++j) {
        const T element = a(j, j);
        T rest[ROWS], pivot = element;
        int rows[ROWS];
        UNROLL for (int r = 0; r < ROWS; ++r) {
            // A thread that has no row repeats the pivot's.
            rows[r] = j + 1 + rank() + r * G < N ? j + 1 + rank() + r * G : j;
            rest[r] = a(rows[r], j);
        }
        _Pragma("unroll 4") for (int k = 0; k < j; ++k) {
            const T own = l(j, k);
            pivot = minus_product(pivot, own, conj(own));
            UNROLL for (int r = 0; r < ROWS; ++r) rest[r] = minus_product(rest[r], l(rows[r], k), conj(own));
        }
        const Real inverse = rsqrt(real(pivot)), root = root_of(real(pivot), inverse);
        if (!is_plain(real(pivot), element)) worst = min(worst, screen_cholesky(root, element, j, lenient));
        lost += lost_bits(real(pivot), element);
        UNROLL for (int r = 0; r < ROWS; ++r) {
            if (rows[r] > j) l.set(rows[r], j, rest[r] * inverse);
        }
        barrier();
        // No later column reads it.
        if (rank() == 0) l.set(j, j, make(root, 0));
    }
    worst = with_lost_bits(worst, lost, lenient);
    // Many regular matrices have a small determinant, so all threads take the first look.
    if (!lenient && any(worst == SMALL_DETERMINANT) && !may_have_grown(l) && worst == SMALL_DETERMINANT) worst = SOUND;
    return rank() == 0 && worst != SOUND ? judge_cholesky<N>(l.first, L::LD, worst) : 0;
}

// Factors `a` in place. The multipliers are made as they are needed, and stored at the end.
template <class A>
INLINE unsigned lu(A a, int* perm, bool lenient) {
    constexpr int N = A::M, DOWN = G < 8 || N > G / 2 ? G : N > G / 4 ? G / 2 : G / 4, ACROSS = G / DOWN;
    // Under a zero pivot all is zero already, and should stay so.
    const auto divisor = [&](int k) { return ScaledDivisor(is_zero(a(k, k)) ? make(1, 0) : a(k, k)); };
    // The probe of U's growth is eliminated like one more row.
    T local[G == 1 ? N : 1];
    T* const rests = G == 1 ? local : reinterpret_cast<T*>(ITEM_MEMORY);
    for (int j = rank(); j < N; j += G) rests[j] = zero();
    if (rank() == 0) {
        for (int i = 0; i <= N; ++i) perm[i] = i % N;
    }
    _Pragma("unroll (G == 1 && N <= 6 ? N : 1)") for (int k = 0; k < N - 1; ++k) {
        int row = k;
        Real largest = magnitude(a(k, k));
        _Pragma("unroll 4") for (int i = k + 1; i < N; ++i) {
            const Real size = magnitude(a(i, k));
            if (size > largest || isnan(size)) largest = size, row = i;
        }
        barrier();
        if (row != k) {
            for (int j = rank(); j < N; j += G) {
                const T x = a(k, j);
                a.set(k, j, a(row, j)), a.set(row, j, x);
            }
            if (rank() == 0) {
                const int x = perm[k];
                perm[k] = perm[row], perm[row] = x, perm[N] ^= 1;
            }
        }
        barrier();
        const ScaledDivisor pivot = divisor(k);
        const T weight = probe_side(k) + pivot.divide(rests[k]);
        for (int j = k + 1 + rank(); j < N; j += G) rests[j] = minus_product(rests[j], weight, a(k, j));
        for (int i = k + 1 + rank() % DOWN; i < N; i += DOWN) {
            const T l = pivot.divide(a(i, k));
            _Pragma("unroll 4") for (int j = k + 1 + rank() / DOWN; j < N; j += ACROSS) a.set(i, j, minus_product(a(i, j), l, a(k, j)));
        }
        barrier();
    }
    bool doubts = false;
    for (int j = rank(); j < N; j += G) {
        const ScaledDivisor pivot = divisor(j);
        doubts |= !is_finite(a(j, j)) || may_grow(rests[j], a(j, j));
        for (int i = 0; i <= j; ++i) doubts |= is_suspect_by(a(i, j), a(j, j));
        for (int i = j + 1; i < N; ++i) a.set(i, j, pivot.divide(a(i, j)));
    }
    barrier();
    return any(doubts) && rank() == 0 ? judge_factors<N>(a.first, A::LD, perm, lenient) : 0;
}

// The rows of `V` in the order of a permutation.
template <class V>
struct Permuted {
    static constexpr int M = V::M, N = V::N;
    V v;
    const int* perm;

    INLINE T operator()(int i, int j) const { return v(perm[i], j); }
    INLINE void set(int i, int j, T x) const { v.set(perm[i], j, x); }
};

template <class V>
INLINE Permuted<V> permuted(V v, const int* perm) { return {v, perm}; }

// One triangle of `A`. Step k of a substitution finds the unknown `at(k)`.
template <class A, bool UPPER, bool UNIT>
struct Triangle {
    static constexpr int N = A::M;
    A a;

    static INLINE int at(int k) { return UPPER ? N - 1 - k : k; }
    static INLINE ScaledDivisor* divisors() { return reinterpret_cast<ScaledDivisor*>(ITEM_MEMORY); }

    // Has the threads share the divisions, which are slow. It ends with a barrier.
    INLINE void prepare() const {
        if constexpr (!UNIT && G > 1) {
            for (int i = rank(); i < N; i += G) divisors()[i] = ScaledDivisor(a(i, i));
            barrier();
        }
    }

    INLINE T divide(T x, int i) const { return UNIT ? x : G == 1 ? quotient(x, a(i, i)) : divisors()[i].divide(x); }

    // Solves for the right-hand sides `b`, which may be `x`. It ends with a barrier.
    template <class X, class B>
    INLINE void solve(X x, B b) const {
        prepare();
        if constexpr (N <= 8 || 4 * X::N >= (N < G ? N : G)) by_columns(x, b); else by_rows(x, b);
        barrier();
    }

    // A thread takes a column at a time, in its registers if that is short.
    template <class X, class B>
    INLINE void by_columns(X x, B b) const {
        constexpr bool IS_SHORT = N * sizeof(T) <= COLUMN_REGISTER_BYTES;
        _Pragma("unroll (IS_UNROLLED ? X::N : 1)") for (int c = rank(); c < X::N; c += G) {
            T y[IS_SHORT ? N : 1];
            _Pragma("unroll (IS_SHORT ? N : 1)") for (int step = 0; step < N; ++step) {
                const int i = at(step);
                T rest = b(i, c);
                _Pragma("unroll (IS_SHORT ? N : 4)") for (int k = 0; k < step; ++k) {
                    rest = minus_product(rest, a(i, at(k)), IS_SHORT ? y[k] : x(at(k), c));
                }
                y[IS_SHORT ? step : 0] = divide(rest, i);
                if (!IS_SHORT) x.set(i, c, y[0]);
            }
            UNROLL for (int step = 0; step < (IS_SHORT ? N : 0); ++step) x.set(at(step), c, y[step]);
        }
    }

    // The threads share the rows of a few columns. An unknown is divided where it is used, and stored at the end.
    template <class X, class B>
    INLINE void by_rows(X x, B b) const {
        fill(x, [&](int i, int c) { return b(i, c); });
        barrier();
        _Pragma("unroll 1") for (int k = 0; k < N - 1; ++k) {
            for (unsigned e = rank(); e < N * X::N; e += G) {
                const int i = at(e % N), c = e / N;
                if (e % N > k) x.set(i, c, minus_product(x(i, c), a(i, at(k)), divide(x(at(k), c), at(k))));
            }
            barrier();
        }
        if (!UNIT) fill(x, [&](int i, int c) { return divide(x(i, c), i); });
    }

    // The status for the first zero on the diagonal.
    INLINE unsigned status() const {
        unsigned status = 0;
        for (int i = UNIT ? -1 : N - 1; i >= 0; --i) {
            if (is_zero(a(i, i))) status = unsigned(i) << CAUSE_BITS | Cause::Singular;
        }
        return status;
    }
};

template <bool UPPER, bool UNIT, class A>
INLINE Triangle<A, UPPER, UNIT> triangle(A a) { return {a}; }

// The determinant, or the logarithm of its modulus. A Cholesky factor has no `perm`.
template <class A>
INLINE T determinant(A a, const int* perm, bool is_logarithm) {
    LongProduct product = {1, 0, 0};
    _Pragma("unroll 1") for (int k = 0; k < A::M; ++k) product = product.times(LongProduct::of(a(k, k)));
    return product.finish(perm != nullptr, perm ? perm[A::M] : 0, is_logarithm);
}

}  // namespace program
