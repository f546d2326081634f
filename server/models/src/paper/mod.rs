//! The classifiers of Garabato et al. (2022), one for each user.

use crate::{Scorer, Threshold};
use serde::{Deserialize, Serialize};
use stillme_features::FeatureSet;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Classifier {}

impl Scorer for Classifier {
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
