//! Shares in an `Arc` that are counted beforehand, so that handing one out touches no reference count.

use std::mem::{self, ManuallyDrop};
use std::sync::Arc;

/// A number of clones of one `Arc`, in two words.
pub(crate) struct Shares<T> {
    /// It stands for all `left` clones, and is `None` once none are left.
    arc: Option<ManuallyDrop<Arc<T>>>,
    left: usize,
}

impl<T> Shares<T> {
    pub fn new(arc: &Arc<T>, count: usize) -> Self {
        (1..count).for_each(|_| mem::forget(Arc::clone(arc)));
        Self {
            arc: (count > 0).then(|| ManuallyDrop::new(Arc::clone(arc))),
            left: count,
        }
    }

    pub fn left(&self) -> usize {
        self.left
    }

    #[inline]
    pub fn pop(&mut self) -> Option<Arc<T>> {
        self.left = self.left.checked_sub(1)?;
        if self.left == 0 {
            return self.arc.take().map(ManuallyDrop::into_inner);
        }
        // SAFETY: the copy owns one of the references that `new` counted, and `left` has just given that one up.
        (self.arc.as_deref()).map(|arc| unsafe { std::ptr::read(arc) })
    }
}

impl<T> Default for Shares<T> {
    fn default() -> Self {
        Self { arc: None, left: 0 }
    }
}

impl<T> Drop for Shares<T> {
    fn drop(&mut self) {
        while self.pop().is_some() {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_share_is_released_once_whether_or_not_it_was_handed_out() {
        let arc = Arc::new(7);
        for (count, asked) in [(0, 1), (1, 0), (1, 2), (5, 2), (5, 5), (5, 9)] {
            let mut shares = Shares::new(&arc, count);
            let taken = Vec::from_iter((0..asked).filter_map(|_| shares.pop()));
            assert_eq!(taken.len(), count.min(asked));
            assert_eq!(Arc::strong_count(&arc), 1 + count);
            drop(shares);
            assert_eq!(Arc::strong_count(&arc), 1 + taken.len());
            assert!(taken.into_iter().all(|share| *share == 7));
            assert_eq!(Arc::strong_count(&arc), 1);
        }
    }
}
