//! What elimination does with a square pattern: the entries that it fills in, and the rows that it can take together.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::pattern::{Pattern, accumulate, check_size, filled};
use crate::Result;
use crate::base::host_memory;

/// A triangle without its diagonal, whose rows and columns are numbered level after level. That makes it a lower one.
pub(crate) struct LevelOrder {
    /// The first row of each level, and then the number of rows.
    pub starts: Vec<u32>,
    /// The old number of each row, and the new number of each old one.
    pub rows: Vec<u32>,
    pub places: Vec<u32>,
    /// The offsets of the rows and then the columns, which keep their old order within a row.
    pub indices: Vec<u32>,
    /// The old index of each entry.
    pub entries: Vec<u32>,
}

impl Pattern {
    /// Adds the fill of up to this level. An entry of the pattern, which has its diagonal, is of level zero. One that
    /// comes of two others is one level above their sum.
    pub fn with_fill(&self, most: usize) -> Result<Self> {
        const ABSENT: u32 = u32::MAX;
        let (n, most) = (self.shape().0, most.min(self.shape().0) as u32);
        // Each entry's column and level, and where each row's part above the diagonal begins.
        let (mut entries, mut above) = (Vec::<(u32, u32)>::new(), filled(n, 0)?);
        let (mut offsets, mut levels) = (filled(n + 1, 0_u32)?, filled(n, ABSENT)?);
        let mut pending = BinaryHeap::new();
        for i in 0..n {
            self.row(i).iter().for_each(|&j| levels[j as usize] = 0);
            pending.extend(self.row(i).iter().copied().map(Reverse));
            while let Some(Reverse(k)) = pending.pop() {
                let level = std::mem::replace(&mut levels[k as usize], ABSENT);
                if entries.len() == entries.capacity() {
                    check_size((n, n), entries.len())?;
                    host_memory::check(2 * size_of_val(&*entries))?;
                }
                entries.push((k, level));
                let k = k as usize;
                if k == i {
                    above[i] = entries.len();
                } else if k < i && level < most {
                    for &(j, other) in &entries[above[k]..offsets[k + 1] as usize] {
                        let (level, known) = (level + other + 1, &mut levels[j as usize]);
                        if level <= most {
                            pending.extend((*known == ABSENT).then_some(Reverse(j)));
                            *known = level.min(*known);
                        }
                    }
                }
            }
            offsets[i + 1] = entries.len() as u32;
        }
        check_size((n, n), entries.len())?;
        offsets.extend(entries.iter().map(|entry| entry.0));
        Ok(Self::from_valid((n, n), offsets))
    }

    /// The number of levels of a [`Triangle`](crate::ir::script::Triangle), and the integers of its operand.
    pub fn schedule(&self, is_upper: bool) -> Result<(u32, Vec<u32>)> {
        let n = self.shape().0;
        let triangle = |i: usize| {
            let (range, row) = (self.range(i), self.row(i));
            match is_upper {
                true => range.start + row.partition_point(|&j| j as usize <= i)..range.end,
                false => range.start..range.start + row.partition_point(|&j| (j as usize) < i),
            }
        };
        let mut levels = filled(n, 0_u32)?;
        for i in (0..n).map(|k| if is_upper { n - 1 - k } else { k }) {
            let needed = self.columns()[triangle(i)].iter();
            levels[i] = needed.map(|&j| levels[j as usize] + 1).max().unwrap_or(0);
        }
        let count = levels.iter().max().map_or(0, |last| last + 1);
        let mut schedule = filled(count as usize + 1 + 3 * n, 0)?;
        let (offsets, list) = schedule.split_at_mut(count as usize + 1);
        levels
            .iter()
            .for_each(|&level| offsets[level as usize + 1] += 1);
        accumulate(offsets);
        let (mut next, (list, _)) = (offsets.to_vec(), list.as_chunks_mut());
        for (i, &level) in levels.iter().enumerate() {
            let (place, range) = (&mut next[level as usize], triangle(i));
            list[*place as usize] = [i, range.start, range.end].map(|index| index as u32);
            *place += 1;
        }
        Ok((count, schedule))
    }

    /// Renumbers a triangle by its levels.
    pub fn level_order(&self, is_upper: bool) -> Result<LevelOrder> {
        let (n, (levels, schedule)) = (self.shape().0, self.schedule(is_upper)?);
        let (starts, list) = schedule.split_at(levels as usize + 1);
        let (list, _) = list.as_chunks::<3>();
        let count = list
            .iter()
            .map(|[_, begin, end]| (end - begin) as usize)
            .sum();
        let [mut rows, mut places, mut indices, mut entries] = [
            filled(n, 0)?,
            filled(n, 0)?,
            filled(n + 1 + count, 0)?,
            filled(count, 0)?,
        ];
        let mut next = 0;
        for (k, &[i, begin, end]) in list.iter().enumerate() {
            (rows[k], places[i as usize]) = (i, k as u32);
            for entry in begin..end {
                // The column's row is of an earlier level, so it has its place.
                indices[n + 1 + next] = places[self.columns()[entry as usize] as usize];
                entries[next] = entry;
                next += 1;
            }
            indices[k + 1] = next as u32;
        }
        Ok(LevelOrder {
            starts: starts.to_vec(),
            rows,
            places,
            indices,
            entries,
        })
    }
}
