//! The operators, products, reductions and writes of dense matrices.

mod arithmetic;
mod construct;
mod elementwise;
pub(super) mod mutable;
pub(super) mod operand;
mod operators;
mod reduce;
pub(super) mod resize;
pub(super) mod scaled;
pub(super) mod self_adjoint;
pub(super) mod term;
pub(super) mod triangular;
