//! What is stored. A change to these types, or to any inside them, is a change of format.

use serde::{Deserialize, Serialize};
use std::sync::Arc;
use stillme_engine::{Decision, Millis, Standing, WindowPolicy};
use stillme_features::{FeatureSet, Source};
use stillme_models::population::{Population, Profile};
use stillme_models::{Corpus, ModelKind, paper::Classifier};

/// A keyed hash of the tenant and the user's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct UserKey(pub [u8; 16]);

impl UserKey {
    pub fn short(self) -> u64 {
        (u128::from_be_bytes(self.0) >> 64) as u64
    }
}

/// Random. A corpus never changes under its id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CorpusId(pub u64);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct UserRecord {
    pub name: String,
    /// From 1, rising by one with each commit.
    pub version: u64,
    pub updated: Millis,
    pub sources: Vec<SourceRecord>,
    /// What can be restored, oldest first.
    pub history: Vec<Snapshot>,
    /// The version that the last explicit enrolment made, or 0.
    pub enrolled_version: u64,
    /// The roles last given for the user.
    pub roles: Vec<String>,
}

impl UserRecord {
    pub fn source(&self, source: Source) -> Option<&SourceRecord> {
        self.sources.iter().find(|record| record.features.source() == source)
    }

    pub fn corpora(&self) -> impl Iterator<Item = CorpusId> + '_ {
        let earlier = self.history.iter().flat_map(|snapshot| snapshot.corpora.iter().copied());
        self.sources.iter().map(|source| source.corpus).chain(earlier)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SourceRecord {
    pub features: FeatureSet,
    pub kind: ModelKind,
    pub corpus: CorpusId,
    pub chunks: u32,
    /// Whether there are enough confirmed samples for other users' models to use.
    pub member: bool,
    /// When confirmed samples were last added.
    pub learned: Millis,
    pub profiles: Vec<DeviceProfile>,
    /// Why there is no profile.
    pub problem: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeviceProfile {
    pub device: u8,
    pub fitted: Fitted,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Fitted {
    Profile { population: u64, profile: Profile },
    Classifier(Arc<Classifier>),
}

impl Fitted {
    pub fn population(&self) -> Option<u64> {
        match self {
            Fitted::Profile { population, .. } => Some(*population),
            Fitted::Classifier(_) => None,
        }
    }
}

/// The samples that a user had at an earlier version.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Snapshot {
    pub version: u64,
    pub corpora: Vec<CorpusId>,
}

pub struct UserUpdate {
    pub record: UserRecord,
    /// Those that the record is the first to name.
    pub new_corpora: Vec<(CorpusId, Arc<Corpus>)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PopulationRecord {
    /// From 1, over all feature sets of the tenant.
    pub version: u64,
    pub features: FeatureSet,
    pub fitted: Millis,
    /// What its thresholds are calibrated for.
    pub window: WindowPolicy,
    pub members: Vec<UserKey>,
    pub population: Arc<Population>,
}

/// A session's challenge or termination.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    pub session: String,
    pub user: String,
    pub standing: Standing,
    pub changed: Millis,
}

#[derive(Clone, Debug)]
pub struct StandingChange {
    /// With [`Standing::Allowed`], the session's hold is removed.
    pub hold: Hold,
    /// A challenge was passed. That answers the user's failed and expired challenges too, but not
    /// those that are still open in other sessions.
    pub passed: bool,
    pub decision: Decision,
    pub model_version: u64,
    pub policy_version: u32,
}
