//! Describes a command in words, for profilers.

use crate::base::scalar::Dtype;
use crate::ir::Opcode;
use crate::runtime::channel::submission::{Header, Part};

/// Gives the command's name, its type and the shapes of its operands. A procedure has a name of its own,
/// and may have no type.
#[cold]
pub(super) fn describe(
    header: &Header,
    parts: &[Part],
    (procedure, is_typed): (Option<&str>, bool),
) -> (String, &'static str, String) {
    let mut operands = Vec::from_iter(parts.iter().filter_map(|part| match part {
        Part::Operand(operand) => Some(operand),
        _ => None,
    }));
    operands.sort_by_key(|operand| operand.index);
    let name = match (header.opcode, procedure) {
        // NVTX takes a C string, and a user names a kernel.
        (_, Some(name)) => name.replace('\0', ""),
        (Opcode::Transfer, _)
            if operands
                .first()
                .is_some_and(|to| to.index == 0 && to.key.is_none()) =>
        {
            "Download".into()
        }
        (Opcode::Transfer, _) => "Upload".into(),
        // Such as `Llt` or `Sparse.Product`: the variants that make up the opcode, without their flags.
        (opcode, _) => {
            let text = format!("{opcode:?}");
            let variants = text.split([' ', ')']).next().unwrap_or_default();
            variants.replace('(', ".")
        }
    };
    let dtype = match header.dtype {
        _ if !is_typed => "-",
        Dtype::F32 => "f32",
        Dtype::F64 => "f64",
        Dtype::C32 => "c32",
        Dtype::C64 => "c64",
    };
    let views = operands.iter().map(|operand| operand.view());
    let present = views.filter(|view| view.is_present());
    let shapes = Vec::from_iter(present.map(|view| format!("{}x{}", view.rows, view.cols)));
    (name, dtype, shapes.join(" "))
}
