// A block's run of rows of a matrix, in shared memory.
//
// The block keeps its own copy of a vector's elements for every column that those rows touch: its
// *window*. That has the rows' own columns first, then those of other blocks, the *halo*, and last
// a zero. Entries name their columns by their places in the window.
#pragma once
#include "cg.cuh"

extern __shared__ uint4 dynamic_shared[];

INLINE unsigned dynamic_shared_bytes() {
    unsigned bytes;
    asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(bytes));
    return bytes;
}

// An index of a row, of an entry or of the window, within a block.
using Local = unsigned short;
constexpr unsigned MAX_LOCAL = 0xffff;

// The neighbouring entries that a lane takes at a time. An odd number keeps lanes on different banks.
constexpr int RUN = 5;
// A row of the mean length gets a lane for so many entries.
constexpr unsigned PER_STRIP_LANE = 14;
// A row is long, and gets a whole warp, if its lanes would have more entries each than this.
constexpr unsigned LONG = 25;
// The elements past the last entry that loads may reach.
constexpr unsigned OVERRUN = 12;
static_assert(RUN <= OVERRUN && WIDTH <= OVERRUN, "loads stay within the padding");

// Thirty-two columns: which of them are in the halo, and how many before them are.
struct Marks {
    unsigned mask, before;
};

// The first row of block `rank`, which each half of a warp finds together. Blocks get whole blocks of
// the preconditioner, and about equal shares of the entries. A row counts as a few entries more, or
// as many as keep a block's rows within its threads' reach.
INLINE unsigned first_row(const System& system, unsigned rank) {
    const unsigned n = system.rows(), grain = max(system.order(), 1u);
    if (ON_BLOCK) return rank * n;
    const int spare = BlockGroup::size() * (ROWS * THREADS - grain) - n;
    const unsigned long long weight = 2 + system.entries() / max(spare, 1);
    const unsigned long long before = (system.entries() + weight * n) * rank / BlockGroup::size();
    const Csr a = system.matrix();
    unsigned low = 0;
    _Pragma("unroll 1") for (int shift = (31 - __clz(n)) / 4 * 4; shift >= 0; shift -= 4) {
        const unsigned row = low + ((threadIdx.x % 16 + 1) << shift) - 1;
        const unsigned early = __ballot_sync(~0u, row < n && a.offset(row) + weight * row < before);
        low += __popc(early >> (threadIdx.x & 16) & 0xffff) << shift;
    }
    return min((low + grain - 1) / grain * grain, n);
}

// Gives each thread the sum of `own` over those before it, and the block's `total`.
INLINE unsigned scan_block(unsigned own, unsigned& total) {
    __shared__ unsigned warps[WARPS];
    unsigned sum = own;
    for (int distance = 1; distance < 32; distance *= 2) {
        const unsigned earlier = __shfl_up_sync(~0u, sum, distance);
        if (threadIdx.x % 32 >= distance) sum += earlier;
    }
    if (threadIdx.x % 32 == 31) warps[threadIdx.x / 32] = sum;
    __syncthreads();
    total = 0;
    _Pragma("unroll 4") for (int warp = 0; warp < WARPS; ++warp) {
        if (warp == threadIdx.x / 32) sum += total;
        total += warps[warp];
    }
    return sum - own;
}

// Calls `use(k, from[k])` for each k below `count`, with several loads under way in each thread.
template <class Element, class Use>
INLINE void for_each(const Element* from, unsigned count, Use&& use) {
    constexpr int LOADS = 4;
    _Pragma("unroll 1") for (unsigned first = threadIdx.x; first < count; first += LOADS * THREADS) {
        Element elements[LOADS];
        UNROLL for (int d = 0; d < LOADS; ++d) elements[d] = from[min(first + d * THREADS, count - 1)];
        UNROLL for (int d = 0; d < LOADS; ++d) {
            if (first + d * THREADS < count) use(first + d * THREADS, elements[d]);
        }
    }
}

__shared__ unsigned long_row_count;

struct Strip {
    unsigned first, rows, halo_size;
    // The binary logarithm of the lanes that share a row that is not long.
    int bits;
    // If no row has more than WIDTH entries and all values have room, the strip is *narrow*, and has
    // no `product`. Its width is then 3, 5, 7 or WIDTH, and otherwise zero.
    int width;
    // The values from this entry on have no room, and stay in device memory.
    unsigned kept;
    const T* far_values;
    Local *offsets, *columns, *long_rows;
    // The column of each element of the halo.
    unsigned* halo;
    T *window, *values, *product;

    // Lays the strip out, and loads its matrix. Returns whether it fits. A barrier must follow.
    INLINE bool load(const System& system, bool may_be_narrow) {
        const Csr a = system.matrix();
        const unsigned bound = first_row(system, BlockGroup::rank() + threadIdx.x / 16 % 2);
        first = __shfl_sync(~0u, bound, 0);
        rows = __shfl_sync(~0u, bound, 16) - first;
        const unsigned base = ON_BLOCK ? 0 : a.offset(first);
        const unsigned entries = ON_BLOCK ? system.entries() : a.offset(first + rows) - base;
        if (rows > ROWS * THREADS || entries > MAX_LOCAL) return false;
        far_values = a.values + base;
        bits = lane_bits(rows, entries, PER_STRIP_LANE);

        // The marks lie at the end, and are done with before anything else is written there.
        char* const memory = reinterpret_cast<char*>(dynamic_shared);
        const unsigned words = ON_BLOCK ? 0 : (system.rows() + 31) / 32;
        const unsigned room = dynamic_shared_bytes() & ~15u, marks_bytes = words * sizeof(Marks);
        const unsigned halo_at = (rows + entries + OVERRUN + entries / LONG + 2) / 2 * sizeof(unsigned);
        if (halo_at + marks_bytes > room) return false;
        offsets = reinterpret_cast<Local*>(memory);
        columns = offsets + rows + 1;
        long_rows = columns + entries + OVERRUN;
        halo = reinterpret_cast<unsigned*>(memory + halo_at);
        Marks* const marks = reinterpret_cast<Marks*>(memory + room - marks_bytes);

        for_each(a.offsets + first, rows + 1, [&](unsigned i, unsigned offset) { offsets[i] = offset - base; });
        if (threadIdx.x == 0) long_row_count = 0;
        halo_size = ON_BLOCK ? 0 : mark_halo(a.columns + base, entries, marks, words);
        const unsigned window_size = rows + halo_size + 1;
        const unsigned window_at = (halo_at + halo_size * sizeof(unsigned) + 15) & ~15u;
        if (window_at + marks_bytes > room || window_size > MAX_LOCAL) return false;
        const int spare = (room - window_at) / sizeof(T) - window_size - OVERRUN;
        if (spare < int(rows)) return false;

        for_each(a.columns + base, entries, [&](unsigned entry, unsigned j) {
            const bool is_own = ON_BLOCK || j - first < rows;
            columns[entry] = is_own ? j - first : rows + marks[j / 32].before + __popc(marks[j / 32].mask & ((1u << j % 32) - 1));
        });
        _Pragma("unroll 1") for (int word = threadIdx.x; word < int(words); word += THREADS) {
            unsigned index = marks[word].before;
            for (unsigned left = marks[word].mask; left; left &= left - 1) halo[index++] = 32 * word + __ffs(left) - 1;
        }
        __syncthreads();

        width = survey_rows();
        if (!may_be_narrow || entries > spare) width = 0;
        kept = width ? entries : min(entries, spare - rows);
        window = reinterpret_cast<T*>(memory + window_at);
        values = window + window_size;
        product = values + kept + OVERRUN;
        for_each(far_values, kept, [&](unsigned entry, T value) { values[entry] = value; });
        if (threadIdx.x < OVERRUN) columns[entries + threadIdx.x] = 0, values[kept + threadIdx.x] = zero();
        if (threadIdx.x == 0) window[window_size - 1] = zero();
        return true;
    }

    // Marks the columns that belong to other blocks, and counts them.
    INLINE unsigned mark_halo(const unsigned* far_columns, unsigned entries, Marks* marks, unsigned words) const {
        _Pragma("unroll 1") for (unsigned word = threadIdx.x; word < words; word += THREADS) marks[word].mask = 0;
        __syncthreads();
        for_each(far_columns, entries, [&](unsigned, unsigned j) {
            if (j - first >= rows) atomicOr(&marks[j / 32].mask, 1u << j % 32);
        });
        __syncthreads();
        // An odd span keeps the threads on different banks.
        const unsigned span = (words + THREADS - 1) / THREADS | 1;
        const unsigned begin = threadIdx.x * span, end = min(begin + span, words);
        unsigned count = 0, total;
        _Pragma("unroll 1") for (unsigned word = begin; word < end; ++word) count += __popc(marks[word].mask);
        count = scan_block(count, total);
        _Pragma("unroll 1") for (unsigned word = begin; word < end; ++word) {
            marks[word].before = count;
            count += __popc(marks[word].mask);
        }
        __syncthreads();
        return total;
    }

    INLINE bool is_long(unsigned length) const { return length > LONG << bits; }

    // Lists the long rows, in an order that no result depends on. Gives the width that all rows
    // are within, or zero.
    INLINE int survey_rows() const {
        unsigned longest = 0;
        _Pragma("unroll 1") for (unsigned i = threadIdx.x; i < rows; i += THREADS) {
            const unsigned length = offsets[i + 1] - offsets[i];
            if (is_long(length)) long_rows[atomicAdd(&long_row_count, 1)] = i;
            longest = max(longest, length);
        }
        if (__syncthreads_or(longest > WIDTH)) return 0;
        int width = 3;
        while (__syncthreads_or(longest > width)) width += 2;
        return width;
    }

    // The sum over these entries, for a group of neighbouring lanes.
    INLINE T sum_row(unsigned begin, unsigned end, unsigned lanes) const {
        T sum = zero();
        _Pragma("unroll 1") for (unsigned at = begin + RUN * (threadIdx.x & (lanes - 1)); at < end; at += RUN * lanes) {
            const int count = end - at;
            const Local* const indices = columns + at;
            const T* const run = (min(at + RUN, end) <= kept ? values : far_values) + at;
            unsigned places[RUN];
            T factors[RUN], elements[RUN];
            UNROLL for (int d = 0; d < RUN; ++d) places[d] = indices[d];
            UNROLL for (int d = 0; d < RUN; ++d) factors[d] = d == 0 || d < count ? run[d] : zero();
            UNROLL for (int d = 0; d < RUN; ++d) elements[d] = window[places[d]];
            UNROLL for (int d = 0; d < RUN; ++d) sum += factors[d] * elements[d];
        }
        return sum_lanes(sum, lanes);
    }

    // Puts the product with the window in `product`. The whole block calls it.
    INLINE void multiply() const {
        const unsigned lanes = 1 << bits, lane = threadIdx.x % 32;
        // The long rows go to the last warps first, which have the fewest others.
        _Pragma("unroll 1") for (unsigned k = WARPS - 1 - threadIdx.x / 32; k < long_row_count; k += WARPS) {
            const unsigned row = long_rows[k];
            const T sum = sum_row(offsets[row], offsets[row + 1], 32);
            if (lane == 0) product[row] = sum;
        }
        _Pragma("unroll 1") for (unsigned top = threadIdx.x / 32 * 32 >> bits; top < rows; top += THREADS >> bits) {
            const unsigned row = top + (lane >> bits);
            const unsigned begin = offsets[min(row, rows)], end = offsets[min(row + 1, rows)];
            const bool is_ours = row < rows && !is_long(end - begin);
            const T sum = sum_row(begin, is_ours ? end : begin, lanes);
            if (is_ours && (lane & (lanes - 1)) == 0) product[row] = sum;
        }
        __syncthreads();
    }
};
