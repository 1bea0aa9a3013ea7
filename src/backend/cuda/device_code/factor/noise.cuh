// Tells whether a pivot of a finished factorisation is only rounding noise.
//
// ir/noise.rs states the rule, and makes noise.h. A kernel's own part is the screen,
// which nearly every matrix passes. The rest is here, and reads the factors from device memory.
// substitution.cuh says how N threads share the work.
#pragma once
#include "noise.h"
#include "substitution.cuh"

constexpr Real NOISE = IS_DOUBLE ? NOISE_F64 : NOISE_F32;
constexpr Real SCREEN = IS_DOUBLE ? SCREEN_F64 : SCREEN_F32;


// What is known against one pivot: a rank in the high word, and its index in the low. The least
// finding is the worst.
using Finding = unsigned long long;
constexpr Finding SOUND = ~0ull;
// The ranks that settle the matter. A suspect's rank is the bits of its strength, which are above them.
enum : unsigned { IMAGINARY, OVERFLOWED, UNUSABLE };

INLINE Finding finding(unsigned rank, int k) { return Finding(rank) << 32 | unsigned(k); }
INLINE unsigned rank_of(Finding found) { return found >> 32; }
INLINE int index_of(Finding found) { return unsigned(found); }

// `strength` is the pivot over the sum of the magnitudes that made it.
INLINE Finding suspect(Real strength, int k) {
    return finding(strength > NOISE ? __float_as_uint(float(strength)) : UNUSABLE, k);
}

// Screens element k of L's diagonal, given A's.
INLINE Finding screen_cholesky(Real root, T element, int k, bool lenient) {
    if (IS_COMPLEX && is_finite(element) && fabs(imag(element)) > Real(IS_DOUBLE ? REAL_F64 : REAL_F32) * fabs(real(element))) {
        return finding(IMAGINARY, k);
    }
    if (!(root > 0 && is_finite(root) && is_finite(element))) return finding(UNUSABLE, k);
    return lenient || root * root > SCREEN * real(element) ? SOUND : suspect(root * root / real(element), k);
}

// Whether an element of U, which may be the pivot itself, makes its column's pivot a suspect. A pivot
// that is not finite may go either way.
INLINE bool is_suspect_by(T element, T pivot) { return magnitude(element) >= magnitude(pivot) * (1 / SCREEN); }

// Packed factors of order m.
struct Factors {
    T* first;
    int ld, m;

    INLINE T& operator()(int i, int j) const { return first[i + (long long)j * ld]; }
};

// Screens an LU pivot from its column of U and its row of L, which are given a pair at a time.
struct LuScreen {
    T pivot;
    // Keeps the sum in range.
    Real shrink;
    Real largest = 0, sum = 0;

    INLINE explicit LuScreen(T pivot) : pivot(pivot), shrink(magnitude(pivot) > 1 ? 0x1p-24 : 1) {}

    INLINE void add(T l, T u) { largest = fmax(largest, magnitude(u)), sum += magnitude(l * (u * shrink)); }

    INLINE Finding result(int k) const {
        const Real own = magnitude(pivot * shrink);
        return is_suspect_by(make(largest, 0), pivot) ? suspect(own / (own + sum), k) : SOUND;
    }
};

// The workspace of `examine`, for each row.
struct NoiseTerm {
    T x;
    double squares[2];
};

// The updates to pivot i that are too small to change it, relative to it. An elimination that subtracts
// them one at a time loses them all, and the parts of a complex product are subtracted apart.
INLINE Real lost_updates(const Factors& factors, bool cholesky, int i) {
    const ScaledDivisor pivot(factors(i, i));
    Real sum = 0;
    _Pragma("unroll 4") for (int j = 0; j < i; ++j) {
        const T l = factors(i, j), u = pivot.divide(cholesky ? l : factors(j, i));
        const Real update = magnitude(cholesky ? u * conj(u) : l * u);
        if (update < EPSILON / (IS_COMPLEX ? 1 : 2)) sum += update;
    }
    return sum;
}

// Whether pivot k is within the noise that rounding leaves in it. With a negative k, the threads only
// keep the others company.
template <int N>
INLINE bool examine(const Factors& factors, bool cholesky, int k, NoiseTerm* terms) {
    const int rank = threadIdx.x % N;
    // First the transpose of L, then U. A Cholesky factor stands for both.
    _Pragma("unroll 1") for (int side = 0; side < (cholesky ? 1 : 2); ++side) {
        const Upper a{factors.first, side ? 1 : factors.ld, side ? factors.ld : 1, !cholesky && !side, false};
        const T diagonal = k < 0 || a.unit ? make(1, 0) : factors(k, k);
        // The terms are wanted over the diagonal's modulus. Half of that now keeps them in range.
        const Real scale = rsqrt(IS_COMPLEX ? hypot(real(diagonal), imag(diagonal)) : magnitude(diagonal));
        for (int i = rank; i <= k; i += N) terms[i].x = i == k ? diagonal * scale : zero(), terms[i].squares[side] = 0;
        back_substitute<N>(
            a, k + 1, [=](int i) -> T& { return terms[i].x; }, scale,
            [=](int i, double part) { terms[i].squares[side] += part; });
    }
    const auto term =
        [&](int i) { return cholesky ? terms[i].squares[0] : sqrt(terms[i].squares[0]) * sqrt(terms[i].squares[1]); };
    double sum = 0;
    _Pragma("unroll 1") for (int i = rank; i <= k; i += N) sum += term(i);
    sum = all_reduce<N>(sum, Sum{});
    double noise = sum * NOISE;
    // The lost updates take another pass, so they are added only where they could decide.
    if (N > WARP && noise < 1 && noise + sum * k * EPSILON >= 1) {
        double lost = 0;
        _Pragma("unroll 1") for (int i = rank; i <= k; i += N) lost += term(i) * lost_updates(factors, cholesky, i);
        noise += all_reduce<N>(lost, Sum{});
    }
    return isfinite(noise) && noise >= 1;
}

// Settles the `worst` finding of the screen, which all N threads agree on. The result is no suspect.
template <int N>
INLINE Finding settle(const Factors& factors, bool cholesky, Finding worst, NoiseTerm* terms) {
    const bool is_suspect = worst != SOUND && rank_of(worst) > UNUSABLE;
    Finding verdict = is_suspect ? SOUND : worst;
    _Pragma("unroll 1") for (int turn = 0; turn < 2; ++turn) {
        const int k = turn ? factors.m - 1 : index_of(worst);
        const bool wanted = is_suspect && verdict == SOUND && !(turn && k == index_of(worst));
        if (!must_enter<N>(wanted)) break;
        if (examine<N>(factors, cholesky, wanted ? k : -1, terms)) verdict = finding(UNUSABLE, k);
    }
    return verdict;
}

// Puts a rounding error of U's largest element in the place of each zero pivot.
template <int N>
INLINE void replace_zero_pivots(const Factors& factors) {
    const int rank = threadIdx.x % N;
    Real largest = 0;
    for (int i = rank; i < factors.m; i += N) {
        _Pragma("unroll 1") for (int j = i; j < factors.m; ++j) {
            largest = fmax(largest, fmax(fabs(real(factors(i, j))), fabs(imag(factors(i, j)))));
        }
    }
    largest = all_reduce<N>(largest, Greatest{});
    const Real value = largest > 0 ? fmax(EPSILON * largest, Real(IS_DOUBLE ? 0x1p-1022 : 0x1p-126)) : 1;
    _Pragma("unroll 1") for (int k = rank; k < factors.m; k += N) {
        if (is_zero(factors(k, k))) factors(k, k) = make(value, 0);
    }
    synchronize<N>();
}

// As `settle`, for finite LU factors, which may be `lenient`.
template <int N>
INLINE Finding settle_lu(const Factors& factors, Finding worst, bool lenient, NoiseTerm* terms) {
    const bool replaces = lenient && rank_of(worst) == UNUSABLE;
    if (must_enter<N>(replaces)) {
        replace_zero_pivots<N>({factors.first, factors.ld, replaces ? factors.m : 0});
    }
    return settle<N>(factors, false, lenient ? SOUND : worst, terms);
}

// The verdict on finite LU factors in which a kernel has seen a suspect.
template <int N>
INLINE Finding judge_lu(const Factors& factors, bool lenient, NoiseTerm* terms) {
    Finding worst = SOUND;
    _Pragma("unroll 1") for (int k = threadIdx.x % N; k < factors.m; k += N) {
        LuScreen screen(factors(k, k));
        _Pragma("unroll 2") for (int j = 0; j < k; ++j) screen.add(factors(k, j), factors(j, k));
        worst = min(worst, screen.result(k));
    }
    return settle_lu<N>(factors, all_reduce<N>(worst, Least{}), lenient, terms);
}

// The cause to report for a verdict, or zero.
INLINE unsigned cause_of(Finding verdict, bool cholesky) {
    const unsigned rank = rank_of(verdict);
    if (rank == UNUSABLE) return cholesky ? Cause::NotPositive : Cause::Singular;
    return rank == IMAGINARY ? Cause::NotReal : rank == OVERFLOWED ? Cause::NotFinite : 0;
}

// Reports a block's verdict. One thread calls it.
INLINE void report_verdict(const Item& item, Finding verdict, bool cholesky) {
    if (verdict != SOUND) fail(item, cause_of(verdict, cholesky), index_of(verdict));
}

// The factors that an item has in p[0].
INLINE Factors factors_of(const Item& item) { return {operand(item, 0), item.ld[0], item.m}; }

// The worst finding of a block's screen. Its kernel sets it to SOUND at the start, and settles it last of
// all, after any solve: then the rare path competes with nothing for registers.
__shared__ Finding worst_of_block;

INLINE void record(Finding found) {
    if (found != SOUND) atomicMin(&worst_of_block, found);
}

// Ends the screen of a block's LU factors, whose diagonal is `pivots`. Each thread says whether it has
// seen a suspect. It ends with a barrier.
template <int N>
INLINE void screen_lu(const Item& item, const T* pivots, bool suspected) {
    // `judge_lu` finds out which, and how weak.
    if (suspected) record(suspect(1, 0));
    _Pragma("unroll 1") for (int k = threadIdx.x; k < item.m; k += N) {
        if (!is_finite(pivots[k])) record(finding(OVERFLOWED, k));
    }
    __syncthreads();
}

// Settles and reports what a block's screen has found, if anything. Its factors are stored, and a
// barrier has followed the screen.
template <int N, bool IS_CHOLESKY>
INLINE void conclude(const Item& item, NoiseTerm* terms) {
    Finding verdict = worst_of_block;
    if (verdict == SOUND) return;
    if (IS_CHOLESKY) {
        verdict = settle<N>(factors_of(item), true, verdict, terms);
    } else if (rank_of(verdict) != OVERFLOWED) {
        verdict = judge_lu<N>(factors_of(item), item.flags & LENIENT, terms);
    }
    if (threadIdx.x != 0 || verdict == SOUND) return;
    if (!IS_CHOLESKY) operand<int>(item, 2)[item.m] = NO_SIGN;
    report_verdict(item, verdict, IS_CHOLESKY);
}
