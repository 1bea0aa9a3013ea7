//! Merges one thread's calls of a program into one command, if all their operands are on the host.
//!
//! Such calls have no hazards. The first of a group submits the command at once, and others from its
//! thread join it until the scheduler gives it memory. So a group grows for as long as the device is busy.

use std::mem::{self, MaybeUninit};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::task::{Context, Poll, Wake, Waker};
use std::{ptr, slice};

use crossbeam_utils::CachePadded;

use super::command::Command;
use crate::base::locks::Mutex;
use crate::ir::program::Shape;
use crate::ir::program::linkage::{ALIGNMENT, HOST, result_bytes};
use crate::ir::{Space, View};
use crate::runtime::channel::submission::Members;
use crate::runtime::completion::block::{Payload, Waiter, wake_all};
use crate::runtime::completion::spin_permit::SpinPermit;
use crate::runtime::execute::reactor;
use crate::runtime::memory::{Block, DownloadBlock, HeapBlock, Memory, PinnedQuota, deferred_drop};
use crate::runtime::sync::process::Process;
use crate::{Device, Result};

/// The groups that can be open at once. Threads take them in turn.
const SHARDS: usize = 32;
/// The most bytes of arguments, or of results, in a group of several calls. The pool carves blocks up to this.
const GROUP_BYTES: usize = 256 << 10;
/// The least and the most calls that a group has room for.
const CAPACITIES: (u32, u32) = (8, 1024);

static THREADS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static SHARD: usize = THREADS.fetch_add(1, Ordering::Relaxed) % SHARDS;
}

/// The groups of one kind of call that can still be joined.
pub(crate) struct OpenGroups {
    shards: Box<[CachePadded<Mutex<Shard>>]>,
    /// The bytes of one call's arguments, which are not zero.
    record: usize,
    quota: PinnedQuota,
    results: Arc<[Shape]>,
    most: u32,
}

/// One thread's latest group. If no future wants that any more, its command is skipped.
#[derive(Default)]
struct Shard {
    group: Weak<Group>,
    count: u32,
    capacity: u32,
}

struct Group {
    /// The command's items, and the memory of their arguments, if calls can join.
    intake: Option<(Arc<Members>, Arc<Memory>)>,
    /// The shapes in a record of results.
    results: Arc<[Shape]>,
    waiter: Mutex<Option<Waiter>>,
    /// The memory of the results.
    outcome: OnceLock<Result<Memory>>,
    quota: PinnedQuota,
    /// The waker of each call that sleeps.
    wakers: Mutex<Vec<Option<Waker>>>,
    /// Whether the outcome is known, and some calls have yet to be woken.
    has_sleepers: AtomicBool,
    process: Process,
}

/// One call's place in a group, and its future.
pub(crate) struct Member {
    group: Arc<Group>,
    index: u32,
    has_waker: bool,
    permit: SpinPermit,
}

impl OpenGroups {
    /// Groups for calls with so many bytes of `arguments`, and these `results`.
    pub fn new(device: &Device, arguments: usize, results: Arc<[Shape]>) -> Self {
        let longest = arguments.max(result_bytes(&results));
        Self {
            shards: (0..SHARDS).map(|_| Default::default()).collect(),
            record: arguments,
            quota: device.shared().pinned_quota.clone(),
            most: (GROUP_BYTES / longest).clamp(1, CAPACITIES.1 as usize) as u32,
            results,
        }
    }

    /// Adds a call, whose arguments `fill` writes. If it needs a new group, `begin` gives the command of that,
    /// with all operands but the arguments.
    #[inline]
    pub fn join<'a>(
        &self,
        device: &'a Device,
        fill: impl Fn(&mut [MaybeUninit<u8>]),
        begin: impl FnOnce() -> Command<'a>,
    ) -> Result<Member> {
        device.shared().process.check()?;
        let write = |memory: &Memory, index: u32| {
            let address = memory.address() as usize + index as usize * self.record;
            // SAFETY: the memory is the host's, with room for this record. Nothing reads a record until it is
            // counted, and the shard's lock keeps other writers away.
            fill(unsafe { slice::from_raw_parts_mut(address as *mut _, self.record) });
        };
        let mut shard = self.shards[SHARD.try_with(|index| *index).unwrap_or(0)].lock();
        if shard.count < shard.capacity
            && let Some(group) = shard.group.upgrade()
            && let Some((members, memory)) = &group.intake
            && members.is_open()
            && group.outcome.get().is_none()
        {
            write(memory, shard.count);
            if members.add(shard.count) {
                shard.count += 1;
                return Ok(Member::new(group, shard.count - 1));
            }
        }
        let wanted = (4 * shard.count)
            .next_power_of_two()
            .max(shard.capacity / 2);
        let capacity = wanted.max(CAPACITIES.0).min(self.most);
        let memory = Arc::new(group_memory(device, capacity as usize * self.record)?);
        write(&memory, 0);
        let (mut command, members) = (begin(), Arc::new(Members::new()));
        let view = View {
            stride: self.record as u32,
            space: if matches!(*memory, Memory::Heap(_)) {
                Space::Heap
            } else {
                Space::Pinned
            },
            ..View::packed::<u8>(self.record as u32, 1)
        };
        command.use_host(
            HOST as u16,
            Memory::foreign(memory.address(), Arc::clone(&memory) as _),
            view,
        );
        command.open_to(Arc::clone(&members), capacity);
        let member = self.first(command.submit(), Some((members, memory)));
        let (group, count) = (Arc::downgrade(&member.group), 1);
        *shard = Shard {
            group,
            count,
            capacity,
        };
        Ok(member)
    }

    /// The future of such a call that is a command of its own.
    pub fn alone(&self, waiter: Waiter) -> Member {
        self.first(waiter, None)
    }

    fn first(&self, waiter: Waiter, intake: Option<(Arc<Members>, Arc<Memory>)>) -> Member {
        let group = Arc::new(Group {
            intake,
            results: Arc::clone(&self.results),
            waiter: Mutex::new(Some(waiter)),
            outcome: OnceLock::new(),
            quota: self.quota.clone(),
            wakers: Mutex::default(),
            has_sleepers: AtomicBool::new(false),
            process: Process::default(),
        });
        group.look(&Arc::new(GroupWaker(Arc::downgrade(&group))).into());
        Member::new(group, 0)
    }
}

/// Gives memory for a group's arguments. If the pool has no pinned block, one is made on another thread for the next
/// time, and this group's launch makes a copy.
fn group_memory(device: &Device, bytes: usize) -> Result<Memory> {
    if let Some(block) = device.cached_pinned(bytes) {
        return Ok(Memory::Pooled(block));
    }
    let pool = Arc::clone(device.shared().pools.get(Space::Pinned));
    deferred_drop::defer(move || drop(pool.allocate(bytes, |_| Ok(()))));
    HeapBlock::allocate(bytes, ALIGNMENT).map(Memory::Heap)
}

/// The waker with which a group waits for its command.
struct GroupWaker(Weak<Group>);

impl Wake for GroupWaker {
    /// Takes the command's outcome, and wakes one call, which wakes the others from its own thread. A wake-up
    /// costs an executor far less from inside. In case that call is never polled, the reactor comes back.
    fn wake(self: Arc<Self>) {
        let Some(group) = self.0.upgrade() else {
            return;
        };
        let waker = Waker::from(self);
        if group.outcome.get().is_some() {
            return group.wake_sleepers();
        }
        if !group.look(&waker) {
            return;
        }
        let mut wakers = group.wakers.lock();
        let first = wakers.iter_mut().find_map(Option::take);
        let has_sleepers = wakers.iter().any(Option::is_some);
        group.has_sleepers.store(has_sleepers, Ordering::Relaxed);
        drop(wakers);
        wake_all(first);
        if has_sleepers && !reactor::wake_later(waker) {
            group.wake_sleepers();
        }
    }
}

impl Group {
    /// Polls the command. Returns whether that has found its outcome.
    fn look(&self, waker: &Waker) -> bool {
        let mut waiter = self.waiter.lock();
        let poll =
            |waiter: &mut Waiter| waiter.poll_without_spinning(&mut Context::from_waker(waker));
        let Some(Poll::Ready(outcome)) = waiter.as_mut().map(poll) else {
            return false;
        };
        *waiter = None;
        let memory = outcome.and_then(|payload| match payload {
            Payload::Memory(Memory::Pooled(block)) => self.keep(block),
            Payload::Memory(memory) => Ok(memory),
            _ => unreachable!("the command returns its results in pinned memory"),
        });
        self.outcome.set(memory).is_ok()
    }

    /// Leaves the results in their pinned block if the quota has room for them, and else copies them to the heap.
    fn keep(&self, block: Block) -> Result<Memory> {
        let count = (self.intake.as_ref()).map_or(1, |(members, _)| members.close());
        let (address, bytes) = (
            block.address(),
            count as usize * result_bytes(&self.results),
        );
        if let reservation @ Some(_) = self.quota.reserve(bytes) {
            let block = Arc::new(DownloadBlock::new(block, reservation));
            return Ok(Memory::Shared { address, block });
        }
        let copy = HeapBlock::allocate(bytes, ALIGNMENT)?;
        // SAFETY: both blocks are the host's and have so many bytes, and the command has finished.
        unsafe { ptr::copy_nonoverlapping(address as *const u8, copy.address() as *mut u8, bytes) };
        Ok(Memory::Heap(copy))
    }

    #[inline]
    fn wake_sleepers(&self) {
        if self.has_sleepers.load(Ordering::Relaxed)
            && self.has_sleepers.swap(false, Ordering::Relaxed)
        {
            let wakers = mem::take(&mut *self.wakers.lock());
            wake_all(wakers.into_iter().flatten());
        }
    }
}

impl Member {
    #[inline]
    fn new(group: Arc<Group>, index: u32) -> Self {
        Self {
            group,
            index,
            has_waker: false,
            permit: SpinPermit::default(),
        }
    }

    /// The shapes in a record of results.
    #[inline]
    pub fn results(&self) -> &[Shape] {
        &self.group.results
    }

    /// Whether other calls could join this one's command, so that each has its status in its record.
    #[inline]
    pub fn is_shared(&self) -> bool {
        self.group.intake.is_some()
    }

    /// The block that holds the group's results, if those may stay in it after the call.
    #[inline]
    pub fn block(&self) -> Option<&Arc<DownloadBlock>> {
        match self.group.outcome.get()? {
            Ok(Memory::Shared { block, .. }) if block.is_reserved() => Some(block),
            _ => None,
        }
    }

    /// Gives the address of the group's results, which lives as long as this does, and this call's index.
    #[inline]
    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<(u64, usize)>> {
        let (group, index) = (&*self.group, self.index as usize);
        group.process.check()?;
        if group.outcome.get().is_none() {
            if !self.has_waker && self.permit.spins() {
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            // A waker is foreign code, so it is cloned and dropped outside the lock.
            let mut waker = Some(cx.waker().clone());
            let mut wakers = group.wakers.lock();
            if group.outcome.get().is_none() {
                let len = wakers.len().max(index + 1);
                wakers.resize(len, None);
                mem::swap(&mut wakers[index], &mut waker);
                self.has_waker = true;
                return Poll::Pending;
            }
        }
        self.permit.end();
        self.has_waker = false;
        group.wake_sleepers();
        let outcome = group.outcome.get().expect("it was just seen");
        Poll::Ready(
            (outcome.as_ref())
                .map(|memory| (memory.address(), index))
                .map_err(Clone::clone),
        )
    }
}

impl Drop for Member {
    #[inline]
    fn drop(&mut self) {
        if self.has_waker && self.group.process.is_current() {
            let waker =
                (self.group.wakers.lock().get_mut(self.index as usize)).and_then(Option::take);
            drop(waker);
        }
    }
}
