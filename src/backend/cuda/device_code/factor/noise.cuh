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
constexpr Real GROWTH = IS_DOUBLE ? GROWTH_F64 : GROWTH_F32;
constexpr Real CHOLESKY_GROWTH = IS_DOUBLE ? CHOLESKY_GROWTH_F64 : CHOLESKY_GROWTH_F32;
// Lost bits are counted in units of 2⁻¹⁶.
constexpr unsigned LOST_BITS = unsigned(IS_DOUBLE ? LOST_BITS_F64 : LOST_BITS_F32) << 16;

// What is known against one pivot: a rank in the high word, and its index in the low. The least
// finding is the worst.
using Finding = unsigned long long;
constexpr Finding SOUND = ~0ull;
// The ranks that settle the matter. A suspect's rank is the bits of its strength, which are above them.
enum : unsigned { IMAGINARY, OVERFLOWED, UNUSABLE };
// No Cholesky pivot is a suspect, but together they have lost LOST_BITS.
constexpr Finding SMALL_DETERMINANT = SOUND - 1;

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

// About the bits that a Cholesky pivot has lost from its element of A: at least 0.69 of them, but at most 32.
INLINE unsigned lost_bits(Real pivot, T element) {
    const auto logarithm = [](Real x) { return IS_DOUBLE ? __double2hiint(x) >> 4 : __float_as_int(x) >> 7; };
    return min(max(logarithm(real(element)) - logarithm(pivot), 0), 32 << 16);
}

// Adds the bits that all pivots have `lost` to the `worst` finding among them.
INLINE Finding with_lost_bits(Finding worst, unsigned long long lost, bool lenient) {
    return lost >= LOST_BITS && !lenient ? min(worst, SMALL_DETERMINANT) : worst;
}

// Whether an element of U, which may be the pivot itself, makes its column's pivot a suspect. A pivot
// that is not finite may go either way.
INLINE bool is_suspect_by(T element, T pivot) { return magnitude(element) >= magnitude(pivot) * (1 / SCREEN); }

// Element k of the right-hand side that probes U's inverse.
INLINE T probe_side(int k) {
    const unsigned fraction = k * PROBE_STEP & 0xffff;
    // From its bits, since conversions are slow.
    return make(IS_DOUBLE ? Real(__hiloint2double(0x3ff00000 | fraction << 4, 0)) : Real(__uint_as_float(0x3f800000 | fraction << 7)), 0);
}

// Whether w may reach GROWTH at this pivot. `rest` is minus the product of w and the column above it.
INLINE bool may_grow(T rest, T pivot) { return !(magnitude(rest) < magnitude(pivot) * (GROWTH / 2)); }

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
    // For L and for U: the row's element of the right-hand side, and from the solve on its sum of squares.
    union {
        float2 sides[2];
        double squares[2];
    };

    INLINE void begin(float re, float im) { sides[0] = make_float2(re, im), sides[1] = make_float2(re, -im); }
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

// Whether yᵀ·A·z is within the noise that rounding leaves in it, for the v that `terms` have up to row k.
// With a negative k, the threads only keep the others company.
template <int N>
INLINE bool examine(const Factors& factors, bool cholesky, int k, NoiseTerm* terms) {
    const int rank = threadIdx.x % N;
    // First the transpose of L, then U. A Cholesky factor stands for both.
    _Pragma("unroll 1") for (int side = 0; side < (cholesky ? 1 : 2); ++side) {
        const Upper a{factors.first, side ? 1 : factors.ld, side ? factors.ld : 1, !cholesky && !side, false};
        const T diagonal = k < 0 || a.unit ? make(1, 0) : factors(k, k);
        // The terms are wanted over the diagonal's modulus. Half of that now keeps them in range.
        const Real scale = rsqrt(IS_COMPLEX ? hypot(real(diagonal), imag(diagonal)) : magnitude(diagonal));
        _Pragma("unroll 1") for (int i = rank; i <= k; i += N) {
            const float2 v = terms[i].sides[side];
            terms[i].x = make(v.x, v.y) * (diagonal * scale), terms[i].squares[side] = 0;
        }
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
    constexpr bool HAS_BLOCK = N > WARP || N == THREADS;
    // The lost updates take another pass, so they are added only where they could decide.
    if (HAS_BLOCK && noise < 1 && noise + sum * k * EPSILON >= 1) {
        double lost = 0;
        _Pragma("unroll 1") for (int i = rank; i <= k; i += N) lost += term(i) * lost_updates(factors, cholesky, i);
        noise += all_reduce<N>(lost, Sum{});
    }
    return isfinite(noise) && noise >= 1;
}

// The factor that keeps the products of the probe in range.
INLINE Real probe_scale(const Factors& factors) { return magnitude(factors(0, 0)) > 1 ? 0x1p-32 : 1; }

// Says whether w has grown, whose first n elements `terms` have. If so, they now have its direction.
template <int N>
INLINE bool has_grown(const Factors& factors, bool cholesky, int n, NoiseTerm* terms) {
    const int rank = threadIdx.x % N;
    Real largest = 0;
    double squares = 0;
    _Pragma("unroll 1") for (int k = rank; k < n; k += N) {
        largest = fmax(largest, magnitude(terms[k].x)), squares += wide_square(terms[k].x);
    }
    largest = all_reduce<N>(largest, Greatest{}), squares = all_reduce<N>(squares, Sum{});
    const double inverse = rsqrt(squares);
    _Pragma("unroll 1") for (int k = rank; k < n; k += N) {
        terms[k].begin(real(terms[k].x) * inverse, imag(terms[k].x) * (cholesky ? -inverse : inverse));
    }
    return n > 0 && largest >= probe_scale(factors) * (cholesky ? CHOLESKY_GROWTH : GROWTH) && isfinite(squares);
}

// Solves for w with the first n rows and columns of the factors, and says whether it `has_grown`.
template <int N>
INLINE bool find_growth(const Factors& factors, bool cholesky, int n, NoiseTerm* terms) {
    _Pragma("unroll 1") for (int k = threadIdx.x % N; k < n; k += N) {
        terms[k].x = factors(k, k) * probe_scale(factors) * probe_side(k);
    }
    const int down = cholesky ? 1 : factors.ld, across = cholesky ? factors.ld : 1;
    const Upper reversed{factors.first + (n - 1) * (factors.ld + 1ll), -down, -across, false, false};
    back_substitute<N>(reversed, n, [=](int i) -> T& { return terms[n - 1 - i].x; }, 1, [](int, double) {});
    return has_grown<N>(factors, cholesky, n, terms);
}

// Settles the `worst` finding of the screen, which all N threads agree on. The result is no suspect.
// If it `probes`, it also examines the factors where U's inverse grows.
template <int N>
INLINE Finding settle(const Factors& factors, bool cholesky, Finding worst, NoiseTerm* terms, bool probes) {
    const bool is_open = rank_of(worst) > UNUSABLE, is_suspect = is_open && worst < SMALL_DETERMINANT;
    Finding verdict = is_open ? SOUND : worst;
    _Pragma("unroll 1") for (int turn = 0; turn < 3; ++turn) {
        const int k = turn ? factors.m - 1 : index_of(worst);
        bool wanted = verdict == SOUND && (turn == 2 ? probes : is_suspect && !(turn && k == index_of(worst)));
        if (turn == 2) {
            if (must_enter<N>(wanted)) wanted = find_growth<N>(factors, cholesky, wanted ? factors.m : 0, terms);
        } else if (wanted) {
            _Pragma("unroll 1") for (int i = threadIdx.x % N; i <= k; i += N) terms[i].begin(i == k, 0);
        }
        if (must_enter<N>(wanted) && examine<N>(factors, cholesky, wanted ? k : -1, terms)) verdict = finding(UNUSABLE, k);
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
INLINE Finding settle_lu(const Factors& factors, Finding worst, bool lenient, NoiseTerm* terms, bool probes = true) {
    const bool replaces = lenient && rank_of(worst) == UNUSABLE;
    if (must_enter<N>(replaces)) {
        replace_zero_pivots<N>({factors.first, factors.ld, replaces ? factors.m : 0});
    }
    return settle<N>(factors, false, lenient ? SOUND : worst, terms, probes && !lenient);
}

// The verdict on finite LU factors. Unless a pivot is `suspected`, only U's growth is in doubt.
template <int N>
INLINE Finding judge_lu(const Factors& factors, bool lenient, NoiseTerm* terms, bool suspected = true) {
    Finding worst = SOUND;
    _Pragma("unroll 1") for (int k = threadIdx.x % N; suspected && k < factors.m; k += N) {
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
// The bits that a block's Cholesky pivots have lost. Its kernel sets it to zero at the start.
__shared__ unsigned lost_of_block;

INLINE void record(Finding found) {
    if (found != SOUND) atomicMin(&worst_of_block, found);
}

// Ends the screen of a block's LU factors, whose diagonal is `pivots`. Each thread says whether it has
// seen a suspect, or growth. It ends with a barrier.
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
// barrier has followed the screen. If that has left U's growth alone, it is PROBED here.
template <int N, bool IS_CHOLESKY, bool PROBED = false>
INLINE void conclude(const Item& item, NoiseTerm* terms) {
    Finding verdict = IS_CHOLESKY ? with_lost_bits(worst_of_block, lost_of_block, item.flags & LENIENT) : worst_of_block;
    if (verdict == SOUND && !PROBED) return;
    if (IS_CHOLESKY) {
        verdict = settle<N>(factors_of(item), true, verdict, terms, true);
    } else if (rank_of(verdict) != OVERFLOWED) {
        verdict = judge_lu<N>(factors_of(item), item.flags & LENIENT, terms, verdict != SOUND);
    }
    if (threadIdx.x != 0 || verdict == SOUND) return;
    if (!IS_CHOLESKY) operand<int>(item, 2)[item.m] = NO_SIGN;
    report_verdict(item, verdict, IS_CHOLESKY);
}
