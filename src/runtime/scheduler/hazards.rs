//! Hazards: the commands that last read and wrote a buffer, which a new command must follow.

use smallvec::SmallVec;

use crate::runtime::channel::submission::Access;
use crate::runtime::sync::mutation::{Mechanism, is_disabled};

/// The name of a command, which is known to be stale once that has retired. Should the serial numbers
/// wrap onto a stale link, a command merely waits for an earlier one that it does not need.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Link {
    pub id: u32,
    pub serial: u32,
}

pub(super) type Links = SmallVec<[Link; 2]>;

/// The last write of one buffer, and the reads since.
#[derive(Default)]
pub(super) struct Hazards {
    pub writer: Option<Link>,
    readers: Links,
}

impl Hazards {
    /// Notes that a `new` command reads or writes the buffer, and adds to `before` the unfinished commands
    /// that it must follow. The new command is not yet live.
    #[inline]
    pub fn add(
        &mut self,
        new: Link,
        access: Access,
        is_live: impl Fn(&Link) -> bool,
        before: &mut Links,
    ) {
        let Self { writer, readers } = self;
        let is_ignored = is_disabled(match access {
            Access::Write => Mechanism::WriteAfterWrite,
            Access::Follow => Mechanism::StreamOrder,
            Access::Read | Access::Update => Mechanism::ReadAfterWrite,
        });
        if let Some(link) =
            writer.filter(|link| is_live(link) && !is_ignored && before.last() != Some(link))
        {
            before.push(link);
        }
        if access != Access::Read {
            *writer = Some(new);
            if !readers.is_empty() && !is_disabled(Mechanism::WriteAfterRead) {
                before.extend(readers.drain(..).filter(is_live));
            }
            return;
        }
        if let Some(last) = readers.last_mut().filter(|last| !is_live(last)) {
            *last = new;
            return;
        }
        if readers.len() == readers.capacity() {
            readers.retain(|link| is_live(link));
            readers.reserve(readers.len());
        }
        readers.push(new);
    }
}
