// `Sweep::Orthogonalize`.
#pragma once
#include "script_sweeps.cuh"

INLINE Wide sum_warp(Wide own) {
    __syncwarp();
    return {sum_warp(own.re), IS_COMPLEX ? sum_warp(own.im) : 0};
}

// Each block keeps to its own rows. It takes up to BASIS_BATCH columns at a time, whose parts of their inner products
// go through one half of `partials` or the other, which each have BASIS_BATCH for each block.
template <GramSchmidt::Kind PART>
INLINE void orthogonalize(
    Team& team, const T* basis, size_t ld, unsigned count, T* w, unsigned rows, T* coefficients, double size, Wide& norm,
    Wide* partials
) {
    static_assert(BASIS_BATCH >= WARPS);
    __shared__ T shares[BASIS_BATCH];
    team.enter(~size_t(0));
    const unsigned blocks = team.parts, warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const size_t share = (size_t(rows) + 32 * blocks - 1) / (32 * blocks) * 32;
    const size_t begin = min(size_t(rows), team.part * share), end = min(size_t(rows), begin + share);
    const double unit = size > 0 ? size : 1;
    double squares = 0;
    for (unsigned round = 0, turn = 0; round < (PART == GramSchmidt::Whole ? 2 : 1); ++round) {
        for (unsigned first = 0; first < count; first += BASIS_BATCH, turn ^= 1) {
            const unsigned batch = min(unsigned(BASIS_BATCH), count - first), pieces = max(1u, WARPS / batch);
            const T* const columns = basis + first * ld;
            Wide* const sums = partials + turn * BASIS_BATCH * blocks;
            for (unsigned job = warp; PART != GramSchmidt::Subtract && job < batch * pieces; job += WARPS) {
                const T* const v = columns + job / pieces * ld;
                Wide sum{};
                _Pragma("unroll 8") for (size_t i = begin + job % pieces * 32 + lane; i < end; i += 32 * pieces) {
                    sum = scalar::Add(sum, inner(v[i], w[i]));
                }
                sum = sum_warp(sum);
                if (lane == 0) sums[job * blocks + team.part] = sum;
            }
            if (PART != GramSchmidt::Subtract) team.barrier(); else if (threadIdx.x < batch) shares[threadIdx.x] = coefficients[first + threadIdx.x];
            for (unsigned k = warp; PART != GramSchmidt::Subtract && k < batch; k += WARPS) {
                Wide sum{};
                for (unsigned piece = lane; piece < pieces * blocks; piece += 32) sum = scalar::Add(sum, sums[k * pieces * blocks + piece]);
                const T found = narrow(sum_warp(sum));
                if (lane == 0) shares[k] = found;
                if (lane == 0 && team.part == 0) coefficients[first + k] = round ? coefficients[first + k] + found : found;
            }
            __syncthreads();
            for (size_t i = begin + threadIdx.x; PART != GramSchmidt::Project && i < end; i += THREADS) {
                T left = w[i];
                _Pragma("unroll 8") for (unsigned k = 0; k < batch; ++k) left -= shares[k] * columns[k * ld + i];
                w[i] = left;
                if (round == 1 && first + batch == count) {
                    const double re = real(left) / unit, im = IS_COMPLEX ? imag(left) / unit : 0;
                    squares += re * re + im * im;
                }
            }
            __syncthreads();
        }
    }
    if (PART != GramSchmidt::Whole) return team.barrier();
    team.sum(squares, 0, [&](Pair sums) {
        norm = wide(sqrt(sums.x) * unit);
        if (team.part == 0) coefficients[count] = narrow(norm);
    });
    team.note_write();
}
