//! Sessions: a job's requests, in the one place that the job's call has in the communicator's order.
//!
//! A session ends with an agreement on the job's outcome. A rank that fails or is cancelled sends that early, and it
//! meets whichever agreement the others have come to. After a failed agreement, all of a session's requests fail with
//! no more communication.

use std::sync::{Arc, mpsc};

use super::communicator::Communicator;
use super::worker::Request;
use crate::{Error, ErrorKind, Result};

pub(crate) struct Session {
    /// The communicator whose requests are the session's.
    pub ranks: Communicator,
    /// Whether this is yet to end it. A job within another's session leaves that to the other.
    must_end: bool,
}

impl Communicator {
    /// Begins a session. Later calls on this communicator wait for its end.
    pub(crate) fn begin(&self) -> Session {
        if let Some(ranks) = self.entered() {
            return Session {
                ranks,
                must_end: false,
            };
        }
        let (sender, requests) = mpsc::channel();
        self.post(Request::Session(requests));
        let ranks = Self {
            common: Arc::clone(&self.common),
            requests: Arc::new(sender),
        };
        Session {
            ranks,
            must_end: true,
        }
    }
}

impl Session {
    fn post_end(&mut self, failure: Option<Error>) -> impl Future<Output = Result<()>> + use<> {
        let own = failure.map_or(Ok([0; 2]), Err);
        let (work, agreed) =
            Communicator::work(|link| link.agree("the end of a solve or a set-up", own).map(drop));
        self.must_end = false;
        _ = self.ranks.requests.send(Request::Last(work));
        agreed
    }

    /// Gives the job's outcome, or the failure of any rank.
    pub async fn end<V>(mut self, outcome: Result<V>) -> Result<V> {
        if self.must_end {
            self.post_end(outcome.as_ref().err().cloned()).await?;
        }
        outcome
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if self.must_end {
            let cause = match std::thread::panicking() {
                true => Error::new(ErrorKind::Backend, "a step on the host panicked"),
                false => Error::new(ErrorKind::Cancelled, "its future was dropped"),
            };
            drop(self.post_end(Some(cause)));
        }
    }
}
