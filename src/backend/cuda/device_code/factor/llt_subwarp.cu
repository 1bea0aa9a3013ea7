// Cholesky factorisation of matrices of order up to SIZE, by a sub-warp each, and the solve after it.
//
// With `flags & 1` only A's upper triangle is read, otherwise only its lower. L gets zeros above its
// diagonal, since whole sectors of memory are cheaper to write than parts.
#include "pivots.cuh"
#include "subwarp.cuh"

// Out of line, so that it takes none of the usual path's registers.
__device__ __noinline__ Finding judge(Factors factors, Finding own) {
    __syncwarp();
    const Finding worst = all_reduce<SIZE>(own, Least{});
    return settle<SIZE>(factors, true, worst, space().terms, worst != SOUND);
}

KERNEL run(LAUNCH) {
    const Item item = subwarp_item(launch, blockIdx.x * SUBWARPS + subwarp());
    const bool upper = item.flags & 1;
    const int i = lane(), ld = item.ld[1];
    T row[SIZE];
    load_row(row, item, operand(item, 1) + (long long)i * (upper ? ld : 1), upper ? 1 : ld, 0, i + 1);
    // A's diagonal waits in shared memory, since registers are short.
    T& element = space().sides[0][i];
    if (i < item.m) element = operand(item, 1)[i * (ld + 1ll)];
    prefetch_side(item, after_factorisation());
    UNROLL for (int j = 0; j < SIZE; ++j) row[j] = upper ? conj(row[j]) : row[j];

    // A bad pivot stops nothing: it leaves NaN on the diagonal.
    UNROLL for (int k = 0; k < SIZE; ++k) {
        if (!is_needed(k, item)) break;
        const Divisor<Real> root = square_root(__shfl_sync(ALL_LANES, real(row[k]), k, SIZE));
        const T below = root.divide(row[k]);
        row[k] = i > k ? below : make(i == k ? root.value : 0, 0);
        T* const adjoint = space().square[k];
        if (i >= k) adjoint[i] = conj(row[k]);
        __syncwarp();
        UNROLL for (int j = 0; j < SIZE; ++j) {
            if (j > k) row[j] = minus_product(row[j], row[k], adjoint[j]);
        }
    }

    __syncwarp();
    store_row(row, item, i);
    Finding found = SOUND;
    unsigned lost = 0;
    if (i < item.m) {
        const Real root = real(space().square[i][i]);
        found = screen_cholesky(root, element, i, item.flags & LENIENT), lost = lost_bits(root * root, element);
    }
    found = with_lost_bits(found, all_reduce<SIZE>(lost, Sum{}), item.flags & LENIENT);
    if (__any_sync(ALL_LANES, found != SOUND)) found = judge(factors_of(item), found);
    report_subwarp(launch, item, found, true);
    if (__any_sync(ALL_LANES, item.k)) Solver{Sweep::Divide, Sweep::Divide}.run(item, after_factorisation());
}
