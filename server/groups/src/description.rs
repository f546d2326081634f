//! What sets a group apart, in numbers and in words.

use crate::projection::{deviation, mean};
use serde::{Deserialize, Serialize};
use std::fmt;
use stillme_features::context::{Application, Unit};

/// How a group differs from everybody else in one feature.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Contrast {
    pub feature: String,
    pub unit: Unit,
    /// What is typical of a member. On a log scale, that is close to the geometric mean.
    pub own: f32,
    pub others: f32,
    /// The difference, in standard deviations of all users.
    pub effect: f32,
}

/// One for each feature, from the habits of a group's members and of the other users.
pub(crate) fn contrasts(
    application: &Application,
    own: &[Vec<f32>],
    others: &[Vec<f32>],
) -> Vec<Contrast> {
    let columns = mean(own).into_iter().zip(mean(others)).zip(deviation(&[own, others].concat()));
    let contrasts = application.features().iter().zip(columns);
    contrasts
        .map(|(feature, ((own, others), deviation))| Contrast {
            feature: feature.name.clone(),
            unit: feature.unit,
            own: feature.unit.measure(own.into()) as f32,
            others: feature.unit.measure(others.into()) as f32,
            effect: if deviation > 1e-6 { (own - others) / deviation } else { 0.0 },
        })
        .collect()
}

/// The three largest differences, of those that are at least moderate.
pub(crate) fn in_words(contrasts: &[Contrast]) -> String {
    let mut marked: Vec<&Contrast> = contrasts.iter().filter(|c| c.effect.abs() >= 0.5).collect();
    marked.sort_by(|a, b| b.effect.abs().total_cmp(&a.effect.abs()));
    let phrases: Vec<String> = marked.iter().take(3).map(ToString::to_string).collect();
    if phrases.is_empty() { "no feature stands out".into() } else { phrases.join(", ") }
}

impl fmt::Display for Contrast {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { feature, own, others, .. } = self;
        let word = |more, less| if self.effect > 0.0 { more } else { less };
        match self.unit {
            Unit::Seconds => {
                write!(
                    f,
                    "{} {feature} ({own:.2} s against {others:.2} s)",
                    word("longer", "shorter")
                )
            }
            Unit::Share => {
                let (word, own, others) = (word("more", "less"), own * 100.0, others * 100.0);
                write!(f, "{feature} {word} often ({own:.0}% of items against {others:.0}%)")
            }
            Unit::Times => {
                write!(
                    f,
                    "{} {feature} ({own:.2} an item against {others:.2})",
                    word("more", "fewer")
                )
            }
            Unit::Number | Unit::LogNumber => {
                write!(f, "{} {feature} ({own:.2} against {others:.2})", word("higher", "lower"))
            }
        }
    }
}
