// Reduces each item of a batch to one value, with the arithmetic of `reduce.cuh`.
//
// p[0] gets the value. p[1] is the m×n matrix, of any form and perhaps empty, and p[2] a dot product's
// second. k threads share an item: one, a warp or a block. The blocks of a grid column share THREADS
// items.
#include "reduce.cuh"

constexpr unsigned WARPS = THREADS / 32;

template <Reduction::Kind KIND>
INLINE void reduce(const Launch& launch, double* warps) {
    const unsigned m = launch.first.m, size = m * launch.first.n, width = launch.first.k;
    const unsigned items = min(THREADS, launch.count - blockIdx.x * THREADS), round = THREADS / width;
    for (unsigned first = blockIdx.y * round; first < items; first += gridDim.y * round) {
        const unsigned index = first + threadIdx.x / width, lane = threadIdx.x % width;
        const Item item = strided_item(launch, blockIdx.x * THREADS + min(index, items - 1));
        const Input a(item, 1), b(item, 2);
        Partial<KIND> sum = {};
        _Pragma("unroll 1") for (unsigned at = lane; at < size;) {
            Partial<KIND> piece = {};
            _Pragma("unroll 2") for (const unsigned end = min(size, at + PIECE_TERMS * width); at < end; at += width) {
                const int i = at % m, j = at / m;
                piece.merge(Partial<KIND>::term(a(i, j), KIND == Reduction::Dot ? b(i, j) : zero()));
            }
            sum.merge(piece);
        }
        if (width > 1) sum.template merge_lanes<32>();
        if (width > 32) {
            __syncthreads();
            if (lane % 32 == 0) sum.store(warps + lane / 32, WARPS);
            __syncthreads();
            sum = Partial<KIND>::load(warps + lane % WARPS, WARPS);
            sum.template merge_lanes<WARPS>();
        }
        if (lane != 0 || index >= items) continue;
        if (is_real(KIND))
            *static_cast<Real*>(item.p[0]) = real(sum.value());
        else
            *static_cast<T*>(item.p[0]) = KIND == Reduction::Sum && size == 1 ? a(0, 0) : sum.value();
    }
}

extern "C" __global__ void __launch_bounds__(THREADS) run(LAUNCH) {
    __shared__ double warps[WIDEST * WARPS];
    switch (launch.first.flags) {
        case Reduction::Dot: return reduce<Reduction::Dot>(launch, warps);
        case Reduction::Sum: return reduce<Reduction::Sum>(launch, warps);
        case Reduction::MaxAbs: return reduce<Reduction::MaxAbs>(launch, warps);
        case Reduction::SquaredNorm: return reduce<Reduction::SquaredNorm>(launch, warps);
        case Reduction::Norm: return reduce<Reduction::Norm>(launch, warps);
    }
}
