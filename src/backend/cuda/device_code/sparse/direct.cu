// What surrounds a sparse direct solver: the scaling of its matrix, and the refinement of n
// solutions. `backend/sparse_direct/host.rs` does the same on the host.
//
// The matrix has order m, and `flags` is a `Kind`.
//   p[0]: its pattern and, if k is not zero, the source of each entry of a self-adjoint matrix.
//         If k is 2, that was given with this very pattern.
//   p[1]: its values.
//   p[2]: for each index, a `Line` for its row and one for its column.
//   p[3]: results, zeroed beforehand: a `Summary`, or `Sizes` for each column. RESULT_BYTES later,
//         the scaled system's b, x, residual and correction, which are ld[3] elements apart.
//   p[4]: the operand that is read or written, without gaps.
#include "common.cuh"

enum Kind { GATHER, MEASURE, BALANCE, SCALE, BEGIN, CORRECT, RESIDUAL, FINISH };

// The threads that share a row.
constexpr int LANES = 8;
constexpr unsigned ABSENT = ~0u, MIRRORED = 1u << 31;
constexpr double GREATEST_SCALE = 0x1p600;

struct Line {
    double scale, largest;
};

struct Summary {
    double norms[2];
    // `zero_line` is m less the first such line's index. `unequal` is set if a self-adjoint matrix
    // is not exactly so, for the host to judge.
    double not_finite, changed, zero_line, unequal;
};

struct Sizes {
    double residual[2], x[2], b[2], correction[2];
};

// The larger part, where a NaN counts as infinite.
INLINE double size(T x) {
    return is_finite(x) ? fmax(fabs(real(x)), fabs(imag(x))) : __longlong_as_double(0x7ffll << 52);
}

INLINE T times(T x, double first, double second = 1) {
    return make(real(x) * first * second, imag(x) * first * second);
}

// Numbers that are not negative are ordered as their bits are.
INLINE void raise(double* to, double value) {
    atomicMax(reinterpret_cast<unsigned long long*>(to), __double_as_longlong(value));
}

// The same, for all threads of a warp at once.
INLINE void raise_together(double* to, double value) {
    for (int step = 16; step; step /= 2) value = fmax(value, __shfl_xor_sync(~0u, value, step));
    if (threadIdx.x % 32 == 0 && value > 0) raise(to, value);
}

INLINE void note(double (&sizes)[2], double scaled, double factor) {
    sizes[0] = fmax(sizes[0], scaled);
    sizes[1] = fmax(sizes[1], scaled * factor);
}

INLINE double row_sum(double value) {
    const unsigned lanes = ((1u << LANES) - 1) << threadIdx.x % 32 / LANES * LANES;
    for (int step = LANES / 2; step; step /= 2) value += __shfl_xor_sync(lanes, value, step);
    return value;
}

// Kahan's sum, since a long row's own rounding could pass the tolerance.
struct Sum {
    double sum = 0, excess = 0;

    INLINE void add(double term) {
        term -= excess;
        const double next = sum + term;
        excess = next - sum - term;
        sum = next;
    }

    INLINE double total() const { return row_sum(sum - excess); }
};

// Between 1/2 and 1 in size, with either sign.
INLINE double noise(unsigned long long index) {
    unsigned long long bits = (index + 1) * 0x9e3779b97f4a7c15ull;
    bits = (bits ^ bits >> 32) * 0xd1342543de82ef95ull;
    return __longlong_as_double((bits & 1ull << 63) | 1022ull << 52 | (bits >> 11 & (1ull << 52) - 1));
}

struct System {
    unsigned order, lane;
    const unsigned *offsets, *columns, *sources;
    T* values;
    Line (*lines)[2];
    Summary* summary;
    T *b, *x, *r, *d, *operand;

    INLINE explicit System(const Item& item)
        : order(item.m),
          lane(threadIdx.x % LANES),
          offsets(static_cast<const unsigned*>(item.p[0])),
          columns(offsets + order + 1),
          sources(item.k ? columns + offsets[order] : nullptr),
          values(static_cast<T*>(item.p[1])),
          lines(static_cast<Line (*)[2]>(item.p[2])),
          summary(static_cast<Summary*>(item.p[3])),
          b(advance(static_cast<T*>(item.p[3]), RESULT_BYTES, 1)),
          x(b + item.ld[3]),
          r(x + item.ld[3]),
          d(r + item.ld[3]),
          operand(static_cast<T*>(item.p[4])) {}

    INLINE void gather(unsigned i, bool is_whole) const {
        for (unsigned at = offsets[i] + lane; at < offsets[i + 1]; at += LANES) {
            const unsigned source = sources ? sources[at] : at;
            T value = source == ABSENT ? zero() : operand[source & ~MIRRORED];
            if (source & MIRRORED) value = conj(value);
            const T given = is_whole ? operand[at] : value;
            if (sources && columns[at] == i) value = make(real(value), 0);
            if (real(given) != real(value) || imag(given) != imag(value)) summary->unequal = 1;
            if (!is_finite(value)) summary->not_finite = 1;
            values[at] = value;
        }
        if (lane < 2) lines[i][lane] = {1, 0};
    }

    INLINE void measure(unsigned i) const {
        double largest = 0;
        for (unsigned at = offsets[i] + lane; at < offsets[i + 1]; at += LANES) {
            Line& column = lines[columns[at]][1];
            const double scaled = size(values[at]) * lines[i][0].scale * column.scale;
            largest = fmax(largest, scaled);
            raise(&column.largest, scaled);
        }
        if (largest > 0) raise(&lines[i][0].largest, largest);
    }

    INLINE void balance(unsigned i) const {
        if (lane >= 2) return;
        Line& line = lines[i][lane];
        int exponent;
        frexp(line.largest, &exponent);
        if (line.largest == 0) raise(&summary->zero_line, order - i);
        if (exponent >> 1) summary->changed = 1;
        line = {fmin(fmax(ldexp(line.scale, -(exponent >> 1)), 1 / GREATEST_SCALE), GREATEST_SCALE), 0};
    }

    INLINE void scale(unsigned i, double (&norms)[2]) const {
        double sums[2] = {};
        for (unsigned at = offsets[i] + lane; at < offsets[i + 1]; at += LANES) {
            sums[1] += size(values[at]);
            values[at] = times(values[at], lines[i][0].scale, lines[columns[at]][1].scale);
            sums[0] += size(values[at]);
        }
        UNROLL for (int k = 0; k < 2; ++k) norms[k] = fmax(norms[k], row_sum(sums[k]));
    }

    // The column's elements begin at `first`.
    INLINE void residual(unsigned i, long long first, Sizes& sizes) const {
        Sum re, im;
        for (unsigned at = offsets[i] + lane; at < offsets[i + 1]; at += LANES) {
            const T left = values[at], right = x[first + columns[at]];
            re.add(double(real(left)) * real(right) - double(imag(left)) * imag(right));
            if (IS_COMPLEX) im.add(double(real(left)) * imag(right) + double(imag(left)) * real(right));
        }
        const long long k = first + i;
        const T value = make(real(b[k]) - re.total(), IS_COMPLEX ? imag(b[k]) - im.total() : 0);
        if (lane) return;
        r[k] = value;
        const double row = 1 / lines[i][0].scale, column = lines[i][1].scale;
        note(sizes.residual, size(value), row);
        note(sizes.b, size(b[k]), row);
        note(sizes.x, size(x[k]), column);
        note(sizes.correction, size(d[k]), column);
    }
};

INLINE void by_elements(const Item& item, const System& system) {
    const long long count = (long long)item.m * item.n;
    for (long long k = blockIdx.y * THREADS + threadIdx.x; k < count; k += gridDim.y * THREADS) {
        if (item.flags == CORRECT) {
            system.x[k] += system.d[k];
            continue;
        }
        const Line(&lines)[2] = system.lines[k % item.m];
        if (item.flags == FINISH) {
            system.operand[k] = times(system.x[k], lines[1].scale);
        } else {
            const T b = system.operand ? times(system.operand[k], lines[0].scale) : make(noise(k), 0);
            system.b[k] = system.r[k] = b;
            system.x[k] = zero();
        }
    }
}

// The blocks form teams, each of which takes one column at a time.
INLINE void by_rows(const Item& item, const System& system) {
    constexpr unsigned ROWS = THREADS / LANES;
    const unsigned blocks = max(gridDim.y / item.n, 1u), teams = gridDim.y / blocks;
    if (blockIdx.y / blocks >= teams) return;
    for (unsigned j = blockIdx.y / blocks; j < item.n; j += teams) {
        Sizes sizes = {};
        double norms[2] = {};
        for (unsigned i = blockIdx.y % blocks * ROWS + threadIdx.x / LANES; i < item.m; i += blocks * ROWS) {
            switch (item.flags) {
                case GATHER: system.gather(i, item.k == 2); break;
                case MEASURE: system.measure(i); break;
                case BALANCE: system.balance(i); break;
                case SCALE: system.scale(i, norms); break;
                default: system.residual(i, (long long)j * item.m, sizes);
            }
        }
        Sizes& all = static_cast<Sizes*>(item.p[3])[j];
        UNROLL for (int k = 0; k < 2; ++k) {
            if (item.flags == SCALE) raise_together(&system.summary->norms[k], norms[k]);
            if (item.flags != RESIDUAL) continue;
            raise_together(&all.residual[k], sizes.residual[k]);
            raise_together(&all.x[k], sizes.x[k]);
            raise_together(&all.b[k], sizes.b[k]);
            raise_together(&all.correction[k], sizes.correction[k]);
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS) run(LAUNCH) {
    const Item& item = block_item(launch);
    const System system(item);
    if (item.flags == BEGIN || item.flags == CORRECT || item.flags == FINISH)
        by_elements(item, system);
    else
        by_rows(item, system);
}
