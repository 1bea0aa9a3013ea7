//! The residuals of a bundle adjustment problem and their Jacobian, on the host.

use linflow::Complex;

use super::bal::Bundle;
use super::bal::camera::project;

/// An imaginary step of this size gives a derivative that is exact up to rounding.
const STEP: f64 = 1e-100;

/// Each observation has two rows. The columns are the parameters of the cameras, and then those of the points.
pub struct Linearized {
    pub unknowns: usize,
    /// The projections less the observations.
    pub residuals: Vec<f64>,
    /// `(row, column, value)`.
    pub jacobian: Vec<(usize, usize, f64)>,
}

impl Linearized {
    pub fn new(bundle: &Bundle) -> Self {
        let first_point = 9 * bundle.cameras.len();
        let (mut residuals, mut jacobian) = (Vec::new(), Vec::new());
        for seen in &bundle.observations {
            let (camera, point) = (&bundle.cameras[seen.camera], &bundle.points[seen.point]);
            let slopes: [_; 12] = std::array::from_fn(|k| {
                let (mut camera, mut point) = (camera.map(Complex::from), point.map(Complex::from));
                camera
                    .iter_mut()
                    .chain(&mut point)
                    .skip(k)
                    .take(1)
                    .for_each(|x| x.im = STEP);
                project(&camera, &point).map(|x| x.im / STEP)
            });
            for (i, found) in project(camera, point).into_iter().enumerate() {
                let columns = (9 * seen.camera..)
                    .take(9)
                    .chain(first_point + 3 * seen.point..);
                jacobian.extend(
                    columns
                        .zip(slopes)
                        .map(|(j, slope)| (residuals.len(), j, slope[i])),
                );
                residuals.push(found - seen.pixel[i]);
            }
        }
        let unknowns = first_point + 3 * bundle.points.len();
        Self {
            unknowns,
            residuals,
            jacobian,
        }
    }

    /// Half the sum of the squared residuals.
    pub fn cost(&self) -> f64 {
        self.residuals.iter().map(|r| r * r).sum::<f64>() / 2.0
    }
}
