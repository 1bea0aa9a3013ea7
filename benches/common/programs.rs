//! A Kalman update and a Riccati pass, written with linflow's operators and with nalgebra's static sizes.

use linflow::{
    Arg, Batch, BatchLlt, Device, DeviceMatrix, Indices, Job, Llt, Op, Program, Scalar, Side,
};
use nalgebra_0_35::SMatrix;

use super::Result;

pub const STATES: usize = 12;
pub const MEASUREMENTS: usize = 6;
pub const INPUTS: usize = 4;
pub const HORIZON: usize = 32;

/// The problems repeat after so many.
const DISTINCT: usize = 97;

pub type Plain<const ROWS: usize, const COLS: usize> = SMatrix<f64, ROWS, COLS>;
type Square = Plain<STATES, STATES>;
/// A state, its covariance and a measurement.
pub type Track = (Plain<STATES, 1>, Square, Plain<MEASUREMENTS, 1>);
/// The matrices A and B of a linear system.
pub type Plant = (Square, Plain<STATES, INPUTS>);

pub type KalmanProgram<T> =
    Program<(DeviceMatrix<T>, DeviceMatrix<T>, DeviceMatrix<T>), [DeviceMatrix<T>; 2]>;
pub type RiccatiProgram = Program<[DeviceMatrix<f64>; 2], DeviceMatrix<f64>>;

/// An irregular element of problem `k`.
pub fn wave(i: usize, j: usize, k: usize) -> f64 {
    ((1 + i + 7 * j + 13 * (k % DISTINCT)) as f64).sin()
}

fn transition(i: usize, j: usize, k: usize) -> f64 {
    0.9 * f64::from(i == j) + 0.02 * wave(i, j, k)
}

/// The elements of F, Q, H and R.
const MODEL: [fn(usize, usize) -> f64; 4] = [
    |i, j| transition(i, j, 0),
    |i, j| 0.1 * f64::from(i == j),
    |i, j| wave(i, j, 1),
    |i, j| f64::from(i == j),
];

/// The elements of track `k`'s x, P and z.
pub const TRACK: [fn(usize, usize, usize) -> f64; 3] = [
    |k, i, _| wave(i, 0, k),
    |k, i, j| f64::from(i == j) * (1.0 + 0.01 * (k % DISTINCT) as f64),
    |k, i, _| wave(i, 1, k),
];

/// The elements of plant `k`'s A and B.
pub const PLANT: [fn(usize, usize, usize) -> f64; 2] =
    [|k, i, j| transition(i, j, k), |k, i, j| wave(i, j + 3, k)];

fn plain<const ROWS: usize, const COLS: usize>(
    element: fn(usize, usize, usize) -> f64,
    k: usize,
) -> Plain<ROWS, COLS> {
    Plain::from_fn(|i, j| element(k, i, j))
}

pub fn track(k: usize) -> Track {
    (plain(TRACK[0], k), plain(TRACK[1], k), plain(TRACK[2], k))
}

pub fn plant(k: usize) -> Plant {
    (plain(PLANT[0], k), plain(PLANT[1], k))
}

/// Checks a result in double precision.
pub fn check(found: &[f64], expected: &[f64]) -> Result<()> {
    check_within(found, expected, 1e-9)
}

pub fn check_within<T: Scalar>(found: &[T], expected: &[T], tolerance: f64) -> Result<()> {
    let is_near =
        |(&x, &y): (&T, &T)| (x - y).re_im().0.abs() <= tolerance * (1.0 + y.re_im().0.abs());
    match found.len() == expected.len() && found.iter().zip(expected).all(is_near) {
        true => Ok(()),
        false => Err(format!("the result is {found:?}, not {expected:?}").into()),
    }
}

/// A Kalman filter's F, Q, H and R, on a device. It has half as many measurements as states.
pub struct Kalman<T: Scalar>([DeviceMatrix<T>; 4]);

/// Predicts and corrects, on matrices or on batches.
macro_rules! update {
    ($model:expr, $llt:ident, $x:expr, $p:expr, $z:expr) => {{
        let [f, q, h, r] = $model;
        let (x, p) = (f * $x, f * $p * f.transpose() + q);
        let hp = h * &p;
        let gain = $llt::compute(&hp * h.transpose() + r, Side::Lower)
            .solve(&hp)
            .transpose();
        [&x + &gain * ($z - h * &x), &p - &gain * &hp]
    }};
}

impl<T: Scalar> Kalman<T> {
    pub fn new(device: &Device, n: usize) -> Self {
        let shapes = [(n, n), (n, n), (n / 2, n), (n / 2, n / 2)];
        Self([0, 1, 2, 3].map(|index| {
            let (rows, cols) = shapes[index];
            DeviceMatrix::from_fn(device, rows, cols, |i, j| {
                T::from_re_im(MODEL[index](i, j), 0.0)
            })
            .into()
        }))
    }

    /// The shapes of x, P and z.
    pub fn shapes(&self) -> [(usize, usize); 3] {
        let (m, n) = self.0[2].shape();
        [(n, 1), (n, n), (m, 1)]
    }

    /// The x, P and z of so many tracks.
    pub fn tracks(&self, count: usize) -> [Batch<T>; 3] {
        [0, 1, 2].map(|index| {
            let ((rows, cols), element) = (self.shapes()[index], |k, i, j| {
                T::from_re_im(TRACK[index](k, i, j), 0.0)
            });
            let distinct = Batch::from_fn(self.0[0].device(), DISTINCT, rows, cols, element);
            distinct
                .gather(&Indices::new(
                    distinct.device(),
                    DISTINCT,
                    (0..count).map(|k| k % DISTINCT),
                ))
                .into()
        })
    }

    pub fn update(&self, [x, p, z]: [&DeviceMatrix<T>; 3]) -> [Op<DeviceMatrix<T>>; 2] {
        update!(&self.0, Llt, x, p, z)
    }

    pub fn update_batch(&self, [x, p, z]: [&Batch<T>; 3]) -> [Op<Batch<T>>; 2] {
        update!(&self.0, BatchLlt, x, p, z)
    }

    pub fn compile(&self) -> Job<KalmanProgram<T>> {
        let [x, p, z] = self.shapes().map(|(rows, cols)| Arg::matrix(rows, cols));
        Program::compile(self.0[0].device(), (x, p, z), |(x, p, z)| {
            self.update([&x, &p, &z])
        })
    }
}

/// The same filter for nalgebra.
pub struct PlainKalman(
    Square,
    Square,
    Plain<MEASUREMENTS, STATES>,
    Plain<MEASUREMENTS, MEASUREMENTS>,
);

impl PlainKalman {
    pub fn new() -> Self {
        Self(
            Plain::from_fn(MODEL[0]),
            Plain::from_fn(MODEL[1]),
            Plain::from_fn(MODEL[2]),
            Plain::from_fn(MODEL[3]),
        )
    }

    pub fn update(&self, (x, p, z): &Track) -> (Plain<STATES, 1>, Square) {
        let Self(f, q, h, r) = self;
        let (x, p) = (f * x, f * p * f.transpose() + q);
        let hp = h * p;
        let factor = (hp * h.transpose() + r)
            .cholesky()
            .expect("a covariance is definite");
        let gain = factor.solve(&hp).transpose();
        (x + gain * (z - h * x), p - gain * hp)
    }
}

/// The last gain of a Riccati pass of so many steps, with unit costs.
pub fn riccati(device: &Device, steps: usize) -> Job<RiccatiProgram> {
    let arguments = [STATES, INPUTS].map(|cols| Arg::<f64>::matrix(STATES, cols));
    Program::compile(device, arguments, |[a, b]| {
        let [q, r] = [STATES, INPUTS].map(|n| DeviceMatrix::<f64>::identity(device, n));
        let first = (&q, DeviceMatrix::<f64>::zeros(device, INPUTS, STATES));
        let (_, gain) = linflow::repeat(steps, first, |(p, _)| {
            let pa = &p * &a;
            let w = b.transpose() * &pa;
            let gain = Llt::compute(b.transpose() * (&p * &b) + &r, Side::Lower).solve(&w);
            (a.transpose() * &pa + &q - w.transpose() * &gain, gain)
        });
        gain
    })
}

pub fn plain_riccati((a, b): &Plant) -> Plain<INPUTS, STATES> {
    let (at, bt, mut p, mut gain) = (
        a.transpose(),
        b.transpose(),
        Square::identity(),
        Plain::zeros(),
    );
    for _ in 0..HORIZON {
        let pa = p * a;
        let w = bt * pa;
        let factor = (bt * (p * b) + Plain::<INPUTS, INPUTS>::identity()).cholesky();
        gain = factor.expect("a cost is definite").solve(&w);
        p = at * pa + Square::identity() - w.transpose() * gain;
    }
    gain
}
