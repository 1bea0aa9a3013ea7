// Systems of order up to SIZE, each with a sub-warp of SIZE neighbouring lanes. No step waits for
// another warp.
//
// A lane loads, factors and stores one row. To solve, it takes a whole right-hand side instead, and
// reads the factor from shared memory. system.cuh describes the items.
#pragma once
#include "noise.cuh"
#include "system.cuh"

constexpr int SUBWARPS = THREADS / SIZE;
// The steps that are skipped together, so that neighbouring elements load together. A matrix is padded
// with the identity.
constexpr int GRAIN = SIZE <= 4 ? 1 : SIZE <= 16 ? 2 : 4;
static_assert(WARP % SIZE == 0 && THREADS % WARP == 0 && SIZE % GRAIN == 0, "whole sub-warps in whole warps");

// Things that lie an odd number of 16-byte words apart fall in different banks.
INLINE constexpr int staggered(int bytes) { return ((bytes + 15) / 16 | 1) * 16; }
constexpr int PITCH = staggered(SIZE * sizeof(T)) / sizeof(T);

struct __align__(16) Workspace {
    // By rows: the matrix of the forward sweep below the diagonal, and of the backward one above.
    T square[SIZE][PITCH];
    union {
        T sides[SIZE][PITCH];
        // Between the factorisation and the solve.
        NoiseTerm terms[SIZE];
    };
    ScaledDivisor diagonal[SIZE];
};

union Room {
    Item item;
    Workspace space;
    char bytes[staggered(sizeof(Workspace) > sizeof(Item) ? sizeof(Workspace) : sizeof(Item))];
};

__shared__ Room rooms[SUBWARPS];

INLINE int lane() { return threadIdx.x % SIZE; }
INLINE int subwarp() { return threadIdx.x / SIZE; }
INLINE Workspace& space() { return rooms[subwarp()].space; }

// Item `index`, or an empty one if there are not so many. Its status is not zeroed. The whole warp
// must call it.
INLINE Item subwarp_item(const Launch& launch, unsigned index) {
    const bool exists = index < launch.count;
    Item item = strided_item(launch, index);
    if (launch.table) {
        Item& copy = rooms[subwarp()].item;
        const uint4* source = reinterpret_cast<const uint4*>(launch.table + (exists ? index : 0));
        for (int word = lane(); word < sizeof(Item) / sizeof(uint4); word += SIZE) {
            reinterpret_cast<uint4*>(&copy)[word] = source[word];
        }
        __syncwarp();
        item = copy;
        __syncwarp();
    }
    if (!exists) item.m = item.n = item.k = 0;
    return item;
}

// Whether any sub-warp in the warp has a step k.
INLINE bool is_needed(int k, const Item& item) { return k % GRAIN != 0 || __any_sync(ALL_LANES, k < item.m); }

// Each lane names what is wrong with its pivot, if anything, and the first such one is reported. The
// whole warp must call it.
INLINE void report(const Launch& launch, const Item& item, unsigned cause, bool speaks = true) {
    const unsigned before = threadIdx.x % WARP - lane();
    const unsigned bad = __ballot_sync(ALL_LANES, cause && lane() < item.m) >> before & ALL_LANES >> (WARP - SIZE);
    if (!speaks || lane() >= item.m) return;
    if (lane() == __ffs(bad) - 1) fail(item, cause, lane());
    if (lane() == 0 && !bad && launch.status_stride) item.report->code = 0;
}

// Reports a factorisation's verdict, which the whole sub-warp has.
INLINE void report_subwarp(const Launch& launch, const Item& item, Finding verdict, bool cholesky) {
    if (lane() != 0 || item.m == 0) return;
    if (launch.status_stride) item.report->code = 0;
    report_verdict(item, verdict, cholesky);
}

// Starts the first right-hand side on its way, to arrive while the factor is made or loaded.
INLINE void prefetch_side(const Item& item, Places places) {
    const Input b(item, places.b);
    if (lane() >= item.m || places.columns(item) == 0) return;
    asm("prefetch.global.L1 [%0];" ::"l"(b.first + (long long)lane() * b.down));
}

enum class Sweep { Skip, Unit, Divide };

template <bool FORWARD>
INLINE void substitute(T (&x)[SIZE], Sweep sweep, int m) {
    if (sweep == Sweep::Skip) return;
    const Workspace& shared = space();
    UNROLL for (int done = 0; done < SIZE; done += GRAIN) {
        if ((FORWARD ? done : SIZE - GRAIN - done) >= m) continue;
        UNROLL for (int step = done; step < done + GRAIN; ++step) {
            const int k = FORWARD ? step : SIZE - 1 - step;
            const T quotient = shared.diagonal[k].divide(x[k]);
            if (sweep == Sweep::Divide) x[k] = quotient;
            UNROLL for (int later = step + 1; later < SIZE; ++later) {
                const int i = FORWARD ? later : SIZE - 1 - later;
                x[i] = minus_product(x[i], shared.square[i][k], x[k]);
            }
        }
    }
}

// How a sub-warp solves with its square.
struct Solver {
    Sweep forward, backward;
    // This lane brings row `from` of B to equation `equation`, and takes its own unknown to row `to`.
    int from = lane(), equation = lane(), to = lane();

    // Solves for every `shares`-th run of SIZE columns, from run `share` on. Its first barrier
    // covers the writes to the square. The whole warp must call it.
    INLINE void run(const Item& item, Places places, unsigned share = 0, unsigned shares = 1) const {
        Workspace& shared = space();
        const Input b(item, places.b);
        const unsigned n = places.columns(item);
        const bool inside = lane() < item.m;
        __syncwarp();
        shared.diagonal[lane()] = ScaledDivisor(inside ? shared.square[lane()][lane()] : make(1, 0));
        for (unsigned first = share * SIZE; __any_sync(ALL_LANES, first < n); first += shares * SIZE) {
            const int count = first < n ? min(n - first, unsigned(SIZE)) : 0;
            _Pragma("unroll 4") for (int c = 0; c < count; ++c) {
                shared.sides[c][equation] = inside ? b(from, first + c) : zero();
            }
            __syncwarp();
            if (lane() < count) {
                T x[SIZE];
                UNROLL for (int i = 0; i < SIZE; ++i) x[i] = shared.sides[lane()][i];
                substitute<true>(x, forward, item.m);
                substitute<false>(x, backward, item.m);
                UNROLL for (int i = 0; i < SIZE; ++i) shared.sides[lane()][i] = x[i];
            }
            __syncwarp();
            _Pragma("unroll 1") for (int c = 0; inside && c < count; ++c) {
                store_unknown(item, places, to, first + c, shared.sides[c][lane()]);
            }
            __syncwarp();
        }
    }
};

// Loads the elements of this lane's row from column `first` up to `end`, which are `across` apart.
// The others, and those outside the matrix, are the identity's.
INLINE void load_row(T (&row)[SIZE], const Item& item, const T* start, int across, int first, int end) {
    const unsigned count = lane() < item.m ? min(end, item.m) - first : 0;
    const Cursor source(const_cast<T*>(start), across, 0, 0);
    UNROLL for (int j = 0; j < SIZE; ++j) {
        row[j] = unsigned(j - first) < count ? source(0, j) : make(j == lane(), 0);
    }
}

// Stores this lane's row as row `i` of the factor. If a solve follows, its part before the diagonal
// also completes the square.
INLINE void store_row(const T (&row)[SIZE], const Item& item, int i) {
    const Cursor output(item, 0, i, 0);
    const int end = i < item.m ? item.m : 0;
    UNROLL for (int j = 0; j < SIZE; ++j) {
        if (j < end) output(0, j) = row[j];
    }
    if (item.k == 0) return;
    UNROLL for (int j = 0; j < SIZE; ++j) {
        if (j < i) space().square[i][j] = row[j];
    }
}
