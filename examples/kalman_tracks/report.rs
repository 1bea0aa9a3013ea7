//! What the program prints.

use std::time::Duration;

use linflow::Device;
use serde_json::json;

use super::common::describe;
use super::options::Load;
use super::track::{History, Update};

/// The most that rounding explains of a track's difference from the plain filter.
const TOLERANCE: f64 = 1e-8;

#[derive(Debug)]
pub struct Report {
    device: Device,
    states: usize,
    applied: usize,
    refused: usize,
    late: usize,
    left: usize,
    /// Of all updates that ended, from the least up.
    latencies: Vec<Duration>,
    time: Duration,
    launches: u64,
    /// Each track's difference from the plain filter.
    pub deviations: Vec<f64>,
    /// A number of threads and nalgebra's updates a second on those, for one and for all.
    pub nalgebra: [(usize, f64); 2],
}

impl Report {
    pub fn new(
        device: &Device,
        load: &Load,
        histories: &[History],
        time: Duration,
        launches: u64,
    ) -> Self {
        let updates = || histories.iter().flat_map(|history| &history.updates);
        let mut latencies = Vec::from_iter(
            histories
                .iter()
                .flat_map(|history| history.latencies.iter().copied()),
        );
        latencies.sort_unstable();
        Self {
            device: device.clone(),
            states: load.states,
            applied: updates()
                .filter(|update| matches!(update, Update::Applied(_)))
                .count(),
            refused: updates()
                .filter(|&update| *update == Update::Refused)
                .count(),
            late: updates().filter(|&update| *update == Update::Late).count(),
            left: histories
                .iter()
                .filter(|history| history.covariance.is_none())
                .count(),
            latencies,
            time,
            launches,
            deviations: Vec::new(),
            nalgebra: Default::default(),
        }
    }

    /// Only those that were applied count.
    fn updates_per_second(&self) -> f64 {
        self.applied as f64 / self.time.as_secs_f64()
    }

    /// The least latency, in milliseconds, that so many in a hundred do not exceed.
    fn percentile(&self, percent: usize) -> f64 {
        let rank = (self.latencies.len() * percent).div_ceil(100);
        let latency = self.latencies.get(rank.saturating_sub(1));
        latency.map_or(f64::NAN, |latency| 1e3 * latency.as_secs_f64())
    }

    fn max_deviation(&self) -> f64 {
        self.deviations.iter().copied().fold(0.0, f64::max)
    }

    pub fn failure(&self) -> Option<String> {
        let mut wrong = (0..self.deviations.len()).filter(|&id| self.deviations[id] > TOLERANCE);
        let (first, device) = (wrong.next()?, &self.device);
        let (count, by) = (1 + wrong.count(), self.deviations[first]);
        Some(format!(
            "on {device}, {count} tracks differ from the plain filter; the first is track {first}, by {by:.1e}"
        ))
    }

    pub fn json(&self) -> String {
        let object = json!({
            "device": self.device.to_string(),
            "tracks": self.deviations.len(),
            "states": self.states,
            "applied": self.applied,
            "refused": self.refused,
            "late": self.late,
            "left": self.left,
            "updates_per_second": self.updates_per_second(),
            "nalgebra_one_thread": self.nalgebra[0].1,
            "nalgebra_all_threads": self.nalgebra[1].1,
            "p50_ms": self.percentile(50),
            "p99_ms": self.percentile(99),
            "launches": self.launches,
            "seconds": self.time.as_secs_f64(),
            "max_deviation": self.max_deviation(),
        });
        object.to_string()
    }

    pub fn text(&self) -> String {
        let Self {
            states,
            applied,
            refused,
            late,
            left,
            launches,
            ..
        } = self;
        let (tracks, measurements) = (self.deviations.len(), states / 2);
        let (rate, p50, p99) = (
            self.updates_per_second(),
            self.percentile(50),
            self.percentile(99),
        );
        let [(_, alone), (threads, together)] = self.nalgebra;
        [
            format!("Device: {}", describe(&self.device)),
            format!("{tracks} tracks of {states} states and {measurements} measurements; {left} left mid-update"),
            format!("{applied} updates applied in {launches} launches; {refused} refused for a NaN, {late} late"),
            format!("{rate:.0} updates a second; latency p50 {p50:.3} ms, p99 {p99:.3} ms"),
            format!("nalgebra, in plain loops, makes {alone:.0} on one thread and {together:.0} on {threads}"),
            format!("The largest difference from the plain filter is {:.1e}", self.max_deviation()),
        ]
        .join("\n  ")
    }
}
