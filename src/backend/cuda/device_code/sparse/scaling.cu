// The sizes of a matrix's rows, and arithmetic on them.
//
// The operands are those of `Opcode::Scaling`, and `flags` is its kind. A warp takes a row of a sparse
// matrix, and otherwise a thread takes an element.
#include "common.cuh"
#include "scaling.h"

constexpr double MOST = IS_DOUBLE ? 0x1.fffffffffffffp1023 : 0x1.fffffep127;

INLINE double magnitude(const Item& item, int k, unsigned i) {
    const T x = static_cast<const T*>(item.p[k])[i];
    return IS_COMPLEX ? hypot(double(real(x)), double(imag(x))) : fabs(double(real(x)));
}

// The whole warp calls it. The squares are those of quotients by the largest part, so none overflows.
INLINE double row_norm(const Item& item, unsigned row) {
    const unsigned* const offsets = static_cast<const unsigned*>(item.p[1]);
    const T* const values = static_cast<const T*>(item.p[2]);
    const unsigned first = offsets[row] + threadIdx.x % 32, end = offsets[row + 1];
    double largest = 0x1p-1022, sum = 0;
    _Pragma("unroll 4") for (unsigned k = first; k < end; k += 32)
        largest = fmax(largest, fmax(fabs(double(real(values[k]))), fabs(double(imag(values[k])))));
    UNROLL for (int distance = 1; distance < 32; distance *= 2) largest = fmax(largest, __shfl_xor_sync(~0u, largest, distance));
    const double factor = 1 / largest;
    _Pragma("unroll 4") for (unsigned k = first; k < end; k += 32) {
        const double re = real(values[k]) * factor, im = imag(values[k]) * factor;
        sum += re * re + im * im;
    }
    UNROLL for (int distance = 1; distance < 32; distance *= 2) sum += __shfl_xor_sync(~0u, sum, distance);
    return largest * sqrt(sum);
}

INLINE double random_element(unsigned long long seed, unsigned i) {
    unsigned long long bits = ((seed << 32) + i + 1) * 0x9e3779b97f4a7c15ull;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9ull;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebull;
    const double centred = double(bits >> 11) * 0x1p-52 - 1;
    return centred + (centred < 0 ? -0.5 : 0.5);
}

INLINE double result(const Item& item, unsigned i) {
    const double alpha = item.constants[0][0], beta = item.constants[0][1];
    if (item.flags == Scaling::RowNorms) return row_norm(item, i);
    if (item.flags == Scaling::Random) return random_element(alpha, i);
    const double x = magnitude(item, 1, i);
    if (item.flags == Scaling::Hypot) return hypot(alpha * x, item.p[2] ? beta * magnitude(item, 2, i) : beta);
    if (item.flags == Scaling::Reciprocal) return x == 0 ? 0 : 1 / x;
    if (item.flags == Scaling::Root) return sqrt(x);
    return x >= alpha;
}

extern "C" __global__ void __launch_bounds__(THREADS) run(LAUNCH) {
    const Item& item = block_item(launch);
    const unsigned lanes = item.flags == Scaling::RowNorms ? 32 : 1, step = gridDim.y * THREADS / lanes;
    for (unsigned i = (blockIdx.y * THREADS + threadIdx.x) / lanes; i < unsigned(item.m); i += step) {
        const double value = result(item, i);
        if (threadIdx.x % lanes == 0) static_cast<T*>(item.p[0])[i] = make(value > MOST ? MOST : value, 0);
    }
}
