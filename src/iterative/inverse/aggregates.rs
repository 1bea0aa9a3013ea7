//! Splits a graph into aggregates: the neighbourhoods of nodes that are more than two edges apart.
//!
//! The roots are chosen by priorities that depend on the nodes' numbers alone, so all devices and all runs find the
//! same.

use crate::dense::{Operation, Word};
use crate::ir::{Aggregation, Opcode, Symbolic};
use crate::runtime::Waiter;
use crate::sparse::{Structure, value_of};
use crate::{DeviceMatrix, Result};

/// The rounds of the election that are started at a time. Most graphs need 6 to 12.
const ROUNDS: usize = 4;

fn step(
    kind: Aggregation,
    graph: &Structure,
    inputs: &[&DeviceMatrix<Word>],
    reports: bool,
) -> (DeviceMatrix<Word>, Waiter) {
    let mut operation = Operation::new::<Word>(
        graph.device(),
        Opcode::Symbolic(Symbolic::Aggregation(kind)),
    );
    operation
        .input(1, &graph.layout.pattern)
        .constant(0, (graph.shape().0 as f64, 0.0));
    inputs
        .iter()
        .zip(2..)
        .for_each(|(input, index)| _ = operation.input(index, input));
    if reports {
        operation.constant(1, (1.0, 0.0));
        operation.return_value();
    }
    (
        operation.create(0, (graph.shape().0, 1)),
        operation.submit(),
    )
}

/// Gives each node's aggregate, and the number of those. A node with no edge has none.
pub(super) async fn aggregate(graph: &Structure) -> Result<(DeviceMatrix<Word>, usize)> {
    let mut keys = step(Aggregation::Priorities, graph, &[], false).0;
    for round in 1.. {
        let (greatest, reports) = (
            step(Aggregation::Greatest, graph, &[&keys], false).0,
            round % ROUNDS == 0,
        );
        let left;
        (keys, left) = step(Aggregation::Elect, graph, &[&greatest, &keys], reports);
        drop(greatest);
        if reports && value_of(left).await? == 0 {
            break;
        }
    }
    let roots = Structure::roots(keys).await?;
    let near = step(Aggregation::JoinRoots, graph, &[&roots.offsets], false).0;
    Ok((
        step(Aggregation::JoinNeighbours, graph, &[&near], false).0,
        roots.entries,
    ))
}
