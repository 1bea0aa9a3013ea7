// A SIZE x SIZE matrix in the registers of a block of DOWN x ACROSS threads.
//
// Rows and columns are dealt out in turn, so all threads stay busy as an elimination shrinks the
// matrix. The DOWN threads that hold a column are neighbours in one warp.
#pragma once
#include "solvers.cuh"

constexpr int ROWS = SIZE / DOWN;
constexpr int COLUMNS = SIZE / ACROSS;
static_assert(WARP % DOWN == 0 && THREADS % WARP == 0, "whole columns in whole warps");
static_assert(SIZE % DOWN == 0 && SIZE % ACROSS == 0, "equal shares");

// A thread's `tile[a][b]` is the element at `row(a)`, `column(b)`.
using Tile = T[ROWS][COLUMNS];

INLINE int row(int a) { return threadIdx.x % DOWN + DOWN * a; }
INLINE int column(int b) { return threadIdx.x / DOWN + ACROSS * b; }
