// Conjugate gradients with the matrix and the vectors on the chip, at two sums an iteration.
//
// Each block has a `Strip`, whose window holds p, and each thread up to ROWS of its rows. Blocks
// never exchange p. They exchange z, while the sum that gives β is under way, and each then updates
// its whole window.
#pragma once
#include "strip.cuh"

// A warp's rows are neighbours, so the warps that a short strip does not need have nothing to do.
INLINE unsigned own_row(int k) { return threadIdx.x / 32 * 32 * ROWS + threadIdx.x % 32 + 32 * k; }

#define FOR_ROWS(k) UNROLL for (int k = 0; k < ROWS; ++k)

// A class of few threads has the registers for more than the columns.
constexpr bool HOLDS_VALUES = THREADS <= 256 && sizeof(T) <= 8;

// A thread's rows of a narrow strip. Their columns are in registers, and with HOLDS_VALUES their
// values too. What a row lacks of the width is in the column of the window's zero.
struct NarrowRows {
    // Two in each.
    unsigned columns[ROWS][(WIDTH + 1) / 2];
    unsigned begins[ROWS];
    T values[ROWS][WIDTH];

    INLINE void load(const Strip& strip) {
        FOR_ROWS(k) {
            const unsigned begin = begins[k] = strip.offsets[min(own_row(k), strip.rows)];
            const int length = strip.offsets[min(own_row(k) + 1, strip.rows)] - begin;
            UNROLL for (int d = 0; d < WIDTH; ++d) {
                const unsigned column = d < length ? strip.columns[begin + d] : strip.rows + strip.halo_size;
                columns[k][d / 2] = d % 2 ? columns[k][d / 2] | column << 16 : column;
                if (HOLDS_VALUES) values[k][d] = strip.values[begin + d];
            }
        }
    }

    template <int FROM, int TO>
    INLINE void add_terms(const Strip& strip, T (&sums)[ROWS]) {
        UNROLL for (int d = FROM; d < TO; ++d) FOR_ROWS(k) {
            const unsigned column = d % 2 ? columns[k][d / 2] >> 16 : columns[k][d / 2] & MAX_LOCAL;
            sums[k] += (HOLDS_VALUES ? values[k][d] : (strip.values + begins[k])[d]) * strip.window[column];
        }
    }

    INLINE void multiply(const Strip& strip, T (&sums)[ROWS]) {
        FOR_ROWS(k) sums[k] = zero();
        if (strip.width == 3) return add_terms<0, 3>(strip, sums);
        add_terms<0, 5>(strip, sums);
        if (strip.width > 5) add_terms<5, 7>(strip, sums);
        if (strip.width > 7) add_terms<7, WIDTH>(strip, sums);
    }
};

INLINE void store_relaxed(float* to, float x) { asm volatile("st.relaxed.gpu.global.f32 [%0], %1;" :: "l"(to), "f"(x)); }
INLINE void store_relaxed(double* to, double x) { asm volatile("st.relaxed.gpu.global.f64 [%0], %1;" :: "l"(to), "d"(x)); }

INLINE float load_relaxed(const float* from) {
    float x;
    asm volatile("ld.relaxed.gpu.global.f32 %0, [%1];" : "=f"(x) : "l"(from));
    return x;
}

INLINE double load_relaxed(const double* from) {
    double x;
    asm volatile("ld.relaxed.gpu.global.f64 %0, [%1];" : "=d"(x) : "l"(from));
    return x;
}

// A follower takes this many elements of the halo at a time.
constexpr int BUNCH = 3;
// The bunches that a thread fetches while it waits for β. Any others come after that.
constexpr int EARLY_BUNCHES = sizeof(T) == 16 ? 1 : 2;

// The vector z on its way between blocks, tagged by the iteration. The sum that gives α lies between
// one iteration's loads and the next one's stores.
struct HaloExchange {
    Real* z;
    unsigned tag;

    static INLINE T untagged(T x) { return make(with_tag(real(x), 0), with_tag(imag(x), 0)); }

    INLINE void send(unsigned i, T x) const {
        Real* const to = z + (unsigned long long)i * (1 + IS_COMPLEX);
        store_relaxed(to, with_tag(real(x), tag));
        if (IS_COMPLEX) store_relaxed(to + 1, with_tag(imag(x), tag));
    }

    // Waits for a follower's elements of the halo, from element `first` on.
    template <int BUNCHES>
    INLINE void receive(const Strip& strip, unsigned first, T (&elements)[BUNCHES][BUNCH]) const {
        for (unsigned stale = 1; stale;) {
            UNROLL for (int b = 0; b < BUNCHES && first + b * BUNCH * FOLLOWERS < strip.halo_size; ++b) {
                UNROLL for (int d = 0; d < BUNCH; ++d) {
                    const unsigned h = min(first + (b * BUNCH + d) * FOLLOWERS, strip.halo_size - 1);
                    const Real* const from = z + (unsigned long long)strip.halo[h] * (1 + IS_COMPLEX);
                    elements[b][d] = make(load_relaxed(from), IS_COMPLEX ? load_relaxed(from + 1) : 0);
                }
            }
            stale = 0;
            UNROLL for (int b = 0; b < BUNCHES && first + b * BUNCH * FOLLOWERS < strip.halo_size; ++b) {
                for (const T x : elements[b]) stale |= is_stale(real(x), tag) | (IS_COMPLEX ? is_stale(imag(x), tag) : 0);
            }
        }
    }
};

template <int BUNCHES>
INLINE void update_halo(const Strip& strip, unsigned first, const T (&z)[BUNCHES][BUNCH], Real beta) {
    UNROLL for (int b = 0; b < BUNCHES && first < strip.halo_size; ++b, first += BUNCH * FOLLOWERS) {
        T* const halo = strip.window + strip.rows + first;
        const int left = strip.halo_size - first;
        T p[BUNCH];
        UNROLL for (int d = 0; d < BUNCH; ++d) p[d] = d * FOLLOWERS < left ? halo[d * FOLLOWERS] : zero();
        UNROLL for (int d = 0; d < BUNCH; ++d) {
            if (d * FOLLOWERS < left) halo[d * FOLLOWERS] = next_p(p[d], HaloExchange::untagged(z[b][d]), beta);
        }
    }
}

template <bool NARROW>
INLINE void iterate_strip(const System& system, const Strip& strip, BlockGroup& group) {
    const bool has_rows = ON_BLOCK || own_row(0) - threadIdx.x % 32 < strip.rows;
    // In a lone block every thread follows the scalars, and so waits for no other to decide.
    Progress copy = progress;
    const Real unit = copy.unit;
    const auto is_own = [&](int k) { return own_row(k) < strip.rows; };
    T* const own_window = strip.window + own_row(0);
    NarrowRows narrow;
    if (NARROW) narrow.load(strip);
    HaloExchange exchange{reinterpret_cast<Real*>(system.vector(Z)), 0};
    // This keeps the compiler from working the address out anew for each element.
    asm("" : "+l"(exchange.z));

    const auto own_p = [&](int k) { return is_own(k) ? own_window[32 * k] : zero(); };
    T x[ROWS], r[ROWS], p[ROWS], jacobi[ROWS];
    FOR_ROWS(k) {
        const unsigned i = min(strip.first + own_row(k), system.rows() - 1);
        x[k] = is_own(k) ? system.vector(X)[i] : zero();
        r[k] = is_own(k) ? system.vector(R)[i] : zero();
        p[k] = is_own(k) ? system.vector(P)[i] : zero();
        if (is_own(k)) own_window[32 * k] = p[k];
        jacobi[k] = system.jacobi(i);
    }

    for (;;) {
        // z, and later q.
        T z[ROWS] = {};
        Pair sums = {};
        exchange.tag ^= 1;
        const bool has_blocks = !NARROW && system.order() > 1;
        if (has_blocks) {
            FOR_ROWS(k) if (is_own(k)) strip.product[own_row(k)] = r[k];
            __syncthreads();
            // By way of memory, so that this loop need not be unrolled.
            T* const far_z = system.vector(Q) + strip.first;
            _Pragma("unroll 1") for (int k = 0; k < ROWS && is_own(k); ++k)
                far_z[own_row(k)] = system.precondition(strip.first + own_row(k), strip.product, strip.first);
            FOR_ROWS(k) if (is_own(k)) z[k] = far_z[own_row(k)];
        }
        if (has_rows) FOR_ROWS(k) {
            if (!has_blocks) z[k] = jacobi[k] * r[k];
            if (!ON_BLOCK) {
                // The tag takes a bit, which the owner gives up too.
                z[k] = HaloExchange::untagged(z[k]);
                if (is_own(k)) exchange.send(strip.first + own_row(k), z[k]);
            }
            sums = {sums.x + inner(r[k], z[k]), sums.y + inner(r[k], r[k])};
        }
        if (WEIGHTED) {
            sums.y = 0;
            FOR_ROWS(k) if (is_own(k)) sums.y += square(system.weighed(strip.first + own_row(k), r[k]));
        }
        T halo[EARLY_BUNCHES][BUNCH] = {};
        Factor beta;
        if constexpr (ON_BLOCK) {
            beta = copy.turn(group.sum_alone<2>(sums));
        } else {
            const auto receive = [&] { exchange.receive(strip, threadIdx.x, halo); };
            beta = group.sum<2, false>(sums, [](Pair sums) { return progress.turn(sums); }, receive);
        }
        if (!beta.goes_on) break;

        // Where registers are short, p stays in the window between its uses.
        if (!HOLDS_VALUES) FOR_ROWS(k) p[k] = own_p(k);
        if (has_rows) {
            FOR_ROWS(k) p[k] = next_p(p[k], z[k], beta.value);
            FOR_ROWS(k) if (is_own(k)) own_window[32 * k] = p[k];
        }
        if (!ON_BLOCK && threadIdx.x < FOLLOWERS) {
            update_halo(strip, threadIdx.x, halo, beta.value);
            unsigned h = threadIdx.x + EARLY_BUNCHES * BUNCH * FOLLOWERS;
            _Pragma("unroll 1") for (; h < strip.halo_size; h += BUNCH * FOLLOWERS) {
                T late[1][BUNCH] = {};
                exchange.receive(strip, h, late);
                update_halo(strip, h, late, beta.value);
            }
        }
        __syncthreads();

        if (!NARROW) {
            strip.multiply();
            FOR_ROWS(k) z[k] = p[k] = zero();
        }
        double curvature = 0;
        if (has_rows) {
            if (NARROW) narrow.multiply(strip, z);
            FOR_ROWS(k) {
                if (!NARROW && is_own(k)) z[k] = strip.product[own_row(k)], p[k] = own_p(k);
                curvature += inner(p[k], z[k]);
            }
        }
        Factor alpha;
        if constexpr (ON_BLOCK)
            alpha = copy.step(group.sum_alone<1>({curvature}));
        else
            alpha = group.sum<1, false>({curvature}, [](Pair sums) { return progress.step(sums); });
        if (!alpha.goes_on) break;
        if (has_rows) FOR_ROWS(k) x[k] = next_x(x[k], p[k], alpha.value, unit), r[k] = next_r(r[k], z[k], alpha.value);
    }

    FOR_ROWS(k) {
        const unsigned i = strip.first + own_row(k);
        if (is_own(k)) system.vector(X)[i] = x[k], system.vector(R)[i] = r[k], system.vector(P)[i] = own_p(k);
    }
    if (ON_BLOCK) {
        if (threadIdx.x == FOLLOWERS) progress = copy;
        __syncthreads();
    }
}

// Returns false, having changed nothing that matters, unless every block's strip fits.
INLINE bool iterate_resident(const System& system, BlockGroup& group) {
    Strip strip;
    const bool fits = strip.load(system, system.order() <= 1);
    if (!ON_BLOCK && fits) {
        for (unsigned i = threadIdx.x; i < strip.rows; i += THREADS) system.vector(Z)[strip.first + i] = zero();
        _Pragma("unroll 4") for (unsigned h = threadIdx.x; h < strip.halo_size; h += THREADS)
            strip.window[strip.rows + h] = system.vector(P)[strip.halo[h]];
    }
    if (group.sum(fits ? 0 : 1) != 0) return false;
    if (strip.width)
        iterate_strip<true>(system, strip, group);
    else
        iterate_strip<false>(system, strip, group);
    return true;
}
