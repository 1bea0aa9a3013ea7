// Element i of `Sparse::BlockProduct`, for an item whose k is the order of the blocks.
#pragma once
#include "common.cuh"

INLINE T block_product(const Item& item, unsigned i) {
    const Input x(item, 1), blocks(item, 2);
    const int first = i / item.k * item.k, count = min(item.k, item.m - first);
    T sum = zero();
    for (int k = 0; k < count; ++k) sum += blocks(k, i) * x(first + k, 0);
    return sum;
}
