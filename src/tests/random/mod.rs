//! Random programs over the whole library, checked against a sequential model.
//!
//! A seed decides a program. The programs of a round run side by side on one device, and so share
//! its launch lists. `LINFLOW_SEEDS=40..50` runs those seeds in place of a test's own, and
//! `LINFLOW_SEEDS=43` runs that one 200 times, since the threads' timing is not part of a seed.

mod awaits;
mod batches;
mod builder;
mod direct;
mod generate;
mod matrices;
mod model;
mod nonlinear;
mod outside;
mod program;
mod runner;
mod scalars;
mod solves;
mod sparse;
mod streams;
mod terms;
mod variables;
mod writes;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;
use std::{env, iter, thread};

use parking_lot::Mutex;

use self::generate::ROUND;
use self::program::Stage;
use super::mock_backend::Shuffled;
use super::runtime::wait;
use crate::Device;
use crate::runtime::{Mechanism, is_any_disabled, run_without};

/// The seeds of each round.
fn rounds(default: Range<u64>) -> Vec<Vec<u64>> {
    let number = |text: &str| text.parse().expect("LINFLOW_SEEDS is like 43, or 40..50");
    let seeds = match env::var("LINFLOW_SEEDS")
        .as_deref()
        .map(|s| s.split_once("..").ok_or(s))
    {
        Ok(Ok((start, end))) => number(start)..number(end),
        Ok(Err(seed)) => return vec![vec![number(seed)]; 200],
        Err(_) => default,
    };
    let seeds = Vec::from_iter(seeds);
    seeds
        .chunk_by(|a, b| a / ROUND == b / ROUND)
        .map(Vec::from)
        .collect()
}

fn stage(home: Device, abroad: Device) -> Arc<Stage> {
    Arc::new(Stage {
        home,
        abroad,
        axpy: outside::axpy(),
        forgotten: Mutex::default(),
    })
}

/// Gives the number of steps.
fn check_round(stage: &Arc<Stage>, seeds: &[u64], start: Instant) -> Result<usize, String> {
    runner::run_round(stage, seeds).map_err(|fault| {
        let (first, end, took) = (seeds[0], seeds[seeds.len() - 1] + 1, start.elapsed());
        format!("wrong in the round LINFLOW_SEEDS={first}..{end}, after {took:.2?}: {fault}")
    })
}

fn run_shuffled(rounds: &[Vec<u64>]) {
    let backends = [true, false].map(Shuffled::new);
    let [first, second] = backends.clone().map(|backend| Device::start(backend, None));
    let stages = [stage(first.clone(), second.clone()), stage(second, first)];
    let (start, mut steps) = (Instant::now(), 0);
    for (seeds, repeat) in rounds.iter().zip(0..) {
        let seed = seeds[0] + if seeds.len() == 1 { repeat } else { 0 };
        backends.iter().for_each(|backend| backend.reseed(seed));
        let stage = &stages[usize::from(seed / ROUND % 3 == 2)];
        steps += check_round(stage, seeds, start).unwrap_or_else(|fault| panic!("{fault}"));
    }
    let commands = stages.iter().map(|stage| stage.home.stats().commands);
    println!(
        "{steps} steps, {} commands, {:.1?}",
        commands.sum::<u64>(),
        start.elapsed()
    );
}

#[test]
fn programs_match_the_model_in_any_order() {
    // Without a mechanism it stops at its first fault, so more seeds only make that surer.
    run_shuffled(&rounds(0..if is_any_disabled() { 50_000 } else { 2000 }));
}

/// On the device that `LINFLOW_DEVICE` names, with nothing in between. Every four cores get a
/// device of their own. It goes on after a fault, on new devices, so that one run shows several.
#[test]
#[ignore = "a GPU runs 20,000 programs, and the CPU only a few"]
fn programs_match_the_model_on_the_real_device() {
    let open = || wait(Device::auto()).unwrap();
    let (device, start, faults) = (open(), Instant::now(), AtomicUsize::new(0));
    let rounds = rounds(0..if device.is_gpu() { 20_000 } else { 200 });
    let (programs, left) = (rounds.concat().len(), Mutex::new(rounds.into_iter()));
    let work = |index: usize| {
        let new_stage = || stage(open(), [open, Device::cpu][index % 2]());
        let (mut stage, mut steps) = (new_stage(), 0);
        for seeds in iter::from_fn(|| left.lock().next()) {
            if seeds[0].is_multiple_of(2000) {
                println!("at seed {} after {:.1?}", seeds[0], start.elapsed());
            }
            match check_round(&stage, &seeds, start) {
                Ok(count) => steps += count,
                Err(fault) => {
                    println!("{fault}");
                    assert!(
                        faults.fetch_add(1, Ordering::Relaxed) < 20,
                        "too many faults"
                    );
                    stage = new_stage();
                }
            }
        }
        println!("{steps} steps on {}: {:?}", stage.home, stage.home.stats());
    };
    let cores = thread::available_parallelism().map_or(1, usize::from);
    thread::scope(|scope| (0..cores.div_ceil(4)).for_each(|i| _ = scope.spawn(move || work(i))));
    println!("{programs} programs on {device} in {:.1?}", start.elapsed());
    assert_eq!(faults.into_inner(), 0, "so many rounds went wrong");
}

#[test]
fn programs_go_wrong_without_any_one_wait() {
    use Mechanism::*;
    for mechanism in [
        ReadAfterWrite,
        WriteAfterRead,
        WriteAfterWrite,
        StreamOrder,
        Parking,
        Levels,
        StragglerLimit,
        Gates,
        Event,
        ErrorOrder,
        HeldMemory,
        CopyOnWrite,
        GuardAfterRead,
    ] {
        let output = run_without(
            mechanism,
            "tests::random::programs_match_the_model_in_any_order",
        );
        let fault = output.lines().find(|line| line.starts_with("wrong in"));
        // The back end panics at a launch on memory that is not there, which loses the device.
        let cause = output.lines().find(|line| line.ends_with("has no memory"));
        let (cause, crash) = (cause.unwrap_or_default(), "a crash");
        println!(
            "without {mechanism:?}: {}\n    {cause}",
            fault.unwrap_or(crash)
        );
        assert!(
            fault.is_some() || !output.contains("test result"),
            "{output}"
        );
    }
}
