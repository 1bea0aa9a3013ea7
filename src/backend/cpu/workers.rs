//! Spreads a group of calls over the cores.
//!
//! The launching thread works too, and waits only for calls that a helper has begun. So a small
//! group finishes promptly even while a large factorization occupies the whole pool.

use std::cell::Cell;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use faer::Par;
use rayon::{ThreadPool, ThreadPoolBuilder};

use super::lanes::{self, Executable, Workspace};
use super::{dispatch, fft, script, symbolic};
use crate::backend::interface::Budget;
use crate::base::host_memory;
use crate::ir::{Call, Combine, Opcode, Product, Report, View};
use crate::{Error, ErrorKind, Result};

/// The [work](Call::work) that pays for waking one more thread.
const WORK_PER_HELPER: u64 = 40_000;
/// What any call costs, in the same unit.
const WORK_PER_CALL: u64 = 500;
/// What an item costs in a lane.
const WORK_PER_LANE: u64 = 50;
/// About the pieces that each thread gets of a large call. More would balance better, but each costs a set-up.
const PIECES_PER_THREAD: u32 = 8;
/// The least work that is worth splitting within one call.
const PARALLEL_WORK: u64 = 1 << 23;
/// The least bytes of temporaries that count towards the memory limit.
const LARGE_TEMPORARIES: usize = 8 << 20;
/// How long to look for the helpers' last calls before sleeping.
const SPIN: Duration = Duration::from_micros(50);
/// How long a helper stays awake after a group, since waking it again takes as long as a small group does.
const LINGER: Duration = Duration::from_micros(200);
/// With fewer threads, helpers sleep at once and leave the cores to the application.
const LINGERING_THREADS: usize = 6;

/// How a call's items are run.
enum Method {
    OneByOne,
    /// As one matrix, with an item in each column.
    Flattened,
    InLanes,
}

impl Method {
    #[inline]
    fn of(call: &Call) -> Self {
        match call.opcode {
            Opcode::Program(_) => Self::InLanes,
            _ if call.count == 1 => Self::OneByOne,
            _ => match call.flattened() {
                Some(_) => Self::Flattened,
                None if Executable::suits(call) => Self::InLanes,
                None => Self::OneByOne,
            },
        }
    }

    /// The time of one item, as work.
    #[inline]
    fn item_cost(&self, call: &Call) -> u64 {
        match self {
            Self::OneByOne => call.work().saturating_add(WORK_PER_CALL),
            Self::Flattened => call.work(),
            Self::InLanes => call.work() / 2 + WORK_PER_LANE,
        }
    }
}

/// The time of all of a call's items, as work.
pub(super) fn cost(call: &Call) -> u64 {
    Method::of(call)
        .item_cost(call)
        .saturating_mul(call.count.into())
}

/// About the most bytes that one item allocates for itself, where that is more than a few columns.
/// faer and rustfft end the process if they cannot have them.
fn temporaries(call: &Call, threads: usize) -> usize {
    let copies = match call.opcode {
        Opcode::Fft { .. } => return fft::temporaries(call, threads),
        Opcode::Symbolic(_) | Opcode::Entries(_) => return symbolic::temporaries(call, threads),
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
        | Opcode::Apply(_)
        | Opcode::Formula
        | Opcode::Sparse(_)
        | Opcode::Script
        | Opcode::Scaling(_)
        | Opcode::Cg { .. }
        | Opcode::Program(_)
        | Opcode::Procedure => return 0,
    };
    let largest = call.args.iter().map(|view| view.bytes()).max();
    largest.unwrap_or(0).saturating_mul(copies)
}

pub(crate) struct Workers {
    threads: usize,
    /// Started on first need. `None` if the system has no threads to give.
    pool: OnceLock<Option<ThreadPool>>,
    /// Each running call of [`parallel`](Self::parallel) holds a clone.
    parallel_calls: Arc<()>,
}

impl Workers {
    pub fn new() -> Self {
        let threads = thread::available_parallelism().map_or(1, usize::from);
        let pool = OnceLock::new();
        Self {
            threads,
            pool,
            parallel_calls: Arc::default(),
        }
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
        let _running = Arc::clone(&self.parallel_calls);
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
            && !matches!(call.opcode, Opcode::Program(_))
            && (call.opcode != Opcode::Script || script::has_large_sweep(call))
        {
            // SAFETY: the caller's promise.
            self.parallel(|par| unsafe { dispatch::run(call, 0, par) });
            return Ok(());
        }
        let (mut pieces, mut work) = (Vec::with_capacity(calls.len()), 0_u64);
        for (index, call) in calls.iter().enumerate() {
            let method = Method::of(call);
            let each = method.item_cost(call);
            work = work.saturating_add(each.saturating_mul(call.count.into()));
            let mut step = (WORK_PER_HELPER / each).max(1) as u32;
            if let Method::InLanes = method {
                let share = call.count / (self.threads as u32 * PIECES_PER_THREAD);
                step = step.max(share).next_multiple_of(lanes::width(call));
            }
            let firsts = (0..call.count).step_by(step as usize);
            pieces.extend(firsts.map(|first| (index, first..call.count.min(first + step))));
        }
        let wanted = work / WORK_PER_HELPER;
        let helpers = (wanted as usize).min(self.threads.min(pieces.len()) - 1);
        let Some(pool) = (helpers > 0).then(|| self.pool()).flatten() else {
            let mut workspace = Workspace::default();
            for piece in &pieces {
                // SAFETY: the caller's promise.
                unsafe { run_piece(calls, piece, &mut workspace) };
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
            parallel_calls: Arc::downgrade(&self.parallel_calls),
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
unsafe fn run_piece<'a>(calls: &'a [Call], (call, items): &Piece, workspace: &mut Workspace<'a>) {
    let (call, items) = (&calls[*call], items.clone());
    // SAFETY: the caller's promise, and some columns of a flattened batch are the same items.
    unsafe {
        match Method::of(call) {
            Method::OneByOne => items.for_each(|item| dispatch::run(call, item, Par::Seq)),
            Method::InLanes => lanes::run(call, items, workspace),
            Method::Flattened => {
                let mut flat = call.flattened().expect("that is the method");
                let (mut report, count) = (Report::default(), items.len() as u32);
                let is_whole = |view: &View| !view.is_present() || view.ld == view.rows;
                let is_column = flat.args[..3].iter().all(is_whole)
                    && flat.opcode != Opcode::Combine(Combine::Masked);
                for view in flat.args[..3].iter_mut().filter(|view| view.is_present()) {
                    *view = view.block(0, items.start, view.rows, count);
                    if let Some(rows) = view.rows.checked_mul(count).filter(|_| is_column) {
                        (view.rows, view.cols, view.ld) = (rows, 1, rows);
                    }
                }
                flat.download = call.item(items.start, 0).download;
                flat.report = &raw mut report as u64;
                dispatch::run(&flat, 0, Par::Seq);
            }
        }
    }
}

/// Keeps a helper awake for a moment, in which it runs whatever else the pool is given. It does not during a
/// parallel call, which may be waiting further down the helper's stack.
fn linger(parallel_calls: &Weak<()>) {
    thread_local! {
        static IS_LINGERING: Cell<bool> = const { Cell::new(false) };
    }
    if rayon::current_num_threads() < LINGERING_THREADS || IS_LINGERING.replace(true) {
        return;
    }
    let mut last = Instant::now();
    while last.elapsed() < LINGER && parallel_calls.strong_count() == 1 {
        match rayon::yield_now() {
            Some(rayon::Yield::Executed) => last = Instant::now(),
            _ => thread::yield_now(),
        }
    }
    IS_LINGERING.set(false);
}

/// A group that several threads take pieces from. Only [`Workers::run`] makes one.
struct SharedGroup {
    calls: Vec<Call>,
    pieces: Vec<Piece>,
    next: AtomicUsize,
    done: AtomicUsize,
    panicked: AtomicBool,
    owner: Thread,
    parallel_calls: Weak<()>,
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
        let parallel_calls = self.parallel_calls.clone();
        drop(self);
        linger(&parallel_calls);
    }

    fn work(&self) {
        let (mut count, mut workspace) = (0, Workspace::default());
        while let Some(piece) = self.pieces.get(self.next.fetch_add(1, Ordering::Relaxed)) {
            // SAFETY: each piece is taken once, and `Workers::run`, whose caller vouches for the
            // calls, does not return until `done` counts it.
            let run = || unsafe { run_piece(&self.calls, piece, &mut workspace) };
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
