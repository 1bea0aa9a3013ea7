//! An operation as plain data.

use std::any::Any;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use num_complex::Complex;
use smallvec::SmallVec;

use super::opcode::{Combine, Elementary, Opcode};
use super::view::View;
use crate::base::scalar::Dtype;

/// The most operands that an [`Opcode`] lists. A procedure may have any number.
pub(crate) const LISTED_ARGS: usize = 5;

/// The operand of a batch that takes its items' failures, if its opcode can fail: a 32-bit integer for
/// each item, which gets what a [`Report`](super::report::Report)'s code would, zero included.
pub(crate) const STATUS: usize = LISTED_ARGS - 1;

/// A call's operands. The list is filled up with absent ones to a length of at least [`LISTED_ARGS`].
#[derive(Clone, Debug)]
pub(crate) struct Args(SmallVec<[View; LISTED_ARGS]>);

impl Args {
    /// The operand with this index, which the list grows to hold.
    #[inline]
    pub fn entry(&mut self, index: usize) -> &mut View {
        if index >= self.len() {
            self.0.resize(index + 1, View::default());
        }
        &mut self[index]
    }

    /// Makes all operands absent.
    #[inline]
    pub fn clear(&mut self) {
        self.0.truncate(LISTED_ARGS);
        self[..LISTED_ARGS].fill(View::default());
    }
}

impl From<[View; LISTED_ARGS]> for Args {
    #[inline]
    fn from(views: [View; LISTED_ARGS]) -> Self {
        Self(SmallVec::from_buf(views))
    }
}

impl Deref for Args {
    type Target = [View];

    #[inline]
    fn deref(&self) -> &[View] {
        &self.0
    }
}

impl DerefMut for Args {
    #[inline]
    fn deref_mut(&mut self) -> &mut [View] {
        &mut self.0
    }
}

/// One operation with its operands.
#[derive(Clone, Debug)]
pub(crate) struct Call {
    pub opcode: Opcode,
    pub dtype: Dtype,
    /// Whether the call has a [`STATUS`] operand.
    pub has_status: bool,
    /// The items of a batch, or one. Never zero.
    pub count: u32,
    pub args: Args,
    /// The procedure, compiled program, script or formula that the call runs.
    pub attachment: Option<Arc<dyn Any + Send + Sync>>,
    /// Values from the host, which are exact in the call's type.
    pub constants: [Complex<f64>; 2],
    /// The target of an inline download, or zero: pinned memory that also gets the first operand, without
    /// gaps. That saves a download its own launch.
    pub download: u64,
    /// The address of this call's zeroed [`Report`](super::report::Report), which the device can reach.
    pub report: u64,
}

impl Call {
    #[inline]
    pub fn new(opcode: Opcode, dtype: Dtype) -> Self {
        Self {
            opcode,
            dtype,
            has_status: false,
            count: 1,
            args: [View::default(); LISTED_ARGS].into(),
            attachment: None,
            constants: Default::default(),
            download: 0,
            report: 0,
        }
    }

    /// The attachment, which has the type that the opcode and the back end call for.
    #[inline]
    pub fn attached<A: Any>(&self) -> &A {
        let attachment = self
            .attachment
            .as_deref()
            .and_then(|any| any.downcast_ref());
        attachment.expect("the call carries what its opcode runs")
    }

    /// The operands, in the order in which the opcode lists them.
    #[inline]
    pub fn operands(&self) -> [View; LISTED_ARGS] {
        *self.args.first_chunk().expect("the list is filled up")
    }

    /// Whether the call's items are launched as a batch, and not as one of a group.
    #[inline]
    pub fn is_batch(&self) -> bool {
        self.count > 1 || self.has_status
    }

    /// Whether a factorization takes a singular matrix, or another call the LU factors of one. The first
    /// constant says so, for the opcodes that make or read factors and have no other use for it.
    #[inline]
    pub fn is_lenient(&self) -> bool {
        let has_factors = matches!(
            self.opcode,
            Opcode::Llt { .. }
                | Opcode::Lu
                | Opcode::Solve(_)
                | Opcode::Map(_)
                | Opcode::LogDeterminant
                | Opcode::Determinant
                | Opcode::Estimate(_)
        );
        has_factors && self.constants[0].re != 0.0
    }

    /// One item of a batch as a call of its own, with another report.
    pub fn item(&self, index: u32, report: u64) -> Self {
        let download = match self.download {
            0 => 0,
            download => download + u64::from(index) * self.bytes() as u64,
        };
        let mut item = self.clone();
        item.args
            .iter_mut()
            .for_each(|view| *view = view.item(index));
        (item.has_status, item.count, item.download, item.report) = (false, 1, download, report);
        item
    }

    /// A batch of element-wise arithmetic as one call, with an item in each column, if it can be that.
    pub fn flattened(&self) -> Option<Self> {
        let has_own_coefficient = self.args[3..].iter().any(|view| view.stride != 0);
        if has_own_coefficient
            || !matches!(self.opcode, Opcode::Combine(kind) if kind != Combine::Filter)
        {
            return None;
        }
        let mut call = Self {
            count: 1,
            ..self.clone()
        };
        for view in call.args[..3].iter_mut().filter(|view| view.is_present()) {
            let (shared, rows) = (view.stride == 0, view.len() as u32);
            if !view.is_packed(if shared { 1 } else { self.count }) {
                return None;
            }
            *view = View {
                rows,
                cols: self.count,
                ld: if shared { 0 } else { rows },
                stride: 0,
                ..*view
            };
        }
        Some(call)
    }

    /// The bytes in one item of the first operand.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.args[0].bytes()
    }

    /// Whether an operand is a side of a selection, which does not need the side that it leaves out.
    #[inline]
    pub fn is_side(&self, operand: u16) -> bool {
        self.opcode == Opcode::Apply(Elementary::Select) && matches!(operand, 2 | 3)
    }
}
