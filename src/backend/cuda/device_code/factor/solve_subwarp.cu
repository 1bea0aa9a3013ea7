// Solves of order up to SIZE by any method, with a sub-warp for each item.
//
// The blocks of a grid column share their items' right-hand sides. So do all sub-warps, if the launch
// has only one item.
#include "subwarp.cuh"

KERNEL run(LAUNCH) {
    const bool lone = launch.count == 1;
    const unsigned share = lone ? blockIdx.y * SUBWARPS + subwarp() : blockIdx.y;
    const Item item = subwarp_item(launch, lone ? 0 : blockIdx.x * SUBWARPS + subwarp());
    const int i = lane(), method = item.flags & METHOD_BITS;
    const bool transposed = is_transposed(item, 2), upper = item.flags & UPPER_TRIANGLE;
    const bool pivoted = method == Method::Lu || method == Method::LuTransposed;

    // The columns that matter in this lane's row of the matrix as it is stored.
    const int first = !pivoted && upper != transposed ? i : 0;
    const int end = !pivoted && upper == transposed ? i + 1 : SIZE;
    T row[SIZE];
    load_row(row, item, operand(item, 2) + i, item.ld[2], first, end);
    const int permuted = pivoted && i < item.m ? operand<int>(item, 3)[i] : i;
    prefetch_side(item, alone());

    auto& square = space().square;
    if (!transposed) {
        UNROLL for (int j = 0; j < SIZE; ++j) square[i][j] = row[j];
    }
    __syncwarp();
    if (transposed || method == Method::Cholesky) {
        const bool conjugates = is_conjugated(item, 2) || method == Method::Cholesky;
        UNROLL for (int j = 0; j < SIZE; ++j) {
            if (transposed || j < i) square[j][i] = conjugates ? conj(row[j]) : row[j];
        }
    }
    __syncwarp();

    Solver solver{Sweep::Divide, Sweep::Divide};
    if (method == Method::Lu) solver.forward = Sweep::Unit, solver.from = permuted;
    if (method == Method::LuTransposed) solver.backward = Sweep::Unit, solver.to = permuted;
    const Sweep only = item.flags & UNIT_DIAGONAL ? Sweep::Unit : Sweep::Divide;
    if (method == Method::Triangular) {
        solver.forward = upper ? Sweep::Skip : only;
        solver.backward = upper ? only : Sweep::Skip;
    }
    const bool singular = method == Method::Triangular && only == Sweep::Divide && is_zero(square[i][i]);
    report(launch, item, singular ? Cause::Singular : 0, share == 0);
    solver.run(item, alone(), share, gridDim.y * (lone ? SUBWARPS : 1));
}
