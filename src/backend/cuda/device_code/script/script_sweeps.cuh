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

    // Begins a sweep that has work for so many threads. Returns whether this block has a part in it. A small one is
    // left to the first block, so that several in a row need no barrier between blocks.
    INLINE bool enter(size_t threads) {
        const bool is_small = ON_BLOCK || threads <= SMALL_SWEEP;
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
    template <class Load, class Finish>
    INLINE void each_product(const Csr& a, unsigned rows, int bits, const T* x, bool is_square, Load&& load, Finish&& finish) {
        if (!enter(size_t(rows) << bits)) return;
        const unsigned lanes = 1 << bits, place = threadIdx.x & (lanes - 1), stride = parts * THREADS >> bits;
        const unsigned first = (part * THREADS + threadIdx.x) >> bits, before = threadIdx.x % 32 >> bits;
        unsigned next_begin = a.offset(min(first, rows)), next_end = a.offset(min(first + 1, rows));
        unsigned ahead = a.offset(min(first + stride, rows));
        bool passed_over = false;
        _Pragma("unroll 1") for (unsigned row = first; row - before < rows; row += stride) {
            const unsigned begin = next_begin, end = next_end, next = row + stride;
            const bool is_long = end - begin > WARP_ROW, is_own = place == 0 && row < rows && !is_long;
            decltype(load(0)) loaded;
            if (is_own) loaded = load(row);
            next_begin = a.offset(min(next, rows)), next_end = a.offset(min(next + 1, rows));
            if (next < rows) a.prefetch(next, ahead + place * PER_LANE);
            if (next < rows && is_square) prefetch_line(x + next);
            ahead = a.offset(min(next + stride, rows));
            const T product = short_rows({a, x}, begin, is_long ? begin : end, place, lanes);
            if (is_own) finish(row, loaded, product);
            passed_over |= is_long;
        }
        if (!__syncthreads_or(passed_over)) return;
        _Pragma("unroll 1") for (unsigned row = first; row - (threadIdx.x >> bits) < rows; row += stride) {
            const unsigned begin = a.offset(min(row, rows)), end = a.offset(min(row + 1, rows));
            const bool is_own = place == 0 && end - begin > WARP_ROW;
            const T product = long_rows({a, x}, is_own ? begin : end, end);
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
