// The launches of `Opcode::Symbolic`.
//
// The operands and the constants are the opcode's, and m is the first constant's rows. `flags` is a `SymbolicPhase`,
// and k is its `Rule` or its `Aggregation`. p[4] is scratch: a total for each block of a scan, or for a transpose a
// zeroed cursor for each row and then room for the columns.
#include "product_pattern.cuh"

// The longest row in which each entry finds its own place, by counting the smaller ones.
constexpr unsigned RANKED_ROW = 1024;

// Calls `emit(column)` for each column of row `i`, in order, for any rule but those of products.
template <class Emit>
INLINE void each_column(const Item& item, unsigned i, Emit&& emit) {
    const Pattern a(item.p[1], item.m), b(item.p[2], item.m);
    const unsigned* const list = static_cast<const unsigned*>(item.p[1]);
    if (item.k == Rule::Union) {
        for (unsigned left = a.begin(i), right = b.begin(i); left < a.end(i) || right < b.end(i);) {
            const unsigned x = left < a.end(i) ? a.columns[left] : ABSENT, y = right < b.end(i) ? b.columns[right] : ABSENT;
            emit(min(x, y));
            left += x <= y, right += y <= x;
        }
    } else if (item.k == Rule::Filter) {
        for (unsigned entry = a.begin(i), end = a.end(i); entry < end; ++entry) {
            if (static_cast<const unsigned*>(item.p[2])[entry]) emit(a.columns[entry]);
        }
    } else if (item.k == Rule::Blocks) {
        const unsigned height = item.constants[1][0], width = item.constants[1][1], block = list ? list[i / height] : i / height;
        for (unsigned k = 0; block != NO_AGGREGATE && k < width; ++k) emit(block * width + k);
    } else if (list[i] == ROOT) {
        emit(0);
    }
}

// As `multiply_patterns`, for any rule.
INLINE void apply_rule(const Item& item, const unsigned* offsets, unsigned* out) {
    const Pattern a(item.p[1], item.m), b(item.p[2], item.constants[1][0]);
    if (item.k == Rule::Product) return multiply_patterns(a, b, item.constants[0][1], offsets, out);
    if (item.k == Rule::Longest) {
        return each_index(item.m, [&](unsigned i) {
            unsigned longest = 0;
            for (unsigned entry = a.begin(i), end = a.end(i); entry < end; ++entry) {
                longest = max(longest, b.end(a.columns[entry]) - b.begin(a.columns[entry]));
            }
            out[i + 1] = longest;
        });
    }
    each_index(item.m, [&](unsigned i) {
        unsigned count = 0, *const row = offsets ? out + offsets[i] : nullptr;
        each_column(item, i, [&](unsigned column) {
            if (row) row[count] = column;
            ++count;
        });
        if (!offsets) out[i + 1] = count;
    });
}

// Sorts a list of any length by a bitonic network whose comparisons all point one way. The whole block calls it.
INLINE void sort_list(unsigned* list, unsigned len) {
    for (size_t size = 2; size / 2 < len; size *= 2) {
        for (unsigned distance = size / 2; distance; distance /= 2) {
            const unsigned mask = distance == size / 2 ? size - 1 : distance;
            for (unsigned i = threadIdx.x; i < len; i += THREADS) {
                const unsigned j = i ^ mask;
                if (i > j || j >= len) continue;
                const unsigned x = list[i], y = list[j];
                if (x > y) list[i] = y, list[j] = x;
            }
            __syncthreads();
        }
    }
}

INLINE unsigned aggregate(const Item& item, unsigned i) {
    const Pattern graph(item.p[1], item.m);
    const unsigned* const x = static_cast<const unsigned*>(item.p[2]);
    const unsigned begin = graph.begin(i), end = graph.end(i);
    if (item.k == Aggregation::Priorities) {
        if (end == begin || (end - begin == 1 && graph.columns[begin] == i)) return 0;
        const auto mix = [](unsigned bits, unsigned factor) { return (bits ^ bits >> 15) * factor & ~0u >> 1; };
        const unsigned bits = mix(mix(i, FIRST_FACTOR), SECOND_FACTOR);
        return (bits ^ bits >> 15) + 1;
    }
    if (item.k == Aggregation::JoinRoots) {
        unsigned root = i;
        for (unsigned entry = end; x[root + 1] == x[root] && entry > begin;) root = graph.columns[--entry];
        return x[root + 1] > x[root] ? x[root] : NO_AGGREGATE;
    }
    unsigned found = x[i];
    if (item.k == Aggregation::JoinNeighbours) {
        for (unsigned entry = begin; found == NO_AGGREGATE && entry < end; ++entry) found = x[graph.columns[entry]];
        return found;
    }
    const unsigned key = item.k == Aggregation::Elect ? static_cast<const unsigned*>(item.p[3])[i] : 1;
    if (key == 0 || key == ROOT) return key;
    _Pragma("unroll 4") for (unsigned entry = begin; entry < end; ++entry) found = max(found, x[graph.columns[entry]]);
    if (item.k == Aggregation::Greatest) return found;
    return found == ROOT ? 0 : found == key ? ROOT : key;
}

extern "C" __global__ void __launch_bounds__(THREADS) run(LAUNCH) {
    const Item& item = block_item(launch);
    const unsigned rows = item.m;
    unsigned* const out = static_cast<unsigned*>(item.p[0]);
    unsigned* const cursors = static_cast<unsigned*>(item.p[4]);
    const Pattern source(item.p[1], item.constants[1][0]), made(out, rows);
    switch (item.flags) {
        case SymbolicPhase::Count:
        case SymbolicPhase::Fill: {
            const unsigned* const offsets = static_cast<const unsigned*>(item.p[3]);
            if (offsets) each_index(rows + 1, [&](unsigned i) { out[i] = offsets[i]; });
            return apply_rule(item, offsets, offsets ? out + rows + 1 : out);
        }
        case SymbolicPhase::Totals: return add_segments(out, rows, static_cast<Count*>(item.p[4]));
        case SymbolicPhase::Scan: {
            const Count total = scan_segments(out, rows, static_cast<const Count*>(item.p[4]));
            if (blockIdx.y + 1 == gridDim.y && threadIdx.x == 0) *reinterpret_cast<Count*>(item.report->value) = total;
            return;
        }
        case SymbolicPhase::Tally:
            return each_index(source.entries(), [&](unsigned entry) { atomicAdd(out + 1 + source.columns[entry], 1); });
        case SymbolicPhase::Scatter:
            return source.each_entry([&](unsigned i, unsigned entry) {
                const unsigned j = source.columns[entry];
                cursors[size_t(rows) + out[j] + atomicAdd(cursors + j, 1)] = i;
            });
        case SymbolicPhase::Rank:
            return made.each_entry([&](unsigned i, unsigned entry) {
                const unsigned* const unsorted = cursors + rows;
                const unsigned begin = made.begin(i), end = made.end(i), own = unsorted[entry];
                unsigned place = entry;
                if (end - begin <= RANKED_ROW) {
                    place = begin;
                    _Pragma("unroll 4") for (unsigned other = begin; other < end; ++other) place += unsorted[other] < own;
                }
                out[size_t(rows) + 1 + place] = own;
            });
        case SymbolicPhase::Sort:
            for (size_t first = size_t(blockIdx.y) * THREADS; first < rows; first += size_t(gridDim.y) * THREADS) {
                const auto is_long = [&](size_t i) { return i < rows && made.end(i) - made.begin(i) > RANKED_ROW; };
                if (!__syncthreads_or(is_long(first + threadIdx.x))) continue;
                for (size_t i = first; i < first + THREADS; ++i) {
                    if (is_long(i)) sort_list(out + rows + 1 + made.begin(i), made.end(i) - made.begin(i));
                }
            }
            return;
        default: {
            bool is_left = false;
            each_index(rows, [&](unsigned i) {
                const unsigned found = out[i] = aggregate(item, i);
                is_left |= found != 0 && found != ROOT;
            });
            if (item.constants[1][0] != 0 && __syncthreads_or(is_left) && threadIdx.x == 0) *reinterpret_cast<Count*>(item.report->value) = 1;
        }
    }
}
