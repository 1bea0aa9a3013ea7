//! A launch's arguments, as a kernel's closures see them.

use std::any::{TypeId, type_name};
use std::cell::Cell;
use std::{fmt, slice};

use bytemuck::Pod;

use crate::ir::View;
use crate::{Error, Result};

/// A type, and its name for error messages.
#[derive(Clone, Copy)]
pub(super) struct Type(TypeId, &'static str);

impl Type {
    pub fn of<T: 'static>() -> Self {
        Self(TypeId::of::<T>(), type_name::<T>())
    }
}

pub(super) struct Argument {
    /// The type of the value, or of the elements.
    pub of: Type,
    pub kind: Kind,
}

pub(super) enum Kind {
    Value(Box<[u8]>),
    /// The command's operand with the same index, which has `len` elements and no gaps.
    Buffer {
        len: usize,
        writable: bool,
    },
}

/// The arguments of one [`Launch`](super::launch::Launch), counted from 0 in the order that it was given them.
///
/// Each method fails if there is no such argument, or it is of another kind or type.
///
/// [`Kernel`](super::kernel::Kernel) has an example.
pub struct KernelArguments<'a> {
    arguments: &'a [Argument],
    operands: &'a [View],
    on_host: bool,
    /// Which of them `write` has given out.
    taken: Vec<Cell<bool>>,
}

impl<'a> KernelArguments<'a> {
    /// # Safety
    ///
    /// The operands are those that the arguments describe. If they are `on_host`, then for all of
    /// `'a` nothing else writes them, or reads those that are writable.
    pub(super) unsafe fn new(
        arguments: &'a [Argument],
        operands: &'a [View],
        on_host: bool,
    ) -> Self {
        Self {
            arguments,
            operands,
            on_host,
            taken: vec![Cell::new(false); arguments.len()],
        }
    }

    /// What a kernel's parameters get.
    pub(super) fn bytes(&self) -> Vec<&[u8]> {
        let bytes = |(index, argument): (usize, &'a Argument)| match &argument.kind {
            Kind::Value(bytes) => &**bytes,
            Kind::Buffer { .. } => bytemuck::bytes_of(&self.operands[index].address),
        };
        self.arguments.iter().enumerate().map(bytes).collect()
    }

    /// An argument that was given with [`value`](super::launch::Launch::value).
    pub fn value<V: Pod>(&self, index: usize) -> Result<V> {
        match self.typed(index, Type::of::<V>())? {
            Kind::Value(bytes) => Ok(bytemuck::pod_read_unaligned(bytes)),
            Kind::Buffer { .. } => Err(wrong(
                index,
                "was given with `read` or `write`, not with `value`",
            )),
        }
    }

    /// The elements, column after column, of an argument that was given with
    /// [`read`](super::launch::Launch::read). Only a twin on the CPU can have them.
    pub fn read<T: Pod>(&self, index: usize) -> Result<&'a [T]> {
        let (address, len) = self.elements(index, Type::of::<T>(), false)?;
        Ok(match len {
            0 => &[],
            // SAFETY: the promise made to `new`, and the elements are of this type.
            _ => unsafe { slice::from_raw_parts(address as *const T, len) },
        })
    }

    /// The elements of an argument that was given with [`write`](super::launch::Launch::write). Each can be
    /// taken once.
    pub fn write<T: Pod>(&self, index: usize) -> Result<&'a mut [T]> {
        let (address, len) = self.elements(index, Type::of::<T>(), true)?;
        if self.taken[index].replace(true) {
            return Err(wrong(index, "has been taken for writing already"));
        }
        Ok(match len {
            0 => &mut [],
            // SAFETY: as in `read`, and no other reference to these elements is ever made.
            _ => unsafe { slice::from_raw_parts_mut(address as *mut T, len) },
        })
    }

    /// The rows and the columns of a matrix, or of each item of a batch.
    pub fn shape(&self, index: usize) -> Result<(usize, usize)> {
        (self.operand(index)).map(|view| (view.rows as usize, view.cols as usize))
    }

    /// The address of a matrix's first element: on a GPU, a `CUdeviceptr`. The others follow it,
    /// column after column, with no gaps.
    pub fn pointer(&self, index: usize) -> Result<u64> {
        self.operand(index).map(|view| view.address)
    }

    fn argument(&self, index: usize) -> Result<&Argument> {
        let missing = || format!("is missing: the launch has {}", self.arguments.len());
        (self.arguments.get(index)).ok_or_else(|| wrong(index, &missing()))
    }

    fn operand(&self, index: usize) -> Result<&View> {
        match self.argument(index)?.kind {
            Kind::Buffer { .. } => Ok(&self.operands[index]),
            Kind::Value(_) => Err(wrong(index, "is a value, not a matrix")),
        }
    }

    fn typed(&self, index: usize, wanted: Type) -> Result<&Kind> {
        match self.argument(index)? {
            Argument { of, kind } if of.0 == wanted.0 => Ok(kind),
            Argument { of, .. } => Err(wrong(index, &format!("is of {}, not {}", of.1, wanted.1))),
        }
    }

    fn elements(&self, index: usize, wanted: Type, writes: bool) -> Result<(u64, usize)> {
        let address = self.pointer(index)?;
        let fault = match *self.typed(index, wanted)? {
            _ if !self.on_host => "is on a GPU: use its `pointer`",
            Kind::Buffer { len, writable } if writable == writes => return Ok((address, len)),
            _ if writes => "was given with `read`, and cannot be written",
            _ => "was given with `write`: take it with `write` here too",
        };
        Err(wrong(index, fault))
    }
}

fn wrong(index: usize, fault: &str) -> Error {
    Error::invalid(format!("argument {index} {fault}"))
}

impl fmt::Debug for KernelArguments<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let types = self.arguments.iter().map(|argument| argument.of.1);
        f.debug_list().entries(types).finish()
    }
}
