// The kernel for the singular value decomposition.
#include "svd.cuh"

extern "C" __global__ void __launch_bounds__(THREADS) run(LAUNCH) {
    Item item;
    if (read_item(launch, item)) decompose_singular(item);
}
