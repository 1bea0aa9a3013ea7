// Follows a vendor's eigendecomposition, SVD or QR: reports its failure, and puts its values in order.
//
// p[0] is the m values, or QR's tau, and T is their type. p[1] is the vendor's `info`. The vendor
// overlooks a NaN, so the values are checked here, and so is what earlier kernels noted of the input.
//
// If they are to be sorted, T is real, and p[2] and p[3] may hold a vector for each value, as columns
// of k and n numbers.
#include "orthogonal.h"
#include "substitution.cuh"

#if !IS_COMPLEX
// Swaps columns i and j of operand `which`, which has so many rows.
INLINE void swap_columns(const Item& item, int which, int rows, int i, int j) {
    T* const first = static_cast<T*>(item.p[which]) + (long long)i * item.ld[which];
    T* const second = static_cast<T*>(item.p[which]) + (long long)j * item.ld[which];
    for (int row = threadIdx.x; row < rows; row += THREADS) {
        const T x = first[row];
        first[row] = second[row], second[row] = x;
    }
}

// Sorts by selection, which moves each vector at most twice. The vendor's values are nearly always in
// order already, but close ones are not promised to be.
INLINE void sort(const Item& item) {
    T* const values = operand(item, 0);
    const int m = item.m;
    const auto key = [&](int i) { return item.flags == Order::Rising ? values[i] : -values[i]; };
    bool unsorted = false;
    for (int i = threadIdx.x + 1; i < m; i += THREADS) unsorted |= key(i) < key(i - 1);
    if (!__syncthreads_or(unsorted)) return;
    for (int i = 0; i < m; ++i) {
        Real own = key(i);
        int place = i;
        for (int j = i + threadIdx.x; j < m; j += THREADS) {
            if (key(j) < own) own = key(j), place = j;
        }
        const Real least = all_reduce<THREADS>(own, Least{});
        place = all_reduce<THREADS>(own == least ? place : m, Least{});
        if (place == i) continue;
        if (threadIdx.x == 0) {
            const T x = values[i];
            values[i] = values[place], values[place] = x;
        }
        swap_columns(item, 2, item.k, i, place);
        swap_columns(item, 3, item.n, i, place);
        __syncthreads();
    }
}
#endif

extern "C" __global__ void __launch_bounds__(THREADS) run(LAUNCH) {
    const Item& item = block_item(launch);
    bool bad = *operand<int>(item, 1) != 0;
    for (long long k = threadIdx.x; k < item.m; k += THREADS) bad |= !is_finite(operand(item, 0)[k]);
    bad = __syncthreads_or(bad);
    if (threadIdx.x == 0) {
        const Report notes = *item.report;
        const unsigned cause =
            notes.not_finite ? Cause::InputNotFinite : notes.not_real ? Cause::NotReal : bad ? Cause::NoResult : 0;
        if (cause) fail(item, cause, 0);
    }
#if !IS_COMPLEX
    if (!bad && item.flags != Order::Any) sort(item);
#endif
}
