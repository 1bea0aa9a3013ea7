// Products of middle size, through shared memory.
//
// A block takes 32×32 tiles of c, and the blocks of a grid column share an item. Each of its two
// slices of 64 threads sums a part of the inner dimension, with 4×4 elements for a thread.
#include "product.cuh"

constexpr int SLICES = THREADS / 64;
// The most blocks on a multiprocessor that leave each thread enough registers.
constexpr int RESIDENT = sizeof(T) == 16 ? 2 : 4;
// How much of the inner dimension a slice, and the block, takes in one step.
constexpr int SHARE = 16, CHUNK = SHARE * SLICES;
// The elements of each factor that a thread fetches for a step.
constexpr int FETCHES = TILE * CHUNK / THREADS;
// The elements in the widest read of shared memory.
constexpr int WIDE = 16 / sizeof(T);
constexpr int PITCH = TILE + WIDE;

struct __align__(16) Pack {
    T elements[WIDE];
};

// Which row or column of a tile is number `r` of the four that belong to `lane`, of eight.
INLINE int spread(int lane, int r) { return (r / WIDE * 8 + lane) * WIDE + r % WIDE; }

// Carries a thread's share of a factor to shared memory, through registers.
struct Carrier {
    Factor factor;
    // Whether neighbouring threads go along the inner dimension, as memory does.
    bool along;
    int row, inner;
    T values[FETCHES];

    INLINE Carrier(const Item& item, int operand)
        : factor(item, operand),
          along(is_transposed(item, operand) == (operand == 1)),
          row(along ? threadIdx.x / 8 % 4 : threadIdx.x % TILE),
          inner(along ? threadIdx.x / 32 * 8 + threadIdx.x % 8 : threadIdx.x / TILE) {}

    INLINE int row_step() const { return along ? TILE / FETCHES : 0; }
    INLINE int inner_step() const { return along ? 0 : CHUNK / FETCHES; }

    // Reads the block at (top, left) of a factor with so many rows and columns, padded with zeros.
    INLINE void fetch(unsigned top, unsigned left, unsigned rows, unsigned columns) {
        unsigned i = top + row, l = left + inner;
        if (factor.self_adjoint) {
            UNROLL for (int f = 0; f < FETCHES; ++f, i += row_step(), l += inner_step()) {
                values[f] = i < rows && l < columns ? factor(i, l) : zero();
            }
            return;
        }
        const T* from = factor.address(i, l);
        const long long step = factor.address(row_step(), inner_step()) - factor.address(0, 0);
        UNROLL for (int f = 0; f < FETCHES; ++f, i += row_step(), l += inner_step(), from += step) {
            values[f] = i < rows && l < columns ? *from : zero();
        }
    }

    // Conjugates here, since doing so in `fetch` would wait for the memory.
    INLINE void store(T* panel) const {
        T* to = panel + inner * PITCH + row;
        UNROLL for (int f = 0; f < FETCHES; ++f, to += inner_step() * PITCH + row_step()) {
            *to = factor.input.conjugated ? conj(values[f]) : values[f];
        }
    }
};

INLINE void read_four(const T* line, int lane, T (&values)[4]) {
    UNROLL for (int r = 0; r < 4; r += WIDE) {
        const Pack pack = *reinterpret_cast<const Pack*>(line + spread(lane, r));
        UNROLL for (int w = 0; w < WIDE; ++w) values[r + w] = pack.elements[w];
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT) run(LAUNCH) {
    // A panel of each factor, and then a tile for each slice.
    __shared__ __align__(16) T memory[2 * CHUNK * PITCH];
    T *const panel_a = memory, *const panel_b = memory + CHUNK * PITCH;
    const Item& item = block_item(launch);
    const unsigned m = item.m, n = item.n, k = item.k;
    const unsigned slice = threadIdx.x / 64, down = threadIdx.x % 8, across = threadIdx.x / 8 % 8;
    const unsigned height = (m + TILE - 1) / TILE, width = (n + TILE - 1) / TILE;
    Carrier a(item, 1), b(item, 2);
    for (unsigned row = blockIdx.y, column = 0;; row += gridDim.y) {
        column += row / height, row %= height;
        if (column >= width) return;
        if (item.flags & TRIANGLE_OF_C && !in_triangle(item.flags, row, column)) continue;
        const unsigned top = row * TILE, left = column * TILE;
        T sums[4][4] = {};
        // Each round multiplies what the one before fetched, while its own fetch is under way.
        for (unsigned next = 0;; next += CHUNK) {
            if (next < k) a.fetch(top, next, m, k), b.fetch(left, next, n, k);
            if (next > 0 && next - CHUNK + slice * SHARE < k) {
                _Pragma("unroll 8") for (int l = 0; l < SHARE; ++l) {
                    T x[4], y[4];
                    read_four(panel_a + (slice * SHARE + l) * PITCH, down, x);
                    read_four(panel_b + (slice * SHARE + l) * PITCH, across, y);
                    UNROLL for (int r = 0; r < 16; ++r) {
                        sums[r / 4][r % 4] = multiply_add(x[r % 4], y[r / 4], sums[r / 4][r % 4]);
                    }
                }
            }
            __syncthreads();
            if (next >= k) break;
            a.store(panel_a), b.store(panel_b);
            __syncthreads();
        }
        UNROLL for (int r = 0; r < 16; ++r) {
            memory[(slice * TILE + spread(across, r / 4)) * PITCH + spread(down, r % 4)] = sums[r / 4][r % 4];
        }
        const Output out(item);
        constexpr int STEP = THREADS / TILE, WRITES = TILE / STEP;
        const int i = threadIdx.x % TILE, first = threadIdx.x / TILE;
        T old[WRITES];
        UNROLL for (int w = 0; w < WRITES; ++w) {
            const int j = first + w * STEP;
            old[w] = out.has(top + i, left + j) ? out.old(top + i, left + j) : zero();
        }
        __syncthreads();
        UNROLL for (int w = 0; w < WRITES; ++w) {
            const int j = first + w * STEP;
            T sum = memory[j * PITCH + i];
            UNROLL for (int other = 1; other < SLICES; ++other) sum += memory[(other * TILE + j) * PITCH + i];
            if (out.has(top + i, left + j)) out.write(top + i, left + j, sum, old[w]);
        }
    }
}
