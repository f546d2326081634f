//! The `[context]` table as it is written, and what can be wrong with it.

use serde::{Deserialize, Serialize};
use std::time::Duration;

pub(super) const MOST_FEATURES: usize = 32;
pub(super) const MOST_ITEMS: usize = 256;
const MOST_NAMES: usize = 256;
/// What an event can carry.
const MOST_NAME_BYTES: usize = 128;

/// An event is named as `action`, which matches any target, or as `action:target`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Declaration {
    /// Every action that the application sends.
    pub actions: Vec<String>,
    /// The targets that features may name.
    pub targets: Vec<String>,
    /// The event that completes an item.
    pub completed_by: String,
    /// The paper's `l`: items in a window.
    pub window: usize,
    /// The paper's `r`: items between one window and the next.
    pub shift: usize,
    /// Items that a session follows at once. One more pushes out the longest idle.
    pub most_open_items: usize,
    /// An item that is idle for this long starts again.
    #[serde(with = "humantime_serde")]
    pub abandon_after: Duration,
    pub features: Vec<FeatureDeclaration>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FeatureDeclaration {
    pub name: String,
    pub kind: Kind,
    /// The event that starts a duration.
    pub from: Option<String>,
    /// The event that ends a duration.
    pub to: Option<String>,
    /// The event that any other kind reads.
    pub on: Option<String>,
    /// For a value. Durations and counts are always on a log scale.
    pub scale: Option<Scale>,
    /// For a value or a duration in seconds: what stands in if no item of a window has one.
    pub absent: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Duration,
    Happened,
    Count,
    Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scale {
    Linear,
    Log,
}

impl Default for Declaration {
    fn default() -> Self {
        Self {
            actions: Vec::new(),
            targets: Vec::new(),
            completed_by: String::new(),
            window: 5,
            shift: 1,
            most_open_items: 32,
            abandon_after: Duration::from_secs(30 * 60),
            features: Vec::new(),
        }
    }
}

/// The action, and the target if there is one.
pub(super) fn split_event(name: &str) -> (&str, Option<&str>) {
    name.split_once(':').map_or((name, None), |(action, target)| (action, Some(target)))
}

type Problems = Vec<(String, String)>;

impl Declaration {
    pub(super) fn problems(&self) -> Problems {
        let mut problems = Problems::new();
        let limits = [
            ("window", self.window, 1, MOST_ITEMS, ""),
            ("shift", self.shift, 1, self.window.max(1), ""),
            ("most_open_items", self.most_open_items, 1, MOST_ITEMS, ""),
            ("actions", self.actions.len(), 1, MOST_NAMES, " names"),
            ("targets", self.targets.len(), 0, MOST_NAMES, " names"),
            ("features", self.features.len(), 1, MOST_FEATURES, " features"),
        ];
        for (key, value, least, most, unit) in limits {
            if !(least..=most).contains(&value) {
                problems
                    .push((key.into(), format!("must be {least} to {most}{unit}, not {value}")));
            }
        }
        if self.abandon_after.is_zero() {
            problems.push(("abandon_after".into(), "must be longer than zero".into()));
        }
        for (key, names) in [("actions", &self.actions), ("targets", &self.targets)] {
            for (index, name) in names.iter().enumerate().take(MOST_NAMES) {
                let colon = (key == "actions" && name.contains(':'))
                    .then(|| format!("{name:?} holds a colon, which sets off a target"));
                let fault = name_fault(name, names[..index].iter()).or(colon);
                problems.extend(fault.map(|fault| (format!("{key}[{index}]"), fault)));
            }
        }
        problems.extend(self.event_fault(&self.completed_by).map(|f| ("completed_by".into(), f)));
        for index in 0..self.features.len().min(MOST_FEATURES) {
            let faults = self.feature_faults(index).into_iter();
            problems.extend(faults.map(|(key, fault)| (format!("features[{index}].{key}"), fault)));
        }
        problems
    }

    fn feature_faults(&self, index: usize) -> Vec<(&'static str, String)> {
        let feature = &self.features[index];
        let earlier = self.features[..index].iter().map(|feature| &feature.name);
        let mut faults = vec![("name", name_fault(&feature.name, earlier))];

        let timed = feature.kind == Kind::Duration;
        let needs = if timed { "`from` and `to`" } else { "`on`" };
        for (key, event, wanted) in [
            ("from", &feature.from, timed),
            ("to", &feature.to, timed),
            ("on", &feature.on, !timed),
        ] {
            faults.push(match (event, wanted) {
                (Some(event), true) => (key, self.event_fault(event)),
                (Some(_), false) => {
                    (key, Some(format!("is not for this kind, which takes {needs}")))
                }
                // A key that is not there has no place in the file, so this points at the kind.
                (None, true) => ("kind", Some(format!("this kind needs `{key}`"))),
                (None, false) => (key, None),
            });
        }
        if timed && feature.from.as_ref() == Some(&self.completed_by) {
            faults.push(("from", Some("completes the item, so nothing can follow it".into())));
        }
        if feature.scale.is_some() && feature.kind != Kind::Value {
            faults.push(("scale", Some("is only for the kind \"value\"".into())));
        }
        let absent = feature.absent.and_then(|absent| match feature.kind {
            Kind::Happened | Kind::Count => Some("is only for a value or a duration"),
            _ if !absent.is_finite() => Some("must be finite"),
            Kind::Duration if absent < 0.0 => Some("must not be negative"),
            _ => None,
        });
        faults.push(("absent", absent.map(String::from)));
        faults.into_iter().filter_map(|(key, fault)| Some((key, fault?))).collect()
    }

    fn event_fault(&self, name: &str) -> Option<String> {
        let undeclared = |name: &str, key: &str, names: &[String]| {
            let declared = names.iter().any(|known| known == name);
            (!declared).then(|| format!("{name:?} is not in `{key}`, which is {names:?}"))
        };
        if name.is_empty() {
            return Some("must name an event, as \"action\" or \"action:target\"".into());
        }
        let (action, target) = split_event(name);
        undeclared(action, "actions", &self.actions)
            .or_else(|| undeclared(target?, "targets", &self.targets))
    }
}

fn name_fault<'a>(name: &str, mut earlier: impl Iterator<Item = &'a String>) -> Option<String> {
    if !(1..=MOST_NAME_BYTES).contains(&name.len()) {
        return Some(format!("must be 1 to {MOST_NAME_BYTES} bytes long"));
    }
    earlier.any(|other| other == name).then(|| format!("{name:?} is declared twice"))
}
