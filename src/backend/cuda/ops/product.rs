//! Matrix products: our kernels while a launch costs more than the arithmetic, and then cuBLAS.

use num_complex::Complex;

use super::elementwise;
use super::route::Route;
use crate::backend::cuda::kernels::Kernel;
use crate::backend::cuda::kernels::product::{BATCH_ELEMENTS, Method, TILE, depth};
use crate::backend::cuda::launch::group::Group;
use crate::backend::cuda::vendor::product as vendor;
use crate::base::scalar::Dtype;
use crate::ir::{Call, Combine, Opcode, Product, Space, View};
use crate::{Precision, Result};

/// The most terms, and the most in one element, for the direct kernels.
const DIRECT_TERMS: u64 = 1 << 22;
const DIRECT_DEPTH: u64 = 4096;
/// The most rows or columns of a thin product, whose tiles would be mostly empty.
const THIN: u64 = 8;
/// The highest [cost](Shape::direct_cost), that of order 128, at which a launch ends sooner with a direct
/// kernel than with tiles.
const DIRECT_COST: u64 = 9 << 18;
/// The most terms in an item for which the direct kernel beats cuBLAS in a batch of any length.
const TINY_TERMS: u64 = 12 * 12 * 12;
const TINY_TERMS_C64: u64 = 9 * 9 * 9;
/// The highest [cost](Shape::tiled_cost) for tiles, and the most terms in an element. That is real
/// order 400 or complex order 256, where a product takes the GPU as long as cuBLAS takes the host.
const TILED_COST: u64 = 72 << 20;
const TILED_DEPTH: u64 = 2048;
/// The highest cost and the most terms for tiles that are short work, at real order 256. Up to there,
/// even a lone product is no slower.
const SHORT_COST: u64 = 18 << 20;
const SHORT_DEPTH: u64 = 512;
/// The largest order of a narrow rank update. With more terms than that, it gives `syrk` too few tiles to
/// fill the GPU, while a general product also splits the inner dimension.
const NARROW_ORDER: u32 = 512;

/// An m×k matrix times a k×n one.
#[derive(Clone, Copy)]
struct Shape {
    m: u64,
    n: u64,
    k: u64,
    dtype: Dtype,
}

impl Shape {
    #[inline]
    fn of(call: &Call) -> Self {
        Self {
            m: call.args[0].rows.into(),
            n: call.args[0].cols.into(),
            k: depth(call).into(),
            dtype: call.dtype,
        }
    }

    #[inline]
    fn elements(self) -> u64 {
        self.m * self.n
    }

    #[inline]
    fn terms(self) -> u64 {
        self.elements().saturating_mul(self.k.max(1))
    }

    /// The cost of a direct kernel in terms read, with an allowance for each element.
    #[inline]
    fn direct_cost(self) -> u64 {
        self.elements().saturating_mul(self.k + 16)
    }

    /// The cost of the tiled kernel in real multiplications, of whole tiles, with an allowance for each
    /// element.
    #[inline]
    fn tiled_cost(self) -> u64 {
        let per_term = if self.dtype.is_complex() { 4 } else { 1 };
        let elements = self.m.next_multiple_of(TILE) * self.n.next_multiple_of(TILE);
        elements.saturating_mul(self.k * per_term + 32)
    }

    #[inline]
    fn fits_direct(self) -> bool {
        self.terms() <= DIRECT_TERMS && self.k <= DIRECT_DEPTH
    }

    /// Whether so many `items` are few enough for tiles. A product without terms always is, since
    /// cuBLAS does not promise to leave its factors unread.
    #[inline]
    fn fits_tiles(self, items: u64) -> bool {
        self.k == 0
            || (self.tiled_cost().saturating_mul(items) <= TILED_COST && self.k <= TILED_DEPTH)
    }
}

/// The kernel for a call, unless cuBLAS takes it.
#[inline]
fn method(call: &Call) -> Option<Method> {
    let shape = Shape::of(call);
    if call.is_batch() {
        return batch_method(call, shape);
    }
    let Shape { m, n, k, .. } = shape;
    let few_tiles = shape.elements() <= TILE * TILE || m.min(n) <= THIN || k > SHORT_DEPTH;
    if few_tiles && shape.fits_direct() {
        return Some(Method::Direct);
    }
    shape.fits_tiles(1).then_some(Method::Tiled)
}

fn batch_method(call: &Call, shape: Shape) -> Option<Method> {
    let (count, elements) = (u64::from(call.count), shape.elements());
    let is_general = matches!(call.opcode, Opcode::Product(Product::General(_)));
    let tiny = match call.dtype {
        Dtype::C64 => TINY_TERMS_C64,
        _ => TINY_TERMS,
    };
    // Nothing is read often enough to be worth a tile, unless the items share their matrix.
    let shares_a = is_general && call.args[1].stride == 0;
    let little_reuse = elements <= 16 || (shape.m.min(shape.n) == 1 && !shares_a);
    let suits_direct = shape.terms() <= tiny
        || little_reuse
        || shape.direct_cost().saturating_mul(count) <= DIRECT_COST;
    if suits_direct && shape.fits_direct() && elements <= BATCH_ELEMENTS {
        return Some(Method::DirectBatch);
    }
    // cuBLAS has batches only of general products.
    let items = if is_general { count } else { 1 };
    shape.fits_tiles(items).then_some(Method::Tiled)
}

#[inline]
fn is_short(call: &Call, method: Method) -> bool {
    let shape = Shape::of(call);
    method != Method::Tiled || (shape.tiled_cost() <= SHORT_COST && shape.k <= SHORT_DEPTH)
}

/// The kernel that may run in place of the one that a call is routed to.
#[inline]
pub(super) fn alternative(call: &Call, routed: Kernel) -> Option<Kernel> {
    let is_tiled = routed == Method::Tiled.kernel(call.dtype);
    (is_tiled && !call.is_batch()).then(|| Method::Direct.kernel(call.dtype))
}

#[inline]
pub(super) fn route(call: &Call) -> Route {
    let Some(method) = method(call) else {
        return Route::SOLO;
    };
    let short = is_short(call, method);
    // A rank update leaves half of its output alone.
    let writes_all = !matches!(call.opcode, Opcode::Product(Product::RankUpdate { .. }));
    Route::Kernel {
        kernel: method.kernel(call.dtype),
        short,
        inlines_download: short && writes_all,
    }
}

/// What runs a group that was routed to tiles. They pay only if there are enough of them.
fn reconsider_tiles(calls: &[Call]) -> Option<Method> {
    let first = &calls[0];
    let costs = calls.iter().map(|call| Shape::of(call).direct_cost());
    if first.is_batch() {
        Some(Method::Tiled)
    } else if costs.fold(0, u64::saturating_add) <= DIRECT_COST {
        Some(Method::Direct)
    } else if calls.len() == 1 && !is_short(first, Method::Tiled) && depth(first) > 0 {
        None
    } else {
        Some(Method::Tiled)
    }
}

/// # Safety
///
/// As for [`Queue::launch`](crate::backend::interface::Queue::launch).
pub(super) unsafe fn run(group: &mut Group<'_>, calls: &[Call]) -> Result<()> {
    let (mut method, dtype) = (method(&calls[0]), calls[0].dtype);
    if method == Some(Method::Tiled) {
        method = reconsider_tiles(calls);
        if method.is_some() && !calls[0].is_batch() {
            // Calls are short only once both are loaded.
            group.context.kernels.load(Method::Direct.kernel(dtype))?;
            group.context.kernels.load(Method::Tiled.kernel(dtype))?;
        }
    }
    let items = |call: &Call| match call.is_batch() {
        true => call.count.into(),
        false => calls.len() as u64,
    };
    // SAFETY: the caller's promise, and the method's limits on size were checked in choosing it.
    unsafe {
        match method {
            Some(method) => group.run_calls(method.kernel(dtype), calls, |call| {
                method.item(call, items(call))
            }),
            None => calls.iter().try_for_each(|call| run_vendor(group, call)),
        }
    }
}

/// # Safety
///
/// As for [`run`]. The call has terms, and no inline download.
unsafe fn run_vendor(group: &mut Group<'_>, call: &Call) -> Result<()> {
    let Opcode::Product(kind) = call.opcode else {
        unreachable!("a group is of one kind")
    };
    let ([c, a, _, alpha, _], absent) = (call.operands(), View::default());
    // SAFETY: the caller's promise, and a bare product has the shape of `c` and is `c` or scratch.
    unsafe {
        match kind {
            // cuBLAS could read α on the device, but may then multiply a NaN by its zero.
            Product::General(precision) if alpha.is_present() => {
                let reads_c = call.constants[1] != Complex::ZERO;
                let product = if reads_c { spare(group, call)? } else { c };
                bare_product(group, call, product, precision)?;
                let sum = Call {
                    opcode: Opcode::Combine(Combine::Sum),
                    args: [c, product, c, alpha, absent].into(),
                    ..call.clone()
                };
                elementwise::run(group, &[sum])
            }
            Product::General(precision) => vendor::general(group, call, precision),
            Product::RankUpdate { .. } if c.rows <= NARROW_ORDER && a.cols > NARROW_ORDER => {
                let product = spare(group, call)?;
                bare_product(group, call, product, Precision::Default)?;
                let merge = Call {
                    args: [c, product, absent, absent, absent].into(),
                    ..call.clone()
                };
                let item = |call: &Call| Method::Direct.item(call, u32::MAX.into());
                group.run_calls(Method::Direct.kernel(call.dtype), &[merge], item)
            }
            Product::RankUpdate { upper } => (0..call.count)
                .try_for_each(|index| vendor::rank_update(group, &call.item(index, 0), upper)),
            Product::SelfAdjoint { upper, right } => (0..call.count).try_for_each(|index| {
                vendor::self_adjoint(group, &call.item(index, 0), upper, right)
            }),
        }
    }
}

/// Scratch with the shape of a call's output.
fn spare(group: &mut Group<'_>, call: &Call) -> Result<View> {
    let c = call.args[0];
    let bytes = c.bytes().saturating_mul(call.count as usize);
    Ok(View {
        address: group.scratch.take(Space::Device, bytes)?,
        ld: c.rows,
        // The items of `c` lie at least so far apart, so this fits.
        stride: if call.count > 1 { c.bytes() as u32 } else { 0 },
        ..c
    })
}

/// Writes a·b, without coefficients or structure, to `out`.
///
/// # Safety
///
/// As for [`run`], if `out` were the call's output.
unsafe fn bare_product(
    group: &mut Group<'_>,
    call: &Call,
    out: View,
    precision: Precision,
) -> Result<()> {
    let mut bare = call.clone();
    (bare.args[0], bare.constants) = (out, [Complex::ONE, Complex::ZERO]);
    // SAFETY: the caller's promise.
    unsafe { vendor::general(group, &bare, precision) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn product(m: u32, n: u32, k: u32, count: u32) -> Call {
        let opcode = Opcode::Product(Product::General(Precision::Default));
        let mut call = Call::new(opcode, Dtype::F64);
        for (arg, (rows, cols)) in call.args.iter_mut().zip([(m, n), (m, k), (k, n)]) {
            *arg = View::packed::<f64>(rows, cols);
        }
        (call.constants[0], call.count) = (Complex::ONE, count);
        call
    }

    #[test]
    fn all_products_of_a_small_filter_share_one_short_kernel() {
        let sizes = [1, 6, 12];
        for index in 0..27 {
            let [m, n, k] = [1, 3, 9].map(|step| sizes[index / step % 3]);
            let route = route(&product(m, n, k, 1));
            let direct = Method::Direct.kernel(Dtype::F64);
            assert!(
                matches!(route, Route::Kernel { kernel, short: true, inlines_download: true } if kernel == direct)
            );
        }
    }

    #[test]
    fn the_largest_shapes_go_to_the_library() {
        let most = i32::MAX as u32;
        for count in [1, u32::MAX] {
            assert!(method(&product(most, most, most, count)).is_none());
        }
    }
}
