//! Finds how long each value of a function is needed.
//!
//! Positions count the nodes in the order in which they are written. A loop has three: its entry, the end
//! of an iteration after those of its body, and its exit.

use super::function::{Function, Id, Node};

pub(crate) struct Lifetimes {
    /// The position that makes each value. That of an argument is zero, which no node has.
    pub born: Vec<u32>,
    /// The last position that needs each value. For one that a loop reads from outside, that is the exit.
    pub last: Vec<u32>,
    /// The entry of each loop that is open, and the values from outside that it reads.
    open: Vec<(u32, Vec<Id>)>,
    position: u32,
}

impl Lifetimes {
    /// Results are needed to the end if they `stay`, and otherwise only until they are made.
    pub fn of(function: &Function, stay: bool) -> Self {
        let mut lifetimes = Self {
            born: vec![0; function.values.len()],
            last: vec![0; function.values.len()],
            open: Vec::new(),
            position: 0,
        };
        lifetimes.block(&function.body);
        lifetimes.position += 1;
        let results = function.results.iter().filter(|_| stay);
        (results.copied().chain(function.status)).for_each(|id| lifetimes.read(id));
        lifetimes
    }

    /// For each position, the values that it is the last to need.
    pub fn ends(&self) -> Vec<Vec<Id>> {
        let mut ends = vec![Vec::new(); self.position as usize + 1];
        (self.last.iter().zip(0..)).for_each(|(&last, id)| ends[last as usize].push(id));
        ends
    }

    fn write(&mut self, id: Id) {
        (self.born[id as usize], self.last[id as usize]) = (self.position, self.position);
    }

    fn read(&mut self, id: Id) {
        self.last[id as usize] = self.position;
        let born = self.born[id as usize];
        if let Some((_, outer)) = self.open.iter_mut().find(|(entry, _)| *entry > born) {
            outer.push(id);
        }
    }

    fn block(&mut self, nodes: &[Node]) {
        for node in nodes {
            self.position += 1;
            match node {
                Node::Step(step) => {
                    step.inputs().for_each(|id| self.read(id));
                    (step.outputs().chain(step.status)).for_each(|id| self.write(id));
                }
                Node::Merge(merge) => {
                    (merge.earlier.into_iter().chain(merge.later)).for_each(|id| self.read(id));
                    self.write(merge.to);
                }
                Node::Loop(inner) => {
                    for state in &inner.states {
                        state.first.into_iter().for_each(|id| self.read(id));
                        self.write(state.current);
                    }
                    self.open.push((self.position, Vec::new()));
                    for input in &inner.inputs {
                        self.read(input.whole);
                        self.write(input.part);
                    }
                    self.block(&inner.body);
                    self.position += 1;
                    inner.states.iter().for_each(|state| self.read(state.next));
                    inner
                        .outputs
                        .iter()
                        .for_each(|output| self.read(output.part));
                    self.position += 1;
                    let (_, outer) = self.open.pop().expect("this loop is open");
                    outer.into_iter().for_each(|id| self.read(id));
                    inner.states.iter().for_each(|state| self.write(state.last));
                    inner
                        .outputs
                        .iter()
                        .for_each(|output| self.write(output.whole));
                }
            }
        }
    }
}
