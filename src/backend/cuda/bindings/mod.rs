//! The functions of cuBLAS, cuSOLVER and cuFFT, and the handles and plans that are kept for them.

pub(super) mod dense;
pub(super) mod fft;
mod handles;
pub(super) mod matmul;

pub(crate) use handles::{Handles, load, probe};
