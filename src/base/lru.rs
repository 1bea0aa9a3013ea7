//! A cache that is bounded in count and in memory.

/// Values with their sizes in bytes, the most recently used last.
pub(crate) struct Lru<K, V> {
    entries: Vec<(K, V, usize)>,
    most: usize,
    budget: usize,
}

impl<K: PartialEq, V> Lru<K, V> {
    /// A cache for at most so many values, of `budget` bytes in all. A larger value is kept alone.
    pub const fn new(most: usize, budget: usize) -> Self {
        Self {
            entries: Vec::new(),
            most,
            budget,
        }
    }

    /// Finds a value, which then counts as used.
    pub fn get(&mut self, key: &K) -> Option<&V> {
        let index = self.entries.iter().rposition(|entry| entry.0 == *key)?;
        self.entries[index..].rotate_left(1);
        self.entries.last().map(|entry| &entry.1)
    }

    /// Takes out the values used longest ago, until one more of so many bytes fits. The caller gets
    /// them, since freeing them may be slow.
    #[must_use]
    pub fn make_room(&mut self, bytes: usize) -> Vec<V> {
        let mut total = bytes;
        let fits = |entry: &&(K, V, usize)| {
            total = total.saturating_add(entry.2);
            total <= self.budget
        };
        let newest = self.entries.iter().rev().take(self.most - 1);
        let evicted = self.entries.len() - newest.take_while(fits).count();
        self.entries.drain(..evicted).map(|entry| entry.1).collect()
    }

    /// Adds a value, for which [room was made](Self::make_room).
    pub fn insert(&mut self, key: K, value: V, bytes: usize) {
        self.entries.push((key, value, bytes));
    }

    /// Finds a value, or makes and adds one that takes none of the budget.
    #[cfg(any(test, feature = "cuda"))]
    pub fn get_or_make<E>(&mut self, key: &K, make: impl FnOnce() -> Result<V, E>) -> Result<&V, E>
    where
        K: Copy,
    {
        if self.get(key).is_none() {
            let value = make()?;
            drop(self.make_room(0));
            self.insert(*key, value, 0);
        }
        Ok(&self.entries[self.entries.len() - 1].1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_values_used_longest_ago_leave_for_the_count_and_for_the_bytes() {
        let mut cache = Lru::new(3, 100);
        let mut ask = |key: usize| {
            if cache.get(&key).is_some() {
                return None;
            }
            let evicted = cache.make_room(key);
            cache.insert(key, key, key);
            Some(evicted)
        };
        assert!([1, 2, 3].map(&mut ask).iter().flatten().all(Vec::is_empty));
        assert_eq!(ask(1), None);
        assert_eq!(ask(4), Some(vec![2]));
        assert_eq!(ask(96), Some(vec![3, 1]));
        assert_eq!(ask(500), Some(vec![4, 96]));
        assert_eq!(ask(500), None);
        assert_eq!(ask(1), Some(vec![500]));
    }

    #[test]
    fn a_value_is_made_only_if_it_is_not_kept() {
        let (mut cache, mut made) = (Lru::new(3, 0), Vec::new());
        for key in [1, 2, 3, 1, 4, 1, 3, 2, 4] {
            let value = cache.get_or_make(&key, || {
                made.push(key);
                Ok::<u8, ()>(10 * key)
            });
            assert_eq!(value, Ok(&(10 * key)));
        }
        assert_eq!((made, cache.entries.len()), (vec![1, 2, 3, 4, 2, 4], 3));
    }
}
