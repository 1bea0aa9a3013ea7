// Householder reflections of a matrix that one item group holds.
//
// They are stored as LAPACK and cuSOLVER store them. Reflector j is I - tau·v·vᴴ, where v is zero
// above row j, one in it, and below it column j of the factor. Q is their product in order.
#pragma once
#include "column_groups.cuh"
#include "orthogonal.h"
#include "power.cuh"

// The mark of a loop that is seldom run, and must not take registers from the others.
#define ROLLED _Pragma("unroll 1")

// The blocks that a multiprocessor should have the registers for. Single threads run out of shared memory
// first.
constexpr int RESIDENT = ITEM_THREADS == 1 ? 1 : 1024 / THREADS;
// The largest sum of squares that counts as zero, in a column whose largest element is about one. It is
// far below rounding, and far above underflow.
constexpr Real VANISHING = IS_DOUBLE ? 0x1p-900 : 0x1p-100;

// What an item group notes about each column.
struct Column {
    T tau;
    Real norm;
    // The column has been divided by 2^exponent.
    int exponent;
    // The column of the matrix that takes this place in the factorization.
    int source;
};
static_assert(sizeof(Column) <= COLUMN_BYTES && sizeof(Column) % sizeof(T) == 0, "the host's allowance");

// What follows tau in the notes of a factor with n reflectors. `ir/qr.rs` describes it.
struct Pivots {
    unsigned* words;
    int n;

    INLINE Pivots(void* notes, int n) : words(reinterpret_cast<unsigned*>(static_cast<T*>(notes) + n)), n(n) {}

    INLINE unsigned& exist() const { return words[0]; }
    INLINE unsigned& dependent() const { return words[1]; }
    INLINE unsigned* rows() const { return words + 2; }
    INLINE unsigned* columns() const { return words + 2 + n; }

    // Where step k sends a column, or where it had it from.
    INLINE int swapped(int c, int k) const {
        const int other = columns()[k];
        return c == k ? other : c == other ? k : c;
    }

    // Where a column of the matrix ends.
    INLINE int place(int c) const {
        ROLLED for (int k = 0; k < n; ++k) c = swapped(c, k);
        return c;
    }

    // Which column of the matrix is in this place after so many steps.
    INLINE int source(int c, int steps) const {
        ROLLED for (int k = steps - 1; k >= 0; --k) c = swapped(c, k);
        return c;
    }
};

template <class Value>
INLINE void exchange(Value& x, Value& y) {
    const Value kept = x;
    x = y, y = kept;
}

// Swaps the elements of y, which lie `step` apart, as the elimination did, or else undoes that.
INLINE void apply_swaps(const unsigned* swaps, int n, bool undo, T* y, long long step) {
    ROLLED for (int done = 0; done < n; ++done) {
        const int k = undo ? n - 1 - done : done;
        exchange(y[k * step], y[swaps[k] * step]);
    }
}

// The power of two by which a right-hand side with an element of this size is divided, so that its sums
// have room to grow. `cpu/power.rs` has its twin.
INLINE int excess_of(Real size) {
    return size < Real(IS_DOUBLE ? 0x1p971 : 0x1p104) || !is_finite(size) ? 0 : exponent_of(size) - (IS_DOUBLE ? 971 : 104);
}

// Copies a lane's share of a column, with zeros for what is not finite. Gives the largest part in it.
template <class From>
INLINE Real load_column(ColumnGroups groups, int lane, const From& from, int column, T* to, int m, bool& finite) {
    Real largest = 0;
    for (int i = lane; i < m; i += groups.width()) {
        T x = from(i, column);
        if (!is_finite(x)) x = zero(), finite = false;
        to[i] = x, largest = fmax(largest, larger_part(x));
    }
    return groups.largest(largest);
}

INLINE void scale_column(ColumnGroups groups, int lane, T* y, int m, int exponent) {
    const Power power(exponent);
    for (int i = lane; i < m; i += groups.width()) y[i] = power(y[i]);
}

INLINE Real squared_norm(ColumnGroups groups, int lane, const T* y, int first, int end) {
    Real sum = 0;
    for (int i = first + lane; i < end; i += groups.width()) sum += square(y[i]);
    return groups.sum(sum);
}

// Reflects the column y by I - tau·v·vᴴ, where v below row j is `factor` times `tail`.
INLINE void reflect(ColumnGroups groups, int lane, const T* tail, T factor, T tau, T* y, int j, int m) {
    T dot = zero();
    for (int i = j + 1 + lane; i < m; i += groups.width()) dot += conj(tail[i]) * y[i];
    dot = conj(factor) * dot;
    if (lane == 0) dot += y[j];
    dot = groups.sum(dot);
    if (lane == 0) y[j] -= tau * dot;
    dot = (factor * tau) * dot;
    for (int i = j + 1 + lane; i < m; i += groups.width()) y[i] -= tail[i] * dot;
    sync_column_group();
}

// Factors the m×n matrix `a`, each of whose columns is zero or has a largest element of about one.
// If it is `graded`, a tail that is tiny beside its head still counts, since it may meet a huge element
// of a right-hand side. Ends with a barrier.
INLINE void factor(Matrix a, int m, int n, Column* columns, bool graded) {
    for (int j = 0; j < min(m, n); ++j) {
        const ColumnGroups groups(n - j - 1, m - j);
        T* const pivot = a[columns[j].source];
        // Each column group works the reflector out for itself, which saves a barrier.
        const Real below = squared_norm(groups, groups.lane(), pivot, j + 1, m);
        T head = pivot[j], tau = zero(), inverse = zero();
        if (below > VANISHING || (graded && square(head) > VANISHING)) {
            const Real beta = -copysign(sqrt(square(head) + below), real(head));
            const T gap = head - make(beta, 0);
            tau = -gap / beta, head = make(beta, 0);
            inverse = IS_COMPLEX ? conj(gap) / square(gap) : make(1 / real(gap), 0);
            groups.each(j + 1, n, [&](int c, int lane) {
                reflect(groups, lane, pivot, inverse, conj(tau), a[columns[c].source], j, m);
            });
        }
        sync_item_group();
        // No later step reads this column.
        for (int i = j + 1 + item_thread(); i < m; i += ITEM_THREADS) pivot[i] *= inverse;
        if (item_thread() == 0) pivot[j] = head, columns[j].tau = tau;
    }
    sync_item_group();
}
