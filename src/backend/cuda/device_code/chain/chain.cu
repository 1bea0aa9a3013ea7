// Runs a short program of vector and scalar operations, each of which may use those before it.
//
// The grid is one block, or one cluster of a power of two of blocks, up to STRANDS. Element i of
// every vector belongs to thread i % TILE of block i / TILE % blocks, so a step that touches only its
// threads' own elements needs no barrier. The host marks the steps that do. Every warp computes each
// scalar for itself, and keeps that of step s in lane s.
//
// A step is an item with the operands of its opcode, in which
// - each vector is a column, and but for a sparse product's inputs has m elements, at least one;
// - `flags` has the kind in its first byte, the action in the second, and then BARRIER and REAL;
// - for a scalar operand k, ld[k] is the step that gave it, or -1 if it must be loaded.
#include "arithmetic.cuh"
#include "chain_rows.cuh"
#include "combine.cuh"
#include "reduce.cuh"
// The program's layout needs `Item`.
#include "chain.h"

static_assert(TILE == 32 * STRANDS && STEPS <= 32, "a warp for each strand, and a lane for each step");

// Gives every block the sum of each strand. A block is at most one exchange ahead of another, since
// it needs the other's strands, so two inboxes are enough.
struct Exchange {
    double inbox[2][WIDEST * STRANDS];
    // The bytes that have come into each inbox.
    unsigned long long arrivals[2];

#if CLUSTER_MESSAGES
    static INLINE unsigned local(const void* shared) { return __cvta_generic_to_shared(shared); }

    static INLINE unsigned remote(const void* shared, unsigned block) {
        unsigned address;
        asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(local(shared)), "r"(block));
        return address;
    }
#endif

    INLINE void open() {
#if CLUSTER_MESSAGES
        if (gridDim.x == 1) return;
        if (threadIdx.x < 2) {
            asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(local(arrivals + threadIdx.x)) : "memory");
            asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
        }
        asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
#endif
    }

    // Waits until all blocks have opened theirs.
    INLINE void connect() {
#if CLUSTER_MESSAGES
        if (gridDim.x > 1) asm volatile("barrier.cluster.wait;" ::: "memory");
#endif
    }

    // Sums over all strands. All threads call it, the `round`th time. The warps that `have` a strand
    // bring its sum.
    template <Reduction::Kind KIND>
    INLINE Partial<KIND> total(Partial<KIND> own, bool have, unsigned round) {
        const unsigned lane = threadIdx.x % 32, strand = threadIdx.x / 32;
        double* const strands = inbox[round % 2];
        if (!CLUSTER_MESSAGES || gridDim.x == 1) {
            if (lane == 0) own.store(strands + strand, STRANDS);
            __syncthreads();
        } else {
#if CLUSTER_MESSAGES
            const unsigned long long* const counter = arrivals + round % 2;
            if (threadIdx.x == 0) {
                asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(local(counter)),
                             "n"(STRANDS * sizeof own) : "memory");
            }
            if (have && lane < gridDim.x) {
                UNROLL for (int w = 0; w < own.WIDTH; ++w) {
                    asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b64 [%0], %1, [%2];" ::
                                 "r"(remote(strands + w * STRANDS + strand, lane)),
                                 "l"(__double_as_longlong(own.part[w])), "r"(remote(counter, lane)) : "memory");
                }
            }
            for (unsigned full = 0; !full;) {
                asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                             : "=r"(full) : "r"(local(counter)), "r"(round / 2 % 2) : "memory");
            }
#endif
        }
        own = Partial<KIND>::load(strands + lane % STRANDS, STRANDS);
        own.template merge_lanes<STRANDS>();
        return own;
    }
};

// Lets every thread see what all have written.
INLINE void barrier() {
#if CLUSTER_MESSAGES
    if (gridDim.x > 1) {
        asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
        return;
    }
#endif
    __syncthreads();
}

// One of a step's vectors. It is an `Input` that takes fewer instructions.
struct Column {
    char* first;
    unsigned spacing;
    bool conjugated;

    INLINE Column(const Item& step, int k)
        : first(static_cast<char*>(step.p[k])), spacing(step.ld[k] * sizeof(T)), conjugated(is_conjugated(step, k)) {}

    INLINE T& operator[](unsigned i) const {
        char* const address = first + (unsigned long long)i * spacing;
        __builtin_assume(__isGlobal(address));
        return *reinterpret_cast<T*>(address);
    }

    INLINE T operator()(int i, int) const { return conjugated ? conj((*this)[i]) : (*this)[i]; }
};

// Writes `value(i, 0)` to each of this thread's elements of a step's output, and of its inline download.
struct Fill {
    const Item& step;

    template <class Value>
    INLINE void operator()(Value value) const {
        const Column out(step, 0);
        T* const download = step.download;
        const int m = step.m, stride = gridDim.x * TILE;
        _Pragma("unroll 1") for (int first = blockIdx.x * TILE + threadIdx.x; first < m; first += ROUND * stride) {
            T values[ROUND];
            // An element beyond the end repeats the first, so that no branch keeps the loads apart.
            UNROLL for (int d = 0; d < ROUND; ++d) values[d] = value(first + d * stride < m ? first + d * stride : first, 0);
            UNROLL for (int d = 0; d < ROUND; ++d)
                if (first + d * stride < m) out[first + d * stride] = values[d];
            if (!download) continue;
            UNROLL for (int d = 0; d < ROUND; ++d)
                if (first + d * stride < m) download[first + d * stride] = values[d];
        }
    }
};

// Each thread finds the terms of its elements, and the warp that has a tile's strand sums them.
template <Reduction::Kind KIND>
INLINE T reduce(const Item& step, Exchange& exchange, unsigned round, double* terms) {
    const Column a(step, 1), b(step, 2);
    const int m = step.m, blocks = gridDim.x, strand = threadIdx.x / 32;
    Partial<KIND> own = {};
    _Pragma("unroll 1") for (int first = blockIdx.x, done = 0; done < m; first += ROUND * blocks, done += ROUND * blocks * TILE) {
        T x[ROUND], y[ROUND];
        UNROLL for (int d = 0; d < ROUND; ++d) {
            const int i = (first + d * blocks) * TILE + threadIdx.x;
            x[d] = i < m ? a(i, 0) : zero();
            y[d] = i < m && KIND == Reduction::Dot ? b(i, 0) : zero();
        }
        __syncthreads();
        UNROLL for (int d = 0; d < ROUND; ++d)
            Partial<KIND>::term(x[d], y[d]).store(terms + d * TILE + threadIdx.x, ROUND * TILE);
        __syncthreads();
        if ((strand & blocks - 1) != blockIdx.x) continue;
        Partial<KIND> columns[ROUND] = {};
        UNROLL for (int row = 0; row < ROWS; ++row) {
            UNROLL for (int d = 0; d < ROUND; ++d)
                columns[d].merge(Partial<KIND>::load(terms + d * TILE + row * 32 + threadIdx.x % 32, ROUND * TILE));
        }
        UNROLL for (int d = 0; d < ROUND; ++d)
            if ((first + d * blocks) % STRANDS == strand) own.merge(columns[d]);
    }
    const bool have = (strand & blocks - 1) == blockIdx.x;
    if (have) own.template merge_lanes<32>();
    return exchange.total(own, have, round).value();
}

INLINE void sparse_product(const Item& step, T alpha) {
    const Operands a(step, 0);
    const T beta = constant(step, 1);
    const int m = step.m, stride = gridDim.x * TILE, lane = threadIdx.x % 32;
    _Pragma("unroll 1") for (int first = blockIdx.x * TILE + threadIdx.x; first - lane < m; first += ROUND * stride) {
        T sums[ROUND] = {};
        if (!is_zero(alpha)) sum_rows(a, m, first, stride, sums);
        UNROLL for (int d = 0; d < ROUND; ++d) {
            if (first + d * stride >= m) break;
            T* const y = &Column(step, 0)[first + d * stride];
            *y = !is_zero(alpha) ? accumulate(alpha, sums[d], beta, y) : is_zero(beta) ? zero() : scale(beta, *y);
        }
    }
}

INLINE T from_lane(T value, int lane) {
    const Real im = IS_COMPLEX ? __shfl_sync(~0u, imag(value), lane) : 0;
    return make(__shfl_sync(~0u, real(value), lane), im);
}

// Scalar operand `k`, or else `absent`. `kept` is this lane's scalar.
INLINE T scalar(const Item& step, int k, T kept, T absent) {
    const void* const address = step.p[k];
    const T given = from_lane(kept, step.ld[k]);
    if (!address || step.ld[k] >= 0) return address ? given : absent;
    if (IS_COMPLEX && step.flags & REAL) return make(*static_cast<const Real*>(address), 0);
    return *static_cast<const T*>(address);
}

// As `coefficient`. The host leaves out the operand of a constant that is zero.
INLINE T weight(const Item& step, int which, int k, T kept) {
    const T host = constant(step, which), product = scale(host, scalar(step, k, kept, host));
    return step.p[k] ? product : host;
}

INLINE void store_scalar(const Item& step, void* to, T value) {
    if (IS_COMPLEX && step.flags & REAL)
        *static_cast<Real*>(to) = real(value);
    else
        *static_cast<T*>(to) = value;
}

INLINE int action(const Item& step) { return step.flags >> ACTION_SHIFT & 255; }

extern "C" __global__ void __launch_bounds__(TILE, 1) run(const __grid_constant__ Program program) {
    __shared__ Item steps[STEPS];
    __shared__ Exchange exchange;
    __shared__ double terms[WIDEST * ROUND * TILE];
    const unsigned lane = threadIdx.x % 32, count = program.count;
    exchange.open();
    // Reading a step is a trip to memory, and the warps make those side by side.
    for (unsigned s = threadIdx.x / 32; s < count; s += TILE / 32) {
        if (s < FEW && lane == 0) steps[s] = program.first[s];
        if (s >= FEW && lane < sizeof(Item) / sizeof(uint4))
            reinterpret_cast<uint4*>(steps + s)[lane] = reinterpret_cast<const uint4*>(program.rest + (s - FEW))[lane];
    }
    __syncthreads();
    exchange.connect();

    T kept = zero();
    unsigned round = 0;
    _Pragma("unroll 1") for (unsigned s = 0; s < count; ++s) {
        const Item& step = steps[s];
        const int kind = step.flags & 255;
        if (step.flags & BARRIER) barrier();
        T value;
        switch (action(step)) {
            case Action::Combine:
                combine<Column>(step, kind, weight(step, 0, 3, kept), weight(step, 1, 4, kept), Fill{step});
                continue;
            case Action::Copy: Fill{step}(Column(step, 1)); continue;
            case Action::SparseProduct: sparse_product(step, weight(step, 0, 4, kept)); continue;
            case Action::Reduce:
                switch (kind) {
                    case Reduction::Dot: value = reduce<Reduction::Dot>(step, exchange, round, terms); break;
                    case Reduction::Sum: value = reduce<Reduction::Sum>(step, exchange, round, terms); break;
                    case Reduction::MaxAbs: value = reduce<Reduction::MaxAbs>(step, exchange, round, terms); break;
                    case Reduction::SquaredNorm:
                        value = reduce<Reduction::SquaredNorm>(step, exchange, round, terms);
                        break;
                    default: value = reduce<Reduction::Norm>(step, exchange, round, terms);
                }
                ++round;
                break;
            default: {
                const T x = scalar(step, 1, kept, constant(step, 0));
                const T y = scalar(step, 2, kept, constant(step, 0));
                value = arithmetic(kind, x, y, !IS_COMPLEX || step.flags & REAL);
            }
        }
        if (lane == s) kept = value;
        // As a vector's first element, it belongs to this thread.
        if (blockIdx.x == 0 && threadIdx.x == 0) store_scalar(step, step.p[0], value);
    }

    // The reports come last, since a barrier would wait for them to cross the bus.
    if (blockIdx.x == 0 && threadIdx.x < count) {
        const Item& step = steps[threadIdx.x];
        if (action(step) == Action::Reduce || action(step) == Action::Arithmetic)
            store_scalar(step, step.report->value, kept);
    }
}
