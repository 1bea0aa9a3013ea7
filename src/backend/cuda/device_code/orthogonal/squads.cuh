// Shares the columns of a small matrix among threads.
//
// A team of TEAM threads works on one item: one thread, one warp, or the whole block of THREADS. It
// has BYTES of shared memory, and splits into squads, each of which takes a column at a time. A
// squad lies within a warp, and all squads of a warp take the same branches around a shuffle.
#pragma once
#include "common.cuh"

constexpr int TEAMS = THREADS / TEAM;
// The threads of a team that share a warp.
constexpr int ABREAST = TEAM < 32 ? TEAM : 32;
// In elements. It is odd, so that neighbouring teams use different banks.
constexpr int CAPACITY = BYTES / sizeof(T) | 1;
// The lane of a squad that has no column: past the last row.
constexpr int IDLE = 1 << 30;

INLINE int team_index() { return threadIdx.x / TEAM; }
INLINE int team_rank() { return threadIdx.x % TEAM; }

INLINE void sync_squad() {
    if (TEAM > 1) __syncwarp();
}

INLINE void sync_team() { TEAM > 32 ? __syncthreads() : sync_squad(); }

// Whether any thread of the team says so. It is also a barrier.
INLINE bool team_any(bool says) {
    sync_squad();
    return TEAM > 32 ? __syncthreads_or(says) : TEAM > 1 ? __any_sync(~0u, says) : says;
}

INLINE T* team_memory() {
    __shared__ T memory[TEAMS][CAPACITY];
    return memory[team_index()];
}

// Reads this team's item and zeroes its status, or says that there is none. The whole block calls it.
INLINE bool team_item(const Launch& launch, Item& item) {
    __shared__ Item items[TEAMS];
    const unsigned first = blockIdx.x * TEAMS, index = first + team_index();
    if (launch.table) {
        const unsigned words = min(launch.count - first, unsigned(TEAMS)) * (sizeof(Item) / sizeof(uint4));
        for (unsigned k = threadIdx.x; k < words; k += THREADS)
            reinterpret_cast<uint4*>(items)[k] = reinterpret_cast<const uint4*>(launch.table + first)[k];
        __syncthreads();
    }
    if (index >= launch.count) return false;
    item = launch.table ? items[team_index()] : strided_item(launch, index);
    if (launch.status_stride && team_rank() == 0 && blockIdx.y == 0) item.report->code = 0;
    return true;
}

struct Squads {
    // A squad has 2^shift lanes.
    int shift;

    // The widest squads that are still enough for `columns`, and that columns of `rows` keep busy.
    INLINE Squads(int columns, int rows) : shift(TEAM > 1 ? 5 : 0) {
        while (shift > 2 && (TEAM >> shift < columns || 1 << shift >= 2 * rows)) --shift;
    }

    INLINE int width() const { return 1 << shift; }
    INLINE int count() const { return TEAM >> shift; }
    INLINE int lane() const { return threadIdx.x & (width() - 1); }

    // Calls `visit(column, lane)` for each column from `first` up to `end`. A squad that is left over
    // repeats a column of its warp, with IDLE for its lanes.
    template <class Visit>
    INLINE void each(int first, int end, Visit visit) const {
        const int leader = team_rank() / ABREAST * ABREAST >> shift, place = team_rank() % ABREAST >> shift;
        for (int column = first + leader; column < end; column += count())
            visit(min(column + place, end - 1), column + place < end ? lane() : IDLE);
    }

    // Every lane gets the same bits.
    INLINE Real sum(Real x) const {
        for (int step = width() / 2; step > 0; step /= 2) x += __shfl_xor_sync(~0u, x, step);
        return x;
    }

#if IS_COMPLEX
    INLINE T sum(T x) const { return make(sum(x.re), sum(x.im)); }
#endif

    INLINE Real largest(Real x) const {
        for (int step = width() / 2; step > 0; step /= 2) x = fmax(x, __shfl_xor_sync(~0u, x, step));
        return x;
    }
};

struct Matrix {
    T* first;
    int ld;

    INLINE T* operator[](int column) const { return first + (long long)column * ld; }
};

INLINE Matrix matrix(const Item& item, int k) { return {static_cast<T*>(item.p[k]), item.ld[k]}; }
