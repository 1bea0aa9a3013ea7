//! Admits submissions: makes a record of each, and links it to the commands that it must follow.

use smallvec::SmallVec;

use super::buffer_table::BufferTable;
use super::graph::Graph;
use super::hazards::Links;
use super::record::Record;
use super::slots::PendingBlocks;
use crate::backend::interface::{Backend, Cost, Plan};
use crate::ir::{Opcode, Space};
use crate::runtime::channel::submission::{Access, Extra, Key, Part, Returns, Submissions};
use crate::runtime::execute::in_flight::Use;

/// The buffers that a command names, each with the index of its operand and its access.
type Named = SmallVec<[(Key, u16, Access); 8]>;

/// Admits all `submissions`, and leaves them empty. Gives the number of commands.
pub(super) fn admit(
    submissions: &mut Submissions,
    backend: &dyn Backend,
    blocks: &mut PendingBlocks,
    buffers: &mut BufferTable,
    graph: &mut Graph,
) -> usize {
    let (mut begun, mut extras) = (submissions.blocks.drain(..), submissions.extras.drain(..));
    let (mut count, mut named) = (0, Named::new());
    for parts in (submissions.parts).split_inclusive(|part| matches!(part, Part::End(_))) {
        let [parts @ .., Part::End(header)] = parts else {
            unreachable!("a submission ends with its header")
        };
        count += 1;
        let (id, mut gate) = (graph.begin(header, blocks.next_slot(&mut begun)), None);
        let record = &mut graph[id];
        decode(parts, record, &mut named);
        if header.has_extra {
            let mut extra = extras.next().unwrap_or_default();
            (record.profile, record.kept) = (extra.profile.take(), extra.kept.take());
            (record.call.attachment, gate) = (extra.attachment.take(), extra.gate);
            record.members = extra.members.take();
            take_extra(extra, &named, record, buffers);
        }
        if gate.is_none() && inline_download(id, &named, buffers, graph) {
            graph[id].clear();
            continue;
        }
        let before = join_buffers(&named, buffers, graph);
        let record = &mut graph[id];
        let plan = match record.call.opcode {
            Opcode::Nop => Plan {
                cost: Cost::Short,
                key: 0,
                inlines_download: false,
                load: 0,
            },
            _ => backend.plan(&record.call),
        };
        record.may_inline = plan.inlines_download;
        graph.admit(plan, before, gate);
    }
    for opening in submissions.openings.drain(..) {
        if let Some(record) = opening.gate.and_then(|gate| graph.open(gate)) {
            take_extra(opening, &Named::new(), record, buffers);
        }
    }
    submissions.parts.clear();
    count
}

/// Puts the operands and constants into the record's call, and lists the buffers in `named`.
#[inline]
fn decode(parts: &[Part], record: &mut Record, named: &mut Named) {
    named.clear();
    let call = &mut record.call;
    for part in parts {
        match *part {
            Part::Operand(ref operand) => {
                let index = operand.index;
                debug_assert!(
                    named.iter().all(|earlier| earlier.1 != index),
                    "operand {index} is set twice"
                );
                *call.args.entry(index.into()) = operand.view();
                if let Some(key) = operand.key {
                    named.push((key, index, operand.access));
                }
            }
            Part::Offset(index, bytes) => call.args[usize::from(index)].address = bytes,
            Part::Constant(index, value) => call.constants[usize::from(index)] = value,
            Part::Stream(key) => named.push((key, 0, Access::Follow)),
            Part::End(_) => unreachable!("only the last part is a header"),
        }
    }
}

/// Gives a record the memory and the refusal that its submission, or the opening of its gate, brings.
fn take_extra(extra: Extra, named: &Named, record: &mut Record, buffers: &mut BufferTable) {
    if let Some((operand, memory)) = extra.source {
        let is_its_buffer =
            |name: &&(Key, u16, Access)| name.1 == operand && name.2 != Access::Follow;
        match named.iter().find(is_its_buffer) {
            Some(&(key, ..)) => buffers.import(key, memory),
            None => {
                let (buffer, access) = (buffers.adopt(memory), Access::Read);
                buffers.join(buffer, true);
                record.uses.push(Use {
                    buffer,
                    operand,
                    access,
                });
            }
        }
    }
    if extra.refusal.is_some() && record.refusal.is_none() {
        (record.call.opcode, record.refusal) = (Opcode::Nop, extra.refusal);
    }
}

/// Gives a small download to the command that writes its source, if that has not been launched. Returns
/// whether it did: the download is then no command of its own.
#[inline]
fn inline_download(id: u32, named: &Named, buffers: &mut BufferTable, graph: &mut Graph) -> bool {
    let download = &graph[id];
    let (Opcode::Transfer, Returns::Memory, &[(key, ..)]) =
        (download.call.opcode, download.returns, &named[..])
    else {
        return false;
    };
    let [to, from, ..] = download.call.operands();
    if to.space != Space::Pinned {
        return false;
    }
    let source = buffers.find(key, from.bytes(), from.space);
    let Some(link) = (buffers[source].hazards.writer).filter(|link| graph.is_live(link)) else {
        return false;
    };
    let (writer, weight, slot) = (&graph[link.id], download.weight, download.slot);
    let (written, count) = (&writer.call.args[0], writer.call.count);
    let inlines = writer.may_inline
        && writer.first_buffer() == Some(source)
        && (written.address, written.span(count)) == (from.address, from.bytes())
        && written.is_packed(count);
    if inlines {
        let (own_profile, writer) = (graph[id].profile.take(), &mut graph[link.id]);
        writer.weight += weight;
        (writer.download, writer.may_inline) = (Some(slot), false);
        if let Some(profile) = &mut writer.profile {
            profile.download = own_profile;
        }
    }
    inlines
}

/// Makes the command that is admitted next a user of its buffers. Gives the commands that it must follow.
#[inline]
fn join_buffers(named: &Named, buffers: &mut BufferTable, graph: &mut Graph) -> Links {
    let (this, mut before) = (graph.next_link(), Links::new());
    let (record, is_live) = graph.split(this.id);
    if record.returns == Returns::Memory {
        record.output_bytes = record.call.bytes();
    }
    for &(key, operand, access) in named {
        let view = &record.call.args[usize::from(operand)];
        let (bytes, space) = match access {
            Access::Write => (view.span(record.call.count), view.space),
            Access::Read | Access::Update | Access::Follow => (0, Space::Device),
        };
        let buffer = buffers.find(key, bytes, space);
        let hazards = &mut buffers.join(buffer, access.reads()).hazards;
        hazards.add(this, access, &is_live, &mut before);
        record.output_bytes = record.output_bytes.saturating_add(bytes);
        record.uses.push(Use {
            buffer,
            operand,
            access,
        });
    }
    before
}
