// Interprets a formula for each element of a matrix, or of all items of a batch.
//
// p[0] is the output, which has no gaps: k items of m×n. p[1] is a record in mapped host memory: a `RecordHead`, and
// then its inputs, constants and instructions. The blocks of a grid column share an item.
#include "elementary.cuh"
#include "formula.h"
#include "formula_input.cuh"

// The elements that a thread takes at a time, so that they share the cost of decoding an instruction.
constexpr int DEPTH = sizeof(T) == 16 ? 2 : 4;
// The slots that lie in shared memory. The others lie in local memory.
constexpr int FAST_SLOTS = 4;

#define EACH UNROLL for (int d = 0; d < DEPTH; ++d)

using Index = unsigned long long;

__device__ __noinline__ T read(const RecordInput& input, Index element, unsigned m, unsigned n) {
    return input_element(input, element, m, n);
}

__device__ __noinline__ T any_function(unsigned function, T x, T y, T z, bool is_real) {
    return elementary(function, x, y, z, is_real);
}

extern "C" __global__ void __launch_bounds__(THREADS) run(LAUNCH) {
    __shared__ uint4 record[RECORD_BYTES / sizeof(uint4)];
    __shared__ T fast[FAST_SLOTS][DEPTH][THREADS], single[MOST_INPUTS];
    const Item& item = block_item(launch);
    const unsigned m = item.m, n = item.n;
    const Index len = Index(m) * n * item.k;
    if (Index(blockIdx.y) * DEPTH * THREADS >= len) return;
    for (unsigned k = threadIdx.x; k < item.ld[1]; k += THREADS) record[k] = static_cast<const uint4*>(item.p[1])[k];
    __syncthreads();
    const RecordHead& head = *reinterpret_cast<const RecordHead*>(record);
    const RecordInput* const inputs = reinterpret_cast<const RecordInput*>(&head + 1);
    const double2* const constants = reinterpret_cast<const double2*>(inputs + head.inputs);
    const Instruction* const instructions = reinterpret_cast<const Instruction*>(constants + head.constants);
    if (threadIdx.x < head.inputs && inputs[threadIdx.x].form == InputForm::Single) {
        single[threadIdx.x] = read(inputs[threadIdx.x], 0, 1, 1);
    }
    __syncthreads();

    T slow[MOST_SLOTS - FAST_SLOTS][DEPTH];
    for (Index first = Index(blockIdx.y) * DEPTH * THREADS + threadIdx.x; first < len; first += Index(gridDim.y) * DEPTH * THREADS) {
        // A thread that is past the end repeats the last element.
        const auto element = [&](int d) { return min(first + d * THREADS, len - 1); };
        T value[DEPTH];
        unsigned latest = ~0u;
        const auto fetch = [&](unsigned operand, T (&to)[DEPTH]) {
            const unsigned index = operand >> 2, place = operand % 4;
            if (operand == latest) {
                EACH to[d] = value[d];
            } else if (place == Place::Constant) {
                EACH to[d] = make(constants[index].x, constants[index].y);
            } else if (place == Place::Slot) {
                if (index < FAST_SLOTS) EACH to[d] = fast[index][d][threadIdx.x]; else EACH to[d] = slow[index - FAST_SLOTS][d];
            } else if (inputs[index].form == InputForm::Flat) {
                EACH to[d] = reinterpret_cast<const T*>(inputs[index].first)[element(d)];
            } else if (inputs[index].form == InputForm::Single) {
                EACH to[d] = single[index];
            } else {
                EACH to[d] = read(inputs[index], element(d), m, n);
            }
        };
        for (unsigned k = 0; k < head.instructions; ++k) {
            const Instruction& instruction = instructions[k];
            const unsigned function = instruction.function, slot = instruction.slot;
            const bool is_real = !IS_COMPLEX || instruction.is_real;
            T x[DEPTH], y[DEPTH] = {}, z[DEPTH] = {};
            fetch(instruction.operands[0], x);
            if (function >= Elementary::Add) fetch(instruction.operands[1], y);
            if (function == Elementary::Select) fetch(instruction.operands[2], z);
            switch (function) {
#define CHEAP(name) case Elementary::name: EACH value[d] = elementary(Elementary::name, x[d], y[d], z[d], is_real); break;
                CHEAP(Neg) CHEAP(Add) CHEAP(Sub) CHEAP(Mul) CHEAP(Min) CHEAP(Max) CHEAP(Less) CHEAP(LessOrEqual) CHEAP(Select)
#if !IS_COMPLEX
                CHEAP(Abs) CHEAP(Div) CHEAP(Sqrt)
#endif
                default: EACH value[d] = any_function(function, x[d], y[d], z[d], is_real);
            }
            if (first == 0 && head.chooses) item.report->ignored = real(x[0]) > 0 ? 3 : 2;
            if (k + 1 == head.instructions) break;
            if (slot < FAST_SLOTS) EACH fast[slot][d][threadIdx.x] = value[d]; else EACH slow[slot - FAST_SLOTS][d] = value[d];
            latest = slot << 2 | Place::Slot;
        }
        EACH if (const Index e = first + d * THREADS; e < len) {
            if (IS_COMPLEX && item.flags) static_cast<Real*>(item.p[0])[e] = real(value[d]); else static_cast<T*>(item.p[0])[e] = value[d];
        }
        if (len == 1) *reinterpret_cast<T*>(item.report->value) = value[0];
    }
}
