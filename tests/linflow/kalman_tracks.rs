//! The logic of the `kalman_tracks` example, compiled into this binary.

#[allow(dead_code, reason = "its `main` is not called")]
#[path = "../../examples/kalman_tracks/main.rs"]
mod example;

use std::ffi::OsString;

use linflow::Device;
use serde_json::Value;

use self::example::options::Options;
use self::example::plain::deviation;
use self::example::report::Report;
use self::example::scenario::{self, Script};
use self::example::track::{History, Update};
use crate::common::devices;

fn options(args: &str) -> Result<Options, String> {
    let parsed = Options::parse(args.split(' ').map(OsString::from));
    parsed
        .map(Option::unwrap)
        .map_err(|error| error.to_string())
}

async fn serve(device: &Device, args: &str) -> (Report, Value) {
    let report = example::serve(device, &options(args).unwrap().loads[0])
        .await
        .unwrap();
    let json = serde_json::from_str(&report.json()).unwrap();
    (report, json)
}

#[tokio::test(flavor = "multi_thread")]
async fn tracks_that_leave_or_send_a_nan_do_not_disturb_the_others() {
    let model = scenario::model(12);
    let ended = |id| Script::new(&model, id, 4).leaves_at.unwrap_or(4);
    for device in devices() {
        let (mut report, json) = serve(device, "--tracks=100 --updates=4 --deadline=3600000").await;
        let number = |key: &str| json[key].as_f64().unwrap();
        assert_eq!(json["device"], device.to_string());
        assert_eq!(
            ["tracks", "states", "left", "refused", "late"].map(number),
            [100.0, 12.0, 2.0, 2.0, 0.0]
        );
        assert_eq!(json["applied"], (0..100).map(ended).sum::<usize>() - 2);
        assert!(number("max_deviation") < 1e-12, "{json}");
        assert!(
            0.0 < number("p50_ms") && number("p50_ms") <= number("p99_ms"),
            "{json}"
        );
        assert!(
            number("updates_per_second") > 0.0 && number("launches") > 0.0,
            "{json}"
        );
        assert!(
            number("nalgebra_one_thread") > 0.0 && number("nalgebra_all_threads") > 0.0,
            "{json}"
        );
        assert!(report.text().contains("2 left mid-update"));
        assert_eq!(report.failure(), None);
        report.deviations[7] = 1e-6;
        assert!(report.failure().unwrap().contains("track 7"));
    }
}

#[tokio::test]
async fn a_track_that_misses_its_deadline_coasts() {
    for device in devices() {
        let (report, json) = serve(device, "--tracks=5 --updates=3 --states=2 --deadline=0").await;
        assert_eq!((&json["applied"], &json["late"]), (&0.into(), &15.into()));
        assert_eq!(report.failure(), None);
    }
}

#[test]
fn the_check_sees_a_track_that_went_wrong() {
    let model = scenario::model(2);
    let script = Script::new(&model, 0, 1);
    let check = |update, covariance| {
        let (updates, latencies) = (vec![update], Vec::new());
        deviation(
            &model,
            &script,
            &History {
                updates,
                latencies,
                covariance,
            },
        )
    };
    // F·Fᵀ + Q.
    assert!(check(Update::Late, Some(vec![1.0101, 0.098, 0.098, 0.9704])) < 1e-15);
    assert!(check(Update::Late, Some(vec![1.0, 0.098, 0.098, 0.9704])) > 1e-3);
    assert!(check(Update::Applied(vec![9.0, 9.0]), None) > 1.0);
    assert_eq!(
        check(Update::Applied(vec![f64::NAN, 0.0]), None),
        f64::INFINITY
    );
    assert_eq!(check(Update::Refused, None), f64::INFINITY);
}

#[test]
fn lists_give_every_combination() {
    let loads = options("--tracks=1,4000 --states=2,64").unwrap().loads;
    let sizes = loads
        .iter()
        .map(|load| (load.states, load.tracks, load.updates));
    assert!(sizes.eq([(2, 1, 500), (2, 4000, 500), (64, 1, 500), (64, 4000, 10)]));
}

#[test]
fn bad_arguments_are_refused() {
    for (args, cause) in [
        ("--tracks=0", "whole number from 1"),
        ("--deadline=1.5", "--deadline needs"),
        ("--states=6,7", "even"),
        ("--states=1024", "2 GiB"),
        ("--updates", "--updates"),
        ("file.txt", "file.txt"),
    ] {
        let error = options(args).expect_err(cause);
        assert!(error.contains(cause), "{error}");
    }
    assert!(Options::parse(["--help".into()]).unwrap().is_none());
}
