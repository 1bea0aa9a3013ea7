// Writes the values for a sparse pattern.
//
// The operands and the constants are those of `Opcode::Entries`, with any sixth operand as `download`. `flags` is the
// kind, and n is the blocks that the item can use.
#include "pattern.cuh"

struct Matrix : Pattern {
    const T* values;

    INLINE Matrix(const void* pattern, const void* values, unsigned rows)
        : Pattern(pattern, rows), values(static_cast<const T*>(values)) {}

    INLINE T at(unsigned i, unsigned j) const {
        const unsigned entry = find(i, j);
        return entry == ABSENT ? zero() : values[entry];
    }
};

// The sum of the products of the entries that row `i` of `a` and row `j` of `b` have in the same columns.
INLINE T shared_sum(const Matrix& a, unsigned i, const Matrix& b, unsigned j) {
    const unsigned left_end = a.end(i), right_end = b.end(j);
    T sum = zero(), piece = zero();
    for (unsigned left = a.begin(i), right = b.begin(j), terms = 0; left < left_end && right < right_end;) {
        const unsigned x = a.columns[left], y = b.columns[right];
        if (x < y) {
            left = seek(a.columns, left + 1, left_end, y);
        } else if (y < x) {
            right = seek(b.columns, right + 1, right_end, x);
        } else {
            piece += a.values[left++] * b.values[right++];
            if (++terms % PIECE_TERMS == 0) sum += piece, piece = zero();
        }
    }
    return sum + piece;
}

// A few lanes take a row, and share each row of `b` in turn. So each sum has its terms in one order.
INLINE void accumulate(const Pattern& pattern, const Matrix& a, const Matrix& b, T* out) {
    const int bits = lane_bits(b.rows, b.entries(), 1);
    const unsigned lanes = 1 << bits, place = threadIdx.x % lanes, mask = group_mask(bits);
    const size_t step = size_t(gridDim.y) * THREADS >> bits;
    for (size_t i = (size_t(blockIdx.y) * THREADS + threadIdx.x) >> bits; i < pattern.rows; i += step) {
        const unsigned begin = pattern.begin(i), end = pattern.end(i);
        for (unsigned entry = begin + place; entry < end; entry += lanes) out[entry] = zero();
        // Each lane fetches an entry of `a`, and where its row of `b` lies, so that those loads overlap.
        for (unsigned first = a.begin(i), last = a.end(i); first < last; first += lanes) {
            const unsigned own = min(first + place, last - 1), k = a.columns[own], own_begin = b.begin(k), own_end = b.end(k);
            const T own_value = a.values[own];
            for (unsigned lane = 0; lane < min(lanes, last - first); ++lane) {
                const unsigned from = __shfl_sync(mask, own_begin, lane, lanes), to = __shfl_sync(mask, own_end, lane, lanes);
                const T x = make(__shfl_sync(mask, real(own_value), lane, lanes), IS_COMPLEX ? __shfl_sync(mask, imag(own_value), lane, lanes) : 0);
                __syncwarp(mask);
                for (unsigned entry = from + place; entry < to; entry += lanes) {
                    out[lower_bound(pattern.columns, begin, end - 1, b.columns[entry])] += x * b.values[entry];
                }
            }
        }
    }
}

INLINE T coupling(const Matrix& a, unsigned i) {
    double beside = 0, own = 0;
    for (unsigned entry = a.begin(i), end = a.end(i); entry < end; ++entry) {
        (a.columns[entry] == i ? own : beside) += modulus(a.values[entry]);
    }
    return make(beside == 0 ? 0 : fmin(beside / own, IS_DOUBLE ? 0x1.fffffffffffffp1023 : 0x1.fffffep127), 0);
}

INLINE bool is_coupled(T coupling) { return real(coupling) > ISOLATED; }

INLINE void strong(const Matrix& a, const T* couplings, double threshold, unsigned i, unsigned* flags) {
    const bool is_positive = real(a.at(i, i)) > 0, has_any = is_coupled(couplings[i]);
    const auto weight = [&](unsigned entry) {
        const unsigned j = a.columns[entry];
        if (j == i || !has_any || !is_coupled(couplings[j])) return 0.0;
        return ((real(a.values[entry]) > 0) == is_positive ? SAME_SIGN : 1.0) * modulus(a.values[entry]);
    };
    const unsigned begin = a.begin(i), end = a.end(i);
    double greatest = 0;
    for (unsigned entry = begin; entry < end; ++entry) greatest = fmax(greatest, weight(entry));
    for (unsigned entry = begin; entry < end; ++entry) {
        const double own = weight(entry);
        flags[entry] = a.columns[entry] == i || (own > 0 && own >= threshold * greatest);
    }
}

INLINE void smoother(const Pattern& kept, const Matrix& b, const T* couplings, Real omega, unsigned i, T* out) {
    const T diagonal = b.at(i, i), factor = quotient(make(-omega, 0), is_zero(diagonal) ? make(1, 0) : diagonal);
    T lumped = zero();
    for (unsigned entry = b.begin(i), end = b.end(i), next = kept.begin(i), last = kept.end(i); entry < end; ++entry) {
        const unsigned j = b.columns[entry];
        if (next < last && kept.columns[next] == j) out[next++] = factor * b.values[entry];
        else if (is_coupled(couplings[j])) lumped += b.values[entry];
    }
    if (const unsigned own = kept.find(i, i); own != ABSENT) out[own] += make(1, 0) + factor * lumped;
}

INLINE T rescaled(const void* factors, unsigned i, T x) {
    if (!factors) return x;
    const T factor = static_cast<const T*>(factors)[i];
    return is_zero(factor) ? zero() : scale(factor, x);
}

extern "C" __global__ void __launch_bounds__(THREADS) run(LAUNCH) {
    const Item& item = block_item(launch);
    const unsigned rows = item.constants[0][0], other_rows = item.constants[0][1];
    const double number = item.constants[1][0];
    const Matrix own(item.p[1], item.p[2], rows), a(item.p[2], item.p[3], rows), b(item.p[4], item.download, other_rows);
    T* const out = static_cast<T*>(item.p[0]);
    switch (item.flags) {
        case Entries::Accumulate: return accumulate(own, a, b, out);
        case Entries::Couplings: return each_index(rows, [&](unsigned i) { out[i] = coupling(own, i); });
        case Entries::Strong:
            return each_index(rows, [&](unsigned i) { strong(own, static_cast<const T*>(item.p[3]), number, i, static_cast<unsigned*>(item.p[0])); });
        case Entries::Smoother:
            return each_index(rows, [&](unsigned i) { smoother(own, a, static_cast<const T*>(item.p[4]), number, i, out); });
    }
    const Matrix source(item.p[2], item.p[3], other_rows);
    own.each_entry([&](unsigned i, unsigned entry) {
        const unsigned j = own.columns[entry];
        switch (item.flags) {
            case Entries::Lookup: out[entry] = source.at(i, j); break;
            case Entries::LookupTransposed: out[entry] = source.at(j, i); break;
            case Entries::Sample: out[entry] = Input(item, 2)(i, j % item.k); break;
            case Entries::Multiply: out[entry] = shared_sum(a, i, b, j); break;
            default: {
                const T scaled = rescaled(item.p[4], j, rescaled(item.p[3], i, own.values[entry]));
                out[entry] = item.download && i == j ? scaled + item.download[i] : scaled;
            }
        }
    });
}
