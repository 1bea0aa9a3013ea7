//! The product kernels, and how a call is described to them.

use super::class::{Class, Family, Kernel, Table, classes, source};
use super::item::Item;
use crate::base::scalar::Dtype;
use crate::ir::{Call, Opcode, Product, shared};

shared! {
    HEADER = "product.h";

    /// The flag that says which triangle the next three mean.
    const UPPER: u32 = 1;
    const SELF_ADJOINT_A: u32 = 2;
    const SELF_ADJOINT_B: u32 = 4;
    const TRIANGLE_OF_C: u32 = 8;
    /// The flag by which a direct kernel's neighbouring threads take the slices of one element, and not the
    /// same slice of several.
    const ALONG: u32 = 16;
    /// The place in a direct kernel's flags of the logarithm of the number of slices, which has three bits.
    const SLICES_SHIFT: u32 = 5;
    /// The side of the square of c that a block of [`Method::Tiled`] takes.
    pub(crate) const TILE: u64 = 32;
}

const DIRECT_THREADS: u32 = 256;
/// About how many threads keep a large GPU busy.
const GPU_THREADS: u64 = 1 << 17;
const MAX_SLICES: u64 = 32;
/// The most elements in an item of [`Method::DirectBatch`], whose slices a block counts in 31 bits.
pub(crate) const BATCH_ELEMENTS: u64 = 1 << 17;

/// The threads that an item of a direct kernel can use.
fn threads(item: &Item) -> u64 {
    item.elements() << (item.flags >> SLICES_SHIFT)
}

classes! {
    PRODUCTS = Family::Product;

    /// How one of our kernels computes a product.
    pub(crate) enum Method {
        /// A few threads for each element, with no reuse but the caches'. It has the least latency.
        Direct => Class {
            defines: &[("BATCH", 0)],
            blocks: |item| threads(item).div_ceil(DIRECT_THREADS.into()),
            ..Class::new(source!("product", "product_direct.cu"), DIRECT_THREADS)
        },
        /// The direct method for a batch, whose items share blocks.
        DirectBatch => Class {
            defines: &[("BATCH", 1)],
            items_per_block: DIRECT_THREADS,
            blocks: threads,
            ..Class::new(source!("product", "product_direct.cu"), DIRECT_THREADS)
        },
        /// Tiles in shared memory. It has several times the throughput, and takes any shape.
        Tiled => Class::new(source!("product", "product_tiled.cu"), 128)
            .shared_by(|item| u64::from(item.m).div_ceil(TILE) * u64::from(item.n).div_ceil(TILE)),
    }
}

impl Method {
    /// Describes a product that shares its launch with so many `items`, itself included.
    #[inline]
    pub fn item(self, call: &Call, items: u64) -> Item {
        let (upper, structure) = match call.opcode {
            Opcode::Product(Product::SelfAdjoint { upper, right }) => match right {
                false => (upper, SELF_ADJOINT_A),
                true => (upper, SELF_ADJOINT_B),
            },
            Opcode::Product(Product::RankUpdate { upper }) => (upper, TRIANGLE_OF_C),
            _ => (false, 0),
        };
        let slicing = match self {
            Self::Tiled => 0,
            Self::Direct | Self::DirectBatch => slicing(call, items),
        };
        let triangle = if upper { UPPER } else { 0 };
        Item {
            k: depth(call),
            ..Item::of(call, triangle | structure | slicing)
        }
    }
}

/// The terms in each element of a product. With a constant factor of zero, there are none.
#[inline]
pub(crate) fn depth(call: &Call) -> u32 {
    let alpha = call.constants[0];
    if alpha.re == 0.0 && alpha.im == 0.0 {
        0
    } else {
        call.args[1].cols
    }
}

/// The flags that say how a direct kernel's threads share an element. More slices shorten the wait
/// for memory while the GPU has idle threads, and only add instructions once it has none.
#[inline]
fn slicing(call: &Call, items: u64) -> u32 {
    let ([c, a, b, ..], k) = (&call.operands(), u64::from(depth(call)));
    // Whether the factor that takes more reading lies along the inner dimension.
    let along = match c.rows >= c.cols.min(8) {
        true => a.transposed,
        false => !b.transposed,
    };
    // That one needs a few slices anyway, for a warp to read whole sectors.
    let least = (k / 256).max(if along { 8 } else { 1 });
    let idle = GPU_THREADS / (c.len() as u64 * items);
    let slices = idle.max(least).min(k / 8).clamp(1, MAX_SLICES);
    slices.ilog2() << SLICES_SHIFT | if along { ALONG } else { 0 }
}
