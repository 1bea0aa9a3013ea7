//! A table of values under small ids, which shrinks after a burst.
//!
//! A slab reuses the id that was freed last, so a burst's high ids would stay in use until it is empty, which a
//! service's may never be. This table reuses a high id only when it has no lower one. Ids never change, so the room
//! below the highest one in use stays until that is removed.

use std::collections::BTreeSet;
use std::ops::{Index, IndexMut};

/// The ids below this keep their room.
pub(super) const KEPT_IDS: u32 = 1 << 15;

pub(super) struct Table<T> {
    slots: Vec<Option<T>>,
    /// The vacant ids below [`KEPT_IDS`], with the latest last, and the other vacant ids.
    low: Vec<u32>,
    high: BTreeSet<u32>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self {
            slots: Vec::new(),
            low: Vec::new(),
            high: BTreeSet::new(),
        }
    }
}

impl<T> Table<T> {
    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    /// A bound above every id in use.
    pub fn end(&self) -> usize {
        self.slots.len()
    }

    #[inline]
    pub fn get(&self, id: u32) -> Option<&T> {
        self.slots.get(id as usize)?.as_ref()
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.slots.iter().flatten()
    }

    /// The id that the next value gets.
    #[inline]
    pub fn next_id(&self) -> u32 {
        let vacant = self.low.last().or_else(|| self.high.first());
        vacant.copied().unwrap_or(self.slots.len() as u32)
    }

    /// Adds a value, and gives its id.
    #[inline]
    pub fn insert(&mut self, value: T) -> u32 {
        let id = self.next_id();
        match self.low.pop().or_else(|| self.high.pop_first()) {
            Some(_) => self.slots[id as usize] = Some(value),
            None => self.slots.push(Some(value)),
        }
        id
    }

    #[inline]
    pub fn remove(&mut self, id: u32) -> T {
        let value = self.slots[id as usize].take().expect("an id in use");
        if id < KEPT_IDS {
            self.low.push(id);
        } else {
            self.free_high(id);
        }
        if self.low.len() == self.slots.len() {
            // New values then lie side by side again.
            self.slots.clear();
            self.low.clear();
        }
        value
    }

    #[cold]
    fn free_high(&mut self, id: u32) {
        self.high.insert(id);
        let mut end = self.end();
        while self.high.remove(&(end as u32 - 1)) {
            end -= 1;
        }
        trim(&mut self.slots, end);
    }
}

/// Shortens a vector, and gives back its room if most of that is then unused.
pub(super) fn trim<T>(values: &mut Vec<T>, len: usize) {
    values.truncate(len);
    if values.capacity() >= 4 * len {
        values.shrink_to(2 * len);
    }
}

impl<T> Index<u32> for Table<T> {
    type Output = T;

    #[inline]
    fn index(&self, id: u32) -> &T {
        self.get(id).expect("an id in use")
    }
}

impl<T> IndexMut<u32> for Table<T> {
    #[inline]
    fn index_mut(&mut self, id: u32) -> &mut T {
        self.slots[id as usize].as_mut().expect("an id in use")
    }
}
