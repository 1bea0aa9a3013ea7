//! The operators, products, reductions and writes of dense matrices.

pub(super) mod apply;
mod arithmetic;
mod axes;
pub(super) mod condition;
mod construct;
mod elementwise;
mod functions;
pub(super) mod mutable;
pub(super) mod operand;
mod operators;
mod reduce;
pub(super) mod resize;
pub(super) mod scaled;
pub(super) mod self_adjoint;
pub(super) mod term;
pub(super) mod triangular;
