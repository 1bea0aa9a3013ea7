//! The classes of the QR and SVD kernels, and the choice among them.
//!
//! The three sources have the same four classes. They differ in the threads that share an item, and
//! in the shared memory that those have: see `column_groups.cuh`.

use super::class::{Class, Family, Kernel, Table, source};
use super::item::Item;
use crate::base::scalar::Dtype;
use crate::ir::shared;

shared! {
    HEADER = "orthogonal.h";

    /// The bytes that `householder.cuh` may note about each column.
    pub(crate) const COLUMN_BYTES: usize = 32;
    /// The bytes of state that `eliminate.cu` has for each column.
    pub(crate) const STATE_BYTES: usize = 96;
    /// The option of a [`Rescaling`] for a self-adjoint matrix.
    pub(crate) const ONLY_LOWER: u32 = 4;

    /// What `reflect.cu` computes.
    pub(crate) enum Reflection {
        FormQ,
        Solve,
        SolveAdjoint,
        CheckRank,
    }

    /// What a launch of `rescale.cu` does.
    pub(crate) enum Rescaling {
        Measure,
        Scale,
        Restore,
    }

    /// The order that `finish.cu` puts values in.
    pub(crate) enum Order {
        Any,
        Rising,
        Falling,
    }

    /// What a launch of `eliminate.cu` does.
    pub(crate) enum Phase {
        Measure,
        Decide,
        Scale,
        Begin,
        Search,
        SwapRows,
        SwapColumns,
        Divide,
        Subtract,
        Judge,
        Split,
        Multiply,
        Join,
        Restore,
        Check,
        /// These scale right-hand sides or solutions in p[0]. p[1] has an integer for each, which is zero
        /// at first.
        FindExcess,
        TakeExcess,
        ReturnExcess,
        /// This phase and the later ones apply the swaps to the rows of p[0], if there are any.
        PermuteAsRows,
        PermuteAsColumns,
        UndoRows,
        UndoColumns,
    }
}

/// The shared memory of a whole block, within what every GPU allows.
pub(crate) const BLOCK_BYTES: usize = 44 << 10;

/// One of the three sources.
#[derive(Clone, Copy)]
pub(crate) enum Routine {
    Qr,
    Reflect,
    Svd,
}

/// Defines the item groups, and each routine's table, which has a class for each of them.
macro_rules! item_groups {
    ($($(#[$doc:meta])* $name:ident => $shape:tt,)*) => {
        /// The threads that work on one item, from the fewest to the most.
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        pub(crate) enum ItemGroup {
            $($(#[$doc])* $name,)*
        }

        pub(super) static QR: Table = Table::new(Family::Qr, &[$(item_groups!("qr.cu", $shape)),*]);
        pub(super) static SVD: Table = Table::new(Family::Svd, &[$(item_groups!("svd.cu", $shape)),*]);
        pub(super) static REFLECT: Table = Table::new(Family::Reflect, &[$(
            item_groups!("reflect.cu", $shape).shared_by(|item| ItemGroup::$name.column_blocks(item))
        ),*]);
    };
    ($source:literal, ($threads:literal, $item_threads:literal, $bytes:expr, $staged:literal)) => {
        Class {
            defines: &[("ITEM_THREADS", $item_threads), ("BYTES", $bytes), ("STAGED", $staged)],
            limit: $bytes,
            items_per_block: $threads / $item_threads,
            ..Class::new(source!("orthogonal", $source), $threads)
        }
    };
}

// A block's threads, an item's threads and its bytes of shared memory, and whether those hold the matrix.
item_groups! {
    Thread => (32, 1, 528, 1),
    Warp => (128, 32, 4608, 1),
    Block => (256, 256, BLOCK_BYTES as u32, 1),
    /// A larger block, which leaves the matrix in device memory.
    Unstaged => (1024, 1024, BLOCK_BYTES as u32, 0),
}

impl ItemGroup {
    /// The smallest item group that has so many bytes of shared memory.
    #[inline]
    pub fn holding(bytes: usize) -> Self {
        let holds = |group: &Self| bytes <= QR.classes[*group as usize].limit as usize;
        let staged = [Self::Thread, Self::Warp, Self::Block];
        staged.into_iter().find(holds).unwrap_or(Self::Unstaged)
    }

    #[inline]
    pub fn kernel(self, routine: Routine, dtype: Dtype) -> Kernel {
        match routine {
            Routine::Qr => QR.kernel(self as usize, dtype),
            Routine::Reflect => REFLECT.kernel(self as usize, dtype),
            Routine::Svd => SVD.kernel(self as usize, dtype),
        }
    }

    /// The blocks that share an item's columns. A block takes up to 64 at a time, and of tall matrices fewer.
    fn column_blocks(self, item: &Item) -> u64 {
        match self {
            Self::Thread | Self::Warp => 1,
            Self::Block | Self::Unstaged => item.n.div_ceil((4096 / item.m).clamp(1, 64)).into(),
        }
    }
}
