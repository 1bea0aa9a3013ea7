//! Fourier transforms, against the sums that define them.

use std::f64::consts::TAU;

use fastrand::Rng;
use futures::executor::block_on;
use linflow::{Complex, Device, DeviceMatrix, ErrorKind, HostMatrix, Result, Scalar};

use crate::common::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Forward,
    Inverse,
    Real,
    InverseReal,
}

const KINDS: [Kind; 4] = [Kind::Forward, Kind::Inverse, Kind::Real, Kind::InverseReal];

/// A transform of random numbers. `rows` and `cols` are the shape of the signal.
#[derive(Clone, Copy, Debug)]
struct Case {
    kind: Kind,
    plane: bool,
    rows: usize,
    cols: usize,
    layout: usize,
}

/// Waits for a result, and widens it.
type Pending = Box<dyn FnOnce() -> HostMatrix<C64>>;

fn convert<S: Scalar, T: Scalar>(a: &HostMatrix<S>) -> HostMatrix<T> {
    let data = a.as_slice().iter().map(|x| x.re_im());
    let data = data.map(|(re, im)| T::from_re_im(re, im)).collect();
    HostMatrix::from_vec(a.nrows(), a.ncols(), data).unwrap()
}

fn pending<T: Scalar>(matrix: &DeviceMatrix<T>) -> Pending {
    let download = matrix.to_host();
    Box::new(|| convert(&block_on(download).unwrap()))
}

impl Case {
    fn half(self) -> usize {
        (self.rows / 2 + 1).min(self.rows)
    }

    /// Exact in single precision. A half spectrum has imaginary parts that no real signal's has.
    fn input(self) -> HostMatrix<C64> {
        let rng = &mut Rng::with_seed(self.rows as u64);
        match self.kind {
            Kind::Real => convert(&random::<f32>(self.rows, self.cols, rng)),
            Kind::InverseReal => convert(&random::<Complex<f32>>(self.half(), self.cols, rng)),
            _ => convert(&random::<Complex<f32>>(self.rows, self.cols, rng)),
        }
    }

    /// The result, and the input as it is afterwards.
    fn start<R: Scalar>(self, device: &Device, input: &HostMatrix<C64>) -> [Pending; 2]
    where
        Complex<R>: Scalar,
    {
        if self.kind == Kind::Real {
            let x = laid_out::<R>(device, &convert(input), self.layout);
            let y = if self.plane { x.rfft2() } else { x.rfft() };
            return [pending(&y), pending(&x)];
        }
        let x = laid_out::<Complex<R>>(device, &convert(input), self.layout);
        let y = match (self.kind, self.plane) {
            (Kind::Forward, false) => pending(&x.fft()),
            (Kind::Forward, true) => pending(&x.fft2()),
            (Kind::Inverse, false) => pending(&x.ifft()),
            (Kind::Inverse, true) => pending(&x.ifft2()),
            (_, false) => pending(&x.irfft(self.rows)),
            (_, true) => pending(&x.irfft2(self.rows)),
        };
        // Only once the transform is done can it be seen to have left its input alone.
        [y, Box::new(move || pending(&x)())]
    }

    /// Some elements of the result by plain sums, each with its position: all of a small one.
    fn terms(self, input: &HostMatrix<C64>) -> Vec<((usize, usize), C64)> {
        let Self { rows, cols, .. } = self;
        let across = if self.plane { cols } else { 1 };
        let (sign, scale) = match self.kind {
            Kind::Forward | Kind::Real => (-TAU, 1.0),
            _ => (TAU, 1.0 / (rows * across) as f64),
        };
        let [down_roots, across_roots] = [rows, across].map(|n| {
            let root = |k| C64::cis(sign * k as f64 / n as f64);
            (0..n).map(root).collect::<Vec<_>>()
        });
        let term = |k: usize, l: usize| {
            let mut sum = C64::ZERO;
            for (step, j) in if self.plane { 0..cols } else { l..l + 1 }.enumerate() {
                let column = &input.as_slice()[j * input.nrows()..][..input.nrows()];
                let mut part = C64::ZERO;
                for (i, x) in column.iter().enumerate() {
                    let has_mirror = self.kind == Kind::InverseReal && i > 0 && 2 * i < rows;
                    part += x * down_roots[i * k % rows] * if has_mirror { 2.0 } else { 1.0 };
                }
                sum += part * across_roots[step * l % across];
            }
            match self.kind {
                Kind::InverseReal => C64::from(sum.re * scale),
                _ => sum * scale,
            }
        };
        let height = self.shape().0;
        let (len, mut rng) = (height * cols, Rng::with_seed(1));
        let count = ((1 << 17) / (rows * across).max(1)).max(4);
        let places: Vec<_> = match len <= count {
            true => (0..len).collect(),
            false => (2..count)
                .map(|_| rng.usize(..len))
                .chain([0, len - 1])
                .collect(),
        };
        let places = places.into_iter().map(|at| (at % height, at / height));
        places.map(|(k, l)| ((k, l), term(k, l))).collect()
    }

    fn shape(self) -> (usize, usize) {
        match self.kind {
            Kind::Real => (self.half(), self.cols),
            _ => (self.rows, self.cols),
        }
    }

    /// The error that rounding may cause in a term, and in a plain sum for it.
    fn bounds(self, epsilon: f64) -> (f64, f64) {
        let spread = ((self.rows * if self.plane { self.cols } else { 1 }) as f64).sqrt();
        let typical = match self.kind {
            Kind::Forward | Kind::Real => spread,
            _ => 1.0 / spread.max(1.0),
        };
        let plain = 4.0 * spread * f64::EPSILON;
        (40.0 * epsilon * typical, plain * typical)
    }
}

/// Starts all cases before it waits for any, so that they are grouped. Where only some terms are
/// summed, a GPU must also agree with the CPU in all the others.
fn check(cases: &[Case]) {
    let inputs: Vec<_> = cases.iter().map(|case| case.input()).collect();
    let both = cases.iter().zip(&inputs);
    let terms: Vec<_> = both.clone().map(|(case, x)| case.terms(x)).collect();
    type Start = fn(Case, &Device, &HostMatrix<C64>) -> [Pending; 2];
    let precisions: [(Start, f64); 2] = [
        (Case::start::<f32>, epsilon::<f32>()),
        (Case::start::<f64>, epsilon::<f64>()),
    ];
    for (start, epsilon) in precisions {
        let mut on_cpu = Vec::<HostMatrix<C64>>::new();
        for device in devices() {
            let started: Vec<_> = (both.clone().map(|(&case, x)| start(case, device, x))).collect();
            for (index, [found, kept]) in started.into_iter().enumerate() {
                let (case, found) = (cases[index], found());
                let name = format!("{device}, ε = {epsilon:.0e}, {case:?}");
                let (bound, plain) = case.bounds(epsilon);
                assert_eq!(found.shape(), case.shape(), "{name}");
                let (picked, expected): (Vec<_>, Vec<_>) =
                    terms[index].iter().map(|&(at, z)| (found[at], z)).unzip();
                assert_within(&picked, &expected, bound + plain, &name);
                assert!(kept() == inputs[index], "{name}: the input changed");
                match on_cpu.get(index) {
                    Some(other) => assert_within(found.as_slice(), other.as_slice(), bound, &name),
                    None => on_cpu.push(found),
                }
            }
        }
    }
}

/// Each kind for each shape. The layouts take turns.
fn cases(plane: bool, shapes: &[(usize, usize)]) -> Vec<Case> {
    let each = shapes
        .iter()
        .flat_map(|&shape| KINDS.map(|kind| (kind, shape)));
    let case = |(layout, (kind, (rows, cols)))| Case {
        kind,
        plane,
        rows,
        cols,
        layout,
    };
    each.enumerate().map(case).collect()
}

#[test]
fn columns_of_any_small_length() {
    let lengths = (0..=20).chain([31, 32, 49, 64, 97, 128, 210, 256, 509, 512, 521]);
    let mut shapes: Vec<_> = lengths.map(|n| (n, 1 + n % 3)).collect();
    shapes.extend([(5, 0), (1, 300), (3, 200), (16, 300), (64, 67)]);
    check(&cases(false, &shapes));
}

/// Both sides of what a block of the GPU holds, in either precision, and of what cuFFT takes.
#[test]
fn long_columns() {
    let lengths = [1000, 1024, 1025, 2046, 2048, 2050, 4096, 4099, 8192, 10_125];
    let mut shapes: Vec<_> = lengths.map(|n| (n, 1 + n % 3)).into();
    shapes.extend([(1 << 15, 1), (3 << 12, 2), (1042, 3), (44_100, 1)]);
    check(&cases(false, &shapes));
}

#[test]
fn two_dimensions() {
    let small = [
        (0, 3),
        (3, 0),
        (1, 1),
        (1, 6),
        (7, 1),
        (2, 2),
        (6, 9),
        (13, 4),
        (17, 19),
    ];
    let medium = [(64, 16), (32, 100), (45, 128), (4096, 2), (2, 4096)];
    let by_cufft = [(521, 6), (6, 521), (1, 523), (2, 523), (8192, 3)];
    check(&cases(true, &[&small[..], &medium, &by_cufft].concat()));
}

#[test]
fn every_layout_suits_every_route() {
    let shapes = [(12, 5), (64, 16), (8192, 2), (1042, 3), (521, 2)];
    for plane in [false, true] {
        let shapes = shapes.map(|shape| [shape; LAYOUTS]);
        check(&cases(plane, shapes.as_flattened()));
    }
}

/// Large enough for the CPU's threads to share, and on a GPU both sides of our kernel's limits.
#[test]
fn large_matrices() {
    check(&cases(true, &[(1030, 500)])[1..]);
    if devices().len() > 1 {
        let lines = [
            (1 << 20, 1),
            (1 << 17, 3),
            (1 << 21, 1),
            (64_800, 1),
            (65_610, 1),
            (1, 1 << 21),
        ];
        check(&cases(false, &lines));
        check(&cases(true, &[(1024, 1024)]));
    }
}

#[test]
fn plans_that_were_evicted_are_made_again() {
    // The CPU has a plan for each length, and cuFFT for each number of columns too.
    let shapes = (1..=70)
        .flat_map(|k| [(k, 1), (521, k)])
        .chain([(1, 1), (521, 1)]);
    for device in devices() {
        let start = |(rows, cols)| {
            let impulses = |i, _| Complex::from(f32::from(i == 0));
            pending(&DeviceMatrix::from_fn(device, rows, cols, impulses).fft())
        };
        for spectrum in shapes.clone().map(start).collect::<Vec<_>>() {
            assert!(
                all(&spectrum(), |_, _, z| (z - 1.0).norm() < 1e-5),
                "{device}"
            );
        }
    }
}

/// PyTorch's issue 38413: an inverse real transform overwrote its input.
#[test]
fn an_inverse_real_transform_can_be_repeated() -> Result<()> {
    let terms = [C64::new(6.0, 0.0), C64::new(2.0, 6.0), C64::new(-2.0, 0.0)];
    for device in devices() {
        let spectrum = DeviceMatrix::from_slice(device, 3, 1, &terms);
        for _ in 0..2 {
            let signal = block_on(spectrum.irfft(4).to_host())?;
            assert_close(&signal, &from_rows(&[[2.0], [-1.0], [0.0], [5.0]]), "irfft");
        }
        assert_eq!(block_on(spectrum.to_host())?.as_slice(), terms);
    }
    Ok(())
}

#[test]
fn an_inverse_takes_a_spectrum_whose_sum_would_overflow() {
    let is_impulse = |i, j, z: C64| (z / 1e38 - f64::from(i + j == 0)).norm() < 1e-4;
    for device in devices() {
        for (rows, cols) in [
            (64, 1),
            (60, 1),
            (1 << 15, 1),
            (1042, 1),
            (64, 8),
            (1042, 3),
        ] {
            let flat = |rows| DeviceMatrix::filled(device, rows, cols, Complex::new(1e38_f32, 0.0));
            let (whole, half) = (flat(rows), flat(rows / 2 + 1));
            let signals = match cols {
                1 => [pending(&whole.ifft()), pending(&half.irfft(rows))],
                _ => [pending(&whole.ifft2()), pending(&half.irfft2(rows))],
            };
            for signal in signals {
                assert!(all(&signal(), is_impulse), "{device}: {rows}×{cols}");
            }
        }
    }
}

#[test]
fn ignored_imaginary_parts_may_be_anything() {
    for device in devices() {
        for rows in [6, 7, 64, 1042] {
            let term = |i, _| C64::new(1.0, if 2 * i % rows == 0 { f64::NAN } else { 0.0 });
            let signal = pending(&DeviceMatrix::from_fn(device, rows / 2 + 1, 2, term).irfft(rows));
            let is_impulse = |i, _, z: C64| (z - f64::from(i == 0)).norm() < 1e-14;
            assert!(all(&signal(), is_impulse), "{device}: {rows}");
        }
    }
}

#[test]
fn a_product_of_spectra_is_a_circular_convolution() {
    let (n, rng) = (45, &mut Rng::with_seed(0));
    let (a, b) = (random::<f64>(n, 1, rng), random::<f64>(n, 1, rng));
    let sum = |k| {
        (0..n)
            .map(|j| a[(j, 0)] * b[((k + n - j) % n, 0)])
            .sum::<f64>()
    };
    let expected: Vec<C64> = (0..n).map(|k| sum(k).into()).collect();
    for device in devices() {
        let (a, b) = (upload(device, &a), upload(device, &b));
        let real = a.rfft().cwise_mul(b.rfft()).irfft(n);
        let spectrum = a.cast::<C64>().fft().cwise_mul(b.cast::<C64>().fft());
        for found in [pending(&real), pending(&spectrum.ifft().cast::<f64>())] {
            assert_within(found().as_slice(), &expected, 1e-13, &device.to_string());
        }
    }
}

#[test]
fn a_wrong_length_fails_that_transform_and_its_dependants() {
    for device in devices() {
        let spectrum = DeviceMatrix::<C64>::zeros(device, 4, 2);
        for rows in [0, 5, 8, usize::MAX] {
            let error = block_on(spectrum.irfft2(rows).rfft()).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Shape);
            assert!(error.to_string().contains("but this has 4"), "{error}");
        }
        assert_eq!(block_on(spectrum.irfft(7)).unwrap().shape(), (7, 2));
    }
}
