//! One rank's rows of a matrix.

use std::sync::Arc;

use super::halo::Halo;
use super::partition::Partition;
use super::triplets::Numbering::{Listed, Own};
use super::triplets::{self, Numbering, Triplet, download, upload};
use crate::dense::Operation;
use crate::ir::Opcode;
use crate::ranks::{Communicator, Ranks};
use crate::sparse::matrix::SparseMatrix;
use crate::{DeviceMatrix, HostSparse, Op, Result, Scalar};

/// One rank's rows of a matrix, or with no remote part a whole matrix.
#[derive(Clone)]
pub(crate) struct RowBlock<T: Scalar> {
    pub local: SparseMatrix<T>,
    pub remote: Option<Arc<Remote<T>>>,
}

#[derive(Clone)]
pub(crate) struct Remote<T: Scalar> {
    pub rows: Partition,
    pub cols: Partition,
    /// The entries in the ghosts' columns, if there are any.
    pub matrix: Option<SparseMatrix<T>>,
    pub halo: Arc<Halo>,
    /// The matrix of ones that picks the elements that are [sent](Halo::sent).
    pub selection: SparseMatrix<T>,
}

impl<T: Scalar> From<SparseMatrix<T>> for RowBlock<T> {
    fn from(local: SparseMatrix<T>) -> Self {
        Self {
            local,
            remote: None,
        }
    }
}

impl<T: Scalar> Remote<T> {
    /// The entries, on the host.
    pub async fn triplets(&self) -> Result<Vec<Triplet<T>>> {
        match &self.matrix {
            Some(matrix) => {
                download(matrix, [Own(&self.rows.own()), Listed(&self.halo.ghosts)]).await
            }
            None => Ok(Vec::new()),
        }
    }
}

impl<T: Scalar> RowBlock<T> {
    /// The block of a local part plus `triplets`, which lie in this rank's rows and in any columns.
    pub async fn new(
        ranks: &Communicator,
        [rows, cols]: [Partition; 2],
        mut local: SparseMatrix<T>,
        triplets: Vec<Triplet<T>>,
    ) -> Result<Self> {
        let (device, own) = (ranks.device(), [rows.own(), cols.own()]);
        let (inside, outside): (Vec<_>, Vec<_>) = triplets
            .into_iter()
            .partition(|entry| own[1].contains(&entry.1));
        if !inside.is_empty() {
            local = (local + upload(device, [Own(&own[0]), Own(&own[1])], &inside).await?).await?;
        }
        let halo = Halo::new(
            ranks,
            &cols,
            Numbering::list(outside.iter().map(|entry| entry.1)),
        )
        .await?;
        let matrix = match outside.is_empty() {
            true => None,
            false => Some(upload(device, [Own(&own[0]), Listed(&halo.ghosts)], &outside).await?),
        };
        let picked = Vec::from_iter(halo.sent.iter().map(|index| index - own[1].start));
        let (count, offsets) = (picked.len(), Vec::from_iter(0..=picked.len() as u64));
        let selection = HostSparse::from_csr(
            count,
            local.ncols(),
            &offsets,
            &picked,
            &vec![T::ONE; count],
        )?;
        let selection = SparseMatrix::from_host(device, selection).into_inner();
        Ok(Self {
            local,
            remote: Some(Arc::new(Remote {
                rows,
                cols,
                matrix,
                halo: Arc::new(halo),
                selection,
            })),
        })
    }

    /// As [`new`](Self::new), with triplets that may lie in any rank's rows.
    pub async fn scattered(
        ranks: &Communicator,
        partitions: [Partition; 2],
        local: SparseMatrix<T>,
        triplets: Vec<Triplet<T>>,
    ) -> Result<Self> {
        let addressed = triplets
            .into_iter()
            .map(|entry| (partitions[0].owner(entry.0), entry))
            .collect();
        Self::new(
            ranks,
            partitions,
            local,
            triplets::route(ranks, addressed).await?,
        )
        .await
    }

    /// The remote part and the session, if the matrix is spread over ranks.
    pub fn spread<'a>(&'a self, ranks: &'a Ranks) -> Option<(&'a Remote<T>, &'a Communicator)> {
        self.remote.as_deref().zip(ranks.0.as_ref())
    }

    /// The entries in the ghosts' columns, if there are any.
    pub fn remote_matrix(&self) -> Option<&SparseMatrix<T>> {
        self.remote.as_ref()?.matrix.as_ref()
    }

    /// The rows and the columns of the whole matrix.
    pub fn shape(&self) -> (usize, usize) {
        match &self.remote {
            Some(remote) => (remote.rows.total() as usize, remote.cols.total() as usize),
            None => self.local.shape(),
        }
    }

    /// The entries in this rank's rows.
    pub fn nnz(&self) -> usize {
        self.local.nnz() + self.remote_matrix().map_or(0, SparseMatrix::nnz)
    }

    /// The block with both parts changed alike.
    pub fn map(&self, change: impl Fn(&SparseMatrix<T>) -> SparseMatrix<T>) -> Self {
        let remote = |remote: &Arc<Remote<T>>| {
            let matrix = remote.matrix.as_ref().map(&change);
            Arc::new(Remote {
                matrix,
                ..Remote::clone(remote)
            })
        };
        Self {
            local: change(&self.local),
            remote: self.remote.as_ref().map(remote),
        }
    }

    /// Starts the product with this rank's rows of `x`.
    #[track_caller]
    pub fn times(&self, ranks: &Ranks, x: &DeviceMatrix<T>) -> Op<DeviceMatrix<T>> {
        let Some((remote, ranks)) = self.spread(ranks) else {
            return &self.local * x;
        };
        let (halo, width) = (&remote.halo, x.ncols());
        let parts = [&halo.sends, &halo.receives].map(|parts| {
            Vec::from_iter(
                parts
                    .iter()
                    .map(|(rank, part)| (*rank, part.start * width..part.end * width)),
            )
        });
        let ((rows, cols), id) = (self.shape(), halo.id);
        let operation = format!(
            "the product of distributed matrix {id}, of {rows}×{cols} {:?}, with {width} column(s)",
            T::DTYPE
        );
        // This fails for all, and names the cause, if `x` does not fit.
        let mut fitting = Operation::new::<T>(ranks.device(), Opcode::Nop);
        fitting
            .input(1, x)
            .input(2, self.local.values())
            .multipliable(self.local.shape(), x.shape());
        let sent = if x.nrows() == self.local.ncols() {
            &remote.selection * x
        } else {
            fitting.produce((halo.sent.len(), width))
        };
        let ghosts = ranks.exchange_parts(
            sent.transpose(),
            [&parts[0], &parts[1]],
            (width, halo.ghosts.len()),
            operation,
        );
        let mut y = (&self.local * x).into_inner();
        match &remote.matrix {
            Some(matrix) => y += matrix * ghosts.transpose(),
            None => y.fail_with(&ghosts),
        }
        y.into_op()
    }

    /// The adjoint, whose `local` part is given.
    pub async fn adjoint_with(&self, ranks: &Ranks, local: SparseMatrix<T>) -> Result<Self> {
        let Some((remote, ranks)) = self.spread(ranks) else {
            return Ok(local.into());
        };
        let mirrored = remote.triplets().await?.into_iter().map(mirror).collect();
        Self::scattered(
            ranks,
            [remote.cols.clone(), remote.rows.clone()],
            local,
            mirrored,
        )
        .await
    }

    /// The whole matrix, on every rank.
    pub async fn gathered(&self, ranks: &Ranks) -> Result<SparseMatrix<T>> {
        let Some((remote, ranks)) = self.spread(ranks).filter(|(_, ranks)| ranks.size() > 1) else {
            return Ok(self.local.clone());
        };
        let mut own = download(
            &self.local,
            [Own(&remote.rows.own()), Own(&remote.cols.own())],
        )
        .await?;
        own.extend(remote.triplets().await?);
        let all = triplets::gather(ranks, own).await?;
        upload(
            ranks.device(),
            [
                Own(&(0..remote.rows.total())),
                Own(&(0..remote.cols.total())),
            ],
            &all,
        )
        .await
    }
}

/// The entry of the adjoint that an entry gives.
pub(crate) fn mirror<T: Scalar>((i, j, value): Triplet<T>) -> Triplet<T> {
    (j, i, T::from_re_im(value.re_im().0, -value.re_im().1))
}

impl<T: Scalar> Remote<T> {
    /// The rows of another matrix that this one's ghosts stand for. Of that matrix, this rank has these `parts`, each
    /// with its columns.
    pub async fn fetch(
        &self,
        ranks: &Communicator,
        parts: &[(&SparseMatrix<T>, Numbering<'_>)],
    ) -> Result<Vec<Triplet<T>>> {
        let (halo, mut addressed) = (&self.halo, Vec::new());
        for &(part, columns) in parts.iter().filter(|_| !halo.sent.is_empty()) {
            let rows = download(
                &self.selection.times_sparse(part).await?,
                [Own(&(0..halo.sent.len() as u64)), columns],
            )
            .await?;
            addressed.extend(rows.into_iter().map(|(place, j, value)| {
                let send = halo
                    .sends
                    .partition_point(|(_, part)| part.end <= place as usize);
                (halo.sends[send].0, (halo.sent[place as usize], j, value))
            }));
        }
        triplets::route(ranks, addressed).await
    }
}
