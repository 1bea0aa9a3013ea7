//! Dense matrices and their factorizations: validation and algorithms, once for all back ends.

mod batch;
mod decomposition;
mod matrix;
mod ops;
mod transfer;

pub(crate) use matrix::device_matrix::{Items, check_shape};
pub(crate) use matrix::integers::{Integers, Word};
pub(crate) use matrix::operation::Operation;
pub(crate) use ops::apply::{apply, select};
pub(crate) use ops::operand::{IntoTerm, IntoWeight, Multiplier};
pub(crate) use ops::term::{Layout, Term, Weight};

pub use batch::{
    Batch, BatchBlockMut, BatchEigen, BatchLlt, BatchLu, BatchOperand, BatchQr, BatchSelfAdjoint,
    BatchSvd, BatchTransfer, BatchTriangular, BatchView, HostBatch, Indices, Pairings,
};
pub use decomposition::eigen::SelfAdjointEigen;
pub use decomposition::llt::Llt;
pub use decomposition::lu::Lu;
pub use decomposition::qr::Qr;
pub use decomposition::svd::Svd;
pub use matrix::device_matrix::DeviceMatrix;
pub use matrix::read_only::MatrixView;
pub use matrix::scalar::DeviceScalar;
pub use ops::condition::Condition;
pub use ops::mutable::BlockMut;
pub use ops::operand::{Coefficient, Operand};
pub use ops::resize::Resizing;
pub use ops::scaled::Scaled;
pub use ops::self_adjoint::SelfAdjoint;
pub use ops::triangular::{Side, Triangular};
pub use transfer::download::HostTransfer;
pub use transfer::guard::{ReadGuard, WriteGuard};
pub use transfer::storage::DeviceMemory;
