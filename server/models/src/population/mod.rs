//! The default model: one population model that everybody shares, and a small profile for each.
//!
//! docs/accuracy.md explains its parts. Neither a population nor a profile holds anybody's rows.

mod calibration;
pub mod embedding;
mod space;

pub use calibration::{Calibration, Thresholds};
pub use space::{Direction, Space};

use crate::{Scorer, Threshold};
use embedding::{Embedding, Place};
use serde::{Deserialize, Serialize};
use std::{ops::RangeInclusive, sync::Arc};
use stillme_features::{FeatureSet, distribution::Extent};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Population {
    pub comparer: Comparer,
    pub calibration: Calibration,
    /// For [`Comparer::steady_score`].
    pub steady_calibration: Calibration,
    pub separation: f32,
    pub window: WindowShape,
    /// In the order of the embedding's cohort.
    pub seats: Vec<Seat>,
}

/// The window that thresholds are calibrated for.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct WindowShape {
    pub size: usize,
    pub mitigating_factor: usize,
    pub least_chunks: usize,
}

/// Somebody whom the population was fitted on. It flatters their training rows, so their
/// thresholds come from fits that left those rows out.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Seat {
    pub key: u64,
    pub thresholds: Thresholds,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Profile {
    pub template: Template,
    pub thresholds: Thresholds,
}

/// Compares a row with a [`Template`]. Its scores are not calibrated.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Comparer {
    pub features: FeatureSet,
    pub row_len: usize,
    pub whole: Space,
    /// The pointer values that do not depend on the sampling rate.
    pub steady: Option<Space>,
    pub embedding: Option<Embedding>,
    pub blend: Blend,
}

/// The weight of each comparison in a score.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Blend {
    pub direction: f32,
    pub nearness: f32,
    pub embedding: f32,
}

/// One person, as a [`Comparer`] sees them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Template {
    pub direction: Direction,
    /// Kept while there are too few members to say what anybody else is like.
    pub home: Option<Home>,
    pub place: Option<Place>,
    pub seat: Option<usize>,
    pub steady: Option<Steady>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Home {
    pub mean: Vec<f32>,
    /// The mean log of the squared distances from it.
    pub usual_distance: f32,
}

/// How to know a person at another sampling rate than they enrolled with.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Steady {
    pub direction: Direction,
    pub known_log_intervals: RangeInclusive<f32>,
}

/// A profile with the population model that it was fitted against.
pub struct Verifier {
    population: Arc<Population>,
    profile: Profile,
}

impl Verifier {
    pub fn new(population: Arc<Population>, profile: Profile) -> Self {
        Self { population, profile }
    }
}

impl Scorer for Verifier {
    fn features(&self) -> FeatureSet {
        self.population.comparer.features
    }

    fn log_odds(&self, row: &[f32]) -> f32 {
        self.population.log_odds(row, &self.profile.template)
    }

    fn threshold(&self, false_challenges_per_day: f32) -> Threshold {
        self.profile.thresholds.at(false_challenges_per_day)
    }

    fn separation(&self) -> f32 {
        self.population.separation
    }
}

impl Population {
    /// A row of another length is no evidence either way.
    pub fn log_odds(&self, row: &[f32], template: &Template) -> f32 {
        let comparer = &self.comparer;
        if row.len() != comparer.row_len
            || template.direction.weights.len() != comparer.whole.centre.len()
        {
            return 0.0;
        }
        let extent = comparer.extent(row);
        let steady = extent.filter(|extent| template.is_resampled(extent));
        let log_odds = match steady.and_then(|_| comparer.steady_score(row, template)) {
            Some(score) => self.steady_calibration.log_odds(score),
            None => self.calibration.log_odds(comparer.score(row, template)),
        };
        log_odds * credence(extent)
    }
}

impl Comparer {
    pub fn score(&self, row: &[f32], template: &Template) -> f32 {
        let mut score = self.blend.direction * self.whole.score(row, &template.direction);
        if let Some(home) = &template.home {
            let distance = self.whole.squared_distance(row, &home.mean).ln();
            score += self.blend.nearness * (home.usual_distance - distance);
        }
        if let Some((embedding, place)) = self.embedding.as_ref().zip(template.place.as_ref()) {
            let values = &row[..self.whole.centre.len()];
            score += self.blend.embedding * embedding.score(values, place, template.seat);
        }
        score
    }

    pub fn steady_score(&self, row: &[f32], template: &Template) -> Option<f32> {
        Some(self.steady.as_ref()?.score(row, &template.steady.as_ref()?.direction))
    }

    pub fn extent(&self, row: &[f32]) -> Option<Extent> {
        Extent::of(row).filter(|_| self.features == FeatureSet::Distribution)
    }
}

impl Template {
    /// Octaves beyond the known intervals at which even the steady values mean something else.
    const STEADY_REACH: f32 = 1.5;

    fn is_resampled(&self, extent: &Extent) -> bool {
        self.steady.as_ref().zip(extent.log_interval).is_some_and(|(steady, interval)| {
            let known = &steady.known_log_intervals;
            let beyond = (known.start() - interval).max(interval - known.end());
            beyond > 0.0 && beyond < Self::STEADY_REACH
        })
    }
}

/// The share of its log-odds that a chunk keeps, as a short one holds less evidence.
pub fn credence(extent: Option<Extent>) -> f32 {
    extent.map_or(1.0, |extent| extent.evidence.max(0.0).sqrt().min(1.0))
}
