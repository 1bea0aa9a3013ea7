//! Systems that every rank can make whole, and ways to deal their rows out.

use std::ops::Range;

use linflow::{Communicator, DeviceMatrix, DistributedMatrix, Result, Scalar, SparseMatrix};

#[derive(Clone)]
pub struct System<T> {
    pub shape: (usize, usize),
    pub triplets: Vec<(usize, usize, T)>,
}

#[derive(Clone, Copy, Debug)]
pub enum Deal {
    Even,
    /// The first rank has nothing, if there are others, and the rest have ever more.
    Uneven,
}

impl Deal {
    pub fn own(self, ranks: &Communicator, count: usize) -> Range<u64> {
        let start = |rank: usize| {
            (count * (rank * rank.saturating_sub(1)) / (ranks.size() * (ranks.size() - 1))) as u64
        };
        match self {
            Self::Uneven if ranks.size() > 1 => start(ranks.rank())..start(ranks.rank() + 1),
            _ => ranks.local_range(count as u64),
        }
    }
}

pub fn modulus<T: Scalar>(x: T) -> f64 {
    x.re_im().0.hypot(x.re_im().1)
}

pub fn value<T: Scalar>(i: usize, j: usize) -> T {
    T::from_re_im(1.0 + ((i + 3 * j) % 7) as f64 / 7.0, (i % 3) as f64 - 1.0)
}

impl<T: Scalar> System<T> {
    /// The Laplacian of a cube, plus `shift` on the diagonal. It is Hermitian but for the `wind`.
    pub fn grid(side: usize, shift: f64, wind: f64) -> Self {
        let (n, mut triplets) = (side.pow(3), Vec::new());
        let phase = if size_of::<T>() == size_of::<T::Real>() || shift == 0.0 {
            0.0
        } else {
            0.2
        };
        for i in 0..n {
            triplets.push((i, i, T::from_re_im(6.0 + shift, 0.0)));
            for stride in [1, side, side * side]
                .into_iter()
                .filter(|stride| i / stride % side > 0)
            {
                triplets.push((i, i - stride, T::from_re_im(-1.0 - wind, phase)));
                triplets.push((i - stride, i, T::from_re_im(-1.0 + wind, -phase)));
            }
        }
        Self {
            shape: (n, n),
            triplets,
        }
    }

    /// The same with its unknowns in a seeded order, so that most neighbours are on other ranks.
    pub fn shuffled(mut self) -> Self {
        let mut order = Vec::from_iter(0..self.shape.0);
        fastrand::Rng::with_seed(1).shuffle(&mut order);
        self.triplets
            .iter_mut()
            .for_each(|(i, j, _)| (*i, *j) = (order[*i], order[*j]));
        self
    }

    pub async fn spread(&self, ranks: &Communicator, deal: Deal) -> Result<DistributedMatrix<T>> {
        let (rows, cols) = (deal.own(ranks, self.shape.0), deal.own(ranks, self.shape.1));
        let all = self
            .triplets
            .iter()
            .map(|&(i, j, value)| (i as u64, j as u64, value));
        DistributedMatrix::from_triplets(
            ranks,
            rows.clone(),
            cols,
            all.filter(|entry| rows.contains(&entry.0)),
        )
        .await
    }

    pub fn whole(&self, ranks: &Communicator) -> SparseMatrix<T> {
        SparseMatrix::from_triplets(ranks.device(), self.shape.0, self.shape.1, &self.triplets)
            .into_inner()
    }
}

/// These rows of columns of [`value`]s.
pub fn columns<T: Scalar>(ranks: &Communicator, rows: Range<u64>, count: usize) -> DeviceMatrix<T> {
    let values = (0..count).flat_map(|j| rows.clone().map(move |i| value(i as usize, j)));
    DeviceMatrix::from_vec(
        ranks.device(),
        (rows.end - rows.start) as usize,
        count,
        values.collect(),
    )
    .into_inner()
}

/// Checks that `own` is these rows of `whole`.
pub async fn check_part<T: Scalar>(
    own: &DeviceMatrix<T>,
    whole: &DeviceMatrix<T>,
    rows: Range<u64>,
    tolerance: f64,
    name: &str,
) -> Result<()> {
    let (own, whole) = (own.to_host().await?, whole.to_host().await?);
    assert_eq!(
        own.shape(),
        ((rows.end - rows.start) as usize, whole.ncols()),
        "{name}"
    );
    let size = whole
        .as_slice()
        .iter()
        .map(|&x| modulus(x))
        .fold(0.0, f64::max);
    for (i, j) in (0..own.nrows()).flat_map(|i| (0..own.ncols()).map(move |j| (i, j))) {
        let error = modulus(own[(i, j)] - whole[(i + rows.start as usize, j)]);
        assert!(
            error <= tolerance * size,
            "{name}: row {i} is off by {error:e} of {size:e}"
        );
    }
    Ok(())
}
