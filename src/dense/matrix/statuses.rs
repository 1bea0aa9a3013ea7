//! Keeps a batch's failures in sight where its items leave the library's own operations.

use std::sync::Arc;

use super::device_matrix::{DeviceMatrix, Items, Statuses};
use super::integers::Word;
use super::operation::{Operation, merged};
use crate::Scalar;
use crate::ir::{Combine, Indexed, Opcode, View};

impl<T: Scalar> DeviceMatrix<T> {
    /// Gives the items without gaps, and with NaNs for those that have failed.
    #[track_caller]
    pub(crate) fn masked(&self) -> Self {
        match self.begin_mask() {
            Some(mut operation) => operation.produce(self.shape()).into_inner(),
            None => self.clone().packed(),
        }
    }

    /// Overwrites the failed items with NaNs. No other handle shares the storage.
    #[track_caller]
    pub(crate) fn mask(&self) {
        if let Some(mut operation) = self.begin_mask() {
            operation.reuse(self);
            operation.submit();
        }
    }

    #[track_caller]
    fn begin_mask(&self) -> Option<Operation<'_>> {
        let statuses = self.items.as_ref()?.statuses.as_ref()?;
        let mut operation = self.start(Opcode::Combine(Combine::Masked));
        let view = View {
            ld: 0,
            ..each(statuses)
        };
        operation.input(1, self).read(2, &statuses.handle, &view);
        Some(operation)
    }
}

/// The statuses as a batch of 1×1 items.
pub(crate) fn each(statuses: &Statuses) -> View {
    View {
        address: statuses.view.address,
        stride: 4,
        ..View::packed::<u32>(1, 1)
    }
}

/// Starts finding the first of so many statuses that is not zero.
#[track_caller]
pub(crate) fn first_failure(statuses: &Statuses, count: u32) -> Statuses {
    let opcode = Opcode::Indexed(Indexed::FirstFailure);
    let mut operation = Operation::new::<Word>(statuses.handle.device(), opcode);
    operation.read(1, &statuses.handle, &each(statuses));
    operation.constant(0, (count.into(), 0.0));
    operation.produce_integers(1)
}

impl Items {
    /// Describes so many items that are computed from `sources` in a way that is not known. Each fails with
    /// the item in its place in a source of as many, and with any item of another source.
    #[track_caller]
    pub(crate) fn derived<'a>(count: u32, sources: impl Iterator<Item = &'a Self>) -> Arc<Self> {
        let (mut statuses, mut seen) = (None::<Statuses>, Vec::new());
        for source in sources.filter(|source| source.count > 0 && count > 0) {
            let Some(theirs) = source.statuses.as_ref() else {
                continue;
            };
            if seen.contains(&&theirs.handle) {
                continue;
            }
            seen.push(&theirs.handle);
            statuses = Some(match (statuses, source.count == count) {
                (None, true) => theirs.clone(),
                (Some(own), true) => merged(&own, theirs),
                (own, false) => {
                    let first = first_failure(theirs, source.count);
                    let repeated = first.with_view(View {
                        ld: 0,
                        ..View::packed::<u32>(1, count).transpose()
                    });
                    merged(own.as_ref().unwrap_or(&repeated), &repeated)
                }
            });
        }
        Arc::new(Self { count, statuses })
    }
}
