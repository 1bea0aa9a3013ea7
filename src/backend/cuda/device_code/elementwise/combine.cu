// Element-wise arithmetic: sums, scalings, fills, products, quotients and casts.
//
// The operands are those of `Opcode::Combine`, and k is the bytes in an element of p[1]. The output
// also goes to the item's inline download, if it has one. The blocks of a grid column share an item.
#include "combine.cuh"
#include "status.cuh"

// The elements that a thread reads before it writes any, since an input may be the output.
constexpr int DEPTH = 4;

// Writes `value(i, j)` to each element, for a thread's share of them.
template <class Value>
INLINE void fill(const Item& item, Value value) {
    T* const out = static_cast<T*>(item.p[0]);
    T* const download = item.download;
    const unsigned m = item.m, n = item.n, ld = item.ld[0];
    // With a transposed input, neighbouring threads take four columns, so that both it and the
    // output are used in whole sectors.
    const unsigned shift = (is_transposed(item, 1) || is_transposed(item, 2)) && n >= 4 ? 2 : 0;
    const unsigned thread = blockIdx.y * THREADS + threadIdx.x;
    const unsigned first = thread >> shift, step = gridDim.y * THREADS >> shift;
    const unsigned down = step % m, across = step / m << shift;
    unsigned i = first % m, j = (first / m << shift) + thread % (1u << shift);
    while (j < n) {
        T values[DEPTH];
        unsigned rows[DEPTH], columns[DEPTH];
        UNROLL for (int d = 0; d < DEPTH; ++d) {
            rows[d] = i, columns[d] = j;
            if (j < n) values[d] = value(i, j);
            i += down, j += across;
            if (i >= m) i -= m, j += 1u << shift;
        }
        UNROLL for (int d = 0; d < DEPTH; ++d) {
            if (columns[d] >= n) continue;
            out[rows[d] + (unsigned long long)columns[d] * ld] = values[d];
            if (download) download[rows[d] + (unsigned long long)columns[d] * m] = values[d];
        }
    }
}

struct Fill {
    const Item& item;

    template <class Value>
    INLINE void operator()(Value value) const { fill(item, value); }
};

extern "C" __global__ void __launch_bounds__(THREADS) run(LAUNCH) {
    const Item& item = block_item(launch);
    const Input x(item, 1), y(item, 2);
    const T alpha = coefficient(item, 0, 3), beta = coefficient(item, 1, 4);
    switch (item.flags) {
        default: return combine<Input>(item, item.flags, alpha, beta, Fill{item});
        case Combine::Filter: {
            const Real* values = static_cast<const Real*>(item.p[2]);
            const Real damping = real(alpha), floor = real(beta) * values[0];
            return fill(item, [&](int i, int j) {
                const Real s = values[i];
                return s <= floor ? zero() : x(i, j) / (s + damping * (damping / s));
            });
        }
        case Combine::Checked:
            if (blockIdx.y == 0 && threadIdx.x == 0) item.report->code = *static_cast<const unsigned*>(item.p[2]);
            return fill(item, [&](int i, int j) { return x(i, j); });
        case Combine::Masked: {
            // A batch that runs as one matrix has an item, and a status, in each column.
            const unsigned* const statuses = static_cast<const unsigned*>(item.p[2]);
            const Real not_a_number = __int_as_float(0x7fc00000);
            return fill(item, [&](int i, int j) {
                return statuses[j * item.ld[2]] ? make(not_a_number, not_a_number) : x(i, j);
            });
        }
#if IS_F32
        case Combine::FirstFailure:
            return fill(item, [&](int i, int j) {
                const unsigned earlier = x.first ? __float_as_uint(x(i, j)) : 0, later = y.first ? __float_as_uint(y(i, j)) : 0;
                return __uint_as_float(merge_statuses(earlier, later, [&] { return unsigned(alpha); }, beta != 0));
            });
#endif
    }
}
