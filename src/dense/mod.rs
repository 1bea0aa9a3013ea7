//! Dense matrices and their factorizations: validation and algorithms, once for all back ends.

mod arithmetic;
mod batch;
mod condition;
mod construct;
mod download;
mod eigen;
mod elementwise;
mod factor;
mod guard;
mod integers;
mod llt;
mod lu;
mod matrix;
mod mutable;
mod operand;
mod operation;
mod operators;
mod pinning;
mod qr;
mod read_only;
mod reduce;
mod resize;
mod reuse;
mod scalar;
mod scaled;
mod self_adjoint;
mod statuses;
mod storage;
mod svd;
mod term;
mod triangular;
mod upload;
mod views;

pub(crate) use matrix::check_shape;
pub(crate) use operand::{IntoTerm, IntoWeight, Multiplier};
pub(crate) use operation::{Items, Operation};
pub(crate) use term::{Layout, Term, Weight};

pub use batch::{
    Batch, BatchEigen, BatchLlt, BatchLu, BatchOperand, BatchQr, BatchSvd, BatchTransfer,
    HostBatch, Indices, Pairings,
};
pub use download::HostTransfer;
pub use eigen::SelfAdjointEigen;
pub use guard::{ReadGuard, WriteGuard};
pub use llt::Llt;
pub use lu::Lu;
pub use matrix::DeviceMatrix;
pub use mutable::BlockMut;
pub use operand::{Coefficient, Operand};
pub use qr::Qr;
pub use read_only::{BatchView, MatrixView};
pub use resize::Resizing;
pub use scalar::DeviceScalar;
pub use scaled::Scaled;
pub use self_adjoint::SelfAdjoint;
pub use storage::DeviceMemory;
pub use svd::Svd;
pub use triangular::{Side, Triangular};
