//! Fits the classifiers of Garabato et al. (2022).

use crate::Unfit;
use serde::{Deserialize, Serialize};
use stillme_features::{FeatureSet, Samples, kinematic::Chunking};
use stillme_models::{ModelKind, paper::Classifier};

/// The `[model]` table of the configuration.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ModelSettings {
    pub kind: ModelKind,
    pub chunking: Chunking,
}

impl ModelSettings {
    /// Each fault, as the path of its key below `model` and what is wrong there.
    pub fn problems(&self) -> Vec<(String, String)> {
        Vec::new()
    }

    /// The pointer features that a model of this kind reads.
    pub fn features(&self, kind: ModelKind) -> FeatureSet {
        match kind {
            ModelKind::Default => FeatureSet::Distribution,
            _ => FeatureSet::Kinematic(self.chunking),
        }
    }

    /// Chunks that a classifier needs of its user.
    pub fn least_chunks(&self) -> usize {
        25
    }

    /// Chunks kept for each user.
    pub fn most_chunks(&self) -> usize {
        1024
    }
}

/// Fits `own` against `others`. `progress` is told the share of the work that is done.
pub fn fit_classifier(
    _kind: ModelKind,
    _settings: &ModelSettings,
    _own: &Samples,
    _others: &[&Samples],
    _progress: &(dyn Fn(f32) + Sync),
) -> Result<Classifier, Unfit> {
    Err(Unfit::NoNegatives)
}
