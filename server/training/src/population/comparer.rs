//! Fits the uncalibrated model, and one person's template in it.

use super::network;
use super::person::Person;
use super::space::{self, Scatter, Shrinkage};
use crate::Unfit;
use std::ops::RangeInclusive;
use stillme_features::FeatureSet;
use stillme_features::distribution::{BEHAVIOUR_LEN, ROW_LEN, STEADY_LEN};
use stillme_models::population::{Blend, Comparer, Steady, Template};

/// `people` is not empty.
pub(super) fn fit(features: FeatureSet, people: &[Person]) -> Result<Comparer, Unfit> {
    let is_pointer = features == FeatureSet::Distribution;
    let row_len = if is_pointer { ROW_LEN } else { people[0].row_len };
    people[0].check_row_len(row_len)?;
    // The last values of a pointer's row say how much the chunk holds, and not whose it is.
    let columns = if is_pointer { BEHAVIOUR_LEN } else { row_len };
    let shrinkage =
        Shrinkage { same_unit: is_pointer, between: if is_pointer { 1.0 } else { 0.3 } };
    let blend = blend(is_pointer, people.len());
    let scatter = Scatter::of(people, columns)?;
    let steady = (is_pointer && people.len() > 1).then(|| scatter.space(STEADY_LEN, shrinkage));
    let network = (blend.network > 0.0).then(|| network::fit(people, &scatter));
    Ok(Comparer {
        features,
        row_len,
        whole: scatter.space(columns, shrinkage)?,
        steady: steady.transpose()?,
        network: network.transpose()?,
        blend,
    })
}

pub(super) fn template(comparer: &Comparer, person: &Person, seat: Option<usize>) -> Template {
    let space = &comparer.whole;
    let direction = space::direction(space, person);
    let home = space.point(&person.mean(space.centre.len()).to_vec());
    let remoteness = |row| comparer.remoteness(space.bearing(row, &direction, &home));
    let usual_remoteness = person.rows().map(remoteness).sum::<f32>() / person.len() as f32;
    let steady = comparer.steady.as_ref().zip(known_log_intervals(comparer, person));
    let steady = steady.map(|(space, known_log_intervals)| Steady {
        direction: space::direction(space, person),
        known_log_intervals,
    });
    Template { direction, home, usual_remoteness, seat, steady }
}

/// Whether the network takes most of these rows for the seat's. It does not if they are from
/// another device of that member.
pub(super) fn recognises(comparer: &Comparer, person: &Person, seat: usize) -> bool {
    comparer.network.as_ref().is_none_or(|network| {
        2 * person.rows().filter(|row| network.score(row, seat) > 0.0).count() > person.len()
    })
}

/// With few members, little is known of how people differ: their centre means little, and the
/// network could not tell a stranger from the most similar member.
fn blend(is_pointer: bool, members: usize) -> Blend {
    const FEW: f32 = 3.0;
    /// It gives the network's scores about the same spread as the direction's.
    const NETWORK: f32 = 0.25;
    let beyond = |least: f32| ((members as f32 - least) / FEW).clamp(0.0, 1.0);
    let network = if is_pointer { NETWORK * beyond(FEW) } else { 0.0 };
    Blend { direction: beyond(1.0), centre: beyond(FEW), network }
}

fn known_log_intervals(comparer: &Comparer, person: &Person) -> Option<RangeInclusive<f32>> {
    const MARGIN_OCTAVES: f32 = 0.3;
    let mut intervals: Vec<f32> =
        person.rows().filter_map(|row| comparer.extent(row)?.log_interval).collect();
    intervals.sort_by(f32::total_cmp);
    let strays = intervals.len() / 20;
    let (low, high) = (intervals.get(strays)?, intervals.iter().nth_back(strays)?);
    Some(low - MARGIN_OCTAVES..=high + MARGIN_OCTAVES)
}
