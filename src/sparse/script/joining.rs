//! Which statements may share a pass.

use crate::ir::script::{Expr, Pass, Statement, Vector};

/// The vector that an expression multiplies by a matrix, at its top.
pub(super) fn multiplied(expression: &Expr) -> Option<Vector> {
    match *expression {
        Expr::Product(_, x) | Expr::Blocks { x, .. } => Some(x),
        _ => None,
    }
}

/// The rows of an expression, unless it is a scalar.
pub(super) fn rows(expression: &Expr) -> Option<u32> {
    match expression {
        Expr::Number(_) | Expr::Register(_) => None,
        Expr::Element(x) | Expr::Blocks { x, .. } => Some(x.len),
        Expr::Product(matrix, _) => Some(matrix.rows),
        Expr::Apply(_, operands) => operands.iter().find_map(rows),
    }
}

/// Whether an expression reads one of a pass's sums.
pub(super) fn needs_sum(pass: &Pass, expression: &Expr) -> bool {
    let is_sum = |register| {
        pass.statements
            .iter()
            .any(|each| each.sum() == Some(register))
    };
    expression.any(&mut |part| matches!(*part, Expr::Register(register) if is_sum(register)))
}

/// Whether a pass with one more statement would keep to the rules of a [`Pass`], and mean the same.
pub(super) fn may_join(pass: &Pass, next: &Statement) -> bool {
    // Whether the pass writes the operand of `vector` in a way that a row cannot see through its own element.
    let clashes = |vector: Vector, is_own_row: bool| {
        pass.statements.iter().any(|each| match *each {
            Statement::Assign { to, guard, .. } if to.operand == vector.operand => {
                !is_own_row || to != vector || guard.is_some()
            }
            _ => false,
        })
    };
    let reads_too_soon = |expression: &Expr| {
        needs_sum(pass, expression)
            || expression.any(&mut |part| match *part {
                Expr::Element(x) => clashes(x, true),
                Expr::Product(..) if pass.product().is_some() => true,
                _ => multiplied(part).is_some_and(|x| clashes(x, false)),
            })
    };
    let writes_too_soon = |to: Vector| {
        let is_other_column =
            |part: &Expr| matches!(*part, Expr::Element(x) if x.operand == to.operand && x != to);
        clashes(to, true)
            || pass.any(|part| {
                is_other_column(part) || multiplied(part).is_some_and(|x| x.operand == to.operand)
            })
    };
    !next.expressions().any(reads_too_soon)
        && !matches!(*next, Statement::Assign { to, .. } if writes_too_soon(to))
}
