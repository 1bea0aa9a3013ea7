//! One rank's share of the system.

use std::ops::Range;
use std::path::Path;

use linflow::matrix_market::Field;
use linflow::{Communicator, DeviceMatrix, DistributedMatrix, Scalar};

use super::common::matrices::{Input, is_finite, open, read_finite};
use super::common::{Result, about};
use super::loaded::{Loaded, Matrix, count_diagonal};
use super::options::Options;
use super::problem::{check_matrix, check_rhs};
use super::ranks::on_all;

/// The most rows of a Laplacian that one rank makes.
const MAX_ROWS: usize = 1 << 26;

type File<'a> = (&'a Path, Input);
type Triplet<T> = (usize, usize, T);

/// Files whose headers have been read. With no matrix file, the matrix is the Laplacian of a cube of this side.
pub struct Source<'a> {
    a: std::result::Result<File<'a>, usize>,
    b: Option<File<'a>>,
    shape: (usize, usize),
}

fn laplacian<T: Scalar>(side: usize, rows: Range<usize>) -> Vec<Triplet<T>> {
    let mut triplets = Vec::with_capacity(7 * rows.len());
    for i in rows {
        triplets.push((i, i, T::from_re_im(6.0, 0.0)));
        for stride in [1, side, side * side] {
            let place = i / stride % side;
            triplets.extend((place > 0).then(|| (i, i - stride, -T::ONE)));
            triplets.extend((place + 1 < side).then(|| (i, i + stride, -T::ONE)));
        }
    }
    triplets
}

impl<'a> Source<'a> {
    pub fn open(options: &'a Options, side: Option<usize>, ranks: usize) -> Result<Self> {
        let path = options.file.as_path();
        let (shape, a) = match side {
            Some(side) if side.pow(3) > ranks * MAX_ROWS => {
                return Err(format!(
                    "a Laplacian of {side}³ rows is past the limit of {MAX_ROWS} for each rank"
                )
                .into());
            }
            Some(side) => ((side.pow(3), side.pow(3)), Err(side)),
            None => {
                let a = about(path, open(path, ranks, |a| check_matrix(a, options.method)))?;
                ((a.header().nrows, a.header().ncols), Ok((path, a)))
            }
        };
        let b = match options.rhs.as_deref() {
            Some(path) => Some((
                path,
                about(path, open(path, ranks, |b| check_rhs(b, shape.0)))?,
            )),
            None => None,
        };
        Ok(Self { a, b, shape })
    }

    pub fn is_complex(&self) -> bool {
        self.a
            .iter()
            .chain(&self.b)
            .any(|(_, input)| input.header().field == Field::Complex)
    }

    /// The entries in these rows, and their part of b.
    fn read<T: Scalar>(self, rows: Range<usize>) -> Result<(Vec<Triplet<T>>, Vec<T>)> {
        let read = |(path, input): File<'_>| {
            about(path, read_finite::<T>(input, rows.clone())).map(|file| file.into_triplets())
        };
        let a = self
            .a
            .map_or_else(|side| Ok(laplacian(side, rows.clone())), read)?;
        let (given, mut b) = (self.b.map(read).transpose()?, vec![T::ZERO; rows.len()]);
        (given.as_ref().unwrap_or(&a).iter()).for_each(|&(i, _, value)| b[i - rows.start] += value);
        match b.iter().all(|&b| is_finite(b)) {
            true => Ok((a, b)),
            false => Err("A times ones overflows; give --rhs".into()),
        }
    }

    pub async fn load<T: Scalar>(self, ranks: &Communicator) -> Result<Loaded<T>> {
        let (device, [rows, cols]) = (
            ranks.device(),
            [self.shape.0, self.shape.1].map(|count| ranks.local_range(count as u64)),
        );
        let (triplets, b) = on_all(
            ranks,
            self.read::<T>(rows.start as usize..rows.end as usize),
        )
        .await?;
        let [negative, positive, nonzero] = count_diagonal(triplets.iter().copied());
        let counts = [
            negative,
            positive,
            nonzero,
            b.iter().filter(|&&b| b != T::ZERO).count(),
        ]
        .map(|count| count as f64);
        let counts = ranks
            .all_reduce(DeviceMatrix::from_slice(device, 4, 1, &counts))
            .to_host()
            .await?;
        let a = DistributedMatrix::from_triplets(
            ranks,
            rows,
            cols,
            triplets
                .into_iter()
                .map(|(i, j, value)| (i as u64, j as u64, value)),
        )
        .await?;
        Ok(Loaded {
            is_self_adjoint: is_self_adjoint(&a).await?,
            a: Matrix::Distributed(a),
            b: DeviceMatrix::from_vec(device, b.len(), 1, b).await?,
            is_b_zero: counts[(3, 0)] == 0.0,
            diagonal: [0, 1, 2].map(|k| counts[(k, 0)] as usize),
        })
    }
}

/// Whether xᴴ·A·y is the conjugate of yᴴ·A·x, up to rounding, for two random columns.
async fn is_self_adjoint<T: Scalar>(a: &DistributedMatrix<T>) -> Result<bool> {
    let (ranks, n) = (a.communicator(), a.local().ncols());
    if a.shape().0 != a.shape().1 {
        return Ok(false);
    }
    let mut random = fastrand::Rng::with_seed(ranks.rank() as u64);
    let [x, y] = [(); 2].map(|()| {
        DeviceMatrix::from_vec(
            ranks.device(),
            n,
            1,
            (0..n)
                .map(|_| T::from_re_im(random.f64() - 0.5, 0.0))
                .collect(),
        )
    });
    let (ax, ay) = (a * &x, a * &y);
    let (difference, size) = (
        ranks.all_reduce(x.dot(&ay) - ax.dot(&y)),
        ranks.all_reduce(x.cwise_mul(&ay).squared_norm()),
    );
    let (re, im) = difference.await?.re_im();
    Ok(re.hypot(im) <= 1e-11 * size.await?.re_im().0.sqrt())
}
