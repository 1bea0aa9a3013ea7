// Shares the columns of a small matrix among threads.
//
// An item group of ITEM_THREADS threads works on one item: one thread, one warp, or the whole block of
// THREADS. It has BYTES of shared memory, and splits into column groups, each of which takes a column at a
// time. A column group lies within a warp, and all column groups of a warp take the same branches around a
// shuffle.
#pragma once
#include "common.cuh"

constexpr int ITEMS = THREADS / ITEM_THREADS;
// The threads of an item group that share a warp.
constexpr int ABREAST = ITEM_THREADS < 32 ? ITEM_THREADS : 32;
// The elements in an item group's memory. It is odd, so that neighbouring item groups use different
// banks.
constexpr int CAPACITY = BYTES / sizeof(T) | 1;
// The lane of a column group that has no column: past the last row.
constexpr int IDLE = 1 << 30;

INLINE int item_in_block() { return threadIdx.x / ITEM_THREADS; }
INLINE int item_thread() { return threadIdx.x % ITEM_THREADS; }

INLINE void sync_column_group() {
    if (ITEM_THREADS > 1) __syncwarp();
}

INLINE void sync_item_group() { ITEM_THREADS > 32 ? __syncthreads() : sync_column_group(); }

// Whether any thread of the item group says so. It is also a barrier.
INLINE bool item_any(bool says) {
    sync_column_group();
    return ITEM_THREADS > 32 ? __syncthreads_or(says) : ITEM_THREADS > 1 ? __any_sync(~0u, says) : says;
}

// A kernel that has that memory already gives its address as ITEM_MEMORY.
INLINE T* item_memory() {
#ifdef ITEM_MEMORY
    return reinterpret_cast<T*>(ITEM_MEMORY);
#else
    __shared__ T memory[ITEMS][CAPACITY];
    return memory[item_in_block()];
#endif
}

// Reads this item group's item and zeroes its status, or says that there is none. The whole block calls it.
INLINE bool read_item(const Launch& launch, Item& item) {
    __shared__ Item items[ITEMS];
    const unsigned first = blockIdx.x * ITEMS, index = first + item_in_block();
    if (launch.table) {
        const unsigned words = min(launch.count - first, unsigned(ITEMS)) * (sizeof(Item) / sizeof(uint4));
        for (unsigned k = threadIdx.x; k < words; k += THREADS)
            reinterpret_cast<uint4*>(items)[k] = reinterpret_cast<const uint4*>(launch.table + first)[k];
        __syncthreads();
    }
    if (index >= launch.count) return false;
    item = launch.table ? items[item_in_block()] : strided_item(launch, index);
    if (launch.status_stride && item_thread() == 0 && blockIdx.y == 0) item.report->code = 0;
    return true;
}

struct ColumnGroups {
    // A column group has 2^shift lanes.
    int shift;

    // The widest column groups that are still enough for `columns`, and that columns of `rows` keep busy.
    INLINE ColumnGroups(int columns, int rows) : shift(ITEM_THREADS > 1 ? 5 : 0) {
        while (shift > 2 && (ITEM_THREADS >> shift < columns || 1 << shift >= 2 * rows)) --shift;
    }

    INLINE int width() const { return 1 << shift; }
    INLINE int count() const { return ITEM_THREADS >> shift; }
    INLINE int lane() const { return threadIdx.x & (width() - 1); }

    // Calls `visit(column, lane)` for each column from `first` up to `end`. A column group that is left over
    // repeats a column of its warp, with IDLE for its lanes.
    template <class Visit>
    INLINE void each(int first, int end, Visit visit) const {
        const int leader = item_thread() / ABREAST * ABREAST >> shift, place = item_thread() % ABREAST >> shift;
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
