// Uses a QR factor with m rows and k reflectors: forms n columns of Q, or solves for n columns.
//
// To form Q, p[0] is the output, p[1] the factor and p[2] its notes. If those have pivots, p[3] is the
// unpivoted factor and p[4] its notes. To solve, p[0] is the output, p[1] the right-hand sides, of any
// form, p[2] the factor and p[3] its notes; the first constant is the tolerance of the rank. A solve for
// no columns only checks the rank, of a factor of any size unless STAGED.
//
// The team's memory holds at least one column of m elements and, if STAGED, the factor and tau.
// Each squad takes a column from start to end. The blocks of a grid column share an item.
#include "householder.cuh"

enum Task { FORM_Q = 0, SOLVE = 1, SOLVE_ADJOINT = 2 };

// Fails the item at the first column of R whose diagonal element is lost in that column's norm.
INLINE void check_rank(const Item& item, Matrix r) {
    __shared__ int first_bad[TEAMS];
    int& first = first_bad[team_index()];
    if (team_rank() == 0) first = item.k;
    sync_team();
    const Squads squads(item.k > 512 ? 1 : item.k, item.k);
    const Real tolerance = item.constants[0][0];
    squads.each(0, item.k, [&](int c, int lane) {
        // In units of the diagonal element, a square can only overflow if the column is deficient.
        const T diagonal = r[c][c];
        const Power power(-exponent_of(larger_part(diagonal)));
        Real sum = 0;
        for (int i = lane; i <= c; i += squads.width()) sum += square(power(r[c][i]));
        const bool independent = square(power(diagonal)) > tolerance * tolerance * squads.sum(sum);
        if (lane == 0 && !independent) atomicMin(&first, c);
    });
    sync_team();
    if (team_rank() == 0 && first < item.k) fail(item, RANK_DEFICIENT, first);
}

// Solves with the k×k triangle R or its adjoint, in place.
INLINE void substitute(Squads squads, int lane, Matrix r, bool adjoint, T* y, int k) {
    for (int step = 0; step < k; ++step) {
        const int j = adjoint ? step : k - 1 - step;
        const T x = quotient(y[j], adjoint ? conj(r[j][j]) : r[j][j]);
        sync_squad();
        if (lane == 0) y[j] = x;
        if (adjoint)
            for (int i = j + 1 + lane; i < k; i += squads.width()) y[i] -= conj(r[i][j]) * x;
        else
            for (int i = lane; i < j; i += squads.width()) y[i] -= r[j][i] * x;
        sync_squad();
    }
}

// Multiplies the first k elements of y by the Q of a k×k factor.
INLINE void reflect_all(Squads squads, int lane, Matrix qr, const T* tau, T* y, int k) {
    ROLLED for (int j = k - 1; j >= 0; --j) reflect(squads, lane, qr[j], make(1, 0), tau[j], y, j, k);
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT) run(LAUNCH) {
    Item item;
    if (!team_item(launch, item)) return;
    const int m = item.m, n = item.n, k = item.k;
    const unsigned task = item.flags;
    Matrix qr = task == FORM_Q ? matrix(item, 1) : matrix(item, 2);
    void* const notes = task == FORM_Q ? item.p[2] : item.p[3];
    const T* tau = static_cast<const T*>(notes);
    const Pivots pivots(notes, k);
    const bool pivoted = pivots.exist();
    T* const memory = team_memory();
    const int used = STAGED ? (m + 1) * k : 0;
    if (STAGED) {
        const Squads squads(k, m);
        const Matrix copy{memory + k, m};
        squads.each(0, k, [&](int c, int lane) {
            for (int i = lane; i < m; i += squads.width()) copy[c][i] = qr[c][i];
        });
        for (int j = team_rank(); j < k; j += TEAM) memory[j] = tau[j];
        qr = copy, tau = memory;
        sync_team();
    }
    if (task != FORM_Q && blockIdx.y == 0) {
        if (!pivoted)
            check_rank(item, qr);
        else if (team_rank() == 0 && pivots.dependent() != ~0u)
            fail(item, RANK_DEFICIENT, pivots.dependent());
    }
    if (n == 0) return;

    const int room = min(n, (CAPACITY - used) / m), rows = task == SOLVE ? k : m;
    const Squads squads(room, m);
    const int share = min(room, squads.count());
    const Input b(item, 1);
    const T one = make(1, 0);
    for (long long first = blockIdx.y * share; first < n; first += gridDim.y * share) {
        squads.each(0, min(n - int(first), share), [&](int place, int lane) {
            const int c = first + place;
            T* const y = memory + used + place * m;
            for (int i = lane; i < m; i += squads.width())
                y[i] = task == FORM_Q ? (i == c ? one : zero()) : task == SOLVE || i < k ? b(i, c) : zero();
            sync_squad();
            const auto permute = [&](bool as_rows, bool undo) {
                if (lane == 0) apply_swaps(as_rows ? pivots.rows() : pivots.columns(), k, undo, y, 1);
                sync_squad();
            };
            if (pivoted && task != FORM_Q) permute(task == SOLVE, false);
            if (pivoted && task == FORM_Q) reflect_all(squads, lane, matrix(item, 3), static_cast<T*>(item.p[4]), y, k);
            if (task == SOLVE)
                for (int j = 0; j < k; ++j) reflect(squads, lane, qr[j], one, conj(tau[j]), y, j, m);
            if (task != FORM_Q) substitute(squads, lane, qr, task == SOLVE_ADJOINT, y, k);
            // A column of the identity is not changed by the reflectors after its own.
            const int end = task == SOLVE ? 0 : task == FORM_Q && !pivoted ? min(first + share, (long long)k) : k;
            for (int j = end - 1; j >= 0; --j) reflect(squads, lane, qr[j], one, tau[j], y, j, m);
            if (pivoted) permute(task != SOLVE, true);
            for (int i = lane; i < rows; i += squads.width()) {
                matrix(item, 0)[c][i] = y[i];
                if (item.download) item.download[i + (long long)c * rows] = y[i];
            }
        });
    }
}
