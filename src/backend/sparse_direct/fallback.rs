//! Chooses a solver: the fastest whose factors pass the probe, and serve every solve.
//!
//! The fast ones fix their pivots' order before they see the values, and replace a pivot that is
//! too small, which refinement can usually make up for. The last fallback is always stable, so
//! its failure is the matrix's.

use std::sync::Arc;

use super::form::Decomposition::{self, Ldlt, LenientLu, Llt, Lu};
use super::form::Form;
use super::form::SparseEngine::{self, Cudss, Faer};
#[cfg(feature = "cuda")]
use super::gpu;
use super::processor::Processor;
use super::solver::{Factored, Solver};
use super::whole::Whole;
use super::{host, refine};
use crate::base::host_sparse::Pattern;
use crate::base::locks::Mutex;
use crate::ir::View;
use crate::{Error, ErrorKind, Result};

/// A library, and the decomposition that it is to make.
pub(super) type Algorithm = (SparseEngine, Decomposition);

/// cuDSS picks an LU's pivots from the values that it analyses, so another analysis may do better.
const MATCHED: Algorithm = (Cudss, Lu);

/// The algorithms to try for a pattern, in order, and the solver that is in use.
pub(super) struct Fallbacks {
    form: Form,
    whole: Arc<Whole>,
    algorithms: Vec<Algorithm>,
    /// The algorithm that was tried last, which is that of `solver`.
    algorithm: Algorithm,
    solver: Option<Box<dyn Solver>>,
    /// The matrix's norms, if that solver succeeded.
    norms: Option<[f64; 2]>,
    /// The host's factors of the same values, once a solve with the adjoint has needed those.
    for_adjoint: Mutex<Option<Box<dyn Solver>>>,
}

impl Fallbacks {
    pub fn new(processor: &Processor<'_, '_>, form: Form, pattern: &Arc<Pattern>) -> Result<Self> {
        let has_cudss = match processor {
            Processor::Cpu(..) => false,
            #[cfg(feature = "cuda")]
            Processor::Gpu(_) => gpu::is_available()?,
        };
        let algorithms: &[Algorithm] = match (form.decomposition, has_cudss) {
            (Llt, true) => &[(Cudss, Llt), (Faer, Llt)],
            (Ldlt, true) => &[(Cudss, Ldlt), MATCHED, (Faer, Lu)],
            (Lu | LenientLu, true) => &[MATCHED, (Faer, Lu)],
            (Llt, false) => &[(Faer, Llt)],
            (Ldlt, false) => &[(Faer, Ldlt), (Faer, Lu)],
            (Lu | LenientLu, false) => &[(Faer, Lu)],
        };
        let lenient = (form.is_lenient && form.decomposition != Llt).then_some((Faer, LenientLu));
        let whole = match form.decomposition {
            Lu => Whole::general(pattern, processor.budget())?,
            _ => Whole::self_adjoint(pattern, form.upper, processor.budget())?,
        };
        Ok(Self {
            form,
            whole: Arc::new(whole),
            algorithms: algorithms.iter().copied().chain(lenient).collect(),
            algorithm: algorithms[0],
            solver: None,
            norms: None,
            for_adjoint: Mutex::default(),
        })
    }

    pub fn algorithm(&self) -> Algorithm {
        self.algorithm
    }

    /// The factors that last passed the probe.
    pub fn factored(&self) -> Factored<'_> {
        let found = self.solver.as_deref().zip(self.norms);
        let (solver, norms) = found.expect("a solve follows factors that succeeded");
        self.describe(solver, norms)
    }

    fn describe<'a>(&'a self, solver: &'a dyn Solver, norms: [f64; 2]) -> Factored<'a> {
        Factored {
            solver,
            is_adjoint: false,
            norms,
            whole: &self.whole,
            form: self.form,
        }
    }

    fn solver_for(&self, algorithm: Algorithm) -> Box<dyn Solver> {
        let (whole, dtype) = (&self.whole, self.form.dtype);
        match algorithm {
            #[cfg(feature = "cuda")]
            (Cudss, decomposition) => gpu::solver(whole, decomposition, dtype),
            (_, decomposition) => host::solver(whole, decomposition, dtype),
        }
    }

    /// Gives the matrix's norms.
    ///
    /// # Safety
    ///
    /// As for [`Solver::factor`].
    unsafe fn attempt(
        &self,
        solver: &mut dyn Solver,
        processor: &mut Processor<'_, '_>,
        values: View,
    ) -> Result<[f64; 2]> {
        // SAFETY: the caller's promise.
        let norms = unsafe { solver.factor(processor, values) }?;
        refine::probe(self.describe(solver, norms), processor).map(|()| norms)
    }

    /// # Safety
    ///
    /// As for [`Solver::factor`].
    pub unsafe fn factor(&mut self, processor: &mut Processor<'_, '_>, values: View) -> Result<()> {
        if self.whole.order == 0 {
            return Ok(());
        }
        self.for_adjoint = Mutex::default();
        // One hard matrix must not keep all later ones off the GPU, or on one thread.
        let mut kept = self
            .solver
            .take()
            .filter(|_| self.algorithm.0 == self.algorithms[0].0 && self.algorithm.1 != LenientLu);
        let first = kept.is_some().then_some(self.algorithm);
        let fresh = (self.algorithms.iter())
            .filter(|&&algorithm| Some(algorithm) != first || algorithm == MATCHED);
        let mut outcome = Ok(());
        for &algorithm in first.iter().chain(fresh) {
            (self.algorithm, self.solver, self.norms) = (algorithm, None, None);
            let mut solver = kept.take().unwrap_or_else(|| self.solver_for(algorithm));
            // SAFETY: the caller's promise.
            let norms = unsafe { self.attempt(&mut *solver, processor, values) };
            self.solver = Some(solver);
            outcome = norms.map(|norms| self.norms = Some(norms));
            if !outcome.as_ref().is_err_and(is_doubt) {
                break;
            }
        }
        // Nor is a slow solver kept for having failed last: it may be one that never fits in memory.
        // And one that did not fit gives back what it took.
        let is_dropped = |error: &Error| {
            self.algorithm != self.algorithms[0] || error.kind() == ErrorKind::OutOfMemory
        };
        if outcome.as_ref().is_err_and(is_dropped) {
            self.solver = None;
        }
        outcome
    }

    /// Solves with the adjoint.
    ///
    /// # Safety
    ///
    /// As for [`refine::solve`], with the values that were last factored, with success.
    pub unsafe fn solve_adjoint(
        &self,
        processor: &mut Processor<'_, '_>,
        x: View,
        b: View,
        values: View,
    ) -> Result<()> {
        let (mut solver, mut spare) = (self.factored().solver, None);
        if !solver.has_adjoint() {
            solver = match &mut **spare.insert(self.for_adjoint.lock()) {
                Some(solver) => &**solver,
                none => {
                    let mut solver =
                        self.solver_for((Faer, if self.form.is_lenient { LenientLu } else { Lu }));
                    // SAFETY: the caller's promise.
                    unsafe { solver.factor(processor, values) }?;
                    &**none.insert(solver)
                }
            };
        }
        let factored = Factored {
            is_adjoint: true,
            ..self.describe(solver, solver.adjoint_norms()?)
        };
        // SAFETY: the caller's promise.
        unsafe { refine::solve(factored, processor, x, b) }?
    }

    /// Estimates the reciprocal of the condition number.
    ///
    /// # Safety
    ///
    /// As for [`Solver::factor`], with the values that were last factored, with success.
    pub unsafe fn rcond(&self, processor: &mut Processor<'_, '_>, values: View) -> Result<f64> {
        if self.whole.order == 0 {
            return Ok(1.0);
        } else if self.factored().solver.has_adjoint() {
            return self.factored().rcond(processor);
        }
        let mut solver = self.solver_for((Faer, Lu));
        // SAFETY: the caller's promise.
        match unsafe { solver.factor(processor, values) } {
            Err(error) if is_doubt(&error) => Ok(0.0),
            norms => self.describe(&*solver, norms?).rcond(processor),
        }
    }

    /// Replaces the factors of the `poor` algorithm by those of a later one, unless another solve has
    /// done so. Says whether there now are such. If not, the old ones stay.
    ///
    /// # Safety
    ///
    /// As for [`Solver::factor`], with the values that were last factored.
    pub unsafe fn fall_back(
        &mut self,
        poor: Algorithm,
        processor: &mut Processor<'_, '_>,
        values: View,
    ) -> Result<bool> {
        if self.algorithm != poor {
            return Ok(true);
        }
        for &algorithm in self
            .algorithms
            .iter()
            .skip_while(|&&algorithm| algorithm != poor)
            .skip(1)
        {
            let mut solver = self.solver_for(algorithm);
            // SAFETY: the caller's promise.
            match unsafe { self.attempt(&mut *solver, processor, values) } {
                Err(error) if is_doubt(&error) => {}
                norms => {
                    (self.norms, self.algorithm, self.solver) =
                        (Some(norms?), algorithm, Some(solver));
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}

/// Whether the solver may be to blame.
fn is_doubt(error: &Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::Singular { .. } | ErrorKind::Inaccurate
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::cpu::Workers;
    use crate::backend::interface::Unlimited;
    use crate::base::scalar::Dtype;

    #[test]
    fn a_fallback_that_fails_is_not_tried_first() {
        let form = Form {
            decomposition: Ldlt,
            dtype: Dtype::F64,
            upper: false,
            is_lenient: false,
        };
        let workers = Workers::new();
        let processor = &mut Processor::Cpu(&workers, &Unlimited);
        let mut fallbacks = Fallbacks::new(processor, form, &Pattern::diagonal(1).into()).unwrap();
        let view = |value: &'static f64| View {
            address: std::ptr::from_ref(value) as u64,
            ..View::packed::<f64>(1, 1)
        };
        let (good, bad) = (view(&2.0), view(&f64::NAN));
        // SAFETY: each is the one value of the pattern, on the host.
        unsafe {
            fallbacks.factor(processor, good).unwrap();
            assert!(fallbacks.fall_back((Faer, Ldlt), processor, good).unwrap());
            fallbacks.factor(processor, good).unwrap();
            assert_eq!(fallbacks.algorithm(), (Faer, Lu));
            // Like a lack of memory, this casts no doubt on the solver.
            assert!(!is_doubt(&fallbacks.factor(processor, bad).unwrap_err()));
            fallbacks.factor(processor, good).unwrap();
        }
        assert_eq!(fallbacks.algorithm(), (Faer, Ldlt));
    }
}
