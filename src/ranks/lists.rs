//! Lists of the host's integers between ranks, for set-ups. They travel through the devices, as all data does.

use std::collections::BTreeMap;

use super::collectives::Part;
use super::communicator::Communicator;
use crate::{DeviceMatrix, Result};

/// A list for each of some ranks.
pub(crate) type Lists = BTreeMap<usize, Vec<u64>>;

/// The parts that lists have if they are laid end to end.
pub(crate) fn in_a_row(lists: &Lists) -> Vec<Part> {
    parts(lists.iter().map(|(&rank, list)| (rank, list.len())))
}

fn parts(lengths: impl Iterator<Item = (usize, usize)>) -> Vec<Part> {
    let place = |end: &mut usize, (rank, len)| {
        *end += len;
        Some((rank, *end - len..*end))
    };
    lengths.scan(0, place).collect()
}

impl Communicator {
    fn upload(&self, words: Vec<u64>) -> DeviceMatrix<f64> {
        DeviceMatrix::from_vec(
            self.device(),
            words.len(),
            1,
            words.into_iter().map(f64::from_bits).collect(),
        )
        .into_inner()
    }

    /// Gives the list of each rank.
    pub(crate) async fn gather_lists(&self, mut own: Vec<u64>) -> Result<Vec<Vec<u64>>> {
        let lengths = self
            .gather("a gathering of lists", Ok([own.len() as u64, 0]))
            .await?;
        let longest = lengths
            .iter()
            .map(|[len, _]| *len as usize)
            .max()
            .unwrap_or(0);
        if longest == 0 {
            return Ok(vec![Vec::new(); self.size()]);
        }
        own.resize(longest, 0);
        let all = self.all_gather(self.upload(own)).to_host().await?;
        let lists = bytemuck::cast_slice(all.as_slice())
            .chunks(longest)
            .zip(lengths);
        Ok(lists
            .map(|(list, [len, _])| list[..len as usize].to_vec())
            .collect())
    }

    /// Sends each list to its rank, and gives those that were sent to this one.
    pub(crate) async fn route(&self, lists: Lists) -> Result<Lists> {
        let sends = in_a_row(&lists);
        let lengths = sends
            .iter()
            .flat_map(|(rank, part)| [*rank as u64, part.len() as u64]);
        let all = self.gather_lists(lengths.collect()).await?;
        if all.iter().all(Vec::is_empty) {
            return Ok(Lists::new());
        }
        let receives = parts(all.iter().enumerate().filter_map(|(rank, lengths)| {
            let own = lengths
                .chunks(2)
                .find(|pair| pair[0] == self.rank() as u64)?;
            Some((rank, own[1] as usize))
        }));
        let (words, len) = (
            lists.into_values().flatten().collect(),
            receives.last().map_or(0, |(_, part)| part.end),
        );
        let received = self.exchange_parts(
            self.upload(words),
            [&sends, &receives],
            (len, 1),
            "an exchange of lists".into(),
        );
        let received = received.to_host().await?;
        let words: &[u64] = bytemuck::cast_slice(received.as_slice());
        Ok(receives
            .into_iter()
            .map(|(rank, part)| (rank, words[part].to_vec()))
            .collect())
    }
}
