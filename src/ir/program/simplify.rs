//! Makes a function shorter for a back end that fuses it. The steps that this leaves unused are dead.

use std::mem;

use num_complex::Complex;
use rustc_hash::FxHashMap;

use super::function::{ADDEND, Function, Id, Node, Operand, Role, Shape, Step};
use crate::base::scalar::Dtype;
use crate::ir::{Combine, Opcode, Product, Reduction};

impl Function {
    /// Has later steps read the source of a copy, or the result of an equal step, instead.
    pub fn merge_equal_values(&mut self) {
        let mut merger = Merger {
            names: (0..self.values.len() as Id).collect(),
            known: FxHashMap::default(),
        };
        let mut body = mem::take(&mut self.body);
        merger.block(self, &mut body);
        self.body = body;
        (self.results.iter_mut()).for_each(|id| merger.rename(id));
    }

    /// Turns each sum with a product that nothing else reads into one product with an [`ADDEND`].
    pub fn fold_sums(&mut self) {
        let mut uses = vec![0_u32; self.values.len()];
        let mut note = |id: Id| uses[id as usize] += 1;
        self.results.iter().copied().for_each(&mut note);
        self.body.iter().for_each(|node| node.each_read(&mut note));
        let mut body = mem::take(&mut self.body);
        fold(self, &mut body, &uses);
        self.body = body;
    }
}

/// All that decides what a step computes. An output has its shape in place of its name.
type Key = (Opcode, Dtype, [u64; 4], Vec<(Operand, Shape)>);

struct Merger {
    /// For each value, the first that is equal to it.
    names: Vec<Id>,
    /// The outputs of the steps that are in scope.
    known: FxHashMap<Key, Vec<Id>>,
}

impl Merger {
    fn rename(&self, id: &mut Id) {
        *id = self.names[*id as usize];
    }

    fn block(&mut self, function: &Function, nodes: &mut [Node]) {
        let mut own = Vec::new();
        for node in nodes {
            match node {
                Node::Step(step) => own.extend(self.step(function, step)),
                Node::Merge(_) => unreachable!("failures are tracked after this pass"),
                Node::Loop(inner) => {
                    (inner.inputs.iter_mut()).for_each(|input| self.rename(&mut input.whole));
                    self.block(function, &mut inner.body);
                    for state in &mut inner.states {
                        state.first.iter_mut().for_each(|id| self.rename(id));
                        self.rename(&mut state.next);
                    }
                    (inner.outputs.iter_mut()).for_each(|output| self.rename(&mut output.part));
                }
            }
        }
        own.iter().for_each(|key| _ = self.known.remove(key));
    }

    /// Gives the step's key, if it is the first with that.
    fn step(&mut self, function: &Function, step: &mut Step) -> Option<Key> {
        for operand in &mut step.operands {
            match &mut operand.role {
                Role::Read => self.rename(&mut operand.value),
                Role::Update(before) => self.rename(before),
                Role::Write => {}
            }
        }
        let is_element = |from: &Operand| from.view.len() == 1;
        if step.opcode == Opcode::Reduce(Reduction::Sum) && step.operand(1).is_some_and(is_element)
        {
            (step.opcode, step.constants[0]) = (Opcode::Combine(Combine::Sum), Complex::ONE);
        }
        if let Some((to, from)) = step.as_copy()
            && to.role == Role::Write
            && function.is_whole(to)
            && function.is_whole(from)
            && function.shape(to.value) == function.shape(from.value)
        {
            self.names[to.value as usize] = from.value;
            return None;
        }
        let describe = |operand: &Operand| {
            let value = if operand.role == Role::Read {
                operand.value
            } else {
                0
            };
            (Operand { value, ..*operand }, function.shape(operand.value))
        };
        let operands = step.operands.iter().map(describe).collect();
        let key = (
            step.opcode,
            step.dtype,
            bytemuck::cast(step.constants),
            operands,
        );
        match self.known.get(&key) {
            // What has no contents yet is better not shared: each user would copy it.
            _ if step.opcode == Opcode::Nop => None,
            Some(outputs) => {
                (step.outputs().zip(outputs))
                    .for_each(|(id, &first)| self.names[id as usize] = first);
                None
            }
            None => {
                self.known.insert(key.clone(), step.outputs().collect());
                Some(key)
            }
        }
    }
}

fn fold(function: &Function, nodes: &mut [Node], uses: &[u32]) {
    // The plain products of this block that have one reader.
    let mut products = FxHashMap::<Id, Step>::default();
    for node in nodes {
        let step = match node {
            Node::Step(step) => step,
            Node::Merge(_) => continue,
            Node::Loop(inner) => {
                fold(function, &mut inner.body, uses);
                continue;
            }
        };
        let Some(&out) = step.operand(0) else {
            continue;
        };
        let is_general = matches!(step.opcode, Opcode::Product(Product::General(_)));
        match out.role {
            Role::Write if is_general && uses[out.value as usize] == 1 => {
                products.insert(out.value, step.clone());
            }
            // This spares a copy of a matrix that is still needed, or that all problems share.
            Role::Update(before) if is_general && function.is_whole(&out) => {
                step.operands.retain(|operand| operand.index != 0);
                let (role, index) = (Role::Write, ADDEND);
                step.operands.push(Operand { role, ..out });
                let (role, value) = (Role::Read, before);
                step.operands.push(Operand {
                    index,
                    value,
                    role,
                    ..out
                });
            }
            _ if step.opcode == Opcode::Combine(Combine::Sum) => {
                let folded = [2, 1].map(|index| with_product(function, step, index, &products));
                if let Some(folded) = folded.into_iter().flatten().next() {
                    *step = folded;
                }
            }
            _ => {}
        }
    }
}

/// The product that does the work of a `sum`, if its term with this `index` is one of the `products`.
fn with_product(
    function: &Function,
    sum: &Step,
    index: u16,
    products: &FxHashMap<Id, Step>,
) -> Option<Step> {
    let (out, term, other) = (
        sum.operand(0)?,
        sum.operand(index)?,
        sum.operand(3 - index)?,
    );
    let mut product = products.get(&term.value)?.clone();
    let [weight, beta] = [index, 3 - index].map(|index| sum.constants[usize::from(index) - 1]);
    // Another weight could take α out of range.
    let is_sign = weight.im == 0.0 && weight.re.abs() == 1.0;
    if sum.operands.len() != 3 || !is_sign || !function.is_whole(term) {
        return None;
    }
    product.constants = [product.constants[0] * weight.re, beta];
    product.operands.retain(|operand| operand.index != 0);
    let index = ADDEND;
    product.operands.extend([*out, Operand { index, ..*other }]);
    Some(product)
}
