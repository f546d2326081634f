//! Decides whether a group can be told apart, and sets its log-odds and thresholds.

use crate::{GroupSettings, sittings::Sitting, validation::auc};
use serde::{Deserialize, Serialize};
use stillme_engine::{Entry, Window, WindowPolicy};
use stillme_features::Source;
use stillme_models::population::{Calibration as Platt, Thresholds};
use stillme_models::{Threshold, probability};
use stillme_training::calibration::{Spread, platt, separation};

/// The stretch of work for which the chance of a false challenge is reckoned.
const ITEMS_OF_A_SITTING: f32 = 40.0;
/// The share of members' sittings that the tail of low scores is fitted on.
const TAIL: f32 = 0.2;
/// The weight of a user's own profile beside their group. Both read the same window, so their
/// log-odds are averaged and not added.
const OWN_WEIGHT: f32 = 1.0 / 3.0;

/// The held-out sittings, seen from one group.
pub(crate) struct HeldOut<'a> {
    label: usize,
    members: Vec<&'a Sitting<'a>>,
    others: Vec<&'a Sitting<'a>>,
}

impl<'a> HeldOut<'a> {
    pub fn new(sittings: &'a [Sitting<'a>], label: usize) -> Self {
        let (members, others) = sittings.iter().partition(|sitting| sitting.label == label);
        Self { label, members, others }
    }

    pub fn auc(&self) -> Option<f32> {
        let members = self.evidence(&self.members).into_iter().map(|evidence| (evidence, true));
        auc(members.chain(self.evidence(&self.others).into_iter().map(|other| (other, false))))
    }

    /// `None` if the group cannot be told apart. `share` is its share of all users.
    pub fn calibrate(
        &self,
        share: f32,
        settings: &GroupSettings,
        window: &WindowPolicy,
    ) -> Option<Calibration> {
        const CROWD: f32 = 1000.0;
        self.auc().filter(|auc| *auc >= settings.least_auc.max(self.lucky_auc()))?;
        let (members, others) = (self.evidence(&self.members), self.evidence(&self.others));
        let odds = Odds { for_the_group: platt(&members, &others), share };

        let drawn = |evidence: &[f32], share: f32| -> Vec<f32> {
            let count = (share * CROWD).ceil() as usize;
            (0..count)
                .map(|place| odds.of(evidence[place * evidence.len() / count], None))
                .collect()
        };
        let strangers = [drawn(&members, share), drawn(&others, 1.0 - share)].concat();

        let thresholds = |with_own: bool| {
            let lows = self.members.iter().map(|sitting| {
                let chunks = sitting.scores.iter().zip(&sitting.own).map(|(scores, own)| {
                    odds.of(scores.evidence(self.label), with_own.then_some(*own))
                });
                lowest_reading(chunks, window)
            });
            thresholds(lows.collect(), settings.items_per_day / ITEMS_OF_A_SITTING)
        };
        Some(Calibration {
            odds,
            separation: separation(&drawn(&members, 1.0), &strangers),
            alone: thresholds(false),
            with_own: thresholds(true),
        })
    }

    fn evidence(&self, sittings: &[&Sitting<'_>]) -> Vec<f32> {
        sittings.iter().flat_map(|s| s.scores).map(|scores| scores.evidence(self.label)).collect()
    }

    /// The AUC that chance exceeds once in a hundred times with this many people (Mann and Whitney).
    fn lucky_auc(&self) -> f32 {
        let [members, others] = [&self.members, &self.others].map(|all| all.len() as f32);
        0.5 + 2.33 * ((members + others + 1.0) / (12.0 * members * others)).sqrt()
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Calibration {
    pub odds: Odds,
    /// Against strangers of all groups, this one included.
    pub separation: f32,
    alone: Thresholds,
    with_own: Thresholds,
}

impl Calibration {
    pub fn threshold(&self, false_challenges_per_day: f32, with_own: bool) -> Threshold {
        let thresholds = if with_own { self.with_own } else { self.alone };
        let threshold = thresholds.at(false_challenges_per_day);
        // However steady the members were, the score must fall to half that of a perfect fit.
        Threshold { value: threshold.value.min(0.5 / (1.0 + self.odds.share)), ..threshold }
    }
}

/// Turns a classifier's evidence for the group into log-odds for the owner.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Odds {
    for_the_group: Platt,
    share: f32,
}

impl Odds {
    /// A stranger may be of the same group. So a perfect fit is weak evidence for the owner, and
    /// cannot cover for a pointer that does not fit, while a misfit is strong evidence against.
    pub fn of(self, evidence: f32, own_log_odds: Option<f32>) -> f32 {
        let against = (-self.for_the_group.log_odds(evidence)).exp();
        let by_group = -(self.share + (1.0 - self.share) * against).ln();
        own_log_odds.map_or(by_group, |own| OWN_WEIGHT * own + (1.0 - OWN_WEIGHT) * by_group)
    }
}

/// From the log-odds of each sitting's lowest reading. A group's false challenges come from a few
/// unusual people and not from unusual moments, so sittings are counted, not chunks.
fn thresholds(mut lows: Vec<f32>, sittings_a_day: f32) -> Thresholds {
    let count = lows.len() as f32;
    let in_tail = ((count * TAIL).ceil() as usize).min(lows.len() - 1);
    let (tail, edge, _) = lows.select_nth_unstable_by(in_tail, f32::total_cmp);
    // A few people may agree by chance.
    let slope = (*edge - Spread::of(tail).mean).hypot(1.0 / in_tail.max(1) as f32);
    Thresholds {
        at_one_a_day: *edge - slope * (TAIL * sittings_a_day).ln(),
        slope,
        // The budget at which two of these sittings would have been challenged.
        least_budget: 2.0 * sittings_a_day / count,
    }
}

/// The log-odds of the lowest score that the engine's window gives over these chunks.
fn lowest_reading(log_odds: impl ExactSizeIterator<Item = f32>, policy: &WindowPolicy) -> f32 {
    let policy = &WindowPolicy { least_chunks: policy.least_chunks.min(log_odds.len()), ..*policy };
    let mut window = Window::default();
    let scores = log_odds.map(probability).filter_map(|probability| {
        let entry = Entry { source: Source::Context, probability, threshold: 1.0, weight: 1.0 };
        window.push(entry, policy);
        window.reading(policy).map(|reading| reading.score / reading.threshold)
    });
    let lowest = scores.fold(0.999, f32::min);
    (lowest / (1.0 - lowest)).ln()
}
