//! Finds patterns on the device, in two steps: one counts the entries, and the next, which can then have their memory,
//! writes them.

use std::future::poll_fn;
use std::sync::Arc;

use super::host_work::check_room;
use super::structure::Structure;
use crate::base::host_sparse::check_size;
use crate::dense::{Operation, Word};
use crate::ir::{Opcode, Rule, Symbolic};
use crate::runtime::{Payload, Waiter};
use crate::{Device, DeviceMatrix, Result};

/// Awaits the integer in the report of a command that returns a value.
pub(crate) async fn value_of(mut waiter: Waiter) -> Result<usize> {
    match poll_fn(|cx| waiter.poll(cx)).await? {
        Payload::Value([value, _]) => Ok(value as usize),
        Payload::Nothing | Payload::Memory(_) => unreachable!("the command returns a value"),
    }
}

/// A pattern whose entries have been counted.
pub(crate) struct Counted {
    recipe: Recipe,
    pub offsets: DeviceMatrix<Word>,
    pub entries: usize,
}

/// A [`Rule`] with what it takes.
struct Recipe {
    device: Device,
    rule: Rule,
    shape: (usize, usize),
    inputs: [Option<DeviceMatrix<Word>>; 2],
    numbers: (usize, usize),
}

impl Recipe {
    fn start(&self, kind: fn(Rule) -> Symbolic) -> Operation<'_> {
        let mut operation = Operation::new::<Word>(&self.device, Opcode::Symbolic(kind(self.rule)));
        for (input, index) in self.inputs.iter().zip(1..) {
            input
                .iter()
                .for_each(|input| _ = operation.input(index, input));
        }
        for ((x, y), index) in [self.shape, self.numbers].into_iter().zip(0..) {
            operation.constant(index, (x as f64, y as f64));
        }
        operation
    }

    async fn count(self) -> Result<Counted> {
        let (offsets, waiter) = {
            let mut operation = self.start(Symbolic::Count);
            operation.return_value();
            (
                operation.create(0, (self.shape.0 + 1, 1)),
                operation.submit(),
            )
        };
        Ok(Counted {
            entries: value_of(waiter).await?,
            offsets,
            recipe: self,
        })
    }
}

impl Counted {
    /// Starts writing the pattern.
    pub fn fill(self) -> Result<Structure> {
        let (shape, entries) = (self.recipe.shape, self.entries);
        check_size(shape, entries)?;
        let mut operation = self.recipe.start(Symbolic::Fill);
        let pattern = operation
            .input(3, &self.offsets)
            .produce((shape.0 + 1 + entries, 1));
        Ok(Structure::on_device(shape, entries, pattern.into_inner()))
    }
}

impl Structure {
    fn recipe(
        &self,
        rule: Rule,
        shape: (usize, usize),
        other: &DeviceMatrix<Word>,
        number: usize,
    ) -> Recipe {
        let inputs = [&self.layout.pattern, other].map(|input| Some(input.clone()));
        Recipe {
            device: self.device().clone(),
            rule,
            shape,
            inputs,
            numbers: (number, 0),
        }
    }

    /// Counts the entries that either of two patterns of one shape has.
    pub(super) async fn union(&self, other: &Self) -> Result<Counted> {
        self.recipe(Rule::Union, self.shape(), &other.layout.pattern, 0)
            .count()
            .await
    }

    /// Counts the entries of the product with `other`. If they are more than `most`, it may give any number above that.
    pub async fn product(&self, other: &Self, most: usize) -> Result<Counted> {
        let shape = (self.shape().0, other.shape().1);
        let recipe = |rule| self.recipe(rule, shape, &other.layout.pattern, other.shape().0);
        // Counting all of a huge product would take as long as making it.
        if shape.0.saturating_mul(shape.1) > most {
            let bound = recipe(Rule::Longest).count().await?;
            if bound.entries > most {
                return Ok(bound);
            }
        }
        recipe(Rule::Product).count().await
    }

    /// The entries whose flags are not zero. That is this very pattern if none is.
    pub async fn filter(self: &Arc<Self>, flags: DeviceMatrix<Word>) -> Result<Arc<Self>> {
        let counted = self
            .recipe(Rule::Filter, self.shape(), &flags, 0)
            .count()
            .await?;
        match counted.entries == self.entries {
            true => Ok(Arc::clone(self)),
            false => counted.fill().map(Arc::new),
        }
    }

    /// A pattern of dense blocks of this shape, with at most one in each row of blocks. Their places in those rows are
    /// given, or else on the diagonal.
    pub async fn blocks(
        device: &Device,
        shape: (usize, usize),
        block: (usize, usize),
        places: Option<&DeviceMatrix<Word>>,
    ) -> Result<Arc<Self>> {
        let (device, inputs) = (device.clone(), [places.cloned(), None]);
        let recipe = Recipe {
            device,
            rule: Rule::Blocks,
            shape,
            inputs,
            numbers: block,
        };
        recipe.count().await?.fill().map(Arc::new)
    }

    /// Counts the roots among these keys, which numbers them.
    pub async fn roots(keys: DeviceMatrix<Word>) -> Result<Counted> {
        let (device, shape) = (keys.device().clone(), keys.shape());
        Recipe {
            device,
            rule: Rule::Roots,
            shape,
            inputs: [Some(keys), None],
            numbers: (0, 0),
        }
        .count()
        .await
    }

    /// This square pattern with all of its diagonal, which is this very one if it has that.
    pub async fn with_diagonal(self: &Arc<Self>) -> Result<Arc<Self>> {
        let known = match self.with_diagonal.get(self.device()) {
            Ok(known) => known,
            Err(vacancy) => {
                check_room(2 * self.shape().0)?;
                let union = self
                    .union(&Self::diagonal(self.device(), self.shape().0))
                    .await?;
                let wider = (union.entries > self.entries)
                    .then(|| union.fill())
                    .transpose()?;
                let wider = wider.map(|wider| self.child(wider));
                vacancy.fill(
                    wider.clone(),
                    wider.iter().map(|wider| &wider.layout.pattern),
                )
            }
        };
        Ok(known.map_or_else(|| Arc::clone(self), |wider| wider.share()))
    }
}
