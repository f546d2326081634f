//! What a fit leaves behind.

use crate::attribution::Atlas;
use crate::calibration::Calibration;
use crate::classifier::{Classifier, ClassifierKind};
use crate::projection::Scaler;
use crate::scorer::GroupScorer;
use crate::{Basis, Contrast, description, naming::Names};
use serde::{Deserialize, Serialize};
use std::{fmt, sync::Arc};
use stillme_features::{FeatureSet, Samples};
use stillme_models::Scorer;

/// The groups of one application. Its size does not grow with the number of users.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GroupModel {
    pub(crate) features: FeatureSet,
    pub(crate) basis: Basis,
    /// The first ones are the classifier's, in its order.
    pub(crate) groups: Vec<Group>,
    pub(crate) quality: Quality,
    pub(crate) atlas: Atlas,
    pub(crate) scaler: Scaler,
    pub(crate) classifier: Classifier,
    pub(crate) names: Names,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Group {
    pub name: String,
    /// Users who had enough items at the fit.
    pub members: usize,
    /// One for each declared feature.
    pub contrasts: Vec<Contrast>,
    /// How well held-out windows of members are told from other groups'.
    pub auc: Option<f32>,
    pub verdict: Verdict,
    /// Present if the verdict is [`Verdict::Distinct`].
    pub(crate) calibration: Option<Calibration>,
}

/// Whether a group's model judges sessions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    Distinct,
    Indistinct,
    TooFewMembers,
    TooManyGroups,
}

/// How good the groups and their classifier are. Figures are from folds by user.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Quality {
    pub silhouette: f32,
    pub classifier: ClassifierKind,
    /// Its neighbours, depth or trees.
    pub classifier_size: Option<usize>,
    pub accuracy: f32,
    pub auc: f32,
    /// The accuracy of always answering with the largest group.
    pub majority_share: f32,
}

impl GroupModel {
    /// The rows that it judges. After a change of the declaration, it must be fitted again.
    pub fn features(&self) -> FeatureSet {
        self.features
    }

    pub fn basis(&self) -> Basis {
        self.basis
    }

    /// The largest first.
    pub fn groups(&self) -> &[Group] {
        &self.groups
    }

    pub fn group(&self, name: &str) -> Option<&Group> {
        self.groups.iter().find(|group| group.name == name)
    }

    pub fn quality(&self) -> Quality {
        self.quality
    }

    /// Whether it holds windows of some users, so that erasing a user calls for a refit.
    pub fn holds_rows(&self) -> bool {
        self.classifier.holds_rows()
    }

    /// The group that a user works most like; `None` until they have enough items.
    pub fn attribute(&self, samples: &Samples) -> Option<&str> {
        let label = self.atlas.label(&self.atlas.shape.of(samples)?);
        self.groups.get(label).map(|group| group.name.as_str())
    }

    /// Judges a user by their group and by their own profile, or by whichever of the two there is.
    /// A group that is unknown or cannot be told apart counts as none.
    pub fn scorer(
        self: &Arc<Self>,
        group: Option<&str>,
        own: Option<Arc<dyn Scorer>>,
    ) -> Option<Arc<dyn Scorer>> {
        let label = self.groups.iter().position(|known| Some(known.name.as_str()) == group);
        let calibrated = label.and_then(|label| Some((label, self.groups[label].calibration?)));
        // A profile on other features is newer than this model, or older: the two cannot be joined.
        let joinable = own.as_ref().is_none_or(|own| own.features() == self.features);
        let Some((label, calibration)) = calibrated.filter(|_| joinable) else { return own };
        Some(Arc::new(GroupScorer { model: self.clone(), label, calibration, own }))
    }
}

impl Group {
    /// What sets it apart, in words.
    pub fn description(&self) -> String {
        description::in_words(&self.contrasts)
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Verdict::Distinct => "can be told apart",
            Verdict::Indistinct => "cannot be told from the other groups, so it challenges nobody",
            Verdict::TooFewMembers => "has too few members, so it challenges nobody",
            Verdict::TooManyGroups => "is not among the largest groups, so it challenges nobody",
        })
    }
}
