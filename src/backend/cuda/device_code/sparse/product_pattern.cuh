// The pattern of the product of two sparse matrices.
//
// A row of it merges the rows of B that a row of A names. A few lanes do that, with a cursor in each. If they have too
// few cursors, the whole block marks the columns in a bitmap.
#pragma once
#include "scan.cuh"

// The rows of B that a lane merges.
constexpr unsigned CURSORS = 8;
constexpr unsigned BITMAP_WORDS = 8192;

// Gives a row's number of columns, and writes them to `out` unless that is null. The whole block calls it.
__device__ __noinline__ unsigned mark_row(Pattern a, Pattern b, unsigned columns, unsigned row, unsigned* out) {
    __shared__ unsigned bitmap[BITMAP_WORDS], next;
    constexpr unsigned LANES = 8;
    unsigned count = 0;
    for (unsigned from = 0; from != ABSENT;) {
        const unsigned words = min(BITMAP_WORDS, (columns - from + 31) / 32);
        __syncthreads();
        for (unsigned k = threadIdx.x; k < words; k += THREADS) bitmap[k] = 0;
        if (threadIdx.x == 0) next = ABSENT;
        __syncthreads();
        for (unsigned entry = a.begin(row) + threadIdx.x / LANES; entry < a.end(row); entry += THREADS / LANES) {
            const unsigned k = a.columns[entry], end = b.end(k);
            const unsigned begin = from ? lower_bound(b.columns, b.begin(k), end, from) : b.begin(k);
            for (unsigned at = begin + threadIdx.x % LANES; at < end; at += LANES) {
                const unsigned bit = b.columns[at] - from;
                if (bit >= 32 * words) {
                    atomicMin(&next, from + bit);
                    break;
                }
                atomicOr(bitmap + bit / 32, 1u << bit % 32);
            }
        }
        __syncthreads();
        const unsigned share = (words + THREADS - 1) / THREADS;
        const unsigned first = min(words, threadIdx.x * share), last = min(words, first + share);
        Count own = 0, total;
        for (unsigned k = first; k < last; ++k) own += __popc(bitmap[k]);
        unsigned place = count + scan_block(own, total);
        for (unsigned k = first; out && k < last; ++k) {
            for (unsigned left = bitmap[k]; left; left &= left - 1) out[place++] = from + 32 * k + __ffs(left) - 1;
        }
        count += total, from = next;
    }
    return count;
}

// Without `offsets`, puts each row's count into `out`, one place late. With them, puts the columns there.
INLINE void multiply_patterns(const Pattern& a, const Pattern& b, unsigned columns, const unsigned* offsets, unsigned* out) {
    const int bits = lane_bits(a.rows, a.entries(), CURSORS / 2);
    const unsigned lanes = 1 << bits, place = threadIdx.x % lanes, together = THREADS >> bits;
    for (size_t first = size_t(blockIdx.y) * together; first < a.rows; first += size_t(gridDim.y) * together) {
        const unsigned row = first + (threadIdx.x >> bits);
        const unsigned begin = row < a.rows ? a.begin(row) : 0, end = row < a.rows ? a.end(row) : 0;
        const bool is_long = end - begin > CURSORS * lanes;
        unsigned at[CURSORS], last[CURSORS], head[CURSORS], count = 0;
        UNROLL for (unsigned c = 0; c < CURSORS; ++c) {
            const unsigned entry = begin + c * lanes + place;
            at[c] = last[c] = 0;
            if (entry < end && !is_long) at[c] = b.begin(a.columns[entry]), last[c] = b.end(a.columns[entry]);
            head[c] = at[c] < last[c] ? b.columns[at[c]] : ABSENT;
        }
        unsigned* const written = offsets && row < a.rows && place == 0 ? out + offsets[row] : nullptr;
        for (;;) {
            unsigned least = ABSENT;
            UNROLL for (unsigned c = 0; c < CURSORS; ++c) least = min(least, head[c]);
            for (unsigned distance = 1; distance < lanes; distance *= 2) least = min(least, __shfl_xor_sync(~0u, least, distance));
            if (!__ballot_sync(~0u, least != ABSENT)) break;
            if (least == ABSENT) continue;
            if (written) written[count] = least;
            ++count;
            UNROLL for (unsigned c = 0; c < CURSORS; ++c) {
                if (head[c] == least) head[c] = ++at[c] < last[c] ? b.columns[at[c]] : ABSENT;
            }
        }
        if (!offsets && row < a.rows && place == 0 && !is_long) out[row + 1] = count;
        if (!__syncthreads_or(is_long)) continue;
        for (unsigned i = first; i < min(size_t(a.rows), first + together); ++i) {
            if (a.end(i) - a.begin(i) <= CURSORS * lanes) continue;
            count = mark_row(a, b, columns, i, offsets ? out + offsets[i] : nullptr);
            if (!offsets && threadIdx.x == 0) out[i + 1] = count;
        }
    }
}
