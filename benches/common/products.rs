//! Matrix and dot products: their inputs, their checks, and linflow's side.

use linflow::{Device, DeviceMatrix};

use super::systems::{Number, check_close, noise, times};
use super::{Result, Sampler, SpotChecks, timed};

#[derive(Clone, Copy)]
pub enum Form {
    /// A·B
    Plain,
    /// Aᵀ·B
    Transposed,
}

/// The matrix that a product goes into.
#[derive(Clone, Copy)]
pub enum Target {
    Fresh,
    Existing,
}

/// Two n×n matrices, column-major.
pub struct Factors<T> {
    pub n: usize,
    pub a: Vec<T>,
    pub b: Vec<T>,
}

impl<T: Number> Factors<T> {
    pub fn new(n: usize) -> Self {
        let [a, b] = [1, 2].map(|seed| {
            let column = |j| (0..n).map(move |i| T::from_f64(noise(seed, i, j)));
            (0..n).flat_map(column).collect()
        });
        Self { n, a, b }
    }

    /// Fails unless `c` does to a dense vector what the two factors do, which takes only O(n²).
    pub fn check(&self, form: Form, c: &[T]) -> Result<()> {
        let v: Vec<f64> = (0..self.n).map(|i| 1.0 + noise(3, i, 0)).collect();
        let bv = times(&self.b, &v);
        let expected = match form {
            Form::Plain => times(&self.a, &bv),
            Form::Transposed => self
                .a
                .chunks(self.n)
                .flat_map(|row| times(row, &bv))
                .collect(),
        };
        let tolerance = 4.0 * (self.n as f64).powf(1.5) * T::EPSILON;
        check_close("C·v", &times(c, &v), &expected, tolerance)
    }

    /// Uploads both and waits for them to arrive.
    pub async fn upload(&self, device: &Device) -> Result<[DeviceMatrix<T>; 2]> {
        let upload = |data| DeviceMatrix::from_slice(device, self.n, self.n, data);
        Ok([upload(&self.a).await?, upload(&self.b).await?])
    }
}

/// One product, awaited but left on the device.
pub async fn gemm<T: Number>(
    device: &Device,
    factors: &Factors<T>,
    form: Form,
    target: Target,
) -> Result<impl Sampler> {
    let [a, b] = factors.upload(device).await?;
    let a = match form {
        Form::Plain => a,
        Form::Transposed => a.transpose().into(),
    };
    let mut existing = match target {
        Target::Fresh => None,
        Target::Existing => Some(DeviceMatrix::zeros(device, factors.n, factors.n).await?),
    };
    let mut checks = SpotChecks::default();
    Ok(async move || {
        let multiply = async || match &mut existing {
            None => (&a * &b).await,
            Some(c) => {
                c.gemm(T::ONE, &a, &b, T::ZERO);
                c.ready().await.map(|()| c.clone())
            }
        };
        let (time, c) = timed(multiply).await;
        let c = c?;
        if checks.due() {
            factors.check(form, c.to_host().await?.as_slice())?;
        }
        Ok(time)
    })
}

/// Two vectors of small integers. Up to 2²⁰ of their products add exactly in any order, even in f32.
pub struct Vectors<T> {
    pub x: Vec<T>,
    pub y: Vec<T>,
    dot: f64,
}

impl<T: Number> Vectors<T> {
    pub fn new(len: usize) -> Self {
        let [x, y]: [Vec<T>; 2] = [11, 7].map(|period| {
            (0..len)
                .map(|i| T::from_f64((i % period) as f64 - 3.0))
                .collect()
        });
        let dot = x.iter().zip(&y).map(|(&x, &y)| (x * y).to_f64()).sum();
        Self { x, y, dot }
    }

    pub fn check(&self, found: T) -> Result<()> {
        check_close("x·y", &[found], &[self.dot], 0.0)
    }
}

/// One dot product, awaited for its value.
pub async fn dot<T: Number>(device: &Device, vectors: &Vectors<T>) -> Result<impl Sampler> {
    let upload = |data: &[T]| DeviceMatrix::from_slice(device, data.len(), 1, data);
    let (x, y) = (upload(&vectors.x).await?, upload(&vectors.y).await?);
    Ok(async move || {
        let (time, value) = timed(|| x.dot(&y)).await;
        vectors.check(value?)?;
        Ok(time)
    })
}
