//! An extended Kalman filter for many targets, with a gate. One radar measures each one's range and bearing.
//!
//! [`compile`] is the whole filter, and [`plain`] is the same with nalgebra and a Jacobian by hand.

use std::f64::consts::{PI, TAU};

use linflow::{Arg, Batch, Device, DeviceMatrix, Llt, Program, Result, Side, jacobian};
use nalgebra_0_35::{Matrix2, Matrix2x4, Matrix4, Vector2, Vector4};

/// The time from one reading to the next, and the variances of the motion, the range and the bearing.
const PERIOD: f64 = 0.1;
const VARIANCES: [f64; 3] = [1e-3, 0.25, 1e-4];
/// One good reading in a hundred is further off than this.
const GATE: f64 = 9.21;

/// The position and the velocity, their covariance, and a reading.
pub(crate) type Target = (Vector4<f64>, Matrix4<f64>, Vector2<f64>);
pub(crate) type Filter = Program<[DeviceMatrix<f64>; 3], [DeviceMatrix<f64>; 2]>;

fn motion() -> Matrix4<f64> {
    Matrix4::from_fn(|i, j| f64::from(i == j) + PERIOD * f64::from(j == i + 2))
}

pub(crate) async fn compile(device: &Device) -> Result<Filter> {
    let f = DeviceMatrix::from_slice(device, 4, 4, motion().as_slice());
    let r = DeviceMatrix::from_rows(device, &[[VARIANCES[1], 0.0], [0.0, VARIANCES[2]]]);
    let identity = DeviceMatrix::<f64>::identity(device, 4);
    let arguments = [(4, 1), (4, 4), (2, 1)].map(|(rows, cols)| Arg::<f64>::matrix(rows, cols));
    Program::compile(device, arguments, |[x, p, reading]| {
        let (x, p) = (&f * x, &f * p * f.transpose() + &identity * VARIANCES[0]);
        let (expected, h) = jacobian(&x, |x| {
            let (east, north) = (x.element(0, 0), x.element(1, 0));
            DeviceMatrix::from_scalars(device, [[east.hypot(&north)], [north.atan2(&east)]])
        });
        let (mut error, hp) = (reading - expected, &h * &p);
        let turn = (error.element(1, 0) + PI).rem_euclid(TAU) - PI;
        error.row_mut(1).fill(turn);
        let spread = Llt::compute(&hp * h.transpose() + &r, Side::Lower);
        let (gain, distance) = (
            spread.solve(&hp).transpose(),
            error.dot(spread.solve(&error)),
        );
        // Joseph's form keeps the covariance positive definite.
        let kept = &identity - &gain * &h;
        let corrected = [
            &x + &gain * error,
            &kept * &p * kept.transpose() + &gain * &r * gain.transpose(),
        ];
        distance.lt(GATE).select(corrected, [&x, &p])
    })
    .await
}

pub(crate) fn plain((x, p, reading): &Target) -> (Vector4<f64>, Matrix4<f64>) {
    let (f, r) = (motion(), Matrix2::new(VARIANCES[1], 0.0, 0.0, VARIANCES[2]));
    let (x, p) = (
        f * x,
        f * p * f.transpose() + Matrix4::identity() * VARIANCES[0],
    );
    let square = x.x * x.x + x.y * x.y;
    let range = square.sqrt();
    let h = Matrix2x4::new(
        x.x / range,
        x.y / range,
        0.0,
        0.0,
        -x.y / square,
        x.x / square,
        0.0,
        0.0,
    );
    let turn = (reading.y - x.y.atan2(x.x) + PI).rem_euclid(TAU) - PI;
    let (error, hp) = (Vector2::new(reading.x - range, turn), h * p);
    let spread = (hp * h.transpose() + r)
        .cholesky()
        .expect("the noise is positive");
    if error.dot(&spread.solve(&error)) >= GATE {
        return (x, p);
    }
    let gain = spread.solve(&hp).transpose();
    let kept = Matrix4::identity() - gain * h;
    (
        x + gain * error,
        kept * p * kept.transpose() + gain * r * gain.transpose(),
    )
}

/// Targets all round the radar. Each tenth has a reading that is far off.
pub(crate) fn targets(count: usize) -> Vec<Target> {
    let target = |k: usize| {
        let (range, bearing) = (100.0 + (k % 997) as f64, k as f64);
        let x = Vector4::new(range * bearing.cos(), range * bearing.sin(), 3.0, -2.0);
        let miss = if k.is_multiple_of(10) { 40.0 } else { 0.5 };
        (
            x,
            Matrix4::identity(),
            Vector2::new(range + miss, bearing + 0.005),
        )
    };
    (0..count).map(target).collect()
}

pub(crate) fn upload(device: &Device, targets: &[Target]) -> [Batch<f64>; 3] {
    let count = targets.len();
    [
        Batch::from_fn(device, count, 4, 1, |k, i, _| targets[k].0[i]).into(),
        Batch::from_fn(device, count, 4, 4, |k, i, j| targets[k].1[(i, j)]).into(),
        Batch::from_fn(device, count, 2, 1, |k, i, _| targets[k].2[i]).into(),
    ]
}

/// The sum of the differences between some results and those of the plain filter.
pub(crate) async fn deviation(results: &[Batch<f64>; 2], targets: &[Target]) -> Result<f64> {
    let (x, p) = (results[0].to_host().await?, results[1].to_host().await?);
    let mut sum = 0.0;
    for (k, expected) in targets.iter().map(plain).enumerate() {
        let found = (
            Vector4::from_column_slice(x.get(k)?),
            Matrix4::from_column_slice(p.get(k)?),
        );
        sum += (found.0 - expected.0).norm() + (found.1 - expected.1).norm();
    }
    Ok(sum)
}

#[tokio::main]
async fn main() -> Result<()> {
    let (device, targets) = (Device::auto().await?, targets(65_536));
    let results = compile(&device)
        .await?
        .call_batch(upload(&device, &targets))
        .await?;
    let deviation = deviation(&results, &targets).await?;
    println!(
        "{device}: {} targets, which differ from nalgebra's by {deviation:.1e} in all",
        targets.len()
    );
    assert!(deviation < 1e-6);
    Ok(())
}
