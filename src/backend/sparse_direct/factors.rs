//! faer's sparse factorizations, with one index type and no allocation that can abort.
//!
//! faer reads by columns, so what it factors is the transpose of our matrix.

use faer::dyn_stack::{MemStack, StackReq};
use faer::linalg::cholesky::ldlt::factor::{LdltError, LdltRegularization};
use faer::linalg::cholesky::llt::factor::LltError;
use faer::sparse::linalg::cholesky::{
    LdltRef, LltRef, SymbolicCholesky, SymbolicCholeskyRaw, SymmetricOrdering,
    factorize_symbolic_cholesky,
};
use faer::sparse::linalg::lu::{
    LuRef, LuSymbolicParams, NumericLu, SymbolicLu, factorize_symbolic_lu,
};
use faer::sparse::linalg::{LuError, SupernodalThreshold};
use faer::sparse::{FaerError, SparseColMatRef};
use faer::traits::ComplexField;
use faer::{Conj, MatMut, Par, Side};

use super::bordered::{Border, BorderedLu};
use super::errors::{charge, not_positive, singular};
use super::footprint::{self, LuBound, PER_ROW, workspace};
use super::form::Decomposition;
use super::whole::Whole;
use crate::backend::interface::{Budget, Charge};
use crate::base::host_memory;
use crate::base::host_sparse::filled;
use crate::base::scalar::Dtype;
use crate::{Error, ErrorKind, Result, Scalar};

/// An LDLᴴ pivot of the scaled matrix that is no larger than this is replaced by the next: about
/// √ε, which balances the change to the matrix against the growth of its elements.
const TINY_PIVOT: f64 = 1e-11;
const STAND_IN: f64 = 1.5e-8;

/// faer's LU by single columns does not check that their entries can be counted, so larger
/// matrices get the one by blocks, which does.
const SIMPLICIAL_ORDER: usize = 1 << 24;

/// Work by single rows is slower than by blocks, so it must promise so many times fewer entries.
const BORDER_GAIN: usize = 8;

/// A type that the host factors in: `f64` or `Complex<f64>`.
pub(super) trait Wide: Scalar + ComplexField<Real = f64> {}
impl<T: Scalar + ComplexField<Real = f64>> Wide for T {}

pub(super) struct Factors<T> {
    method: Method<T>,
    _charge: Charge,
}

enum Method<T> {
    Llt(SymbolicCholesky<u32>, Vec<T>),
    Ldlt(SymbolicCholesky<u32>, Vec<T>),
    Lu(SymbolicLu<u32>, Box<NumericLu<u32, T>>, LuBound),
    Bordered(Box<BorderedLu<T>>),
}

fn too_large(error: FaerError) -> Error {
    let message = match error {
        FaerError::IndexOverflow => {
            "the sparse factors are too large: the limit is 2,147,483,647 entries"
        }
        _ => "the sparse factors do not fit in host memory",
    };
    Error::new(ErrorKind::OutOfMemory, message)
}

fn analyse_cholesky(whole: &Whole) -> Result<SymbolicCholesky<u32>> {
    let (pattern, ordering) = (whole.transposed(), SymmetricOrdering::Amd);
    factorize_symbolic_cholesky(pattern, Side::Lower, ordering, Default::default())
        .map_err(too_large)
}

/// faer's analysis, and the most that its factors can take.
fn symbolic_lu(whole: &Whole) -> Result<(SymbolicLu<u32>, LuBound)> {
    let mut params = LuSymbolicParams::default();
    // The ordering takes time in the square of a row's length, so those of over 10·√n entries just go
    // last. faer's setting is a share of n.
    params.colamd_params.dense_col = (10.0 / (whole.order as f64).sqrt()).min(0.5);
    if whole.order > SIMPLICIAL_ORDER {
        params.supernodal_flop_ratio_threshold = SupernodalThreshold::FORCE_SUPERNODAL;
    }
    let symbolic = factorize_symbolic_lu(whole.transposed(), params).map_err(too_large)?;
    LuBound::of(whole, &symbolic).map(|most| (symbolic, most))
}

/// Analyses a pattern for an LU whose elements take so many `bytes` each.
fn analyse_lu<T: Wide>(whole: &Whole, bytes: usize, budget: &dyn Budget) -> Result<Factors<T>> {
    let check = |bound: &LuBound| {
        host_memory::check(bound.entries.saturating_mul(bytes)).map_err(|error| {
            let message = format!("the sparse LU factors may not fit: {error}");
            Error::new(ErrorKind::OutOfMemory, message)
        })
    };
    let ((symbolic, most), border) = (symbolic_lu(whole)?, Border::of(whole)?);
    // faer's factors grow as it goes, in steps that the system grants until it kills the process.
    let fits = check(&most).and_then(|()| charge(budget, most.kept(bytes)));
    let edge = border.width() * whole.order;
    let (has_room, entries) = (fits.is_ok(), most.entries);
    let pays = |fewer| !has_room || fewer < entries / BORDER_GAIN;
    let fits = if edge > 0 && pays(edge) {
        drop(fits);
        let (inner, least) = symbolic_lu(&whole.without_columns(&|j| border.has(j), budget)?)?;
        if pays(least.entries + edge) {
            check(&least)?;
            return by_rows(border, &inner, None, budget);
        }
        charge(budget, most.kept(bytes))
    } else {
        fits
    };
    let method = Method::Lu(symbolic, Box::default(), most);
    fits.map(|_charge| Factors { method, _charge })
}

/// Our own elimination, in the order that faer found for the `inner` matrix, which lacks the border.
fn by_rows<T: Wide>(
    border: Border,
    inner: &SymbolicLu<u32>,
    stand_in: Option<f64>,
    budget: &dyn Budget,
) -> Result<Factors<T>> {
    let order = inner.col_perm().arrays().0;
    let _charge = charge(budget, PER_ROW * order.len())?;
    let method = Method::Bordered(Box::new(BorderedLu::new(border, order, stand_in)?));
    Ok(Factors { method, _charge })
}

/// The row of the pivot that faer names. Its method by single columns counts them from 1.
fn row_of(symbolic: &SymbolicCholesky<u32>, index: usize) -> usize {
    let index = match symbolic.raw() {
        SymbolicCholeskyRaw::Simplicial(_) => index.saturating_sub(1),
        SymbolicCholeskyRaw::Supernodal(_) => index,
    };
    let row = symbolic.perm().and_then(|perm| perm.arrays().0.get(index));
    row.map_or(index, |&row| row as usize)
}

impl<T: Wide> Factors<T> {
    /// Analyses a pattern, for operands of type `dtype`.
    pub fn analyse(
        whole: &Whole,
        decomposition: Decomposition,
        dtype: Dtype,
        budget: &dyn Budget,
    ) -> Result<Self> {
        let analysing = charge(budget, footprint::of_analysis(whole))?;
        let variant = match decomposition {
            Decomposition::Llt => Method::Llt,
            Decomposition::Ldlt => Method::Ldlt,
            Decomposition::Lu => return analyse_lu(whole, size_of::<T>(), budget),
            Decomposition::LenientLu => {
                let border = Border::of(whole)?;
                let (inner, _) = symbolic_lu(&whole.without_columns(&|j| border.has(j), budget)?)?;
                return by_rows(border, &inner, Some(dtype.epsilon()), budget);
            }
        };
        let symbolic = analyse_cholesky(whole)?;
        drop(analysing);
        let _charge = charge(budget, footprint::of_cholesky(&symbolic, size_of::<T>()))?;
        let values =
            filled(symbolic.len_val(), T::ZERO).map_err(|_| too_large(FaerError::OutOfMemory))?;
        let method = variant(symbolic, values);
        Ok(Self { method, _charge })
    }

    /// Factors the `values` of `whole`, which is the pattern that was analysed.
    pub fn factor(
        &mut self,
        whole: &Whole,
        values: &[T],
        par: Par,
        budget: &dyn Budget,
    ) -> Result<()> {
        let a = SparseColMatRef::new(whole.transposed(), values);
        let workspace = |request: StackReq| {
            Ok::<_, Error>((charge(budget, request.size_bytes())?, workspace(request)?))
        };
        match &mut self.method {
            Method::Llt(symbolic, l) => {
                let (params, exact) = (Default::default(), Default::default());
                let (_charge, mut memory) =
                    workspace(symbolic.factorize_numeric_llt_scratch::<T>(par, params))?;
                let stack = MemStack::new(&mut memory);
                let outcome =
                    symbolic.factorize_numeric_llt(l, a, Side::Lower, exact, par, stack, params);
                outcome
                    .map(drop)
                    .map_err(|LltError::NonPositivePivot { index }| {
                        not_positive(row_of(symbolic, index))
                    })
            }
            Method::Ldlt(symbolic, l) => {
                let params = Default::default();
                let replace = LdltRegularization {
                    dynamic_regularization_signs: None,
                    dynamic_regularization_delta: STAND_IN,
                    dynamic_regularization_epsilon: TINY_PIVOT,
                };
                let (_charge, mut memory) =
                    workspace(symbolic.factorize_numeric_ldlt_scratch::<T>(par, params))?;
                let stack = MemStack::new(&mut memory);
                let outcome =
                    symbolic.factorize_numeric_ldlt(l, a, Side::Lower, replace, par, stack, params);
                outcome
                    .map(drop)
                    .map_err(|LdltError::ZeroPivot { index }| singular(row_of(symbolic, index)))
            }
            Method::Lu(symbolic, lu, bound) => {
                let _updates = charge(budget, bound.passing(size_of::<T>()))?;
                let params = Default::default();
                let (_charge, mut memory) =
                    workspace(symbolic.factorize_numeric_lu_scratch::<T>(par, params))?;
                let stack = MemStack::new(&mut memory);
                match symbolic.factorize_numeric_lu(lu, a, par, stack, params) {
                    Ok(_) => Ok(()),
                    Err(LuError::Generic(error)) => Err(too_large(error)),
                    Err(LuError::SymbolicSingular { index }) => {
                        let row = symbolic.col_perm().arrays().0.get(index);
                        Err(singular(row.map_or(0, |&row| row as usize)))
                    }
                }
            }
            Method::Bordered(lu) => lu.factor(whole, values, budget),
        }
    }

    /// Solves in place, for so many `columns`, with the matrix or its `adjoint`. The last
    /// [`factor`](Self::factor) succeeded.
    pub fn solve(&self, x: &mut [T], columns: usize, adjoint: bool) -> Result<()> {
        let (par, rows) = (Par::Seq, x.len() / columns);
        let mut memory = workspace(match &self.method {
            Method::Llt(symbolic, _) | Method::Ldlt(symbolic, _) => {
                symbolic.solve_in_place_scratch::<T>(columns, par)
            }
            Method::Lu(symbolic, ..) if adjoint => {
                symbolic.solve_in_place_scratch::<T>(columns, par)
            }
            Method::Bordered(lu) if adjoint => return lu.solve_adjoint(x),
            Method::Lu(symbolic, ..) => {
                symbolic.solve_transpose_in_place_scratch::<T>(columns, par)
            }
            Method::Bordered(lu) => return lu.solve(x),
        })?;
        let x = MatMut::from_column_major_slice_mut(x, rows, columns);
        let stack = MemStack::new(&mut memory);
        // The transpose of a self-adjoint matrix is its conjugate.
        match &self.method {
            Method::Llt(symbolic, l) => {
                LltRef::new(symbolic, l).solve_in_place_with_conj(Conj::Yes, x, par, stack)
            }
            Method::Ldlt(symbolic, l) => {
                LdltRef::new(symbolic, l).solve_in_place_with_conj(Conj::Yes, x, par, stack)
            }
            Method::Lu(symbolic, lu, _) if adjoint => LuRef::new_unchecked(symbolic, lu)
                .solve_in_place_with_conj(Conj::Yes, x, par, stack),
            Method::Lu(symbolic, lu, _) => LuRef::new_unchecked(symbolic, lu)
                .solve_transpose_in_place_with_conj(Conj::No, x, par, stack),
            Method::Bordered(_) => unreachable!("it has solved"),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::interface::Unlimited;
    use crate::base::host_sparse::Pattern;

    #[test]
    fn lu_factors_that_may_not_fit_are_refused_beforehand() {
        let whole = Whole::general(&Pattern::diagonal(100), &Unlimited).unwrap();
        // The bound counts the diagonal in both factors.
        assert_eq!(symbolic_lu(&whole).unwrap().1.entries, 200);
        assert!(analyse_lu::<f64>(&whole, 8, &Unlimited).is_ok());
        let error = analyse_lu::<f64>(&whole, host_memory::total(), &Unlimited)
            .err()
            .unwrap();
        assert_eq!(error.kind(), ErrorKind::OutOfMemory);
        assert!(error.to_string().contains("may not fit"), "{error}");
    }
}
