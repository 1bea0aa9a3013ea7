//! The kernels that only batches need, and how a call is described to them.

use super::class::{Class, Family, Kernel, Table, classes, source};
use super::item::Item;
use crate::base::scalar::Dtype;
use crate::ir::{Call, Indexed, Reduction, View, shared};

const THREADS: u32 = 256;
/// The most elements in an item that one thread reduces, and that one warp does.
const THREAD_ELEMENTS: usize = 16;
const WARP_ELEMENTS: usize = 2048;

shared! {
    HEADER = "batch.h";

    /// `indexed.cu`'s flag for members that are pairs.
    const PAIRS: u32 = 8;
}

classes! {
    BATCH = Family::Batch;

    /// The kernels for batches.
    pub(crate) enum BatchKernel {
        Indexed => Class::new(source!("batch", "indexed.cu"), THREADS)
            .shared_by(|item| (item.elements() * u64::from(item.ld[0])).div_ceil(THREADS.into())),
        Reduce => Class {
            items_per_block: THREADS,
            blocks: |item| item.k.into(),
            ..Class::new(source!("batch", "reduce_batch.cu"), THREADS)
        },
    }
}

pub(crate) fn indexed_item(kind: Indexed, call: &Call) -> Item {
    let ([out, x, y, _, members], (m, n)) = (&call.operands(), kind.item_shape(call));
    let k = match kind {
        Indexed::Tile => out.rows / m,
        Indexed::Untile => x.rows / m,
        Indexed::FirstFailure => call.constants[0].re as u32,
        _ => x.cols,
    };
    let pairs = if members.rows == 2 { PAIRS } else { 0 };
    let stride = |view: &View| view.stride / u32::from(out.element);
    Item {
        m,
        n,
        k,
        ld: [kind.count(call) as u32, x.ld, y.ld, stride(x), stride(y)],
        ..Item::of(call, kind as u32 | pairs)
    }
}

pub(crate) fn reduce_item(kind: Reduction, call: &Call) -> Item {
    let a = &call.args[1];
    let k = match a.len() {
        len if len <= THREAD_ELEMENTS => 1,
        len if len <= WARP_ELEMENTS => 32,
        _ => THREADS,
    };
    Item {
        m: a.rows,
        n: a.cols,
        k,
        ..Item::of(call, kind as u32)
    }
}
