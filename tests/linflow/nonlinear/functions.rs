//! The functions of device scalars give what Rust's own give: alone, for each element, and in a program.

use fastrand::Rng;
use futures::future::try_join_all;
use linflow::{
    Arg, Batch, Complex, DeviceMatrix, DeviceScalar, ErrorKind, HostMatrix, Program, Result, Scalar,
};

use crate::common::*;

type Case<T, N> = (
    &'static str,
    fn(&DeviceScalar<T>, &DeviceScalar<T>) -> DeviceScalar<T>,
    fn(N, N) -> N,
);

macro_rules! cases {
    ($($unary:ident)*; $($name:literal |$x:pat_param, $y:pat_param| $ours:expr, $theirs:expr;)*) => {
        vec![
            $((stringify!($unary), |x, _| x.$unary(), |x, _| x.$unary()),)*
            $(($name, |$x, $y| $ours, |$x, $y| $theirs),)*
        ]
    };
}

fn real_cases<T: Scalar<Real = T>>() -> Vec<Case<T, f64>> {
    cases! {
        abs signum sqrt cbrt exp exp2 exp_m1 ln log2 log10 ln_1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh
        floor ceil round trunc recip fract to_degrees to_radians;
        "rem" |x, y| x % y, x % y;
        "rem_euclid" |x, y| x.rem_euclid(y), x.rem_euclid(y);
        "log" |x, y| x.log(y), x.log(y);
        "powf" |x, y| x.powf(y), x.powf(y);
        "powi" |x, _| x.powi(-5) + x.powi(0), x.powi(-5) + 1.0;
        "atan2" |x, y| x.atan2(y), x.atan2(y);
        "hypot" |x, y| x.hypot(y), x.hypot(y);
        "min" |x, y| x.min(y), x.min(y);
        "max" |x, _| x.max(T::ONE), x.max(1.0);
        "copysign" |x, y| x.copysign(y), x.copysign(y);
        "clamp" |x, _| x.clamp(T::ZERO, T::ONE), x.clamp(0.0, 1.0);
        "and" |x, y| (x.lt(y) & x.ge(T::ZERO)).to_scalar(), f64::from(x < y && x >= 0.0);
        "or" |x, y| (x.gt(y) | x.is_nan()).to_scalar(), f64::from(x > y || x.is_nan());
        "xor" |x, y| (x.le(y) ^ !y.is_finite()).to_scalar(), f64::from((x <= y) ^ !y.is_finite());
        "ne" |x, y| x.ne(y).select(x, y * y), if x != y { x } else { y * y };
    }
}

fn complex_cases<T: Scalar>() -> Vec<Case<T, Complex<f64>>> {
    cases! {
        sqrt exp exp2 ln log2 log10 sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh;
        "powf" |x, y| x.powf(y), x.powc(y);
        "abs" |x, y| x.abs().sqrt().cast::<T>() * y, x.norm().sqrt() * y;
        "select" |x, y| x.abs().lt(y.abs()).select(x.conjugate(), y), if x.norm() < y.norm() { x.conj() } else { y };
    }
}

async fn check<T: Scalar, N: Copy>(
    cases: Vec<Case<T, N>>,
    [x, y]: [HostMatrix<T>; 2],
    widen: fn(T) -> N,
    back: fn(N) -> C64,
) -> Result<()> {
    for device in devices() {
        let (len, [a, b]) = (x.shape().0, [&x, &y].map(|x| upload(device, x)));
        let all = |[a, b]: [DeviceMatrix<T>; 2]| {
            let columns = cases
                .iter()
                .map(|case| a.cwise_zip([&b], |x, [y]| case.1(&x, &y)));
            DeviceMatrix::hstack(device, columns)
        };
        let program = Program::compile(device, [Arg::<T>::matrix(len, 1); 2], all).await?;
        assert_ne!(
            program.executor(),
            linflow::Executor::Replay,
            "{}",
            program.reason()
        );
        let mapped = all([a.clone(), b.clone()]).to_host().await?;
        let fused = program.call_host([&x, &y]).await?;
        for (j, (name, ours, theirs)) in cases.iter().enumerate() {
            let alone =
                try_join_all((0..len).map(|i| ours(&a.element(i, 0), &b.element(i, 0)))).await?;
            for i in 0..len {
                let expected = back(theirs(widen(x[(i, 0)]), widen(y[(i, 0)])));
                for found in [alone[i], mapped[(i, j)], fused[(i, j)]].map(wide) {
                    let is_near =
                        (found - expected).norm() <= 32.0 * epsilon::<T>() * expected.norm();
                    let agrees =
                        is_near || found == expected || (found.is_nan() && expected.is_nan());
                    assert!(
                        agrees,
                        "{device}: {name} of {} and {} is {found}, not {expected}",
                        x[(i, 0)],
                        y[(i, 0)]
                    );
                }
            }
        }
    }
    Ok(())
}

async fn check_real<T: Scalar<Real = T>>() -> Result<()> {
    let pairs = [
        [0.3, 0.7],
        [-0.6, 2.0],
        [2.5, -1.5],
        [0.0, 0.0],
        [1.25, 1.25],
        [f64::NAN, 1.5],
        [1.5, f64::INFINITY],
    ];
    let columns = [0, 1].map(|j| from_fn(pairs.len(), 1, |i, _| real::<T>(pairs[i][j])));
    check(real_cases(), columns, |x| x.re_im().0, C64::from).await
}

#[tokio::test]
async fn real_functions_are_those_of_f64() -> Result<()> {
    check_real::<f32>().await?;
    check_real::<f64>().await
}

#[tokio::test]
async fn complex_functions_are_those_of_num_complex() -> Result<()> {
    fn columns<T: Scalar>() -> [HostMatrix<T>; 2] {
        [1, 2].map(|seed| random(6, 1, &mut Rng::with_seed(seed)))
    }
    check(complex_cases::<Complex<f32>>(), columns(), wide, |z| z).await?;
    check(complex_cases::<Complex<f64>>(), columns(), wide, |z| z).await
}

for_every_scalar!(a_map_takes_any_layout_and_repeats_rows_and_columns);

async fn a_map_takes_any_layout_and_repeats_rows_and_columns<T: Scalar>() -> Result<()> {
    let mut rng = Rng::with_seed(3);
    for device in devices() {
        for (layout, (m, n)) in [
            (1, 1),
            (3, 5),
            (130, 9),
            (1, 700),
            (600, 1),
            (0, 4),
            (37, 41),
        ]
        .into_iter()
        .enumerate()
        {
            let [a, row, col] = [(m, n), (1, n), (m, 1)].map(|(m, n)| random::<T>(m, n, &mut rng));
            let [on_a, on_row, on_col] = [&a, &row, &col].map(|x| laid_out(device, x, layout));
            let factor = DeviceScalar::new(device, real::<T>(3.0));
            let found = on_col.cwise_zip([on_a, on_row], |col, [a, row]| {
                (a - row) * &factor + col * real::<T>(0.5)
            });
            let expected = from_fn(m, n, |i, j| {
                (a[(i, j)] - row[(0, j)]) * real(3.0) + col[(i, 0)] * real(0.5)
            });
            assert_close(
                &found.to_host().await?,
                &expected,
                &format!("{device}, {m}×{n}"),
            );
        }
    }
    Ok(())
}

for_every_scalar!(a_large_map_is_like_a_small_one);

/// On a GPU, such a map has a kernel of its own.
async fn a_large_map_is_like_a_small_one<T: Scalar>() -> Result<()> {
    let (mut rng, m, n) = (Rng::with_seed(4), 2051, 2049);
    let [row, col] = [(1, n), (m, 1)].map(|(m, n)| random::<T>(m, n, &mut rng));
    for device in devices() {
        let [on_row, on_col] = [&row, &col].map(|x| laid_out(device, x, 1));
        let factor = DeviceScalar::new(device, real::<T>(3.0));
        let sums = on_col.cwise_zip([on_row], |col, [row]| col * &factor - row);
        let doubled = sums.cwise_map(|x| x.abs().lt(x.abs()).select(-&x, &x + &x));
        let corner = doubled.block(m - 40, n - 3, 40, 3).to_host().await?;
        let expected = from_fn(40, 3, |i, j| {
            (col[(m - 40 + i, 0)] * real(3.0) - row[(0, n - 3 + j)]) * real(2.0)
        });
        assert_close(&corner, &expected, &device.to_string());
    }
    Ok(())
}

#[tokio::test]
async fn a_map_is_one_command_unless_it_is_long() -> Result<()> {
    for device in own_devices().await? {
        let a = DeviceMatrix::from_fn(&device, 300, 1, |i, _| i as f64 / 300.0).await?;
        // All terms are alive at once, which needs many slots.
        for (terms, is_one) in [(1, true), (20, true), (60, false)] {
            let before = device.stats().commands;
            let found = a.cwise_map(|x| {
                let terms = Vec::from_iter((0..terms).map(|k| (&x * f64::from(k)).cos()));
                terms.into_iter().fold(x, |sum, term| sum + term)
            });
            let found = found.await?;
            assert_eq!(device.stats().commands - before == 1, is_one, "{terms}");
            let expected = from_fn(300, 1, |i, _| {
                let x = i as f64 / 300.0;
                (0..terms).fold(x, |sum, k| sum + (x * f64::from(k)).cos())
            });
            assert_close(&found.to_host().await?, &expected, "a sum of cosines");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_map_of_a_batch_takes_a_scalar_for_each_item_and_keeps_failures() -> Result<()> {
    for device in devices() {
        let squares = Batch::from_fn(device, 50, 1, 1, |k, _, _| {
            if k == 7 { -1.0 } else { (1 + k * k) as f64 }
        });
        let roots = linflow::BatchLlt::compute(squares, linflow::Side::Lower).l();
        let items = Batch::from_fn(device, 50, 2, 3, |k, i, j| (k + i + 2 * j) as f64);
        let mapped = items
            .transpose()
            .cwise_zip([&roots], |x, [root]| (x / root).cast::<f32>().cast::<f64>());
        for found in [
            items.transpose().cwise_zip([&roots], |x, [root]| x / root),
            mapped,
        ] {
            let found = found.to_host().await?;
            assert_eq!(
                failure(found.get(7)),
                Some(ErrorKind::NotPositiveDefinite { pivot: 0 })
            );
            for (x, expected) in found.get(3)?.iter().zip([3.0, 5.0, 7.0, 4.0, 6.0, 8.0]) {
                assert!((x * 10.0_f64.sqrt() - expected).abs() < 1e-6);
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn misuse_of_a_map_is_an_error() {
    let device = &devices()[0];
    let a = DeviceMatrix::<f64>::identity(device, 2);
    let scaled = a.cwise_map(|x| (&a * x).sum()).await.unwrap_err();
    assert!(
        scaled.message().contains("stands for all elements"),
        "{scaled}"
    );
    let nested = a.cwise_map(|x| a.cwise_map(|y| x * y).sum());
    assert_eq!(failure(nested.await), Some(ErrorKind::InvalidInput));
    let chosen = a.cwise_map(|x| x.gt(0.0).select(&a, &a * &a).sum());
    assert_eq!(failure(chosen.await), Some(ErrorKind::InvalidInput));
    let odd = a.cwise_zip([DeviceMatrix::zeros(device, 3, 1)], |x, [y]| x + y);
    assert_eq!(failure(odd.await), Some(ErrorKind::Shape));
}

#[tokio::test]
async fn inverse_functions_take_the_largest_numbers() -> Result<()> {
    let (huge, logarithm) = (1.5e308, 1.5e308_f64.ln() + std::f64::consts::LN_2);
    for device in devices() {
        let (x, z) = (
            DeviceScalar::new(device, huge),
            DeviceScalar::new(device, Complex::new(0.0, huge)),
        );
        for found in [
            x.asinh().await?,
            x.acosh().await?,
            z.asin().await?.im,
            -z.acos().await?.im,
            z.acosh().await?.re,
        ] {
            assert!((found - logarithm).abs() < 1e-12, "{device}: {found}");
        }
    }
    Ok(())
}
