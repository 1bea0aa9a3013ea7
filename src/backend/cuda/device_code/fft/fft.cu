// One pass of a Fourier transform: the transforms of n lines of length m, from p[1] to p[0].
//
// Both matrices have any form, and may be the same. A column has m·k elements, and is k interleaved
// lines. So a short column is one line, and a long one takes two passes: after the FIRST, which
// writes its lines end to end, the second has m and k exchanged.
//
// A block holds ld[2] lines at a time, element by element: its tile. Each stage is one of Stockham's,
// which treats those lines as if an earlier stage had made them. The blocks of a grid column share
// an item. The second constant is −2/m and −2/(m·k), the angles of their roots in half turns.
#include "common.cuh"
#include "fft.h"

constexpr int TILE = HELD * THREADS;

// exp(πi·half_turns).
INLINE T phase(Real half_turns) {
    T w;
#if IS_DOUBLE
    sincospi(half_turns, &w.im, &w.re);
#else
    sincospif(half_turns, &w.im, &w.re);
#endif
    return w;
}

// exp(−2πi·k/n), for k < n.
INLINE T root(int k, int n) { return phase(Real(2 * k > n ? 2 * (n - k) : -2 * k) / n); }

// The inverse transform is the forward one between two conjugations, which are done here.
struct Line {
    const Item& item;
    int column, offset;

    INLINE Line(const Item& item, unsigned index)
        : item(item), column(index / item.k), offset(index - column * item.k) {}

    // Where row `i` of the column lies in an operand, and how far it is to the next.
    INLINE long long at(int operand, int i) const {
        return is_transposed(item, operand) ? (long long)i * item.ld[operand] + column
                                            : (long long)column * item.ld[operand] + i;
    }
    INLINE long long down(int operand) const { return is_transposed(item, operand) ? item.ld[operand] : 1; }

    // Reads elements `first`, `first + step` and so on, times the first constant.
    template <int N>
    INLINE void load(T (&x)[N], int first, int step) const {
        const int length = item.m * item.k, top = first * item.k + offset, rows = step * item.k;
        const long long stride = rows * down(1);
        const Real re = item.constants[0][0], im = bool(item.flags & INVERSE) != is_conjugated(item, 1) ? -re : re;
        if (item.flags & REAL_INPUT) {
            const Real* from = static_cast<const Real*>(item.p[1]) + at(1, top);
            UNROLL for (int r = 0; r < N; ++r, from += stride) x[r] = {*from * re, 0};
        } else if (item.flags & HALF_INPUT) {
            const T* const from = static_cast<const T*>(item.p[1]) + at(1, 0);
            const long long next = down(1);
            UNROLL for (int r = 0; r < N; ++r) {
                const int i = top + r * rows;
                const T z = from[min(i, length - i) * next];
                x[r] = {z.re * re, i == 0 || 2 * i == length ? 0 : z.im * (2 * i > length ? -im : im)};
            }
        } else {
            const T* from = static_cast<const T*>(item.p[1]) + at(1, top);
            UNROLL for (int r = 0; r < N; ++r, from += stride) x[r] = *from;
            UNROLL for (int r = 0; r < N; ++r) x[r] = {x[r].re * re, x[r].im * im};
        }
    }

    // Writes such elements.
    template <int N>
    INLINE void store(const T (&x)[N], int first, int step) const {
        const unsigned flags = item.flags;
        const int length = item.m * item.k, rows = flags & FIRST ? step : step * item.k;
        const int top = flags & FIRST ? offset * item.m + first : first * item.k + offset;
        const long long stride = rows * down(0);
        const Real sign = flags & INVERSE ? -1 : 1;
        if (flags & REAL_OUTPUT) {
            Real* to = static_cast<Real*>(item.p[0]) + at(0, top);
            UNROLL for (int r = 0; r < N; ++r, to += stride) *to = x[r].re;
            return;
        }
        T* to = static_cast<T*>(item.p[0]) + at(0, top);
        if (flags & HALF_OUTPUT) {
            UNROLL for (int r = 0; r < N; ++r, to += stride) {
                const int i = top + r * rows;
                if (2 * i <= length) *to = {x[r].re, i == 0 || 2 * i == length ? 0 : x[r].im * sign};
            }
        } else {
            UNROLL for (int r = 0; r < N; ++r, to += stride) *to = {x[r].re, x[r].im * sign};
        }
    }
};

// x·exp(−2πi·k/16), for a constant k < 8.
INLINE T turned(T x, int k) {
    constexpr Real COS = 0.92387953251128675613, SIN = 0.38268343236508977173, DIAGONAL = 0.70710678118654752440;
    if (k >= 4) x = {x.im, -x.re};
    switch (k % 4) {
        case 1: return x * T{COS, -SIN};
        case 2: return T{x.re + x.im, x.im - x.re} * DIAGONAL;
        case 3: return x * T{SIN, -COS};
        default: return x;
    }
}

template <int N>
INLINE void butterfly(T (&x)[N]) {
    if constexpr (N > 1) {
        T even[N / 2], odd[N / 2];
        UNROLL for (int k = 0; k < N / 2; ++k) even[k] = x[2 * k], odd[k] = x[2 * k + 1];
        butterfly(even), butterfly(odd);
        UNROLL for (int k = 0; k < N / 2; ++k) {
            const T term = turned(odd[k], k * 16 / N);
            x[k] = even[k] + term, x[k + N / 2] = even[k] - term;
        }
    }
}

// Multiplies x[r] by phase(r·step), and if SHIFTED by `first` too. No factor is the product of many,
// so little error builds up.
template <bool SHIFTED>
INLINE void twiddle(T (&x)[HELD], Real step, T first = {}) {
    const T one = phase(step), two = one * one, four = phase(4 * step), eight = four * four;
    const T high[4] = {{}, four, eight, four * eight};
    T low[4] = {first, one, two, one * two};
    if (SHIFTED) low[1] = first * one, low[2] = first * two, low[3] = low[1] * two;
    UNROLL for (int r = !SHIFTED; r < HELD; ++r)
        x[r] *= r < 4 ? low[r] : r % 4 || SHIFTED ? high[r / 4] * low[r % 4] : high[r / 4];
}

// A last stage whose radix is under HELD, so that a thread has several butterflies.
template <int RADIX>
INLINE void finish(T (&x)[HELD], T first) {
    constexpr int COUNT = HELD / RADIX;
    UNROLL for (int b = 0; b < COUNT; ++b) {
        T y[RADIX], powers[RADIX];
        y[0] = x[b], powers[1] = turned(first, b);
        UNROLL for (int r = 2; r < RADIX; ++r) powers[r] = powers[r / 2] * powers[r - r / 2];
        UNROLL for (int r = 1; r < RADIX; ++r) y[r] = x[b + r * COUNT] * powers[r];
        butterfly(y);
        UNROLL for (int r = 0; r < RADIX; ++r) x[b + r * COUNT] = y[r];
    }
}

// A gap after every sixteenth element keeps a warp's accesses in different banks.
INLINE unsigned padded(unsigned index) { return index + index / 16; }

// A full tile. It stays in registers, and goes through shared memory only between two stages.
INLINE void power_of_two(const Item& item, unsigned first_line, T* tile) {
    const unsigned width = item.ld[2], shift = __ffs(width) - 1, thread = threadIdx.x;
    const unsigned index = first_line + (thread & (width - 1));
    const int first = thread >> shift, step = THREADS >> shift;
    const bool exists = index < item.n;
    const Line line(item, index);
    const Real unit = item.constants[1][0];
    T x[HELD] = {};
    if (exists) line.load(x, first, step);
    unsigned span = width;
#pragma unroll 1
    while (span <= THREADS) {
        const unsigned low = thread & (span - 1);
        if (span > width) twiddle<false>(x, (low >> shift << (__clz(span) - __clz(THREADS))) * unit);
        butterfly(x);
        if (span < THREADS) {
            if (span > width) __syncthreads();
            // The thread's first place is `low` past a multiple of sixteen spans, so the paddings add.
            T* const to = tile + padded((thread - low) * HELD + low);
            UNROLL for (int r = 0; r < HELD; ++r) to[padded(r * span)] = x[r];
            __syncthreads();
            UNROLL for (int r = 0; r < HELD; ++r) x[r] = tile[padded(thread) + r * padded(THREADS)];
        }
        span *= HELD;
    }
    if (span < TILE) {
        const T w = phase(first * unit);
        if (span == TILE / 2)
            finish<2>(x, w);
        else if (span == TILE / 4)
            finish<4>(x, w);
        else
            finish<8>(x, w);
    }
    if (item.flags & FIRST) {
        const Real fine = item.constants[1][1];
        twiddle<true>(x, line.offset * step * fine, phase(line.offset * first * fine));
    }
    if (exists) line.store(x, first, step);
}

// Divides numbers no larger than a tile, far sooner than an integer division would.
struct Divisor {
    float inverse;

    INLINE explicit Divisor(unsigned divisor) : inverse(__fdividef(1, divisor)) {}
    INLINE friend unsigned operator/(unsigned x, Divisor by) { return (x + 0.5f) * by.inverse; }
};

// Any length, with a stage for each prime factor. An element of a stage is a plain sum.
INLINE void any_length(const Item& item, unsigned first_line, T* tile) {
    const unsigned m = item.m, width = min(item.ld[2], item.n - first_line), size = m * width;
    T* const roots = tile + TILE / 2;
    const Divisor by_width(width);
    for (unsigned at = threadIdx.x; at < size; at += THREADS) {
        T x[1];
        const unsigned place = at / by_width;
        Line(item, first_line + at - place * width).load(x, place, 0);
        tile[at] = x[0];
    }
    for (unsigned k = threadIdx.x; k < m; k += THREADS) roots[k] = root(k, m);
    __syncthreads();
    for (unsigned rest = m, span = width, prime = 2; rest > 1;) {
        while (rest / Divisor(prime) * prime != rest) prime = prime * prime > rest ? rest : prime + 1;
        const unsigned radix = rest % 4 ? prime : 4;
        rest = rest / Divisor(radix);
        const unsigned apart = rest * span;
        const Divisor by_span(span), by_next_span(span * radix);
        T sums[HELD / 2];
        UNROLL for (int h = 0; h < HELD / 2; ++h) {
            const unsigned at = threadIdx.x + h * THREADS;
            if (at >= size) break;
            const unsigned high = at / by_next_span, low = at - high * span * radix;
            const unsigned advance = low / by_width * rest;
            const T* from = tile + (high * span + low - low / by_span * span);
            T sum = *from;
#pragma unroll 2
            for (unsigned r = 1, k = 0; r < radix; ++r) {
                k = min(k + advance, k + advance - m);
                sum += from[r * apart] * roots[k];
            }
            sums[h] = sum;
        }
        __syncthreads();
        UNROLL for (int h = 0; h < HELD / 2; ++h)
            if (threadIdx.x + h * THREADS < size) tile[threadIdx.x + h * THREADS] = sums[h];
        __syncthreads();
        span *= radix;
    }
    for (unsigned at = threadIdx.x; at < size; at += THREADS) {
        const unsigned place = at / by_width;
        const Line line(item, first_line + at - place * width);
        T x[1] = {tile[at]};
        if (item.flags & FIRST) x[0] *= root(line.offset * place, m * item.k);
        line.store(x, place, 0);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT) run(LAUNCH) {
    __shared__ T tile[TILE + TILE / 16];
    const Item& item = block_item(launch);
#if __CUDA_ARCH__ >= 900
    // Waits for all of the launch before, and lets the next one's blocks queue up behind these.
    asm volatile("griddepcontrol.wait;" ::: "memory");
    asm volatile("griddepcontrol.launch_dependents;");
#endif
    const unsigned width = item.ld[2];
    for (unsigned first_line = blockIdx.y * width; first_line < item.n; first_line += gridDim.y * width) {
        if (width * item.m == TILE)
            power_of_two(item, first_line, tile);
        else
            any_length(item, first_line, tile);
        __syncthreads();
    }
}
