// One operation on device scalars.
//
// p[0] gets the value, and so does the report. p[1] is the first operand, and p[2] the second;
// for one that is absent, the first constant stands in.
#include "arithmetic.cuh"

extern "C" __global__ void __launch_bounds__(THREADS) run(LAUNCH) {
    const Item& item = block_item(launch);
    if (threadIdx.x != 0) return;
    const T x = item.p[1] ? *static_cast<const T*>(item.p[1]) : constant(item, 0);
    const T y = item.p[2] ? *static_cast<const T*>(item.p[2]) : constant(item, 0);
    publish(item, arithmetic(item.flags, x, y, !IS_COMPLEX));
}
