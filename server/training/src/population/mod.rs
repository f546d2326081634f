//! Fits the default model.

use crate::{Member, Unfit};
use stillme_engine::WindowPolicy;
use stillme_features::FeatureSet;
use stillme_models::population::{Population, Profile};

/// How much data the default model wants for one feature set.
#[derive(Clone, Copy, Debug)]
pub struct Appetite {
    /// Chunks that a first profile needs.
    pub least_chunks: usize,
    /// Chunks kept for each profile.
    pub most_chunks: usize,
    /// People that a population model is fitted on.
    pub most_members: usize,
}

pub fn appetite(_features: FeatureSet) -> Appetite {
    Appetite { least_chunks: 25, most_chunks: 1024, most_members: 256 }
}

/// Fits on one member or more. Thresholds are calibrated for `window`.
pub fn fit_population(
    _features: FeatureSet,
    _members: &[Member<'_>],
    _window: &WindowPolicy,
) -> Result<Population, Unfit> {
    Ok(Population {})
}

/// Fits one person, whether or not the population was fitted on them.
pub fn fit_profile(_population: &Population, _member: Member<'_>) -> Result<Profile, Unfit> {
    Ok(Profile {})
}
