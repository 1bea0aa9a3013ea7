// The operations on device scalars.
#pragma once
#include "common.cuh"

enum Operation { ADD, SUB, MUL, DIV, NEG, SQRT, CONJ };

// For a complex number, finds the larger part first and the smaller from it, so that neither loses
// digits.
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

// With `is_real`, the result's real part is that of the operation on the operands' real parts.
INLINE T arithmetic(int operation, T x, T y, bool is_real) {
    switch (operation) {
        case ADD: return x + y;
        case SUB: return x - y;
        case MUL: return is_real ? make(real(x) * real(y), 0) : x * y;
        case DIV: return is_real ? make(real(x) / real(y), 0) : quotient(x, y);
        case NEG: return -x;
        case SQRT: return is_real ? make(sqrt(double(real(x))), 0) : principal_root(x);
        default: return conj(x);
    }
}
