//! Spreads a group's vendor calls over several streams, so that those which cannot fill the card
//! overlap.
//!
//! Invariant: the side streams begin after the group's work so far, and its later work follows theirs,
//! even after an error. So the flight's one event covers them. A lane takes them only if they hold
//! no other lane's work, and so never waits for that.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use super::context::{Channel, CudaEvent};
use super::group::Group;
use super::refusals::is_refusal;
use crate::Result;
use crate::backend::cuda::driver::call;
use crate::backend::interface::Event;
use crate::ir::Call;

/// The most streams that a group uses, with its own.
pub(crate) const WIDTH: usize = 8;

/// A card's side streams.
#[derive(Default)]
pub(crate) struct Fan {
    sides: Vec<Channel>,
    /// The stream that they last worked for.
    owner: usize,
    /// Where that work ends. Each is a point that the owner has been made to wait for.
    ends: Vec<CudaEvent>,
}

impl Fan {
    fn is_free_for(&self, stream: usize) -> bool {
        self.owner == stream || (self.ends.iter()).all(|end| matches!(end.is_complete(), Ok(true)))
    }
}

impl Group<'_> {
    /// Calls `run(group, index, slot)` for the index of each call. Calls with the same slot, which
    /// is below [`WIDTH`], share a stream. Not for the urgent queue.
    ///
    /// A call that lacks memory before its first launch is offered the other slots, whose handles and
    /// workspaces may be there already. After that it is refused.
    pub(crate) fn fan_out(
        &mut self,
        calls: &[Call],
        mut run: impl FnMut(&mut Group<'_>, usize, usize) -> Result<()>,
    ) -> Result<()> {
        let (card, stream, count) = (self.card, self.stream, calls.len());
        let fan = (count > 1).then(|| card.fan.try_lock()).flatten();
        let Some(mut fan) = fan.filter(|fan| fan.is_free_for(stream.0.addr())) else {
            return self.deal(calls, &mut [], &mut run);
        };
        let Fan { sides, owner, ends } = &mut *fan;
        let wanted = count.min(WIDTH) - 1;
        // If no more streams can be made, fewer will do.
        while sides.len() < wanted
            && let Ok(side) = Channel::new(card, false)
        {
            sides.push(side);
        }
        let used = wanted.min(sides.len());
        let (sides, start) = (&mut sides[..used], card.record(stream)?);
        (sides.iter()).try_for_each(|side| start.hold_back(side.stream))?;

        let outcome = catch_unwind(AssertUnwindSafe(|| self.deal(calls, sides, &mut run)));

        // These follow all that the owner had before, and so stand for its earlier ends too.
        *owner = stream.0.addr();
        ends.clear();
        let join = |side: &Channel| {
            let end = card.record(side.stream);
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
        sides: &mut [Channel],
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
                        let mut group = Group::new(self.card, side, &mut *self.scratch);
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
