//! A factorization that commands share, and the procedures that make it and solve with it.

use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use super::fallback::Fallbacks;
use super::form::{Form, SparseEngine};
use super::processor::Processor;
use super::refine;
use crate::backend::cpu::Workers;
#[cfg(feature = "cuda")]
use crate::backend::cuda::Group;
use crate::backend::interface::Budget;
use crate::backend::procedure::Procedure;
use crate::base::host_sparse::Pattern;
use crate::base::locks::{Mutex, RwLock};
use crate::ir::View;
use crate::{Error, Result};

/// The host's copy of a pattern, once there is one.
pub(crate) type HostPattern = Arc<OnceLock<Arc<Pattern>>>;

/// An analysis and its latest factors. Dropping it may wait for the GPU.
pub(crate) struct Factorization {
    pub form: Form,
    /// The pattern to analyse, which is that of the first matrix.
    pub pattern: OnceLock<Arc<Pattern>>,
    /// The engine in use, apart from the fallbacks so that a caller can read it without waiting.
    engine: Mutex<Option<SparseEngine>>,
    fallbacks: RwLock<Option<Fallbacks>>,
}

impl Factorization {
    pub fn new(form: Form, pattern: OnceLock<Arc<Pattern>>) -> Self {
        Self {
            form,
            pattern,
            engine: Mutex::default(),
            fallbacks: RwLock::default(),
        }
    }

    pub fn engine(&self) -> Option<SparseEngine> {
        *self.engine.lock()
    }

    /// # Safety
    ///
    /// As for [`factor`](super::solver::Solver::factor), where the pattern is `given`.
    unsafe fn factor(
        &self,
        processor: &mut Processor<'_, '_>,
        given: &Arc<Pattern>,
        values: View,
    ) -> Result<()> {
        let pattern = self.pattern.get_or_init(|| Arc::clone(given));
        if given != pattern {
            let message = "`refactor` needs the pattern that was analysed, but this matrix has \
                           its entries in other places; use `compute`";
            return Err(Error::invalid(message));
        }
        let mut fallbacks = self.fallbacks.write();
        let fallbacks = match &mut *fallbacks {
            Some(fallbacks) => fallbacks,
            none => none.insert(Fallbacks::new(processor, self.form, pattern)?),
        };
        // SAFETY: the caller's promise, and the patterns are equal.
        let outcome = unsafe { fallbacks.factor(processor, values) };
        *self.engine.lock() = Some(fallbacks.algorithm().0);
        outcome
    }

    /// # Safety
    ///
    /// As for [`refine::solve`]. The last factorization succeeded, and was of `values`.
    unsafe fn solve(
        &self,
        processor: &mut Processor<'_, '_>,
        x: View,
        b: View,
        values: View,
    ) -> Result<()> {
        loop {
            let (algorithm, verdict) = {
                let fallbacks = self.fallbacks.read();
                let fallbacks = fallbacks.as_ref().expect("it has factored");
                // SAFETY: the caller's promise.
                (fallbacks.algorithm(), unsafe {
                    refine::solve(fallbacks.factored(), processor, x, b)
                }?)
            };
            if verdict.is_ok() {
                return verdict;
            }
            let mut fallbacks = self.fallbacks.write();
            let fallbacks = fallbacks.as_mut().expect("it has factored");
            // SAFETY: the caller's promise.
            if !unsafe { fallbacks.fall_back(algorithm, processor, values) }? {
                return verdict;
            }
            *self.engine.lock() = Some(fallbacks.algorithm().0);
        }
    }
}

/// A command's part in a factorization.
pub(crate) struct Task {
    pub factorization: Arc<dyn Deref<Target = Factorization> + Send + Sync>,
    pub kind: TaskKind,
}

/// What a task does. Each kind lists its operands, which are packed. `token` only orders the commands.
pub(crate) enum TaskKind {
    /// `[token, values, pattern]`, of a square matrix.
    Factor(HostPattern),
    /// `[x, b, values, token]`, which are not empty. `values` are those that were last factored.
    Solve,
    /// As `Solve`, with the adjoint.
    SolveAdjoint,
    /// `[rcond, values, token]`, where `rcond` is one real number.
    Rcond,
}

impl Task {
    /// # Safety
    ///
    /// As for [`Procedure::on_cpu`], on `processor`.
    unsafe fn run(&self, processor: &mut Processor<'_, '_>, operands: &[View]) -> Result<()> {
        // SAFETY: the caller's promise, and the operands are as the kind lists them.
        unsafe {
            match &self.kind {
                TaskKind::Factor(known) => {
                    let (values, on_device) = (operands[1], operands[2]);
                    let pattern = match known.get() {
                        Some(pattern) => pattern,
                        None => {
                            let (n, indices) = (
                                on_device.len() - values.len() - 1,
                                processor.fetch_integers(on_device)?,
                            );
                            known.get_or_init(|| Arc::new(Pattern::from_valid((n, n), indices)))
                        }
                    };
                    self.factorization.factor(processor, pattern, values)
                }
                TaskKind::Solve => {
                    self.factorization
                        .solve(processor, operands[0], operands[1], operands[2])
                }
                TaskKind::SolveAdjoint => {
                    let fallbacks = self.factorization.fallbacks.read();
                    let fallbacks = fallbacks.as_ref().expect("it has factored");
                    fallbacks.solve_adjoint(processor, operands[0], operands[1], operands[2])
                }
                TaskKind::Rcond => {
                    let Factorization {
                        fallbacks, form, ..
                    } = &**self.factorization;
                    let fallbacks = fallbacks.read();
                    let rcond = fallbacks
                        .as_ref()
                        .expect("it has factored")
                        .rcond(processor, operands[1])?;
                    processor.store(operands[0], &[rcond], form.dtype.real())
                }
            }
        }
    }
}

impl Procedure for Task {
    fn name(&self) -> &str {
        match self.kind {
            TaskKind::Factor(_) => "Sparse.Factor",
            TaskKind::Solve | TaskKind::SolveAdjoint => "Sparse.Solve",
            TaskKind::Rcond => "Sparse.Rcond",
        }
    }

    unsafe fn on_cpu(
        &self,
        operands: &[View],
        workers: &Workers,
        budget: &dyn Budget,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.run(&mut Processor::Cpu(workers, budget), operands) }
    }

    #[cfg(feature = "cuda")]
    unsafe fn on_gpu(&self, operands: &[View], group: &mut Group<'_>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.run(&mut Processor::Gpu(group), operands) }
    }
}
