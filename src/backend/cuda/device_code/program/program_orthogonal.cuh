// Gives the routines for QR and the SVD their items in a generated kernel, and adds eigenproblems.
//
// Their item group is the kernel's, and their memory is its scratch.
#pragma once
#include "program.cuh"

#include "householder.cuh"

namespace program {

// An item that is being given its operands.
struct Step {
    Item item = {};
    Report report;

    INLINE Step(int m, int n, int k, unsigned flags, double constant) {
        item.m = m, item.n = n, item.k = k, item.flags = flags, item.constants[0][0] = constant;
        item.report = &report, report.code = 0;
    }

    template <class V>
    INLINE void add(int k, V view) { item.p[k] = view.first, item.ld[k] = V::LD, item.forms |= V::FORM << 2 * k; }

    INLINE void add(int k, int* integers) { item.p[k] = integers; }
};

}  // namespace program
