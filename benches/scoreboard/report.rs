//! The printed table and the JSON file.
//!
//! Both are brought up to date after every row, so a run that is cut short keeps what it measured.

use std::path::PathBuf;
use std::process::{Command, ExitCode};

use linflow::Device;
use serde_json::{Value, json};

use crate::common::Result;
use crate::common::measure::Medians;
use crate::rows::Outcome;

/// The ratio of the two cards' memory bandwidths, by which an H100 may miss a time.
const H200_OVER_H100: f64 = 4.8 / 3.35;

pub struct Report {
    commit: String,
    device: String,
    json: Option<PathBuf>,
    speed_rows: Vec<Value>,
    held: usize,
    short: usize,
    failed: usize,
}

impl Report {
    /// Prints the heading. It fails now, not after the run, if the file cannot be written.
    pub fn start(device: &Device, json: Option<PathBuf>) -> Result<Self> {
        let report = Self {
            commit: commit().unwrap_or_else(|| "unknown".into()),
            device: device.to_string(),
            json,
            speed_rows: Vec::new(),
            held: 0,
            short: 0,
            failed: 0,
        };
        report.save()?;
        println!("{}, commit {}", report.device, report.commit);
        if cfg!(debug_assertions) {
            println!("This is a debug build: its times mean nothing.");
        }
        println!(
            "\n{:<20} {:>12} {:>12} {:>8} {:>6}",
            "id", "ours µs", "baseline µs", "ratio", "goal"
        );
        Ok(report)
    }

    pub fn add(&mut self, id: &str, outcome: Result<Outcome>) -> Result<()> {
        let (figures, holds, note) = match outcome {
            Ok(Outcome::Speed {
                medians,
                goal,
                note,
            }) => {
                let figures = format!("{} {goal:>6}", self.note_times(id, medians));
                (figures, medians.ratio() >= goal, note)
            }
            Ok(Outcome::Time { medians, goal_us }) => {
                let is_h100 = self.device.contains("H100");
                let limit = goal_us * if is_h100 { H200_OVER_H100 } else { 1.0 };
                let figures = format!("{} {limit:>4.0}µs", self.note_times(id, medians));
                (figures, medians.ours_us <= limit, None)
            }
            Ok(Outcome::Budget { used, limit, unit }) => (
                format!("{used:.0} {unit}, at most {limit:.0}"),
                used <= limit,
                None,
            ),
            Ok(Outcome::Skipped(remedy)) => {
                println!("{id:<20} skipped: {remedy}");
                return Ok(());
            }
            Err(error) => {
                self.failed += 1;
                println!("{id:<20} FAILED: {error}");
                return Ok(());
            }
        };
        let (verdict, tally) = match holds {
            true => ("holds", &mut self.held),
            false => ("short", &mut self.short),
        };
        *tally += 1;
        println!("{id:<20} {figures:>41}  {verdict}");
        if let Some(note) = note {
            println!("    {note}");
        }
        self.save()
    }

    /// Keeps a row's times for the file, and gives their columns.
    fn note_times(&mut self, id: &str, medians: Medians) -> String {
        let (ours, baseline, ratio) = (medians.ours_us, medians.baseline_us, medians.ratio());
        let row = json!({"id": id, "ours_us": ours, "baseline_us": baseline, "ratio": ratio});
        self.speed_rows.push(row);
        format!("{ours:>12.2} {baseline:>12.2} {ratio:>8.3}")
    }

    pub fn finish(self) -> ExitCode {
        println!(
            "\n{} hold, {} short, {} failed",
            self.held, self.short, self.failed
        );
        ExitCode::from(u8::from(self.failed > 0))
    }

    fn save(&self) -> Result<()> {
        let Some(path) = &self.json else {
            return Ok(());
        };
        let all = json!({"commit": self.commit, "device": self.device, "rows": self.speed_rows});
        std::fs::write(path, format!("{all:#}\n"))
            .map_err(|error| format!("cannot write {}: {error}", path.display()).into())
    }
}

/// `LINFLOW_COMMIT` as it was at build time, or else the state of the source folder now.
fn commit() -> Option<String> {
    if let Some(commit) = option_env!("LINFLOW_COMMIT") {
        return Some(commit.into());
    }
    let git = Command::new("git")
        .args([
            "describe",
            "--always",
            "--dirty",
            "--abbrev=40",
            "--exclude=*",
        ])
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .output()
        .ok()?;
    git.status
        .success()
        .then(|| String::from_utf8_lossy(&git.stdout).trim().into())
}
