// Follows a vendor's Cholesky or LU factorisation: judges its pivots, and turns LU's list of row swaps
// into a permutation.
//
// review.cuh describes the item. Up to k blocks of a grid column screen the pivots, and the last of them to finish
// settles all but U's growth. The vendor overlooks a NaN or takes it for a zero, so this looks for those too.
#include "review.cuh"

// The blocks count themselves in the bits of `info` from this one up, which the vendor leaves zero.
constexpr int ARRIVALS = 20;

// The row that row k was swapped with. After a NaN the list may hold anything.
INLINE int partner(const Item& item, int k) {
    const long long row = kind_of(item) == Review::Lu32 ? operand<int>(item, 3)[k] : operand<long long>(item, 3)[k];
    return row > k && row <= item.m ? int(row - 1) : k;
}

// Row i came from wherever undoing the swaps takes it. Swaps after the i-th do not touch it.
INLINE void write_permutation(const Item& item, int blocks) {
    const int first = (threadIdx.x / WARP * blocks + blockIdx.y) * WARP + threadIdx.x % WARP;
    for (int i = first; i < item.m; i += blocks * THREADS) {
        int row = i;
        for (int k = i; k >= 0; --k) {
            const int other = partner(item, k);
            row = row == k ? other : row == other ? k : row;
        }
        operand<int>(item, 2)[i] = row;
    }
}

// One warp divides column k of U by its `scale`, and screens its pivot.
INLINE Finding screen_lu_column(const Factors& factors, int k, Real scale) {
    const Real undo = 1 / scale;
    LuScreen screen(factors(k, k) * undo);
    bool finite = is_finite(screen.pivot);
    __syncwarp();
    if (scale != 1) {
        for (int j = threadIdx.x % WARP; j <= k; j += WARP) factors(j, k) = factors(j, k) * undo;
    }
    _Pragma("unroll 4") for (int j = threadIdx.x % WARP; j < k; j += WARP) {
        const T l = factors(k, j), u = factors(j, k);
        finite &= is_finite(l) && is_finite(u);
        screen.add(l, u);
    }
    screen.largest = all_reduce<WARP>(screen.largest, Greatest{});
    screen.sum = all_reduce<WARP>(screen.sum, Sum{});
    return __any_sync(ALL_LANES, !finite) ? finding(OVERFLOWED, k) : screen.result(k);
}

// One warp screens Cholesky pivot k, with A's diagonal element made again from row k of L.
INLINE Finding screen_cholesky_row(const Factors& factors, int k, bool lenient, unsigned long long& lost) {
    // Both are halved if they are large, so that rounding cannot make the sum overflow.
    const Real root = real(factors(k, k)), shrink = root > 1 ? 0.5 : 1;
    Real sum = 0;
    _Pragma("unroll 8") for (int j = threadIdx.x % WARP; j <= k; j += WARP) {
        const T l = factors(k, j) * shrink;
        sum += real(l * conj(l));
    }
    const T element = make(all_reduce<WARP>(sum, Sum{}), 0);
    if (threadIdx.x % WARP == 0) lost += lost_bits(root * shrink * (root * shrink), element);
    return screen_cholesky(root * shrink, element, k, lenient);
}

INLINE Screened of_block(Finding worst, unsigned long long lost) {
    return {all_reduce<THREADS>(worst, Least{}), all_reduce<THREADS>(lost, Sum{})};
}

// Screens this block's share of the pivots.
INLINE Screened screen_share(const Item& item, int blocks) {
    const Factors factors = factors_of(item);
    const T* const notes = Workspace(item).notes;
    const bool lenient = item.flags & LENIENT;
    Finding worst = SOUND;
    unsigned long long lost = 0;
    if (kind_of(item) == Review::LltWithDiagonal) {
        // Each pivot is a trip to memory, so several are fetched at once.
        constexpr int DEPTH = 4;
        for (int first = blockIdx.y * THREADS * DEPTH + threadIdx.x; first < item.m; first += blocks * THREADS * DEPTH) {
            T elements[DEPTH];
            Real roots[DEPTH];
            const auto index = [&](int d) { return min(first + d * THREADS, item.m - 1); };
            UNROLL for (int d = 0; d < DEPTH; ++d) roots[d] = real(factors(index(d), index(d))), elements[d] = notes[index(d)];
            UNROLL for (int d = 0; d < DEPTH; ++d) {
                worst = min(worst, screen_cholesky(roots[d], elements[d], index(d), lenient));
                if (first + d * THREADS < item.m) lost += lost_bits(roots[d] * roots[d], elements[d]);
            }
        }
    } else {
        for (int k = blockIdx.y * WARPS + warp_index(); k < item.m; k += blocks * WARPS) {
            worst = min(worst, kind_of(item) == Review::Llt ? screen_cholesky_row(factors, k, lenient, lost)
                                                    : screen_lu_column(factors, k, real(notes[k])));
        }
    }
    return of_block(worst, lost);
}

// Whether this is the last block to get here. If so, `screened` becomes what they all have found.
INLINE bool arrive(const Item& item, int blocks, Screened& screened) {
    if (blocks == 1) return true;
    Screened* const shares = Workspace(item).shares;
    if (threadIdx.x == 0) shares[blockIdx.y] = screened;
    __threadfence();
    __syncthreads();
    const bool last = threadIdx.x == 0 && atomicAdd(operand<int>(item, 1), 1 << ARRIVALS) >> ARRIVALS == blocks - 1;
    if (!__syncthreads_or(last)) return false;
    __threadfence();
    Finding worst = SOUND;
    unsigned long long lost = 0;
    for (int block = threadIdx.x; block < blocks; block += THREADS) {
        worst = min(worst, shares[block].worst), lost += shares[block].lost;
    }
    screened = of_block(worst, lost);
    return true;
}

extern "C" __global__ void __launch_bounds__(THREADS) run(LAUNCH) {
    const Item& item = block_item(launch);
    const int m = item.m, blocks = min(int(gridDim.y), item.k);
    if (blockIdx.y >= blocks) return;
    const bool cholesky = is_cholesky(item), lenient = item.flags & LENIENT;
    if (!cholesky) write_permutation(item, blocks);
    Screened screened = screen_share(item, blocks);
    if (!arrive(item, blocks, screened)) return;

    Finding worst = with_lost_bits(screened.worst, screened.lost, lenient);
    const bool may_have_grown = !lenient && (!cholesky || worst != SOUND);
    NoiseTerm* const terms = Workspace(item).terms;
    const Factors factors = factors_of(item);
    // The pivot at which the vendor stopped, or which it found to be zero.
    const int stop = (*operand<int>(item, 1) & ((1 << ARRIVALS) - 1)) - 1;
    const bool stopped = stop >= 0 && stop < m;
    if (cholesky) {
        if (stopped) worst = min(worst, finding(UNUSABLE, stop));
        worst = settle<THREADS>(factors, true, worst, terms, false);
    } else if (__syncthreads_or(threadIdx.x == 0 && item.report->not_finite)) {
        // Beside a zero pivot, the vendor may leave no trace of a NaN.
        if (rank_of(worst) != OVERFLOWED) worst = finding(OVERFLOWED, max(stop, 0));
    } else if (rank_of(worst) != OVERFLOWED) {
        worst = settle_lu<THREADS>(factors, worst, lenient, terms, false);
    } else if (stopped && stop <= index_of(worst) && !lenient && is_zero(factors(stop, stop))) {
        // What is not finite came of dividing by that zero.
        worst = finding(UNUSABLE, stop);
    }
    if (!cholesky) {
        int swaps = 0;
        for (int k = threadIdx.x; k < m; k += THREADS) swaps += partner(item, k) != k;
        swaps = all_reduce<THREADS>(swaps, Sum{});
        if (threadIdx.x == 0) operand<int>(item, 2)[m] = worst == SOUND ? swaps & 1 : NO_SIGN;
    }
    // All threads have now read `info`, and are done with the terms.
    __syncthreads();
    const bool probes = may_have_grown && worst == SOUND;
    for (int k = threadIdx.x; probes && k < m; k += THREADS) terms[k].x = make(__int_as_float(0x7fc00000), __int_as_float(0x7fc00000));
    if (threadIdx.x == 0) *next_row(item) = probes ? 0 : m, report_verdict(item, worst, cholesky);
}
