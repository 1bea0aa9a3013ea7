//! The same planner with nalgebra, and with derivatives by hand.

use nalgebra_0_35::{Matrix3, Matrix4, SMatrix, SVector, Vector3, Vector4};

use super::model::{
    FINAL_WEIGHT, GRAVITY, GYROSCOPIC, HALVINGS, HORIZON, INPUT_WEIGHT, INPUTS, ITERATIONS, LIMIT,
    PERIOD, STATES,
};

pub type State = SVector<f64, STATES>;
type Square = SMatrix<f64, STATES, STATES>;
type Gain = (SMatrix<f64, INPUTS, STATES>, Vector4<f64>);

#[derive(Clone)]
pub struct Path {
    steps: [(State, Vector4<f64>); HORIZON],
    last: State,
    pub cost: f64,
}

/// The direction of the thrust, and its derivatives by the three angles.
fn axis(x: &State) -> (Vector3<f64>, Matrix3<f64>) {
    let [(sr, cr), (sp, cp), (sy, cy)] = [3, 4, 5].map(|i| x[i].sin_cos());
    let axis = Vector3::new(cr * sp * cy + sr * sy, cr * sp * sy - sr * cy, cr * cp);
    let by_roll = Vector3::new(cr * sy - sr * sp * cy, -sr * sp * sy - cr * cy, -sr * cp);
    let by_pitch = Vector3::new(cr * cp * cy, cr * cp * sy, -cr * sp);
    (
        axis,
        Matrix3::from_columns(&[by_roll, by_pitch, Vector3::new(-axis.y, axis.x, 0.0)]),
    )
}

fn advance(x: &State, u: &Vector4<f64>) -> State {
    let linear = axis(x).0 * (u[0] + GRAVITY) - Vector3::z() * GRAVITY;
    let angular = [
        u[1] + GYROSCOPIC * x[10] * x[11],
        u[2] - GYROSCOPIC * x[9] * x[11],
        u[3],
    ];
    x + PERIOD
        * State::from_fn(|i, _| match i {
            ..6 => x[i + 6],
            6..9 => linear[i - 6],
            _ => angular[i - 9],
        })
}

fn slopes(x: &State, u: &Vector4<f64>) -> (Square, SMatrix<f64, STATES, INPUTS>) {
    let (mut a, mut b, (axis, by_angles)) = (
        Square::zeros(),
        SMatrix::<f64, STATES, INPUTS>::zeros(),
        axis(x),
    );
    a.fixed_view_mut::<6, 6>(0, 6).fill_with_identity();
    a.fixed_view_mut::<3, 3>(6, 3)
        .copy_from(&(by_angles * (u[0] + GRAVITY)));
    [a[(9, 10)], a[(9, 11)], a[(10, 9)], a[(10, 11)]] =
        [x[11], x[10], -x[11], -x[9]].map(|rate| GYROSCOPIC * rate);
    b.fixed_view_mut::<3, 1>(6, 0).copy_from(&axis);
    b.fixed_view_mut::<3, 3>(9, 1).fill_with_identity();
    (Square::identity() + a * PERIOD, b * PERIOD)
}

fn fly(start: &State, policy: impl Fn(usize, &State) -> Vector4<f64>) -> Path {
    let (mut last, mut cost) = (*start, 0.0);
    let steps = std::array::from_fn(|t| {
        let (x, u) = (last, policy(t, &last).map(|u| u.clamp(-LIMIT, LIMIT)));
        (last, cost) = (
            advance(&x, &u),
            cost + x.norm_squared() + INPUT_WEIGHT * u.norm_squared(),
        );
        (x, u)
    });
    let cost = (cost + FINAL_WEIGHT * last.norm_squared()) / 2.0;
    Path { steps, last, cost }
}

fn gains(path: &Path) -> [Gain; HORIZON] {
    let (mut hessian, mut gradient) = (Square::identity() * FINAL_WEIGHT, path.last * FINAL_WEIGHT);
    let mut gains = [Gain::default(); HORIZON];
    for ((x, u), gain) in path.steps.iter().zip(&mut gains).rev() {
        let (a, b) = slopes(x, u);
        let (va, bt, at) = (hessian * a, b.transpose(), a.transpose());
        let (mixed, own) = (
            bt * va,
            bt * (hessian * b) + Matrix4::identity() * INPUT_WEIGHT,
        );
        let factor = own.cholesky().expect("the inputs have a cost");
        *gain = (
            factor.solve(&mixed),
            factor.solve(&(u * INPUT_WEIGHT + bt * gradient)),
        );
        gradient = x + at * gradient - mixed.transpose() * gain.1;
        hessian = Square::identity() + at * va - mixed.transpose() * gain.0;
    }
    gains
}

pub fn plan(start: &State) -> Path {
    (0..ITERATIONS).fold(fly(start, |_, _| Vector4::zeros()), |old, _| {
        let gains = gains(&old);
        let attempt = |halvings: usize| {
            let length = 0.5_f64.powi(halvings as i32);
            fly(start, |t, x| {
                old.steps[t].1 - gains[t].1 * length - gains[t].0 * (x - old.steps[t].0)
            })
        };
        let new = (0..HALVINGS).map(attempt).find(|new| new.cost < old.cost);
        new.unwrap_or(old)
    })
}
