//! A Kalman filter for one track, as two programs. Each call goes from the host to the host.

use linflow::{
    Arg, Device, DeviceMatrix, DeviceScalar, HostCall, HostMatrix, Llt, Program, Result, Side,
};

use super::plain::{Matrix as Rows, PlainModel};
use super::scenario::Reading;

type Matrix = DeviceMatrix<f64>;

/// A state and its covariance.
pub type Filter = [HostMatrix<f64>; 2];

/// The programs of a [`PlainModel`], which all tracks share.
pub struct Model {
    predict: Program<[Matrix; 2], [Matrix; 2]>,
    update: Program<([Matrix; 2], Matrix, DeviceScalar<f64>), [Matrix; 2]>,
    states: usize,
}

impl Model {
    /// Compiles the programs, and readies them for so many tracks.
    pub async fn compile(device: &Device, model: &PlainModel, tracks: usize) -> Result<Self> {
        let upload = |rows: &Rows| DeviceMatrix::from_rows(device, rows);
        let [f, q, h, r] = [&model.f, &model.q, &model.h, &model.r].map(upload);
        let (matrix, states) = (Arg::<f64>::matrix, f.nrows());

        let filter = [matrix(states, 1), matrix(states, states)];
        let predict = Program::compile(device, filter, |[x, p]| {
            [&f * x, &f * p * f.transpose() + &q]
        })
        .await?;

        let arguments = (filter, matrix(h.nrows(), 1), Arg::<f64>::scalar());
        let update = Program::compile(device, arguments, |(filter, z, variance)| {
            let [x, p] = predict.call(filter).into_inner();
            let hp = &h * &p;
            let s = &hp * h.transpose() + variance * &r;
            let gain = Llt::compute(s, Side::Lower).solve(&hp).transpose();
            [&x + &gain * (z - &h * &x), p - &gain * &hp]
        })
        .await?;
        update.warm_up(tracks).await?;
        Ok(Self {
            predict,
            update,
            states,
        })
    }

    /// The filter of a new track.
    pub fn first(&self) -> Result<Filter> {
        let n = self.states;
        let identity = (0..n * n).map(|k| f64::from(k % (n + 1) == 0));
        Ok([
            HostMatrix::from_vec(n, 1, vec![0.0; n])?,
            HostMatrix::from_vec(n, n, identity.collect())?,
        ])
    }

    /// The filter one tick later.
    pub fn predict(&self, filter: &Filter) -> HostCall<[Matrix; 2]> {
        self.predict.call_host(filter.each_ref())
    }

    /// The filter one tick later, with a reading taken into account. It fails if the variance is a NaN, and its
    /// state holds NaNs if the values do.
    pub fn update(&self, filter: &Filter, reading: &Reading) -> HostCall<[Matrix; 2]> {
        self.update
            .call_host((filter.each_ref(), &reading.values, reading.variance))
    }
}
