//! Model problems, made by plain loops.

use std::fs::File;
use std::io::BufReader;
use std::path::PathBuf;

use linflow::{
    Device, DeviceMatrix, HostMatrix, HostSparse, Iterative, Method, Preconditioner, Result,
    Scalar, SparseMatrix, matrix_market,
};

use crate::common::*;
use crate::iterative::residual;

pub type Triplets = Vec<(usize, usize, f64)>;

/// Diffusion on a grid, with a conductivity for each axis and cell. Unless it `is_held` at its faces, it is singular.
pub fn diffusion(
    sides: &[usize],
    is_held: bool,
    conductivity: impl Fn(usize, &[usize]) -> f64,
) -> Triplets {
    let mut triplets = Vec::new();
    for i in 0..sides.iter().product() {
        let strides = (0..sides.len()).map(|axis| sides[..axis].iter().product::<usize>());
        let place = Vec::from_iter(
            strides
                .clone()
                .zip(sides)
                .map(|(stride, side)| i / stride % side),
        );
        for (axis, stride) in strides.enumerate() {
            let own = conductivity(axis, &place);
            let faces = usize::from(place[axis] == 0) + usize::from(place[axis] + 1 == sides[axis]);
            triplets.push((i, i, if is_held { own * faces as f64 } else { 0.0 }));
            if place[axis] + 1 < sides[axis] {
                let (mut next, j) = (place.clone(), i + stride);
                next[axis] += 1;
                let mean = 2.0 / (1.0 / own + 1.0 / conductivity(axis, &next));
                triplets.extend([(i, i, mean), (j, j, mean), (i, j, -mean), (j, i, -mean)]);
            }
        }
    }
    triplets
}

pub fn laplacian(sides: &[usize]) -> Triplets {
    diffusion(sides, true, |_, _| 1.0)
}

/// The Laplacian of a square, with upwind convection along both axes.
pub fn convection(side: usize, speed: f64) -> Triplets {
    let mut triplets = laplacian(&[side, side]);
    for i in 0..side * side {
        triplets.push((i, i, 2.0 * speed));
        triplets.extend((i % side > 0).then(|| (i, i - 1, -speed)));
        triplets.extend((i >= side).then(|| (i, i - side, -speed)));
    }
    triplets
}

/// A free box of unit cubes of an elastic material, and its nodes.
pub fn elasticity(cells: [usize; 3]) -> (Triplets, Vec<[f64; 3]>) {
    let (lambda, mu, corner) = (0.58, 0.38, |k: usize| [k & 1, k >> 1 & 1, k >> 2]);
    let mut element = [[0.0; 24]; 24];
    for point in (0..8).map(|k| corner(k).map(|c| 0.5 + (c as f64 - 0.5) / 3_f64.sqrt())) {
        let slope = |k: usize, axis: usize| {
            let factor = |a: usize| match (a == axis, corner(k)[a]) {
                (true, c) => 2.0 * c as f64 - 1.0,
                (false, 1) => point[a],
                (false, _) => 1.0 - point[a],
            };
            (0..3).map(factor).product::<f64>()
        };
        for (p, q) in (0..24).flat_map(|p| (0..24).map(move |q| (p, q))) {
            let ((i, a), (j, b)) = ((p / 3, p % 3), (q / 3, q % 3));
            let shear: f64 = (0..3)
                .filter(|_| a == b)
                .map(|c| slope(i, c) * slope(j, c))
                .sum();
            element[p][q] += (lambda * slope(i, a) * slope(j, b)
                + mu * (slope(i, b) * slope(j, a) + shear))
                / 8.0;
        }
    }
    let [nx, ny, nz] = cells.map(|count| count + 1);
    let places = Vec::from_iter((0..nx * ny * nz).map(|i| [i / (ny * nz), i / nz % ny, i % nz]));
    let mut triplets = Vec::new();
    for place in places
        .iter()
        .filter(|place| (0..3).all(|a| place[a] < cells[a]))
    {
        let unknown = |p: usize| {
            let [x, y, z] = std::array::from_fn(|a| place[a] + corner(p / 3)[a]);
            3 * ((x * ny + y) * nz + z) + p % 3
        };
        triplets
            .extend((0..576).map(|k| (unknown(k / 24), unknown(k % 24), element[k / 24][k % 24])));
    }
    (
        triplets,
        places.iter().map(|place| place.map(|c| c as f64)).collect(),
    )
}

/// The square matrix of some triplets. A complex one is turned by a unitary diagonal matrix if it `is_turned`.
pub fn matrix<T: Scalar>(triplets: &Triplets, is_turned: bool) -> HostSparse<T> {
    let n = triplets
        .iter()
        .map(|&(i, j, _)| i.max(j) + 1)
        .max()
        .unwrap_or(0);
    let is_turned = is_turned && T::from_re_im(0.0, 1.0) != T::ZERO;
    let entry = |&(i, j, value): &(usize, usize, f64)| {
        let z = C64::from_polar(
            value,
            if is_turned {
                0.3 * (i as f64 - j as f64)
            } else {
                0.0
            },
        );
        (i, j, T::from_re_im(z.re, z.im))
    };
    HostSparse::from_triplets(n, n, &Vec::from_iter(triplets.iter().map(entry))).unwrap()
}

pub fn public(name: &str) -> HostSparse<f64> {
    let folder = PathBuf::from(std::env::var_os("LINFLOW_DATA").expect("LINFLOW_DATA is not set"));
    let file = File::open(folder.join("mtx").join(name)).unwrap();
    matrix_market::read::<f64>(BufReader::new(file))
        .unwrap()
        .to_sparse()
        .unwrap()
}

pub fn rhs<T: Scalar>(n: usize) -> HostMatrix<T> {
    from_fn(n, 1, |i, _| real(1.0 + (i % 7) as f64 / 7.0))
}

pub fn sparse<T: Scalar>(device: &Device, a: &HostSparse<T>) -> SparseMatrix<T> {
    SparseMatrix::from_host(device, a.clone()).into_inner()
}

/// Solves with default settings, checks the residual, and gives the iterations.
pub async fn iterations<T: Scalar>(
    device: &Device,
    a: &HostSparse<T>,
    method: Method,
    preconditioner: Preconditioner<T>,
) -> Result<usize> {
    let (b, case) = (
        rhs(a.nrows()),
        format!("{device}, {method:?}, {preconditioner:?}"),
    );
    let solver = Iterative::compute(method, sparse(device, a), preconditioner);
    let solution = solver
        .solve(upload(device, &b))
        .await
        .inspect_err(|_| eprintln!("{case}"))?;
    let (found, bound) = (
        residual(a, &solution.x, &b).await?,
        if epsilon::<T>() < 1e-8 { 1e-6 } else { 5e-3 },
    );
    assert!(found <= bound, "{case}: {found:e}");
    Ok(solution.iterations)
}

pub async fn dense<T: Scalar>(a: &SparseMatrix<T>) -> Result<HostMatrix<T>> {
    a.to_dense().to_host().await
}

pub fn ones<T: Scalar>(device: &Device, n: usize) -> DeviceMatrix<T> {
    DeviceMatrix::filled(device, n, 1, T::ONE).into_inner()
}
