//! Describes a kernel by its family (the operation), its class (a range of sizes) and its element type.

use super::item::Item;
use crate::base::scalar::Dtype;
use crate::ir::Source;

/// About the most blocks in a launch whose items share blocks. In a group of mixed sizes most of
/// them find nothing to do, but each still reads its item across the bus.
pub(super) const MAX_BLOCKS: u64 = 8192;
/// The most classes in a family.
pub(super) const MAX_CLASSES: usize = 64;

pub(super) const DTYPES: [Dtype; 4] = [Dtype::F32, Dtype::F64, Dtype::C32, Dtype::C64];

/// The [`Source`] of a file in `device_code`.
macro_rules! source {
    ($folder:literal, $name:literal) => {
        $crate::ir::Source {
            name: $name,
            text: || include_str!(concat!("../device_code/", $folder, "/", $name)).into(),
        }
    };
}
pub(super) use source;

/// Defines a family's [`Table`], and an enum with a variant for each of its classes.
macro_rules! classes {
    (
        $table:ident = $family:expr;
        $(#[$doc:meta])* $vis:vis enum $name:ident {
            $($(#[$variant_doc:meta])* $variant:ident => $class:expr,)*
        }
    ) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq)]
        $vis enum $name {
            $($(#[$variant_doc])* $variant,)*
        }

        pub(super) static $table: Table = Table::new($family, &[$($class),*]);

        impl $name {
            #[inline]
            pub fn kernel(self, dtype: Dtype) -> Kernel {
                $table.kernel(self as usize, dtype)
            }
        }
    };
}
pub(super) use classes;

/// A source with its macros, and the shape of its launch.
#[derive(Clone, Copy)]
pub(super) struct Class {
    pub source: Source,
    pub defines: &'static [(&'static str, u32)],
    /// Whether the compiler may join a product and a sum. Code that must round alike in two kernels
    /// says no.
    pub contracts: bool,
    /// The types that the class is compiled for.
    pub dtypes: &'static [Dtype],
    /// The largest size that the class takes, in a measure that is its family's to choose.
    pub limit: u32,
    /// The threads in a block. The source has them as `THREADS`, unless `defines` has another.
    pub threads: u32,
    /// The bytes of dynamic shared memory that a block gets, or as many of them as the GPU allows.
    pub shared: u32,
    /// The items that a block takes. Block `x` of the grid has them from `x` times as many on.
    pub items_per_block: u32,
    /// How many blocks an item can use. It may be given more or fewer, as the grid's height.
    pub blocks: fn(&Item) -> u64,
    /// Whether a launch with this first item may start before the one ahead of it has ended, on a
    /// GPU that can do that. The kernel then waits for that one itself.
    pub overlaps: fn(&Item) -> bool,
}

impl Class {
    /// A class for all types and sizes, with one block for each item.
    pub const fn new(source: Source, threads: u32) -> Self {
        Self {
            source,
            defines: &[],
            contracts: true,
            dtypes: &DTYPES,
            limit: u32::MAX,
            threads,
            shared: 0,
            items_per_block: 1,
            blocks: |_| 1,
            overlaps: |_| false,
        }
    }

    /// The class, with so many `blocks` for an item.
    pub const fn shared_by(mut self, blocks: fn(&Item) -> u64) -> Self {
        self.blocks = blocks;
        self
    }

    /// The class, with each product and each sum rounded on its own.
    pub const fn uncontracted(mut self) -> Self {
        self.contracts = false;
        self
    }

    #[inline]
    pub fn takes(&self, dtype: Dtype, size: u32) -> bool {
        size <= self.limit && self.dtypes.contains(&dtype)
    }
}

/// Tells the [`Table`]s apart.
#[derive(Clone, Copy)]
pub(super) enum Family {
    Helper,
    Batch,
    Sparse,
    Cg,
    WeightedCg,
    Direct,
    Qr,
    Reflect,
    Svd,
    Product,
    Chain,
    Fourier,
    Llt,
    Lu,
    HighOccupancyLlt,
    HighOccupancyLu,
    Solve,
    SubwarpSolve,
}

/// The classes of one family.
pub(super) struct Table {
    pub family: Family,
    pub classes: &'static [Class],
}

impl Table {
    pub const fn new(family: Family, classes: &'static [Class]) -> Self {
        assert!(classes.len() <= MAX_CLASSES);
        Self { family, classes }
    }

    #[inline]
    pub fn kernel(&self, class: usize, dtype: Dtype) -> Kernel {
        let index = (self.family as usize * MAX_CLASSES + class) * DTYPES.len() + dtype as usize;
        Kernel {
            class: &self.classes[class],
            dtype,
            index: index as u32,
        }
    }

    /// The kernel of the first class that takes this type and size.
    #[inline]
    pub fn first(&self, dtype: Dtype, size: u32) -> Option<Kernel> {
        let takes = |class: &Class| class.takes(dtype, size);
        Some(self.kernel(self.classes.iter().position(takes)?, dtype))
    }
}

/// A class for one scalar type.
#[derive(Clone, Copy)]
pub(crate) struct Kernel {
    pub(super) class: &'static Class,
    pub(super) dtype: Dtype,
    index: u32,
}

impl Kernel {
    /// A number that no other kernel has.
    #[inline]
    pub fn index(self) -> usize {
        self.index as usize
    }
}

impl PartialEq for Kernel {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.index == other.index
    }
}
