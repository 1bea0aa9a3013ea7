// Gaussian elimination of a graded matrix, ahead of its QR. `ir/qr.rs` describes it, and
// `cpu/elimination.rs` is its twin.
//
// The work is a series of phases. All threads take a share of each, and meet after it: an item group at a
// barrier, and a grid at the end of a launch.
#pragma once
#include "householder.cuh"
#include "noise.cuh"

// The powers of two by which sizes must lie apart to differ widely.
constexpr int GRADED = 7;
// The share of an element's noise that passes to those computed from it. All of it would compound.
constexpr Real DAMPING = 0.25;
// The noise of a row that is much heavier than the pivot's is so many times the pivot's noise.
constexpr Real HEAVIER = 16;
// The most noise that can keep an element from being a pivot, or make it zero. So L·U stays close to A.
constexpr Real LOUDEST = 8;
// What is added to an exponent to make it positive.
constexpr int BIAS = 2048;

// A size above the complement of an index, so that the largest is the first of the heaviest. Zero is none.
using Key = unsigned long long;

INLINE Key key(unsigned size, unsigned index) { return Key(size) << 32 | ~index; }
INLINE int index_of(Key key, int otherwise) { return key ? ~unsigned(key) : otherwise; }

// Every lane gets the result.
INLINE Key warp_largest(Key x) {
    UNROLL for (int step = 16; step > 0; step /= 2) x = max(x, __shfl_xor_sync(~0u, x, step));
    return x;
}

// A thread is number `first` of `step` threads.
struct Share {
    unsigned first, step;

    template <class Visit>
    INLINE void each(unsigned rows, unsigned columns, Visit visit) const {
        if (rows == 0) return;
        const unsigned down = step % rows, across = step / rows;
        ROLLED for (unsigned i = first % rows, j = first / rows; j < columns;) {
            visit(int(i), int(j));
            i += down, j += across;
            if (i >= rows) i -= rows, ++j;
        }
    }
};

// The range of the rows' largest exponents, and that of their mean ones. Each bound is a maximum.
struct Ranges {
    static constexpr int KEYS = 4;
    Key keys[KEYS];

    // `offset(c)` is the exponent that column c has been divided by.
    template <class Offset>
    static INLINE Ranges of(Share share, Matrix a, int m, int n, Offset offset) {
        Ranges ranges = {};
        ROLLED for (unsigned i = share.first; i < m; i += share.step) {
            unsigned top = 0, sum = 0, count = 0;
            ROLLED for (int c = 0; c < n; ++c) {
                const Real size = larger_part(a[c][i]);
                const unsigned exponent = size == 0 ? 0 : exponent_of(size) + offset(c) + BIAS;
                top = max(top, exponent), sum += exponent, count += size != 0;
            }
            if (count == 0) continue;
            const unsigned mean = sum / count, bounds[KEYS] = {top, ~top, mean, ~mean};
            UNROLL for (int k = 0; k < KEYS; ++k) ranges.keys[k] = max(ranges.keys[k], Key(bounds[k]));
        }
        return ranges;
    }

    INLINE bool are_wide() const {
        return keys[0] > Key(~unsigned(keys[1])) + GRADED && keys[2] > Key(~unsigned(keys[3])) + GRADED;
    }
};

// The candidates for one step's pivot.
struct Candidates {
    // The heaviest column, and the step's own. Then, in the one that is chosen: the largest element that
    // is not lost in its noise, the largest of all, and whether any is more than noise.
    enum { HEAVIEST, OWN, ROW, ANY_ROW, INDEPENDENT, KEYS };
    Key keys[KEYS];

    INLINE void note(int which, Key key) { keys[which] = max(keys[which], key); }

    // The columns keep their order where that costs little.
    INLINE int column(int k) const {
        return keys[OWN] && keys[HEAVIEST] >> 32 > (keys[OWN] >> 32) + 1 ? index_of(keys[HEAVIEST], k) : k;
    }

    INLINE int row(int k) const { return index_of(keys[INDEPENDENT] ? keys[ROW] : keys[ANY_ROW], k); }
};

// `a` is not wide, and each of its columns has been divided by 2^exponent. `spare` is as large. It
// holds the noise, and later U and R.
struct Elimination {
    Matrix a, spare;
    int m, n;
    Column* columns;
    Pivots pivots;
    Share share;

    INLINE Real& noise(int i, int c) const { return reinterpret_cast<Real*>(spare[c])[i]; }

    // After so many steps, an element is lost in its noise if it is no larger than this times that.
    static INLINE Real tolerance(int steps) { return EPSILON * fminf(24.0f * steps, 128 * sqrtf(float(steps))); }

    // Offers step k an element of this size, unless it is lost in its noise up to the `floor`.
    INLINE void offer(Candidates& found, int k, int c, Real size, Real floor) const {
        if (!(size > floor)) return;
        const Key weight = key(exponent_of(size) + columns[c].exponent + 2 * BIAS, c);
        found.note(Candidates::HEAVIEST, weight);
        if (c == k) found.note(Candidates::OWN, weight);
    }

    INLINE Candidates begin() const {
        Candidates found = {};
        if (share.first == 0) pivots.dependent() = ~0u;
        share.each(m, n, [&](int i, int c) { offer(found, 0, c, noise(i, c) = larger_part(a[c][i]), 0); });
        return found;
    }

    // Gives the candidates from ROW on, in column c.
    INLINE Candidates search(int k, int c) const {
        Candidates found = {};
        const Real limit = tolerance(k);
        ROLLED for (unsigned i = k + share.first; i < m; i += share.step) {
            const Real size = larger_part(a[c][i]);
            const Key row = key(IS_DOUBLE ? __double2hiint(size) : __float_as_int(size), i);
            if (size > 0) found.note(Candidates::ANY_ROW, row);
            if (size > limit * fmin(noise(i, c), LOUDEST)) found.note(Candidates::ROW, row);
            if (size > limit * noise(i, c)) found.note(Candidates::INDEPENDENT, 1);
        }
        return found;
    }

    INLINE void swap(int i, int c, int other_i, int other_c) const {
        exchange(a[c][i], a[other_c][other_i]), exchange(noise(i, c), noise(other_i, other_c));
    }

    INLINE void swap_rows(int k, const Candidates& found) const {
        const int i = found.row(k);
        ROLLED for (unsigned c = share.first; i != k && c < n; c += share.step) swap(k, c, i, c);
    }

    INLINE void swap_columns(int k, const Candidates& found) const {
        const int c = found.column(k);
        ROLLED for (unsigned i = share.first; c != k && i < m; i += share.step) swap(i, k, i, c);
        if (share.first != 0) return;
        if (!found.keys[Candidates::INDEPENDENT] && pivots.dependent() == ~0u) pivots.dependent() = pivots.source(c, k);
        pivots.rows()[k] = found.row(k), pivots.columns()[k] = c;
        exchange(columns[k].exponent, columns[c].exponent);
    }

    // Turns the elements below the pivot into multipliers, and their noise into theirs. A column that is only
    // noise is taken for exact.
    INLINE void divide(int k, const Candidates& found) const {
        const T pivot = a[k][k];
        const bool exact = !found.keys[Candidates::INDEPENDENT];
        const Real pivot_noise = noise(k, k), limit = exact ? 0 : tolerance(k);
        ROLLED for (unsigned i = k + 1 + share.first; i < m; i += share.step) {
            const Real size = larger_part(a[k][i]), own = noise(i, k), capped = fmin(own, LOUDEST);
            // A heavy row that depends on others leaves only noise, which must not pass for an equation.
            const bool would_mislead = capped > HEAVIER * pivot_noise || size > larger_part(pivot);
            const bool vanishes = is_zero(pivot) || (would_mislead && size <= limit * capped);
            const T l = vanishes ? zero() : a[k][i] / pivot;
            const Real inherited =
                vanishes || exact ? 0 : fmax(own, larger_part(l) * pivot_noise) / larger_part(pivot);
            a[k][i] = l, noise(i, k) = fmax(larger_part(l), DAMPING * inherited);
        }
    }

    // Gives the next step's candidates.
    INLINE Candidates subtract(int k) const {
        Candidates found = {};
        const Real limit = tolerance(k + 1);
        share.each(m - k - 1, n - k - 1, [&](int i, int c) {
            i += k + 1, c += k + 1;
            const T l = a[k][i], u = a[c][k], x = a[c][i] - l * u;
            const Real passed = fmax(noise(i, k) * larger_part(u), larger_part(l) * (DAMPING * noise(k, c)));
            const Real own = fmax(noise(i, c), passed);
            a[c][i] = x, noise(i, c) = own;
            offer(found, k + 1, c, larger_part(x), limit * fmin(own, LOUDEST));
        });
        return found;
    }

    // Looks for a pivot of a square L·U that is noise, which can pass whole through many steps. One whole
    // item group calls it.
    INLINE void judge(Matrix lu, NoiseTerm* terms) const {
        const Finding verdict = judge_lu<ITEM_THREADS>({lu.first, lu.ld, n}, false, terms);
        if (share.first == 0 && verdict != SOUND && pivots.dependent() == ~0u)
            pivots.dependent() = pivots.source(index_of(verdict), n);
    }

    // Moves U to `spare`, and leaves L.
    INLINE void split() const {
        share.each(n, n, [&](int i, int c) {
            if (i <= c) spare[c][i] = a[c][i], a[c][i] = make(i == c, 0);
        });
    }

    // L has been factored into Q·S. Puts what is above the diagonal of S·U below that of `spare`.
    INLINE void multiply(Real rank_tolerance) const {
        share.each(n, n, [&](int i, int c) {
            if (i >= c) return;
            T sum = zero();
            ROLLED for (int l = i; l <= c; ++l) sum += a[l][i] * spare[c][l];
            spare[i][c] = sum;
        });
        if (share.first != 0 || pivots.dependent() != ~0u) return;
        int k = 0;
        while (k < n && larger_part(a[k][k]) > rank_tolerance) ++k;
        if (k < n) pivots.dependent() = pivots.source(k, n);
    }

    // Puts R in the place of S.
    INLINE void join() const {
        share.each(n, n, [&](int i, int c) {
            if (i <= c) a[c][i] = i == c ? a[c][c] * spare[c][c] : spare[i][c];
        });
    }
};
