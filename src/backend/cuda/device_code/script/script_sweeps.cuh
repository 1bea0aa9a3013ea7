// The steps of a script that all threads share, in one block or in a cooperative grid.
#pragma once
#include "block_group.cuh"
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
    // Which blocks may have written what no barrier has followed.
    enum { NONE, FIRST, ALL } writers = NONE;

  public:
    // The block's place among those that share the present sweep, and their number.
    unsigned part, parts;

    INLINE explicit Team(Pair* slots) : group(slots) {}

    // The block group's sums need whole warps.
    INLINE void barrier() {
        __syncwarp();
        group.barrier();
        writers = NONE;
    }

    // Notes that the first block has written since the last barrier.
    INLINE void note_write() { writers = FIRST; }

    // Begins a sweep that has work for so many threads. Returns whether this block has a part in it. A small one is left to
    // the first block, so that several in a row need no barrier between blocks.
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

    // As `each_row`, with the row's element of A·x in place of zero.
    template <class Load, class Finish>
    INLINE void each_product(const Csr& a, unsigned rows, unsigned entries, const T* x, Load&& load, Finish&& finish) {
        struct Times : Csr {
            const T* x;

            INLINE T share(unsigned begin, unsigned end, unsigned place, unsigned lanes) const {
                return Csr::share(begin, end, place, lanes, [&](T value, unsigned j) { return value * x[j]; });
            }
        };
        const int bits = lane_bits(rows, entries, PER_LANE);
        if (!enter(size_t(rows) << bits)) return;
        multiply(Times{a, x}, Deal{rows, bits, part, parts}, [&](unsigned i, T product) { finish(i, load(i), product); });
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
