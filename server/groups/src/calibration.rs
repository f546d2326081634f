//! Decides whether a group can be told apart, and sets its log-odds and thresholds, from the scores
//! of people whom the classifier did not see.

use crate::{GroupSettings, classifier::Scores, validation::auc};
use serde::{Deserialize, Serialize};
use stillme_engine::{Entry, Window, WindowPolicy};
use stillme_features::Source;
use stillme_models::{Threshold, probability};

/// The stretch of work for which the chance of a false challenge is reckoned.
const ITEMS_OF_A_SITTING: f32 = 40.0;
/// The share of members' sittings that the tail is fitted on.
const TAIL: f32 = 0.2;
const STRONGEST: f32 = 8.0;

/// Consecutive held-out windows of one person.
pub(crate) struct Sitting<'a> {
    pub label: usize,
    pub scores: &'a [Scores],
}

/// The held-out evidence for one group, sitting by sitting.
pub(crate) struct HeldOut {
    members: Vec<Vec<f32>>,
    others: Vec<Vec<f32>>,
}

impl HeldOut {
    pub fn new(sittings: &[Sitting<'_>], label: usize) -> Self {
        let evidence = |member: bool| {
            let chosen = sittings.iter().filter(|sitting| (sitting.label == label) == member);
            chosen
                .map(|sitting| sitting.scores.iter().map(|s| s.evidence(label)).collect())
                .collect()
        };
        Self { members: evidence(true), others: evidence(false) }
    }

    pub fn auc(&self) -> Option<f32> {
        let members = self.members.iter().flatten().map(|evidence| (*evidence, true));
        auc(members.chain(self.others.iter().flatten().map(|evidence| (*evidence, false))))
    }

    /// `None` if the group cannot be told apart. `share` is its share of all users.
    pub fn calibrate(
        &self,
        share: f32,
        settings: &GroupSettings,
        window: &WindowPolicy,
    ) -> Option<Calibration> {
        self.auc().filter(|auc| *auc >= settings.least_auc.max(self.lucky_auc()))?;
        let (members, others) = (self.members.concat(), self.others.concat());
        let odds = Odds::fit(&members, &others, share);
        let log_odds = |evidence: &[f32]| evidence.iter().map(|e| odds.of(*e)).collect::<Vec<_>>();
        let lows = self.members.iter().map(|sitting| lowest_score(&log_odds(sitting), window));
        let owners = Moments::of(&log_odds(&members));
        let strangers = owners.mixed(share, Moments::of(&log_odds(&others)));
        Some(Calibration {
            odds,
            separation: (owners.mean - strangers.mean).max(1e-3) / owners.pooled(strangers).sqrt(),
            tail: Tail::fit(lows.map(logit).collect()),
            sittings_per_day: settings.items_per_day / ITEMS_OF_A_SITTING,
        })
    }

    /// The AUC that chance exceeds once in a hundred times with this many people, who give two
    /// sittings each (Mann and Whitney).
    fn lucky_auc(&self) -> f32 {
        let [members, others] = [&self.members, &self.others].map(|all| all.len() as f32 / 2.0);
        0.5 + 2.33 * ((members + others + 1.0) / (12.0 * members * others)).sqrt()
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Calibration {
    pub odds: Odds,
    pub separation: f32,
    tail: Tail,
    sittings_per_day: f32,
}

impl Calibration {
    pub fn threshold(&self, false_challenges_per_day: f32) -> Threshold {
        let share = 1.0 - (-false_challenges_per_day / self.sittings_per_day).exp();
        // However steady the members were, it takes a window that mostly misfits to challenge.
        let highest = probability(self.odds.of(f32::INFINITY)) / 2.0;
        Threshold {
            value: probability(self.tail.quantile(share)).min(highest),
            holds_budget: share * self.tail.sittings >= 2.0,
        }
    }
}

/// Turns a classifier's evidence for the group into log-odds for the owner.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Odds {
    slope: f32,
    even_at: f32,
    share: f32,
}

impl Odds {
    fn fit(members: &[f32], others: &[f32], share: f32) -> Self {
        let (members, others) = (Moments::of(members), Moments::of(others));
        let slope = (members.mean - others.mean).max(1e-3) / members.pooled(others);
        Self { slope, even_at: members.mean.midpoint(others.mean), share }
    }

    /// A stranger may be of the same group. So a perfect fit is weak evidence for the owner, and
    /// cannot cover for a pointer that does not fit, while a misfit is strong evidence against.
    pub fn of(self, evidence: f32) -> f32 {
        let for_the_group = (self.slope * (evidence - self.even_at)).clamp(-STRONGEST, STRONGEST);
        -(self.share + (1.0 - self.share) * (-for_the_group).exp()).ln()
    }
}

/// An exponential tail, which reaches shares too small to count among the sittings.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Tail {
    start: f32,
    scale: f32,
    sittings: f32,
}

impl Tail {
    /// `lows` is not empty.
    fn fit(mut lows: Vec<f32>) -> Self {
        lows.sort_by(f32::total_cmp);
        let count = ((lows.len() as f32 * TAIL).ceil() as usize).min(lows.len() - 1);
        let start = lows[count];
        let shortfall: f32 = lows[..count].iter().map(|low| start - low).sum();
        Self { start, scale: shortfall / count.max(1) as f32, sittings: lows.len() as f32 }
    }

    fn quantile(self, share: f32) -> f32 {
        self.start + self.scale * (share.max(f32::MIN_POSITIVE) / TAIL).ln()
    }
}

#[derive(Clone, Copy)]
struct Moments {
    mean: f32,
    variance: f32,
}

impl Moments {
    fn of(values: &[f32]) -> Self {
        let values = ndarray::aview1(values);
        Self { mean: values.mean().unwrap_or(0.0), variance: values.var(0.0) }
    }

    /// Of a crowd in which `share` are like these and the rest like `others`.
    fn mixed(self, share: f32, others: Self) -> Self {
        let blend = |own: f32, other: f32| share * own + (1.0 - share) * other;
        let between = share * (1.0 - share) * (self.mean - others.mean).powi(2);
        Self {
            mean: blend(self.mean, others.mean),
            variance: blend(self.variance, others.variance) + between,
        }
    }

    fn pooled(self, other: Self) -> f32 {
        self.variance.midpoint(other.variance).max(0.01)
    }
}

/// The lowest score that the engine's window gives over these chunks.
fn lowest_score(log_odds: &[f32], policy: &WindowPolicy) -> f32 {
    let policy = &WindowPolicy { least_chunks: policy.least_chunks.min(log_odds.len()), ..*policy };
    let mut window = Window::default();
    let scores = log_odds.iter().filter_map(|log_odds| {
        let probability = probability(*log_odds);
        let entry = Entry { source: Source::Context, probability, threshold: 0.0, weight: 1.0 };
        window.push(entry, policy);
        Some(window.reading(policy)?.score)
    });
    scores.fold(1.0, f32::min)
}

pub(crate) fn logit(probability: f32) -> f32 {
    let probability = probability.clamp(1e-6, 1.0 - 1e-6);
    (probability / (1.0 - probability)).ln()
}
