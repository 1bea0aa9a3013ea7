//! Removes the steps, and the parts of loops, that no result needs.

use std::mem;

use super::function::{Function, Id, Node};

impl Function {
    /// Gives, for each value, whether it is needed.
    pub fn remove_dead_steps(&mut self) -> Vec<bool> {
        let mut needs = vec![Vec::new(); self.values.len()];
        list_needs(&self.body, &mut needs);
        let mut is_live = vec![false; self.values.len()];
        let mut found = Vec::from_iter(self.results.iter().copied().chain(self.status));
        while let Some(id) = found.pop() {
            is_live[id as usize] = true;
            found.append(&mut mem::take(&mut needs[id as usize]));
        }
        sweep(&mut self.body, &|id| is_live[id as usize]);
        is_live
    }
}

/// Lists, for each value, those that it is made from.
fn list_needs(nodes: &[Node], needs: &mut [Vec<Id>]) {
    for node in nodes {
        match node {
            Node::Step(step) => {
                // The first output stands for the step.
                let mut outputs = step.outputs().chain(step.status);
                let Some(first) = outputs.next() else {
                    continue;
                };
                needs[first as usize].extend(step.inputs());
                outputs.for_each(|other| needs[other as usize].push(first));
            }
            Node::Merge(merge) => {
                needs[merge.to as usize].extend(merge.earlier.into_iter().chain(merge.later));
            }
            Node::Loop(inner) => {
                for state in &inner.states {
                    needs[state.last as usize].push(state.next);
                    needs[state.current as usize]
                        .extend(state.first.into_iter().chain([state.next]));
                }
                (inner.inputs.iter()).for_each(|x| needs[x.part as usize].push(x.whole));
                (inner.outputs.iter()).for_each(|y| needs[y.whole as usize].push(y.part));
                list_needs(&inner.body, needs);
            }
        }
    }
}

fn sweep(nodes: &mut Vec<Node>, is_live: &dyn Fn(Id) -> bool) {
    nodes.retain_mut(|node| match node {
        Node::Step(step) => step.outputs().any(is_live),
        Node::Merge(merge) => is_live(merge.to),
        Node::Loop(inner) => {
            (inner.states).retain(|state| is_live(state.current) || is_live(state.last));
            for state in &mut inner.states {
                state.first = state.first.filter(|_| is_live(state.current));
            }
            inner.running = inner.running.filter(|&id| is_live(id));
            inner.inputs.retain(|input| is_live(input.part));
            inner.outputs.retain(|output| is_live(output.whole));
            sweep(&mut inner.body, is_live);
            !(inner.states.is_empty() && inner.outputs.is_empty())
        }
    });
}
