// The steps of a script that all threads share, in one block, a cluster or a cooperative grid.
#pragma once
#include "block_group.cuh"
#include "script_rows.cuh"
#include "script_scalars.cuh"

// The table of a script's addresses, sizes and numbers, and of the registers that its sweeps use.
using Word = unsigned long long;

INLINE double number(Word word) { return __longlong_as_double(word); }

template <class Pointee>
INLINE Pointee* address(Word word) { return global<Pointee>(reinterpret_cast<const void*>(word)); }

// The column that a register names, from an address, the elements between columns, and the register.
INLINE T* column(const Word* words) { return address<T>(words[0]) + Word(registers[words[2]].re) * words[1]; }

// The threads that run a script.
class Team {
    BlockGroup group;
    // A grid's barriers count the blocks that have come to them.
    void* counter;
    unsigned arrivals = 0;
    // Which blocks may have written what no barrier has followed.
    enum { NONE, FIRST, ALL } writers = NONE;

  public:
    // The block's place among those that share the present sweep, and their number.
    unsigned part, parts;

    INLINE explicit Team(Pair* slots) : group(slots + SLOTS_AFTER), counter(slots) {}

    INLINE void barrier() {
#if ON_GRID
        __syncthreads();
        arrivals += BlockGroup::size();
        if (threadIdx.x == 0) {
            asm volatile("red.release.gpu.global.add.u32 [%0], 1;" :: "l"(counter) : "memory");
            for (unsigned seen = 0; int(seen - arrivals) < 0;) {
                asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(seen) : "l"(counter) : "memory");
            }
        }
        __syncthreads();
#else
        __syncwarp();
        group.barrier();
#endif
        writers = NONE;
    }

    // Notes that the first block has written since the last barrier.
    INLINE void note_write() { writers = FIRST; }

    // A small sweep is left to the first block, so that several in a row need no barrier between blocks.
    static INLINE bool is_small(size_t threads) { return ON_BLOCK || threads <= SMALL_SWEEP; }

    // Begins a sweep that has work for so many threads. Returns whether this block has a part in it.
    INLINE bool enter(size_t threads) {
        const bool is_small = Team::is_small(threads);
        if (writers == FIRST && is_small) __syncthreads(); else if (writers != NONE) barrier();
        writers = is_small ? FIRST : ALL;
        part = BlockGroup::rank(), parts = is_small ? 1 : BlockGroup::size();
        return part < parts;
    }

    // Adds up each thread's `x` and `y`, and has one thread of each block call `keep(sums)`. It is a barrier too.
    template <class Keep>
    INLINE void sum(double x, double y, Keep&& keep) {
        __syncwarp();
        group.sum<2, true>({x, y}, [&](Pair sums) { return keep(sums), 0.0; });
        writers = NONE;
    }

    // Calls `finish(row, load(row), 0)` for each row. Several loads are in flight before the first is needed.
    template <class Load, class Finish>
    INLINE void each_row(unsigned rows, Load&& load, Finish&& finish) {
        if (!enter(rows)) return;
        using Row = decltype(load(0));
        constexpr int AHEAD = sizeof(Row) <= 32 ? 4 : 2;
        const size_t step = size_t(parts) * THREADS;
        _Pragma("unroll 1") for (size_t first = size_t(part) * THREADS + threadIdx.x; first < rows; first += AHEAD * step) {
            Row loaded[AHEAD];
            UNROLL for (int d = 0; d < AHEAD; ++d) if (first + d * step < rows) loaded[d] = load(first + d * step);
            UNROLL for (int d = 0; d < AHEAD; ++d) if (first + d * step < rows) finish(first + d * step, loaded[d], zero());
        }
    }

    // As `each_row`, with the row's element of A·x in place of zero. A row has 2^bits lanes. If A `is_square`, x is
    // likely read near the row's own place.
    //
    // A block has few threads, so each loads its next row's columns and elements, and the offsets of the row after that,
    // while it works on one. No script writes a pattern, so the first are loaded ahead of the barrier.
    template <class Load, class Finish>
    INLINE void each_product(const Csr& matrix, unsigned rows, int bits, const T* x, bool is_square, Load&& load, Finish&& finish) {
        const Times a{matrix, x};
        const size_t threads = size_t(rows) << bits;
        const unsigned lanes = 1 << bits, place = threadIdx.x & (lanes - 1), before = threadIdx.x % 32 >> bits;
        const unsigned first = (BlockGroup::rank() * THREADS + threadIdx.x) >> bits;
        const unsigned stride = (is_small(threads) ? 1 : BlockGroup::size()) * THREADS >> bits;
        const auto find = [&](unsigned row) { return Range{a.offset(min(row, rows)), a.offset(min(row + 1, rows))}; };
        Range next_range = find(first), later_range = find(first + stride);
        Terms terms;
        terms.load_columns(a, next_range.begin + place, next_range.end, lanes);
        if (!enter(threads)) return;
        decltype(load(0)) next_loaded;
        if (place == 0 && first < rows) next_loaded = load(first);
        unsigned longest = 0;
        _Pragma("unroll 1") for (unsigned row = first; row - before < rows; row += stride) {
            const unsigned begin = next_range.begin, end = next_range.end, next = row + stride;
            const bool is_short = end - begin <= LANE_ROW * lanes;
            const auto loaded = next_loaded;
            terms.load_factors(a, begin + place, end, lanes);
            next_range = later_range, later_range = find(next + stride);
            if (next < rows) prefetch_line(a.values + next_range.begin + place * PER_LANE);
            if (next < rows && is_square) prefetch_line(x + next);
            terms.load_columns(a, next_range.begin + place, next_range.end, lanes);
            if (place == 0 && next < rows) next_loaded = load(next);
            T product = terms.added_to(zero());
            if (is_short && end - begin > DEPTH * lanes) product += a.share(begin + DEPTH * lanes, end, place, lanes);
            product = sum_lanes(product, lanes);
            if (place == 0 && row < rows && is_short) finish(row, loaded, product);
            longest = max(longest, end - begin);
        }
        // A call in that loop would cost it registers, so the long rows have one of their own.
        const bool together = __syncthreads_or(longest > WARP_ROW);
        if (!together && __all_sync(~0u, longest <= LANE_ROW * lanes)) return;
        _Pragma("unroll 1") for (unsigned row = first; row - (threadIdx.x >> bits) < rows; row += stride) {
            const auto [begin, end] = find(row);
            const bool is_own = place == 0 && end - begin > LANE_ROW * lanes;
            const T product = long_rows(a, is_own ? begin : end, end, together);
            if (is_own) finish(row, load(row), product);
        }
    }

    // Calls `visit(row, begin, end)` with 2^bits lanes for each row of a `Triangle`, level after level.
    template <class Visit>
    INLINE void each_level(const unsigned* schedule, unsigned levels, int bits, Visit&& visit) {
        const unsigned* const list = schedule + levels + 1;
        _Pragma("unroll 1") for (unsigned level = 0; level < levels; ++level) {
            const size_t first = __ldg(schedule + level), end = __ldg(schedule + level + 1);
            if (!enter((end - first) << bits)) continue;
            for (size_t k = first + ((part * THREADS + threadIdx.x) >> bits); k < end; k += parts * THREADS >> bits) {
                visit(__ldg(list + 3 * k), __ldg(list + 3 * k + 1), __ldg(list + 3 * k + 2));
            }
        }
    }
};

INLINE T block_row(const T* blocks, unsigned order, const T* x, unsigned rows, unsigned i) {
    const unsigned first = i / order * order, count = min(order, rows - first);
    T sum = zero();
    for (unsigned k = 0; k < count; ++k) sum += blocks[size_t(i) * order + k] * x[first + k];
    return sum;
}

INLINE Wide inner(T x, T y) {
    const Wide a = widen(x), b = widen(y);
    return IS_COMPLEX ? Wide{a.re * b.re + a.im * b.im, a.re * b.im - a.im * b.re} : wide(a.re * b.re);
}
