// LU factorisation with partial pivoting of matrices of order up to SIZE, by a sub-warp each, and the
// solve after it.
//
// As in lu.cu, a row stays with its lane, and carries the position that the swaps so far would have
// given it.
#include "pivots.cuh"
#include "subwarp.cuh"

// The least position among the sub-warp's lanes with the greatest key.
INLINE int best_position(Key key, int position) {
    UNROLL for (int step = 1; step < SIZE; step *= 2) {
        const Key other_key = __shfl_xor_sync(ALL_LANES, key, step);
        const int other = __shfl_xor_sync(ALL_LANES, position, step);
        if ((other_key > key) | ((other_key == key) & (other < position))) key = other_key, position = other;
    }
    return position;
}

// Out of line, so that it takes none of the usual path's registers.
__device__ __noinline__ Finding judge(Factors factors, Finding own, bool lenient) {
    __syncwarp();
    const Finding overflowed = all_reduce<SIZE>(own, Least{});
    if (overflowed != SOUND) factors.m = 0;
    return min(overflowed, judge_lu<SIZE>(factors, lenient, space().terms));
}

KERNEL run(LAUNCH) {
    const Item item = subwarp_item(launch, blockIdx.x * SUBWARPS + subwarp());
    const int m = item.m;
    T row[SIZE];
    load_row(row, item, operand(item, 1) + lane(), item.ld[1], 0, SIZE);
    prefetch_side(item, after_factorisation());

    int position = lane(), parity = 0;
    UNROLL for (int k = 0; k < SIZE; ++k) {
        if (!is_needed(k, item)) break;
        // Rows past the end never move, whatever a failure has left in them.
        const bool competes = position == k || (position > k && position < m);
        const int swapped = best_position(competes ? key_of(row[k]) : 0, competes ? position : SIZE);
        parity ^= swapped != k;
        position = position == swapped ? k : position == k ? swapped : position;
        T* const pivot_row = space().square[k];
        if (position == k) {
            UNROLL for (int j = 0; j < SIZE; ++j) {
                if (j >= k) pivot_row[j] = row[j];
            }
        }
        __syncwarp();
        if (position > k) {
            row[k] = divisor_of(pivot_row[k]).divide(row[k]);
            UNROLL for (int j = 0; j < SIZE; ++j) {
                if (j > k) row[j] = minus_product(row[j], row[k], pivot_row[j]);
            }
        }
    }

    __syncwarp();
    store_row(row, item, position);
    if (lane() < m) {
        int* const permutation = operand<int>(item, 2);
        permutation[position] = lane();
        if (lane() == 0) permutation[m] = parity;
    }

    // Each lane screens the pivot of its own column, and finds its element of the probe's w.
    const bool inside = lane() < m;
    const T pivot = inside ? space().square[lane()][lane()] : make(1, 0);
    const ScaledDivisor divisor = divisor_of(pivot);
    Finding found = is_finite(pivot) ? SOUND : finding(OVERFLOWED, lane());
    bool suspected = false;
    T rest = zero();
    UNROLL for (int i = 0; i < SIZE - 1; ++i) {
        const T u = inside && i < lane() ? space().square[i][lane()] : zero();
        const T weight = broadcast(probe_side(i) + divisor.divide(rest), i, SIZE);
        if (inside && i < lane()) rest = minus_product(rest, weight, u);
        suspected |= is_suspect_by(u, pivot);
    }
    suspected |= may_grow(rest, pivot);
    if (__any_sync(ALL_LANES, suspected || found != SOUND)) found = judge(factors_of(item), found, item.flags & LENIENT);
    if (lane() == 0 && found != SOUND) operand<int>(item, 2)[m] = NO_SIGN;
    report_subwarp(launch, item, found, false);
    if (__any_sync(ALL_LANES, item.k)) {
        Solver{Sweep::Unit, Sweep::Divide, lane(), position}.run(item, after_factorisation());
    }
}
