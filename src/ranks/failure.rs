//! An error as bytes, for the other ranks.

use crate::{Error, ErrorKind};

/// The size of an encoded error. A longer message is cut short.
pub(super) const FAILURE_BYTES: usize = 2048;
const HEAD_BYTES: usize = size_of::<[u64; 3]>();

/// The kinds that keep their meaning on another rank, each made from its number. Any other becomes the first.
const KINDS: [fn(usize) -> ErrorKind; 18] = [
    |_| ErrorKind::Backend,
    |_| ErrorKind::Shape,
    |_| ErrorKind::InvalidInput,
    |_| ErrorKind::DeviceMismatch,
    |pivot| ErrorKind::NotPositiveDefinite { pivot },
    |pivot| ErrorKind::Singular { pivot },
    |_| ErrorKind::NotFinite,
    |index| ErrorKind::RankDeficient { index },
    |_| ErrorKind::Inaccurate,
    |_| ErrorKind::NoConvergence,
    |_| ErrorKind::Breakdown,
    |_| ErrorKind::OutOfMemory,
    |_| ErrorKind::Overloaded,
    |_| ErrorKind::Unavailable,
    |_| ErrorKind::Kernel,
    |_| ErrorKind::Cancelled,
    |line| ErrorKind::Parse { line },
    |_| ErrorKind::Io(std::io::ErrorKind::Other),
];

pub(super) fn encode(error: &Error) -> Vec<u8> {
    let (kind, number) = match error.kind() {
        kind @ (ErrorKind::NotPositiveDefinite { pivot: number }
        | ErrorKind::Singular { pivot: number }
        | ErrorKind::RankDeficient { index: number }
        | ErrorKind::Parse { line: number }) => (kind, number),
        ErrorKind::Io(_) => (ErrorKind::Io(std::io::ErrorKind::Other), 0),
        kind => (kind, 0),
    };
    let place = KINDS.iter().position(|make| make(number) == kind);
    let message = error.message();
    let len = message.floor_char_boundary(FAILURE_BYTES - HEAD_BYTES);
    let head = [place.unwrap_or(0), number, len].map(|word| word as u64);
    let mut bytes = [bytemuck::bytes_of(&head), &message.as_bytes()[..len]].concat();
    bytes.resize(FAILURE_BYTES, 0);
    bytes
}

pub(super) fn decode(bytes: &[u8]) -> Error {
    let (head, text) = bytes.split_at(HEAD_BYTES);
    let [place, number, len] =
        bytemuck::pod_read_unaligned::<[u64; 3]>(head).map(|word| word as usize);
    let kind = KINDS.get(place).unwrap_or(&KINDS[0])(number);
    Error::new(kind, String::from_utf8_lossy(&text[..len.min(text.len())]))
}
