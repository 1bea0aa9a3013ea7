// `Sweep::Substitute` and `Sweep::Eliminate`.
#pragma once
#include "script_sweeps.cuh"

// The entries that each lane of a row loads before the row's level begins.
constexpr int EARLY = sizeof(T) == 16 ? 2 : 4;
// How many rows or entries ahead the triangle is fetched into the cache.
constexpr unsigned FETCHED = 4096;

// A narrow level takes as long as its longest chain of loads. So a thread loads the offsets of its first row two levels
// ahead, and its entries one level ahead, which leaves only x to wait for.
INLINE void substitute(
    Team& team, const Csr& a, unsigned rows, int bits, const unsigned* starts, unsigned levels, const T* inverses, T* x
) {
    struct Row { Range range; unsigned columns[EARLY]; T values[EARLY], inverse; };
    const unsigned lanes = 1 << bits, place = threadIdx.x % lanes, mask = group_mask(bits);
    const unsigned own = (BlockGroup::rank() * THREADS + threadIdx.x) >> bits, entries = a.offset(rows);
    const auto start = [&](unsigned level) { return __ldg(starts + min(level, levels)); };
    // These two take a row, and the end of its level.
    const auto find = [&](unsigned i, unsigned end) { return i < end ? Range{a.offset(i), a.offset(i + 1)} : Range{}; };
    const auto load = [&](unsigned i, unsigned end, Range range) {
        Row row{range};
        if (i >= end) return row;
        UNROLL for (int d = 0; d < EARLY; ++d) {
            const unsigned entry = range.begin + place + d * lanes;
            if (entry < range.end) row.columns[d] = a.column(entry), row.values[d] = a.values[entry];
        }
        if (inverses) row.inverse = inverses[i];
        return row;
    };
    unsigned first = start(0), end = start(1), second_end = start(2), third_end = start(3);
    Row next = load(first + own, end, find(first + own, end));
    Range later = find(end + own, second_end);
    _Pragma("unroll 1") for (unsigned level = 0; level < levels; ++level) {
        Row row = next;
        next = load(end + own, second_end, later);
        later = find(second_end + own, third_end);
        const unsigned fourth_end = start(level + 4);
        unsigned i = team.enter(size_t(end - first) << bits) ? first + own : end;
        _Pragma("unroll 1") while (i < end) {
            const T given = place == 0 ? x[i] : zero();
            const unsigned count = row.range.end - row.range.begin;
            T known[EARLY], sum = zero();
            UNROLL for (int d = 0; d < EARLY; ++d) known[d] = place + d * lanes < count ? x[row.columns[d]] : zero();
            if (rows - i > FETCHED) {
                prefetch_line(a.offsets + i + FETCHED), prefetch_line(x + i + FETCHED);
                if (inverses) prefetch_line(inverses + i + FETCHED);
            }
            const unsigned distance = 2 * FETCHED + place * PER_LANE;
            if (entries - row.range.begin > distance) a.prefetch(i, row.range.begin + distance);
            if (count > EARLY * lanes) {
                const auto term = [&](T value, unsigned j) { return value * x[j]; };
                sum = a.share(row.range.begin + EARLY * lanes, row.range.end, place, lanes, term);
            }
            UNROLL for (int d = 0; d < EARLY; ++d) sum += row.values[d] * known[d];
            for (unsigned step = 1; step < lanes; step *= 2) {
                sum += make(__shfl_xor_sync(mask, real(sum), step), IS_COMPLEX ? __shfl_xor_sync(mask, imag(sum), step) : 0);
            }
            if (place == 0) x[i] = inverses ? (given - sum) * row.inverse : given - sum;
            i += team.parts * THREADS >> bits;
            if (i < end) row = load(i, end, find(i, end));
        }
        first = end, end = second_end, second_end = third_end, third_end = fourth_end;
    }
}

// A row's lanes take its entries in the triangle in turn, and share the row above that each of those names.
INLINE void eliminate(
    Team& team, const Pattern& pattern, T* values, const unsigned* schedule, unsigned levels, bool is_definite, T* inverses
) {
    const int bits = lane_bits(pattern.rows, pattern.entries(), PER_LANE);
    const unsigned lanes = 1 << bits, place = threadIdx.x % lanes, mask = group_mask(bits);
    team.each_level(schedule, levels, bits, [&](unsigned i, unsigned begin, unsigned own) {
        const unsigned end = pattern.end(i);
        const T given = values[own];
        bool has_entry = false;
        for (unsigned entry = begin + place; entry < end; entry += lanes) has_entry |= !is_zero(values[entry]);
        const bool is_empty = !(__ballot_sync(mask, has_entry) & mask);
        __syncwarp(mask);
        for (unsigned entry = begin; entry < own; ++entry) {
            const unsigned k = pattern.columns[entry], last = pattern.end(k);
            const T factor = values[entry] * inverses[k];
            const unsigned first = lower_bound(pattern.columns, pattern.begin(k), last, k + 1);
            // The shorter of the two rows is walked, and the other is searched.
            const bool walks_own = end - entry - 1 < last - first;
            const unsigned walked_end = walks_own ? end : last, searched = walks_own ? first : entry + 1, searched_end = walks_own ? last : end;
            for (unsigned at = (walks_own ? entry + 1 : first) + place; at < walked_end; at += lanes) {
                const unsigned j = pattern.columns[at], found = lower_bound(pattern.columns, searched, searched_end, j);
                if (found == searched_end || pattern.columns[found] != j) continue;
                values[walks_own ? at : found] -= factor * values[walks_own ? found : at];
            }
            __syncwarp(mask);
            if (place == 0) values[entry] = factor;
        }
        if (place != 0) return;
        const bool is_lost = modulus(values[own]) <= LOST_PIVOT * EPSILON * modulus(given);
        const T pivot = is_empty ? make(1, 0) : is_lost ? given : values[own];
        const bool has_sign = is_empty || (!is_zero(given) && real(pivot) * copysign(Real(1), real(given)) > 0);
        inverses[i] = is_zero(pivot) || (is_definite && !has_sign) ? zero() : narrow(scalar::Div(wide(1), widen(pivot)));
    });
}
