// A determinant from a factor's diagonal, by one warp, in double precision whatever the type.
//
// p[0] gets the value, and so does the report. p[1] is the m×m factor; m may be 0. It is an LU factor
// if p[2] is its permutation, and otherwise a Cholesky factor. With flags 1, which the second always
// has, the value is the real logarithm of the modulus.
#include "noise.cuh"

// (re + i·im)·2^exponent, kept apart so that only the result itself can overflow.
struct Scaled {
    double re, im;
    long long exponent;
};

INLINE Scaled normalise(Scaled z) {
    int shift;
    frexp(fmax(fabs(z.re), fabs(z.im)), &shift);
    return {ldexp(z.re, -shift), ldexp(z.im, -shift), z.exponent + shift};
}

INLINE Scaled multiply(Scaled x, Scaled y) {
    return normalise(
        {x.re * y.re - x.im * y.im, x.re * y.im + x.im * y.re, x.exponent + y.exponent});
}

extern "C" __global__ void __launch_bounds__(THREADS) run(LAUNCH) {
    const Item& item = block_item(launch);
    const T* const factor = static_cast<const T*>(item.p[1]);
    Scaled product = {1, 0, 0};
    for (long long k = threadIdx.x; k < item.m; k += 32) {
        const T d = factor[k * (item.ld[1] + 1LL)];
        product = multiply(product, normalise({real(d), imag(d), 0}));
    }
    for (int distance = 16; distance > 0; distance /= 2) {
        product = multiply(product, {__shfl_xor_sync(~0u, product.re, distance),
                                     __shfl_xor_sync(~0u, product.im, distance),
                                     __shfl_xor_sync(~0u, product.exponent, distance)});
    }
    if (threadIdx.x != 0) return;
    const int parity = item.m > 0 && item.p[2] ? static_cast<const int*>(item.p[2])[item.m] : 0;
    if (parity == NO_SIGN) product = {0, 0, 0};
    if (item.flags) {
        // Near one, the two terms must not cancel.
        const double modulus = hypot(product.re, product.im), ln_2 = 0.6931471805599453;
        const double logarithm = product.exponent == 0 ? log(modulus) : log(2 * modulus) + (product.exponent - 1) * ln_2;
        return publish(item, Real(item.p[2] ? logarithm : 2 * logarithm));
    }
    const double sign = parity == 1 ? -1 : 1;
    const int exponent = max(min(product.exponent, 4096LL), -4096LL);
    publish(item, make(sign * ldexp(product.re, exponent), sign * ldexp(product.im, exponent)));
}
