//! Small Fourier transforms share launches, whatever their lengths and directions.

use futures::future::join_all;

use super::grouping::launches_for;
use super::*;

#[test]
fn small_round_trips_take_one_launch_a_step() {
    on_each(|device, controls| {
        let round_trip = |n| filled(device, n, 1, 3.0).rfft().irfft(n).to_host();
        let all = || join_all((1..=64).map(round_trip));
        let (launches, results) = launches_for(device, controls, 64 * 4, all);
        assert_eq!(launches, 4, "upload, two transforms, download on {device}");
        for signal in results {
            let close = |x: &f64| (x - 3.0).abs() < 1e-13;
            assert!(signal.unwrap().as_slice().iter().all(close));
        }
    });
}
