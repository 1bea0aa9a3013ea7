// A determinant from a factor's diagonal, in double precision whatever the type.
#pragma once
#include "common.cuh"

// (re + i·im)·2^exponent, kept apart so that only the result itself can overflow.
struct LongProduct {
    double re, im;
    long long exponent;

    static INLINE LongProduct of(T x) { return LongProduct{real(x), imag(x), 0}.normalised(); }

    INLINE LongProduct normalised() const {
        int shift;
        frexp(fmax(fabs(re), fabs(im)), &shift);
        return {ldexp(re, -shift), IS_COMPLEX ? ldexp(im, -shift) : 0, exponent + shift};
    }

    INLINE LongProduct times(LongProduct y) const {
        return LongProduct{re * y.re - im * y.im, re * y.im + im * y.re, exponent + y.exponent}.normalised();
    }

    // The determinant of an LU factor with this diagonal and `parity`, or else the real logarithm of its modulus,
    // which alone a Cholesky factor has.
    INLINE T finish(bool is_lu, int parity, bool is_logarithm) const {
        const LongProduct z = parity == NO_SIGN ? LongProduct{0, 0, 0} : *this;
        if (is_logarithm) {
            // Near one, the two terms must not cancel.
            const double modulus = hypot(z.re, z.im), ln_2 = 0.6931471805599453;
            const double logarithm = z.exponent == 0 ? log(modulus) : log(2 * modulus) + (z.exponent - 1) * ln_2;
            return make(is_lu ? logarithm : 2 * logarithm, 0);
        }
        const double sign = parity == 1 ? -1 : 1;
        const int shift = max(min(z.exponent, 4096LL), -4096LL);
        return make(sign * ldexp(z.re, shift), sign * ldexp(z.im, shift));
    }
};
