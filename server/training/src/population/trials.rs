//! Scores of rows that the model which gave them had not seen, and what they teach.

use super::comparer;
use super::person::{FOLDS, Person};
use crate::Unfit;
use crate::calibration::{HeldOut, Spread, platt, separation, usual_chunks_per_hour};
use stillme_engine::WindowPolicy;
use stillme_features::FeatureSet;
use stillme_models::population::{Calibration, Comparer, Scale, Tail, Template, Thresholds};

pub(super) struct Trials {
    pub(super) seated: Scores,
    pub(super) unseated: Scores,
    pub(super) steady: Scores,
}

#[derive(Clone)]
pub(super) struct Scores {
    /// For each member, a score for each row.
    owners: Vec<Vec<f32>>,
    strangers: Vec<f32>,
}

impl Trials {
    pub(super) fn cross_validate(features: FeatureSet, people: &[Person]) -> Result<Self, Unfit> {
        let none = Scores { owners: vec![Vec::new(); people.len()], strangers: Vec::new() };
        let mut trials = Self { seated: none.clone(), unseated: none.clone(), steady: none };
        for fold in 0..FOLDS {
            let rest: Vec<Person> = people.iter().map(|person| person.without(fold)).collect();
            let comparer = &comparer::fit(features, &rest)?;
            let templates: Vec<Template> = (rest.iter().enumerate())
                .map(|(seat, person)| comparer::template(comparer, person, Some(seat)))
                .collect();
            for (seat, person) in people.iter().enumerate() {
                let others = (1..people.len()).map(|on| &templates[(seat + on) % people.len()]);
                let mut others = others.cycle().skip(fold * people.len() / FOLDS);
                for row in person.fold(fold) {
                    trials.add(comparer, row, &templates[seat], Some(seat));
                    if let Some(other) = others.next() {
                        trials.add(comparer, row, other, None);
                    }
                }
            }
        }
        Ok(trials)
    }

    fn add(&mut self, comparer: &Comparer, row: &[f32], template: &Template, owner: Option<usize>) {
        for (scores, score) in [
            (&mut self.seated, Some(comparer.score(row, template))),
            (&mut self.unseated, Some(comparer.unseated_score(row, template))),
            (&mut self.steady, comparer.steady_score(row, template)),
        ] {
            owner.map_or(&mut scores.strangers, |seat| &mut scores.owners[seat]).extend(score);
        }
    }
}

impl Scores {
    /// With each member's tail.
    pub(super) fn scale(
        &self,
        comparer: &Comparer,
        people: &[Person],
        window: &WindowPolicy,
    ) -> (Scale, Vec<Tail>) {
        let calibration = self.calibration();
        let tails: Vec<Tail> = (people.iter().zip(&self.owners))
            .map(|(person, scores)| Judged::new(comparer, person, scores, calibration).tail(window))
            .collect();
        let median = |part: fn(&Tail) -> f32| quantile(tails.iter().map(part).collect(), 0.5);
        let scale = Scale {
            calibration,
            separation: separation(&self.owners.concat(), &self.with_assumed_strangers()),
            usual_tail: Tail { edge: median(|tail| tail.edge), slope: median(|tail| tail.slope) },
        };
        (scale, tails)
    }

    pub(super) fn calibration(&self) -> Calibration {
        platt(&self.owners.concat(), &self.with_assumed_strangers())
    }

    /// A few members are easier to tell apart than real strangers are, and one member has none.
    /// So some are assumed, a little below the less distinct members: the fewer members, the more.
    fn with_assumed_strangers(&self) -> Vec<f32> {
        const ASSUMED_SEPARATION: f32 = 2.5;
        const FEW_MEMBERS: usize = 6;
        let means = || self.owners.iter().map(|scores| Spread::of(scores).mean);
        let residuals: Vec<f32> = (self.owners.iter().zip(means()))
            .flat_map(|(scores, mean)| scores.iter().map(move |score| score - mean))
            .collect();
        let gap = ASSUMED_SEPARATION * Spread::of(&residuals).deviation;
        let level = quantile(means().collect(), 0.25) - gap;
        let assumed = residuals.iter().step_by(self.owners.len().div_ceil(FEW_MEMBERS));
        self.strangers.iter().copied().chain(assumed.map(|residual| level - residual)).collect()
    }
}

/// One person's held-out chunks, as the engine would have seen them.
pub(super) struct Judged {
    log_odds: Vec<f32>,
    sessions: usize,
    chunks_per_hour: f32,
    overlap: usize,
}

impl Judged {
    pub(super) fn new(
        comparer: &Comparer,
        person: &Person,
        scores: &[f32],
        calibration: Calibration,
    ) -> Self {
        /// A sampling interval this far from the usual one is another device's, which costs a
        /// step-up and is not the budget's concern.
        const OTHER_DEVICE_OCTAVES: f32 = 1.5;
        let interval = |row: &[f32]| comparer.extent(row)?.log_interval;
        let intervals: Vec<f32> = person.rows().filter_map(interval).collect();
        let usual = (!intervals.is_empty()).then(|| quantile(intervals, 0.5));
        let is_usual = |row| {
            interval(row).zip(usual).is_none_or(|(a, b)| (a - b).abs() < OTHER_DEVICE_OCTAVES)
        };
        let log_odds = (scores.iter().zip(person.rows()))
            .filter(|(_, row)| is_usual(row))
            .map(|(score, row)| calibration.log_odds(*score) * comparer.credence(row))
            .collect();
        let seconds: Option<f32> =
            person.rows().map(|row| Some(comparer.extent(row)?.active_seconds)).sum();
        let chunks_per_hour = match seconds {
            Some(seconds) => 3600.0 * person.len() as f32 / seconds.max(1.0),
            None => usual_chunks_per_hour(comparer.features.source()),
        };
        Self { log_odds, sessions: person.sessions, chunks_per_hour, overlap: person.overlap }
    }

    pub(super) fn tail(&self, window: &WindowPolicy) -> Tail {
        self.held_out().tail(self.overlap, window)
    }

    pub(super) fn deviation(&self) -> f32 {
        Spread::of(&self.log_odds).deviation
    }

    pub(super) fn thresholds(&self, tail: Tail, window: &WindowPolicy) -> Thresholds {
        self.held_out().thresholds(tail, window)
    }

    fn held_out(&self) -> HeldOut<'_> {
        let Self { ref log_odds, sessions, chunks_per_hour, .. } = *self;
        HeldOut { log_odds, sessions, chunks_per_hour }
    }
}

/// `values` is not empty.
fn quantile(mut values: Vec<f32>, share: f32) -> f32 {
    let index = ((values.len() - 1) as f32 * share) as usize;
    *values.select_nth_unstable_by(index, f32::total_cmp).1
}
