//! The decompositions of one dense matrix, and the solves with them.

mod condition;
pub(super) mod eigen;
mod factor;
pub(super) mod llt;
pub(super) mod lu;
pub(super) mod qr;
pub(super) mod svd;
