//! The trait through which one rank reaches the others.

use crate::Result;
use crate::base::scalar::Dtype;

/// The most bytes that a rank sends in one message. MPI counts their 32-bit words in an `int`.
pub(crate) const LARGEST_MESSAGE: usize = 4 * i32::MAX as usize;

/// Memory that the transport can reach: the device's, or pinned. Its size is a multiple of four.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Span {
    pub address: u64,
    pub bytes: usize,
}

/// One step of communication. No span in it is empty, or larger than [`LARGEST_MESSAGE`].
#[derive(Debug)]
pub(crate) enum Message {
    /// Adds up all ranks' numbers of this real type. All ranks get the same bits.
    Sum { from: Span, to: u64, real: Dtype },
    /// Only the root's `from` is read.
    Broadcast { from: Span, to: u64, root: usize },
    /// `to` gets each rank's span in turn.
    Gather { from: Span, to: u64 },
    /// Each span comes with the other rank. Those between two ranks are matched in order.
    Exchange {
        sends: Vec<(usize, Span)>,
        receives: Vec<(usize, Span)>,
    },
}

/// One rank's end of a communicator. No method waits for another rank.
///
/// It begins with its connection under way. If it is dropped while anything is, it may go on using that message's
/// memory.
pub(crate) trait Transport: Send {
    /// # Safety
    ///
    /// Nothing is under way. All ranks start the same collectives in the same order, and each send has a receive of its
    /// size. The memory stays allocated, and free of conflicting use, until [`is_done`](Self::is_done) says so.
    unsafe fn start(&mut self, message: &Message) -> Result<()>;

    /// Begins an orderly end, which delivers all that has been sent. Nothing is under way, and no message follows.
    fn close(&mut self) -> Result<()>;

    /// Whether nothing is under way any more. After an error, the transport can only be dropped.
    fn is_done(&mut self) -> Result<bool>;
}
