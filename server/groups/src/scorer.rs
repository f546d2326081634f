//! Scores a window against a group, alone or with the user's own profile.

use crate::{GroupModel, calibration::Calibration};
use std::sync::Arc;
use stillme_features::{FeatureSet, context::MOST_WIDTH};
use stillme_models::{Scorer, Threshold};

pub(crate) struct GroupScorer {
    pub model: Arc<GroupModel>,
    pub label: usize,
    pub calibration: Calibration,
    pub own: Option<Arc<dyn Scorer>>,
}

impl Scorer for GroupScorer {
    fn features(&self) -> FeatureSet {
        self.model.features
    }

    fn log_odds(&self, row: &[f32]) -> f32 {
        let GroupModel { scaler, classifier, .. } = &*self.model;
        let mut scaled = [0.0; MOST_WIDTH];
        scaled.iter_mut().zip(scaler.scale(row)).for_each(|(slot, value)| *slot = value);
        let evidence = classifier.scores(&scaled[..scaler.width()]).evidence(self.label);
        self.calibration.odds.of(evidence, self.own.as_ref().map(|own| own.log_odds(row)))
    }

    fn threshold(&self, false_challenges_per_day: f32) -> Threshold {
        self.calibration.threshold(false_challenges_per_day, self.own.is_some())
    }

    fn separation(&self) -> f32 {
        self.own.iter().map(|own| own.separation()).fold(self.calibration.separation, f32::max)
    }
}
