// The kernel of a script. The generated source, which includes this last, defines these functions:
//
//     Place advance(unsigned from, const Word* table, double* log);
//     void sweep(Team& team, const Word* words, Wide* partials);
//
// `advance` runs the scalar steps from one place until a run of sweeps or a pause. It writes no log if that is null.
// The table begins with the offset of each such run. There, each sweep has its kind, its number of words, and then the
// words that its kind takes. The kind zero ends the run.
#pragma once

extern "C" __global__ void SHAPE __launch_bounds__(THREADS, 1) run(const __grid_constant__ ScriptLaunch launch) {
    extern __shared__ Word table[];
    __shared__ Place place;
    double* const state = launch.state;
    const bool begins = launch.expected == BEGIN, is_first = BlockGroup::rank() == 0;
    if (!begins && state[0] != launch.expected) return;
    for (unsigned k = threadIdx.x; k < launch.words; k += THREADS) table[k] = launch.table[k];
    Wide* const saved = reinterpret_cast<Wide*>(state + STATE_HEAD);
    for (unsigned k = threadIdx.x; k < REGISTERS; k += THREADS) registers[k] = begins ? Wide{} : saved[k];
    unsigned from = begins ? 0 : state[1];
    Team team(static_cast<Pair*>(launch.slots));
    // No block writes the state before all have read it.
    team.barrier();
    for (;; from = place.next) {
        __syncthreads();
        if (threadIdx.x == 0) place = advance(from, table, is_first ? reinterpret_cast<double*>(saved + REGISTERS) : nullptr);
        __syncthreads();
        if (place.code != BEGIN) break;
        _Pragma("unroll 1") for (const Word* words = table + table[place.run]; words[0]; words += words[1]) {
            sweep(team, words, static_cast<Wide*>(launch.partials));
        }
    }
    if (!is_first) return;
    for (unsigned k = threadIdx.x; k < REGISTERS; k += THREADS) saved[k] = registers[k];
    if (threadIdx.x == 0) state[0] = place.code, state[1] = place.next;
}
