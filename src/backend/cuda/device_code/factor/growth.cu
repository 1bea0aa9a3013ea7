// Examines a vendor's factors where U's inverse grows, if review.cu has asked for that.
//
// review.cuh describes the item. The blocks of a grid column solve for w together, GROWTH_ROWS rows at a time. An
// element of w is NaN until it is found, and a block waits for those that it needs. Blocks take the rows in order, as
// they come free, so each waits only for blocks that are running.
#include "review.cuh"

static_assert(GROWTH_ROWS == WARP, "a lane for each row");
// The columns that a warp takes at a time.
constexpr int COLUMNS = 16;

INLINE T wait_for(const T& element) {
    const volatile Real* const parts = reinterpret_cast<const volatile Real*>(&element);
    T x;
    do x = make(parts[0], IS_COMPLEX ? parts[1] : 0);
    while (isnan(real(x)) || isnan(imag(x)));
    return x;
}

INLINE void announce(T& element, T x) {
    volatile Real* const parts = reinterpret_cast<volatile Real*>(&element);
    if (!is_finite(x)) x = make(__int_as_float(0x7f800000), 0);
    parts[0] = real(x);
    if (IS_COMPLEX) parts[1] = imag(x);
}

// Finds the elements of w from row `top` on.
INLINE void solve_rows(const Factors& factors, bool cholesky, int top, NoiseTerm* terms) {
    // The triangle of these rows, by columns and with each row over its pivot, and each warp's sums.
    __shared__ T triangle[WARP][WARP], sums[WARPS][WARP];
    const int lane = threadIdx.x % WARP, warp = warp_index();
    // A lane that has no row repeats the last.
    const int i = min(top + lane, factors.m - 1);
    const auto element = [&](int j) { return cholesky ? factors(i, j) : factors(j, i); };
    const ScaledDivisor pivot(element(i));
    for (int c = warp; c < WARP; c += WARPS) triangle[c][lane] = top + c < i ? pivot.divide(element(top + c)) : zero();
    const T side = probe_side(i) * probe_scale(factors);

    T sum = zero();
    for (int left = warp * COLUMNS; left < top; left += WARPS * COLUMNS) {
        T elements[COLUMNS];
        UNROLL for (int c = 0; c < COLUMNS; ++c) elements[c] = element(left + c);
        const T found = wait_for(terms[left + lane % COLUMNS].x);
        __syncwarp();
        UNROLL for (int c = 0; c < COLUMNS; ++c) sum = minus_product(sum, elements[c], broadcast(found, c));
    }
    sums[warp][lane] = sum;
    __syncthreads();
    if (warp != 0) return;
    UNROLL for (int other = 1; other < WARPS; ++other) sum += sums[other][lane];
    T own = side + pivot.divide(sum);
    UNROLL for (int c = 0; c < WARP - 1; ++c) own = minus_product(own, triangle[c][lane], broadcast(own, c));
    if (top + lane < factors.m) announce(terms[i].x, own);
}

extern "C" __global__ void __launch_bounds__(THREADS) run(LAUNCH) {
    __shared__ int taken;
    const Item& item = block_item(launch);
    const Factors factors = factors_of(item);
    const bool cholesky = is_cholesky(item);
    NoiseTerm* const terms = Workspace(item).terms;
    const int m = item.m;
    int top;
    do {
        if (threadIdx.x == 0) taken = atomicAdd(next_row(item), WARP);
        __syncthreads();
        top = taken;
        if (top >= m) return;
        solve_rows(factors, cholesky, top, terms);
        __threadfence();
        __syncthreads();
    } while (top + WARP < m);

    // This block had the last rows. It has seen all of w, so no other still reads the terms.
    if (!has_grown<THREADS>(factors, cholesky, m, terms) || !examine<THREADS>(factors, cholesky, m - 1, terms)) return;
    if (threadIdx.x != 0) return;
    if (!cholesky) operand<int>(item, 2)[m] = NO_SIGN;
    report_verdict(item, finding(UNUSABLE, m - 1), cholesky);
}
