//! Bundle adjustment problems, in the form of "Bundle Adjustment in the Large" (BAL).
//!
//! Invariant: this folder uses nothing outside it, so the benchmarks include it too.

pub mod camera;
pub mod reader;
pub mod scene;

use camera::{Camera, Point};

/// Where a camera saw a point, in pixels from the centre of its image.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Observation {
    pub camera: usize,
    pub point: usize,
    pub pixel: [f64; 2],
}

/// Guesses at cameras and points, and observations whose indices are all in range.
#[derive(Clone, Debug, PartialEq)]
pub struct Bundle {
    pub cameras: Vec<Camera>,
    pub points: Vec<Point>,
    pub observations: Vec<Observation>,
}
