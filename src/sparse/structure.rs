//! A pattern on a device, and what has been derived from it.

use std::sync::{Arc, Weak};

use super::host_work::{check_room, off_stream, on_host, upload};
use super::kept::Kept;
use crate::backend::sparse_direct::HostPattern;
use crate::base::call_site;
use crate::base::host_sparse::{Pattern, check_size, copied};
use crate::dense::{Layout, Operation, Word};
use crate::ir::{Entries, Opcode, Symbolic};
use crate::{Device, DeviceMatrix, Result, Scalar};

/// A pattern keeps alive those that come from it in up to so many steps. Without a limit, the first
/// matrix of a loop such as `s = s + a` would keep the patterns of all the others.
const DEEPEST: u8 = 6;

/// What matrices with the same pattern share.
pub(crate) struct Structure {
    pub layout: Arc<Layout>,
    pub entries: usize,
    /// The host has a pattern that came from there, and one that it has once needed.
    pub(super) host: HostPattern,
    /// The entry that each input value goes to, if the pattern came from a [`HostSparse`](crate::HostSparse).
    pub(super) targets: Option<Arc<Vec<u32>>>,
    /// The pattern that takes values to those targets.
    scatter: Kept<Arc<Self>>,
    transpose: Kept<Arc<Self>>,
    /// The pattern with all of the diagonal, or `None` if this one has that.
    pub(super) with_diagonal: Kept<Option<Arc<Self>>>,
    /// The last sum that had this pattern on its left.
    pub(super) last_sum: Kept<Derived>,
    pub(super) last_product: Kept<Derived>,
    /// How many patterns in a row may be keeping this one alive.
    depth: u8,
}

/// The pattern of the right operand of a sum or a product, and that of the result.
pub(super) type Derived = (Weak<Layout>, Arc<Structure>);

impl Structure {
    pub(super) fn on_device(
        shape: (usize, usize),
        entries: usize,
        pattern: DeviceMatrix<Word>,
    ) -> Self {
        Self::of(Arc::new(Layout { shape, pattern }), entries)
    }

    fn of(layout: Arc<Layout>, entries: usize) -> Self {
        let (host, scatter, transpose, with_diagonal, last_sum, last_product) = Default::default();
        Self {
            layout,
            entries,
            host,
            targets: None,
            scatter,
            transpose,
            with_diagonal,
            last_sum,
            last_product,
            depth: 0,
        }
    }

    #[track_caller]
    pub fn new(
        device: &Device,
        pattern: Arc<Pattern>,
        targets: Option<Arc<Vec<u32>>>,
    ) -> Arc<Self> {
        let source = Arc::clone(&pattern);
        let copy = move || copied(source.indices()).unwrap_or_else(|_| source.indices().to_vec());
        let indices = upload(device, pattern.indices().len(), copy);
        let structure = Self::on_device(pattern.shape(), pattern.entries(), indices);
        Arc::new(Self {
            host: Arc::new(pattern.into()),
            targets,
            ..structure
        })
    }

    /// The pattern of the identity, whose size has been checked.
    #[track_caller]
    pub(super) fn diagonal(device: &Device, n: usize) -> Arc<Self> {
        Self::picking(device, (n, n), move || 0..n as u32).into()
    }

    /// A pattern with one entry in each row, in these `columns`. Its size has been checked.
    #[track_caller]
    fn picking<C: IntoIterator<Item = u32>>(
        device: &Device,
        (rows, cols): (usize, usize),
        columns: impl FnOnce() -> C + Send + 'static,
    ) -> Self {
        let indices = move || (0..=rows as u32).chain(columns()).collect();
        Self::on_device((rows, cols), rows, upload(device, 2 * rows + 1, indices))
    }

    /// The pattern whose matrix of ones takes these elements from a column of length `len`.
    #[track_caller]
    pub(super) fn selection(device: &Device, picked: Arc<Vec<u32>>, len: usize) -> Result<Self> {
        let count = picked.len();
        check_size((count, len), count)?;
        check_room(2 * count)?;
        Ok(Self::picking(device, (count, len), move || {
            (0..count).map(move |i| picked[i])
        }))
    }

    /// Makes `derived` a pattern for this one to keep. Matrices get it through [`share`](Self::share).
    pub(super) fn child(&self, derived: Self) -> Arc<Self> {
        Arc::new(Self {
            depth: self.depth + 1,
            ..derived
        })
    }

    /// This pattern, or if it lies too deep a copy that remembers for itself.
    pub(super) fn share(self: &Arc<Self>) -> Arc<Self> {
        if self.depth < DEEPEST {
            return Arc::clone(self);
        }
        Arc::new(Self {
            host: Arc::clone(&self.host),
            targets: self.targets.clone(),
            ..Self::of(Arc::clone(&self.layout), self.entries)
        })
    }

    pub fn device(&self) -> &Device {
        self.layout.pattern.device()
    }

    pub fn shape(&self) -> (usize, usize) {
        self.layout.shape
    }

    /// Whether the two are known to be one pattern.
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.layout, &other.layout)
    }

    /// About the steps that one pass over the pattern takes.
    pub fn work(&self) -> usize {
        self.shape().0 + self.shape().1 + 1 + self.entries
    }

    /// Begins an operation that finds values of `T` for this pattern, from a matrix of so many rows.
    #[track_caller]
    pub(super) fn values<T: Scalar>(&self, kind: Entries, rows: usize) -> Operation<'_> {
        let mut operation = Operation::new::<T>(self.device(), Opcode::Entries(kind));
        operation
            .input(1, &self.layout.pattern)
            .constant(0, (self.shape().0 as f64, rows as f64));
        operation
    }

    /// The host's copy, which the first call may have to download.
    pub async fn host(&self) -> Result<Arc<Pattern>> {
        if let Some(pattern) = self.host.get() {
            return Ok(Arc::clone(pattern));
        }
        let words = self.layout.pattern.to_host().await?;
        let indices = on_host(self.work(), move || {
            copied(bytemuck::cast_slice(words.as_slice()))
        })
        .await?;
        let pattern = || Arc::new(Pattern::from_valid(self.shape(), indices));
        Ok(Arc::clone(self.host.get_or_init(pattern)))
    }

    /// The pattern whose matrix of ones turns values in the input's order into those of the entries.
    #[track_caller]
    pub(super) fn scatter(&self, targets: &Arc<Vec<u32>>) -> Result<Arc<Self>> {
        let _site = call_site::hold();
        self.scatter.get(self.device()).or_else(|vacancy| {
            let gather = || Self::selection(self.device(), Arc::clone(targets), self.entries);
            let scatter = Arc::new(off_stream(self.device(), || {
                gather().map(|gather| gather.transposed())
            })?);
            Ok(vacancy.fill(Arc::clone(&scatter), [&scatter.layout.pattern]))
        })
    }

    /// Starts making the pattern of the transpose, which this one does not keep.
    #[track_caller]
    pub fn transposed(&self) -> Self {
        let (rows, cols) = self.shape();
        let mut operation =
            Operation::new::<Word>(self.device(), Opcode::Symbolic(Symbolic::Transpose));
        operation
            .input(1, &self.layout.pattern)
            .constant(0, (cols as f64, rows as f64));
        operation.constant(1, (rows as f64, 0.0));
        let pattern = operation.produce((cols + 1 + self.entries, 1));
        Self::on_device((cols, rows), self.entries, pattern.into_inner())
    }

    /// The pattern of the transpose, which is made once.
    pub(super) fn transpose(&self) -> Arc<Self> {
        self.transpose.get(self.device()).unwrap_or_else(|vacancy| {
            let transpose = self.child(off_stream(self.device(), || self.transposed()));
            vacancy.fill(Arc::clone(&transpose), [&transpose.layout.pattern])
        })
    }
}
