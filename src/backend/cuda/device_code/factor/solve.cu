// Solves with a factor or a triangular matrix of order up to SIZE, with blocks of its own for each
// item. FORM is the method of every item.
#include "solve.cuh"

// Reports the first zero on the diagonal.
INLINE void check_diagonal(const Item& item) {
    __shared__ int first_zero;
    if (threadIdx.x == 0) first_zero = item.m;
    __syncthreads();
    for (int k = threadIdx.x; k < item.m; k += THREADS) {
        if (is_zero(operand(item, 2)[k * (item.ld[2] + 1LL)])) atomicMin(&first_zero, k);
    }
    __syncthreads();
    if (threadIdx.x == 0 && first_zero < item.m) fail(item, Cause::Singular, first_zero);
}

KERNEL run(LAUNCH) {
    const Item& item = block_item(launch);
    solve<FORM>(item, alone());
    if (FORM == Method::Triangular && blockIdx.y == 0 && !(item.flags & UNIT_DIAGONAL)) check_diagonal(item);
}
