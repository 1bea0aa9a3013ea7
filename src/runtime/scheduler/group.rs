//! Orders a launch list's commands into groups: by level, and within a level by key.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::graph::Graph;
use crate::runtime::execute::in_flight::LaunchList;
use crate::runtime::sync::mutation::{Mechanism, is_disabled};

/// The most levels of one key that are searched for a better group.
const SEARCH: usize = 8;
/// The most groups that are found by comparison, which for so few is quicker than hashing.
const FEW: usize = 12;

#[derive(Clone, Copy)]
struct Group {
    level: u32,
    key: u64,
    /// How many groups were found before this one.
    id: u32,
    len: u32,
}

/// A launch list's groups, in the order of their launch.
pub(crate) struct Groups {
    groups: SmallVec<[Group; FEW]>,
    /// Positions in the launch list, group after group.
    members: SmallVec<[u32; FEW]>,
}

impl Groups {
    pub fn new(list: &mut LaunchList, graph: &mut Graph) -> Self {
        let mut ids = SmallVec::with_capacity(list.entries.len());
        let mut groups = gather(list, &mut ids);
        if groups.len() > 1 && postpone_stragglers(list, graph, &groups) {
            groups = gather(list, &mut ids);
        }
        groups.sort_unstable_by_key(|group| (group.level, group.key));
        let (mut next, mut start) = (SmallVec::<[u32; FEW]>::from_elem(0, groups.len()), 0);
        for group in &groups {
            next[group.id as usize] = start;
            start += group.len;
        }
        let mut members = SmallVec::from_elem(0, ids.len());
        let (places, next) = (members.as_mut_slice(), next.as_mut_slice());
        for (&id, position) in ids.iter().zip(0..) {
            places[next[id as usize] as usize] = position;
            next[id as usize] += 1;
        }
        Self { groups, members }
    }

    /// Gives each group, as positions in the launch list.
    pub fn iter(&self) -> impl Iterator<Item = &[u32]> {
        let mut rest = self.members.as_slice();
        self.groups
            .iter()
            .filter_map(move |group| rest.split_off(..group.len as usize))
    }
}

/// Finds the groups, and puts the id of each command's into `ids`.
fn gather(list: &LaunchList, ids: &mut SmallVec<[u32; FEW]>) -> SmallVec<[Group; FEW]> {
    let (mut groups, mut later) = (SmallVec::<[Group; FEW]>::new(), FxHashMap::default());
    ids.clear();
    ids.extend(list.entries.iter().map(|entry| {
        let (level, key, id) = (entry.level, entry.key, groups.len() as u32);
        let early = groups
            .iter()
            .take(FEW)
            .find(|group| (group.level, group.key) == (level, key));
        let found = match early {
            Some(group) => group.id,
            None if groups.len() < FEW => id,
            None => *later.entry((level, key)).or_insert(id),
        };
        if found == id {
            groups.push(Group {
                level,
                key,
                id,
                len: 0,
            });
        }
        groups[found as usize].len += 1;
        found
    }));
    groups
}

/// Moves commands to a later group of their key, where what follows them allows it. A launch list often
/// begins with the ends of chains, which would otherwise take launches of their own.
/// Returns whether any moved.
fn postpone_stragglers(list: &mut LaunchList, graph: &mut Graph, groups: &[Group]) -> bool {
    let mut places: SmallVec<[_; FEW]> = groups
        .iter()
        .map(|group| (group.key, group.level))
        .collect();
    places.sort_unstable();
    if places.windows(2).all(|pair| pair[0].0 != pair[1].0) {
        return false;
    }
    let mut moved = false;
    for entry in list.entries.iter_mut().rev() {
        let (key, own) = (entry.key, entry.level);
        let later = &places[places.partition_point(|&place| place <= (key, own))..];
        if later.first().is_none_or(|place| place.0 != key) {
            continue;
        }
        let limit = graph.first_successor_level(entry.id);
        let allowed = later.iter().take(SEARCH).take_while(|place| {
            place.0 == key && (place.1 < limit || is_disabled(Mechanism::StragglerLimit))
        });
        if let Some(&(_, level)) = allowed.last() {
            entry.level = level;
            graph.set_level(entry.id, level);
            moved = true;
        }
    }
    moved
}
