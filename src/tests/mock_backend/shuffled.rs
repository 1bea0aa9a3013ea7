//! A back end for tests, which runs the CPU's calls in any order that the contract allows.
//!
//! It has no thread. A launch only queues its calls, and each poll of an event runs a few from
//! any of the queues. A seed decides which queue goes on or stalls, the order within a group, how
//! late an event shows, what fuses, which short calls take a lane, and when the scheduler falls
//! behind the reactor. Memory that is new, or back in its pool, is full of NaNs.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{ptr, thread};

use fastrand::Rng;
use parking_lot::Mutex;

use crate::Result;
use crate::backend::interface::Compiled;
use crate::backend::interface::{
    Backend, Budget, Cost, Event, Info, Plan, Queue, Scratch, Unlimited,
};
use crate::backend::open::open_cpu;
use crate::ir::program::Code;
use crate::ir::{Call, Opcode, Space};

/// An operand below this address is an offset into a buffer that has no memory.
const LOWEST_ADDRESS: u64 = 1 << 20;

pub(crate) struct Shuffled {
    info: Info,
    world: Arc<World>,
}

struct World {
    cpu: Arc<dyn Backend>,
    state: Mutex<Schedule>,
}

#[derive(Default)]
struct Schedule {
    rng: Rng,
    /// Of every hundred calls, how many take a lane whatever their size.
    promoted: u8,
    /// The number of keys among the calls of one cost.
    keys: u64,
    /// The most groups in one launch.
    fused: usize,
    /// Of every hundred blocks that are given back, how many keep that thread for a moment.
    naps: u8,
    lines: Vec<Line>,
}

/// One queue's work.
struct Line {
    groups: VecDeque<Vec<Call>>,
    /// How many groups have finished.
    finished: usize,
    stalled_until: Instant,
}

impl Shuffled {
    /// Unless it is `asynchronous`, the runtime gives the urgent queue a thread too.
    pub fn new(asynchronous: bool) -> Arc<Self> {
        let (cpu, state) = (open_cpu(), Mutex::default());
        let info = Info {
            asynchronous,
            ..cpu.info().clone()
        };
        let world = Arc::new(World { cpu, state });
        let backend = Self { info, world };
        backend.reseed(0);
        Arc::new(backend)
    }

    pub fn reseed(&self, seed: u64) {
        let state = &mut *self.world.state.lock();
        state.rng = Rng::with_seed(seed);
        state.promoted = [0, 5, 20, 50][state.rng.usize(..4)];
        state.naps = [0, 0, 5][state.rng.usize(..3)];
        (state.keys, state.fused) = (state.rng.u64(1..=4), state.rng.usize(1..=4));
    }
}

impl World {
    /// Runs one call from the first group of some queue, if one is not stalled.
    fn advance(&self, Schedule { rng, lines, .. }: &mut Schedule) {
        let now = Instant::now();
        let can_run = |line: &&mut Line| !line.groups.is_empty() && line.stalled_until <= now;
        let Some(line) = rng.choice(Vec::from_iter(lines.iter_mut().filter(can_run))) else {
            return;
        };
        let index = rng.usize(..line.groups[0].len());
        // SAFETY: the promises made at its launch hold until an event after it is complete.
        unsafe { self.run(line.groups[0].swap_remove(index)) }.unwrap();
        if line.groups[0].is_empty() {
            line.groups.pop_front();
            line.finished += 1;
            line.may_stall(rng);
        }
    }

    /// # Safety
    ///
    /// As for [`Queue::launch`].
    unsafe fn run(&self, call: Call) -> Result<u64> {
        assert!(
            (call.args.iter()).all(|view| view.bytes() == 0 || view.address >= LOWEST_ADDRESS),
            "an operand of {:?} has no memory",
            call.opcode
        );
        // SAFETY: the caller's promise.
        unsafe { self.cpu.queue(false)?.launch(&[call], &mut NoScratch) }
    }
}

impl Line {
    fn may_stall(&mut self, rng: &mut Rng) {
        if rng.u8(..16) == 0 {
            self.stalled_until = Instant::now() + Duration::from_micros(rng.u64(..400));
        }
    }
}

impl Backend for Shuffled {
    fn info(&self) -> &Info {
        &self.info
    }

    fn plan(&self, call: &Call) -> Plan {
        let (plan, state) = (self.world.cpu.plan(call), &mut *self.world.state.lock());
        let cost = match plan.cost {
            Cost::Short if state.rng.u8(..100) < state.promoted => {
                [Cost::Grouped, Cost::Solo][state.rng.usize(..2)]
            }
            cost => cost,
        };
        let key = state.rng.u64(..state.keys) << 2 | cost as u64;
        Plan { cost, key, ..plan }
    }

    fn compile(&self, code: Code, captured: &[Vec<u8>]) -> Result<Compiled> {
        self.world.cpu.compile(code, captured)
    }

    fn allocate(&self, space: Space, bytes: usize) -> Result<u64> {
        let address = self.world.cpu.allocate(space, bytes)?;
        // SAFETY: the block is new.
        unsafe { self.recycle(address, bytes) };
        Ok(address)
    }

    unsafe fn free(&self, space: Space, address: u64, bytes: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.world.cpu.free(space, address, bytes) }
    }

    unsafe fn recycle(&self, address: u64, bytes: usize) {
        // SAFETY: the caller's promise, and all of this back end's memory is the host's.
        unsafe { ptr::write_bytes(address as *mut u8, 0xff, bytes) };
        let mut state = self.world.state.lock();
        let naps = state.rng.u8(..100) < state.naps;
        drop(state);
        if naps {
            thread::sleep(Duration::from_micros(50));
        }
    }

    fn queue(&self, _urgent: bool) -> Result<Box<dyn Queue>> {
        let lines = &mut self.world.state.lock().lines;
        lines.push(Line {
            groups: VecDeque::new(),
            finished: 0,
            stalled_until: Instant::now(),
        });
        Ok(Box::new(Place {
            world: Arc::clone(&self.world),
            line: lines.len() - 1,
            launched: 0,
        }))
    }
}

/// A place in a line. As a queue it is the line's end, and as an event it stays where it was.
#[derive(Clone)]
struct Place {
    world: Arc<World>,
    line: usize,
    /// The groups before it.
    launched: usize,
}

impl Queue for Place {
    unsafe fn launch(&mut self, calls: &[Call], _: &mut dyn Scratch) -> Result<u64> {
        if calls[0].opcode == Opcode::Procedure {
            // Its failure is that of its launch, so it cannot be left for later.
            while !self.is_complete()? {
                thread::yield_now();
            }
            // SAFETY: the caller's promise, and all before it on this queue has finished.
            return unsafe { self.world.run(calls[0].clone()) };
        }
        let Schedule { rng, lines, .. } = &mut *self.world.state.lock();
        lines[self.line].groups.push_back(calls.to_vec());
        lines[self.line].may_stall(rng);
        self.launched += 1;
        Ok(1)
    }

    fn fuses(&self, run: &[&[Call]], next: &[Call]) -> bool {
        let mut firsts = run[0].iter().take(1).chain(next.first());
        run.len() < self.world.state.lock().fused
            && firsts.all(|call| call.opcode != Opcode::Procedure)
    }

    fn record(&mut self) -> Result<Box<dyn Event>> {
        Ok(Box::new(self.clone()))
    }
}

impl Event for Place {
    fn is_complete(&self) -> Result<bool> {
        let state = &mut *self.world.state.lock();
        for _ in 0..state.rng.u8(..16) {
            self.world.advance(state);
        }
        Ok(state.lines[self.line].finished >= self.launched && state.rng.u8(..4) > 0)
    }
}

struct NoScratch;

impl Scratch for NoScratch {
    fn take(&mut self, _: Space, _: usize) -> Result<u64> {
        unreachable!("the CPU takes no scratch")
    }

    fn budget(&self) -> &dyn Budget {
        &Unlimited
    }

    fn taken(&self) -> usize {
        0
    }

    unsafe fn give_back(&mut self, _: usize) {}
}
