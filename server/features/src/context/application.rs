//! A declaration, prepared for matching events.

use super::declaration::{Declaration, FeatureDeclaration, Kind, MOST_FEATURES, MOST_ITEMS};
use super::declaration::{Scale, split_event};
use serde::{Deserialize, Serialize};
use stillme_events::AppEvent;

/// The `[context]` table of the configuration.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "Declaration", into = "Declaration")]
pub struct Application {
    declaration: Declaration,
    features: Vec<Feature>,
    pub(super) completed_by: Pattern,
    fingerprint: u64,
}

impl Application {
    /// Changes whenever the meaning of a row does. Stored, so it is the same on every build.
    pub fn fingerprint(&self) -> u64 {
        self.fingerprint
    }

    /// Each fault, as the path of its key below `context` and what is wrong there.
    pub fn problems(&self) -> Vec<(String, String)> {
        self.declaration.problems()
    }

    /// Whether the action is declared. Others are counted and ignored.
    pub fn knows(&self, action: &str) -> bool {
        self.declaration.actions.iter().any(|known| known == action)
    }

    pub fn declaration(&self) -> &Declaration {
        &self.declaration
    }

    /// A row starts with the mean of each of these.
    pub fn features(&self) -> &[Feature] {
        &self.features
    }

    /// Numbers in a row.
    pub fn width(&self) -> usize {
        self.features.len() + self.features.iter().filter(|feature| feature.has_spread()).count()
    }

    /// Items in a window.
    pub fn window(&self) -> usize {
        self.declaration.window.clamp(1, MOST_ITEMS)
    }

    /// Items between one window and the next.
    pub fn shift(&self) -> usize {
        self.declaration.shift.clamp(1, self.window())
    }
}

impl From<Declaration> for Application {
    fn from(declaration: Declaration) -> Self {
        let features = declaration.features.iter().take(MOST_FEATURES).map(Feature::new);
        let features: Vec<Feature> = features.collect();
        // Names and bounds are left out: changing them must not discard what was learned.
        let mut meaning = blake3::Hasher::new_derive_key("stillme context rows 1");
        let mut add = |text: &str| {
            meaning.update(&(text.len() as u64).to_le_bytes()).update(text.as_bytes());
        };
        add(&format!("{} {} {}", declaration.window, declaration.shift, declaration.completed_by));
        for (declared, feature) in declaration.features.iter().zip(&features) {
            add(&format!("{} {}", feature.unit as u8, feature.absent.to_bits()));
            for event in [&declared.from, &declared.to, &declared.on] {
                add(event.as_deref().unwrap_or_default());
            }
        }
        let mut fingerprint = [0; 8];
        meaning.finalize_xof().fill(&mut fingerprint);
        Self {
            completed_by: Pattern::new(Some(&declaration.completed_by)),
            fingerprint: u64::from_le_bytes(fingerprint),
            features,
            declaration,
        }
    }
}

impl From<Application> for Declaration {
    fn from(application: Application) -> Self {
        application.declaration
    }
}

/// Something that is measured once for each item.
#[derive(Clone, Debug, PartialEq)]
pub struct Feature {
    pub name: String,
    pub unit: Unit,
    /// Only a duration has a start.
    pub(super) start: Pattern,
    pub(super) event: Pattern,
    pub(super) absent: f64,
}

impl Feature {
    fn new(declared: &FeatureDeclaration) -> Self {
        let unit = match (declared.kind, declared.scale) {
            (Kind::Duration, _) => Unit::Seconds,
            (Kind::Happened, _) => Unit::Share,
            (Kind::Count, _) => Unit::Times,
            (Kind::Value, Some(Scale::Log)) => Unit::LogNumber,
            (Kind::Value, _) => Unit::Number,
        };
        Self {
            name: declared.name.clone(),
            unit,
            start: Pattern::new(declared.from.as_ref()),
            event: Pattern::new(declared.to.as_ref().or(declared.on.as_ref())),
            absent: declared.absent.filter(|absent| absent.is_finite()).unwrap_or(0.0),
        }
    }

    /// The spread of a yes or no follows from its mean.
    pub(super) fn has_spread(&self) -> bool {
        self.unit != Unit::Share
    }
}

/// What a feature measures, and so the scale that it has in a row. The order is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    Seconds,
    Share,
    Times,
    Number,
    LogNumber,
}

/// Keeps a duration of zero from lying far below all others on the log scale.
const LEAST_SECONDS: f64 = 0.05;
/// The most that a training sample can hold.
const LARGEST: f64 = 65_504.0;

impl Unit {
    /// A measure on the scale of a row.
    pub fn scaled(self, measure: f64) -> f64 {
        let scaled = match self {
            Unit::Seconds => (measure.max(0.0) + LEAST_SECONDS).ln(),
            Unit::Times | Unit::LogNumber => measure.abs().ln_1p().copysign(measure),
            Unit::Share | Unit::Number => measure,
        };
        scaled.clamp(-LARGEST, LARGEST)
    }

    /// The inverse of [`scaled`](Self::scaled).
    pub fn measure(self, scaled: f64) -> f64 {
        match self {
            Unit::Seconds => (scaled.exp() - LEAST_SECONDS).max(0.0),
            Unit::Times | Unit::LogNumber => scaled.abs().exp_m1().copysign(scaled),
            Unit::Share | Unit::Number => scaled,
        }
    }
}

/// Matches events by action, and by target if it names one.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Pattern(Option<(String, Option<String>)>);

impl Pattern {
    fn new(name: Option<&String>) -> Self {
        let parts = name.map(|name| split_event(name));
        Self(parts.map(|(action, target)| (action.into(), target.map(String::from))))
    }

    pub(super) fn matches(&self, event: &AppEvent) -> bool {
        self.0.as_ref().is_some_and(|(action, target)| {
            *action == event.action && target.as_ref().is_none_or(|target| *target == event.target)
        })
    }
}
