//! The kernels that have one class each.

use super::item::Item;
use super::{Class, Family, Kernel};
use crate::base::scalar::Dtype;

/// `map.cu`'s flags, after those of [`Map`](crate::ir::Map).
pub(crate) const COPY: u32 = 16;
pub(crate) const GATHER_ROWS: u32 = 17;
pub(crate) const LOWER_TO_LOWER: u32 = 19;
pub(crate) const UPPER_TO_LOWER: u32 = 20;
pub(crate) const CHECKED_COPY: u32 = 21;
/// Added to the flag of a triangle or of a checked copy.
pub(crate) const ONLY_FINITE: u32 = 32;

/// In the order of [`CLASSES`].
#[derive(Clone, Copy)]
pub(crate) enum Helper {
    Map,
    Combine,
    Rescale,
    Verify,
    Finish,
    Triangle,
    Balance,
    Review,
    Recheck,
    Estimate,
    Determinant,
    Reduce,
    Arithmetic,
    Eliminate,
}

fn elements(item: &Item) -> u64 {
    u64::from(item.m) * u64::from(item.n)
}

pub(super) static CLASSES: [Class; 14] = [
    Class {
        blocks: |item| elements(item).div_ceil(8 * 256),
        ..Class::new(source!("elementwise", "map.cu"), 256)
    },
    Class {
        blocks: |item| elements(item).div_ceil(4 * 256),
        contracts: false,
        ..Class::new(source!("elementwise", "combine.cu"), 256)
    },
    Class {
        blocks: |item| elements(item).div_ceil(8 * 256),
        ..Class::new(source!("orthogonal", "rescale.cu"), 256)
    },
    Class {
        blocks: |item| item.n.into(),
        ..Class::new(source!("orthogonal", "verify.cu"), 1024)
    },
    Class::new(source!("orthogonal", "finish.cu"), 256),
    Class {
        blocks: |item| elements(item).div_ceil(2 * 32 * 32),
        ..Class::new(source!("factor", "triangle.cu"), 256)
    },
    Class {
        blocks: |item| item.m.div_ceil(8).into(),
        ..Class::new(source!("factor", "balance.cu"), 256)
    },
    Class {
        blocks: |item| item.k.into(),
        ..Class::new(source!("factor", "review.cu"), 512)
    },
    Class {
        blocks: |item| item.n.div_ceil(4).into(),
        ..Class::new(source!("factor", "recheck.cu"), 256)
    },
    Class::new(source!("factor", "estimate.cu"), 256),
    Class::new(source!("factor", "determinant.cu"), 32),
    Class {
        blocks: |item| item.k.into(),
        contracts: false,
        ..Class::new(source!("elementwise", "reduce.cu"), 512)
    },
    Class {
        contracts: false,
        ..Class::new(source!("elementwise", "arithmetic.cu"), 32)
    },
    Class {
        defines: &[("THREADS", 256), ("TEAM", 256), ("BYTES", 0)],
        blocks: |item| elements(item).div_ceil(8 * 256),
        ..Class::new(source!("orthogonal", "eliminate.cu"), 256)
    },
];

impl Helper {
    #[inline]
    pub fn kernel(self, dtype: Dtype) -> Kernel {
        Kernel::new(Family::Helper, self as usize, dtype)
    }
}
