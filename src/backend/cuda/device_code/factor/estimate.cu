// One step of an estimate of a condition number, by one block. `Estimate` on the host describes the
// steps and their operands. `flags` is the step, p[1] is m×n, and k is set if the item is no batch's.
#include "power.cuh"
#include "substitution.cuh"

INLINE Real modulus(T x) { return IS_COMPLEX ? hypot(real(x), imag(x)) : fabs(real(x)); }

// The largest modulus in so many columns of `a`, which is infinite if an element is not finite.
INLINE Real largest_in(const Input& a, int m, int first, int end) {
    Real largest = 0;
    for (int j = first; j < end; ++j) {
        for (int i = threadIdx.x; i < m; i += THREADS) {
            largest = is_finite(a(i, j)) ? fmax(largest, modulus(a(i, j))) : Real(__int_as_float(0x7f800000));
        }
    }
    return all_reduce<THREADS>(largest, Greatest{});
}

extern "C" __global__ void __launch_bounds__(THREADS) run(LAUNCH) {
    const Item& item = block_item(launch);
    const Input from(item, 1), third(item, 2);
    const int m = item.m, n = item.n;
    if (item.flags == Estimate::Reciprocal) {
        const double norm = largest_in(from, m, 0, n), condition = norm * largest_in(third, m, 0, n);
        const Real value = isfinite(condition) ? 1 / fmax(condition, 1.0) : 0;
        if (threadIdx.x != 0) return;
        if (item.k) publish(item, value); else *operand<Real>(item, 0) = value;
        return;
    }
    int exponent;
    frexp(is_finite(third(0, 0)) ? larger_part(third(0, 0)) : 0, &exponent);
    const Real length = Power::normal(exponent * item.constants[1][0]);
    for (int j = 0; j < n; ++j) {
        int peak = m;
        if (item.flags == Estimate::Peaks) {
            const Real largest = largest_in(from, m, j, j + 1);
            for (int i = threadIdx.x; i < m; i += THREADS) peak = min(peak, modulus(from(i, j)) < largest ? m : i);
            peak = all_reduce<THREADS>(peak, Least{});
        }
        for (int i = threadIdx.x; i < m; i += THREADS) {
            const T x = from(i, j);
            const T unit = item.flags == Estimate::Peaks ? make(i == peak, 0) : is_zero(x) ? make(1, 0) : x / modulus(x);
            operand(item, 0)[i + (long long)j * item.ld[0]] = unit * length;
        }
    }
}
