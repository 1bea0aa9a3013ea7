// Reduces a matrix to one value, in the order of `reduce.cuh`. Each warp sums every STRANDS-th tile.
//
// p[0] gets the value, and so does the report. p[1] is the m×n matrix, of any form and perhaps
// empty, and p[2] a dot product's second; with FLAT, both are plain and have no gaps.
// k is the number of parts, each with strands of its own. If that is above one, p[3] has room for
// WIDEST doubles for each, and p[4] is a counter that is zero before and after. The block that ends
// the last part adds them up, in an order that depends only on k.
#include "reduce.cuh"

// The elements of an operand that a thread loads before it uses any.
constexpr int DEPTH = sizeof(T) > 8 ? ROWS / 2 : ROWS;

// The whole block calls it, and gets the result.
template <Reduction::Kind KIND>
INLINE void merge_block(Partial<KIND>& own, double* strands) {
    own.template merge_lanes<32>();
    __syncthreads();
    if (threadIdx.x % 32 == 0) own.store(strands + threadIdx.x / 32, STRANDS);
    __syncthreads();
    own = Partial<KIND>::load(strands + threadIdx.x % STRANDS, STRANDS);
    own.template merge_lanes<STRANDS>();
}

// The sum of a tile's column, whose first element is number `first`.
template <Reduction::Kind KIND>
INLINE Partial<KIND> column(const Item& item, long long first, long long count) {
    const Input a(item, 1), b(item, 2);
    const int left = min(count - first, (long long)TILE);
    Partial<KIND> sum = {};
    if (item.flags & FLAT) {
        _Pragma("unroll 1") for (int top = 0; top < left; top += 32 * DEPTH) {
            T x[DEPTH], y[DEPTH];
            UNROLL for (int d = 0; d < DEPTH; ++d) {
                const bool inside = top + 32 * d < left;
                x[d] = inside ? a.first[first + top + 32 * d] : zero();
                y[d] = inside && KIND == Reduction::Dot ? b.first[first + top + 32 * d] : zero();
            }
            UNROLL for (int d = 0; d < DEPTH; ++d) sum.merge(Partial<KIND>::term(x[d], y[d]));
        }
        return sum;
    }
    const unsigned m = item.m, down = 32 % m, across = 32 / m;
    unsigned j = first / m, i = first - (long long)j * m;
    _Pragma("unroll 1") for (int top = 0; top < left; top += 32 * 4) {
        T x[4], y[4];
        UNROLL for (int d = 0; d < 4; ++d) {
            const bool inside = top + 32 * d < left;
            x[d] = inside ? a(i, j) : zero();
            y[d] = inside && KIND == Reduction::Dot ? b(i, j) : zero();
            i += down, j += across;
            if (i >= m) i -= m, ++j;
        }
        UNROLL for (int d = 0; d < 4; ++d) sum.merge(Partial<KIND>::term(x[d], y[d]));
    }
    return sum;
}

template <Reduction::Kind KIND>
INLINE void reduce(const Item& item, double* strands) {
    const int parts = item.k;
    const long long count = (long long)item.m * item.n, stride = (long long)parts * STRANDS * TILE;
    double* const partials = static_cast<double*>(item.p[3]);
    for (int part = blockIdx.y; part < parts; part += gridDim.y) {
        Partial<KIND> own = {};
        const int strand = part * STRANDS + threadIdx.x / 32;
        for (long long first = strand * TILE + threadIdx.x % 32; first < count; first += stride)
            own.merge(column<KIND>(item, first, count));
        merge_block(own, strands);
        if (parts > 1) {
            bool is_last = false;
            if (threadIdx.x == 0) {
                own.store(partials + part, parts);
                __threadfence();
                is_last = atomicInc(static_cast<unsigned*>(item.p[4]), parts - 1) == parts - 1;
                __threadfence();
            }
            if (!__syncthreads_or(is_last)) continue;
            own = {};
            _Pragma("unroll 1") for (int k = threadIdx.x; k < parts; k += THREADS)
                own.merge(Partial<KIND>::load(static_cast<volatile double*>(partials + k), parts));
            merge_block(own, strands);
        }
        if (threadIdx.x != 0) continue;
        if (is_real(KIND))
            publish(item, real(own.value()));
        else
            publish(item, KIND == Reduction::Sum && count == 1 ? Input(item, 1)(0, 0) : own.value());
    }
}

extern "C" __global__ void __launch_bounds__(THREADS) run(LAUNCH) {
    __shared__ double strands[WIDEST * STRANDS];
    const Item& item = block_item(launch);
    switch (item.flags % FLAT) {
        case Reduction::Dot: return reduce<Reduction::Dot>(item, strands);
        case Reduction::Sum: return reduce<Reduction::Sum>(item, strands);
        case Reduction::MaxAbs: return reduce<Reduction::MaxAbs>(item, strands);
        case Reduction::SquaredNorm: return reduce<Reduction::SquaredNorm>(item, strands);
        case Reduction::Norm: return reduce<Reduction::Norm>(item, strands);
    }
}
