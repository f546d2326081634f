//! Scores a window against a group, alone or with the user's own profile.

use crate::{GroupModel, calibration::Calibration};
use std::sync::Arc;
use stillme_features::{FeatureSet, context::MOST_WIDTH};
use stillme_models::{Scorer, Threshold, probability};

pub(crate) struct GroupScorer {
    pub model: Arc<GroupModel>,
    pub label: usize,
    pub calibration: Calibration,
}

impl Scorer for GroupScorer {
    fn features(&self) -> FeatureSet {
        self.model.features
    }

    fn log_odds(&self, row: &[f32]) -> f32 {
        let GroupModel { scaler, classifier, .. } = &*self.model;
        let mut scaled = [0.0; MOST_WIDTH];
        scaled.iter_mut().zip(scaler.scale(row)).for_each(|(slot, value)| *slot = value);
        let scores = classifier.scores(&scaled[..scaler.width()]);
        self.calibration.odds.of(scores.evidence(self.label))
    }

    fn threshold(&self, false_challenges_per_day: f32) -> Threshold {
        self.calibration.threshold(false_challenges_per_day)
    }

    fn separation(&self) -> f32 {
        self.calibration.separation
    }
}

/// Joins two scorers as the engine joins sources: probabilities and thresholds are both averaged by
/// separation. The joined window is then low only if at least one of the two is, and an owner who is
/// unusual for their group is carried by their own profile.
pub(crate) struct Joined {
    group: GroupScorer,
    own: Arc<dyn Scorer>,
    own_share: f32,
}

impl Joined {
    pub fn new(group: GroupScorer, own: Arc<dyn Scorer>) -> Self {
        let weight = own.separation().max(0.0);
        Self { own_share: weight / (weight + group.separation()), group, own }
    }

    fn blend(&self, part: impl Fn(&dyn Scorer) -> f32) -> f32 {
        self.own_share * part(&*self.own) + (1.0 - self.own_share) * part(&self.group)
    }
}

impl Scorer for Joined {
    fn features(&self) -> FeatureSet {
        self.group.features()
    }

    fn log_odds(&self, row: &[f32]) -> f32 {
        crate::calibration::logit(self.blend(|scorer| probability(scorer.log_odds(row))))
    }

    fn threshold(&self, budget: f32) -> Threshold {
        Threshold {
            value: self.blend(|scorer| scorer.threshold(budget).value),
            holds_budget: self.group.threshold(budget).holds_budget
                && self.own.threshold(budget).holds_budget,
        }
    }

    fn separation(&self) -> f32 {
        self.group.separation().max(self.own.separation())
    }
}
