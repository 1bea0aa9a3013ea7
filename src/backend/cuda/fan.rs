//! Spreads a group's vendor calls over several streams, so that those which cannot fill the card
//! overlap.
//!
//! Invariant: the side streams begin after the group's work so far, and its later work follows theirs,
//! even after an error. So the flight's one event covers them. A lane takes them only if they hold
//! no other lane's work, and so never waits for that.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use super::card::{Channel, CudaEvent};
use super::driver::call;
use super::group::Group;
use crate::Result;
use crate::backend::Event;

/// The most streams that a group uses, with its own.
pub(super) const WIDTH: usize = 8;

/// A card's side streams.
#[derive(Default)]
pub(super) struct Fan {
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
    /// Calls `run(group, index, slot)` for each index below `count`. Calls with the same slot, which
    /// is below [`WIDTH`], share a stream. Not for the urgent queue.
    pub(super) fn fan_out(
        &mut self,
        count: usize,
        mut run: impl FnMut(&mut Group<'_>, usize, usize) -> Result<()>,
    ) -> Result<()> {
        let (card, stream) = (self.card, self.stream);
        let fan = (count > 1).then(|| card.fan.try_lock()).flatten();
        let Some(mut fan) = fan.filter(|fan| fan.is_free_for(stream.0.addr())) else {
            return (0..count).try_for_each(|index| run(self, index, 0));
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

        let launch = |index| {
            let slot = index % (used + 1);
            let Some(side) = sides.get_mut(slot) else {
                return run(self, index, slot);
            };
            let mut group = Group::new(card, side, &mut *self.scratch);
            let outcome = run(&mut group, index, slot);
            self.launches += group.launches;
            outcome
        };
        let outcome = catch_unwind(AssertUnwindSafe(|| (0..count).try_for_each(launch)));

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
}
