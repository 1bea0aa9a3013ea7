//! The one error type.

use std::any::Any;
use std::fmt;
use std::panic::{AssertUnwindSafe, Location};
use std::sync::Arc;

use super::call_site::{self, CallSite};

/// The result of anything in this crate that can fail.
///
/// [`Error`] has an example.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation failed.
///
/// A failure reaches every future that depends on it, so the error is cheap to clone. Its text
/// names the cause and the [`location`](Self::location) of the call that failed; [`kind`](Self::kind)
/// is for programs.
///
/// [The manual](crate::manual::p19_failures#failure) lists the causes of each kind.
///
/// # Examples
///
/// ```
/// use linflow::{Device, DeviceMatrix, ErrorKind, Llt, Lu, Side};
///
/// # futures::executor::block_on(async {
/// let device = Device::cpu();
/// let a = DeviceMatrix::from_rows(&device, &[[1.0_f64, 0.0], [0.0, -2.0]]);
/// let inverse = match Llt::compute(&a, Side::Lower).inverse().await {
///     Err(error) if matches!(error.kind(), ErrorKind::NotPositiveDefinite { .. }) => {
///         Lu::compute(&a).inverse().await?
///     }
///     other => other?,
/// };
/// assert_eq!(inverse.trace().await?, 0.5);
/// # Ok::<(), linflow::Error>(()) }).unwrap();
/// ```
///
/// [`Iterative`](crate::Iterative) shows how to take the best [`solution`](Self::solution) from one.
#[derive(Clone)]
pub struct Error(Arc<Inner>);

struct Inner {
    kind: ErrorKind,
    message: String,
    location: Option<CallSite>,
    /// What the operation had achieved. It is never changed.
    partial: AssertUnwindSafe<Option<Arc<dyn Any + Send + Sync>>>,
}

impl Clone for Inner {
    fn clone(&self) -> Self {
        Self {
            message: self.message.clone(),
            partial: AssertUnwindSafe(self.partial.clone()),
            ..*self
        }
    }
}

/// The kinds of [`Error`]. Pivots count from 0, and lines from 1.
///
/// [`Error`] has an example.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A shape does not suit the operation, or is too large to address.
    Shape,
    /// An argument or an environment variable has a value that makes no sense.
    InvalidInput,
    /// The operands belong to different devices.
    DeviceMismatch,
    /// A Cholesky pivot is zero, negative, infinite, NaN, or only rounding noise.
    NotPositiveDefinite {
        /// The first such pivot. For a sparse matrix, whose pivots are reordered, it is that one's row.
        pivot: usize,
    },
    /// A pivot of LU is zero or only rounding noise, or a triangular matrix has a zero on its diagonal.
    /// A sparse matrix may also be so nearly singular that rounding decides its solutions.
    Singular {
        /// The first such pivot. For a sparse matrix it is a hint: a row or column that is likely at fault.
        pivot: usize,
    },
    /// The input of a decomposition, or of a sparse solve, holds a NaN or an infinity, or the result
    /// overflows. A dense Cholesky factorization gives `NotPositiveDefinite` instead.
    NotFinite,
    /// A least-squares problem has no unique solution.
    RankDeficient {
        /// A column, or of a wide matrix a row, that depends on others. It is the first such, unless the
        /// factorization pivoted.
        index: usize,
    },
    /// A sparse direct solve left too large a residual.
    Inaccurate,
    /// An iteration did not converge.
    NoConvergence,
    /// An iterative method could not go on, as when conjugate gradients meet an indefinite matrix.
    Breakdown,
    /// Memory ran out. The device goes on working.
    OutOfMemory,
    /// Too much work is queued on the device: see [`Device::ready`](crate::Device::ready). The device
    /// goes on working.
    Overloaded,
    /// The GPU that was asked for, its driver or a library that it needs is missing.
    Unavailable,
    /// A driver or library call failed. The device goes on working.
    Backend,
    /// A user's [`Kernel`](crate::Kernel) did not compile, the driver refused it, or its closure failed.
    /// An [`Error`] that the closure passes on keeps its own kind instead.
    Kernel,
    /// The device has stopped working. All of its pending and later operations fail.
    DeviceLost,
    /// Another rank of a [`Communicator`](crate::Communicator) dropped its future of this work. The communicator goes
    /// on working.
    Cancelled,
    /// Another rank has ended, or has not answered in time. All later operations of the communicator fail, but the
    /// device goes on working.
    RankLost,
    /// A file is malformed.
    Parse {
        /// The line at fault.
        line: usize,
    },
    /// Reading or writing failed.
    Io(std::io::ErrorKind),
}

impl Error {
    #[cold]
    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    #[cold]
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Arc::new(Inner {
            kind,
            message: message.into(),
            location: None,
            partial: AssertUnwindSafe(None),
        }))
    }

    /// Names the call that failed, unless the error names one already, or the call is this crate's.
    /// A device is lost whatever the call.
    #[cold]
    pub(crate) fn at(mut self, location: CallSite) -> Self {
        let is_internal = call_site::is_internal(location);
        if self.0.location.is_none() && !is_internal && self.kind() != ErrorKind::DeviceLost {
            Arc::make_mut(&mut self.0).location = Some(location);
        }
        self
    }

    pub(crate) fn with_partial(mut self, partial: impl Any + Send + Sync) -> Self {
        Arc::make_mut(&mut self.0).partial.0 = Some(Arc::new(partial));
        self
    }

    pub(crate) fn partial<P: Any>(&self) -> Option<&P> {
        self.0.partial.as_deref()?.downcast_ref()
    }

    /// Takes it, or clones it if the error is shared.
    pub(crate) fn into_partial<P: Any + Clone + Send + Sync>(self) -> Option<P> {
        let partial = Arc::unwrap_or_clone(self.0).partial.0?;
        partial.downcast().ok().map(Arc::unwrap_or_clone)
    }

    /// Whether the values of the operands were the cause.
    pub(crate) fn is_numerical(&self) -> bool {
        use ErrorKind::{NoConvergence, NotFinite, NotPositiveDefinite, RankDeficient, Singular};
        matches!(
            self.kind(),
            NotPositiveDefinite { .. }
                | Singular { .. }
                | RankDeficient { .. }
                | NotFinite
                | NoConvergence
        )
    }

    /// Copies the error, with nothing that keeps a device alive.
    pub(crate) fn bare(&self) -> Self {
        let mut bare = self.clone();
        Arc::make_mut(&mut bare.0).partial.0 = None;
        bare
    }

    /// Copies the error, as an operation on another device gets it. That device is not lost.
    pub(crate) fn abroad(&self) -> Self {
        match self.kind() {
            ErrorKind::DeviceLost => {
                let message = format!("the source is on a device that has failed: {self}");
                Self::new(ErrorKind::Backend, message)
            }
            _ => self.bare(),
        }
    }

    /// The error of this kind that stands for a panic in `what`.
    pub(crate) fn panicked(kind: ErrorKind, what: &str, panic: &(dyn Any + Send)) -> Self {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref().copied());
        let text = text.unwrap_or("with no message");
        Self::new(kind, format!("{what} panicked: {text}"))
    }

    /// The kind of failure.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The cause, without the location that the error's text also has.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// Where your program made the call that failed first, however much later you see the error.
    ///
    /// A lost device has none, and nor has an error that a call returns at once, or one item of a
    /// batch outside a program. Put `#[track_caller]` on a function of yours to have its caller named instead.
    ///
    /// ```
    /// use linflow::{Device, DeviceMatrix};
    ///
    /// # futures::executor::block_on(async {
    /// let a = DeviceMatrix::<f64>::zeros(&Device::cpu(), 2, 3);
    /// let square = &a * &a; // the error names this line
    /// let error = (square + &a).norm().await.unwrap_err();
    /// assert!(error.message().contains("cannot multiply"));
    /// if let Some(place) = error.location() {
    ///     eprintln!("see line {} of {}", place.line(), place.file());
    /// }
    /// # });
    /// ```
    pub fn location(&self) -> Option<&'static Location<'static>> {
        self.0.location
    }
}

/// Counts a noun for a message: "1 row", or "2 rows".
pub(crate) fn counted(count: usize, noun: &str) -> String {
    let noun = match (count, noun) {
        (1, _) => noun,
        (_, "matrix") => "matrices",
        (_, "index") => "indices",
        (_, "entry") => "entries",
        _ => return format!("{count} {noun}s"),
    };
    format!("{count} {noun}")
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)?;
        (self.0.location).map_or(Ok(()), |location| write!(f, " (called at {location})"))
    }
}

// `main` prints a returned error with `Debug`, so this leads with the message too.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self} [{:?}]", self.0.kind)
    }
}

impl std::error::Error for Error {}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::new(ErrorKind::Io(error.kind()), error.to_string())
    }
}
