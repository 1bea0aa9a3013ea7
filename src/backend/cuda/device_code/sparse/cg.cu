// One slice of preconditioned conjugate gradients, on an m×m matrix with k entries.
//
// The operands are in the order of the opcode. n is the order of the preconditioner's blocks, or
// zero. `download` is no download's target, but the address of the solve's state. `flags` is a `CgStart`,
// with LAST. If ROWS is zero, no attempt is made to keep the system on the chip. WEIGHTED is the second
// constant: a loop that could go either way would have too few registers.
#include "cg_streamed.cuh"
#if ROWS > 0
#include "cg_resident.cuh"
#endif

// The largest exponent whose power of two and its inverse are normal numbers.
constexpr int MAX_EXPONENT = IS_DOUBLE ? 1022 : 126;

// The norm of a vector whose elements this thread can see. If the squares overflow or vanish, a
// second pass scales them.
INLINE double norm(const System& system, BlockGroup& group, const T* vector, bool is_weighted) {
    _Pragma("unroll 1") for (double factor = 1;;) {
        double sum = 0;
        FOR_OWN_ELEMENTS(i, system) sum += square((is_weighted ? system.weighed(i, vector[i]) : vector[i]) * Real(factor));
        sum = group.sum(sum);
        if (!IS_DOUBLE || factor != 1 || (sum > 0x1p-900 && isfinite(sum))) return sqrt(sum) / factor;
        factor = sum < 1 ? 0x1p600 : 0x1p-600;
    }
}

// Puts b - A·x in r, and gives its norm.
INLINE double true_residual(const System& system, BlockGroup& group) {
    multiply_streamed(system, true);
    group.barrier();
    return norm(system, group, system.vector(R), WEIGHTED);
}

// Sets up x, r, p and the `progress` of a new solve.
INLINE void begin(const System& system, BlockGroup& group, bool has_guess) {
    const double norm_b = norm(system, group, system.b(), WEIGHTED);
    const double norm_r = has_guess ? true_residual(system, group) : norm_b;
    const bool is_sound = isfinite(norm_b) && isfinite(norm_r);
    const int exponent = is_sound && norm_r > 0 ? max(-MAX_EXPONENT, min(ilogb(norm_r), MAX_EXPONENT)) : 0;
    const double factor = ldexp(1.0, -exponent);
    const T* const r = has_guess ? system.vector(R) : system.b();
    FOR_OWN_ELEMENTS(i, system) {
        system.vector(R)[i] = r[i] * Real(factor);
        system.vector(P)[i] = zero();
        if (!has_guess || norm_b == 0) system.vector(X)[i] = zero();
    }

    const double goal = fmax(system.item.constants[0][0] * (norm_b * factor), EPSILON * (norm_r * factor));
    const CgState::Kind state = norm_b == 0 ? CgState::Reached : is_sound ? CgState::Running : CgState::Breakdown;
    const double infinity = __longlong_as_double(0x7ffll << 52), nan = __longlong_as_double(0xfffll << 51);
    if (threadIdx.x == FOLLOWERS)
        progress = {goal * goal, infinity, 0, norm_b, 1 / factor, state == CgState::Breakdown ? nan : 0, state};
    group.barrier();
}

extern "C" __global__ void SHAPE __launch_bounds__(THREADS, 1) run(LAUNCH) {
    const System system{ON_GRID ? launch.first : block_item(launch)};
    const unsigned start = system.item.flags % LAST;
    Progress* const saved = reinterpret_cast<Progress*>(system.state());
    BlockGroup group(reinterpret_cast<Pair*>(system.state() + PROGRESS_BYTES));
    const unsigned most = system.item.constants[0][1];
    if (start != CgStart::Resume) begin(system, group, start == CgStart::Guess);
    if (threadIdx.x == FOLLOWERS) {
        if (start == CgStart::Resume) progress = *saved;
        progress.left = most;
    }
    __syncthreads();

    const bool runs = progress.state == CgState::Running;
    double residual = progress.residual, growth = 0;
    if (runs) {
#if ROWS > 0
        if (!iterate_resident(system, group))
#endif
            iterate_streamed(system, group);
        if (progress.state == CgState::Running && !(system.item.flags & LAST)) {
            residual = sqrt(progress.rr) * (progress.unit / progress.norm_b);
        } else {
            group.barrier();
            residual = true_residual(system, group) / progress.norm_b;
            growth = norm(system, group, system.vector(X), false) / progress.norm_b;
        }
    }

    if (first_element() != 0) return;
    Progress end = progress;
    end.residual = residual;
    if (end.state == CgState::Running && system.item.flags & LAST) end.state = CgState::OutOfIterations;
    // Without a barrier since, other blocks may still be reading it.
    if (runs || start != CgStart::Resume) *saved = end;
    system.item.report->value[0] = __double_as_longlong(residual);
    system.item.report->value[1] =
        (unsigned long long)__double2hiint(growth) << 32 | end.state << CG_STATE_SHIFT | (most - end.left);
}
