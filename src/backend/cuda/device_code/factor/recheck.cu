// Follows a vendor's LU or triangular solve, and solves a column again if the vendor may have left
// the range of the type. It multiplies by inverses, which can overflow or vanish where no quotient does.
//
// system.cuh describes the item, but the vendor's result is in p[4]. That is p[0], except for a
// transposed LU solve, whose rows this then permutes into p[0]. It also reports the first zero on a
// triangular matrix's diagonal. The blocks of a grid column share an item's columns.
#include "substitution.cuh"
#include "system.cuh"

// The inverse of an element is safe if its magnitude is within this factor of one.
constexpr Real MODERATE = IS_DOUBLE ? 0x1p960 : 0x1p100;

// Whether `holds(i)` for any i below m. The whole block must call it.
template <class Holds>
INLINE bool for_any(int m, Holds holds) {
    bool found = false;
    _Pragma("unroll 4") for (int i = threadIdx.x; i < m; i += THREADS) found |= holds(i);
    return __syncthreads_or(found);
}

// Solves for the column `y` in place.
INLINE void sweep(const Item& item, T* y, bool upper, bool unit) {
    const Input a(item, 2);
    const long long last = upper ? 0 : item.m - 1;
    const int step = upper ? 1 : -1;
    const Upper triangle{a.first + last * a.down + last * a.across, step * a.down, step * a.across, unit, a.conjugated};
    back_substitute<THREADS>(triangle, item.m, [=](int i) -> T& { return y[last + step * i]; }, 1, [](int, double) {});
}

extern "C" __global__ void __launch_bounds__(THREADS) run(LAUNCH) {
    const Item& item = block_item(launch);
    const int m = item.m, method = item.flags & METHOD_BITS;
    const bool upper = item.flags & UPPER_TRIANGLE, unit = item.flags & UNIT_DIAGONAL;
    const Input a(item, 2), b(item, 1);
    const int* const permutation = static_cast<const int*>(item.p[3]);

    int first_zero = m;
    bool extreme = false, hopeless = false;
    _Pragma("unroll 8") for (int k = unit ? m : threadIdx.x; k < m; k += THREADS) {
        const T element = a(k, k);
        first_zero = min(first_zero, is_zero(element) ? k : m);
        hopeless |= is_zero(element) || !is_finite(element);
        extreme |= magnitude(element) > MODERATE || magnitude(element) < 1 / MODERATE;
    }
    first_zero = all_reduce<THREADS>(first_zero, Least{});
    extreme = __syncthreads_or(extreme), hopeless = __syncthreads_or(hopeless);
    if (method == Method::Triangular && first_zero < m && blockIdx.y == 0 && threadIdx.x == 0)
        fail(item, Cause::Singular, first_zero);

    for (unsigned j = blockIdx.y; j < item.n; j += gridDim.y) {
        T* const y = operand(item, 4) + (long long)j * item.ld[4];
        const auto overflowed = [&] {
            return for_any(m, [&](int i) { return !is_finite(y[i]); }) && !for_any(m, [&](int i) { return !is_finite(b(i, j)); });
        };
        if (!hopeless && (extreme || overflowed())) {
            for (int i = threadIdx.x; i < m; i += THREADS) y[i] = b(method == Method::Lu ? permutation[i] : i, j);
            _Pragma("unroll 1") for (int turn = 0; turn < 2; ++turn) {
                if (method == Method::Triangular && turn != upper) continue;
                sweep(item, y, turn, method == Method::Triangular ? unit : turn == (method == Method::LuTransposed));
            }
        }
        if (method != Method::LuTransposed) continue;
        for (int i = threadIdx.x; i < m; i += THREADS) operand(item, 0)[permutation[i] + (long long)j * item.ld[0]] = y[i];
    }
}
