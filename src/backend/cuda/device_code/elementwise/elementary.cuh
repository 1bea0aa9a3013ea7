// Functions of single elements. `ir/opcode.rs` describes them.
#pragma once
#include "arithmetic.cuh"

INLINE Real real_function(unsigned function, Real x, Real y, Real z) {
    switch (function) {
        case Elementary::Neg: return -x;
        case Elementary::Abs: return fabs(x);
        case Elementary::Signum: return x != x ? x : copysign(Real(1), x);
        case Elementary::Sqrt: return sqrt(x);
        case Elementary::Cbrt: return cbrt(x);
        case Elementary::Exp: return exp(x);
        case Elementary::Exp2: return exp2(x);
        case Elementary::ExpM1: return expm1(x);
        case Elementary::Ln: return log(x);
        case Elementary::Log2: return log2(x);
        case Elementary::Log10: return log10(x);
        case Elementary::Ln1p: return log1p(x);
        case Elementary::Sin: return sin(x);
        case Elementary::Cos: return cos(x);
        case Elementary::Tan: return tan(x);
        case Elementary::Asin: return asin(x);
        case Elementary::Acos: return acos(x);
        case Elementary::Atan: return atan(x);
        case Elementary::Sinh: return sinh(x);
        case Elementary::Cosh: return cosh(x);
        case Elementary::Tanh: return tanh(x);
        case Elementary::Asinh: return asinh(x);
        case Elementary::Acosh: return acosh(x);
        case Elementary::Atanh: return atanh(x);
        case Elementary::Floor: return floor(x);
        case Elementary::Ceil: return ceil(x);
        case Elementary::Round: return round(x);
        case Elementary::Trunc: return trunc(x);
        case Elementary::IsFinite: return is_finite(x);
        case Elementary::Succeeded: return x == 0;
        case Elementary::Add: return x + y;
        case Elementary::Sub: return x - y;
        case Elementary::Mul: return x * y;
        case Elementary::Weighted: return x == 0 ? Real(0) : x * y;
        case Elementary::Div: return x / y;
        case Elementary::Rem: return fmod(x, y);
        case Elementary::Pow: return pow(x, y);
        case Elementary::Atan2: return atan2(x, y);
        case Elementary::Hypot: return hypot(x, y);
        case Elementary::Min: return fmin(x, y);
        case Elementary::Max: return fmax(x, y);
        case Elementary::Copysign: return copysign(x, y);
        case Elementary::Less: return x < y;
        case Elementary::LessOrEqual: return x <= y;
        case Elementary::Equal: return x == y;
        case Elementary::Select: return x > 0 ? y : z;
        default: return x;
    }
}

#if IS_COMPLEX
// i·z.
INLINE T turned(T z) { return make(-z.im, z.re); }

INLINE T complex_exp(T z) { return z.im == 0 ? make(exp(z.re), z.im) : make(cos(z.im), sin(z.im)) * exp(z.re); }
INLINE T complex_ln(T z) { return make(log(hypot(double(z.re), double(z.im))), atan2(z.im, z.re)); }
INLINE T complex_sinh(T z) { return make(sinh(z.re) * cos(z.im), cosh(z.re) * sin(z.im)); }
INLINE T complex_cosh(T z) { return make(cosh(z.re) * cos(z.im), sinh(z.re) * sin(z.im)); }

// Kahan's form, which does not overflow.
INLINE T complex_tanh(T z) {
    if (fabs(z.re) > 20) return make(copysign(Real(1), z.re), 4 * sin(z.im) * cos(z.im) * exp(-2 * fabs(z.re)));
    const double t = tan(z.im), s = sinh(z.re), beta = 1 + t * t, divisor = 1 + beta * s * s;
    return make(beta * cosh(z.re) * s / divisor, t / divisor);
}

// The inverse sine, cosine or hyperbolic cosine, in Kahan's forms, which are accurate near the branch points.
INLINE T complex_inverse(unsigned function, T z) {
    const T below = make(z.re - 1, z.im), high = principal_root(make(z.re + 1, z.im));
    const T low = principal_root(function == Elementary::Acosh ? below : -below), mixed = conj(low) * high;
    if (function == Elementary::Asin) return make(atan2(z.re, (low * high).re), asinh(mixed.im));
    if (function == Elementary::Acos) return make(2 * atan2(low.re, high.re), -asinh(mixed.im));
    return make(asinh(mixed.re), 2 * atan2(low.im, high.re));
}

INLINE T complex_atanh(T z) {
    const double x = fabs(z.re), y = z.im, distance = hypot(1 - x, y);
    const double re = distance < 0.5 ? (log(hypot(1 + x, y)) - log(distance)) / 2 : log1p(4 * (x / distance) / distance) / 4;
    return make(copysign(re, double(z.re)), atan2(2 * y, (1 - x) * (1 + x) - y * y) / 2);
}
#endif

// With `is_real`, and for a function that has no complex form, only the operands' real parts count.
INLINE T elementary(unsigned function, T x, T y, T z, bool is_real) {
#if IS_COMPLEX
    if (!is_real) switch (function) {
        case Elementary::Copy: return x;
        case Elementary::Conj: return conj(x);
        case Elementary::Neg: return -x;
        case Elementary::Abs: return make(hypot(x.re, x.im), 0);
        case Elementary::Sqrt: return principal_root(x);
        case Elementary::Exp: return complex_exp(x);
        case Elementary::Ln: return complex_ln(x);
        case Elementary::Sin: return -turned(complex_sinh(turned(x)));
        case Elementary::Cos: return complex_cosh(turned(x));
        case Elementary::Tan: return -turned(complex_tanh(turned(x)));
        case Elementary::Sinh: return complex_sinh(x);
        case Elementary::Cosh: return complex_cosh(x);
        case Elementary::Tanh: return complex_tanh(x);
        case Elementary::Asin:
        case Elementary::Acos:
        case Elementary::Acosh: return complex_inverse(function, x);
        case Elementary::Asinh: return -turned(complex_inverse(Elementary::Asin, turned(x)));
        case Elementary::Atan: return -turned(complex_atanh(turned(x)));
        case Elementary::Atanh: return complex_atanh(x);
        case Elementary::Add: return x + y;
        case Elementary::Sub: return x - y;
        case Elementary::Mul: return x * y;
        case Elementary::Div: return quotient(x, y);
        case Elementary::Pow: return is_zero(y) ? make(1, 0) : is_zero(x) && y.re > 0 ? zero() : complex_exp(y * complex_ln(x));
        case Elementary::Select: return x.re > 0 ? y : z;
    }
#endif
    return make(real_function(function, real(x), real(y), real(z)), 0);
}
