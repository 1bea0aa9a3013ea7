//! The command line.

use std::ffi::OsString;
use std::ops::RangeInclusive;
use std::time::Duration;

use lexopt::Parser;

use super::common::{Result, parse_whole, whole_number};

pub const HELP: &str = "\
Usage: kalman_tracks [OPTIONS]

Runs a tokio task for each track, with a Kalman filter of its own and a deadline on each update. One
track in 50 leaves in the middle of an update, and one in 50 sends a NaN. Every track is checked
against a plain filter on the host. It runs on the GPU, if there is one, and then on the CPU, and
shows nalgebra's rate for the same updates.

  --tracks N     [default: 2000]
  --states N     An even number. There are half as many measurements [default: 12]
  --updates N    For each track [default: about 200000 in all for 12 states, but from 10 to 500]
  --deadline MS  An update that takes longer is dropped, and its track coasts [default: 500]
  --json         Print one object for each run, on a line of its own
  -h, --help     Print this help

--tracks and --states also take lists, such as 1,8,64. Every combination is run.
LINFLOW_DEVICE=cpu|cuda|cuda:N chooses the first device.

Exit status: 0 if every track matches the plain filter, 1 if not, 2 for bad input.";

/// The most numbers that the tracks may hold, in their filters and their histories.
const MAX_NUMBERS: usize = 1 << 28;

/// About the elements of all covariances that a run updates by default.
const UPDATE_ELEMENTS: usize = 200_000 * 12 * 12;

/// What one run of the service has to do.
#[derive(Debug)]
pub struct Load {
    pub tracks: usize,
    pub updates: usize,
    pub states: usize,
    pub deadline: Duration,
}

#[derive(Debug)]
pub struct Options {
    pub loads: Vec<Load>,
    pub json: bool,
}

impl Options {
    /// Parses the arguments after the program's name. Gives `None` if they ask for help.
    pub fn parse(args: impl IntoIterator<Item = OsString>) -> Result<Option<Self>> {
        use lexopt::Arg::{Long, Short};

        let (mut tracks, mut states, mut updates, mut deadline) = (vec![2000], vec![12], None, 500);
        let (parser, mut json) = (&mut Parser::from_args(args), false);
        while let Some(arg) = parser.next()? {
            match arg {
                Long("tracks") => tracks = list(parser, "--tracks", 1..=100_000)?,
                Long("states") => states = list(parser, "--states", 2..=1024)?,
                Long("updates") => {
                    updates = Some(whole_number(parser, "--updates", 1..=1_000_000)?)
                }
                Long("deadline") => deadline = whole_number(parser, "--deadline", 0..=3_600_000)?,
                Long("json") => json = true,
                Long("help") | Short('h') => return Ok(None),
                _ => return Err(arg.unexpected().into()),
            }
        }
        let (mut loads, deadline) = (Vec::new(), Duration::from_millis(deadline as u64));
        for states in states {
            for &tracks in &tracks {
                let updates = updates
                    .unwrap_or((UPDATE_ELEMENTS / (tracks * states * states)).clamp(10, 500));
                loads.push(
                    Load {
                        tracks,
                        updates,
                        states,
                        deadline,
                    }
                    .checked()?,
                );
            }
        }
        Ok(Some(Self { loads, json }))
    }
}

impl Load {
    fn checked(self) -> Result<Self> {
        let Self {
            tracks,
            updates,
            states,
            ..
        } = self;
        if states % 2 != 0 {
            return Err(format!("--states needs an even number, not {states}").into());
        }
        if tracks * (4 * states * states + updates * (2 * states + 16)) > MAX_NUMBERS {
            return Err(
                "the tracks would take over 2 GiB: use fewer tracks, states or updates".into(),
            );
        }
        Ok(self)
    }
}

fn list(parser: &mut Parser, flag: &str, range: RangeInclusive<usize>) -> Result<Vec<usize>> {
    let (value, parse) = (parser.value()?, |text: &str| {
        parse_whole(text, flag, range.clone())
    });
    value.to_string_lossy().split(',').map(parse).collect()
}
