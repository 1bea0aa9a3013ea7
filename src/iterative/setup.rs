//! The set-up of a solver: its preconditioner, and what it keeps of its matrix.

use super::inverse::Inverse;
use super::invert::Target;
use super::method::Method;
use super::operator::Sparse;
use super::preconditioner::Preconditioner;
use super::progress::{Level, Reporter};
use super::scales::Scales;
use crate::ranks::Ranks;
use crate::sparse::distributed::RowBlock;
use crate::{Error, ErrorKind, Result, Scalar};

#[derive(Clone)]
pub(super) struct Setup<T: Scalar> {
    pub inverse: Inverse<T>,
    /// Those of a sparse matrix.
    pub scales: Option<Scales<T>>,
    /// That of a sparse matrix, for LSQR.
    pub adjoint: Option<RowBlock<T>>,
    /// That of the whole matrix.
    pub shape: (usize, usize),
    pub is_square: bool,
    /// What tells this solver from others on its communicator.
    pub id: u64,
}

impl<T: Scalar> Setup<T> {
    /// Sets up for a system of which this rank's part has the `own` shape. `earlier` is as for
    /// [`Preconditioner::invert`].
    pub async fn new(
        (ranks, own, a): (Ranks, (usize, usize), Option<RowBlock<T>>),
        (method, preconditioner): (Method, Preconditioner<T>),
        earlier: Option<Inverse<T>>,
        reporter: Reporter<Level>,
    ) -> Result<Self> {
        let matrix = a
            .as_ref()
            .and_then(|a| a.remote.as_ref())
            .map(|remote| format!("distributed matrix {}", remote.halo.id));
        let matrix = matrix.unwrap_or("an operator".into());
        let id = ranks
            .agree_on(|| {
                format!(
                    "the set-up of {method:?} with {} for {matrix} of {:?}",
                    preconditioner.describe(),
                    T::DTYPE
                )
            })
            .await?;
        let (shape @ (rows, cols), oblong) = (
            ranks.totals(own).await?,
            ranks.totals(((own.0 != own.1).into(), 0)).await?.0,
        );
        if method == (Method::Gmres { restart: 0 }) {
            return Err(Error::invalid("GMRES needs to keep at least one vector"));
        }
        if method != Method::Lsqr && oblong > 0 {
            let fault = match rows == cols {
                true => "each rank to have as many columns as rows".into(),
                false => format!("a square matrix, but this is {rows}×{cols}; use LSQR"),
            };
            return Err(Error::new(
                ErrorKind::Shape,
                format!("{} needs {fault}", method.name()),
            ));
        }
        let mut sparse = a.map(|a| Sparse {
            a,
            adjoint: None,
            ranks: ranks.clone(),
        });
        if let Some(Sparse { a, adjoint, .. }) = sparse.as_mut().filter(|_| method == Method::Lsqr)
        {
            *adjoint = Some(a.adjoint_with(&ranks, a.local.adjoint()).await?);
        }
        let (is_built_in, target) = (
            preconditioner.is_built_in(),
            Target {
                sparse: sparse.clone(),
                unknowns: own.1,
                ranks: ranks.clone(),
            },
        );
        let scales = async {
            let Some(sparse) = &sparse else {
                return Ok(None);
            };
            Scales::of_sparse(sparse, method, is_built_in)
                .await
                .map(Some)
        };
        let (inverse, scales) = ranks
            .join(
                preconditioner.invert(target, method, earlier, reporter),
                scales,
            )
            .await?;
        Ok(Self {
            inverse,
            scales,
            adjoint: sparse.and_then(|sparse| sparse.adjoint),
            shape,
            is_square: oblong == 0,
            id,
        })
    }
}
