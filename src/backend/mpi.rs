//! MPI as a transport for the host's memory.
//!
//! It goes through the `mpi` crate's raw functions: that crate's requests borrow their buffers, and end the process if
//! they are given up, as ours are after a timeout.

use std::ffi::{c_int, c_void};
use std::ptr;

use mpi::environment::threading_support;
use mpi::{Threading, ffi};

use super::interface::{Message, Span, Transport};
use crate::base::scalar::Dtype;
use crate::{Error, ErrorKind, Result};

/// Our own duplicate of a user's communicator, so that our messages never meet theirs.
pub(crate) struct Mpi {
    /// MPI may write it until the duplication is done, so it is freed only once the transport has closed.
    communicator: *mut ffi::MPI_Comm,
    rank: usize,
    requests: Vec<ffi::MPI_Request>,
}

// SAFETY: `duplicate` has checked that any thread may call MPI.
unsafe impl Send for Mpi {}

fn check(status: c_int) -> Result<()> {
    if status == ffi::MPI_SUCCESS as c_int {
        return Ok(());
    }
    let (mut text, mut len) = ([0_u8; ffi::MPI_MAX_ERROR_STRING as usize], 0);
    // SAFETY: the buffer has the size that MPI asks for.
    unsafe { ffi::MPI_Error_string(status, text.as_mut_ptr().cast(), &mut len) };
    let message = format!(
        "MPI failed: {}",
        String::from_utf8_lossy(&text[..len as usize])
    );
    Err(Error::new(ErrorKind::RankLost, message))
}

impl Mpi {
    /// Begins the duplication, which takes its place among the user's own collectives on `given`.
    pub fn duplicate(given: &impl mpi::topology::Communicator) -> Result<Self> {
        if threading_support() != Threading::Multiple {
            let message = "linflow calls MPI from a thread of its own; start MPI with \
                           `mpi::initialize_with_threading(mpi::Threading::Multiple)`";
            return Err(Error::invalid(message));
        }
        if given.test_inter() {
            return Err(Error::invalid(
                "an MPI inter-communicator joins two groups; merge it first",
            ));
        }
        let mut transport = Self {
            communicator: Box::into_raw(Box::new(given.as_raw())),
            rank: given.rank() as usize,
            requests: Vec::new(),
        };
        let own = transport.communicator;
        // SAFETY: `given` is live, and `own` outlives the request.
        transport.post(|request| unsafe { ffi::MPI_Comm_idup(given.as_raw(), own, request) })?;
        Ok(transport)
    }

    fn post(&mut self, start: impl FnOnce(*mut ffi::MPI_Request) -> c_int) -> Result<()> {
        // SAFETY: it is a constant.
        let mut request = unsafe { ffi::RSMPI_REQUEST_NULL };
        check(start(&mut request)).map(|()| self.requests.push(request))
    }
}

impl Transport for Mpi {
    unsafe fn start(&mut self, message: &Message) -> Result<()> {
        let (at, words) = (
            |address: u64| address as *mut c_void,
            |span: &Span| (span.bytes / 4) as c_int,
        );
        // SAFETY: the caller's promise. The duplication is done, and the statics are constants.
        unsafe {
            let (own, word) = (*self.communicator, ffi::RSMPI_UINT32_T);
            check(ffi::MPI_Comm_set_errhandler(own, ffi::RSMPI_ERRORS_RETURN))?;
            match message {
                Message::Sum { from, to, real } => {
                    let (count, number) = match real {
                        Dtype::F32 => (words(from), ffi::RSMPI_FLOAT),
                        _ => (words(from) / 2, ffi::RSMPI_DOUBLE),
                    };
                    let from = at(from.address);
                    self.post(|request| {
                        ffi::MPI_Iallreduce(
                            from,
                            at(*to),
                            count,
                            number,
                            ffi::RSMPI_SUM,
                            own,
                            request,
                        )
                    })
                }
                Message::Broadcast { from, to, root } => {
                    if *root == self.rank {
                        ptr::copy(from.address as *const u8, *to as *mut u8, from.bytes);
                    }
                    self.post(|request| {
                        ffi::MPI_Ibcast(at(*to), words(from), word, *root as c_int, own, request)
                    })
                }
                Message::Gather { from, to } => self.post(|request| {
                    ffi::MPI_Iallgather(
                        at(from.address),
                        words(from),
                        word,
                        at(*to),
                        words(from),
                        word,
                        own,
                        request,
                    )
                }),
                Message::Exchange { sends, receives } => {
                    for (rank, to) in receives {
                        self.post(|request| {
                            ffi::MPI_Irecv(
                                at(to.address),
                                words(to),
                                word,
                                *rank as c_int,
                                0,
                                own,
                                request,
                            )
                        })?;
                    }
                    sends.iter().try_for_each(|(rank, from)| {
                        self.post(|request| {
                            ffi::MPI_Isend(
                                at(from.address),
                                words(from),
                                word,
                                *rank as c_int,
                                0,
                                own,
                                request,
                            )
                        })
                    })
                }
            }
        }
    }

    fn close(&mut self) -> Result<()> {
        // SAFETY: nothing is under way, and nothing uses the communicator again.
        check(unsafe { ffi::MPI_Comm_free(&mut *Box::from_raw(self.communicator)) })
    }

    fn is_done(&mut self) -> Result<bool> {
        let (count, mut is_done) = (self.requests.len() as c_int, 0);
        // SAFETY: the requests are live, and the static is a constant.
        check(unsafe {
            ffi::MPI_Testall(
                count,
                self.requests.as_mut_ptr(),
                &mut is_done,
                ffi::RSMPI_STATUSES_IGNORE,
            )
        })?;
        if is_done != 0 {
            self.requests.clear();
        }
        Ok(is_done != 0)
    }
}

/// Gives whether all ranks are still there.
type Ending = Box<dyn FnOnce() -> bool + Send>;

/// Has `MPI_Finalize` call `end` while MPI still works. If that gives false, the whole job is aborted, since
/// `MPI_Finalize` would wait for the lost rank for ever.
pub(crate) fn before_finalizing(end: Ending) -> Result<()> {
    unsafe extern "C" fn delete(
        _: ffi::MPI_Comm,
        _: c_int,
        value: *mut c_void,
        _: *mut c_void,
    ) -> c_int {
        // SAFETY: the value is the box from below, and MPI deletes an attribute once.
        if !unsafe { Box::from_raw(value.cast::<Ending>()) }() {
            // SAFETY: MPI still works.
            unsafe { ffi::MPI_Abort(ffi::RSMPI_COMM_WORLD, 1) };
        }
        ffi::MPI_SUCCESS as c_int
    }

    let mut key = 0;
    // SAFETY: MPI has been started. It deletes the attributes of `MPI_COMM_SELF` first of all as it ends, and no user
    // duplicates ours.
    unsafe {
        check(ffi::MPI_Comm_create_keyval(
            Some(keep_out_of_duplicates),
            Some(delete),
            &mut key,
            ptr::null_mut(),
        ))?;
        check(ffi::MPI_Comm_set_attr(
            ffi::RSMPI_COMM_SELF,
            key,
            Box::into_raw(Box::new(end)).cast(),
        ))
    }
}

unsafe extern "C" fn keep_out_of_duplicates(
    _: ffi::MPI_Comm,
    _: c_int,
    _: *mut c_void,
    _: *mut c_void,
    _: *mut c_void,
    copies: *mut c_int,
) -> c_int {
    // SAFETY: MPI passes a place for the flag.
    unsafe { *copies = 0 };
    ffi::MPI_SUCCESS as c_int
}
