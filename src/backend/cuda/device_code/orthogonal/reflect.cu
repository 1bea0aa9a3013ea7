// The kernel for the uses of a QR factor.
#include "reflect.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT) run(LAUNCH) {
    Item item;
    if (read_item(launch, item)) apply_reflectors(item);
}
