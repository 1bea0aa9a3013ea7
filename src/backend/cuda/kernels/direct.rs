//! The class of the kernel that serves the sparse direct solvers.

use super::class::{Class, Family, Kernel, Table, source};
use crate::base::scalar::Dtype;

/// The room for results at the start of its workspace.
pub(crate) const RESULT_BYTES: usize = 16 << 10;

pub(super) static DIRECT: Table = Table::new(
    Family::Direct,
    &[Class {
        defines: &[("RESULT_BYTES", RESULT_BYTES as u32)],
        blocks: |item| u64::from(item.m.div_ceil(32)) * u64::from(item.n),
        contracts: false,
        ..Class::new(source!("sparse", "direct.cu"), 256)
    }],
);

pub(crate) fn kernel(dtype: Dtype) -> Kernel {
    DIRECT.kernel(0, dtype)
}
