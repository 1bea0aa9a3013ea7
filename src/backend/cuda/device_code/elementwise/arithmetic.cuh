// The operations on device scalars.
#pragma once
#include "common.cuh"

// The principal square root. For a complex number, it finds the larger part first and the smaller from
// it, so that neither loses digits.
INLINE T principal_root(T z) {
    const double re = real(z), im = imag(z);
    if (!IS_COMPLEX) return make(sqrt(re), 0);
    if (isinf(im)) return make(fabs(im), im);
    // Halving would cost a subnormal number its digits.
    const double scale = fabs(re) + fabs(im) < 1e-290 ? 0x1p54 : 1, half = scale * scale / 2;
    const double larger = sqrt(fabs(re) * half + hypot(re * half, im * half)) / scale;
    const double smaller = larger == 0 ? 0 : fabs(im) / (2 * larger);
    return re >= 0 ? make(larger, copysign(smaller, im)) : make(smaller, copysign(larger, im));
}

// One operation on scalars. With `is_real`, the result's real part is that of the operation on the
// operands' real parts.
INLINE T arithmetic(int operation, T x, T y, bool is_real) {
    switch (operation) {
        case Arithmetic::Add: return x + y;
        case Arithmetic::Sub: return x - y;
        case Arithmetic::Mul: return is_real ? make(real(x) * real(y), 0) : x * y;
        case Arithmetic::Div: return is_real ? make(real(x) / real(y), 0) : quotient(x, y);
        case Arithmetic::Neg: return -x;
        case Arithmetic::Sqrt: return is_real ? make(sqrt(double(real(x))), 0) : principal_root(x);
        default: return conj(x);
    }
}
