//! The points of the sweep.

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use linflow::{Complex, Device};

use crate::common::Result;
use crate::common::systems::Method;
use crate::common::vendor::{Gpu, Routines};
use crate::point::{self, Point, Times};

/// These lie on both sides of each threshold between kernels and routines.
const ORDERS: [usize; 31] = [
    2, 3, 4, 5, 8, 9, 12, 16, 17, 24, 32, 33, 48, 49, 64, 65, 96, 97, 128, 129, 192, 256, 257, 320,
    321, 384, 385, 448, 512, 513, 600,
];
const COUNTS: [usize; 14] = [
    1, 2, 3, 4, 8, 16, 32, 64, 256, 1_000, 4_000, 10_000, 30_000, 100_000,
];
/// The most elements of a point's matrices together.
const ELEMENTS: usize = 1 << 25;

type Measure = for<'a> fn(&'a Device, &'a Gpu, &'a Point) -> LocalBoxFuture<'a, Result<Times>>;

/// Points of one type and method, in order of their work.
pub struct Series {
    pub id: String,
    pub points: Vec<Point>,
    pub measure: Measure,
}

pub fn all() -> Vec<Series> {
    let types = [of::<f64>, of::<f32>, of::<Complex<f64>>, of::<Complex<f32>>];
    types.iter().flat_map(|series| series()).collect()
}

fn of<T: Routines>() -> Vec<Series> {
    let mut all = Vec::new();
    for (method, name) in [(Method::Llt, "llt"), (Method::Lu, "lu")] {
        let mut add = |what: String, points: Vec<(Vec<usize>, usize)>| {
            let fit = |(orders, count): &(Vec<usize>, usize)| {
                count * orders.iter().map(|n| n * n).sum::<usize>() <= ELEMENTS
            };
            let point = |(orders, count)| Point {
                method,
                orders,
                count,
            };
            all.push(Series {
                id: format!("{}/{name}/{what}", T::NAME),
                points: points.into_iter().filter(fit).map(point).collect(),
                measure: |device, gpu, point| point::measure::<T>(device, gpu, point).boxed_local(),
            });
        };
        for count in [1, 64, 2048] {
            let points = ORDERS.map(|n| (vec![n], count));
            add(format!("orders/x{count}"), points.into());
        }
        for n in [4, 16, 64, 256, 512] {
            let points = COUNTS.map(|count| (vec![n], count));
            add(format!("counts/n{n}"), points.into());
        }
        let up_to = |most| ORDERS.into_iter().filter(|&n| n <= most).collect();
        let mixed = [16, 64, 256, 600].map(|most| (up_to(most), 8));
        add("mixed".into(), mixed.into());
    }
    all
}
