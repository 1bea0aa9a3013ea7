//! The Krylov methods. Each writes one cycle as a script, runs it, and gives the correction that it found.

pub(super) mod bicgstab;
pub(super) mod cg;
pub(super) mod gmres;
mod hessenberg;
pub(super) mod lsqr;
pub(super) mod minres;
