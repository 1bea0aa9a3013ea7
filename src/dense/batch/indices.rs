//! Lists of indices into batches.

use std::fmt;
use std::sync::Arc;

use super::segments::Segments;
use crate::{Device, Op};

/// A list of indices below a bound, on a device: what a [`Batch`](super::device_batch::Batch) is gathered,
/// scattered and summed by.
///
/// Make it once and use it often, with batches of any type and shape. Clones are cheap.
///
/// # Examples
///
/// ```
/// use linflow::{Batch, Device, Indices};
///
/// # futures::executor::block_on(async {
/// let device = Device::auto().await?;
/// let nodes = Batch::from_slice(&device, 3, 1, 1, &[10.0, 20.0, 30.0]);
/// let node_of_edge = Indices::new(&device, 3, [2, 0, 2, 2]);
/// let edges = nodes.gather(&node_of_edge);
/// assert_eq!(edges.to_host().await?.as_slice(), [30.0, 10.0, 30.0, 30.0]);
/// let totals = edges.segment_sums(&node_of_edge);
/// assert_eq!(totals.to_host().await?.as_slice(), [10.0, 0.0, 90.0]);
/// # Ok::<(), linflow::Error>(()) }).unwrap();
/// ```
#[derive(Clone)]
pub struct Indices(pub(super) Arc<Segments>);

impl Indices {
    /// Starts uploading `indices`, each of which is below `bound`.
    ///
    /// They are checked and sorted during the call, in time linear in their number and the bound.
    /// For a long list, call this away from the executor.
    ///
    /// # Errors
    ///
    /// The future fails if an index is not below the bound, if the list or the bound is too large,
    /// or if memory runs out. So does every operation that uses the list.
    #[track_caller]
    pub fn new(
        device: &Device,
        bound: usize,
        indices: impl IntoIterator<Item = usize>,
    ) -> Op<Self> {
        let rows = indices.into_iter().map(|index| [index]);
        Segments::start(device, [bound], rows).wrap(Self)
    }

    /// The number of indices.
    pub fn len(&self) -> usize {
        self.0.len
    }

    /// Whether the list is empty.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The number that every index is below.
    pub fn bound(&self) -> usize {
        self.0.bounds[0]
    }

    /// The device that holds the list.
    pub fn device(&self) -> &Device {
        self.0.device()
    }
}

/// Which products [`Batch::sum_products`](super::device_batch::Batch::sum_products) adds up, on a device.
///
/// Make it once and use it often, with batches of any type and shape. Clones are cheap.
///
/// # Examples
///
/// ```
/// use linflow::{Batch, Device, Pairings};
///
/// # futures::executor::block_on(async {
/// let device = Device::auto().await?;
/// let a = Batch::from_slice(&device, 2, 1, 1, &[1.0, 2.0]);
/// let b = Batch::from_slice(&device, 2, 1, 1, &[10.0, 100.0]);
/// // The product of two polynomials: c[i + j] += a[i] * b[j].
/// let terms = [[0, 0, 0], [1, 0, 1], [1, 1, 0], [2, 1, 1]];
/// let c = a.sum_products(&b, &Pairings::new(&device, [3, 2, 2], terms));
/// assert_eq!(c.to_host().await?.as_slice(), [10.0, 120.0, 200.0]);
/// # Ok::<(), linflow::Error>(()) }).unwrap();
/// ```
#[derive(Clone)]
pub struct Pairings(pub(super) Arc<Segments>);

impl Pairings {
    /// Starts uploading `terms`, where `[k, i, j]` stands for `c[k] += a[i] * b[j]`. The `bounds` are
    /// the numbers of items in `c`, `a` and `b`.
    ///
    /// The terms are checked and sorted during the call, in time linear in their number and the
    /// first bound. For a long list, call this away from the executor.
    ///
    /// # Errors
    ///
    /// The future fails if an index is not below its bound, if the list or a bound is too large, or
    /// if memory runs out. So does every operation that uses the list.
    #[track_caller]
    pub fn new(
        device: &Device,
        bounds: [usize; 3],
        terms: impl IntoIterator<Item = [usize; 3]>,
    ) -> Op<Self> {
        Segments::start(device, bounds, terms.into_iter()).wrap(Self)
    }

    /// The number of terms.
    pub fn len(&self) -> usize {
        self.0.len
    }

    /// Whether there are no terms.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The numbers of items in the result and in the two factors.
    pub fn bounds(&self) -> [usize; 3] {
        self.0.bounds
    }

    /// The device that holds the list.
    pub fn device(&self) -> &Device {
        self.0.device()
    }
}

impl fmt::Debug for Indices {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (len, bound, device) = (self.len(), self.bound(), self.device());
        write!(f, "Indices({len} below {bound} on {device})")
    }
}

impl fmt::Debug for Pairings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (len, bounds, device) = (self.len(), self.bounds(), self.device());
        write!(f, "Pairings({len} below {bounds:?} on {device})")
    }
}
