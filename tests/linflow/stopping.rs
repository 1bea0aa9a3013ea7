//! The iterative solvers' stopping rule: scales, rounding, signs and the best x.

use std::sync::Arc;

use fastrand::Rng;
use linflow::{
    Device, DeviceMatrix, ErrorKind, HostMatrix, HostSparse, Iterative, Method, Preconditioner, Qr,
    Result, Scalar, Solution, SparseMatrix, StopReason,
};

use crate::common::*;
use crate::iterative::{both_paths, outcome, residual, tridiagonal};
use crate::singular::is_single;

for_every_scalar!(
    penalties_at_the_ends_of_a_chain_hide_nothing,
    penalties_on_a_grid_hide_nothing,
    penalties_that_tie_two_unknowns_hide_nothing,
    heavy_equations_hide_nothing,
    least_squares_take_columns_of_any_scale,
    least_squares_see_past_heavy_rows_or_fail,
    heavy_rows_that_repeat_or_disagree_hide_nothing,
    square_systems_take_any_scale,
    the_best_x_of_a_singular_system_is_sound,
    conjugate_gradients_that_are_cut_short_still_gain,
    conjugate_gradients_take_either_sign,
);

pub const GMRES: Method = Method::Gmres { restart: 30 };
const SQUARE_METHODS: [Method; 3] = [Method::Cg, Method::BiCgStab, GMRES];

pub type Entries = Vec<(usize, usize, f64)>;

/// The error in x that the default tolerance leaves in a well-conditioned system.
pub fn accuracy<T: Scalar>() -> f64 {
    if is_single::<T>() { 1e-3 } else { 1e-6 }
}

/// A number of magnitude one. Equations times its conjugate and unknowns times it stay self-adjoint.
fn phase<T: Scalar>(i: usize) -> T {
    match T::from_re_im(0.0, 1.0) == T::ZERO {
        true => T::ONE,
        false => T::from_re_im((i as f64).cos(), (i as f64).sin()),
    }
}

/// A real system, turned by phases if the type is complex.
pub struct System<T: Scalar> {
    pub a: HostSparse<T>,
    pub b: HostMatrix<T>,
}

impl<T: Scalar> System<T> {
    pub fn new(cols: usize, entries: &Entries, b: &[f64]) -> Self {
        let turn = |i, j| {
            if i == j {
                T::ONE
            } else {
                phase::<T>(i) * conj(phase(j))
            }
        };
        let turned = entries
            .iter()
            .map(|&(i, j, value)| (i, j, real::<T>(value) * turn(i, j)));
        Self {
            a: HostSparse::from_triplets(b.len(), cols, &Vec::from_iter(turned)).unwrap(),
            b: Self::column(b),
        }
    }

    fn column(x: &[f64]) -> HostMatrix<T> {
        from_fn(x.len(), 1, |i, _| real::<T>(x[i]) * phase(i))
    }

    /// A solver for each preconditioner and each kind of operator, with its name.
    pub fn solvers(&self, device: &Device, method: Method) -> Vec<(String, Iterative<T>)> {
        let (a, n) = (
            SparseMatrix::from_host(device, self.a.clone()),
            self.a.shape().1,
        );
        let mut kinds = vec![Preconditioner::None, Preconditioner::Jacobi];
        // Blocks that mix scales would be singular to rounding for the normal equations.
        if method != Method::Lsqr {
            let diagonal = self.a.triplets().filter(|(i, j, _)| i == j);
            let inverse = diagonal.map(|(i, _, d)| (i, i, real(1.0 / wide(d).re)));
            let inverse = SparseMatrix::from_triplets(device, n, n, &Vec::from_iter(inverse));
            kinds.extend([
                Preconditioner::BlockJacobi { order: 2 },
                Preconditioner::custom(inverse),
            ]);
        }
        let name = |kind: &str| format!("{device}, {method:?}, {kind}");
        let sparse = |kind| {
            (
                name(&format!("{kind:?}")),
                Iterative::compute(method, &a, kind),
            )
        };
        let mut solvers = Vec::from_iter(kinds.into_iter().map(sparse));
        let (none, own) = (|| Preconditioner::None, Arc::new(a.clone()));
        solvers.push((
            name("dense"),
            Iterative::from_operator(device, method, a.to_dense(), none()),
        ));
        solvers.push((
            name("operator"),
            Iterative::from_operator(device, method, own, none()),
        ));
        Vec::from_iter(
            solvers
                .into_iter()
                .map(|(name, solver)| (name, solver.into_inner())),
        )
    }
}

/// The greatest error in an element, in the `units` of each.
pub async fn error<T: Scalar>(
    found: &Solution<T>,
    x: &[f64],
    units: impl Fn(usize) -> f64,
) -> Result<f64> {
    let (found, x) = (found.x.to_host().await?, System::<T>::column(x));
    let gap = |i| (wide(found[(i, 0)]) - wide(x[(i, 0)])).norm() / units(i);
    Ok((0..x.nrows()).map(gap).max_by(f64::total_cmp).unwrap())
}

/// The Laplacian of a grid with zeros around it.
fn laplacian(side: usize) -> Entries {
    let mut entries = Vec::from_iter((0..side * side).map(|i| (i, i, 4.0)));
    for i in 0..side * side {
        let neighbours = [(i % side > 0).then(|| i - 1), i.checked_sub(side)];
        entries.extend(
            neighbours
                .into_iter()
                .flatten()
                .flat_map(|j| [(i, j, -1.0), (j, i, -1.0)]),
        );
    }
    entries
}

pub fn times(entries: &Entries, x: &[f64], rows: usize) -> Vec<f64> {
    let mut b = vec![0.0; rows];
    entries
        .iter()
        .for_each(|&(i, j, value)| b[i] += value * x[j]);
    b
}

/// Each method must find `x` by each route, from each of these guesses in turn.
async fn assert_found<T: Scalar>(
    system: &System<T>,
    methods: &[Method],
    (x, guesses): (&[f64], &[Option<Vec<f64>>]),
    case: &str,
) -> Result<()> {
    for device in devices() {
        let b = upload(device, &system.b);
        let solvers = methods
            .iter()
            .flat_map(|&method| system.solvers(device, method));
        for ((name, solver), turn) in solvers.zip((0..guesses.len()).cycle()) {
            let solving = match &guesses[turn] {
                None => solver.solve(&b),
                Some(guess) => solver.solve_from(&b, upload(device, &System::column(guess))),
            };
            let case = format!("{name}, {case}, guess {turn}");
            let found = solving
                .await
                .unwrap_or_else(|error| panic!("{case}: {error}"));
            let error = error(&found, x, |_| 1.0).await?;
            assert!(error <= accuracy::<T>(), "{case}: {error:e}, {found:?}");
        }
    }
    Ok(())
}

async fn penalties_at_the_ends_of_a_chain_hide_nothing<T: Scalar>() -> Result<()> {
    for penalty in [1e10, 1e30] {
        let diagonal = (0..11).map(|i| (i, i, if i % 10 == 0 { penalty } else { 2.0 }));
        let sides = (1..11).flat_map(|i| [(i, i - 1, -1.0), (i - 1, i, -1.0)]);
        let mut b = [0.0; 11];
        b[0] = penalty;
        let system = System::<T>::new(11, &diagonal.chain(sides).collect(), &b);
        let x = Vec::from_iter((0..11).map(|i| 1.0 - f64::from(i) / 10.0));
        let methods = [Method::Cg, Method::BiCgStab, GMRES, Method::Lsqr];
        assert_found(&system, &methods, (&x, &[None]), &format!("{penalty:e}")).await?;
    }
    Ok(())
}

async fn penalties_that_tie_two_unknowns_hide_nothing<T: Scalar>() -> Result<()> {
    let tie = if is_single::<T>() { 1e6 } else { 1e10 };
    // The last leaves next to nothing of the chain in its rows.
    let extreme = 1.0 / epsilon::<T>();
    for (ends, tie, lever) in [
        (tie, tie, 1.0),
        (1e30, tie, 1.0),
        (tie, tie, -1.0),
        (extreme, extreme, 1.0),
    ] {
        let diagonal = (0..11).map(|i| (i, i, if i % 10 == 0 { ends } else { 2.0 }));
        let sides = (1..11).flat_map(|i| [(i, i - 1, -1.0), (i - 1, i, -1.0)]);
        let across = -lever * tie;
        let ties = [(4, 4, tie), (5, 5, tie), (4, 5, across), (5, 4, across)];
        let mut b = [0.0; 11];
        b[0] = ends;
        let system = System::<T>::new(11, &diagonal.chain(sides).chain(ties).collect(), &b);
        // Two straight lines, from 1 to x₄ and from x₅ = lever·x₄ to 0, with the least energy.
        let x4 = 0.25 / (0.25 + (1.0 - lever) * (1.0 - lever) + 0.2);
        let exact = |i: usize| match i {
            0..=4 => 1.0 + (x4 - 1.0) * i as f64 / 4.0,
            _ => lever * x4 * (10 - i) as f64 / 5.0,
        };
        for device in devices() {
            let b = upload(device, &system.b).await?;
            let methods = [Method::Cg, Method::BiCgStab, GMRES, Method::Lsqr];
            for (name, solver) in methods.iter().flat_map(|&m| system.solvers(device, m)) {
                let case = format!("{name}, {ends:e}, {lever}");
                let may_fail = is_single::<T>() || tie == extreme || name.contains("Gmres");
                let x = match solver.solve(&b).await {
                    Ok(solution) => solution.x.to_host().await?,
                    // Single precision keeps only a digit of the chain beside the tie, and GMRES may stall.
                    Err(error) if may_fail && error.solution::<T>().is_some() => continue,
                    Err(error)
                        if tie == extreme && matches!(error.kind(), ErrorKind::Singular { .. }) =>
                    {
                        continue;
                    }
                    Err(error) => panic!("{case}: {error}"),
                };
                for i in 0..11 {
                    let error = (wide(x[(i, 0)] * conj(phase::<T>(i))) - exact(i)).norm();
                    let limit = if is_single::<T>() { 0.2 } else { 5e-3 };
                    assert!(error < limit, "{case}, x[{i}]: {error:e}");
                }
            }
        }
    }
    Ok(())
}

async fn penalties_on_a_grid_hide_nothing<T: Scalar>() -> Result<()> {
    const SIDE: usize = 7;
    const N: usize = SIDE * SIDE;
    let on_edge: fn(usize) -> bool =
        |i| (i / SIDE).is_multiple_of(SIDE - 1) || (i % SIDE).is_multiple_of(SIDE - 1);
    let mut rng = Rng::with_seed(1);
    for (is_fixed, penalty, value, scale) in [
        (on_edge, 1e30, 1.0, 1.0),
        (on_edge, 1e12, 0.0, 1.0),
        (|i| i == 3, 1e16, 1.0, -1e-9),
        (|i| i != 20 && i != 21, 1e9, 1.0, 1e6),
    ] {
        let unknown = |i| (0.5 + rng.f64()) * if is_fixed(i) { value } else { 1.0 };
        let (x, mut entries) = (Vec::from_iter((0..N).map(unknown)), laplacian(SIDE));
        let fixed = (0..N).filter(|&i| is_fixed(i));
        entries.extend(fixed.map(|i| (i, i, penalty * (1.0 + rng.f64()))));
        entries.iter_mut().for_each(|entry| entry.2 *= scale);
        let system = System::<T>::new(N, &entries, &times(&entries, &x, N));
        let boundary = (0..N)
            .map(|i| if is_fixed(i) { x[i] } else { 0.0 })
            .collect();
        let wild = (0..N).map(|_| 20.0 * rng.f64() - 10.0).collect();
        let guesses = [None, Some(boundary), Some(wild), None, Some(x.clone())];
        let methods = [Method::Cg, Method::BiCgStab, GMRES, Method::Lsqr];
        assert_found(&system, &methods, (&x, &guesses), &format!("{penalty:e}")).await?;
    }
    Ok(())
}

#[tokio::test]
async fn gmres_spreads_boundary_values_from_unit_rows_into_stiff_ones() -> Result<()> {
    const SIDE: usize = 12;
    const N: usize = SIDE * SIDE;
    let is_fixed = |i: usize| !(SIDE..N - SIDE).contains(&i) || (i % SIDE).is_multiple_of(SIDE - 1);
    let inner = laplacian(SIDE)
        .into_iter()
        .filter(|entry| !is_fixed(entry.0));
    let unit = (0..N).filter(|&i| is_fixed(i)).map(|i| (i, i, 1.0));
    let entries = inner.map(|(i, j, k)| (i, j, 1e8 * k)).chain(unit).collect();
    // A linear function is harmonic, so b is zero in the stiff rows.
    let x = Vec::from_iter((0..N).map(|i| (1 + i % SIDE + 2 * (i / SIDE)) as f64));
    let system = System::<f64>::new(N, &entries, &times(&entries, &x, N));
    assert_found(&system, &[GMRES], (&x, &[None]), "unit rows").await
}

/// Whole rows of an unsymmetric matrix are in other units.
async fn heavy_equations_hide_nothing<T: Scalar>() -> Result<()> {
    let x = Vec::from_iter((0..25).map(|i| 1.0 + f64::from(i * i % 7) / 7.0));
    for weight in [1e7, 1e-12] {
        let mut entries = laplacian(5);
        for (i, j, value) in &mut entries {
            *value *= if j > i { 0.5 } else { 1.0 } * if *i % 6 == 0 { weight } else { 1.0 };
        }
        let system = System::<T>::new(25, &entries, &times(&entries, &x, 25));
        let methods = [Method::BiCgStab, GMRES, Method::Lsqr];
        assert_found(&system, &methods, (&x, &[None]), &format!("{weight:e}")).await?;
    }
    Ok(())
}

async fn least_squares_take_columns_of_any_scale<T: Scalar>() -> Result<()> {
    let huge = if is_single::<T>() { 1e13 } else { 1e160 };
    let scales = [
        (1.0, 1e3),
        (1.0, 1e6),
        (1.0, 1e9),
        (1.0, huge),
        (1.0 / huge, 1.0),
        (huge, 1e-9),
        (1.0 / huge, 1e-9),
    ];
    // Two lines that fit, and one that misses each point by one.
    let lines: [(&[f64], &[f64], [f64; 2]); 3] = [
        (&[1.0, 2.0, 3.0], &[11.0, 12.0, 13.0], [10.0, 1.0]),
        (&[0.0, 1.0, 2.0, 3.0], &[5.0, 7.0, 9.0, 11.0], [5.0, 2.0]),
        (&[0.0, 1.0, 2.0, 3.0], &[6.0, 6.0, 8.0, 12.0], [5.0, 2.0]),
    ];
    for ((whole, ratio), (u, b, line)) in scales
        .into_iter()
        .flat_map(|scale| lines.map(|line| (scale, line)))
    {
        let units = [1.0 / whole, 1.0 / (whole * ratio)];
        let row = |(i, u): (usize, &f64)| [(i, 0, whole), (i, 1, whole * ratio * u)];
        let system = System::<T>::new(2, &u.iter().enumerate().flat_map(row).collect(), b);
        for device in devices() {
            let a = SparseMatrix::from_host(device, system.a.clone());
            let mut solvers = system.solvers(device, Method::Lsqr);
            let identity = Preconditioner::custom(SparseMatrix::identity(device, 2));
            let own = (whole == 1.0 && ratio <= 1e3).then_some(identity);
            for kind in own
                .into_iter()
                .chain([Preconditioner::BlockJacobi { order: 2 }])
            {
                let name = format!("{device}, {kind:?}");
                solvers.push((
                    name,
                    Iterative::compute(Method::Lsqr, &a, kind).into_inner(),
                ));
            }
            for (name, lsqr) in solvers {
                let case = format!("{name}, {whole:e}, {ratio:e}, {b:?}");
                let found = lsqr.solve(upload(device, &system.b)).await;
                let found = found.unwrap_or_else(|error| panic!("{case}: {error}"));
                let x = [line[0] * units[0], line[1] * units[1]];
                let error = error(&found, &x, |i| units[i]).await?;
                assert!(error <= accuracy::<T>(), "{case}: {error:e}, {found:?}");
            }
        }
    }
    Ok(())
}

async fn least_squares_see_past_heavy_rows_or_fail<T: Scalar>() -> Result<()> {
    let within_reach = if is_single::<T>() { 1e4 } else { 1e10 };
    for weight in [1e3, 1e4, 1e5, 2e6, 1e9, 1e10, 1e13, 1e15, 1e30] {
        let entries = vec![(0, 0, weight), (0, 1, weight), (1, 0, 1.0), (2, 1, 1.0)];
        // The first cannot be met, and the second can.
        for (b, is_exact) in [
            ([3.0 * weight, 2.0, 3.0], false),
            ([3.0 * weight, 1.0, 2.0], true),
        ] {
            let system = System::<T>::new(2, &entries, &b);
            for device in devices() {
                for (name, lsqr) in system.solvers(device, Method::Lsqr) {
                    let case = format!("{name}, {b:?}");
                    match lsqr.solve(upload(device, &system.b)).await {
                        Ok(found) => {
                            let error = error(&found, &[1.0, 2.0], |_| 1.0).await?;
                            assert!(error <= 0.02, "{case}: {error:e}, {found:?}");
                        }
                        Err(error) => {
                            assert!(weight > within_reach && !is_exact, "{case}: {error}")
                        }
                    }
                }
            }
        }
    }
    Ok(())
}

/// Points on a line, from the gaps between them and from heavy measurements of the first.
async fn heavy_rows_that_repeat_or_disagree_hide_nothing<T: Scalar>() -> Result<()> {
    let (within_reach, weights) = match is_single::<T>() {
        true => (1e4, [1e2, 1e4, 1e6, 1e12]),
        false => (1e10, [1e4, 1e10, 1e13, 1e20]),
    };
    let x = Vec::from_iter((0..8).map(|i| 3.0 + f64::from(i * i) / 16.0));
    for weight in weights {
        for (count, miss) in [(2, 1.0), (20, 1.0), (20, 0.0)] {
            let gaps = (0..7).flat_map(|i| [(i, i, -1.0), (i, i + 1, 1.0)]);
            let entries = Vec::from_iter(gaps.chain((0..count).map(|k| (7 + k, 0, weight))));
            let mut b = times(&entries, &x, 7 + count);
            (0..count).for_each(|k| b[7 + k] += weight * [miss, -miss][k % 2]);
            let system = System::<T>::new(8, &entries, &b);
            for device in devices() {
                for (name, lsqr) in system.solvers(device, Method::Lsqr) {
                    let case = format!("{name}, {count} rows of {weight:e} that miss by {miss}");
                    match lsqr.solve(upload(device, &system.b)).await {
                        Ok(found) => {
                            let error = error(&found, &x, |i| x[i]).await?;
                            let most = if is_single::<T>() { 0.05 } else { 1e-3 };
                            assert!(error <= most, "{case}: {error:e}, {found:?}");
                        }
                        Err(error) => {
                            assert!(weight > within_reach && miss > 0.0, "{case}: {error}")
                        }
                    }
                }
            }
        }
    }
    Ok(())
}

async fn square_systems_take_any_scale<T: Scalar>() -> Result<()> {
    let x = Vec::from_iter((0..9).map(|i| f64::from(i % 4)));
    let large = if is_single::<T>() { 1e25 } else { 1e200 };
    for scale in [large, 1.0 / large] {
        let entries = Vec::from_iter(laplacian(3).iter().map(|&(i, j, v)| (i, j, v * scale)));
        let system = System::<T>::new(9, &entries, &times(&entries, &x, 9));
        assert_found(
            &system,
            &SQUARE_METHODS,
            (&x, &[None]),
            &format!("{scale:e}"),
        )
        .await?;
    }
    Ok(())
}

/// The residual meets the tolerance at once, but no x fits the light rows.
#[tokio::test]
async fn noise_of_one_size_in_heavy_and_light_rows_has_a_least_squares_solution() -> Result<()> {
    for seed in 0..8 {
        let (mut rng, mut entries, mut b) = (Rng::with_seed(seed), Entries::new(), Vec::new());
        for i in 0..16 {
            let (weight, first) = if i < 8 { (1e9, 0) } else { (1.0, 2) };
            let row = [(); 2].map(|()| weight * (rng.f64() - 0.5));
            entries.extend([(i, first, row[0]), (i, first + 1, row[1])]);
            b.push(1.3 * row[0] + 1.7 * row[1] + 1e-3 * (rng.f64() - 0.5));
        }
        let system = System::<f64>::new(4, &entries, &b);
        for device in devices() {
            let (a, b) = (
                SparseMatrix::from_host(device, system.a.clone()),
                upload(device, &system.b),
            );
            let x = Qr::compute(a.to_dense()).solve(&b).to_host().await?;
            for (name, lsqr) in system.solvers(device, Method::Lsqr) {
                let error = error(&lsqr.solve(&b).await?, x.as_slice(), |_| 1.0).await?;
                assert!(error <= 1e-6, "{name}, seed {seed}: {error:e}");
            }
        }
    }
    Ok(())
}

/// The residual is less than the gradient that rounding leaves, and the same for several x.
#[tokio::test]
async fn a_close_fit_in_single_precision_ends_at_the_limit_of_rounding() -> Result<()> {
    for seed in 0..40 {
        let (mut rng, mut entries, mut b) = (Rng::with_seed(seed), Entries::new(), Vec::new());
        for i in 0..24 {
            let (weight, first) = if i < 12 { (5e4, 0) } else { (1.0, 3) };
            let row = [(); 3].map(|()| weight * (rng.f64() - 0.5));
            entries.extend((0..3).map(|j| (i, first + j, row[j])));
            b.push(row.iter().sum::<f64>() + 2e-4 * weight * (rng.f64() - 0.5));
        }
        let system = System::<f32>::new(6, &entries, &b);
        for device in devices() {
            for (name, lsqr) in system.solvers(device, Method::Lsqr) {
                let found = lsqr.solve(upload(device, &system.b)).await?;
                let error = error(&found, &[1.0; 6], |_| 1.0).await?;
                assert!(error <= 1e-3, "{name}, seed {seed}: {error:e}");
            }
        }
    }
    Ok(())
}

/// Rows that fade to nothing, and columns in many units, are ordinary in least squares.
#[tokio::test]
async fn uneven_least_squares_agree_with_qr() -> Result<()> {
    let (mut rng, m, n) = (Rng::with_seed(2), 90, 12);
    let fading: fn(usize) -> f64 = |i| (-(i as f64 / 15.0).powi(2)).exp();
    for (row, span, tolerance) in [
        (fading, 1.0, 1e-8),
        (|_| 1.0, 1e18, 1e-8),
        (fading, 1e3, 1e-6),
    ] {
        let units = Vec::from_iter((0..n).map(|_| f64::powf(span, rng.f64())));
        let places = Vec::from_iter((0..3 * m).map(|k| {
            (
                k / 3,
                if k % 3 == 0 {
                    k / 3 % n
                } else {
                    rng.usize(..n)
                },
            )
        }));
        let entry = |(i, j): (usize, usize)| (i, j, row(i) * units[j] * (rng.f64() + 0.5));
        let entries = places.into_iter().map(entry).collect();
        let system = System::<f64>::new(n, &entries, &Vec::from_iter((0..m).map(|_| rng.f64())));
        for device in devices() {
            let (a, b) = (
                SparseMatrix::from_host(device, system.a.clone()),
                upload(device, &system.b),
            );
            let x = Qr::compute(a.to_dense()).solve(&b).to_host().await?;
            for (name, lsqr) in system.solvers(device, Method::Lsqr) {
                let found = lsqr.with_tolerance(tolerance).solve(&b).await?;
                let error = error(&found, x.as_slice(), |j| 1.0 / units[j]).await?;
                assert!(
                    found.stop == StopReason::LeastSquares && error <= 1e3 * tolerance,
                    "{name}, {span:e}: {error:e}"
                );
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn with_no_tolerance_lsqr_tells_nearly_parallel_columns_apart() -> Result<()> {
    let (gap, bend) = (2.0_f64.powi(-32), [1.0, -1.0, -1.0, 1.0]);
    let entries = (0..4)
        .flat_map(|i| [(i, 0, 1.0), (i, 1, 1.0 + gap * bend[i])])
        .collect();
    // Ones, the bend, and a little that neither has.
    let system = System::<f64>::new(2, &entries, &[2.001, 0.001, -0.001, 1.999]);
    for device in devices() {
        for (name, lsqr) in system.solvers(device, Method::Lsqr) {
            let found = lsqr.solve(upload(device, &system.b)).await?;
            assert!(found.residual < 1e-3, "{name}: {found:?}");
        }
    }
    Ok(())
}

/// The generator of a birth-death chain, whose columns sum to zero.
fn birth_death(n: usize, up: f64, down: f64) -> Entries {
    let link = |i| {
        [
            (i, i - 1, up),
            (i - 1, i - 1, -up),
            (i - 1, i, down),
            (i, i, -down),
        ]
    };
    (1..n).flat_map(link).collect()
}

async fn the_best_x_of_a_singular_system_is_sound<T: Scalar>() -> Result<()> {
    let springs = |p: f64, q: f64| {
        vec![
            (0, 0, p),
            (0, 1, -p),
            (1, 0, -p),
            (1, 1, p + q),
            (1, 2, -q),
            (2, 1, -q),
            (2, 2, q),
        ]
    };
    for (n, entries, methods) in [
        (20, birth_death(20, 0.3, 0.7), &SQUARE_METHODS[1..]),
        (20, birth_death(20, 0.3, 0.3), &SQUARE_METHODS[..]),
        (3, springs(0.4, 0.1), &SQUARE_METHODS[..]),
        (3, springs(0.7, 0.6), &SQUARE_METHODS[..]),
    ] {
        let system = System::<T>::new(
            n,
            &entries,
            &Vec::from_iter((0..n).map(|i| (1 + i % 3) as f64)),
        );
        let guess = System::<T>::column(&Vec::from_iter((0..n).map(|i| (i % 2) as f64)));
        for device in devices() {
            let (b, guess) = (upload(device, &system.b), upload(device, &guess));
            let starts = [1.0, residual(&system.a, &guess, &system.b).await?];
            let solvers = methods
                .iter()
                .flat_map(|&method| system.solvers(device, method));
            for ((name, solver), turn) in solvers.zip([0, 0, 1, 1, 0].into_iter().cycle()) {
                let solver = solver.with_max_iterations(150);
                let solving = if turn == 0 {
                    solver.solve(&b)
                } else {
                    solver.solve_from(&b, &guess)
                };
                let result = solving.await;
                assert!(result.is_err(), "{name}, n = {n}: {result:?}");
                let best = outcome(result);
                let truth = residual(&system.a, &best.x, &system.b).await?;
                assert!(
                    truth <= starts[turn] * (1.0 + 1e-5)
                        && (best.residual / truth - 1.0).abs() < 0.02,
                    "{name}, n = {n}: {truth}, {best:?}"
                );
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn gmres_ends_near_the_least_residual_of_a_singular_system() -> Result<()> {
    let b = Vec::from_iter((0..20).map(|i| f64::from(1 + i % 3)));
    let system = System::<f64>::new(20, &birth_death(20, 0.3, 0.7), &b);
    // No x changes the sum of the residual.
    let least = b.iter().sum::<f64>() / (20.0 * b.iter().map(|b| b * b).sum::<f64>()).sqrt();
    for device in devices() {
        let a = SparseMatrix::from_host(device, system.a.clone());
        let gmres = Iterative::compute(GMRES, a, Preconditioner::None);
        let best = outcome(gmres.solve(upload(device, &system.b)).await);
        assert!(
            (best.residual - least).abs() < 1e-6 && best.x.max_abs().await? < 1e6,
            "{best:?}"
        );
    }
    Ok(())
}

/// Here the residual of the iterates stays above one for many iterations.
async fn conjugate_gradients_that_are_cut_short_still_gain<T: Scalar>() -> Result<()> {
    let (a, b) = (tridiagonal::<T>(200, 2.0), from_fn(200, 1, |_, _| T::ONE));
    for device in devices() {
        for cg in both_paths(&SparseMatrix::from_host(device, a.clone())) {
            let (cg, on_b) = (cg.with_max_iterations(10), upload(device, &b));
            let first = outcome(cg.solve(&on_b).await);
            let second = outcome(cg.solve_from(&on_b, &first.x).await);
            let residuals = [
                residual(&a, &first.x, &b).await?,
                residual(&a, &second.x, &b).await?,
            ];
            assert!(
                residuals[1] < residuals[0] && residuals[0] < 1.0,
                "{device}: {residuals:?}"
            );
            assert_eq!(
                (first.stop, first.iterations),
                (StopReason::IterationLimit, 10)
            );
        }
    }
    Ok(())
}

async fn conjugate_gradients_take_either_sign<T: Scalar>() -> Result<()> {
    let entries = vec![(0, 0, -2.0), (0, 1, 1.0), (1, 0, 1.0), (1, 1, -2.0)];
    let system = System::<T>::new(2, &entries, &[1.0, 1.0]);
    assert_found(&system, &[Method::Cg], (&[-1.0, -1.0], &[None]), "order 2").await?;

    for device in devices() {
        let [positive, negative] = [1.0, -1.0].map(|sign| {
            let entries = laplacian(6)
                .into_iter()
                .map(|(i, j, value)| (i, j, sign * value));
            System::<T>::new(36, &entries.collect(), &[1.0; 36])
        });
        let b = upload(device, &positive.b);
        let pairs = (positive.solvers(device, Method::Cg).into_iter())
            .zip(negative.solvers(device, Method::Cg));
        for ((name, positive), (_, negative)) in pairs {
            let (positive, negative) = (positive.solve(&b).await?, negative.solve(&b).await?);
            let gap = wide((&positive.x + &negative.x).max_abs().await?).re;
            assert!(
                gap < accuracy::<T>() && positive.iterations == negative.iterations,
                "{name}: {gap:e}"
            );
        }
        // The first direction finds it negative, and the second positive.
        let indefinite = System::<T>::new(2, &vec![(0, 0, -3.0), (1, 1, 1.0)], &[1.0, 1.0]);
        for cg in both_paths(&SparseMatrix::from_host(device, indefinite.a.clone())) {
            let result = cg.solve(upload(device, &indefinite.b)).await;
            assert_eq!(failure(result), Some(ErrorKind::Breakdown));
        }
    }
    Ok(())
}

#[tokio::test]
async fn with_no_tolerance_a_solve_ends_at_the_limit_of_rounding() -> Result<()> {
    for (side, methods) in [(64, &SQUARE_METHODS[..]), (128, &SQUARE_METHODS[..1])] {
        let system = System::<f32>::new(side * side, &laplacian(side), &vec![1.0; side * side]);
        for device in devices() {
            let (a, b) = (
                SparseMatrix::from_host(device, system.a.clone()),
                upload(device, &system.b),
            );
            let jacobi =
                |&method| Iterative::compute(method, &a, Preconditioner::Jacobi).into_inner();
            for solver in methods.iter().map(jacobi).chain(both_paths(&a)) {
                let found = solver.solve(&b).await?;
                let truth = residual(&system.a, &found.x, &system.b).await?;
                assert!(
                    found.stop == StopReason::RoundingLimit && truth < 3e-4,
                    "{solver:?}: {truth:e}, {found:?}"
                );
            }
            let strict = jacobi(&Method::Cg).with_tolerance(1e-5).solve(&b).await;
            assert_eq!(outcome(strict).stop, StopReason::Stagnated);
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_large_residual_or_a_slight_inconsistency_is_no_limit_of_rounding() -> Result<()> {
    let slightly_off = Vec::from_iter((0..30).map(|i| f64::from(i % 5) - 2.0 + 3e-3));
    let singular = System::<f32>::new(30, &birth_death(30, 0.3, 0.3), &slightly_off);
    for device in devices() {
        for (name, solver) in SQUARE_METHODS
            .into_iter()
            .flat_map(|method| singular.solvers(device, method))
        {
            let result = solver
                .with_max_iterations(300)
                .solve(upload(device, &singular.b))
                .await;
            assert!(result.is_err(), "{name}: {result:?}");
        }
        // Rounding x alone leaves a residual of a twentieth.
        let a = SparseMatrix::from_host(device, tridiagonal::<f32>(3000, 2.0));
        let cg = Iterative::compute(Method::Cg, a, Preconditioner::None);
        let result = cg.solve(DeviceMatrix::filled(device, 3000, 1, 0.7)).await;
        assert_eq!(failure(result), Some(ErrorKind::NoConvergence));
    }
    Ok(())
}
