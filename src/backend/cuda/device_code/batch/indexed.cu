// Moves and adds the items of batches by their indices, with a thread for each element.
//
// The operands are those of `Indexed`. The m×n items that are written number ld[0], and the items of
// p[1] and p[2] lie ld[3] and ld[4] elements apart. k is a product's inner dimension, the tiles in a
// column of tiles, or the members of a search without offsets. The blocks of a grid column share the
// call.
#include "batch.h"
#include "product.cuh"

// The members that a thread asks for before it waits for any.
constexpr int DEPTH = 4;

using Index = unsigned long long;

struct Items {
    Input first;
    Index stride;

    INLINE Items(const Item& item, int k) : first(item, k), stride(item.ld[k + 2]) {}

    INLINE T operator()(unsigned index, int i, int j) const {
        Input chosen = first;
        chosen.first += index * stride;
        return chosen(i, j);
    }
};

struct Members {
    const unsigned* list;
    unsigned shift;

    INLINE Members(const Item& item)
        : list(static_cast<const unsigned*>(item.p[4])), shift(item.flags / PAIRS) {}

    INLINE unsigned operator()(unsigned at, int side) const {
        return list ? list[(Index(at) << shift) + side] : at;
    }
};

// Passes `visit` this thread's share of the elements: the item, the row, the column, and the place
// among all elements.
template <class Visit>
INLINE void for_elements(const Item& item, Visit visit) {
    const unsigned m = item.m, size = m * item.n, count = item.ld[0];
    const unsigned first = blockIdx.y * THREADS + threadIdx.x, step = gridDim.y * THREADS;
    const unsigned within = step % size, past = step / size;
    for (unsigned k = first / size, element = first % size; k < count;) {
        visit(k, element % m, element / m, Index(k) * size + element);
        element += within, k += past;
        if (element >= size) element -= size, ++k;
    }
}

// Row i of item `left` of x times column j of item `right` of y, in pieces.
INLINE T long_product(const Items& x, unsigned left, int i, const Items& y, unsigned right, int j, unsigned depth) {
    T sum = zero(), piece = zero();
    _Pragma("unroll 1") for (unsigned l = 0; l < depth;) {
        piece = multiply_add(x(left, i, l), y(right, l, j), piece);
        if (++l % PIECE_TERMS == 0) sum += piece, piece = zero();
    }
    return sum + piece;
}

#if IS_F32
INLINE unsigned status(const Item& item, unsigned at) {
    const Members member(item);
    unsigned code = item.p[1] ? static_cast<const unsigned*>(item.p[1])[member(at, 0)] : 0;
    if (!code && item.p[2]) code = static_cast<const unsigned*>(item.p[2])[member(at, 1)];
    return code;
}

// The first failure among all members, by one block.
INLINE void search(const Item& item) {
    __shared__ unsigned first;
    const unsigned count = item.k;
    if (threadIdx.x == 0) first = count;
    __syncthreads();
    const unsigned* const statuses = static_cast<const unsigned*>(item.p[1]);
    unsigned own = count;
    _Pragma("unroll 8") for (unsigned at = threadIdx.x; at < count; at += THREADS)
        own = min(own, statuses[at] ? at : count);
    if (own < count) atomicMin(&first, own);
    __syncthreads();
    if (threadIdx.x == 0) *static_cast<unsigned*>(item.p[0]) = first < count ? statuses[first] : 0;
}
#endif

extern "C" __global__ void __launch_bounds__(THREADS) run(LAUNCH) {
    const Item& item = block_item(launch);
    T* const out = static_cast<T*>(item.p[0]);
    const unsigned* const offsets = static_cast<const unsigned*>(item.p[3]);
    const Items x(item, 1), y(item, 2);
    const Members member(item);
    const unsigned m = item.m, n = item.n, depth = item.k;
    switch (item.flags % PAIRS) {
        case Indexed::Gather:
            return for_elements(item, [&](unsigned k, int i, int j, Index place) {
                out[place] = x(member(k, 0), i, j);
            });
        case Indexed::Scatter:
            return for_elements(item, [&](unsigned k, int i, int j, Index) {
                out[(Index(member(k, 0)) * n + j) * m + i] = x(k, i, j);
            });
        case Indexed::Tile:
            return for_elements(item, [&](unsigned k, int i, int j, Index) {
                out[(Index(k / depth * n + j) * depth + k % depth) * m + i] = x(k, i, j);
            });
        case Indexed::Untile:
            return for_elements(item, [&](unsigned k, int i, int j, Index place) {
                out[place] = x(0, k % depth * m + i, k / depth * n + j);
            });
        case Indexed::Sum:
            return for_elements(item, [&](unsigned k, int i, int j, Index place) {
                T sum = zero();
                for (unsigned at = offsets[k], end = offsets[k + 1]; at < end; at += DEPTH) {
                    T terms[DEPTH];
                    UNROLL for (int d = 0; d < DEPTH; ++d)
                        terms[d] = x(member(min(at + d, end - 1), 0), i, j);
                    UNROLL for (int d = 0; d < DEPTH; ++d)
                        if (at + d < end) sum += terms[d];
                }
                out[place] = sum;
            });
        case Indexed::SumProducts:
            if (depth > PIECE_TERMS) {
                return for_elements(item, [&](unsigned k, int i, int j, Index place) {
                    T sum = zero();
                    for (unsigned at = offsets[k], end = offsets[k + 1]; at < end; ++at)
                        sum += long_product(x, member(at, 0), i, y, member(at, 1), j, depth);
                    out[place] = sum;
                });
            }
            return for_elements(item, [&](unsigned k, int i, int j, Index place) {
                T sum = zero();
                for (unsigned at = offsets[k], end = offsets[k + 1]; at < end; at += DEPTH) {
                    unsigned left[DEPTH], right[DEPTH];
                    T terms[DEPTH];
                    UNROLL for (int d = 0; d < DEPTH; ++d) {
                        const unsigned chosen = min(at + d, end - 1);
                        left[d] = member(chosen, 0), right[d] = member(chosen, 1), terms[d] = zero();
                    }
                    _Pragma("unroll 1") for (int l = 0; l < depth; ++l) {
                        UNROLL for (int d = 0; d < DEPTH; ++d)
                            terms[d] = multiply_add(x(left[d], i, l), y(right[d], l, j), terms[d]);
                    }
                    UNROLL for (int d = 0; d < DEPTH; ++d)
                        if (at + d < end) sum += terms[d];
                }
                out[place] = sum;
            });
#if IS_F32
        case Indexed::FirstFailure:
            if (!offsets) return blockIdx.y == 0 ? search(item) : void();
            return for_elements(item, [&](unsigned k, int, int, Index) {
                unsigned code = 0;
                // Backwards, so that no load waits for the one before.
                _Pragma("unroll 8") for (unsigned at = offsets[k + 1], first = offsets[k]; at > first; --at) {
                    const unsigned own = status(item, at - 1);
                    code = own ? own : code;
                }
                reinterpret_cast<unsigned*>(out)[k] = code;
            });
#endif
    }
}
