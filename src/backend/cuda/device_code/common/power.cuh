// Scaling by powers of two, which rounds nothing, to keep squares in range.
#pragma once
#include "common.cuh"

// The exponent of zero: below that of any other number.
constexpr int NO_EXPONENT = IS_DOUBLE ? -1100 : -160;

INLINE Real larger_part(T x) { return fmax(fabs(real(x)), fabs(imag(x))); }
INLINE Real square(T x) { return IS_COMPLEX ? real(x) * real(x) + imag(x) * imag(x) : real(x) * real(x); }

// The e for which size / 2^e is in [0.5, 1).
INLINE int exponent_of(Real size) {
    int exponent;
    frexp(size, &exponent);
    return size == 0 ? NO_EXPONENT : exponent;
}

// Multiplies by 2^exponent, in two steps since that number may itself be out of range.
struct Power {
    Real first, second;

    INLINE explicit Power(int exponent) : first(normal(exponent / 2)), second(normal(exponent - exponent / 2)) {}

    template <class Value>
    INLINE Value operator()(Value x) const { return x * first * second; }

    static INLINE Real normal(int exponent) {
        return IS_DOUBLE ? __hiloint2double((1023 + exponent) << 20, 0) : __int_as_float((127 + exponent) << 23);
    }
};
