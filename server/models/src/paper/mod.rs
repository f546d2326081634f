//! The classifiers of Garabato et al. (2022), one for each user.

mod cnn_lstm;
mod mlp;
mod preprocess;
mod svm;
#[cfg(test)]
mod tests;

pub use cnn_lstm::{CnnLstm, Lstm};
pub use mlp::Mlp;
pub use preprocess::{Cleaner, Features, Preprocessor, Scale};
pub use stillme_kernels::Activation;
pub use svm::Svm;

use crate::population::{Calibration, Thresholds};
use crate::{Scorer, Threshold};
use serde::{Deserialize, Deserializer, Serialize, de::Error};
use stillme_features::FeatureSet;
use stillme_features::kinematic::{Chunking, FEATURES};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Classifier {
    pub chunking: Chunking,
    pub preprocessor: Preprocessor,
    #[serde(deserialize_with = "well_formed")]
    pub machine: Machine,
    pub calibration: Calibration,
    pub thresholds: Thresholds,
    pub separation: f32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Machine {
    Svm(Svm),
    Mlp(Mlp),
    CnnLstm(CnnLstm),
}

impl Scorer for Classifier {
    fn features(&self) -> FeatureSet {
        FeatureSet::Kinematic(self.chunking)
    }

    fn log_odds(&self, row: &[f32]) -> f32 {
        self.calibration.log_odds(self.machine.decide(&self.preprocessor, row))
    }

    fn threshold(&self, false_challenges_per_day: f32) -> Threshold {
        self.thresholds.at(false_challenges_per_day)
    }

    fn separation(&self) -> f32 {
        self.separation
    }
}

impl Machine {
    /// The score before calibration. Higher is more like the owner.
    pub fn decide(&self, preprocessor: &Preprocessor, row: &[f32]) -> f32 {
        match self {
            Self::Svm(svm) => svm.decide(&preprocessor.means(row)),
            Self::Mlp(mlp) => mlp.decide(&preprocessor.means(row)),
            Self::CnnLstm(network) => {
                // A long chunk is read as several sequences, the last of which ends where it does.
                let (events, steps) = ((row.len() / FEATURES).max(1), network.timesteps);
                let decide = |first: usize| {
                    let first = first.min(events.saturating_sub(steps));
                    network.decide(|sequence| preprocessor.sequence(row, first, sequence))
                };
                (0..events).step_by(steps).map(decide).sum::<f32>() / events.div_ceil(steps) as f32
            }
        }
    }
}

/// Refuses stored layers that do not fit together, which would otherwise fail in a session.
fn well_formed<'de, D: Deserializer<'de>>(stored: D) -> Result<Machine, D::Error> {
    let machine = Machine::deserialize(stored)?;
    let fits = match &machine {
        Machine::Svm(svm) => svm.is_well_formed(),
        Machine::Mlp(mlp) => mlp.takes(FEATURES),
        Machine::CnnLstm(network) => network.is_well_formed(),
    };
    fits.then_some(machine)
        .ok_or_else(|| D::Error::custom("the model's layers do not fit together"))
}
