//! A back end for tests, which wraps a real one to hold its queues and inject faults.
//!
//! Like a GPU, it returns from a launch at once and runs the work later, from the addresses alone.
//! So memory that is released or reused too early gives a wrong result.

mod shuffled;

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;

use parking_lot::{Condvar, Mutex};

use crate::backend::interface::Compiled;
use crate::backend::interface::{Backend, Budget, Event, Info, Plan, Queue, Scratch, Unlimited};
use crate::backend::open::open_cpu;
use crate::ir::program::Code;
use crate::ir::{Call, Space};
use crate::{Error, ErrorKind, Result};
pub(crate) use shuffled::Shuffled;

/// The back ends that tests run on: the CPU, and the GPU with and without memory pools.
pub(crate) fn backends() -> Vec<Arc<dyn Backend>> {
    let cpu: Arc<dyn Backend> = open_cpu();
    let auto = futures::executor::block_on(crate::Device::auto()).expect("the device asked for");
    #[cfg(feature = "cuda")]
    if let Some(ordinal) = auto.cuda_ordinal() {
        let open = |pools| crate::backend::open::open_gpu(ordinal, pools).unwrap();
        return vec![cpu, open(true), open(false)];
    }
    assert!(!auto.is_gpu());
    vec![cpu]
}

/// A call that can be made to fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    /// An allocation of device memory.
    Allocate,
    Launch,
    /// A launch panics.
    Panic,
    Record,
    /// The next event that completes reports a lost device.
    Lose,
}

#[derive(Default)]
struct Settings {
    held: Option<Hold>,
    stalls: bool,
    faults: VecDeque<Fault>,
    /// The most groups in one launch, if above one.
    run: usize,
    /// The calls that are still to succeed before one is sabotaged.
    countdown: Option<(usize, Sabotage)>,
    /// The name of the only calls that count, and how many have been counted.
    watched: Option<&'static str>,
    calls: usize,
    /// How many more allocations fail.
    famine: usize,
    /// The programs that were compiled, with what each had captured.
    compiled: Vec<(Code, Vec<Vec<u8>>)>,
}

/// What happens to a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sabotage {
    /// It gives an error. If it is an allocation, so do the next so many.
    Fails(usize),
    Panics,
}

/// Which queues are held.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Hold {
    All,
    Urgent,
    Lanes,
}

/// The test's side of a [`Controlled`] back end.
#[derive(Default)]
pub(crate) struct Controls {
    state: Mutex<Settings>,
    released: Condvar,
}

/// Changes the state when it is dropped, and wakes those who wait for that.
struct Release<'a>(&'a Controls, fn(&mut Settings));

impl Drop for Release<'_> {
    fn drop(&mut self) {
        self.1(&mut self.0.state.lock());
        self.0.released.notify_all();
    }
}

impl Controls {
    /// Stops the queues before their next piece of work, until the guard is dropped.
    pub fn hold(&self, which: Hold) -> impl Drop {
        self.state.lock().held = Some(which);
        Release(self, |state| state.held = None)
    }

    /// Stops the scheduler as it admits its next command, until the guard is dropped.
    pub fn stall(&self) -> impl Drop {
        self.state.lock().stalls = true;
        Release(self, |state| state.stalls = false)
    }

    /// Makes the next call of this kind fail, after any faults that were injected before.
    pub fn inject(&self, fault: Fault) {
        self.state.lock().faults.push_back(fault);
    }

    /// Sabotages the call of the back end that comes after so many more.
    pub fn sabotage(&self, after: usize, how: Sabotage) {
        self.state.lock().countdown = Some((after, how));
    }

    /// Starts counting anew: only the calls with this name, or else all.
    pub fn watch(&self, name: Option<&'static str>) {
        let mut state = self.state.lock();
        (state.watched, state.calls) = (name, 0);
    }

    /// The calls that have been counted.
    pub fn calls(&self) -> usize {
        self.state.lock().calls
    }

    /// The programs that were compiled so far, with what each had captured.
    #[cfg(feature = "cuda")]
    pub fn take_compiled(&self) -> Vec<(Code, Vec<Vec<u8>>)> {
        std::mem::take(&mut self.state.lock().compiled)
    }

    /// Ends the sabotage. Returns whether its call had come.
    pub fn relent(&self) -> bool {
        let mut state = self.state.lock();
        state.famine = 0;
        state.countdown.take().is_none()
    }

    /// Counts a call that would fail with this `kind`.
    fn count(&self, name: &str, kind: ErrorKind) -> Result<()> {
        let (mut state, allocates) = (self.state.lock(), kind == ErrorKind::OutOfMemory);
        if state.watched.is_some_and(|watched| watched != name) {
            return Ok(());
        }
        state.calls += 1;
        match state.countdown.take() {
            Some((0, Sabotage::Panics)) => std::panic::resume_unwind(Box::new("injected panic")),
            Some((0, Sabotage::Fails(more))) => state.famine = if allocates { more } else { 0 },
            Some((after, how)) => {
                state.countdown = Some((after - 1, how));
                return Ok(());
            }
            None if allocates && state.famine > 0 => state.famine -= 1,
            None => return Ok(()),
        }
        Err(Error::new(kind, format!("injected fault in {name}")))
    }

    /// Makes the queues fuse any groups, up to so many at a time.
    pub fn fuse(&self, run: usize) {
        self.state.lock().run = run;
    }

    fn trip(&self, fault: Fault, kind: ErrorKind) -> Result<()> {
        let faults = &mut self.state.lock().faults;
        if faults.front() != Some(&fault) {
            return Ok(());
        }
        faults.pop_front();
        Err(Error::new(kind, format!("injected fault: {fault:?}")))
    }

    fn wait_while_held(&self, urgent: bool) {
        let this = if urgent { Hold::Urgent } else { Hold::Lanes };
        let held = |state: &mut Settings| state.held.is_some_and(|h| h == Hold::All || h == this);
        self.released.wait_while(&mut self.state.lock(), held);
    }
}

pub(crate) struct Controlled {
    inner: Arc<dyn Backend>,
    info: Info,
    controls: Arc<Controls>,
}

impl Controlled {
    pub fn wrap(inner: Arc<dyn Backend>) -> (Arc<dyn Backend>, Arc<Controls>) {
        let info = Info {
            asynchronous: true,
            ..inner.info().clone()
        };
        let controls = Arc::<Controls>::default();
        (
            Arc::new(Self {
                inner,
                info,
                controls: Arc::clone(&controls),
            }),
            controls,
        )
    }
}

impl Backend for Controlled {
    fn info(&self) -> &Info {
        &self.info
    }

    fn plan(&self, call: &Call) -> Plan {
        let Controls { state, released } = &*self.controls;
        released.wait_while(&mut state.lock(), |state| state.stalls);
        // It can only panic.
        _ = self.controls.count("plan", ErrorKind::Backend);
        self.inner.plan(call)
    }

    fn compile(&self, code: Code, captured: &[Vec<u8>]) -> Result<Compiled> {
        self.controls.count("compile", ErrorKind::Backend)?;
        let program = (code.clone(), captured.to_vec());
        self.controls.state.lock().compiled.push(program);
        self.inner.compile(code, captured)
    }

    fn allocate(&self, space: Space, bytes: usize) -> Result<u64> {
        let name = match space {
            Space::Device => "allocate",
            _ => "allocate for the host",
        };
        self.controls.count(name, ErrorKind::OutOfMemory)?;
        if space == Space::Device {
            self.controls
                .trip(Fault::Allocate, ErrorKind::OutOfMemory)?;
        }
        self.inner.allocate(space, bytes)
    }

    unsafe fn free(&self, space: Space, address: u64, bytes: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.inner.free(space, address, bytes) }
    }

    unsafe fn register(&self, address: u64, bytes: usize) -> Result<()> {
        self.controls.count("register", ErrorKind::Backend)?;
        // SAFETY: the caller's promise.
        unsafe { self.inner.register(address, bytes) }
    }

    unsafe fn unregister(&self, address: u64) {
        // SAFETY: the caller's promise.
        unsafe { self.inner.unregister(address) }
    }

    fn free_bytes(&self) -> usize {
        self.inner.free_bytes()
    }

    fn trim(&self) {
        self.inner.trim();
    }

    fn queue(&self, urgent: bool) -> Result<Box<dyn Queue>> {
        self.controls.count("queue", ErrorKind::Backend)?;
        let (steps, receiver) = mpsc::channel();
        let (inner, controls) = (Arc::clone(&self.inner), Arc::clone(&self.controls));
        thread::spawn(move || work(&*inner, &controls, urgent, receiver));
        Ok(Box::new(DelayedQueue {
            steps,
            controls: Arc::clone(&self.controls),
        }))
    }
}

enum Step {
    Launch(Vec<Call>),
    Complete(Arc<AtomicBool>),
}

/// Runs one queue's steps on the real back end.
fn work(inner: &dyn Backend, controls: &Controls, urgent: bool, steps: mpsc::Receiver<Step>) {
    let mut queue = inner.queue(urgent).unwrap();
    let mut scratch = Direct {
        inner,
        blocks: Vec::new(),
    };
    for step in steps {
        controls.wait_while_held(urgent);
        match step {
            Step::Launch(mut calls) => {
                // Calls in a group have no order.
                calls.reverse();
                // SAFETY: the runtime's promises hold until a later `Complete`.
                unsafe { queue.launch(&calls, &mut scratch) }.unwrap();
            }
            Step::Complete(done) => {
                let event = queue.record().unwrap();
                while !event.is_complete().unwrap() {
                    thread::yield_now();
                }
                // SAFETY: the work is complete.
                unsafe { scratch.give_back(0) };
                done.store(true, Ordering::Release);
            }
        }
    }
}

struct Direct<'a> {
    inner: &'a dyn Backend,
    blocks: Vec<(Space, u64, usize)>,
}

impl Scratch for Direct<'_> {
    fn take(&mut self, space: Space, bytes: usize) -> Result<u64> {
        let bytes = bytes.max(1);
        let address = self.inner.allocate(space, bytes)?;
        self.blocks.push((space, address, bytes));
        Ok(address)
    }

    fn budget(&self) -> &dyn Budget {
        &Unlimited
    }

    fn taken(&self) -> usize {
        self.blocks.len()
    }

    unsafe fn give_back(&mut self, kept: usize) {
        for (space, address, bytes) in self.blocks.drain(kept..) {
            // SAFETY: `take` allocated this, and the caller's promise.
            unsafe { self.inner.free(space, address, bytes) };
        }
    }
}

struct DelayedQueue {
    steps: mpsc::Sender<Step>,
    controls: Arc<Controls>,
}

impl Queue for DelayedQueue {
    unsafe fn launch(&mut self, calls: &[Call], scratch: &mut dyn Scratch) -> Result<u64> {
        // SAFETY: the caller's promise.
        unsafe { self.launch_fused(&[calls], scratch) }
    }

    fn fuses(&self, run: &[&[Call]], _next: &[Call]) -> bool {
        run.len() < self.controls.state.lock().run
    }

    unsafe fn launch_fused(&mut self, run: &[&[Call]], _scratch: &mut dyn Scratch) -> Result<u64> {
        self.controls.count("launch", ErrorKind::Backend)?;
        self.controls.trip(Fault::Launch, ErrorKind::Backend)?;
        self.controls
            .trip(Fault::Panic, ErrorKind::Backend)
            .unwrap();
        for calls in run {
            self.steps.send(Step::Launch(calls.to_vec())).unwrap();
        }
        Ok(1)
    }

    fn record(&mut self) -> Result<Box<dyn Event>> {
        self.controls.count("record", ErrorKind::Backend)?;
        self.controls.trip(Fault::Record, ErrorKind::Backend)?;
        let done = Arc::<AtomicBool>::default();
        self.steps.send(Step::Complete(Arc::clone(&done))).unwrap();
        Ok(Box::new(Flag {
            done,
            controls: Arc::clone(&self.controls),
        }))
    }
}

struct Flag {
    done: Arc<AtomicBool>,
    controls: Arc<Controls>,
}

impl Event for Flag {
    fn is_complete(&self) -> Result<bool> {
        if !self.done.load(Ordering::Acquire) {
            return Ok(false);
        }
        self.controls.count("is_complete", ErrorKind::DeviceLost)?;
        self.controls
            .trip(Fault::Lose, ErrorKind::DeviceLost)
            .map(|()| true)
    }
}
