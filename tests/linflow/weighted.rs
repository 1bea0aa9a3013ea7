//! Least squares by QR, where some rows are far heavier than others.

use fastrand::Rng;
use futures::future::try_join_all;
use linflow::{BatchQr, DeviceMatrix, ErrorKind, HostMatrix, Qr, Result, Scalar};

use crate::common::*;
use crate::qr::*;

for_every_scalar!(
    a_heavy_row_is_a_constraint,
    heavy_rows_leave_the_light_ones_their_digits,
    heavy_columns_of_a_wide_matrix_do_too,
    each_item_of_a_batch_has_weights_of_its_own,
    dependent_columns_are_refused_whatever_the_weights,
    the_factors_are_those_of_the_matrix_itself,
);

/// A shape for each of a GPU's [`METHODS`], tall enough for a random matrix to be well conditioned.
const SHAPES: [(usize, usize); 5] = [(9, 3), (26, 9), (80, 30), (400, 30), (2200, 30)];

/// Powers of two: one at which a plain QR has no digits left, and one whose square is out of range.
fn weights<T: Scalar>() -> [f64; 2] {
    [1.0 / epsilon::<T>(), extreme::<T>().log2().round().exp2()]
}

/// A problem whose solution is `x`, once that is divided by the `scales` of the columns.
struct Problem<T: Scalar> {
    name: String,
    a: HostMatrix<T>,
    b: HostMatrix<T>,
    x: Vec<C64>,
    scales: Vec<f64>,
}

const PATTERNS: [&str; 10] = [
    "first",
    "last",
    "several",
    "with zeros",
    "with light elements",
    "nearly parallel",
    "at many levels",
    "dependent",
    "dependent and at odds",
    "with scaled columns",
];

fn problem<T: Scalar>((m, n): (usize, usize), pattern: &str, weight: f64) -> Problem<T> {
    let mut rng = Rng::with_seed((m + pattern.len()) as u64);
    let mut integer = |most: i8| {
        let [re, im] = [(); 2].map(|()| f64::from(rng.i8(1..=most) * [-1, 1][rng.usize(..2)]));
        wide(T::from_re_im(re, im))
    };
    let x = Vec::from_iter((0..n).map(|_| integer(3)));
    let mut rows = Vec::from_iter((0..m).map(|_| Vec::from_iter((0..n).map(|_| integer(9)))));
    let rank = n.div_ceil(2);
    let heavy = match pattern {
        "first" | "last" => 1,
        "dependent" | "dependent and at odds" => m - 2 * n,
        _ => rank,
    };
    for i in 0..heavy {
        let mix = Vec::from_iter((0..rank).map(|_| integer(2)));
        let entry = |j: usize| {
            let is_small = j != n - 1 - i % n && (i + j) % 3 != 2;
            match pattern {
                "with zeros" | "with scaled columns" if is_small => C64::ZERO,
                "with light elements" if is_small => rows[i][j] / weight,
                "nearly parallel" if j < n - rank => rows[0][j],
                _ if i + 1 == heavy && i >= rank => rows[0][j],
                _ if i >= rank => (0..rank).map(|k| mix[k] * rows[k][j]).sum(),
                _ => rows[i][j],
            }
        };
        rows[i] = (0..n).map(entry).collect();
    }
    // A light row contradicts a heavy one, which must win.
    rows[m - 1] = rows[0].clone();
    let mut b = Vec::from_iter(
        rows.iter()
            .map(|row| row.iter().zip(&x).map(|(a, x)| a * x).sum::<C64>()),
    );
    b[m - 1] += 5.0;
    if pattern == "dependent and at odds" {
        (b[0], b[heavy - 1]) = (b[0] + 4.0, b[heavy - 1] - 4.0);
    }
    let weigh = |i: usize| match pattern {
        _ if i >= heavy => 1.0,
        "at many levels" => weight.powf(1.0 - i as f64 / heavy as f64),
        _ => weight,
    };
    let mut order = Vec::from_iter(0..m);
    match pattern {
        "first" => {}
        "last" => order.reverse(),
        _ => rng.shuffle(&mut order),
    }
    let step: f64 = if pattern == "with scaled columns" {
        4096.0
    } else {
        1.0
    };
    let scales = Vec::from_iter((0..n).map(|j| step.powi(j as i32 % 3 - 1)));
    let entry = |z: C64, i: usize| T::from_re_im(z.re * weigh(order[i]), z.im * weigh(order[i]));
    Problem {
        name: format!("{m}×{n}, {pattern}, {weight:.0e}"),
        a: from_fn(m, n, |i, j| entry(rows[order[i]][j] * scales[j], i)),
        b: from_fn(m, 1, |i, _| entry(b[order[i]], i)),
        x,
        scales,
    }
}

fn problems<T: Scalar>(shape: (usize, usize)) -> Vec<Problem<T>> {
    let both = |pattern| weights::<T>().map(|weight| problem(shape, pattern, weight));
    PATTERNS.into_iter().flat_map(both).collect()
}

impl<T: Scalar> Problem<T> {
    fn bound(&self) -> f64 {
        8.0 * tolerance::<T>(self.x.len()) * length(&self.x)
    }

    #[track_caller]
    fn assert_solved_by(&self, x: &[T], case: impl std::fmt::Display) {
        let x = Vec::from_iter(
            x.iter()
                .zip(&self.scales)
                .map(|(&x, scale)| wide(x) * scale),
        );
        assert_near(&x, &self.x, self.bound(), &format!("{case}, {}", self.name));
    }
}

async fn a_heavy_row_is_a_constraint<T: Scalar>() -> Result<()> {
    let single = epsilon::<T>() > 1e-10;
    let weights = if single {
        [2e6, 1e9, 1e30]
    } else {
        [1e15, 1e30, 1e300]
    };
    for (device, w) in devices().iter().flat_map(|d| weights.map(|w| (d, w))) {
        let mut rows = [[w, w, 3.0 * w], [1.0, 0.0, 2.0], [0.0, 1.0, 3.0]];
        for _ in 0..3 {
            let both = upload(device, &from_rows::<T, 3>(&rows));
            let x = Qr::compute(both.block(0, 0, 3, 2)).solve(both.col(2));
            let case = format!("{device}, {rows:?}");
            assert_close(&x.to_host().await?, &from_rows(&[[1.0], [2.0]]), &case);
            rows.rotate_left(1);
        }
    }
    Ok(())
}

async fn heavy_rows_leave_the_light_ones_their_digits<T: Scalar>() -> Result<()> {
    for shape in SHAPES {
        let problems = problems::<T>(shape);
        for device in devices() {
            let solve = |Problem { a, b, .. }: &Problem<T>| {
                (Qr::compute(upload(device, a)).solve(upload(device, b))).to_host()
            };
            let solutions = try_join_all(problems.iter().map(solve)).await?;
            for (problem, x) in problems.iter().zip(solutions) {
                problem.assert_solved_by(x.as_slice(), device);
            }
        }
    }
    Ok(())
}

/// The shortest y with Aᴴ·y = c has bᴴ·y = xᴴ·c, where x fits A·x = b best.
async fn heavy_columns_of_a_wide_matrix_do_too<T: Scalar>() -> Result<()> {
    for (device, shape) in devices()
        .iter()
        .flat_map(|d| SHAPES.map(|shape| (d, shape)))
    {
        for problem in problems::<T>(shape).into_iter().step_by(3) {
            let Problem {
                a,
                b,
                x,
                scales,
                name,
            } = &problem;
            let c = random::<T>(shape.1, 1, &mut Rng::with_seed(1));
            let scaled = from_fn(shape.1, 1, |j, _| c[(j, 0)] * real(scales[j]));
            let y = Qr::compute(upload(device, &adjoint(a))).solve(upload(device, &scaled));
            let (y, c) = (
                times(&y.to_host().await?, &[C64::ONE]),
                times(&c, &[C64::ONE]),
            );
            let (case, bound) = (format!("{device}, {name}"), problem.bound() * length(&c));
            let found = times(&adjoint(a), &y);
            let found =
                Vec::from_iter(found.iter().zip(scales).map(|(found, scale)| found / scale));
            assert_near(&found, &c, bound, &case);
            let expected = x.iter().zip(&c).map(|(x, c)| x.conj() * c).sum();
            assert_near(&times(&adjoint(b), &y), &[expected], bound, &case);
        }
    }
    Ok(())
}

async fn each_item_of_a_batch_has_weights_of_its_own<T: Scalar>() -> Result<()> {
    for (m, n) in SHAPES {
        let mut problems = problems::<T>((m, n));
        problems.truncate(if m < 100 { 20 } else { 4 });
        let even = random::<T>(m, n, &mut Rng::with_seed(2));
        let [mut a, mut b] = [
            Vec::from([even.clone()]),
            Vec::from([from_fn(m, 1, |i, _| even[(i, 0)])]),
        ];
        a.extend(problems.iter().map(|problem| problem.a.clone()));
        b.extend(problems.iter().map(|problem| problem.b.clone()));
        for device in devices() {
            let qr = BatchQr::compute(upload_batch(device, &a, (m, n)));
            let x = qr.solve(upload_batch(device, &b, (m, 1))).to_host().await?;
            let (q, r) = (qr.q().to_host().await?, qr.r().to_host().await?);
            assert!(
                (wide(x.get(0)?[0]) - 1.0).norm() < tolerance::<T>(m),
                "{device}"
            );
            for (problem, k) in problems.iter().zip(1..) {
                problem.assert_solved_by(x.get(k)?, device);
            }
            for (k, a) in a.iter().enumerate() {
                assert_qr(
                    a,
                    &item(&q, k)?,
                    &item(&r, k)?,
                    &format!("{device}, {m}×{n}, item {k}"),
                );
            }
        }
    }
    Ok(())
}

async fn dependent_columns_are_refused_whatever_the_weights<T: Scalar>() -> Result<()> {
    for (device, (m, n)) in devices()
        .iter()
        .flat_map(|d| SHAPES.map(|shape| (d, shape)))
    {
        for (problem, turn) in problems::<T>((m, n)).into_iter().step_by(3).zip(0..) {
            let Problem { a, b, name, .. } = &problem;
            let last = |i| match turn % 3 {
                0 => a[(i, 0)] * real(0.3),
                1 => a[(i, 0)] * real(0.7) - a[(i, 1)] * real(0.9),
                _ => T::ZERO,
            };
            let a =
                DeviceMatrix::from_fn(
                    device,
                    m,
                    n,
                    |i, j| if j == n - 1 { last(i) } else { a[(i, j)] },
                );
            let tall = Qr::compute(&a).solve(upload(device, b));
            let wide = Qr::compute(a.adjoint()).solve(DeviceMatrix::zeros(device, n, 1));
            let involved = &[n - 1, 0, 1][..[2, 3, 1][turn % 3]];
            for found in [failure(tall.await), failure(wide.await)] {
                let is_named = |&index: &usize| found == Some(ErrorKind::RankDeficient { index });
                assert!(involved.iter().any(is_named), "{device}, {name}: {found:?}");
            }
        }
    }
    Ok(())
}

async fn the_factors_are_those_of_the_matrix_itself<T: Scalar>() -> Result<()> {
    for (device, (m, n)) in devices()
        .iter()
        .flat_map(|d| SHAPES.map(|shape| (d, shape)))
    {
        let even = random::<T>(m, n, &mut Rng::with_seed(3));
        // The columns grow, so that each is pivoted, and some are dependent.
        let entry = |i: usize, j: usize, step: usize| {
            even[(i, j / step)]
                * real(4.0_f64.powi((j % 5) as i32) * if i % 4 == 1 { 1e3 } else { 1.0 })
        };
        let mut cases = Vec::from([1, 2].map(|step| from_fn(m, n, |i, j| entry(i, j, step))));
        cases.push(problem((m, n), "with light elements", weights::<T>()[1]).a);
        cases.extend([adjoint(&cases[0]), from_fn(n, n, |i, j| entry(i, j, 1))]);
        for (a, layout) in cases.iter().zip(1..) {
            check(a, laid_out(device, a, layout), "weighted").await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_large_square_matrix_with_scaled_rows_and_columns_is_not_refused() -> Result<()> {
    const N: usize = 260;
    let mut rng = Rng::with_seed(4);
    let even = positive_definite::<f32>(N, &mut rng);
    let [rows, cols] = [(); 2].map(|()| [(); N].map(|()| 2.0_f32.powi(rng.i32(-20..20))));
    // One rounding of each term of L·U moves x by up to ε/2 · ‖|A⁻¹|·|L|·|U|‖, with the scales taken off. That
    // norm is about 27, but scaled columns draw the pivots off the diagonal, and make it about 60,000.
    let cases = [([1.0; N], 1e-5), (cols, 4e-3)];
    for (device, (cols, bound)) in devices().iter().flat_map(|d| cases.map(|case| (d, case))) {
        let a = DeviceMatrix::from_fn(device, N, N, |i, j| rows[i] * even[(i, j)] * cols[j]);
        let sum = |i: usize| (0..N).map(|j| f64::from(even[(i, j)])).sum::<f64>() as f32;
        let b = DeviceMatrix::from_fn(device, N, 1, |i, _| rows[i] * sum(i));
        let x = Qr::compute(a).solve(b).to_host().await?;
        let x = Vec::from_iter(
            x.as_slice()
                .iter()
                .zip(cols)
                .map(|(&x, scale)| wide(x * scale)),
        );
        assert_within(&x, &[C64::ONE; N], bound, &device.to_string());
    }
    Ok(())
}
