//! Estimates a condition number from a factorization, with no help from the host.
//!
//! The 1-norm of a matrix B is that of its largest column. Hager's method climbs towards that column: the
//! largest element of Bᴴ·sign(B·x) names a better one, and is a lower bound of the norm. Here several
//! starts climb at once, for a fixed number of steps, once for A and once for A⁻¹.

use crate::ir::{Estimate, Opcode};
use crate::{DeviceMatrix, DeviceScalar, Scalar};

const STARTS: usize = 4;
const STEPS: usize = 2;

/// Multiplies a matrix by B or, if told so, by Bᴴ.
pub(crate) type Apply<'a, T> = &'a dyn Fn(&DeviceMatrix<T>, bool) -> DeviceMatrix<T>;

/// Starts both climbs, and then finding 1 / (‖A‖₁·‖A⁻¹‖₁) from them.
///
/// The first element of `factors`, to this `power`, is about the square root of A's scale. The vectors
/// are scaled by that, so that neither norm leaves the type's range unless their product nearly does.
#[track_caller]
pub(crate) fn reciprocal<T: Scalar>(
    (factors, power): (&DeviceMatrix<T>, f64),
    [matrix, inverse]: [Apply<'_, T>; 2],
) -> DeviceScalar<T::Real> {
    let n = factors.nrows().min(factors.ncols());
    // Equal signs, alternating ones, and two irregular patterns.
    let sign = |i: usize, j: usize| {
        let bits =
            (i as u64).wrapping_mul([0, 1 << 63, 0x9e37_79b9_7f4a_7c15, 0x6a09_e667_f3bc_c909][j]);
        T::from_re_im(if bits >> 63 == 0 { 1.0 } else { -1.0 }, 0.0)
    };
    let starts = DeviceMatrix::from_fn(factors.device(), n, STARTS, sign);
    let climb = |apply: Apply<'_, T>, power: f64| {
        let step = |kind, from: &DeviceMatrix<T>| {
            let mut operation = factors.start(Opcode::Estimate(kind));
            operation.input(1, from).input(2, factors).lenient();
            operation.constant(1, (power, 0.0));
            operation.produce(from.shape()).into_inner()
        };
        let gradient = |y: &DeviceMatrix<T>| apply(&step(Estimate::Signs, y), true);
        (0..STEPS).fold(gradient(&starts), |z, _| {
            gradient(&apply(&step(Estimate::Peaks, &z), false))
        })
    };
    let (norm, inverse_norm) = (climb(matrix, -power), climb(inverse, power));
    let mut operation = factors.start(Opcode::Estimate(Estimate::Reciprocal));
    DeviceScalar::produce(operation.input(1, &norm).input(2, &inverse_norm))
}
