// Small and thin products, straight from global memory: a few threads for each element of c.
//
// Those threads each sum a slice of the inner dimension, and their number is a power of two up to
// 32. The blocks of a grid column share an item or, with BATCH, THREADS items of a batch. Either
// way they have fewer than 2³¹ slices in all. If b is absent, it stands for the identity.
#include "product.cuh"

// The most blocks on a multiprocessor that leave each thread enough registers.
constexpr int RESIDENT = sizeof(T) == 16 ? 2 : IS_COMPLEX ? 3 : 4;
// The elements of each factor that a thread asks for before it waits for any.
constexpr int DEPTH = sizeof(T) == 16 ? 4 : 8;

// The terms `first`, `first + step` and so on of element (i, j) of a·b.
INLINE T slice_sum(const Item& item, int i, int j, int first, int step) {
    const Factor a(item, 1), b(item, 2);
    const int k = item.k;
    if (!b.input.first) return first == 0 ? a(i, j) : zero();
    T sum = zero();
    if (a.self_adjoint || b.self_adjoint) {
        _Pragma("unroll 4") for (int l = first; l < k; l += step) sum = multiply_add(a(i, l), b(j, l), sum);
        return sum;
    }
    const T *from_a = a.address(i, first), *from_b = b.address(j, first);
    const long long step_a = (long long)step * a.input.across, step_b = (long long)step * b.input.across;
    int l = first;
    _Pragma("unroll 1") for (; l + (DEPTH - 1) * step < k; l += DEPTH * step) {
        T x[DEPTH], y[DEPTH];
        UNROLL for (int d = 0; d < DEPTH; ++d, from_a += step_a, from_b += step_b) {
            x[d] = a.read(from_a), y[d] = b.read(from_b);
        }
        UNROLL for (int d = 0; d < DEPTH; ++d) sum = multiply_add(x[d], y[d], sum);
    }
    _Pragma("unroll 1") for (; l < k; l += 4 * step) {
        T x[4], y[4];
        UNROLL for (int d = 0; d < 4; ++d, from_a += step_a, from_b += step_b) {
            const bool inside = l + d * step < k;
            x[d] = inside ? a.read(from_a) : zero(), y[d] = inside ? b.read(from_b) : zero();
        }
        UNROLL for (int d = 0; d < 4; ++d) sum = multiply_add(x[d], y[d], sum);
    }
    return sum;
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT) run(LAUNCH) {
    // The slices' sums, with a gap after each element's, so that those of its neighbours lie in other
    // banks.
    __shared__ T sums[THREADS + THREADS / 2];
#if BATCH
    const Item& shape = launch.first;
    const unsigned items = min(THREADS, launch.count - blockIdx.x * THREADS);
#else
    const Item& shape = block_item(launch);
    const unsigned items = 1;
#endif
    const unsigned m = shape.m, size = m * shape.n, elements = items * size;
    const unsigned shift = shape.flags >> SLICES_SHIFT & 7, slices = 1 << shift, width = THREADS >> shift;
    const bool along = shape.flags & ALONG;
    const unsigned slice = along ? threadIdx.x & slices - 1 : threadIdx.x >> __ffs(width) - 1;
    const unsigned place = along ? threadIdx.x >> shift : threadIdx.x & width - 1;
    for (unsigned first = blockIdx.y * width; first < elements; first += gridDim.y * width) {
        const unsigned element = min(first + place, elements - 1);
#if BATCH
        const Item item = strided_item(launch, blockIdx.x * THREADS + element / size);
        const int i = element % size % m, j = element % size / m;
#else
        const Item& item = shape;
        const int i = element % m, j = element / m;
#endif
        const Output out(item);
        const bool wanted = first + place < elements && out.has(i, j), writes = wanted && slice == 0;
        const T old = writes ? out.old(i, j) : zero();
        T sum = wanted ? slice_sum(item, i, j, slice, slices) : zero();
        if (slices > 1) {
            T* const mine = sums + place * (slices + 1);
            mine[slice] = sum;
            __syncthreads();
            if (writes) {
                for (unsigned other = 1; other < slices; ++other) sum += mine[other];
            }
            __syncthreads();
        }
        if (writes) out.write(i, j, sum, old);
    }
}
