//! The motions of a rigid body, as near-null-space vectors.

use super::tentative::constants;
use crate::{DeviceMatrix, Error, ErrorKind, Op, Operand, Scalar};

/// Starts making the translations and rotations of a mesh, for [multigrid](crate::Preconditioner::Multigrid) on
/// elasticity.
///
/// `coordinates` has a row for each node, and two or three columns. The result has a row for each displacement, node
/// after node, and three or six columns. The rotations are about the origin, so each rank of a distributed solve can
/// pass its own nodes.
///
/// # Errors
///
/// The future fails if `coordinates` has another number of columns.
///
/// # Examples
///
/// ```
/// use linflow::{Device, DeviceMatrix, Preconditioner, rigid_body_modes};
///
/// let corners = DeviceMatrix::from_rows(&Device::cpu(), &[[0.0, 0.0], [1.0, 0.0], [0.0, 1.0]]);
/// let modes = rigid_body_modes(corners).into_inner();
/// assert_eq!(modes.shape(), (6, 3));
/// let multigrid = Preconditioner::Multigrid { block: 2, modes: Some(modes) };
/// ```
#[track_caller]
pub fn rigid_body_modes<T: Scalar>(coordinates: impl Operand<T>) -> Op<DeviceMatrix<T>> {
    let (_site, coordinates): (_, DeviceMatrix<T>) =
        (crate::base::call_site::hold(), coordinates.into());
    let (device, (nodes, axes)) = (coordinates.device(), coordinates.shape());
    if !(2..=3).contains(&axes) {
        let message = format!(
            "rigid-body modes need a row of 2 or 3 coordinates for each node, but these are {nodes}×{axes}"
        );
        return coordinates.refuse((0, 0), Error::new(ErrorKind::Shape, message));
    }
    let rotations = (0..if axes == 2 { 1 } else { 3 }).map(|k| {
        let (from, to) = (k, (k + 1) % axes);
        let turn = DeviceMatrix::from_fn(device, axes, axes, |i, j| match (i, j) {
            _ if (i, j) == (to, from) => T::ONE,
            _ if (i, j) == (from, to) => -T::ONE,
            _ => T::ZERO,
        });
        (turn * coordinates.transpose())
            .reshape(axes * nodes, 1)
            .into()
    });
    DeviceMatrix::hstack(
        device,
        [constants(device, nodes, axes)]
            .into_iter()
            .chain(rotations),
    )
}
