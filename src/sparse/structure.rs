//! A pattern on a device, and what has been derived from it.

use std::sync::{Arc, LazyLock, Weak};

use super::kept::Kept;
use crate::base::host_sparse::{Pattern, check_size};
use crate::base::{call_site, host_memory};
use crate::dense::Layout;
use crate::{Device, DeviceMatrix, Result, Stream};

/// The most integers that the caller's thread copies or rearranges itself.
pub(super) const INLINE_WORK: usize = 1 << 12;

/// A pattern keeps alive those that come from it in up to so many steps. Without a limit, the first
/// matrix of a loop such as `s = s + a` would keep the patterns of all the others.
const DEEPEST: u8 = 6;

/// A value that is made on first use, which for a large one must be on a worker thread.
type Lazy<T> = Arc<LazyLock<T, Box<dyn FnOnce() -> T + Send>>>;

fn lazy<T>(make: impl FnOnce() -> T + Send + 'static) -> Lazy<T> {
    Arc::new(LazyLock::new(Box::new(make)))
}

/// What matrices with the same pattern share.
pub(super) struct Structure {
    pub host: Lazy<Arc<Pattern>>,
    pub layout: Arc<Layout>,
    pub entries: usize,
    /// The entry that each input value goes to, if the pattern came from a [`HostSparse`](crate::HostSparse).
    pub targets: Option<Arc<Vec<u32>>>,
    /// The pattern that takes values to those targets.
    scatter: Kept<Arc<Self>>,
    transpose: Kept<Transpose>,
    /// The last sum that had this pattern on its left.
    pub last_sum: Kept<Symbolic>,
    pub last_product: Kept<Symbolic>,
    /// How many patterns in a row may be keeping this one alive.
    depth: u8,
}

#[derive(Clone)]
pub(super) struct Transpose {
    pub structure: Arc<Structure>,
    /// For each of its entries, the index of the one that it comes from.
    pub order: DeviceMatrix<f32>,
}

/// The symbolic part of a sum or a product, which depends only on the operands' patterns.
#[derive(Clone)]
pub(super) struct Symbolic {
    /// The right operand's pattern.
    pub partner: Weak<Layout>,
    pub result: Arc<Structure>,
    /// The lists of indices that the result's values are computed by.
    pub indices: Vec<DeviceMatrix<f32>>,
}

/// Fails unless the host has room to make so many integers, and a copy of them to upload.
pub(super) fn check_room(len: usize) -> Result<()> {
    host_memory::check(len.saturating_mul(2 * size_of::<u32>()))
}

/// Starts uploading `len` integers, which take `work` to make.
#[track_caller]
pub(super) fn upload(
    device: &Device,
    (len, work): (usize, usize),
    make: impl FnOnce() -> Vec<u32> + Send + 'static,
) -> DeviceMatrix<f32> {
    let bits = || make().into_iter().map(f32::from_bits).collect();
    match work <= INLINE_WORK {
        true => DeviceMatrix::from_vec(device, len, 1, bits()).into_inner(),
        false => DeviceMatrix::from_worker(device, len, bits),
    }
}

/// Starts work whose result is kept for any later caller, and so must not be on this caller's
/// stream. There it could wait for a job that needs the result.
pub(super) fn off_stream<R>(device: &Device, start: impl FnOnce() -> R) -> R {
    Stream::new(device).run(start)
}

impl Structure {
    #[track_caller]
    pub fn new(
        device: &Device,
        pattern: Arc<Pattern>,
        targets: Option<Arc<Vec<u32>>>,
    ) -> Arc<Self> {
        let (shape, entries) = (pattern.shape(), pattern.entries());
        let structure = Self::start(device, (shape, entries), lazy(|| pattern), 0);
        Arc::new(Self {
            targets,
            ..structure
        })
    }

    /// The pattern of the identity, whose size has been checked.
    #[track_caller]
    pub fn diagonal(device: &Device, n: usize) -> Arc<Self> {
        let host = lazy(move || Arc::new(Pattern::diagonal(n)));
        Self::start(device, ((n, n), n), host, 0).into()
    }

    /// A pattern for this one to keep. Matrices get it through [`lend`](Self::lend).
    #[track_caller]
    pub fn derive(&self, pattern: Pattern) -> Arc<Self> {
        let (size, device) = ((pattern.shape(), pattern.entries()), self.device());
        Self::start(device, size, lazy(|| Arc::new(pattern)), self.depth + 1).into()
    }

    /// This pattern, or if it lies too deep a copy that remembers for itself.
    pub fn lend(self: &Arc<Self>) -> Arc<Self> {
        if self.depth < DEEPEST {
            return Arc::clone(self);
        }
        Arc::new(Self {
            host: Arc::clone(&self.host),
            layout: Arc::clone(&self.layout),
            entries: self.entries,
            targets: self.targets.clone(),
            scatter: Kept::default(),
            transpose: Kept::default(),
            last_sum: Kept::default(),
            last_product: Kept::default(),
            depth: 0,
        })
    }

    pub fn device(&self) -> &Device {
        self.layout.pattern.device()
    }

    #[track_caller]
    fn start(
        device: &Device,
        (shape, entries): ((usize, usize), usize),
        host: Lazy<Arc<Pattern>>,
        depth: u8,
    ) -> Self {
        let (source, len) = (Arc::clone(&host), shape.0 + 1 + entries);
        let pattern = upload(device, (len, len + shape.1), move || {
            source.indices().to_vec()
        });
        Self {
            host,
            layout: Arc::new(Layout { shape, pattern }),
            entries,
            targets: None,
            scatter: Kept::default(),
            transpose: Kept::default(),
            last_sum: Kept::default(),
            last_product: Kept::default(),
            depth,
        }
    }

    /// About the steps that one pass over the pattern takes.
    pub fn work(&self) -> usize {
        self.layout.shape.0 + self.layout.shape.1 + 1 + self.entries
    }

    /// The pattern whose matrix of ones turns values in the input's order into those of the entries.
    #[track_caller]
    pub fn scatter(&self, targets: &Arc<Vec<u32>>) -> Result<Arc<Self>> {
        let _site = call_site::hold();
        if let Some(scatter) = self.scatter.get() {
            return Ok(scatter);
        }
        let ((rows, count), targets) = ((self.entries, targets.len()), Arc::clone(targets));
        check_size((rows, count), count)?;
        check_room(rows + 2 * count)?;
        let host = lazy(move || Arc::new(Pattern::scatter(rows, &targets)));
        let start = || Self::start(self.device(), ((rows, count), count), host, 0);
        let scatter = Arc::new(off_stream(self.device(), start));
        Ok((self.scatter).set(Arc::clone(&scatter), [&scatter.layout.pattern]))
    }

    pub fn transpose(&self) -> Result<Transpose> {
        if let Some(transpose) = self.transpose.get() {
            return Ok(transpose);
        }
        let ((rows, cols), source) = (self.layout.shape, Arc::clone(&self.host));
        check_room(cols + 2 * self.entries)?;
        let both = lazy(move || {
            let (pattern, order) = source.transpose();
            (Arc::new(pattern), order)
        });
        let (first, device) = (Arc::clone(&both), self.device());
        let host = lazy(move || Arc::clone(&first.0));
        let (structure, order) = off_stream(device, || {
            let structure = Self::start(device, ((cols, rows), self.entries), host, self.depth + 1);
            (
                Arc::new(structure),
                upload(device, (self.entries, self.work()), move || both.1.clone()),
            )
        });
        let parts = [structure.layout.pattern.clone(), order.clone()];
        Ok(self.transpose.set(Transpose { structure, order }, &parts))
    }
}

/// Runs `job`, which takes so much `work`, where that holds nothing up.
pub(super) async fn on_host<R: Send + 'static>(
    work: usize,
    job: impl FnOnce() -> R + Send + 'static,
) -> R {
    match work <= INLINE_WORK {
        true => job(),
        false => crate::runtime::unblock(job).await,
    }
}
