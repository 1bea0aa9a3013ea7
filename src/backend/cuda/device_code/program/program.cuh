// What every generated kernel has: its memory, its operands and its entry point.
//
// An item group of ITEM_THREADS threads runs all steps of one item: a run of lanes in a warp, or the whole block. Its
// matrices lie in ITEM_BYTES of shared memory, which end with BYTES of scratch, and in SPILL_BYTES of device memory. A
// block serves one entry, which is one call. All item groups of a warp take the same steps, and one that has no item
// repeats the last. A step ends with a barrier, unless all its operands are `Local`. A status is right only in thread 0
// of its group. With UNROLLED, a group is one thread, and the steps that take a `Local` have only constant indices.
#pragma once
#include "common.cuh"
#include "program.h"
#include "status.cuh"

struct Entry {
    EntryHead head;
    // The results, and then the arguments.
    Port ports[PORTS];
};

struct Parameters {
    // The entries in mapped host memory, or null if there is only the first.
    const Entry* table;
    char* spill;
    Entry first;
};

extern __shared__ __align__(16) char shared_memory[];
__shared__ Entry entry;

#define ITEM_MEMORY (program::own() + ITEM_BYTES - program::SCRATCH_BYTES)

namespace program {

constexpr int G = ITEM_THREADS;
constexpr bool IS_UNROLLED = UNROLLED;
// The threads that meet at a barrier, and the items that they have.
constexpr int MEETING = G > 32 ? G : 32, TOGETHER = MEETING / G;
constexpr int SCRATCH_BYTES = BYTES ? (BYTES / sizeof(T) | 1) * sizeof(T) : 0;

// What one item's steps have in common.
struct Frame {
    // The first item of those that meet.
    unsigned first;
    char* spill;
    unsigned long long statuses[STATUSES + 1];
    unsigned failures;
    // The index of the slices in each loop that is open.
    unsigned slices[DEPTH + 1];
    // The `Local` matrices that several functions use.
    KEPT_LOCALS
};

INLINE unsigned rank() { return threadIdx.x % G; }
INLINE char* own() { return shared_memory + SHARED_DATA_BYTES + threadIdx.x / G * ITEM_BYTES; }
INLINE char* own_in_warp(int item) { return shared_memory + SHARED_DATA_BYTES + (threadIdx.x / 32 * TOGETHER + item) * ITEM_BYTES; }
// The captured matrices and the numbers.
INLINE char* data() { return SHARED_DATA_BYTES ? shared_memory : entry.head.data; }
INLINE T number(int offset) { return *reinterpret_cast<const T*>(data() + offset); }
INLINE unsigned integer(int offset) { return *reinterpret_cast<const unsigned*>(data() + offset); }

INLINE void barrier() {
    if constexpr (G > 32) __syncthreads(); else if constexpr (G > 1) __syncwarp();
}

// Whether any of the threads that meet says so.
INLINE bool any(bool says) { return G > 32 ? __syncthreads_or(says) : G > 1 ? __any_sync(~0u, says) : says; }

// As `any`, but the item groups of a warp always agree, and so take the same steps.
INLINE bool any_that_meets(bool says) { return G > 32 ? __syncthreads_or(says) : __any_sync(~0u, says); }

// A matrix whose elements are stored as `E`, which is `T` or `Real`.
template <class E, int ROWS, int COLS, int DOWN, int ACROSS, bool CONJUGATED = false>
struct View {
    using Element = E;
    static constexpr int M = ROWS, N = COLS, LD = DOWN == 1 ? ACROSS : DOWN;
    static constexpr unsigned FORM = (DOWN != 1) | CONJUGATED << 1;
    E* first;

    INLINE explicit View(char* address) : first(reinterpret_cast<E*>(address)) {}

    INLINE T operator()(int i, int j) const {
        const E x = first[i * DOWN + j * ACROSS];
        if constexpr (sizeof(E) < sizeof(T)) return make(x, 0); else return CONJUGATED ? conj(x) : x;
    }

    INLINE void set(int i, int j, T x) const {
        if constexpr (sizeof(E) < sizeof(T)) first[i * DOWN + j * ACROSS] = real(x); else first[i * DOWN + j * ACROSS] = x;
    }

    INLINE auto transpose() const { return View<E, COLS, ROWS, ACROSS, DOWN, CONJUGATED>((char*)first); }
    INLINE auto adjoint() const { return View<E, COLS, ROWS, ACROSS, DOWN, !CONJUGATED>((char*)first); }
};

// A matrix of which each thread has its own copy, in registers.
template <class E, int ROWS, int COLS, int DOWN, int ACROSS, bool CONJUGATED = false>
struct Local : View<E, ROWS, COLS, DOWN, ACROSS, CONJUGATED> {
    INLINE explicit Local(char* address) : View<E, ROWS, COLS, DOWN, ACROSS, CONJUGATED>(address) {}
};

// Sets each element of `out` to `value(i, j)`. A thread reads a few before it writes any, which hides their latency.
template <class Out, class Value>
INLINE void fill(Out out, Value value) {
    constexpr int LEN = Out::M * Out::N, ROUNDS = (LEN + G - 1) / G, AHEAD = ROUNDS < 6 ? ROUNDS : 6;
    _Pragma("unroll (IS_UNROLLED ? ROUNDS : ROUNDS <= 72 ? 12 : 1)") for (int round = 0; round < ROUNDS; round += AHEAD) {
        T values[AHEAD];
        UNROLL for (int d = 0; d < AHEAD; ++d) {
            const unsigned e = (round + d) * G + rank();
            if (e < LEN) values[d] = value(e % Out::M, e / Out::M);
        }
        UNROLL for (int d = 0; d < AHEAD; ++d) {
            const unsigned e = (round + d) * G + rank();
            if (e < LEN) out.set(e % Out::M, e / Out::M, values[d]);
        }
    }
}

template <class E, int ROWS, int COLS, int DOWN, int ACROSS, class Value>
INLINE void fill(Local<E, ROWS, COLS, DOWN, ACROSS> out, Value value) {
    UNROLL for (int e = 0; e < ROWS * COLS; ++e) out.set(e % ROWS, e / ROWS, value(e % ROWS, e / ROWS));
}

// α·x, where a zero α leaves even a NaN out.
INLINE T weighted(T alpha, T x) { return is_zero(alpha) ? zero() : scale(alpha, x); }

// An element of `Combine::Filter`, in the row of the singular `value`.
INLINE T filtered(T x, T value, T damping, T floor) {
    const Real s = real(value);
    return s <= real(floor) ? zero() : x / (s + real(damping) * (real(damping) / s));
}

// Starts a copy from device or mapped memory to shared memory.
template <class E>
INLINE void start_copy(E* to, const E* from) {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(unsigned(__cvta_generic_to_shared(to))), "l"(from), "n"(sizeof(E)) : "memory");
#else
    *to = *from;
#endif
}

// A barrier for all threads that meet, whose items a transfer mixes.
INLINE void meet() { G > 32 ? __syncthreads() : __syncwarp(); }

INLINE void finish_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

// Passes `move` each element of `view` for all items that meet, which have theirs APART bytes apart, and its place in
// this slice of a port. Neighbouring threads take neighbouring elements, whatever the size of an item group.
template <int APART, class V, class Move>
INLINE void transfer(const Frame& frame, V view, const Port port, unsigned slice, Move move) {
    using E = typename V::Element;
    constexpr int LEN = V::M * V::N, ROUNDS = (TOGETHER * LEN + MEETING - 1) / MEETING;
    const unsigned lane = threadIdx.x % MEETING, last = entry.head.count - 1 - frame.first;
    char* const inner = reinterpret_cast<char*>(view.first) - lane / G * APART;
    E* const outer = reinterpret_cast<E*>(advance(port.first, port.stride, frame.first)) + (long long)slice * V::N * port.across;
    _Pragma("unroll (ROUNDS <= 8 ? 8 : 4)") for (int round = 0; round < ROUNDS; ++round) {
        const unsigned e = round * MEETING + lane, item = TOGETHER > 1 ? e / LEN : 0, i = e % LEN % V::M, j = e % LEN / V::M;
        if (e >= TOGETHER * LEN) break;
        E* const place = advance(outer, port.stride, min(item, last)) + (long long)i * port.down + (long long)j * port.across;
        move(reinterpret_cast<E*>(inner + item * APART) + i + j * V::LD, place, TOGETHER == 1 || item <= last);
    }
}

// Starts loading an argument, or a slice of one.
template <class V>
INLINE void load(const Frame& frame, V to, int port, unsigned slice) {
    using E = typename V::Element;
    transfer<ITEM_BYTES>(frame, to, entry.ports[port], slice, [](E* inner, E* outer, bool) { start_copy(inner, outer); });
}

// Stores a result of so many columns in all, or a slice of one.
template <int APART, int COLS, class V>
INLINE void store(const Frame& frame, V from, int port, unsigned slice) {
    using E = typename V::Element;
    const auto move = [](E* inner, E* outer, bool exists) {
        __builtin_assume(__isGlobal(outer));
        if (exists) *outer = *inner;
    };
    transfer<APART>(frame, from, entry.ports[port], slice, move);
    if (port == 0 && entry.head.download) {
        transfer<APART>(frame, from, Port{entry.head.download, 1, V::M, V::M * COLS * sizeof(E)}, slice, move);
    }
}

// Runs the steps, and gives the status. The generated source defines it.
INLINE unsigned run_item(Frame& frame);

}  // namespace program

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS) run(const __grid_constant__ Parameters parameters) {
    using namespace program;
    using Word = unsigned long long;
    const Entry* const source = parameters.table ? parameters.table + blockIdx.z : &parameters.first;
    for (unsigned k = threadIdx.x; k < sizeof(Entry) / sizeof(Word); k += blockDim.x) {
        reinterpret_cast<Word*>(&entry)[k] = reinterpret_cast<const Word*>(source)[k];
    }
    __syncthreads();
    const unsigned count = entry.head.count, items = blockDim.x / G;
    if (blockIdx.x * items >= count) return;
    if (SHARED_DATA_BYTES) {
        for (int k = threadIdx.x; k < SHARED_DATA_BYTES / 16; k += blockDim.x) {
            start_copy(reinterpret_cast<uint4*>(shared_memory) + k, reinterpret_cast<const uint4*>(entry.head.data) + k);
        }
        finish_copies();
        __syncthreads();
    }
    Frame frame;
    frame.spill = advance(parameters.spill, SPILL_BYTES, (blockIdx.z * gridDim.x + blockIdx.x) * items + threadIdx.x / G);
    _Pragma("unroll 1") for (unsigned first = blockIdx.x * items + threadIdx.x / MEETING * TOGETHER; first < count; first += gridDim.x * items) {
        frame.first = first, frame.failures = 0;
        const unsigned status = run_item(frame), item = first + threadIdx.x % MEETING / G;
        if (rank() == 0 && item < count && entry.head.status) *advance(entry.head.status, entry.head.status_stride, item) = status;
    }
}
