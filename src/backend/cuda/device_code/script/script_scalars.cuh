// A script's registers and its scalar arithmetic, which one thread of each block does.
#pragma once
#include "common.cuh"
#include "script.h"
#include "script_launch.h"

// A scalar. For a real type, `im` is always zero.
struct Wide {
    double re, im;
};

INLINE Wide wide(double re) { return {re, 0}; }
INLINE Wide widen(T x) { return {double(real(x)), double(imag(x))}; }
INLINE T narrow(Wide x) { return make(x.re, x.im); }

__shared__ Wide registers[REGISTERS ? REGISTERS : 1];

// The functions have the names that `Elementary` gives them.
namespace scalar {

INLINE bool is_real(Wide x) { return !IS_COMPLEX || x.im == 0; }

INLINE Wide Add(Wide x, Wide y) { return {x.re + y.re, IS_COMPLEX ? x.im + y.im : 0}; }
INLINE Wide Sub(Wide x, Wide y) { return {x.re - y.re, IS_COMPLEX ? x.im - y.im : 0}; }

INLINE Wide Mul(Wide x, Wide y) {
    if (is_real(x) && is_real(y)) return wide(x.re * y.re);
    return {x.re * y.re - x.im * y.im, x.re * y.im + x.im * y.re};
}

// Smith's method: the squares of y's parts, which could overflow, are never formed.
INLINE Wide Div(Wide x, Wide y) {
    if (is_real(y)) return {x.re / y.re, is_real(x) ? 0 : x.im / y.re};
    if (fabs(y.re) < fabs(y.im)) x = {x.im, -x.re}, y = {y.im, -y.re};
    const double ratio = y.im / y.re, size = y.re + y.im * ratio;
    return {(x.re + x.im * ratio) / size, (x.im - x.re * ratio) / size};
}

INLINE Wide Conj(Wide x) { return {x.re, IS_COMPLEX ? -x.im : 0}; }
INLINE Wide Abs(Wide x) { return wide(is_real(x) ? fabs(x.re) : hypot(x.re, x.im)); }
INLINE Wide IsFinite(Wide x) { return wide(isfinite(x.re) && (!IS_COMPLEX || isfinite(x.im))); }
INLINE Wide Select(Wide x, Wide y, Wide z) { return x.re > 0 ? y : z; }
INLINE Wide Copy(Wide x) { return wide(x.re); }
INLINE Wide Sqrt(Wide x) { return wide(sqrt(x.re)); }
INLINE Wide Hypot(Wide x, Wide y) { return wide(hypot(x.re, y.re)); }
INLINE Wide Max(Wide x, Wide y) { return wide(fmax(x.re, y.re)); }
INLINE Wide Less(Wide x, Wide y) { return wide(x.re < y.re); }
INLINE Wide LessOrEqual(Wide x, Wide y) { return wide(x.re <= y.re); }

}
