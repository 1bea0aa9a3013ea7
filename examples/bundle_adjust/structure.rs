//! Who sees what: all that stays the same from step to step, worked out once and kept on the device.

use std::thread;

use linflow::{Batch, DeviceMatrix, Indices, Pairings, Program};

use super::bal::Bundle;
use super::cameras::{CameraSystem, Solver};
use super::common::Result;

/// The most products in the Schur complement. A point with n observations makes n·(n + 1) / 2.
const MAX_PAIRS: usize = 1 << 28;

/// From a camera, a point and a pixel to the parts of an [`Estimate`](super::residuals::Estimate).
pub type Model = Program<[DeviceMatrix<f64>; 3], [DeviceMatrix<f64>; 6]>;

pub struct Structure {
    pub model: Model,
    /// For each observation: its pixel, its camera and its point.
    pub pixels: Batch<f64>,
    pub camera_of: Indices,
    pub point_of: Indices,
    /// Each observation with itself, summed by camera.
    pub own_pairs: Pairings,
    /// Each two observations of one point, summed into the block of their two cameras. Only the
    /// blocks on and below the diagonal are kept.
    pub shared_pairs: Pairings,
    /// For each camera, its block on the diagonal.
    pub diagonal: Indices,
    pub system: CameraSystem,
}

impl Structure {
    pub fn new(model: &Model, bundle: &Bundle, solver: Solver) -> Result<Self> {
        let device = model.device();
        let (seen, cameras, points) = (
            &bundle.observations,
            bundle.cameras.len(),
            bundle.points.len(),
        );
        let count = seen.len();
        let lists = || {
            let own = seen.iter().enumerate().map(|(k, seen)| [seen.camera, k, k]);
            (
                Batch::from_vec(
                    device,
                    count,
                    2,
                    1,
                    Vec::from_iter(seen.iter().map(|seen| seen.pixel)).into_flattened(),
                ),
                Indices::new(device, cameras, seen.iter().map(|seen| seen.camera)),
                Indices::new(device, points, seen.iter().map(|seen| seen.point)),
                Pairings::new(device, [cameras, count, count], own),
            )
        };
        // Sorting takes as long as several steps on a GPU, so two threads share it.
        thread::scope(|scope| {
            let lists = scope.spawn(lists);
            let Blocks { places, pairs } = Blocks::new(bundle)?;
            let shared = pairs.iter().map(|pair| pair.map(|index| index as usize));
            let shared_pairs = Pairings::new(device, [places.len(), count, count], shared);
            let diagonal = (0..places.len()).filter(|&block| places[block].0 == places[block].1);
            let (pixels, camera_of, point_of, own_pairs) =
                lists.join().expect("sorting does not panic");
            Ok(Self {
                model: model.clone(),
                pixels: pixels.into_inner(),
                camera_of: camera_of.into_inner(),
                point_of: point_of.into_inner(),
                own_pairs: own_pairs.into_inner(),
                shared_pairs: shared_pairs.into_inner(),
                diagonal: Indices::new(device, places.len(), diagonal).into_inner(),
                system: CameraSystem::new(device, solver, cameras, &places)?,
            })
        })
    }
}

/// The blocks in the lower triangle of the camera system that are not zero.
struct Blocks {
    /// The row and the column of each, row after row.
    places: Vec<(usize, usize)>,
    /// A block, an observation by the camera of its row, and one of the same point by that of its column.
    pairs: Vec<[u32; 3]>,
}

impl Blocks {
    fn new(bundle: &Bundle) -> Result<Self> {
        let (seen, cameras) = (&bundle.observations, bundle.cameras.len());
        let all = seen
            .iter()
            .zip(0..)
            .map(|(seen, k)| (seen.camera, (seen.point as u32, k)));
        let by_camera = Groups::new(cameras, all);
        // Taken camera by camera, so that each point's are in the order of their cameras.
        let of_camera = |camera| {
            by_camera
                .of(camera)
                .iter()
                .map(move |&(point, k)| (point as usize, (camera as u32, k)))
        };
        let by_point = Groups::new(bundle.points.len(), (0..cameras).flat_map(of_camera));
        let views = (0..bundle.points.len()).map(|point| by_point.of(point).len());
        let count: usize = views.map(|n| n * (n + 1) / 2).sum();
        if count > MAX_PAIRS {
            let message = format!(
                "the problem is too large: {count} pairs of observations share a point, and the limit is {MAX_PAIRS}"
            );
            return Err(message.into());
        }
        let (mut places, mut pairs) = (Vec::new(), Vec::with_capacity(count));
        // For each column, the last block that was made in it.
        let mut latest = vec![0; cameras];
        for row in 0..cameras {
            let first = places.len();
            latest[row] = first;
            places.push((row, row));
            for &(point, a) in by_camera.of(row) {
                let views = by_point.of(point as usize).iter();
                for &(column, b) in views.take_while(|view| view.0 as usize <= row) {
                    let block = &mut latest[column as usize];
                    if *block < first {
                        *block = places.len();
                        places.push((row, column as usize));
                    }
                    pairs.push([*block as u32, a, b]);
                }
            }
        }
        Ok(Self { places, pairs })
    }
}

/// The observations of each camera or point: the index of what is at their other end, and their own.
struct Groups {
    starts: Vec<usize>,
    members: Vec<(u32, u32)>,
}

impl Groups {
    /// The members of a group keep their order.
    fn new(keys: usize, all: impl Iterator<Item = (usize, (u32, u32))> + Clone) -> Self {
        // One place late, so that filling in the members moves each start to where it belongs.
        let mut starts = vec![0; keys + 2];
        all.clone().for_each(|(key, _)| starts[key + 2] += 1);
        (2..keys + 2).for_each(|k| starts[k] += starts[k - 1]);
        let mut members = vec![(0, 0); starts[keys + 1]];
        all.for_each(|(key, member)| {
            members[starts[key + 1]] = member;
            starts[key + 1] += 1;
        });
        Self { starts, members }
    }

    fn of(&self, key: usize) -> &[(u32, u32)] {
        &self.members[self.starts[key]..self.starts[key + 1]]
    }
}
