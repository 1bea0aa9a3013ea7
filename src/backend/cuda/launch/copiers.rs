//! The threads that help one queue to copy ordinary memory to and from pinned memory.

use std::cell::OnceCell;
use std::sync::LazyLock;
use std::thread;

use rayon::{ThreadPool, ThreadPoolBuilder};

/// The most threads that share a copy, with the queue's own.
pub(crate) static COPY_THREADS: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, |n| (n.get() / 2).clamp(1, 8)));

/// The threads start on first need, and end with the queue. Starting them for each copy would take as long as
/// copying a few MiB.
#[derive(Default)]
pub(crate) struct Copiers(OnceCell<Option<ThreadPool>>);

impl Copiers {
    /// The threads, unless the system has none to give.
    pub fn pool(&self) -> Option<&ThreadPool> {
        let build = || {
            let builder = ThreadPoolBuilder::new().num_threads((*COPY_THREADS - 1).max(1));
            let builder = builder.thread_name(|index| format!("linflow-copy-{index}"));
            builder.build().ok()
        };
        self.0.get_or_init(build).as_ref()
    }
}
