//! The camera model, as a program that gives an observation's residual and its derivatives.

use linflow::{Arg, Batch, Device, DeviceMatrix, DeviceScalar, Program, Result, jacobian};

use super::structure::{Model, Structure};

type Matrix = DeviceMatrix<f64>;

/// The pixel at which a camera sees a point. `bal/camera.rs` describes the model.
fn project(camera: &Matrix, point: &Matrix) -> Matrix {
    let (w, [f, k1, k2]) = (
        camera.block(0, 0, 3, 1),
        [6, 7, 8].map(|i| camera.element(i, 0)),
    );
    // Rodrigues's formula, with its limit for a tiny angle.
    let (square, once) = (w.squared_norm(), w.cross(point));
    let (is_tiny, angle) = (square.lt(f64::EPSILON), square.sqrt());
    let first = is_tiny.select(1.0, angle.sin() / &angle);
    let second = is_tiny.select(0.5, (angle * 0.5).sin().powi(2) * 2.0 / square);
    let seen = point + &once * first + w.cross(&once) * second + camera.block(3, 0, 3, 1);
    let p = seen.block(0, 0, 2, 1) / -seen.element(2, 0);
    let square = p.squared_norm();
    (p * (f * ((k2 * &square + k1) * square + 1.0))).into()
}

pub async fn compile(device: &Device) -> Result<Model> {
    Program::compile(
        device,
        [9, 3, 2].map(|rows| Arg::<f64>::matrix(rows, 1)),
        |[camera, point, pixel]| {
            let (found, by_camera) = jacobian(&camera, |camera| project(&camera, &point));
            let (_, by_point) = jacobian(&point, |point| project(&camera, &point));
            let residual = (found - pixel).into_inner();
            let products = [
                (&by_point, &by_point),
                (&by_camera, &by_point),
                (&by_point, &residual),
            ];
            let [v, w, h] = products.map(|(left, right)| (left.transpose() * right).into_inner());
            [residual, by_camera, by_point, v, w, h]
        },
    )
    .await
}

/// Guesses at the cameras and the points, and how well they explain each observation.
pub struct Estimate {
    /// 9×1 and 3×1.
    pub cameras: Batch<f64>,
    pub points: Batch<f64>,
    /// 2×1, and their derivatives: 2×9 and 2×3.
    pub residuals: Batch<f64>,
    pub by_camera: Batch<f64>,
    pub by_point: Batch<f64>,
    /// Each observation's terms of V, W and h in the normal equations.
    pub terms: [Batch<f64>; 3],
}

impl Estimate {
    pub fn new(structure: &Structure, cameras: Batch<f64>, points: Batch<f64>) -> Self {
        let own = (
            cameras.gather(&structure.camera_of),
            points.gather(&structure.point_of),
            &structure.pixels,
        );
        let [residuals, by_camera, by_point, terms @ ..] =
            structure.model.call_batch(own).into_inner();
        Self {
            cameras,
            points,
            residuals,
            by_camera,
            by_point,
            terms,
        }
    }

    /// Half the sum of the squared residuals.
    pub fn cost(&self) -> DeviceScalar<f64> {
        self.residuals.to_matrix(1).squared_norm() * 0.5
    }
}
