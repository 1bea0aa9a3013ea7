//! The iterative linear-quadratic regulator, as one program.

use std::array::from_fn;

use linflow::{
    Arg, Device, DeviceMatrix, DeviceScalar, Llt, Program, Result, Side, jacobian, repeat,
    repeat_while, scan, scan_back,
};

use super::model::{
    FINAL_WEIGHT, GRAVITY, GYROSCOPIC, HALVINGS, HORIZON, INPUT_WEIGHT, INPUTS, ITERATIONS, LIMIT,
    PERIOD, STATES,
};

type Matrix = DeviceMatrix<f64>;
/// From a first state to the inputs for each step, and their cost.
pub type Planner = Program<Matrix, (Matrix, DeviceScalar<f64>)>;
/// Each step's state above its inputs, the last state, and the cost.
type Path = (Matrix, Matrix, DeviceScalar<f64>);

/// The next state, from a state above its inputs.
fn advance(z: Matrix) -> Matrix {
    let [roll, pitch, yaw, .., p, q, r, thrust, a, b, c]: [_; 13] =
        from_fn(|i| z.element(3 + i, 0));
    let (lift, lean) = (thrust + GRAVITY, roll.cos() * pitch.sin());
    let accelerations = [
        &lift * (&lean * yaw.cos() + roll.sin() * yaw.sin()),
        &lift * (&lean * yaw.sin() - roll.sin() * yaw.cos()),
        &lift * roll.cos() * pitch.cos() - GRAVITY,
        a + q * &r * GYROSCOPIC,
        b - p * &r * GYROSCOPIC,
        c,
    ];
    let accelerations = Matrix::from_scalars(z.device(), accelerations.map(|each| [each]));
    let rates = Matrix::vstack(
        z.device(),
        [z.block(6, 0, 6, 1).into(), accelerations.into_inner()],
    );
    (z.block(0, 0, STATES, 1) + rates * PERIOD).into()
}

/// Flies from a `start`, with the clamped inputs that a `policy` gives for each state and slice of some `data`.
fn fly(
    start: &Matrix,
    data: [&Matrix; 2],
    policy: impl Fn(&Matrix, [Matrix; 2]) -> Matrix,
) -> Path {
    let (last, steps) = scan(HORIZON, start, data, |x, slices| {
        let inputs = policy(&x, slices).cwise_map(|u| u.clamp(-LIMIT, LIMIT));
        let z = Matrix::vstack(start.device(), [x, inputs.into()]).into_inner();
        (advance(z.clone()), z)
    });
    let [states, inputs] = [(0, STATES), (STATES, INPUTS)]
        .map(|(top, rows)| steps.block(top, 0, rows, HORIZON).squared_norm());
    let cost = (states + inputs * INPUT_WEIGHT + last.squared_norm() * FINAL_WEIGHT) * 0.5;
    (steps, last, cost)
}

/// For each step of a path, the gain beside the change of the inputs, both with their signs reversed.
fn gains((steps, last, _): &Path) -> Matrix {
    let device = steps.device();
    let weights = Matrix::from_fn(device, STATES + INPUTS, 1, |i, _| {
        if i < STATES { 1.0 } else { INPUT_WEIGHT }
    });
    // The Hessian of the cost to go, beside its gradient.
    let end = Matrix::hstack(device, [&*Matrix::identity(device, STATES), last]) * FINAL_WEIGHT;
    let (_, gains) = scan_back(HORIZON, end, steps, |value, z| {
        let (_, slope) = jacobian(&z, advance);
        let mut hessian = slope.transpose() * (value.block(0, 0, STATES, STATES) * &slope);
        hessian.diagonal_mut().add_assign(&weights);
        let gradient = z.cwise_mul(&weights) + slope.transpose() * value.col(STATES);
        let both = Matrix::hstack(
            device,
            [
                hessian.block(0, 0, STATES + INPUTS, STATES).into(),
                gradient.into_inner(),
            ],
        );
        let gain = Llt::compute(hessian.block(STATES, STATES, INPUTS, INPUTS), Side::Lower)
            .solve(both.block(STATES, 0, INPUTS, STATES + 1));
        (
            both.block(0, 0, STATES, STATES + 1) - hessian.block(0, STATES, STATES, INPUTS) * &gain,
            gain,
        )
    });
    gains
}

pub async fn compile(device: &Device) -> Result<Planner> {
    Program::compile(device, Arg::<f64>::matrix(STATES, 1), |start| {
        let zeros = Matrix::zeros(device, INPUTS, HORIZON);
        let hover = fly(&start, [&zeros, &zeros], |_, [inputs, _]| inputs);
        let (steps, _, cost) = repeat(ITERATIONS, hover, |old| {
            let (gains, is_worse) = (gains(&old), |(_, path): &(_, Path)| !path.2.lt(&old.2));
            let (_, new) = repeat_while(
                HALVINGS,
                (DeviceScalar::new(device, 1.0), &old),
                is_worse,
                |(length, _)| {
                    let path = fly(&start, [&old.0, &gains], |x, [z, gain]| {
                        let feedback =
                            gain.block(0, 0, INPUTS, STATES) * (x - z.block(0, 0, STATES, 1));
                        (z.block(STATES, 0, INPUTS, 1) - gain.col(STATES) * &length - feedback)
                            .into()
                    });
                    (length * 0.5, path)
                },
            );
            new.2.lt(&old.2).select(&new, &old)
        });
        (steps.block(STATES, 0, INPUTS, HORIZON), cost)
    })
    .await
}
