// `Sweep::Substitute` and `Sweep::Eliminate`.
#pragma once
#include "script_sweeps.cuh"

INLINE void substitute(
    Team& team, const Csr& a, unsigned rows, unsigned entries, const unsigned* schedule, unsigned levels, const T* inverses, T* x
) {
    const int bits = lane_bits(rows, entries, PER_LANE);
    const unsigned lanes = 1 << bits, place = threadIdx.x % lanes, mask = group_mask(bits);
    team.each_level(schedule, levels, bits, [&](unsigned i, unsigned begin, unsigned end) {
        const T given = place == 0 ? x[i] : zero(), inverse = inverses ? inverses[i] : make(1, 0);
        T sum = a.share(begin, end, place, lanes, [&](T value, unsigned j) { return value * x[j]; });
        for (unsigned distance = 1; distance < lanes; distance *= 2) {
            sum += make(__shfl_xor_sync(mask, real(sum), distance), IS_COMPLEX ? __shfl_xor_sync(mask, imag(sum), distance) : 0);
        }
        if (place == 0) x[i] = inverses ? (given - sum) * inverse : given - sum;
    });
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
