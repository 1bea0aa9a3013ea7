// What a factorisation on a register tile shares with the solve that follows it, if it is FUSED.
#pragma once
#include "tile.cuh"
#if FUSED
#include "solve.cuh"
#endif

// Shared memory that the factorisation has, except during the solve. It is the solve's if there is one,
// since with any more the blocks of a multiprocessor would leave it less cache.
template <class Notes>
INLINE Notes& borrow() {
#if FUSED
    static_assert(sizeof(Notes) <= sizeof(triangle), "the notes fit");
    return reinterpret_cast<Notes&>(triangle);
#else
    __shared__ Notes notes;
    return notes;
#endif
}
