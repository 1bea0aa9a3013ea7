//! Many matrices of one shape in one buffer.
//!
//! A batch wraps a [`DeviceMatrix`](crate::DeviceMatrix) that has items, and so shares every algorithm with it.

mod construct;
mod decompositions;
mod device_batch;
mod each;
mod forward;
mod host;
mod indexed;
mod indices;
mod mutable;
mod operators;
mod segments;
mod select;
mod tiles;
mod triangles;
mod views;

pub use decompositions::{BatchEigen, BatchLlt, BatchLu, BatchQr, BatchSvd};
pub use device_batch::Batch;
pub use host::{BatchTransfer, HostBatch};
pub use indices::{Indices, Pairings};
pub use mutable::BatchBlockMut;
pub use operators::BatchOperand;
pub use triangles::{BatchSelfAdjoint, BatchTriangular};
pub use views::BatchView;
