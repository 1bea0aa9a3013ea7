//! BAL's camera model, on the host.
//!
//! A point X goes to P = R·X + t, then to p = −(P₀, P₁) / P₂, and then to the pixel
//! f·(1 + k₁‖p‖² + k₂‖p‖⁴)·p.

use std::array::from_fn;

use num_complex::ComplexFloat;

/// The rotation as its axis times its angle, the translation t, and then f, k₁ and k₂.
pub type Camera = [f64; 9];

pub type Point = [f64; 3];

/// The pixel at which `camera` sees `point`.
pub fn project<N: ComplexFloat<Real = f64>>(camera: &[N; 9], point: &[N; 3]) -> [N; 2] {
    let [w0, w1, w2, t0, t1, t2, f, k1, k2] = *camera;
    let rotated = rotate([w0, w1, w2], *point);
    let p = [rotated[0] + t0, rotated[1] + t1].map(|x| x / -(rotated[2] + t2));
    let square = p[0] * p[0] + p[1] * p[1];
    p.map(|x| f * (N::one() + square * (k1 + k2 * square)) * x)
}

/// Where the camera stands: −Rᵀ·t.
pub fn centre(camera: &Camera) -> Point {
    let [w0, w1, w2, t0, t1, t2, ..] = *camera;
    rotate([-w0, -w1, -w2], [-t0, -t1, -t2])
}

/// Rodrigues's formula, with its limit for a tiny angle.
fn rotate<N: ComplexFloat<Real = f64>>(w: [N; 3], v: [N; 3]) -> [N; 3] {
    let cross =
        |v: [N; 3]| from_fn(|i| w[(i + 1) % 3] * v[(i + 2) % 3] - w[(i + 2) % 3] * v[(i + 1) % 3]);
    let (square, two) = (w[0] * w[0] + w[1] * w[1] + w[2] * w[2], N::one() + N::one());
    let angle = square.sqrt();
    let (first, second) = match square.re() < f64::EPSILON {
        true => (N::one(), two.recip()),
        false => (
            angle.sin() / angle,
            two * (angle / two).sin().powi(2) / square,
        ),
    };
    let (once, twice) = (cross(v), cross(cross(v)));
    from_fn(|i| v[i] + first * once[i] + second * twice[i])
}
