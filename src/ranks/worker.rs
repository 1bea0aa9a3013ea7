//! The thread of a communicator.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

use super::link::{Common, Link};
use crate::{Error, ErrorKind, Result};

pub(super) type Work = Box<dyn FnOnce(&mut Link) + Send>;

pub(super) enum Request {
    Run(Work),
    /// The requests of a session, up to its last.
    Session(Receiver<Self>),
    Last(Work),
}

fn run(link: &mut Link, work: Work) {
    if let Err(panic) = catch_unwind(AssertUnwindSafe(|| work(link))) {
        link.abandon(Error::panicked(
            ErrorKind::Backend,
            "the communicator's thread",
            &*panic,
        ));
    }
}

fn serve(link: &mut Link, requests: Receiver<Request>, is_session: bool) {
    for request in requests {
        match request {
            Request::Run(work) => run(link, work),
            Request::Session(requests) => serve(link, requests, true),
            Request::Last(work) => return run(link, work),
        }
        if !is_session {
            link.failure = None;
        }
    }
}

/// Starts the thread. It ends after the last sender has gone, or a last request, and then gives whether all ranks are
/// still there.
///
/// It first waits for the others to leave too. One that `is_patient` does so with no timeout, as `MPI_Finalize` does.
pub(super) fn start(
    common: &Arc<Common>,
    is_patient: bool,
) -> Result<(Sender<Request>, thread::JoinHandle<bool>)> {
    let ((sender, requests), common) = (mpsc::channel(), Arc::clone(common));
    let thread = thread::Builder::new()
        .name("linflow-ranks".into())
        .spawn(move || {
            let mut link = Link::new(Arc::clone(&common));
            serve(&mut link, requests, false);
            let is_whole = !link.is_lost;
            if is_patient {
                *common.timeout.lock() = Duration::MAX;
            }
            _ = link.close();
            is_whole
        })?;
    Ok((sender, thread))
}
