// Writes a matrix element by element: copies, triangles and row permutations.
//
// p[0] is the m×n output and p[1] the source, of any form; either may be mapped host memory. p[2] is the
// permutation by which rows are gathered. The blocks of a grid column share an item.
#include "common.cuh"
#include "map.h"

using Index = unsigned long long;

// Several loads are in flight at once, because each may cross the bus.
template <typename Word>
INLINE void copy_flat(Word* to, const Word* from, Index count, Index first, Index step) {
    constexpr int DEPTH = 4;
    for (Index at = first; at < count; at += DEPTH * step) {
        Word words[DEPTH];
#pragma unroll
        for (int k = 0; k < DEPTH; ++k)
            if (at + k * step < count) words[k] = from[at + k * step];
#pragma unroll
        for (int k = 0; k < DEPTH; ++k)
            if (at + k * step < count) to[at + k * step] = words[k];
    }
}

extern "C" __global__ void __launch_bounds__(THREADS) run(LAUNCH) {
    const Item item = block_item(launch);
    T* const out = static_cast<T*>(item.p[0]);
    const T* const source = static_cast<const T*>(item.p[1]);
    const int* const perm = static_cast<const int*>(item.p[item.flags == Map::Permutation ? 1 : 2]);
    const unsigned m = item.m;
    const Index count = Index(m) * item.n;
    const unsigned first = blockIdx.y * blockDim.x + threadIdx.x, step = gridDim.y * blockDim.x;

    if (item.flags == COPY && !item.forms && (item.n == 1 || (item.ld[0] == m && item.ld[1] == m))) {
        if ((Index(out) | Index(source) | count * sizeof(T)) % sizeof(int4) == 0)
            copy_flat(reinterpret_cast<int4*>(out), reinterpret_cast<const int4*>(source),
                      count * sizeof(T) / sizeof(int4), first, step);
        else
            copy_flat(out, source, count, first, step);
        return;
    }

    const Input a(item, 1);
    const T zero = make(0, 0), one = make(1, 0);
    const unsigned kind = item.flags & ~ONLY_FINITE;
    bool finite = true;
    const unsigned down = step % m, across = step / m;
    for (unsigned i = first % m, j = first / m; j < item.n;) {
        T value = zero;
        bool writes = true;
        switch (kind) {
            case Map::Identity: value = i == j ? one : zero; break;
            case Map::Lower: value = i >= j ? a(i, j) : zero; break;
            case Map::UnitLower: value = i > j ? a(i, j) : i == j ? one : zero; break;
            case Map::Upper: value = i <= j ? a(i, j) : zero; break;
            case Map::UnitUpper: value = i < j ? a(i, j) : i == j ? one : zero; break;
            case Map::SelfAdjoint:
                value = i > j ? a(i, j) : i < j ? conj(a(j, i)) : make(real(a(i, i)), 0);
                break;
            case Map::Permutation: value = perm[i] == j ? one : zero; break;
            case COPY: value = a(i, j); break;
            case CHECKED_COPY:
                value = a(i, j), writes = out != source || item.flags & ONLY_FINITE;
                finite &= is_finite(value);
                break;
            case GATHER_ROWS: value = a(perm[i], j); break;
            case LOWER_TO_LOWER:
            case UPPER_TO_LOWER:
                writes = i >= j;
                if (writes) value = kind == LOWER_TO_LOWER ? a(i, j) : conj(a(j, i));
                break;
        }
        if (item.flags & ONLY_FINITE && !is_finite(value)) value = zero, finite = false;
        if (writes) out[i + Index(j) * item.ld[0]] = value;
        i += down, j += across;
        if (i >= m) i -= m, ++j;
    }
    if (__syncthreads_or(!finite) && threadIdx.x == 0) item.report->not_finite = 1;
}
