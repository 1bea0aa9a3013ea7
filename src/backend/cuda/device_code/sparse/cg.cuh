// What both forms of the conjugate gradient iteration share: the system, and the scalars.
//
// The iteration is the textbook's. Between slices, device memory holds x, r, the last direction p
// and a `Progress`, so where a solve is cut into slices does not change its bits.
#pragma once
#include "cg.h"
#include "block_group.cuh"

// The columns of the workspace. Q is A·p, Z the preconditioned residual, and W the host's weights.
enum Column { X, R, P, Q, Z, W = CG_WEIGHTS };

struct System {
    const Item& item;

    INLINE unsigned rows() const { return item.m; }
    INLINE unsigned entries() const { return item.k; }
    // The order of the preconditioner's blocks, or zero.
    INLINE unsigned order() const { return item.n; }
    INLINE Csr matrix() const { return Csr(item.p[2], item.p[3], item.m); }
    INLINE const T* b() const { return global<const T>(item.p[1]); }
    INLINE T* vector(Column column) const { return global<T>(item.p[0]) + (unsigned long long)column * rows(); }
    INLINE char* state() const { return global<char>(item.download); }
    INLINE const T* block_row(unsigned i) const { return global<const T>(item.p[4]) + (unsigned long long)i * unsigned(item.ld[4]); }

    // An element times its weight. With WEIGHTED, the norm of b or of a residual is that of these
    // elements.
    INLINE T weighed(unsigned i, T r) const { return r * real(vector(W)[i]); }

    // Element i of z, if the order is at most one, is this times r's.
    INLINE T jacobi(unsigned i) const { return order() == 1 ? *block_row(i) : make(1, 0); }

    // Element i of z, if the order is larger. `r` starts at element `first`.
    INLINE T precondition(unsigned i, const T* r, unsigned first) const {
        const unsigned top = i / order() * order(), count = min(order(), rows() - top);
        const T* const row = block_row(i);
        T sum = zero();
        _Pragma("unroll 2") for (unsigned k = 0; k < count; ++k) sum += row[k] * r[top - first + k];
        return sum;
    }
};

// The real part of conj(a)·b.
INLINE double inner(T a, T b) {
    const double re = double(real(a)) * real(b);
    return IS_COMPLEX ? re + double(imag(a)) * imag(b) : re;
}

INLINE double square(T a) { return inner(a, a); }

// a + factor·b, rounded alike wherever it is written: blocks that each keep a copy of an element
// must agree on it.
INLINE T add_scaled(T a, Real factor, T b) { return make(fma(factor, real(b), real(a)), fma(factor, imag(b), imag(a))); }

INLINE T next_x(T x, T p, Real alpha, Real unit) { return add_scaled(x, unit, p * alpha); }
INLINE T next_r(T r, T q, Real alpha) { return add_scaled(r, -alpha, q); }
INLINE T next_p(T p, T z, Real beta) { return add_scaled(z, beta, p); }

// α or β, and whether the iteration goes on to use it.
struct __align__(16) Factor {
    Real value;
    int goes_on;
};

// The scalars of a solve.
struct Progress {
    // The ‖r‖² at which it stops.
    double goal;
    // rᴴz of the latest iteration, which is infinite before the first.
    double rz;
    double rr;
    double norm_b;
    // r and p are kept in multiples of this power of two, so that r starts near one.
    double unit;
    // The true one, once it has stopped.
    double residual;
    CgState::Kind state;
    // The iterations that this slice has left.
    unsigned left;
    // Two bits each for rᴴz and pᴴAp: whether it has been positive, and whether negative.
    unsigned signs;

    // Whether `x`, whose bits in `signs` begin at `first`, is finite, not zero, and has had no other sign.
    INLINE bool keeps_sign(double x, int first) {
        signs |= (x > 0 ? 1 : 2) << first;
        return (fabs(x) > 0) & (fabs(x) <= 0x1.fffffffffffffp1023) & ((signs >> first & 3) != 3);
    }

    // Takes rᴴz and ‖r‖², and finds β.
    INLINE Factor turn(Pair sums) {
        const Real beta = sums.x / rz;
        rr = sums.y;
        const bool is_sound = keeps_sign(sums.x, 0);
        state = rr <= goal ? CgState::Reached : is_sound ? CgState::Running : CgState::Breakdown;
        const bool goes_on = (state == CgState::Running) & (left > 0);
        if (goes_on) rz = sums.x;
        return {beta, goes_on};
    }

    // Takes pᴴAp, and finds α.
    INLINE Factor step(Pair sums) {
        const Real alpha = rz / sums.x;
        const bool goes_on = keeps_sign(sums.x, 2) & is_finite(alpha);
        left -= goes_on;
        if (!goes_on) state = CgState::Breakdown;
        return {alpha, goes_on};
    }
};
static_assert(sizeof(Progress) <= PROGRESS_BYTES, "the slots follow");

// The solve's scalars, of which each block has an equal copy. Only the thread that decides on sums writes
// it.
__shared__ Progress progress;
