// The kernel of one formula. The generated source, which includes this last, defines the types `Index` and `Output`,
// the numbers INPUTS and CONSTANTS, and these functions:
//
//     void load(const RecordInput* inputs, Index element, unsigned m, unsigned n, T* values);
//     T evaluate(const T* inputs, const T* constants);
#pragma once

struct Parameters {
    FormulaOutput output;
    RecordInput inputs[INPUTS];
    double constants[CONSTANTS][2];
};

extern "C" __global__ void __launch_bounds__(FORMULA_THREADS) run(const __grid_constant__ Parameters parameters) {
    const FormulaOutput& output = parameters.output;
    const Index first = Index(blockIdx.x) * (FORMULA_DEPTH * FORMULA_THREADS) + threadIdx.x, len = output.len;
    T constants[CONSTANTS];
    UNROLL for (int k = 0; k < CONSTANTS; ++k) constants[k] = make(parameters.constants[k][0], parameters.constants[k][1]);
    // Several loads are in flight before the first is needed, as far as the registers allow.
    constexpr int AT_ONCE = INPUTS * sizeof(T) <= 32 ? FORMULA_DEPTH : 1;
    _Pragma("unroll 1") for (int begun = 0; begun < int(FORMULA_DEPTH); begun += AT_ONCE) {
        T inputs[AT_ONCE][INPUTS];
        const auto element = [&](int d) { return first + Index(begun + d) * FORMULA_THREADS; };
        UNROLL for (int d = 0; d < AT_ONCE; ++d) load(parameters.inputs, min(element(d), len - 1), output.m, output.n, inputs[d]);
        UNROLL for (int d = 0; d < AT_ONCE; ++d) {
            const T value = evaluate(inputs[d], constants);
            if (element(d) >= len) continue;
            if constexpr (sizeof(Output) < sizeof(T)) static_cast<Real*>(output.first)[element(d)] = real(value);
            else static_cast<T*>(output.first)[element(d)] = value;
        }
    }
}
