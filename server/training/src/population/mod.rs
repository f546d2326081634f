//! Fits the default model.

mod comparer;
mod embedding;
mod person;
mod space;
#[cfg(test)]
mod tests;

use crate::calibration::{self, HeldOut, Spread};
use crate::{Member, Unfit};
use person::{FOLDS, Person};
use stillme_engine::{Mean, WindowPolicy};
use stillme_features::FeatureSet;
use stillme_models::population::{Calibration, Comparer, Population, Profile, Seat, Template};
use stillme_models::population::{Thresholds, WindowShape, credence};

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
            Appetite { least_chunks: 25, most_chunks: 1024, most_members: 256 }
        }
        FeatureSet::Typing => Appetite { least_chunks: 4, most_chunks: 256, most_members: 512 },
        FeatureSet::Context(_) => {
            Appetite { least_chunks: 25, most_chunks: 512, most_members: 256 }
        }
    }
}

/// Fits on one member or more. Thresholds are calibrated for `window`.
pub fn fit_population(
    features: FeatureSet,
    members: &[Member<'_>],
    window: &WindowPolicy,
) -> Result<Population, Unfit> {
    let most_rows = appetite(features).most_chunks.min(MOST_ROWS / members.len().max(1));
    let people = person::gather(members, most_rows.max(FOLDS))?;
    let trials = Trials::cross_validate(features, &people)?;
    let comparer = comparer::fit(features, &people, embedding_weight(features, &people))?;

    let (owners, strangers) = trials.whole.pooled();
    let calibration = calibration::platt(&owners, &strangers);
    let (steady_owners, steady_strangers) = trials.steady.pooled();
    let seat = |(person, scores): (&Person, &Vec<f32>)| Seat {
        key: person.key,
        thresholds: thresholds(&comparer, person, scores, calibration, window),
    };
    Ok(Population {
        calibration,
        steady_calibration: calibration::platt(&steady_owners, &steady_strangers),
        separation: calibration::separation(&owners, &strangers),
        window: WindowShape {
            size: window.size,
            mitigating_factor: match window.mean {
                Mean::Weighted => window.mitigating_factor,
                Mean::Arithmetic => window.size,
            },
            least_chunks: window.least_chunks,
        },
        seats: people.iter().zip(&trials.whole.owners).map(seat).collect(),
        comparer,
    })
}

/// Fits one person, whether or not the population was fitted on them.
pub fn fit_profile(population: &Population, member: Member<'_>) -> Result<Profile, Unfit> {
    let comparer = &population.comparer;
    let person = Person::new(member, appetite(comparer.features).most_chunks)?;
    person.check_row_len(comparer.row_len)?;
    let seat = population.seats.iter().position(|seat| seat.key == member.key);

    let mut scores = Vec::new();
    for fold in 0..FOLDS {
        let template = comparer::template(comparer, &person.without(fold), seat)?;
        scores.extend(person.fold(fold).map(|row| comparer.score(row, &template)));
    }
    let WindowShape { size, mitigating_factor, least_chunks } = population.window;
    let window = &WindowPolicy { size, mean: Mean::Weighted, mitigating_factor, least_chunks };
    let own = thresholds(comparer, &person, &scores, population.calibration, window);
    let seated = seat.map(|seat| population.seats[seat].thresholds);
    Ok(Profile {
        template: comparer::template(comparer, &person, seat)?,
        thresholds: seated.filter(|seated| seated.at_one_a_day < own.at_one_a_day).unwrap_or(own),
    })
}

/// A network needs many rows of each member to do better than a direction.
fn embedding_weight(features: FeatureSet, people: &[Person]) -> f32 {
    const ROWS_TO_START: f32 = 100.0;
    const ROWS_TO_TRUST: f32 = 400.0;
    if features != FeatureSet::Distribution || people.len() < 3 {
        return 0.0;
    }
    let rows = people.iter().map(Person::len).sum::<usize>() as f32 / people.len() as f32;
    ((rows / ROWS_TO_START).ln() / (ROWS_TO_TRUST / ROWS_TO_START).ln()).clamp(0.0, 1.0)
}

fn thresholds(
    comparer: &Comparer,
    person: &Person,
    scores: &[f32],
    calibration: Calibration,
    window: &WindowPolicy,
) -> Thresholds {
    let extents = || person.rows().map(|row| comparer.extent(row));
    let log_odds: Vec<f32> = (scores.iter().zip(extents()))
        .map(|(score, extent)| calibration.log_odds(*score) * credence(extent))
        .collect();
    let seconds: Option<f32> = extents().map(|extent| Some(extent?.active_seconds)).sum();
    let chunks_per_hour = match seconds {
        Some(seconds) => 3600.0 * person.len() as f32 / seconds.max(1.0),
        None => calibration::usual_chunks_per_hour(comparer.features.source()),
    };
    let sessions = person.sessions;
    calibration::thresholds(HeldOut { log_odds: &log_odds, sessions, chunks_per_hour }, window)
}

/// Scores of rows that the model which gave them had not seen.
struct Trials {
    whole: Scores,
    steady: Scores,
}

#[derive(Clone)]
struct Scores {
    /// For each member, a score for each row.
    owners: Vec<Vec<f32>>,
    strangers: Vec<f32>,
}

impl Trials {
    fn cross_validate(features: FeatureSet, people: &[Person]) -> Result<Self, Unfit> {
        let mut whole = Scores { owners: vec![Vec::new(); people.len()], strangers: Vec::new() };
        let mut steady = whole.clone();
        for fold in 0..FOLDS {
            let rest: Vec<Person> = people.iter().map(|person| person.without(fold)).collect();
            let comparer = comparer::fit(features, &rest, embedding_weight(features, people))?;
            let templates: Vec<Template> = (rest.iter().enumerate())
                .map(|(seat, person)| comparer::template(&comparer, person, Some(seat)))
                .collect::<Result<_, _>>()?;
            for (seat, person) in people.iter().enumerate() {
                let mut others = (1..people.len()).map(|on| (seat + on) % people.len()).cycle();
                for row in person.fold(fold) {
                    whole.owners[seat].push(comparer.score(row, &templates[seat]));
                    steady.owners[seat].extend(comparer.steady_score(row, &templates[seat]));
                    if let Some(other) = others.next().map(|other| &templates[other]) {
                        whole.strangers.push(comparer.score(row, other));
                        steady.strangers.extend(comparer.steady_score(row, other));
                    }
                }
            }
        }
        Ok(Self { whole, steady })
    }
}

impl Scores {
    /// Everybody's own scores, and strangers'. A few members are easier to tell apart than real
    /// strangers are, and one member has none, so some are assumed: the fewer members, the more.
    fn pooled(&self) -> (Vec<f32>, Vec<f32>) {
        const ASSUMED_SEPARATION: f32 = 2.0;
        let owners = self.owners.concat();
        let gap = ASSUMED_SEPARATION * Spread::of(&owners).deviation;
        let assumed = owners.iter().step_by(self.owners.len().div_ceil(2)).map(|own| own - gap);
        let strangers = self.strangers.iter().copied().chain(assumed).collect();
        (owners, strangers)
    }
}
