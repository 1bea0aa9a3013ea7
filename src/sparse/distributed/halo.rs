//! The plan of the exchange that brings a rank its ghosts.

use super::partition::Partition;
use crate::Result;
use crate::ranks::{Communicator, Part, in_a_row};

pub(crate) struct Halo {
    /// A number that the matching halos of all ranks have, and no others.
    pub id: u64,
    /// The global indices of the ghosts, rising.
    pub ghosts: Vec<u64>,
    /// Which of those come from which rank.
    pub receives: Vec<Part>,
    /// The global indices of this rank's elements that are others' ghosts. One may be here for several ranks.
    pub sent: Vec<u64>,
    /// Which of those go to which rank.
    pub sends: Vec<Part>,
}

impl Halo {
    pub async fn new(ranks: &Communicator, columns: &Partition, ghosts: Vec<u64>) -> Result<Self> {
        let by_owner = ghosts.chunk_by(|&a, &b| columns.owner(a) == columns.owner(b));
        let wanted = by_owner
            .map(|list| (columns.owner(list[0]), list.to_vec()))
            .collect();
        let (receives, asked) = (in_a_row(&wanted), ranks.route(wanted).await?);
        Ok(Self {
            id: ranks.agree_on("a new matrix".into()).await?,
            ghosts,
            receives,
            sends: in_a_row(&asked),
            sent: asked.into_values().flatten().collect(),
        })
    }

    pub fn has_neighbours(&self) -> bool {
        !(self.sends.is_empty() && self.receives.is_empty())
    }
}
