//! The task: bring a quadrotor to rest at the origin.
//!
//! A state is the position, the roll, pitch and yaw, and then the rates of those six. The inputs are the thrust above
//! what hovering takes, and three torques. Twice the cost is the sum of the squares of the states and the inputs, with
//! weights.

pub const STATES: usize = 12;
pub const INPUTS: usize = 4;
pub const HORIZON: usize = 32;
pub const ITERATIONS: usize = 5;
/// The most times that a line search halves its step.
pub const HALVINGS: usize = 6;

pub const PERIOD: f64 = 0.05;
pub const GRAVITY: f64 = 9.81;
/// How much a turn about the vertical couples the other two.
pub const GYROSCOPIC: f64 = 0.8;
/// The largest size of an input.
pub const LIMIT: f64 = 4.0;
pub const INPUT_WEIGHT: f64 = 0.1;
pub const FINAL_WEIGHT: f64 = 10.0;

/// Element `i` of robot `k`'s first state.
pub fn start(k: usize, i: usize) -> f64 {
    [1.5, 0.3, 0.5, 0.2][i / 3] * (((k + 1) * (i + 2)) as f64).sin()
}
