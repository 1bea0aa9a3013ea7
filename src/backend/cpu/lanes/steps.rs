//! Chooses the vector code for a step, with the instructions that the processor has.

use pulp::{Arch, Simd, WithSimd};

use super::matrix::Operands;
use super::vector::{Complexes, Doubles, Number, Singles};
use super::{apply, elementwise, factor, product};
use crate::base::scalar::Dtype;
use crate::ir::{Call, Opcode, Product};

/// The bytes in a vector, or zero if the processor has none.
pub(super) fn vector_bytes(arch: Arch) -> usize {
    struct Size;

    impl WithSimd for Size {
        type Output = usize;

        fn with_simd<S: Simd>(self, _: S) -> usize {
            if S::IS_SCALAR {
                0
            } else {
                size_of::<S::f64s>()
            }
        }
    }

    arch.dispatch(Size)
}

/// Whether a step has vector code, at least for some of its kinds.
pub(super) fn is_vectorized(opcode: Opcode) -> bool {
    matches!(
        opcode,
        Opcode::Combine(_)
            | Opcode::Map(_)
            | Opcode::Apply(_)
            | Opcode::Reduce(_)
            | Opcode::Product(Product::General(_))
            | Opcode::Llt { .. }
            | Opcode::Lu
            | Opcode::Solve(_)
            | Opcode::Triangular { .. }
    )
}

/// Runs a step on all lanes. Gives a bit for each lane that the ordinary routine must do again, from inputs that
/// are then unchanged.
///
/// # Safety
///
/// As for [`Operands::new`], where `memory` has the lanes of `arch`.
#[inline]
pub(super) unsafe fn run(arch: Arch, call: &Call, memory: *mut u8, iteration: u32) -> u32 {
    /// A step in double precision or not, of complex numbers or not. Each is a function of its own.
    struct Step<'a, const DOUBLE: bool, const COMPLEX: bool>(&'a Call, *mut u8, u32);

    impl<const DOUBLE: bool, const COMPLEX: bool> WithSimd for Step<'_, DOUBLE, COMPLEX> {
        type Output = u32;

        #[inline(always)]
        fn with_simd<S: Simd>(self, simd: S) -> u32 {
            let Self(call, memory, iteration) = self;
            // SAFETY: the promise of `run`, which alone makes a step, and does so for the call's type.
            unsafe {
                if const { S::IS_SCALAR } {
                    !0
                } else if const { DOUBLE && COMPLEX } {
                    choose::<Complexes<_>>(&Operands::new(
                        call,
                        Doubles::zero(simd),
                        memory,
                        iteration,
                    ))
                } else if const { DOUBLE } {
                    choose::<Doubles<S>>(&Operands::new(
                        call,
                        Doubles::zero(simd),
                        memory,
                        iteration,
                    ))
                } else if const { COMPLEX } {
                    choose::<Complexes<_>>(&Operands::new(
                        call,
                        Singles::zero(simd),
                        memory,
                        iteration,
                    ))
                } else {
                    choose::<Singles<S>>(&Operands::new(
                        call,
                        Singles::zero(simd),
                        memory,
                        iteration,
                    ))
                }
            }
        }
    }

    match call.dtype {
        Dtype::F32 => arch.dispatch(Step::<false, false>(call, memory, iteration)),
        Dtype::F64 => arch.dispatch(Step::<true, false>(call, memory, iteration)),
        Dtype::C32 => arch.dispatch(Step::<false, true>(call, memory, iteration)),
        Dtype::C64 => arch.dispatch(Step::<true, true>(call, memory, iteration)),
    }
}

#[inline(always)]
fn choose<N: Number>(step: &Operands<'_, N>) -> u32 {
    use crate::ir::Combine::{CastComplex, CastReal, Filter};
    match step.call.opcode {
        Opcode::Combine(CastReal | CastComplex | Filter) => !0,
        Opcode::Combine(kind) => elementwise::combine(step, kind),
        Opcode::Map(kind) => elementwise::map(step, kind),
        Opcode::Apply(function) => apply::apply(step, function),
        Opcode::Reduce(kind) => elementwise::reduce(step, kind),
        Opcode::Product(Product::General(_)) => product::multiply(step),
        Opcode::Llt { upper } => factor::llt(step, upper),
        Opcode::Lu => factor::lu(step),
        Opcode::Solve(kind) => factor::solve(step, kind),
        Opcode::Triangular { upper, unit } => factor::triangular(step, upper, unit),
        _ => !0,
    }
}
