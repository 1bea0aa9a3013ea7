// Conjugate gradients with everything in device memory: any system, at three barriers an iteration.
#pragma once
#include "cg.cuh"

// The elements of each vector that a thread loads before it uses any.
constexpr int BATCH = ROWS > 0 || sizeof(T) == 16 ? 2 : 4;

INLINE unsigned first_element() { return BlockGroup::rank() * THREADS + threadIdx.x; }
INLINE unsigned group_threads() { return BlockGroup::size() * THREADS; }

// A thread has the same elements of every vector.
#define FOR_OWN_ELEMENTS(i, system) \
    _Pragma("unroll 1") for (unsigned i = first_element(); i < (system).rows(); i += group_threads())

struct StreamedOperands : Csr {
    const T* vector;

    INLINE void prefetch(unsigned row, unsigned entry) const {
        Csr::prefetch(row, entry);
        prefetch_line(vector + row);
    }

    INLINE T share(unsigned begin, unsigned end, unsigned place, unsigned lanes) const {
        return Csr::share(begin, end, place, lanes, [&](T value, unsigned i) { return value * vector[i]; });
    }
};

// Puts A·p in q, and gives this thread's share of pᴴAp. With `residual`, puts b - A·x in r instead.
__device__ __noinline__ double multiply_streamed(System system, bool residual) {
    const Deal deal{system.rows(), lane_bits(system.rows(), system.entries(), PER_LANE),
                    BlockGroup::rank(), BlockGroup::size()};
    const T* const from = system.vector(residual ? X : P);
    const T* const other = residual ? system.b() : from;
    T* const to = system.vector(residual ? R : Q);
    double curvature = 0;
    multiply(StreamedOperands{system.matrix(), from}, deal, [&](unsigned i, T sum) {
        const T element = other[i];
        curvature += inner(element, sum);
        to[i] = residual ? element - sum : sum;
    });
    return curvature;
}

// Updates r if there is an α, and gives this thread's share of rᴴz and ‖r‖², unless z needs whole blocks.
// It runs backwards, to start with what the product has left in the cache.
INLINE Pair update_residual(const System& system, Factor alpha) {
    T* const r = system.vector(R);
    const T* const q = system.vector(Q);
    const unsigned n = system.rows(), stride = BATCH * group_threads();
    Pair sums = {};
    _Pragma("unroll 1") for (int pass = (n - 1) / stride; pass >= 0; --pass) {
        T rs[BATCH], qs[BATCH], jacobi[BATCH];
        UNROLL for (int d = 0; d < BATCH; ++d) {
            const unsigned i = pass * stride + d * group_threads() + first_element();
            rs[d] = qs[d] = jacobi[d] = zero();
            if (i < n) rs[d] = r[i], qs[d] = alpha.goes_on ? q[i] : zero(), jacobi[d] = system.jacobi(i);
        }
        UNROLL for (int d = 0; d < BATCH; ++d) {
            const unsigned i = pass * stride + d * group_threads() + first_element();
            if (i >= n) continue;
            if (alpha.goes_on) r[i] = rs[d] = next_r(rs[d], qs[d], alpha.value);
            sums.x += inner(rs[d], jacobi[d] * rs[d]);
            sums.y += square(rs[d]);
        }
    }
    if (WEIGHTED) {
        sums.y = 0;
        FOR_OWN_ELEMENTS(i, system) sums.y += square(system.weighed(i, r[i]));
    }
    return sums;
}

// Updates x if there is an α, and then p. One pass over p serves both.
INLINE void update_direction(const System& system, Factor alpha, Real beta) {
    const Real unit = progress.unit;
    T *const x = system.vector(X), *const p = system.vector(P);
    const T* const z = system.vector(system.order() > 1 ? Z : R);
    const unsigned n = system.rows();
    _Pragma("unroll 1") for (unsigned first = first_element(); first < n; first += BATCH * group_threads()) {
        T xs[BATCH], ps[BATCH], zs[BATCH], jacobi[BATCH];
        UNROLL for (int d = 0; d < BATCH; ++d) {
            const unsigned i = first + d * group_threads();
            xs[d] = ps[d] = zs[d] = jacobi[d] = zero();
            if (i < n) xs[d] = x[i], ps[d] = p[i], zs[d] = z[i], jacobi[d] = system.jacobi(i);
        }
        UNROLL for (int d = 0; d < BATCH; ++d) {
            const unsigned i = first + d * group_threads();
            if (i >= n) continue;
            if (alpha.goes_on) x[i] = next_x(xs[d], ps[d], alpha.value, unit);
            p[i] = next_p(ps[d], jacobi[d] * zs[d], beta);
        }
    }
}

INLINE void iterate_streamed(const System& system, BlockGroup& group) {
    // The step that r and x have yet to take, if there is one.
    Factor alpha = {};
    for (;;) {
        Pair sums = update_residual(system, alpha);
        if (system.order() > 1) {
            group.barrier();
            sums.x = 0;
            FOR_OWN_ELEMENTS(i, system) {
                const T z = system.vector(Z)[i] = system.precondition(i, system.vector(R), 0);
                sums.x += inner(system.vector(R)[i], z);
            }
        }
        const Factor beta = group.sum<2, false>(sums, [](Pair sums) { return progress.turn(sums); });
        if (!beta.goes_on) break;
        update_direction(system, alpha, beta.value);
        group.barrier();

        alpha = group.sum<1, true>({multiply_streamed(system, false)}, [](Pair sums) { return progress.step(sums); });
        if (!alpha.goes_on) return;
    }
    if (!alpha.goes_on) return;
    FOR_OWN_ELEMENTS(i, system)
        system.vector(X)[i] = next_x(system.vector(X)[i], system.vector(P)[i], alpha.value, progress.unit);
}
