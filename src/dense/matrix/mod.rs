//! The matrix type, its views, and the command over matrices that every operation builds.

pub(super) mod device_matrix;
pub(super) mod integers;
pub(super) mod operation;
pub(super) mod read_only;
pub(super) mod scalar;
pub(super) mod statuses;
pub(super) mod views;
