//! The ranks over which a job's vectors are spread, if there are any. With this, an algorithm is written once for one
//! device and for many.

use futures::future::try_join;
use num_complex::Complex;

use super::communicator::Communicator;
use super::session::Session;
use crate::Result;

/// A [`Session`]'s communicator, or nothing for a job that has all of its data. All ranks await the methods in one
/// order.
#[derive(Clone, Default)]
pub(crate) struct Ranks(pub Option<Communicator>);

impl Ranks {
    /// Begins a session on the communicator, if there is one.
    pub fn begin(communicator: Option<&Communicator>) -> (Self, Ending) {
        let session = communicator.map(Communicator::begin);
        (
            Self(session.as_ref().map(|session| session.ranks.clone())),
            Ending(session),
        )
    }

    pub fn rank(&self) -> usize {
        self.0.as_ref().map_or(0, Communicator::rank)
    }

    pub fn size(&self) -> usize {
        self.0.as_ref().map_or(1, Communicator::size)
    }

    /// Runs a user's code, as [`Communicator::enter`] does.
    pub fn enter<R>(&self, code: impl FnOnce() -> R) -> R {
        match &self.0 {
            Some(ranks) => ranks.enter(code),
            None => code(),
        }
    }

    /// As [`Communicator::agree_on`].
    pub async fn agree_on(&self, operation: impl FnOnce() -> String) -> Result<u64> {
        match &self.0 {
            Some(ranks) => ranks.agree_on(operation()).await,
            None => Ok(0),
        }
    }

    /// Folds each rank's number, in the order of the ranks.
    pub async fn fold(
        &self,
        own: Complex<f64>,
        fold: fn(Complex<f64>, Complex<f64>) -> Complex<f64>,
    ) -> Result<Complex<f64>> {
        let Some(ranks) = &self.0 else { return Ok(own) };
        let all = ranks
            .gather("a sum or a norm", Ok([own.re, own.im].map(f64::to_bits)))
            .await?;
        let numbers = all
            .into_iter()
            .map(|[re, im]| Complex::new(f64::from_bits(re), f64::from_bits(im)));
        Ok(numbers.reduce(fold).unwrap_or(own))
    }

    /// The sums of two counts.
    pub async fn totals(&self, (x, y): (usize, usize)) -> Result<(usize, usize)> {
        let sums = self
            .fold(Complex::new(x as f64, y as f64), |x, y| x + y)
            .await?;
        Ok((sums.re as usize, sums.im as usize))
    }

    /// Awaits both: side by side, unless they may both communicate.
    pub async fn join<A, B>(
        &self,
        first: impl Future<Output = Result<A>>,
        second: impl Future<Output = Result<B>>,
    ) -> Result<(A, B)> {
        match self.0 {
            Some(_) => Ok((first.await?, second.await?)),
            None => try_join(first, second).await,
        }
    }
}

/// The end of the session that [`Ranks::begin`] may have begun. Dropping it cancels that.
pub(crate) struct Ending(Option<Session>);

impl Ending {
    pub async fn with<V>(self, outcome: Result<V>) -> Result<V> {
        match self.0 {
            Some(session) => session.end(outcome).await,
            None => outcome,
        }
    }
}
