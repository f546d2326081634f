//! The default model: one population model that everybody shares, and a small profile for each.

use crate::{Scorer, Threshold};
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use stillme_features::FeatureSet;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Population {}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Profile {}

/// A profile with the population model that it was fitted against.
pub struct Verifier {}

impl Verifier {
    pub fn new(_population: Arc<Population>, _profile: Profile) -> Self {
        Self {}
    }
}

impl Scorer for Verifier {
    fn features(&self) -> FeatureSet {
        FeatureSet::Distribution
    }

    fn log_odds(&self, _row: &[f32]) -> f32 {
        0.0
    }

    fn threshold(&self, _false_challenges_per_day: f32) -> Threshold {
        Threshold { value: 0.5, holds_budget: false }
    }

    fn separation(&self) -> f32 {
        1.0
    }
}
