//! Turns users' submissions into records.

use slab::Slab;

use super::board::Resolver;
use super::cache::prefetch;
use super::graph::{Graph, Newcomer};
use super::handle::Key;
use super::intake::{AHEAD, Access, Attachment, Extra, FROM_JOB, INSISTS, Mail, Part, Returns};
use super::ledger::{BufferId, Ledger};
use super::record::{Appendix, Record, Seat, Use};
use crate::backend::{Backend, Invocation, MAX_ARGS, Opcode, Pace, Plan, Space, View};

/// The boards with commands that have not been launched.
#[derive(Default)]
pub(super) struct Boards {
    resolvers: Slab<Resolver>,
    last: Option<Seat>,
}

impl Boards {
    /// The seat of the next submission. `begun` has the boards that submissions have begun.
    fn next_seat(&mut self, begun: &mut impl Iterator<Item = Resolver>) -> Seat {
        *self.last.insert(match self.last {
            Some(Seat { board, index }) if u32::from(index) + 1 < u64::BITS => Seat {
                board,
                index: index + 1,
            },
            _ => {
                let resolver = begun
                    .next()
                    .expect("a board comes with its first submission");
                Seat {
                    board: self.resolvers.insert(resolver) as u32,
                    index: 0,
                }
            }
        })
    }

    pub fn is_abandoned(&self, seat: Seat) -> bool {
        self.resolvers[seat.board as usize].is_abandoned(seat.bit())
    }

    /// Hands over the duty to resolve `bits` of a board.
    pub fn split(&mut self, board: u32, bits: u64) -> Resolver {
        let resolver = &mut self.resolvers[board as usize];
        if resolver.bits() == bits {
            self.resolvers.remove(board as usize)
        } else {
            resolver.split(bits)
        }
    }
}

/// The operands' buffers, and last the user's stream's.
type Keys = [Option<Key>; MAX_ARGS + 1];

/// Admits all of `mail`, and leaves it empty. Gives the number of commands.
pub(super) fn admit(
    mail: &mut Mail,
    backend: &dyn Backend,
    boards: &mut Boards,
    ledger: &mut Ledger,
    graph: &mut Graph,
) -> usize {
    let (mut begun, mut extras) = (mail.boards.drain(..), mail.extras.drain(..));
    let mut count = 0;
    for parts in mail
        .parts
        .split_inclusive(|part| matches!(part, Part::End(_)))
    {
        prefetch::<false>(parts.as_ptr() as usize + AHEAD, size_of_val(parts));
        count += 1;
        let (record, mut keys) = (graph.draft(boards.next_seat(&mut begun)), Keys::default());
        let (mut gate, mut attachment, mut is_plain) = (None, None, true);
        if decode(parts, record, &mut keys) {
            let mut extra = extras.next().unwrap_or_default();
            is_plain = extra.is_plain();
            (attachment, record.trace) = (extra.attachment.take(), extra.trace.take());
            record.kept = extra.kept.take();
            gate = take_extra(extra, &keys, record, ledger);
        }
        if is_plain
            && let Some(source) = echo_source(record, &keys, ledger)
            && make_echo(source, ledger, graph)
        {
            continue;
        }
        let (mut newcomer, record) = graph.newcomer();
        join_buffers(&keys, record, ledger, &mut newcomer);
        if let Some(attachment) = attachment {
            append(*attachment, record, ledger, &mut newcomer);
        }
        let plan = match record.call.opcode {
            Opcode::Nop => Plan {
                pace: Pace::Short,
                key: 0,
                echoes: false,
                load: 0,
            },
            _ => backend.plan(&record.call),
        };
        record.may_echo = plan.echoes;
        let before = newcomer.predecessors();
        graph.admit(plan, before, gate);
    }
    for opening in mail.openings.drain(..) {
        if let Some(record) = opening.gate.and_then(|gate| graph.open(gate)) {
            take_extra(opening, &Keys::default(), record, ledger);
        }
    }
    mail.parts.clear();
    count
}

/// Returns whether the command has an [`Extra`].
#[inline]
fn decode(parts: &[Part], record: &mut Record, keys: &mut Keys) -> bool {
    let call = &mut record.call;
    for part in parts {
        match part {
            Part::Operand(operand) => {
                let index = usize::from(operand.index);
                if operand.key.is_some() {
                    (keys[index], record.uses[index].access) = (operand.key, operand.access);
                }
                if let Some(view) = call.args.get_mut(index) {
                    *view = operand.view();
                }
            }
            &Part::Offset(index, bytes) => call.args[usize::from(index)].address = bytes,
            &Part::Constant(index, value) => call.constants[usize::from(index)] = value,
            Part::End(header) => {
                (call.opcode, call.dtype, call.count) = (header.opcode, header.dtype, header.count);
                (call.has_status, record.returns) = (header.has_status, header.returns);
                (record.insists, record.weight) = (header.marks & INSISTS != 0, header.weight);
                record.is_from_job = header.marks & FROM_JOB != 0;
                record.location = header.location;
                return header.has_extra;
            }
        }
    }
    false
}

/// Gives the command's gate, if it has one.
fn take_extra(extra: Extra, keys: &Keys, record: &mut Record, ledger: &mut Ledger) -> Option<Key> {
    if let Some((index, memory)) = extra.source {
        if let Some(key) = keys[index] {
            ledger.lodge(key, memory);
        } else {
            let (buffer, access) = (ledger.adopt(memory), Access::Read);
            ledger.join(buffer, true);
            record.uses[index] = Use { buffer, access };
        }
    }
    if extra.refusal.is_some() && record.refusal.is_none() {
        (record.call.opcode, record.refusal) = (Opcode::Nop, extra.refusal);
    }
    extra.gate
}

/// The buffer that a command downloads, if it could be an echo.
#[inline]
fn echo_source(record: &Record, keys: &Keys, ledger: &mut Ledger) -> Option<BufferId> {
    let [to, from, ..] = &record.call.args;
    let (Returns::Memory, Some(key), None) = (record.returns, keys[1], keys[MAX_ARGS]) else {
        return None;
    };
    (record.call.opcode == Opcode::Transfer && to.space == Space::Pinned)
        .then(|| ledger.find(key, from.bytes(), from.space))
}

/// Gives the draft's download to the command that writes its source, if that can still take it on.
#[inline]
fn make_echo(source: BufferId, ledger: &mut Ledger, graph: &mut Graph) -> bool {
    let Some([writer, download]) = graph.writer_and_draft(&ledger.get(source).hazards) else {
        return false;
    };
    let from = &download.call.args[1];
    let (written, count) = (&writer.call.args[0], writer.call.count);
    let echoes = writer.may_echo
        && writer.uses[0].buffer == source
        && (written.address, written.span(count)) == (from.address, from.bytes())
        && written.is_packed(count);
    if echoes {
        writer.weight += download.weight;
        (writer.echo, writer.may_echo) = (Some(download.seat), false);
        let echo = download.trace.take();
        if let Some(trace) = &mut writer.trace {
            trace.echo = echo;
        }
    }
    echoes
}

#[inline]
fn join_buffers(
    keys: &Keys,
    record: &mut Record,
    ledger: &mut Ledger,
    newcomer: &mut Newcomer<'_>,
) {
    if record.returns == Returns::Memory {
        record.output_bytes = record.call.bytes();
    }
    for (index, (key, used)) in keys.iter().zip(&mut record.uses).enumerate() {
        let Some(key) = *key else { continue };
        let view = record.call.args.get(index).unwrap_or(&record.call.args[0]);
        let bytes = join(key, (view, record.call.count), used, ledger, newcomer);
        record.output_bytes = record.output_bytes.saturating_add(bytes);
    }
}

/// Makes a command a user of the buffer that holds so many items of a view. Gives the bytes that
/// its launch may have to allocate.
#[inline]
fn join(
    key: Key,
    (view, count): (&View, u32),
    used: &mut Use,
    ledger: &mut Ledger,
    newcomer: &mut Newcomer<'_>,
) -> usize {
    let (bytes, space) = match used.access {
        Access::Write => (view.span(count), view.space),
        _ => (0, Space::Device),
    };
    used.buffer = ledger.find(key, bytes, space);
    let hazards = &mut ledger.join(used.buffer, used.access.reads()).hazards;
    newcomer.touch(hazards, used.access);
    bytes
}

/// Gives a record its procedure, and joins the buffers of that one's operands.
#[cold]
fn append(
    attachment: Attachment,
    record: &mut Record,
    ledger: &mut Ledger,
    newcomer: &mut Newcomer<'_>,
) {
    let (mut uses, mut operands) = (Vec::new(), Vec::new());
    for (key, view, access) in attachment.operands {
        let mut used = Use { buffer: 0, access };
        if let Some(key) = key {
            let bytes = join(key, (&view, record.call.count), &mut used, ledger, newcomer);
            record.output_bytes = record.output_bytes.saturating_add(bytes);
        }
        uses.push(used);
        operands.push(view);
    }
    let procedure = attachment.procedure;
    let invocation = Some(Box::new(Invocation {
        procedure,
        operands,
    }));
    record.appendix = Some(Box::new(Appendix { uses, invocation }));
}
