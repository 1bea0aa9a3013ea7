//! Spreads a group's vendor calls over several streams, so that those which cannot fill the GPU
//! overlap.
//!
//! Invariant: the side streams begin after the group's work so far, and its later work follows theirs,
//! even after an error. So the launch list's one event covers them. A lane takes them only if they hold
//! no other lane's work, and so never waits for that.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use super::group::{Group, is_refusal};
use super::streams::{SideStreams, StreamState};
use crate::Result;
use crate::backend::cuda::driver::call;
use crate::ir::Call;

/// The most streams that a group uses, with its own.
pub(crate) const WIDTH: usize = 8;

impl Group<'_> {
    /// Calls `run(group, index, slot)` for the index of each call. Calls with the same slot, which
    /// is below [`WIDTH`], share a stream. Not for the urgent queue.
    ///
    /// A call that lacks memory before its first launch is offered the other slots, whose handles and
    /// workspaces may be there already. After that it is refused.
    pub(crate) fn spread(
        &mut self,
        calls: &[Call],
        mut run: impl FnMut(&mut Group<'_>, usize, usize) -> Result<()>,
    ) -> Result<()> {
        let (context, stream, count) = (self.context, self.stream, calls.len());
        let pool = (count > 1)
            .then(|| context.side_streams.try_lock())
            .flatten();
        let Some(mut pool) = pool.filter(|pool| pool.is_free_for(stream.0.addr())) else {
            return self.deal(calls, &mut [], &mut run);
        };
        let SideStreams { sides, owner, ends } = &mut *pool;
        let wanted = count.min(WIDTH) - 1;
        // If no more streams can be made, fewer will do.
        while sides.len() < wanted
            && let Ok(side) = StreamState::new(context, false)
        {
            sides.push(side);
        }
        let used = wanted.min(sides.len());
        let (sides, start) = (&mut sides[..used], context.record(stream)?);
        (sides.iter()).try_for_each(|side| start.hold_back(side.stream))?;

        let outcome = catch_unwind(AssertUnwindSafe(|| self.deal(calls, sides, &mut run)));

        // These follow all that the owner had before, and so stand for its earlier ends too.
        *owner = stream.0.addr();
        ends.clear();
        let join = |side: &StreamState| {
            let end = context.record(side.stream);
            let joined = end.and_then(|end| end.hold_back(stream).map(|()| ends.push(end)));
            // SAFETY: the stream lasts as long as the process.
            joined.or_else(|_| unsafe { call!(cuStreamSynchronize(side.stream.0)) })
        };
        // Every side is joined, whatever becomes of the others.
        let joined: Vec<_> = sides.iter().map(join).collect();
        let outcome = outcome.unwrap_or_else(|panic| resume_unwind(panic));
        joined.into_iter().chain([outcome]).collect()
    }

    /// Gives the calls to the group's own stream and the `sides` in turn.
    fn deal(
        &mut self,
        calls: &[Call],
        sides: &mut [StreamState],
        run: &mut impl FnMut(&mut Group<'_>, usize, usize) -> Result<()>,
    ) -> Result<()> {
        let (slots, mut slot, mut step) = (sides.len() + 1, 0, 1);
        for (index, call) in calls.iter().enumerate() {
            let (launches, mut tries) = (self.launches, 0);
            let outcome = loop {
                let outcome = match slot {
                    0 => run(self, index, slot),
                    _ => {
                        let side = &mut sides[slot - 1];
                        let mut group = Group::new(self.context, side, &mut *self.scratch);
                        let outcome = run(&mut group, index, slot);
                        self.launches += group.launches;
                        outcome
                    }
                };
                tries += 1;
                let is_untouched = self.launches == launches;
                if !(outcome.as_ref().is_err_and(is_refusal) && is_untouched && tries < slots) {
                    break outcome;
                }
                // Memory is short, so the calls stay with the next slot that works.
                (slot, step) = ((slot + 1) % slots, 0);
            };
            self.settle(call, outcome)?;
            slot = (slot + step) % slots;
        }
        Ok(())
    }
}
