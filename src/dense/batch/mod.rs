//! Many matrices of one shape in one buffer.
//!
//! A batch wraps a [`DeviceMatrix`](crate::DeviceMatrix) that has items, and so shares every algorithm with it.

mod decompositions;
mod device_batch;
mod each;
mod host;
mod indexed;
mod indices;
mod operators;
mod segments;
mod tiles;
mod views;

pub use decompositions::{BatchEigen, BatchLlt, BatchLu, BatchQr, BatchSvd};
pub use device_batch::Batch;
pub use host::{BatchTransfer, HostBatch};
pub use indices::{Indices, Pairings};
pub use operators::BatchOperand;
pub use views::BatchView;
