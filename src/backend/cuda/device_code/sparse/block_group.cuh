// The blocks that work on one item, and sums over all their threads.
//
// A block group is one block, a cluster, or a cooperative grid; each is a column of the launch's grid.
// The last warp of a block *leads* it: it alone talks to the other blocks and does the arithmetic on the
// sums, which all warps would otherwise queue up to repeat. All leaders get the same bits.
#pragma once
#include "rows.cuh"

#define ON_BLOCK (!ON_CLUSTER && !ON_GRID)
#define HAS_CLUSTER (ON_CLUSTER && CLUSTER_MESSAGES)

// The kernel's attribute.
#if HAS_CLUSTER
#define SHAPE __cluster_dims__(1, CLUSTER_BLOCKS, 1)
#else
#define SHAPE
#endif

// The threads that do not lead.
constexpr int FOLLOWERS = THREADS - 32;

struct __align__(16) Pair {
    double x, y;
};

// Where double precision has fast tensor cores, a product with ones is quicker than shuffles.
#if __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900
INLINE Pair tensor_product(double a, double b) {
    Pair c;
    asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%4, %4};"
                 : "=d"(c.x), "=d"(c.y) : "d"(a), "d"(b), "d"(0.0));
    return c;
}

INLINE double sum_four_lanes(double own) { return tensor_product(own, 1).x; }

INLINE double sum_warp(double own) {
    const Pair fours = tensor_product(1, own);
    return sum_four_lanes(fours.x + fours.y);
}
#else
INLINE double sum_four_lanes(double own) {
    own += __shfl_xor_sync(~0u, own, 1);
    return own + __shfl_xor_sync(~0u, own, 2);
}

INLINE double sum_warp(double own) {
    UNROLL for (int distance = 4; distance < 32; distance *= 2) own += __shfl_xor_sync(~0u, own, distance);
    return sum_four_lanes(own);
}
#endif

// Sums the first COUNT parts of all lanes' `pairs`.
template <int COUNT, int SIZE>
INLINE Pair sum_pairs(const Pair (&pairs)[SIZE]) {
    Pair own = pairs[0];
    UNROLL for (int k = 1; k < SIZE; ++k) own = {own.x + pairs[k].x, own.y + pairs[k].y};
    return {sum_warp(own.x), COUNT > 1 ? sum_warp(own.y) : 0};
}

template <int COUNT>
INLINE double sum_tree(const double* terms) {
    if constexpr (COUNT == 1)
        return *terms;
    else
        return sum_tree<COUNT / 2>(terms) + sum_tree<COUNT / 2>(terms + COUNT / 2);
}

// A number on its way to another block has a *tag* in its lowest bit, which tells it from the one
// that it replaces. So it needs no flag and no fence, and takes one trip through the L2 cache.
INLINE double with_tag(double x, unsigned tag) { return __hiloint2double(__double2hiint(x), __double2loint(x) & ~1 | tag); }
INLINE float with_tag(float x, unsigned tag) { return __int_as_float(__float_as_int(x) & ~1 | tag); }
// One if it has another tag, and otherwise zero.
INLINE unsigned is_stale(double x, unsigned tag) { return (__double2loint(x) ^ tag) & 1; }
INLINE unsigned is_stale(float x, unsigned tag) { return (__float_as_int(x) ^ tag) & 1; }

INLINE void store_pair(Pair* slot, Pair value) {
    asm volatile("st.relaxed.gpu.global.v2.f64 [%0], {%1, %2};" :: "l"(slot), "d"(value.x), "d"(value.y) : "memory");
}

INLINE Pair load_pair(const Pair* slot) {
    Pair value;
    asm volatile("ld.relaxed.gpu.global.v2.f64 {%0, %1}, [%2];" : "=d"(value.x), "=d"(value.y) : "l"(slot) : "memory");
    return value;
}

INLINE void fence() { asm volatile("fence.acq_rel.gpu;" ::: "memory"); }

#if HAS_CLUSTER
INLINE void cluster_barrier() {
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// Takes a pair from each block of the cluster.
struct Inbox {
    Pair pairs[CLUSTER_BLOCKS];
    unsigned long long barrier;

    static INLINE unsigned address(const void* own) { return __cvta_generic_to_shared(own); }

    INLINE void open() {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" :: "r"(address(&barrier)) : "memory");
        asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    }

    // Gives `value` to this inbox's twin in another block.
    INLINE void send(unsigned block, Pair value) {
        asm volatile("{ .reg .u32 to, barrier;"
                     "mapa.shared::cluster.u32 to, %0, %2;"
                     "mapa.shared::cluster.u32 barrier, %1, %2;"
                     "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.f64 [to], {%3, %4}, [barrier]; }"
                     :: "r"(address(pairs + blockIdx.y)), "r"(address(&barrier)), "r"(block), "d"(value.x), "d"(value.y)
                     : "memory");
    }

    INLINE void expect() {
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                     :: "r"(address(&barrier)), "n"(sizeof(pairs)) : "memory");
    }

    INLINE bool is_full(unsigned parity) {
        unsigned full;
        asm volatile("{ .reg .pred full; mbarrier.try_wait.parity.shared::cta.b64 full, [%1], %2; selp.u32 %0, 1, 0, full; }"
                     : "=r"(full) : "r"(address(&barrier)), "r"(parity) : "memory");
        return full;
    }
};

__shared__ Inbox inboxes[2];
#endif

__shared__ Pair group_shares[THREADS / 4];
template <class Decision>
__shared__ Decision group_decision;

class BlockGroup {
    // A grid has two for each block and copy, zeroed by the host. Sums use those, or a cluster's two
    // inboxes, in turn: no block can be two sums ahead of another.
    Pair* slots;
    unsigned round = 0;

    // Turns a block's sums into the block group's. The leading warp calls it.
    template <int COUNT, bool ORDERS>
    INLINE Pair exchange(Pair own) const {
        const unsigned lane = threadIdx.x % 32, turn = round % 2, parity = round / 2 % 2;
#if HAS_CLUSTER
        Inbox& inbox = inboxes[turn];
        if (lane == 0) inbox.expect();
        if (lane < CLUSTER_BLOCKS) inbox.send(lane, own);
        while (!inbox.is_full(parity)) {}
        const Pair pairs[] = {lane < CLUSTER_BLOCKS ? inbox.pairs[lane] : Pair{}};
#else
        const unsigned copies = size() > 32 ? COPIES : 1;
        Pair* const all = slots + turn * size() * copies;
        const unsigned tag = 1 - parity;
        if (ORDERS) fence();
        if (lane < copies) store_pair(all + lane * size() + rank(), {with_tag(own.x, tag), with_tag(own.y, tag)});
        Pair pairs[MAX_GRID_BLOCKS / 32];
        for (Pair& pair : pairs) pair = {with_tag(0.0, tag), with_tag(0.0, tag)};
        for (unsigned stale = 1; stale;) {
            UNROLL for (int k = 0; k < MAX_GRID_BLOCKS / 32; ++k) {
                if (32 * k + lane < size()) pairs[k] = load_pair(all + (rank() & (copies - 1)) * size() + 32 * k + lane);
            }
            stale = 0;
            for (const Pair& pair : pairs) stale |= is_stale(pair.x, tag) | is_stale(pair.y, tag);
        }
        if (ORDERS) fence();
        for (Pair& pair : pairs) pair = {with_tag(pair.x, 0), with_tag(pair.y, 0)};
#endif
        __syncwarp();
        return sum_pairs<COUNT>(pairs);
    }

    // The block group goes by value, to stay in its caller's registers.
    static __device__ double sum_apart(BlockGroup group, double own);

  public:
    static INLINE unsigned size() { return ON_BLOCK ? 1 : gridDim.y; }
    static INLINE unsigned rank() { return ON_BLOCK ? 0 : blockIdx.y; }

    INLINE explicit BlockGroup(Pair* slots) : slots(slots) {
#if HAS_CLUSTER
        if (threadIdx.x < 2) inboxes[threadIdx.x].open();
        cluster_barrier();
#endif
    }

    // Sums the first COUNT parts of `own`. One thread of each block then calls `decide(sums)`, and
    // all get what it returns. The followers call `meanwhile()`.
    //
    // It is a barrier, for shared memory and, with ORDERS, for device memory too.
    template <int COUNT, bool ORDERS, class Decide, class Meanwhile>
    INLINE auto sum(Pair own, Decide&& decide, Meanwhile&& meanwhile) {
        auto& decision = group_decision<decltype(decide(own))>;
        own = {sum_four_lanes(own.x), COUNT > 1 ? sum_four_lanes(own.y) : 0};
        if (threadIdx.x % 4 == 0) group_shares[threadIdx.x / 4] = own;
#if HAS_CLUSTER
        if (ORDERS) cluster_barrier();
#endif
        __syncthreads();
        if (threadIdx.x >= FOLLOWERS) {
            Pair shares[THREADS / 128];
            UNROLL for (int k = 0; k < THREADS / 128; ++k) shares[k] = group_shares[32 * k + threadIdx.x - FOLLOWERS];
            own = sum_pairs<COUNT>(shares);
            if (!ON_BLOCK) own = exchange<COUNT, ORDERS>(own);
            if (threadIdx.x == FOLLOWERS) decision = decide(own);
        } else {
            meanwhile();
        }
        ++round;
        __syncthreads();
        return decision;
    }

    template <int COUNT, bool ORDERS, class Decide>
    INLINE auto sum(Pair own, Decide&& decide) { return sum<COUNT, ORDERS>(own, decide, [] {}); }

    // Gives every thread the sums, in a block group of one block, which saves a barrier and a broadcast.
    // Another barrier lies between two calls with the same COUNT.
    template <int COUNT>
    static INLINE Pair sum_alone(Pair own) {
        __shared__ __align__(16) double xs[WARPS], ys[WARPS];
        const Pair pairs[] = {own};
        own = sum_pairs<COUNT>(pairs);
        if (threadIdx.x % 32 == 0) xs[threadIdx.x / 32] = own.x;
        if (threadIdx.x % 32 == 0 && COUNT > 1) ys[threadIdx.x / 32] = own.y;
        __syncthreads();
        return {sum_tree<WARPS>(xs), COUNT > 1 ? sum_tree<WARPS>(ys) : 0};
    }

    // A sum that orders device memory, for where speed matters less than the size of the code.
    INLINE double sum(double own) {
        const double total = sum_apart(*this, own);
        ++round;
        return total;
    }

    INLINE void barrier() {
#if HAS_CLUSTER
        cluster_barrier();
#else
        if (ON_BLOCK)
            __syncthreads();
        else
            sum(0);
#endif
    }
};

__device__ __noinline__ double BlockGroup::sum_apart(BlockGroup group, double own) {
    return group.sum<1, true>({own}, [](Pair sums) { return sums.x; });
}
