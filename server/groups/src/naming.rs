//! Keeps the names of discovered groups the same from one fit to the next.

use crate::attribution::Person;
use crate::{Basis, GroupModel, labelled};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use stillme_features::FeatureSet;

const WITNESSES_OF_A_GROUP: usize = 64;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Names {
    /// Numbers are never used again: an old assignment must not come to mean another group.
    issued: u32,
    /// The keys of some members, with their groups. They show which group is which even after
    /// everybody's habits, or the declared features, have changed.
    witnesses: BTreeMap<u64, usize>,
}

/// The people of a new fit, with the key and the group of each.
pub(crate) struct Roll<'a> {
    pub features: FeatureSet,
    pub people: &'a [Person<'a>],
    pub keys: &'a [u64],
    pub labels: &'a [usize],
    pub groups: usize,
}

impl Names {
    /// Gives each group the name of the earlier one that it overlaps most, or else a new name.
    pub fn give(roll: &Roll<'_>, previous: Option<&GroupModel>) -> (Vec<String>, Names) {
        let mut issued = previous.map_or(0, |previous| previous.names.issued);
        let inherited = match previous.filter(|previous| previous.basis == Basis::Discovery) {
            Some(previous) => inherit(roll, previous),
            None => vec![None; roll.groups],
        };
        let fresh = |name: Option<String>| {
            name.unwrap_or_else(|| {
                issued += 1;
                format!("group-{issued}")
            })
        };
        let names = inherited.into_iter().map(fresh).collect();
        let witnesses = (0..roll.groups).flat_map(|group| {
            let mut keys: Vec<u64> = labelled(roll.keys, roll.labels, group).copied().collect();
            keys.sort_unstable();
            keys.into_iter().take(WITNESSES_OF_A_GROUP).map(move |key| (key, group))
        });
        (names, Names { issued, witnesses: witnesses.collect() })
    }
}

fn inherit(roll: &Roll<'_>, previous: &GroupModel) -> Vec<Option<String>> {
    let witnessed = |key: &u64| previous.names.witnesses.get(key).copied();
    let mut earlier: Vec<Option<usize>> = roll.keys.iter().map(witnessed).collect();
    let most_are_gone = 2 * earlier.iter().flatten().count() < previous.names.witnesses.len();
    if most_are_gone && previous.features == roll.features {
        earlier = roll.people.iter().map(|p| Some(previous.atlas.label(&p.habits))).collect();
    }
    let mut overlaps: BTreeMap<(usize, usize), usize> = BTreeMap::new();
    for (old, new) in earlier.iter().zip(roll.labels) {
        if let Some(old) = old {
            *overlaps.entry((*old, *new)).or_default() += 1;
        }
    }
    let mut overlaps: Vec<_> = overlaps.into_iter().collect();
    overlaps.sort_by_key(|(_, shared)| std::cmp::Reverse(*shared));
    let mut unclaimed: Vec<_> = previous.groups.iter().map(|g| Some(g.name.clone())).collect();
    let mut names = vec![None; roll.groups];
    for ((old, new), shared) in overlaps {
        // A stray member or two do not carry a name along.
        let old_size = earlier.iter().filter(|group| **group == Some(old)).count();
        if names[new].is_none() && 4 * shared >= old_size {
            names[new] = unclaimed[old].take();
        }
    }
    names
}
