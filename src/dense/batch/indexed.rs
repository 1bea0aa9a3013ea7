//! Gathers, scatters and segmented sums. Each does to the statuses what it does to the items.

use std::sync::Arc;

use super::device_batch::Batch;
use super::indices::{Indices, Pairings};
use super::segments::Segments;
use crate::base::call_site;
use crate::base::error::counted;
use crate::dense::matrix::device_matrix::{Items, Statuses, clamp};
use crate::dense::matrix::integers::Word;
use crate::dense::matrix::operation::{Operation, check_batch, merged};
use crate::dense::matrix::statuses::each;
use crate::ir::{Indexed, Opcode, View};
use crate::runtime::Handle;
use crate::{DeviceMatrix, Error, ErrorKind, Op, Result, Scalar};

/// The items of a batch or its statuses, as an operand of a call that is no batch.
type Source<'a> = Option<(&'a Handle, View)>;

impl<T: Scalar> Batch<T> {
    /// Starts making the batch whose item `k` is item `indices[k]` of this one, with its status.
    ///
    /// # Errors
    ///
    /// The future fails unless the batch has as many items as the indices' bound.
    #[track_caller]
    pub fn gather(&self, indices: &Indices) -> Op<Self> {
        let _site = call_site::hold();
        let (list, count) = (&*indices.0, indices.len());
        let fits = check_count("a gather", self.len(), indices.bound(), "their bound");
        let statuses = self.statuses().map(|_| {
            let mut operation =
                list.begin::<Word>(Indexed::Gather, [self.status_source(), None], &fits);
            list.feed(&mut operation, None, Some(list.layout.list));
            operation.produce_integers(count)
        });
        let mut operation = list.begin::<T>(Indexed::Gather, [self.source(), None], &fits);
        list.feed(&mut operation, None, Some(list.layout.list));
        Self::produce(&mut operation, count, self.shape(), statuses)
    }

    /// Overwrites item `indices[k]` with item `k` of `items`, and its status too. The others stay.
    ///
    /// Like `+=`, it works in place unless a clone shares the storage, and has no future: a failure
    /// marks the batch. It fails unless `items` has an item for each index, of this batch's shape, and
    /// this batch as many as the bound. It also fails if an index is repeated: to add such items up,
    /// use [`segment_sums`](Self::segment_sums).
    #[track_caller]
    pub fn scatter(&mut self, indices: &Indices, items: impl Into<Self>) {
        let _site = call_site::hold();
        let (list, items, count) = (&*indices.0, items.into(), self.len());
        let fits = check_count("a scatter", count, indices.bound(), "their bound")
            .and_then(|()| check_count("a scatter", items.len(), indices.len(), "their number"))
            .and_then(|()| list.check_distinct());
        let may_fail = self.statuses().or(items.statuses()).is_some();
        let statuses = may_fail.then(|| {
            let [old, new] = [&*self, &items].map(|batch| match batch.statuses() {
                Some(statuses) => statuses.clone(),
                None => DeviceMatrix::zeros(batch.device(), batch.len(), 1)
                    .into_inner()
                    .into_integers(),
            });
            // A copy, bit for bit.
            let statuses = merged(&old, &old);
            let row = View::packed::<u32>(1, clamp(count));
            let mut operation =
                list.begin::<Word>(Indexed::Scatter, [status_source(&new), None], &fits);
            list.update(&mut operation, &statuses.handle, row);
            statuses
        });
        self.0.make_exclusive();
        let mut operation = list.begin::<T>(Indexed::Scatter, [items.source(), None], &fits);
        operation.same_shapes("a scatter", self.shape(), items.shape());
        let columns = View {
            address: self.0.view.address,
            ..View::packed::<T>(clamp(self.0.view.len()), clamp(count))
        };
        list.update(&mut operation, &self.0.handle, columns);
        let count = clamp(count);
        self.0.items = Some(Arc::new(Items { count, statuses }));
    }

    /// Starts making the batch whose item `j` is the sum of the items `k` for which `indices[k]` is
    /// `j`, or zero if there are none. It has as many items as the indices' bound.
    ///
    /// The indices may be in any order. The same input gives the same bits. A sum fails, with the
    /// first of their causes, if any of its items has.
    ///
    /// # Errors
    ///
    /// The future fails unless the batch has an item for each index.
    #[track_caller]
    pub fn segment_sums(&self, indices: &Indices) -> Op<Self> {
        let fits = check_count("a segmented sum", self.len(), indices.len(), "their number");
        let statuses = indices
            .0
            .first_failures([self.status_source(), None], &fits);
        let first = indices
            .0
            .begin::<T>(Indexed::Sum, [self.source(), None], &fits);
        indices.0.add(first, self.shape(), statuses)
    }

    /// Starts making the batch whose item `k` is the sum of `self[i] * other[j]` over the terms
    /// `[k, i, j]`, or zero if there are none: a product of sparse matrices of small blocks.
    ///
    /// It does the work of two gathers, a product and a [segmented sum](Self::segment_sums), without
    /// storing their results. The same input gives the same bits on the same device. A sum fails,
    /// with the first of their causes, if any of its factors has.
    ///
    /// # Errors
    ///
    /// The future fails unless the batches have as many items as their bounds say, and their shapes
    /// can be multiplied.
    #[track_caller]
    pub fn sum_products(&self, other: impl Into<Self>, pairings: &Pairings) -> Op<Self> {
        let (list, other, name) = (&*pairings.0, other.into(), "a sum of products");
        let fits = check_count(name, self.len(), list.bounds[1], "their second bound")
            .and_then(|()| check_count(name, other.len(), list.bounds[2], "their third bound"));
        let statuses = list.first_failures([self.status_source(), other.status_source()], &fits);
        let mut first =
            list.begin::<T>(Indexed::SumProducts, [self.source(), other.source()], &fits);
        first.multipliable(self.shape(), other.shape());
        let shape = (self.shape().0, other.shape().1);
        list.add(first, shape, statuses)
    }

    fn source(&self) -> Source<'_> {
        Some((&self.0.handle, self.0.view))
    }

    fn status_source(&self) -> Source<'_> {
        self.statuses().and_then(status_source)
    }

    /// Submits an operation that writes `count` items to the columns of a new matrix.
    pub(super) fn produce(
        operation: &mut Operation<'_>,
        count: usize,
        (rows, cols): (usize, usize),
        statuses: Option<Statuses>,
    ) -> Op<Self> {
        let items = Arc::new(Items {
            count: clamp(count),
            statuses,
        });
        match check_batch::<T>(count, rows, cols) {
            Ok(()) => (operation.produce((rows * cols, count)))
                .wrap(|all: DeviceMatrix<T>| Self(all.into_items(items, rows, cols))),
            Err(error) => (operation.check(Err(error)).produce((rows, cols)))
                .wrap(|item: DeviceMatrix<T>| Self(item.repeated(items))),
        }
    }
}

fn status_source(statuses: &Statuses) -> Source<'_> {
    Some((&statuses.handle, each(statuses)))
}

impl Segments {
    /// Begins an operation on `x` and `y`, which fails unless they fit the list.
    #[track_caller]
    fn begin<T: Scalar>(
        &self,
        kind: Indexed,
        sources: [Source<'_>; 2],
        fits: &Result<()>,
    ) -> Operation<'_> {
        let mut operation = Operation::new::<T>(self.device(), Opcode::Indexed(kind));
        for (source, index) in sources.into_iter().zip(1..) {
            if let Some((handle, view)) = source {
                operation.read(index, handle, &view);
            }
        }
        operation.check(fits.clone());
        operation
    }

    fn feed(&self, operation: &mut Operation<'_>, offsets: Option<View>, members: Option<View>) {
        for (view, index) in [offsets, members].into_iter().zip(3..) {
            if let Some(view) = view {
                operation.read(index, &self.storage.handle, &view);
            }
        }
    }

    /// Submits a scatter to the columns of `view`.
    fn update(&self, operation: &mut Operation<'_>, handle: &Handle, view: View) {
        self.feed(operation, None, Some(self.layout.list));
        operation.update(0, handle, &view);
        if self.len == 0 || view.len() == 0 {
            operation.skip_launch();
        }
        operation.submit();
    }

    /// Runs every level of the sums. `first` has its factors, and the others are of the kind `rest`.
    /// `produce` submits a level with so many results, and is told if it is the last. `source` says where
    /// they lie.
    #[track_caller]
    fn levels<'a, T: Scalar, R>(
        &'a self,
        first: Operation<'a>,
        rest: Indexed,
        mut produce: impl FnMut(&mut Operation<'_>, usize, bool) -> R,
        source: impl Fn(&R) -> Source<'_>,
    ) -> R {
        let (mut operation, mut members) = (first, Some(self.layout.members));
        // A level's result must have a handle until the next level has been submitted.
        let mut _held;
        for &offsets in &self.layout.pieces {
            self.feed(&mut operation, Some(offsets), members.take());
            let pieces = produce(&mut operation, offsets.len() - 1, false);
            operation = self.begin::<T>(rest, [source(&pieces), None], &Ok(()));
            _held = pieces;
        }
        self.feed(&mut operation, Some(self.layout.sums), members);
        produce(&mut operation, self.bounds[0], true)
    }

    /// The sums, which have this `shape`. `first` has its factors.
    #[track_caller]
    fn add<'a, T: Scalar>(
        &'a self,
        first: Operation<'a>,
        shape: (usize, usize),
        mut statuses: Option<Statuses>,
    ) -> Op<Batch<T>> {
        let produce = |operation: &mut Operation<'_>, count, is_last| {
            Batch::produce(operation, count, shape, statuses.take_if(|_| is_last))
        };
        self.levels::<T, _>(first, Indexed::Sum, produce, |pieces| pieces.source())
    }

    /// The statuses of the sums, unless no term can have failed.
    #[track_caller]
    fn first_failures(&self, statuses: [Source<'_>; 2], fits: &Result<()>) -> Option<Statuses> {
        let _site = call_site::hold();
        statuses.iter().any(Option::is_some).then(|| {
            let first = self.begin::<Word>(Indexed::FirstFailure, statuses, fits);
            let produce =
                |operation: &mut Operation<'_>, count, _| operation.produce_integers(count);
            self.levels::<Word, _>(first, Indexed::FirstFailure, produce, status_source)
        })
    }

    fn check_distinct(&self) -> Result<()> {
        self.layout.repeated.map_or(Ok(()), |index| {
            let message = format!(
                "a scatter needs distinct indices, but {index} is repeated; to add the items up, \
                 use `segment_sums`"
            );
            Err(Error::invalid(message))
        })
    }
}

/// Checks a batch's number of items. `source` says what of the indices gives the number that is `needed`.
fn check_count(name: &str, found: usize, needed: usize, source: &str) -> Result<()> {
    if found == needed {
        return Ok(());
    }
    let message = format!(
        "{name} has a batch of {}, but its indices need {needed}, which is {source}",
        counted(found, "item")
    );
    Err(Error::new(ErrorKind::Shape, message))
}
