//! The collectives on matrices and scalars.

use std::hash::BuildHasher;
use std::ops::Range;

use rustc_hash::FxBuildHasher;

use super::communicator::Communicator;
use super::operands::Operands;
use crate::backend::interface::{LARGEST_MESSAGE, Message, Span};
use crate::base::call_site;
use crate::ir::View;
use crate::{
    DeviceMatrix, DeviceScalar, Error, ErrorKind, MatrixView, Op, Operand, Result, Scalar, Scaled,
};

/// What a [`Communicator`], which has an example, can send: a matrix, an [`Op`] of one, a view, a [`Scaled`] or a
/// [`DeviceScalar`], owned or borrowed. The trait is sealed.
pub trait Shareable<T: Scalar>: Sealed<T> {}

pub trait Sealed<T: Scalar> {
    /// An `Op` of a matrix, or a scalar.
    type Output;

    #[doc(hidden)]
    fn into_matrix(self) -> DeviceMatrix<T>;

    #[doc(hidden)]
    fn output(result: Op<DeviceMatrix<T>>) -> Self::Output;
}

macro_rules! shareable {
    ($output:ty, $into:expr, $from:expr; $($given:ty),*) => {$(
        impl<T: Scalar> Shareable<T> for $given {}

        impl<T: Scalar> Sealed<T> for $given {
            type Output = $output;

            #[track_caller]
            fn into_matrix(self) -> DeviceMatrix<T> {
                $into(self)
            }

            #[track_caller]
            fn output(result: Op<DeviceMatrix<T>>) -> $output {
                $from(result)
            }
        }
    )*};
}

shareable!(Op<DeviceMatrix<T>>, Into::into, |result| result; DeviceMatrix<T>, &DeviceMatrix<T>, Op<DeviceMatrix<T>>, &Op<DeviceMatrix<T>>, MatrixView<T>, &MatrixView<T>, Scaled<T>, &Scaled<T>);
shareable!(DeviceScalar<T>, |scalar: Self| scalar.single(), |result: Op<DeviceMatrix<T>>| DeviceScalar::of(result.into_inner()); DeviceScalar<T>, &DeviceScalar<T>);

/// Another rank, and the elements of a packed matrix that go to it or come from it.
pub(crate) type Part = (usize, Range<usize>);

fn span(view: &View) -> Span {
    Span {
        address: view.address,
        bytes: view.bytes(),
    }
}

fn check_size(bytes: usize) -> Result<()> {
    if bytes <= LARGEST_MESSAGE {
        return Ok(());
    }
    let message = format!("a message has less than 8 GiB, but this has {bytes} bytes");
    Err(Error::new(ErrorKind::Shape, message))
}

impl Communicator {
    fn check_rank(&self, rank: usize) -> Result<()> {
        if rank < self.size() {
            return Ok(());
        }
        let message = format!(
            "there is no rank {rank}: they go from 0 to {}",
            self.size() - 1
        );
        Err(Error::invalid(message))
    }

    /// Starts a collective whose result has so many `copies` of the shape of `x`, side by side.
    #[track_caller]
    fn collective<T: Scalar>(
        &self,
        (name, check): (&str, Result<()>),
        x: DeviceMatrix<T>,
        copies: usize,
        message: impl FnOnce(Span, u64) -> Message + Send + 'static,
    ) -> Op<DeviceMatrix<T>> {
        let (x, mut operands) = (x.packed(), Operands::new(self));
        let (rows, cols) = x.shape();
        let operation = format!("{name} of {rows}×{cols} {:?}", T::DTYPE);
        operands.read(&x.handle, &x.view);
        let result = operands.create((rows, cols.saturating_mul(copies)));
        let check = check.and(check_size(x.view.bytes()));
        let waiter = operands.submit(move |link, views| {
            link.agree(&operation, views.clone().and(check).map(|_| [0; 2]))?;
            let views = views?;
            // SAFETY: all ranks have agreed to this message, and the operands are lent.
            unsafe { link.deliver(message(span(&views[0]), views[1].address)) }
        });
        Op::new(result, waiter)
    }

    /// Starts adding up the matrices or the scalars of all ranks, element by element. All get the same bits.
    ///
    /// # Errors
    ///
    /// The future fails if the ranks' shapes or types differ, or a matrix has 8 GiB or more.
    #[track_caller]
    pub fn all_reduce<T: Scalar, X: Shareable<T>>(&self, x: X) -> X::Output {
        let sum = |from, to| Message::Sum {
            from,
            to,
            real: T::DTYPE.real(),
        };
        X::output(self.collective(("`all_reduce`", Ok(())), x.into_matrix(), 1, sum))
    }

    /// As [`all_reduce`](Self::all_reduce), for the greatest of each element. A NaN on any rank gives a NaN. Each rank
    /// gathers all the matrices, so keep them small.
    #[track_caller]
    pub fn all_reduce_max<T: Scalar<Real = T>, X: Shareable<T>>(&self, x: X) -> X::Output {
        X::output(self.extreme(
            "`all_reduce_max`",
            x.into_matrix(),
            DeviceMatrix::row_maxima,
        ))
    }

    /// As [`all_reduce_max`](Self::all_reduce_max), for the least.
    #[track_caller]
    pub fn all_reduce_min<T: Scalar<Real = T>, X: Shareable<T>>(&self, x: X) -> X::Output {
        X::output(self.extreme(
            "`all_reduce_min`",
            x.into_matrix(),
            DeviceMatrix::row_minima,
        ))
    }

    #[track_caller]
    fn extreme<T: Scalar<Real = T>>(
        &self,
        name: &str,
        x: DeviceMatrix<T>,
        of_rows: fn(&DeviceMatrix<T>) -> Op<DeviceMatrix<T>>,
    ) -> Op<DeviceMatrix<T>> {
        let (_site, (rows, cols)) = (call_site::hold(), x.shape());
        let all = self.collective((name, Ok(())), x, self.size(), |from, to| Message::Gather {
            from,
            to,
        });
        let all = all.reshape(rows * cols, self.size());
        // The extremes of rows leave NaNs out.
        let nans = all
            .cwise_map(|x| {
                x.is_nan()
                    .select(x.clone(), DeviceScalar::new(self.device(), T::ZERO))
            })
            .row_sums();
        DeviceMatrix::from((of_rows(&all) + nans).reshape(rows, cols)).into_op()
    }

    /// Starts giving every rank the matrix or the scalar of the `root`. The others pass one of the same shape, whose
    /// values do not matter.
    ///
    /// # Errors
    ///
    /// As for [`all_reduce`](Self::all_reduce), and if the ranks name different roots, or one that does not exist.
    #[track_caller]
    pub fn broadcast<T: Scalar, X: Shareable<T>>(&self, x: X, root: usize) -> X::Output {
        let (name, message) = (format!("`broadcast` from rank {root}"), move |from, to| {
            Message::Broadcast { from, to, root }
        });
        X::output(self.collective((&name, self.check_rank(root)), x.into_matrix(), 1, message))
    }

    /// Starts putting the matrices of all ranks side by side, in the order of the ranks. Scalars make a row. For shapes
    /// that differ, use [`exchange`](Self::exchange), or `DistributedMatrix::gather`.
    ///
    /// # Errors
    ///
    /// As for [`all_reduce`](Self::all_reduce).
    #[track_caller]
    pub fn all_gather<T: Scalar>(&self, x: impl Shareable<T>) -> Op<DeviceMatrix<T>> {
        self.collective(
            ("`all_gather`", Ok(())),
            x.into_matrix(),
            self.size(),
            |from, to| Message::Gather { from, to },
        )
    }

    /// Starts sending each matrix in `sends` to the rank beside it, and gives a matrix for each rank and shape in
    /// `receives`. Those between two ranks arrive in order. All ranks call it, even one that has no neighbour.
    ///
    /// # Errors
    ///
    /// The future fails if a rank is sent other shapes than it expects, or a matrix has 8 GiB or more.
    ///
    /// # Examples
    ///
    /// ```
    /// use linflow::{Communicator, Device, DeviceMatrix};
    ///
    /// # futures::executor::block_on(async {
    /// let ranks = Communicator::alone(&Device::cpu()).await?;
    /// let (rank, size) = (ranks.rank(), ranks.size());
    /// let (next, last) = ((rank + 1) % size, (rank + size - 1) % size);
    /// let own = DeviceMatrix::filled(ranks.device(), 8, 8, rank as f64);
    /// let edges = ranks.exchange([(next, own.col(7))], [(last, (8, 1))]);
    /// assert_eq!(edges[0].sum().await?, 8.0 * last as f64);
    /// # Ok::<(), linflow::Error>(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn exchange<T: Scalar>(
        &self,
        sends: impl IntoIterator<Item = (usize, impl Shareable<T>)>,
        receives: impl IntoIterator<Item = (usize, (usize, usize))>,
    ) -> Op<Vec<DeviceMatrix<T>>> {
        // The user's iterators run first, as they may make calls of their own.
        let (sends, receives) = (Vec::from_iter(sends), Vec::from_iter(receives));
        let _site = call_site::hold();
        let (mut operands, mut check, own) = (Operands::new(self), Ok(()), self.rank());
        // For each rank, the hashes of what it is sent, less those of what it expects. They are small enough for their
        // sums to be exact.
        let (mut balances, mut counts) = (vec![0.0; self.size()], vec![[0_u32; 2]; self.size()]);
        let (mut others, mut results) = (Vec::new(), Vec::new());
        let mut note = |other: usize, x: &DeviceMatrix<T>, is_sent: bool| {
            check = check
                .clone()
                .and(self.check_rank(other))
                .and(check_size(x.view.bytes()));
            let Some(counts) = counts.get_mut(other) else {
                return;
            };
            let (from, to, sign) = if is_sent {
                (own, other, 1.0)
            } else {
                (other, own, -1.0)
            };
            counts[usize::from(is_sent)] += 1;
            let hash = FxBuildHasher.hash_one(format!(
                "{from} {} {:?}",
                counts[usize::from(is_sent)],
                x.shape()
            ));
            balances[to] += sign * (f64::from(hash as u32) + 1.0);
            others.push(other);
        };
        let sent = sends.len();
        for (other, x) in sends {
            let x = x.into_matrix().packed();
            operands.read(&x.handle, &x.view);
            note(other, &x, true);
        }
        for (other, shape) in receives {
            note(other, results.push_mut(operands.create(shape)), false);
        }
        let waiter = operands.submit(move |link, views| {
            link.agree(&format!("`exchange` of {:?}", T::DTYPE), views.clone().and(check).map(|_| [0; 2]))?;
            link.add_up(&mut balances)?;
            if let Some(rank) = balances.iter().position(|&balance| balance != 0.0) {
                let message = format!("in `exchange`, rank {rank} is sent other matrices than it expects: their ranks, order or shapes differ");
                return Err(Error::new(ErrorKind::Shape, message));
            }
            let mut sends = Vec::from_iter(others.into_iter().zip(views?.iter().map(span)));
            let receives = sends.split_off(sent);
            // SAFETY: each send has its receive, and the operands are lent.
            unsafe { link.deliver(Message::Exchange { sends, receives }) }
        });
        Op::new(results, waiter)
    }

    /// Starts sending parts of `x`, and gives a matrix of this shape whose parts come from other ranks. Each part has
    /// its match on the other rank.
    #[track_caller]
    pub(crate) fn exchange_parts<T: Scalar>(
        &self,
        x: impl Operand<T>,
        [sends, receives]: [&[Part]; 2],
        shape: (usize, usize),
        operation: String,
    ) -> DeviceMatrix<T> {
        let (x, mut operands) = (x.into().packed(), Operands::new(self));
        operands.read(&x.handle, &x.view);
        let (result, parts) = (operands.create(shape), [sends.to_vec(), receives.to_vec()]);
        let check = sends
            .iter()
            .try_for_each(|(_, part)| check_size(part.len() * size_of::<T>()));
        operands.submit(move |link, views| {
            link.agree(&operation, views.clone().and(check).map(|_| [0; 2]))?;
            let views = views?;
            // SAFETY: the caller has matched the parts, all ranks are at this step, and the operands are lent.
            unsafe {
                link.deliver(Self::parts::<T>(
                    [&parts[0], &parts[1]],
                    [views[0].address, views[1].address],
                ))
            }
        });
        result
    }

    /// The message that sends and receives these parts of the matrices at two addresses.
    pub(crate) fn parts<T>(parts: [&[Part]; 2], addresses: [u64; 2]) -> Message {
        let [sends, receives] = [0, 1].map(|side| {
            let span = |(rank, part): &Part| {
                let address = addresses[side] + (part.start * size_of::<T>()) as u64;
                (
                    *rank,
                    Span {
                        address,
                        bytes: part.len() * size_of::<T>(),
                    },
                )
            };
            parts[side].iter().map(span).collect()
        });
        Message::Exchange { sends, receives }
    }
}
