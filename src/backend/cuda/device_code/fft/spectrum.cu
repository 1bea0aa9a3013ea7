// Copies the half spectrum of a real matrix for cuFFT, which overwrites its input and is undefined
// for a spectrum that no real matrix has.
//
// p[1] is the m×n spectrum, of any form, and k the rows of the real matrix. p[0] gets it times the
// first constant, and of the rows that mirror themselves only the symmetric part. `flags` is set if
// the rows were transformed too. The blocks of a grid column share an item.
#include "common.cuh"

extern "C" __global__ void __launch_bounds__(THREADS) run(LAUNCH) {
    const Item item = block_item(launch);
    const Input from(item, 1);
    const unsigned m = item.m, n = item.n, first = blockIdx.y * blockDim.x + threadIdx.x;
    const unsigned step = gridDim.y * blockDim.x, down = step % m, across = step / m;
    const Real factor = item.constants[0][0];
    for (unsigned i = first % m, j = first / m; j < n;) {
        T x = from(i, j) * factor;
        if (i == 0 || 2 * i == item.k) {
            const unsigned mirror = item.flags && j ? n - j : j;
            x = mirror == j ? make(x.re, 0) : (x + conj(from(i, mirror)) * factor) * Real(0.5);
        }
        static_cast<T*>(item.p[0])[i + (unsigned long long)j * item.ld[0]] = x;
        i += down, j += across;
        if (i >= m) i -= m, ++j;
    }
}
