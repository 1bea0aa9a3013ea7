//! The task of one track.

use std::sync::Arc;
use std::time::{Duration, Instant};

use linflow::{ErrorKind, Result};
use tokio::task::yield_now;
use tokio::time::timeout;

use super::filter::Model;
use super::scenario::Script;

/// What became of an update. Unless it was applied, the track coasts on its prediction.
#[derive(Clone, Debug, PartialEq)]
pub enum Update {
    /// With the new state.
    Applied(Vec<f64>),
    /// The reading spoiled the filter.
    Refused,
    Late,
}

#[derive(Debug, Default)]
pub struct History {
    pub updates: Vec<Update>,
    /// From each update's first call to its state on the host, or to its deadline.
    pub latencies: Vec<Duration>,
    /// The last covariance, unless the track left.
    pub covariance: Option<Vec<f64>>,
}

pub async fn follow(model: Arc<Model>, script: Arc<Script>, deadline: Duration) -> Result<History> {
    let (mut filter, mut history) = (model.first()?, History::default());
    for (tick, reading) in script.readings.iter().enumerate() {
        let start = Instant::now();
        let update = model.update(&filter, reading);
        if script.leaves_at == Some(tick) {
            // The work is under way, and its future is dropped.
            yield_now().await;
            return Ok(history);
        }
        let updated = timeout(deadline, update).await;
        let latency = start.elapsed();
        let update = match updated {
            Ok(Err(error)) if matches!(error.kind(), ErrorKind::NotPositiveDefinite { .. }) => {
                Update::Refused
            }
            Ok(Err(error)) => return Err(error),
            Ok(Ok([x, _])) if !x.as_slice().iter().all(|x| x.is_finite()) => Update::Refused,
            // A timeout gives a result that is ready, however late its task wakes.
            Ok(Ok(updated)) if latency <= deadline => {
                filter = updated;
                Update::Applied(filter[0].as_slice().to_vec())
            }
            Ok(Ok(_)) | Err(_) => Update::Late,
        };
        if !matches!(update, Update::Applied(_)) {
            filter = model.predict(&filter).await?;
        }
        history.updates.push(update);
        history.latencies.push(latency);
    }
    let [_, covariance] = filter;
    history.covariance = Some(covariance.into_vec());
    Ok(history)
}
