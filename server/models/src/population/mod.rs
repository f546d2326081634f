//! The default model: one population model that everybody shares, and a small profile for each.
//!
//! docs/accuracy.md explains its parts. Neither a population nor a profile holds anybody's rows.

mod calibration;
mod network;
mod space;

pub use calibration::{Calibration, Tail, Thresholds};
pub use network::Network;
pub use space::{Bearing, Space, Vector};

use crate::{Scorer, Threshold};
use serde::{Deserialize, Serialize};
use std::{ops::RangeInclusive, sync::Arc};
use stillme_features::{FeatureSet, distribution::Extent};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Population {
    pub comparer: Comparer,
    /// For templates with a seat.
    pub seated: Scale,
    pub unseated: Scale,
    /// For [`Comparer::steady_score`].
    pub steady: Calibration,
    pub window: WindowShape,
    /// In the order of the network's outputs.
    pub seats: Vec<Seat>,
}

/// What one kind of score meant on held-out rows.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Scale {
    pub calibration: Calibration,
    pub separation: f32,
    pub usual_tail: Tail,
}

/// The window that thresholds are calibrated for.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct WindowShape {
    pub size: usize,
    pub mitigating_factor: usize,
    pub least_chunks: usize,
}

/// Somebody whom the population was fitted on. It flatters their training rows, so their tail
/// comes from fits that left those rows out.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Seat {
    pub key: u64,
    pub tail: Tail,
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
    pub network: Option<Network>,
    pub blend: Blend,
}

/// The weights of the parts of a score that need a population.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Blend {
    pub direction: f32,
    pub centre: f32,
    pub network: f32,
}

/// One person, as a [`Comparer`] sees them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Template {
    /// It best tells them from everybody.
    pub direction: Vector,
    /// The mean of their rows.
    pub home: Vector,
    /// The mean of their rows' [`Comparer::remoteness`].
    pub usual_remoteness: f32,
    /// `None` for somebody who enrolled after the population was fitted, or on another device.
    pub seat: Option<usize>,
    pub steady: Option<Steady>,
}

/// How to know a person at another sampling rate than they enrolled with.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Steady {
    pub direction: Vector,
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

    /// A row of another length is no evidence either way.
    fn log_odds(&self, row: &[f32]) -> f32 {
        let (population, template) = (&*self.population, &self.profile.template);
        let comparer = &population.comparer;
        if row.len() != comparer.row_len {
            return 0.0;
        }
        let resampled = comparer.extent(row).filter(|extent| template.is_resampled(extent));
        let (calibration, score) = match resampled
            .and_then(|_| comparer.steady_score(row, template))
        {
            Some(score) => (population.steady, score),
            None => (population.scale(template.seat).calibration, comparer.score(row, template)),
        };
        calibration.log_odds(score) * comparer.credence(row)
    }

    fn prefetch(&self) {
        self.profile.template.direction.prefetch();
        self.profile.template.home.prefetch();
    }

    fn threshold(&self, false_challenges_per_day: f32) -> Threshold {
        self.profile.thresholds.at(false_challenges_per_day)
    }

    fn separation(&self) -> f32 {
        self.population.scale(self.profile.template.seat).separation
    }
}

impl Population {
    pub fn scale(&self, seat: Option<usize>) -> &Scale {
        if seat.is_some() { &self.seated } else { &self.unseated }
    }
}

impl Comparer {
    pub fn score(&self, row: &[f32], template: &Template) -> f32 {
        let known = self.network.as_ref().zip(template.seat);
        let by_network = known.map_or(0.0, |(network, seat)| network.score(row, seat));
        self.unseated_score(row, template) + self.blend.network * by_network
    }

    /// The part of a score that needs no seat.
    pub fn unseated_score(&self, row: &[f32], template: &Template) -> f32 {
        let bearing = self.whole.bearing(row, &template.direction, &template.home);
        self.blend.direction * bearing.along + template.usual_remoteness - self.remoteness(bearing)
    }

    /// The log of the distance from home. It counts in relation to the distance from the centre,
    /// since an odd chunk is far from everybody.
    pub fn remoteness(&self, bearing: Bearing) -> f32 {
        bearing.from_home.ln() - self.blend.centre * bearing.from_centre.ln()
    }

    pub fn steady_score(&self, row: &[f32], template: &Template) -> Option<f32> {
        let direction = &template.steady.as_ref()?.direction;
        Some(self.steady.as_ref()?.bearing(row, direction, &template.home).along)
    }

    pub fn extent(&self, row: &[f32]) -> Option<Extent> {
        Extent::of(row).filter(|_| self.features == FeatureSet::Distribution)
    }

    /// The share of its log-odds that a chunk keeps, as a short one holds less evidence.
    pub fn credence(&self, row: &[f32]) -> f32 {
        self.extent(row).map_or(1.0, |extent| extent.evidence.max(0.0).sqrt().min(1.0))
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
