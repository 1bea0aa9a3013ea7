//! How a call of [`Opcode::Program`] passes its operands.
//!
//! | Operand | What |
//! |---|---|
//! | 0 | The first result or, if they go to the host, a record of them all |
//! | [`DATA`] | What the compiled code asked to be kept on the device, if anything |
//! | [`HOST`] | A record of the arguments that come from the host, if any do |
//! | [`STATUS`] | A batch's statuses, if it can fail |
//! | From [`LISTED_ARGS`] | The other results, and then the arguments. One that is in a record is absent |
//!
//! An argument may be transposed, but not conjugated. A *record* has matrices without gaps one after the
//! other, each aligned to [`ALIGNMENT`]. That of the results ends with room for a status.

use smallvec::SmallVec;

use super::function::Shape;
use crate::ir::{Call, Delivery, LISTED_ARGS, Opcode, STATUS, View};

pub(crate) const DATA: usize = 1;
pub(crate) const HOST: usize = 2;
/// The size of the largest element.
pub(crate) const ALIGNMENT: usize = 16;

/// The bytes that a matrix takes in a record.
#[inline]
pub(crate) fn room(shape: Shape) -> usize {
    shape.bytes().next_multiple_of(ALIGNMENT)
}

/// The bytes in the record of these results.
pub(crate) fn result_bytes(results: &[Shape]) -> usize {
    results.iter().copied().map(room).sum::<usize>() + ALIGNMENT
}

/// The index of the operand for a port: a place in the list of the results, and then the arguments.
#[inline]
pub(crate) fn operand(port: usize) -> usize {
    match port {
        0 => 0,
        _ => LISTED_ARGS + port - 1,
    }
}

/// Where the items of one call have their matrices.
pub(crate) struct Ports {
    /// The results, and then the arguments.
    pub views: SmallVec<[View; 8]>,
    /// The address of the first item's status, or zero if it has none, and the bytes to the next one's.
    pub status: (u64, u32),
}

impl Ports {
    /// Finds those of a call with these results and arguments, whose record of arguments is at `host`.
    #[inline]
    pub fn of(results: &[Shape], arguments: &[Shape], call: &Call, host: u64) -> Self {
        let Opcode::Program(delivery) = call.opcode else {
            unreachable!("the call is of a program")
        };
        let place = |record: &mut View, shape: Shape| {
            let (address, stride) = (record.address, record.stride);
            record.address += room(shape) as u64;
            View {
                address,
                stride,
                ..shape.view()
            }
        };
        let (mut outgoing, mut incoming) = (call.args[0], call.args[HOST]);
        incoming.address = host;
        let mut views = SmallVec::new();
        for (port, &shape) in results.iter().enumerate() {
            views.push(match delivery {
                Delivery::Device { .. } => call.args[operand(port)],
                Delivery::Host | Delivery::HostGroup => place(&mut outgoing, shape),
            });
        }
        for (&shape, port) in arguments.iter().zip(results.len()..) {
            let given = call.args.get(operand(port)).copied();
            views.push(
                (given.filter(View::is_present)).unwrap_or_else(|| place(&mut incoming, shape)),
            );
        }
        let status = match delivery {
            Delivery::HostGroup => (outgoing.address, outgoing.stride),
            _ if call.has_status => (call.args[STATUS].address, 4),
            _ if call.count > 1 => (0, 0),
            _ => (call.report, 0),
        };
        Self { views, status }
    }
}
