//! The operator's choices about groups.

use crate::{MOST_GROUPS, classifier::ClassifierKind, clustering::Clustering};
use serde::{Deserialize, Serialize};

/// The `[groups]` table of the configuration. docs/context.md explains each default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GroupSettings {
    pub basis: Basis,
    pub clustering: Clustering,
    /// The share of the variance that PCA keeps.
    pub variance_kept: f32,
    pub whiten: bool,
    /// The most groups that discovery tries.
    pub most_groups: usize,
    pub least_members: usize,
    /// A discovered group also needs this share of all users.
    pub least_share: f32,
    /// Completed items that a user needs to be placed in a group.
    pub least_items: usize,
    /// In place of the one that cross-validation picks.
    pub classifier: Option<ClassifierKind>,
    /// A group whose held-out windows reach a lower AUC challenges nobody.
    pub least_auc: f32,
    /// Items that a user completes in eight active hours, the span of the false-challenge budget.
    pub items_per_day: f32,
}

/// Where groups come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Basis {
    Discovery,
    Roles,
}

impl Default for GroupSettings {
    fn default() -> Self {
        Self {
            basis: Basis::Discovery,
            clustering: Clustering::KMeans,
            variance_kept: 0.95,
            whiten: false,
            most_groups: 8,
            least_members: 5,
            least_share: 0.1,
            least_items: 20,
            classifier: None,
            least_auc: 0.7,
            items_per_day: 1200.0,
        }
    }
}

impl GroupSettings {
    /// Each fault, as its key below `groups` and what is wrong there.
    pub fn problems(&self) -> Vec<(String, String)> {
        stillme_engine::out_of_range([
            ("variance_kept", self.variance_kept, 0.1, 1.0),
            ("most_groups", self.most_groups as f32, 2.0, MOST_GROUPS as f32),
            ("least_members", self.least_members as f32, 3.0, 1e6),
            ("least_share", self.least_share, 0.0, 0.5),
            ("least_items", self.least_items as f32, 1.0, 256.0),
            ("least_auc", self.least_auc, 0.5, 1.0),
            ("items_per_day", self.items_per_day, 10.0, 1e6),
        ])
    }
}
