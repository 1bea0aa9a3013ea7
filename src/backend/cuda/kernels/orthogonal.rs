//! The classes of the QR and SVD kernels, and the choice among them.
//!
//! The three sources have the same four classes. They differ in the threads that share an item, and
//! in the shared memory that those have: see `squads.cuh`.

use super::class::{Class, Family, Kernel, Table, source};
use super::item::Item;
use crate::base::scalar::Dtype;

/// What `householder.cuh` notes about each column, in bytes.
pub(crate) const COLUMN_BYTES: usize = 32;
/// The shared memory of a whole block, within what every GPU allows.
pub(crate) const BLOCK_BYTES: usize = 44 << 10;

/// The sources, in the order of [`CLASSES`].
#[derive(Clone, Copy)]
pub(crate) enum Job {
    Qr,
    Reflect,
    Svd,
}

/// Who works on one item. In the order of each source's classes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Team {
    Thread,
    Warp,
    Block,
    /// A larger block, which leaves the matrix in device memory.
    Unstaged,
}

macro_rules! classes {
    ($source:literal, $blocks:expr) => {
        [
            classes!($source, 32, 1, 528, 1, |_| 1),
            classes!($source, 128, 32, 4608, 1, |_| 1),
            classes!($source, 256, 256, BLOCK_BYTES as u32, 1, $blocks),
            classes!($source, 1024, 1024, BLOCK_BYTES as u32, 0, $blocks),
        ]
    };
    ($source:literal, $threads:literal, $team:literal, $bytes:expr, $staged:literal, $blocks:expr) => {
        Class {
            defines: &[
                ("THREADS", $threads),
                ("TEAM", $team),
                ("BYTES", $bytes),
                ("STAGED", $staged),
            ],
            limit: $bytes,
            items_per_block: $threads / $team,
            blocks: $blocks,
            ..Class::new(source!("orthogonal", $source), $threads)
        }
    };
}

/// A block takes no more columns than this at a time, and of tall matrices fewer.
fn column_blocks(item: &Item) -> u64 {
    item.n.div_ceil((4096 / item.m).clamp(1, 64)).into()
}

pub(super) static ORTHOGONAL: Table = Table::new(Family::Orthogonal, CLASSES.as_flattened());
static CLASSES: [[Class; 4]; 3] = [
    classes!("qr.cu", |_| 1),
    classes!("reflect.cu", column_blocks),
    classes!("svd.cu", |_| 1),
];

impl Team {
    /// The smallest that has so many bytes of shared memory.
    #[inline]
    pub fn holding(bytes: usize) -> Self {
        let holds = |team: &Self| bytes <= CLASSES[0][*team as usize].limit as usize;
        [Self::Thread, Self::Warp, Self::Block]
            .into_iter()
            .find(holds)
            .unwrap_or(Self::Unstaged)
    }

    #[inline]
    pub fn kernel(self, job: Job, dtype: Dtype) -> Kernel {
        ORTHOGONAL.kernel(job as usize * CLASSES[0].len() + self as usize, dtype)
    }
}
