// The sparse operations that find each element of their m×n output, p[0], on its own.
//
// The operands are in the order of the opcode, and `flags` is one of `SparseElements`. k is the rows of the
// sparse matrix, or for a block product the order of the blocks.
#include "block_product.cuh"
#include "sparse.h"

// What is left of a row of a CSR matrix.
struct Row {
    const unsigned* columns;
    unsigned at, end;

    INLINE Row(const unsigned* pattern, unsigned rows, unsigned row)
        : columns(pattern + rows + 1), at(pattern[row]), end(pattern[row + 1]) {}

    // Drops the entries before `column`, in steps that grow and then shrink. Returns whether the
    // next is in that column.
    INLINE bool seek(unsigned column) {
        unsigned step = 1;
        for (; step <= end - at && columns[at + step - 1] < column; step *= 2) at += step;
        while (step /= 2) {
            if (step <= end - at && columns[at + step - 1] < column) at += step;
        }
        return at < end && columns[at] == column;
    }
};

INLINE T element(const Item& item, unsigned i, unsigned j) {
    Row row(static_cast<const unsigned*>(item.p[1]), item.k, i);
    return row.seek(j) ? Input(item, 2)(row.at, 0) : zero();
}

INLINE T block_element(const Item& item, unsigned k, unsigned i) {
    const unsigned order = item.m, j = i / order * order + k;
    const T value = i < item.k ? element(item, i, j) : zero();
    const bool padding = i == j && (i >= item.k || (order == 1 && is_zero(value)));
    return item.flags == SparseElements::PaddedBlocks && padding ? make(1, 0) : value;
}

INLINE T product_entry(const Item& item, unsigned entry) {
    const unsigned* const plan = static_cast<const unsigned*>(item.p[1]);
    const unsigned left_rows = item.constants[0][0], right_rows = item.constants[0][1];
    const unsigned* const left_pattern = plan + 2ull * item.m;
    const unsigned* const right_pattern = left_pattern + left_rows + 1 + left_pattern[left_rows];
    Row left(left_pattern, left_rows, plan[entry]), right(right_pattern, right_rows, plan[item.m + entry]);
    const Input a(item, 2), b(item, 3);
    T sum = zero(), piece = zero();
    for (unsigned terms = 0; left.at < left.end;) {
        if (right.seek(left.columns[left.at])) {
            piece += a(left.at++, 0) * b(right.at++, 0);
            if (++terms % PIECE_TERMS == 0) sum += piece, piece = zero();
        } else if (right.at < right.end) {
            left.seek(right.columns[right.at]);
        } else {
            break;
        }
    }
    return sum + piece;
}

INLINE T result(const Item& item, unsigned i, unsigned j) {
    switch (item.flags) {
        case SparseElements::Gather: {
            const unsigned index = static_cast<const unsigned*>(item.p[2])[i];
            return index == ~0u ? zero() : Input(item, 1)(index, 0);
        }
        case SparseElements::Dense: return element(item, i, j);
        case SparseElements::BlockProduct: return block_product(item, i);
        case SparseElements::Multiply: return product_entry(item, i);
        default: return block_element(item, i, j);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS) run(LAUNCH) {
    const Item& item = block_item(launch);
    const long long count = (long long)item.m * item.n;
    for (long long k = blockIdx.y * THREADS + threadIdx.x; k < count; k += gridDim.y * THREADS) {
        const long long j = item.n == 1 ? 0 : k / item.m, i = k - j * item.m;
        static_cast<T*>(item.p[0])[i + j * item.ld[0]] = result(item, i, j);
    }
}
