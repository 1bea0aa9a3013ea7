// Reads a formula's inputs.
#pragma once
#include "common.cuh"
#include "formula_record.h"

// What an input has for an element of the output, whose items are m×n.
template <class Index>
INLINE T input_element(const RecordInput& input, Index element, unsigned m, unsigned n) {
    const Index column = element / m, item = column / n;
    const size_t offset = size_t(element - column * m) * input.down + size_t(column - item * n) * input.across;
    const char* const first = input.first + size_t(item) * input.stride;
    if (input.real_bytes == 4) return make(reinterpret_cast<const float*>(first)[offset], 0);
    if (input.real_bytes == 8) return make(reinterpret_cast<const double*>(first)[offset], 0);
    const T x = reinterpret_cast<const T*>(first)[offset];
    return input.conjugated ? conj(x) : x;
}
