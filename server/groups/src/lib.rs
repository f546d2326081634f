//! Finds groups of users who work alike, and fits their classifiers, after Zhang et al. (2019).
//!
//! [`discover`] or [`from_roles`] fits a [`GroupModel`], whose [`scorer`](GroupModel::scorer)
//! judges a session. Nothing here does I/O, and the same rows always give the same model. The
//! public modules are the steps of a fit, for measuring them one by one.

pub mod attribution;
mod calibration;
pub mod classifier;
pub mod clustering;
mod description;
mod fit;
mod model;
mod naming;
pub mod projection;
mod scorer;
mod settings;
mod sittings;
pub mod validation;

pub use description::Contrast;
pub use fit::{Discovery, discover, from_roles};
pub use model::{Group, GroupModel, Quality, Verdict};
pub use settings::{Basis, GroupSettings};
pub use stillme_training::Member;

/// The most groups that one model tells apart.
pub const MOST_GROUPS: usize = 16;

/// Why there are no groups. The text is shown to operators.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum GroupError {
    #[error("groups need {need} users with {items} completed items each, and there are {have}")]
    TooFewUsers { have: usize, need: usize, items: usize },
    #[error("the users do not fall into two or more groups of at least {least_members}")]
    NoGroups { least_members: usize },
    #[error("the groups cannot be fitted: {0}")]
    Degenerate(String),
}

impl GroupError {
    fn degenerate(cause: impl ToString) -> Self {
        Self::Degenerate(cause.to_string())
    }
}

/// At most `most` of `items`, spread evenly and in order.
fn spread<T>(items: &[T], most: usize) -> impl ExactSizeIterator<Item = &T> {
    let count = most.min(items.len());
    (0..count).map(move |place| &items[(2 * place + 1) * items.len() / (2 * count)])
}

/// The items that have this label.
fn labelled<'a, T>(
    items: &'a [T],
    labels: &'a [usize],
    label: usize,
) -> impl Iterator<Item = &'a T> + Clone {
    items.iter().zip(labels).filter(move |(_, own)| **own == label).map(|(item, _)| item)
}
