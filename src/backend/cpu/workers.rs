//! Spreads a group of calls over the cores.
//!
//! The launching thread works too, and waits only for calls that a helper has begun. So a small
//! group finishes promptly even while a large factorization occupies the whole pool.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use faer::Par;
use rayon::{ThreadPool, ThreadPoolBuilder};

use super::{dispatch, fft};
use crate::backend::interface::Budget;
use crate::base::host_memory;
use crate::ir::{Call, Opcode, Product};
use crate::{Error, ErrorKind, Result};

/// The [work](Call::work) that pays for waking one more thread.
const WORK_PER_HELPER: u64 = 40_000;
/// What any call costs, in the same unit.
const WORK_PER_CALL: u64 = 500;
/// The least work that is worth splitting within one call.
const PARALLEL_WORK: u64 = 1 << 23;
/// The least bytes of temporaries that count towards the memory limit.
const LARGE_TEMPORARIES: usize = 8 << 20;
/// How long to look for the helpers' last calls before sleeping.
const SPIN: Duration = Duration::from_micros(50);

/// The work of all of a call's items, with what each costs however small it is.
pub(super) fn cost(call: &Call) -> u64 {
    call.total_work()
        .saturating_add(WORK_PER_CALL * u64::from(call.count))
}

/// About the most bytes that one item allocates for itself, where that is more than a few columns.
/// faer and rustfft end the process if they cannot have them.
fn temporaries(call: &Call, threads: usize) -> usize {
    let copies = match call.opcode {
        Opcode::Fft { .. } => return fft::temporaries(call, threads),
        Opcode::Svd if call.args[2].is_present() => 8,
        Opcode::Eigen { vectors: true, .. } => 8,
        Opcode::Svd | Opcode::Eigen { .. } => 3,
        Opcode::Product(Product::SelfAdjoint { .. } | Product::RankUpdate { .. }) => 1,
        Opcode::Product(Product::General(_))
        | Opcode::Nop
        | Opcode::Transfer
        | Opcode::Map(_)
        | Opcode::Combine(_)
        | Opcode::Llt { .. }
        | Opcode::Lu
        | Opcode::Solve(_)
        | Opcode::Triangular { .. }
        | Opcode::Qr(_)
        | Opcode::FormQ
        | Opcode::LeastSquares { .. }
        | Opcode::LogDeterminant
        | Opcode::Determinant
        | Opcode::Estimate(_)
        | Opcode::Reduce(_)
        | Opcode::Indexed(_)
        | Opcode::Arithmetic(_)
        | Opcode::Sparse(_)
        | Opcode::Scaling(_)
        | Opcode::Cg { .. }
        | Opcode::Procedure => return 0,
    };
    let largest = call.args.iter().map(|view| view.bytes()).max();
    largest.unwrap_or(0).saturating_mul(copies)
}

pub(crate) struct Workers {
    threads: usize,
    /// Started on first need. `None` if the system has no threads to give.
    pool: OnceLock<Option<ThreadPool>>,
}

impl Workers {
    pub fn new() -> Self {
        let threads = thread::available_parallelism().map_or(1, usize::from);
        let pool = OnceLock::new();
        Self { threads, pool }
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    fn pool(&self) -> Option<&ThreadPool> {
        let build = || {
            let builder = ThreadPoolBuilder::new().num_threads(self.threads);
            let builder = builder.thread_name(|i| format!("linflow-cpu-{i}"));
            builder.build().ok()
        };
        self.pool.get_or_init(build).as_ref()
    }

    /// Runs `work`, which may spread over the cores as its argument allows.
    pub fn parallel<R: Send>(&self, work: impl FnOnce(Par) -> R + Send) -> R {
        match (self.threads > 1).then(|| self.pool()).flatten() {
            Some(pool) => pool.install(|| work(Par::rayon(self.threads))),
            None => work(Par::Seq),
        }
    }

    /// About the most bytes that a call allocates for itself at one time, if they are many.
    #[inline]
    pub(super) fn large_temporaries(&self, call: &Call) -> Option<usize> {
        let items = self.threads.min(call.count as usize);
        Some(temporaries(call, self.threads).saturating_mul(items))
            .filter(|&bytes| bytes >= LARGE_TEMPORARIES)
    }

    /// Runs `calls` to their end.
    ///
    /// # Safety
    ///
    /// As for [`Queue::launch`](crate::backend::interface::Queue::launch).
    pub unsafe fn run(&self, calls: &[Call], budget: &dyn Budget) -> Result<()> {
        // A call that has such temporaries is alone in its group.
        let _charge = (self.large_temporaries(&calls[0]))
            .map(|bytes| host_memory::check(bytes).and_then(|()| budget.charge(bytes)))
            .transpose()?;
        if let [call] = calls
            && call.count == 1
            && call.work() >= PARALLEL_WORK
        {
            // SAFETY: the caller's promise.
            self.parallel(|par| unsafe { dispatch::run(call, 0, par) });
            return Ok(());
        }
        let (mut pieces, mut work) = (Vec::with_capacity(calls.len()), 0_u64);
        for (index, call) in calls.iter().enumerate() {
            let each = call.work().saturating_add(WORK_PER_CALL);
            work = work.saturating_add(cost(call));
            let step = (WORK_PER_HELPER / each).max(1) as u32;
            let firsts = (0..call.count).step_by(step as usize);
            pieces.extend(firsts.map(|first| (index, first..call.count.min(first + step))));
        }
        let wanted = work / WORK_PER_HELPER;
        let helpers = (wanted as usize).min(self.threads.min(pieces.len()) - 1);
        let Some(pool) = (helpers > 0).then(|| self.pool()).flatten() else {
            for piece in &pieces {
                // SAFETY: the caller's promise.
                unsafe { run_piece(calls, piece) };
            }
            return Ok(());
        };
        let job = Arc::new(SharedGroup {
            calls: calls.to_vec(),
            pieces,
            next: AtomicUsize::new(0),
            done: AtomicUsize::new(0),
            panicked: AtomicBool::new(false),
            owner: thread::current(),
        });
        pool.spawn({
            let job = Arc::clone(&job);
            move || job.recruit(helpers - 1)
        });
        job.work();
        job.wait()
    }
}

/// The index of a call, and some of its items.
type Piece = (usize, Range<u32>);

/// # Safety
///
/// As for [`Workers::run`], and no other thread has this piece.
unsafe fn run_piece(calls: &[Call], (call, items): &Piece) {
    // SAFETY: the caller's promise.
    (items.clone()).for_each(|item| unsafe { dispatch::run(&calls[*call], item, Par::Seq) });
}

/// A group that several threads take pieces from. Only [`Workers::run`] makes one.
struct SharedGroup {
    calls: Vec<Call>,
    pieces: Vec<Piece>,
    next: AtomicUsize,
    done: AtomicUsize,
    panicked: AtomicBool,
    owner: Thread,
}

impl SharedGroup {
    /// Works, after waking `others` more helpers as a tree: a wake-up costs as much as a call.
    fn recruit(self: Arc<Self>, mut others: usize) {
        while others > 0 && self.next.load(Ordering::Relaxed) < self.pieces.len() {
            let (job, share) = (Arc::clone(&self), others / 2);
            rayon::spawn(move || job.recruit(share));
            others -= share + 1;
        }
        self.work();
    }

    fn work(&self) {
        let mut count = 0;
        while let Some(piece) = self.pieces.get(self.next.fetch_add(1, Ordering::Relaxed)) {
            // SAFETY: each piece is taken once, and `Workers::run`, whose caller vouches for the
            // calls, does not return until `done` counts it.
            let run = || unsafe { run_piece(&self.calls, piece) };
            if catch_unwind(AssertUnwindSafe(run)).is_err() {
                self.panicked.store(true, Ordering::Relaxed);
            }
            count += 1;
        }
        if count > 0 && self.done.fetch_add(count, Ordering::AcqRel) + count == self.pieces.len() {
            self.owner.unpark();
        }
    }

    fn wait(&self) -> Result<()> {
        let start = Instant::now();
        while self.done.load(Ordering::Acquire) < self.pieces.len() {
            if start.elapsed() < SPIN {
                thread::yield_now();
            } else {
                thread::park();
            }
        }
        if self.panicked.load(Ordering::Relaxed) {
            return Err(Error::new(ErrorKind::Backend, "a CPU worker panicked"));
        }
        Ok(())
    }
}
