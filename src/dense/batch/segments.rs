//! Sorts the terms of many sums, and cuts the long sums into pieces.
//!
//! A sum is a tree: the first level adds up to [`PIECE`] terms, the next so many of those pieces, and
//! so on. So no thread has much to add, and the order depends on nothing but the list.

use std::sync::Arc;

use crate::base::host_matrix::reserve;
use crate::base::host_memory;
use crate::dense::matrix::device_matrix::clamp;
use crate::dense::matrix::integers::Integers;
use crate::ir::View;
use crate::{Device, Error, ErrorKind, Op, Result};

/// The most terms that one level adds.
const PIECE: u32 = 32;
/// The most items in a batch.
const MAX_BOUND: usize = i32::MAX as usize;
/// The most rows in a list. With their offsets, they make one matrix.
const MAX_ROWS: usize = 1 << 29;

/// A list whose rows name a sum, and perhaps the factors of a term of it. The views lie in `storage`.
pub(super) struct Segments {
    pub len: usize,
    pub bounds: [usize; 3],
    pub storage: Integers,
    pub layout: Layout,
}

/// The operands of [`Indexed`](crate::ir::Indexed).
#[derive(Default)]
pub(super) struct Layout {
    /// A list without factors, as it was given.
    pub list: View,
    /// The factors, or else the places in the list, sorted by their sums.
    pub members: View,
    /// The offsets of each level but the last, whose items are the sums.
    pub pieces: Vec<View>,
    pub sums: View,
    /// A sum that has several terms.
    pub repeated: Option<usize>,
}

impl Segments {
    /// A row has one index, or three.
    #[track_caller]
    pub fn start<const N: usize>(
        device: &Device,
        bounds: [usize; N],
        rows: impl Iterator<Item = [usize; N]>,
    ) -> Op<Arc<Self>> {
        let (mut flat, mut len) = (Vec::new(), 0);
        let mut checked = bounds.iter().try_for_each(|&bound| check_bound(bound));
        let expected = N * rows.size_hint().0.min(MAX_ROWS);
        // If this fails, so will the growth below.
        _ = grow(&mut flat, expected);
        for row in rows.take(MAX_ROWS + 1) {
            if checked.is_ok() {
                let fits = row.iter().zip(&bounds).all(|(index, bound)| index < bound);
                match fits && len < MAX_ROWS && grow(&mut flat, N).is_ok() {
                    true => flat.extend(row.map(|index| index as u32)),
                    false => checked = Err(refusal(len, &row, &bounds)),
                }
            }
            len += 1;
        }
        Self::upload(device, &bounds, len, checked.map(|()| flat))
    }

    #[track_caller]
    fn upload(
        device: &Device,
        given: &[usize],
        len: usize,
        flat: Result<Vec<u32>>,
    ) -> Op<Arc<Self>> {
        let mut bounds = [len; 3];
        bounds[..given.len()].copy_from_slice(given);
        let (all, layout) = match flat.and_then(|flat| sort(flat, given.len(), bounds[0])) {
            Ok((all, layout)) => (Ok(all), layout),
            Err(error) => (Err(error), Layout::default()),
        };
        Integers::upload(device, all).wrap(|storage| {
            Arc::new(Self {
                len,
                bounds,
                storage,
                layout,
            })
        })
    }

    pub fn device(&self) -> &Device {
        self.storage.handle.device()
    }
}

fn check_bound(bound: usize) -> Result<()> {
    if bound <= MAX_BOUND {
        return Ok(());
    }
    let message = format!("a bound of {bound} is too large: the limit is 2,147,483,647 items");
    Err(Error::new(ErrorKind::Shape, message))
}

/// Why the row in this place cannot be kept.
#[cold]
fn refusal(place: usize, row: &[usize], bounds: &[usize]) -> Error {
    match row.iter().zip(bounds).find(|(index, bound)| index >= bound) {
        Some((index, bound)) => {
            let message = format!(
                "entry {place} of the list has the index {index}, which is not below its bound of {bound}"
            );
            Error::invalid(message)
        }
        None if place == MAX_ROWS => {
            let message = "the list of indices is too long: the limit is 536,870,912 entries";
            Error::new(ErrorKind::Shape, message)
        }
        None => no_room(),
    }
}

/// Makes room for so many `more` integers, if the host really has it.
#[inline]
fn grow(list: &mut Vec<u32>, more: usize) -> Result<()> {
    if list.capacity() - list.len() >= more {
        return Ok(());
    }
    // A `Vec` at least doubles.
    host_memory::check(more.max(list.len()).saturating_mul(size_of::<u32>()))?;
    list.try_reserve(more).map_err(|_| no_room())
}

fn no_room() -> Error {
    let message = "the list of indices does not fit in host memory";
    Error::new(ErrorKind::OutOfMemory, message)
}

/// The integers to upload for rows of this `width`, which name so many `sums`.
fn sort(flat: Vec<u32>, width: usize, sums: usize) -> Result<(Vec<u32>, Layout)> {
    let (len, factors) = (flat.len() / width, (width - 1).max(1));
    // One place late, so that filling in the members moves each start to where it belongs.
    let mut offsets = reserve::<u32>(sums + 2, 1)?;
    offsets.resize(sums + 2, 0);
    (flat.iter().step_by(width)).for_each(|&sum| offsets[sum as usize + 2] += 1);
    let repeated = offsets[2..].iter().position(|&terms| terms > 1);
    (2..sums + 2).for_each(|k| offsets[k] += offsets[k - 1]);

    // With room for two levels of pieces, so that it is seldom moved.
    let mut all = reserve::<u32>(2 * len + sums + 1 + len / 16 + 2 * sums.min(len), 1)?;
    all.resize(factors * len, 0);
    for (place, row) in flat.chunks_exact(width).enumerate() {
        let next = &mut offsets[row[0] as usize + 1];
        match *row {
            [_, i, j] => all[2 * *next as usize..][..2].copy_from_slice(&[i, j]),
            _ => all[*next as usize] = place as u32,
        }
        *next += 1;
    }
    offsets.pop();

    let mut layout = Layout {
        members: View::packed::<u32>(factors as u32, clamp(len)),
        repeated,
        ..Layout::default()
    };
    if width == 1 {
        layout.list = append(&mut all, &flat)?;
    }
    while offsets.windows(2).any(|ends| ends[1] - ends[0] > PIECE) {
        layout.pieces.push(append(&mut all, &cut(&mut offsets))?);
    }
    layout.sums = append(&mut all, &offsets)?;
    Ok((all, layout))
}

/// Gives the offsets of the pieces, and makes `offsets` count in those.
fn cut(offsets: &mut [u32]) -> Vec<u32> {
    let (mut pieces, mut start) = (Vec::new(), 0);
    for end in &mut offsets[1..] {
        pieces.extend((start..*end).step_by(PIECE as usize));
        start = std::mem::replace(end, pieces.len() as u32);
    }
    pieces.push(start);
    pieces
}

/// Adds a row of integers to `all`, and gives its view.
fn append(all: &mut Vec<u32>, row: &[u32]) -> Result<View> {
    let address = size_of_val(all.as_slice()) as u64;
    grow(all, row.len())?;
    all.extend_from_slice(row);
    Ok(View {
        address,
        ..View::packed::<u32>(1, clamp(row.len()))
    })
}
