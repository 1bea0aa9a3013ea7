// The product of a CSR matrix and a vector, for rows of any mix of lengths.
//
// A row is summed by a few lanes, or if it is long for those by their warp, or by the whole block.
// Which it is depends only on the matrix, so the bits do not depend on the shape of the launch.
//
// A `Matrix` has `offset(row)`, and `share(begin, end, place, lanes)`: the part of the sum over those
// entries that falls to one of so many lanes. Its `prefetch(row, entry)` is told which row comes
// next, and where that begins. THREADS is the size of the block.
#pragma once
#include "pattern.cuh"

constexpr int WARPS = THREADS / 32;
// The entries that a lane loads before it uses any.
constexpr int DEPTH = sizeof(T) == 16 ? 4 : 8;
// The most entries in a row for each of its lanes. A longer row is work for their warp.
constexpr unsigned LANE_ROW = 32;
// A longer row is work for a whole block.
constexpr unsigned WARP_ROW = 2 * THREADS;

// Tells the compiler that the address is not one of shared memory.
template <class Pointee>
INLINE Pointee* global(const void* address) {
    __builtin_assume(__isGlobal(address));
    return static_cast<Pointee*>(const_cast<void*>(address));
}

INLINE void prefetch_line(const void* address) { asm volatile("prefetch.global.L2 [%0];" :: "l"(address)); }

// A CSR matrix in device memory.
struct Csr {
    const unsigned* offsets;
    const unsigned* columns;
    const T* values;

    INLINE Csr(const void* pattern, const void* values, int rows)
        : offsets(global<const unsigned>(pattern)),
          columns(offsets + rows + 1),
          values(global<const T>(values)) {}

    INLINE unsigned offset(unsigned row) const { return __ldg(offsets + row); }
    INLINE unsigned column(unsigned entry) const { return __ldg(columns + entry); }

    INLINE void prefetch(unsigned, unsigned entry) const {
        prefetch_line(columns + entry);
        prefetch_line(values + entry);
    }

    // A `Matrix`'s share, with `term(value, column)`. Neighbouring lanes take neighbouring entries.
    template <class Term>
    INLINE T share(unsigned begin, unsigned end, unsigned place, unsigned lanes, Term&& term) const {
        T sum = zero();
        _Pragma("unroll 1") for (unsigned first = begin + place; first < end; first += DEPTH * lanes) {
            // Beyond the end, the last entry is read again: that needs no branch.
            T terms[DEPTH];
            UNROLL for (int d = 0; d < DEPTH; ++d) {
                const unsigned entry = min(first + d * lanes, end - 1);
                terms[d] = term(values[entry], column(entry));
            }
            UNROLL for (int d = 0; d < DEPTH; ++d) sum += first + d * lanes < end ? terms[d] : zero();
        }
        return sum;
    }
};

// The `Matrix` of an item of `Sparse::Product`, with column `j` of its x.
struct Operands : Csr {
    bool conjugates_values, conjugates_x;
    const T* x;
    unsigned step;

    INLINE Operands(const Item& item, unsigned j)
        : Csr(item.p[2], item.p[3], item.m),
          conjugates_values(is_conjugated(item, 3)),
          conjugates_x(is_conjugated(item, 1)),
          x(global<const T>(item.p[1]) + (long long)j * Input(item, 1).across),
          step(Input(item, 1).down) {}

    INLINE T term(T value, unsigned i) const {
        const T element = x[(unsigned long long)i * step];
        return (conjugates_values ? conj(value) : value) * (conjugates_x ? conj(element) : element);
    }

    INLINE T share(unsigned begin, unsigned end, unsigned place, unsigned lanes) const {
        return Csr::share(begin, end, place, lanes, [&](T value, unsigned i) { return term(value, i); });
    }
};

// α·sum + β·y.
INLINE T accumulate(T alpha, T sum, T beta, const T* y) {
    return is_zero(beta) ? scale(alpha, sum) : scale(alpha, sum) + scale(beta, *y);
}

// Each lane gets the sum over its group of so many neighbours.
INLINE T sum_lanes(T own, int lanes) {
    _Pragma("unroll 1") for (int distance = 1; distance < lanes; distance *= 2) {
        own += make(__shfl_xor_sync(~0u, real(own), distance),
                    IS_COMPLEX ? __shfl_xor_sync(~0u, imag(own), distance) : 0);
    }
    return own;
}

// The rows of one block, which is `part` of so many `parts`. A warp takes the neighbouring rows
// that its lanes can share, and such runs are dealt to the blocks in turn, which spreads a band of
// long rows over all of them.
struct Deal {
    unsigned rows;
    int bits;
    unsigned part, parts;

    // The row that a thread takes first, and the distance to its next.
    INLINE unsigned first(unsigned thread) const { return ((thread / 32 * parts + part) * 32 + thread % 32) >> bits; }
    INLINE unsigned stride() const { return parts * THREADS >> bits; }
};

// Has one thread call `sink(row, sum)` for each row of at most WARP_ROW entries. Whole warps call
// it. Returns whether this thread has passed over a row.
template <class Matrix, class Sink>
INLINE bool multiply_by_warps(const Matrix& a, const Deal& deal, Sink&& sink) {
    const unsigned lane = threadIdx.x % 32, lanes = 1 << deal.bits, place = lane & (lanes - 1);
    const unsigned most = min(LANE_ROW * lanes, WARP_ROW);
    unsigned row = deal.first(threadIdx.x), next_begin = 0, next_end = 0;
    if (row < deal.rows) next_begin = a.offset(row), next_end = a.offset(row + 1);
    unsigned ahead = a.offset(min(row + deal.stride(), deal.rows));
    bool passed_over = false;
    for (; row - (lane >> deal.bits) < deal.rows; row += deal.stride()) {
        const unsigned begin = next_begin, end = next_end, next = row + deal.stride();
        next_begin = next_end = 0;
        if (next < deal.rows) next_begin = a.offset(next), next_end = a.offset(next + 1);
        if (next < deal.rows) a.prefetch(next, ahead);
        ahead = a.offset(min(next + deal.stride(), deal.rows));

        const bool is_long = end - begin > most, is_ours = end - begin <= WARP_ROW;
        T sum = sum_lanes(a.share(begin, is_long ? begin : end, place, lanes), lanes);
        for (unsigned left = __ballot_sync(~0u, is_long && is_ours && place == 0); left; left &= left - 1) {
            const int owner = __ffs(left) - 1;
            const unsigned from = __shfl_sync(~0u, begin, owner), to = __shfl_sync(~0u, end, owner);
            const T whole = sum_lanes(a.share(from, to, lane, 32), 32);
            if (lane == owner) sum = whole;
        }
        if (place == 0 && row < deal.rows && is_ours) sink(row, sum);
        passed_over |= !is_ours;
    }
    return passed_over;
}

// A `Matrix`'s share of a row of any length, in pieces.
template <class Matrix>
INLINE T long_share(const Matrix& a, unsigned begin, unsigned end, unsigned place, unsigned lanes) {
    T sum = zero();
    _Pragma("unroll 1") while (begin < end) {
        const unsigned next = begin + min(end - begin, PIECE_TERMS * lanes);
        sum += a.share(begin, next, place, lanes);
        begin = next;
    }
    return sum;
}

// Has one thread call `sink(row, sum)` for each row. The whole block calls it.
template <class Matrix, class Sink>
INLINE void multiply(const Matrix& a, const Deal& deal, Sink&& sink) {
    if (!__syncthreads_or(multiply_by_warps(a, deal, sink))) return;

    __shared__ unsigned owners[WARPS];
    __shared__ T sums[WARPS];
    const unsigned lane = threadIdx.x % 32;
    for (unsigned shift = 0; deal.first(0) + shift < deal.rows; shift += deal.stride()) {
        const unsigned own = deal.first(threadIdx.x) + shift;
        const bool leads = lane % (1 << deal.bits) == 0 && own < deal.rows;
        const unsigned found = __ballot_sync(~0u, leads && a.offset(own + 1) - a.offset(own) > WARP_ROW);
        if (lane == 0) owners[threadIdx.x / 32] = found;
        if (!__syncthreads_or(found)) continue;
        _Pragma("unroll 1") for (int warp = 0; warp < WARPS; ++warp) {
            for (unsigned left = owners[warp]; left; left &= left - 1) {
                const unsigned row = deal.first(32 * warp + __ffs(left) - 1) + shift;
                T sum = sum_lanes(long_share(a, a.offset(row), a.offset(row + 1), threadIdx.x, THREADS), 32);
                if (lane == 0) sums[threadIdx.x / 32] = sum;
                __syncthreads();
                sum = sum_lanes(lane < WARPS ? sums[lane] : zero(), 32);
                if (threadIdx.x == 0) sink(row, sum);
                __syncthreads();
            }
        }
        __syncthreads();
    }
}
