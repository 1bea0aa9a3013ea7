// The kernel for Householder QR.
#include "qr.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT) run(LAUNCH) {
    Item item;
    if (read_item(launch, item)) factor_qr(item);
}
