//! Writes a traced function as text, for its user to read.

use std::fmt::{self, Write};

use crate::ir::program::{Function, Id, Node, Operand, Origin, Role, Shape};

/// A line for each argument, step and result.
pub(super) fn listing(function: &Function) -> String {
    let write = |f: &mut fmt::Formatter<'_>| {
        for (value, id) in function.values.iter().zip(0..) {
            let Shape { dtype, rows, cols } = value.shape;
            match value.origin {
                Origin::Argument(index) => {
                    writeln!(f, "v{id} = argument {index}: {rows}×{cols} {dtype:?}")?
                }
                Origin::Captured(_) => writeln!(f, "v{id} = captured: {rows}×{cols} {dtype:?}")?,
                Origin::Computed | Origin::Status => {}
            }
        }
        block(f, function, &function.body, 0)?;
        writeln!(f, "return {}", list(function.results.iter().map(name)))
    };
    fmt::from_fn(write).to_string()
}

fn name(id: &Id) -> String {
    format!("v{id}")
}

fn list(items: impl Iterator<Item = String>) -> String {
    Vec::from_iter(items).join(", ")
}

fn operand(function: &Function, operand: &Operand) -> String {
    let (mut text, view) = (name(&operand.value), operand.view);
    if view.bytes() != function.shape(operand.value).bytes() {
        let first = view.address / u64::from(view.element.max(1));
        _ = write!(text, "[{}×{} from element {first}]", view.rows, view.cols);
    }
    text += match (view.transposed, view.conjugated) {
        (true, true) => "ᴴ",
        (true, false) => "ᵀ",
        (false, true) => "*",
        (false, false) => "",
    };
    if let Role::Update(before) = operand.role {
        _ = write!(text, " over v{before}");
    }
    text
}

fn block(
    f: &mut fmt::Formatter<'_>,
    function: &Function,
    nodes: &[Node],
    indent: usize,
) -> fmt::Result {
    for node in nodes {
        match node {
            Node::Step(step) => {
                let [inputs, outputs] = [true, false].map(|reads| {
                    let chosen = step
                        .operands
                        .iter()
                        .filter(|x| (x.role == Role::Read) == reads);
                    list(chosen.map(|x| operand(function, x)))
                });
                let (opcode, site) = (step.opcode, step.site);
                writeln!(
                    f,
                    "{:indent$}{outputs} = {opcode:?} of {inputs}  // {site}",
                    ""
                )?;
            }
            Node::Merge(_) => {}
            Node::Loop(inner) => {
                let firsts = inner.states.iter().filter_map(|state| {
                    Some(format!("v{} = v{} at first", state.current, state.first?))
                });
                let slices = inner
                    .inputs
                    .iter()
                    .map(|x| format!("v{} in v{}", x.part, x.whole));
                let (count, given) = (inner.count, list(firsts.chain(slices)));
                let way = if inner.is_backward { " backwards" } else { "" };
                writeln!(
                    f,
                    "{:indent$}{count} times{way}, with {given}:  // {}",
                    "", inner.site
                )?;
                block(f, function, &inner.body, indent + 4)?;
                let nexts = (inner.states.iter())
                    .map(|x| format!("v{} and v{} = v{}", x.current, x.last, x.next));
                let stacks = inner
                    .outputs
                    .iter()
                    .map(|y| format!("v{} gets v{}", y.whole, y.part));
                writeln!(f, "{:indent$}    then {}", "", list(nexts.chain(stacks)))?;
            }
        }
    }
    Ok(())
}
