// Scales a matrix so that its largest element is about one, and the values found from it back.
//
// p[0] is the m×n matrix, whose elements are finite, and p[1] an integer that is zero before `Measure`
// and then holds the largest exponent, less NO_EXPONENT. The blocks of a grid column share an item.
//
// With ONLY_LOWER the matrix is self-adjoint. `Scale` then makes its diagonal real, and notes in the
// report if that drops more than rounding.
#include "noise.h"
#include "orthogonal.h"
#include "power.cuh"

// The size below which scaled elements become zero. It is far below rounding, and where all the elements
// of a block are much smaller still, cuSOLVER's eigenvectors are not orthogonal.
constexpr Real NEGLIGIBLE = IS_DOUBLE ? 0x1p-200 : 0x1p-50;

extern "C" __global__ void __launch_bounds__(THREADS) run(LAUNCH) {
    const Item item = block_item(launch);
    int* const note = static_cast<int*>(item.p[1]);
    const unsigned step = item.flags & ~ONLY_LOWER, m = item.m;
    const int exponent = step == Rescaling::Measure ? 0 : *note + NO_EXPONENT;
    const Power power(step == Rescaling::Scale ? -exponent : exponent);

    Real largest = 0;
    const unsigned first = blockIdx.y * blockDim.x + threadIdx.x, stride = gridDim.y * blockDim.x;
    for (unsigned i = first % m, j = first / m; j < item.n;) {
        if (i >= j || !(item.flags & ONLY_LOWER)) {
            T& x = static_cast<T*>(item.p[0])[i + (long long)j * item.ld[0]];
            if (IS_COMPLEX && item.flags == (Rescaling::Scale | ONLY_LOWER) && i == j) {
                if (fabs(imag(power(x))) > Real(IS_DOUBLE ? REAL_F64 : REAL_F32)) item.report->not_real = 1;
                x = make(real(x), 0);
            }
            if (step == Rescaling::Measure)
                largest = fmax(largest, larger_part(x));
            else if (step == Rescaling::Scale && larger_part(power(x)) < NEGLIGIBLE)
                x = zero();
            else
                x = power(x) + zero();  // The sum turns a negative zero into zero.
        }
        i += stride % m, j += stride / m;
        if (i >= m) i -= m, ++j;
    }
    if (step != Rescaling::Measure) return;
    for (int lanes = 16; lanes > 0; lanes /= 2) largest = fmax(largest, __shfl_xor_sync(~0u, largest, lanes));
    if (threadIdx.x % 32 == 0) atomicMax(note, exponent_of(largest) - NO_EXPONENT);
}
