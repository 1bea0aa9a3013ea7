//! Predicts when a long launch list will finish, from how long the last one like it took.
//!
//! The threads that wait for such a list fall asleep, and waking one after the other would add a tenth of a
//! millisecond. So the reactor wakes them just before its end. A wrong prediction costs a moment's spinning.

use std::time::{Duration, Instant};

use crate::runtime::completion::policy::{EARLY_WAKE_INTERVAL, early_wake_margin};

const REMEMBERED: usize = 61;

/// How long recent launch lists took, each under its [signature](super::in_flight::InFlight::signature).
pub(super) struct Forecast([(u64, Duration); REMEMBERED]);

/// The timing of the list that a lane is running.
pub(super) struct Timing {
    signature: u64,
    start: Instant,
    /// When the next early wake-up is due, and when the last is.
    wakes: Option<(Instant, Instant)>,
}

impl Timing {
    /// Whether to wake the threads now. It is true at intervals, around the predicted end.
    pub fn is_due(&mut self, now: Instant) -> bool {
        let Some((_, last)) = self.wakes.take_if(|(next, _)| *next <= now) else {
            return false;
        };
        self.wakes = Some((now + EARLY_WAKE_INTERVAL, last)).filter(|(next, _)| *next <= last);
        true
    }
}

impl Forecast {
    pub fn new() -> Self {
        Self([(0, Duration::ZERO); REMEMBERED])
    }

    fn entry(&mut self, signature: u64) -> &mut (u64, Duration) {
        &mut self.0[(signature % REMEMBERED as u64) as usize]
    }

    pub fn begin(&mut self, signature: u64, start: Instant) -> Timing {
        let (known, took) = *self.entry(signature);
        let margin = early_wake_margin(took).filter(|_| known == signature);
        Timing {
            signature,
            start,
            wakes: margin.map(|margin| (start + took - margin, start + took + margin)),
        }
    }

    pub fn learn(&mut self, timing: &Timing, end: Instant) {
        *self.entry(timing.signature) = (timing.signature, end - timing.start);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_long_list_that_was_seen_before_is_due_and_only_near_its_end() {
        let (mut forecast, start) = (Forecast::new(), Instant::now());
        let at = |micros| start + Duration::from_micros(micros);
        for (signature, took) in [(1, 1000), (2, 100)] {
            let mut first = forecast.begin(signature, start);
            assert!(!first.is_due(at(took)));
            forecast.learn(&first, at(took));
        }
        let mut long = forecast.begin(1, at(5000));
        assert_eq!(
            [5700, 5800, 5900, 6000, 6200, 6400].map(|now| long.is_due(at(now))),
            [false, true, false, true, true, false]
        );
        for unlike in [2, 1 + REMEMBERED as u64] {
            assert!(!forecast.begin(unlike, start).is_due(at(9000)));
        }
    }
}
