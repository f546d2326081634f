//! Fits the default model.

mod comparer;
mod network;
mod person;
mod space;
#[cfg(test)]
mod tests;
mod trials;

use crate::{Member, Unfit};
use person::{FOLDS, Person};
use stillme_engine::{Mean, WindowPolicy};
use stillme_features::FeatureSet;
use stillme_models::population::{Network, Population, Profile, Seat, Tail, WindowShape};
use trials::{Judged, Trials};

/// Rows that a population is fitted on, shared evenly between its members.
const MOST_ROWS: usize = 32_768;

/// How much data the default model wants for one feature set.
#[derive(Clone, Copy, Debug)]
pub struct Appetite {
    /// Chunks that a first profile needs. Fitting itself takes as few as three.
    pub least_chunks: usize,
    /// Chunks kept for each profile.
    pub most_chunks: usize,
    /// People that a population model is fitted on.
    pub most_members: usize,
}

pub fn appetite(features: FeatureSet) -> Appetite {
    match features {
        FeatureSet::Distribution | FeatureSet::Kinematic(_) => {
            Appetite { least_chunks: 25, most_chunks: 1024, most_members: Network::MOST_MEMBERS }
        }
        FeatureSet::Typing => Appetite { least_chunks: 4, most_chunks: 256, most_members: 512 },
        FeatureSet::Context(_) => {
            Appetite { least_chunks: 25, most_chunks: 512, most_members: 256 }
        }
    }
}

/// Fits on one member or more, and on no more than the [`appetite`]'s. Thresholds are calibrated
/// for `window`.
pub fn fit_population(
    features: FeatureSet,
    members: &[Member<'_>],
    window: &WindowPolicy,
) -> Result<Population, Unfit> {
    let people = person::gather(features, members)?;
    let comparer = comparer::fit(features, &people)?;
    let trials = Trials::cross_validate(features, &people)?;
    let (unseated, tails) = trials.unseated.scale(&comparer, &people, window);
    let (seated, tails) = match comparer.network {
        Some(_) => trials.seated.scale(&comparer, &people, window),
        None => (unseated, tails),
    };
    let seats = people.iter().zip(tails).map(|(person, tail)| Seat { key: person.key, tail });
    Ok(Population {
        comparer,
        seated,
        unseated,
        steady: trials.steady.calibration(),
        window: WindowShape {
            size: window.size,
            mitigating_factor: match window.mean {
                Mean::Weighted => window.mitigating_factor,
                Mean::Arithmetic => window.size,
            },
            least_chunks: window.least_chunks,
        },
        seats: seats.collect(),
    })
}

/// Fits one person, whether or not the population was fitted on them.
pub fn fit_profile(population: &Population, member: Member<'_>) -> Result<Profile, Unfit> {
    /// One person's held-out rows hold few dips, so their tail is drawn toward the usual one.
    const OWN_SHARE: f32 = 0.3;
    /// Held-out rows of a profile's only session flatter it. Other days lie about this much lower,
    /// in standard deviations of its chunks.
    const UNSEEN_DAYS: f32 = 0.35;

    let comparer = &population.comparer;
    let person = Person::new(comparer.features, member, appetite(comparer.features).most_chunks)?;
    person.check_row_len(comparer.row_len)?;
    let seat = population.seats.iter().position(|seat| seat.key == member.key);
    let seat = seat.filter(|seat| comparer::recognises(comparer, &person, *seat));

    let mut scores = Vec::new();
    for fold in 0..FOLDS {
        let template = comparer::template(comparer, &person.without(fold), seat);
        scores.extend(person.fold(fold).map(|row| comparer.score(row, &template)));
    }
    let WindowShape { size, mitigating_factor, least_chunks } = population.window;
    let window = &WindowPolicy { size, mean: Mean::Weighted, mitigating_factor, least_chunks };
    let scale = population.scale(seat);
    let judged = Judged::new(comparer, &person, &scores, scale.calibration);
    let seated = seat.map_or(f32::INFINITY, |seat| population.seats[seat].tail.edge);
    let (own, usual) = (judged.tail(window).edge.min(seated), scale.usual_tail);
    let caution = UNSEEN_DAYS * judged.deviation() / (person.sessions as f32).powi(2);
    let tail = Tail { edge: usual.edge + OWN_SHARE * (own - usual.edge) - caution, ..usual };
    Ok(Profile {
        template: comparer::template(comparer, &person, seat),
        thresholds: judged.thresholds(tail, window),
    })
}
