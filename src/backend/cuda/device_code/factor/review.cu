// Follows a vendor's Cholesky or LU factorisation: judges its pivots, and turns LU's list of row swaps
// into a permutation.
//
// p[0] is the m×m factor, p[1] the vendor's `info`, p[2] the permutation to write, p[3] the swaps,
// counted from 1, and p[4] a `Workspace`. Up to k blocks of a grid column screen the pivots, and the
// last of them to finish settles the rest. The vendor overlooks a NaN or takes it for a zero, so this
// looks for those too.
#include "noise.cuh"

constexpr int WARPS = THREADS / WARP;

// The workspace, which has REVIEW_BYTES for each row.
struct Workspace {
    // The notes, written by the kernel before the factorisation.
    T* notes;
    NoiseTerm* terms;
    // The worst of each block.
    Finding* findings;

    INLINE explicit Workspace(const Item& item)
        : notes(operand(item, 4)),
          terms(reinterpret_cast<NoiseTerm*>(operand<char>(item, 4) + 16ll * item.m)),
          findings(reinterpret_cast<Finding*>(operand<char>(item, 4) + 48ll * item.m)) {}
};
static_assert(sizeof(T) <= 16 && sizeof(NoiseTerm) <= 32 && 48 + sizeof(Finding) <= REVIEW_BYTES, "the parts fit");

// The blocks count themselves in the bits of `info` from this one up, which the vendor leaves zero.
constexpr int ARRIVALS = 20;

INLINE int kind_of(const Item& item) { return item.flags & ~LENIENT; }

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
INLINE Finding screen_cholesky_row(const Factors& factors, int k, bool lenient) {
    // Both are halved if they are large, so that rounding cannot make the sum overflow.
    const Real root = real(factors(k, k)), shrink = root > 1 ? 0.5 : 1;
    Real sum = 0;
    _Pragma("unroll 8") for (int j = threadIdx.x % WARP; j <= k; j += WARP) {
        const T l = factors(k, j) * shrink;
        sum += real(l * conj(l));
    }
    return screen_cholesky(root * shrink, make(all_reduce<WARP>(sum, Sum{}), 0), k, lenient);
}

// The worst finding among this block's share of the pivots.
INLINE Finding screen_share(const Item& item, int blocks) {
    const Factors factors = factors_of(item);
    const T* const notes = Workspace(item).notes;
    const bool lenient = item.flags & LENIENT;
    Finding worst = SOUND;
    if (kind_of(item) == Review::LltWithDiagonal) {
        // Each pivot is a trip to memory, so several are fetched at once.
        constexpr int DEPTH = 4;
        for (int first = blockIdx.y * THREADS * DEPTH + threadIdx.x; first < item.m; first += blocks * THREADS * DEPTH) {
            T elements[DEPTH];
            Real roots[DEPTH];
            const auto index = [&](int d) { return min(first + d * THREADS, item.m - 1); };
            UNROLL for (int d = 0; d < DEPTH; ++d) roots[d] = real(factors(index(d), index(d))), elements[d] = notes[index(d)];
            UNROLL for (int d = 0; d < DEPTH; ++d) worst = min(worst, screen_cholesky(roots[d], elements[d], index(d), lenient));
        }
    } else {
        for (int k = blockIdx.y * WARPS + warp_index(); k < item.m; k += blocks * WARPS) {
            worst = min(worst, kind_of(item) == Review::Llt ? screen_cholesky_row(factors, k, lenient)
                                                    : screen_lu_column(factors, k, real(notes[k])));
        }
    }
    return all_reduce<THREADS>(worst, Least{});
}

// Whether this is the last block to get here. If so, `worst` becomes the worst of them all.
INLINE bool arrive(const Item& item, int blocks, Finding& worst) {
    if (blocks == 1) return true;
    Finding* const findings = Workspace(item).findings;
    if (threadIdx.x == 0) findings[blockIdx.y] = worst;
    __threadfence();
    __syncthreads();
    const bool last = threadIdx.x == 0 && atomicAdd(operand<int>(item, 1), 1 << ARRIVALS) >> ARRIVALS == blocks - 1;
    if (!__syncthreads_or(last)) return false;
    __threadfence();
    for (int block = threadIdx.x; block < blocks; block += THREADS) worst = min(worst, findings[block]);
    worst = all_reduce<THREADS>(worst, Least{});
    return true;
}

extern "C" __global__ void __launch_bounds__(THREADS) run(LAUNCH) {
    const Item& item = block_item(launch);
    const int m = item.m, blocks = min(int(gridDim.y), item.k);
    if (blockIdx.y >= blocks) return;
    const bool cholesky = kind_of(item) < int(Review::Lu32), lenient = item.flags & LENIENT;
    if (!cholesky) write_permutation(item, blocks);
    Finding worst = screen_share(item, blocks);
    if (!arrive(item, blocks, worst)) return;

    const Factors factors = factors_of(item);
    // The pivot at which the vendor stopped, or which it found to be zero.
    const int stop = (*operand<int>(item, 1) & ((1 << ARRIVALS) - 1)) - 1;
    const bool stopped = stop >= 0 && stop < m;
    if (cholesky) {
        if (stopped) worst = min(worst, finding(UNUSABLE, stop));
        worst = settle<THREADS>(factors, true, worst, Workspace(item).terms);
    } else if (__syncthreads_or(threadIdx.x == 0 && item.report->not_finite)) {
        // Beside a zero pivot, the vendor may leave no trace of a NaN.
        if (rank_of(worst) != OVERFLOWED) worst = finding(OVERFLOWED, max(stop, 0));
    } else if (rank_of(worst) != OVERFLOWED) {
        worst = settle_lu<THREADS>(factors, worst, lenient, Workspace(item).terms);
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
    if (threadIdx.x == 0) report_verdict(item, worst, cholesky);
}
