//! Makes a problem, for when there is no file.

use std::array::from_fn;
use std::f64::consts::TAU;

use fastrand::Rng;

use super::camera::{Camera, Point, project};
use super::{Bundle, Observation};

/// The most cameras that see one point.
const VIEWS: usize = 4;
/// They are among so many neighbours on the ring.
const NEIGHBOURS: usize = 32;

/// How far each parameter of a camera may be from the truth.
const CAMERA_ERRORS: Camera = [0.01, 0.01, 0.01, 0.05, 0.05, 0.05, 5.0, 0.0, 0.0];

/// A ring of cameras that face a cloud of points. The observations are up to half a pixel out, and
/// the guesses some pixels. The same arguments give the same scene.
pub fn make(cameras: usize, points: usize, seed: u64) -> Bundle {
    let mut rng = Rng::with_seed(seed);
    let on_ring = |i| {
        let angle = TAU * (i as f64 / cameras as f64 - 0.5);
        [0.0, angle, 0.0, 0.0, 0.0, -8.0, 500.0, -0.05, 0.01]
    };
    let true_cameras: Vec<Camera> = (0..cameras).map(on_ring).collect();
    let in_cloud = |_| disturb(&mut rng, [0.0; 3], [2.0; 3]);
    let true_points: Vec<Point> = (0..points).map(in_cloud).collect();
    let mut observations = Vec::new();
    for (point, position) in true_points.iter().enumerate() {
        let first = point * cameras / points;
        for offset in rng.choose_multiple(0..cameras.min(NEIGHBOURS), VIEWS) {
            let camera = (first + offset) % cameras;
            let exact = project(&true_cameras[camera], position);
            observations.push(Observation {
                camera,
                point,
                pixel: disturb(&mut rng, exact, [0.5; 2]),
            });
        }
    }
    let (cameras, points) = (true_cameras.into_iter(), true_points.into_iter());
    Bundle {
        cameras: Vec::from_iter(cameras.map(|x| disturb(&mut rng, x, CAMERA_ERRORS))),
        points: Vec::from_iter(points.map(|x| disturb(&mut rng, x, [0.05; 3]))),
        observations,
    }
}

/// Moves each of `values` by up to its limit, either way.
fn disturb<const N: usize>(rng: &mut Rng, values: [f64; N], limits: [f64; N]) -> [f64; N] {
    from_fn(|i| values[i] + limits[i] * (2.0 * rng.f64() - 1.0))
}
