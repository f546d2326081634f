//! Turns raw scores into log-odds, and a budget of false challenges into a threshold.
//!
//! Every score given here must be held out: from a model that was not fitted on its row.

use rand::{Rng, SeedableRng};
use rand_distr::StandardNormal;
use stillme_engine::{Entry, Window, WindowPolicy};
use stillme_features::Source;
use stillme_models::population::{Calibration, Tail, Thresholds};
use stillme_models::probability;

/// Platt's method at even prior odds: a logistic regression whose targets stop short of 0 and 1,
/// so that few or perfectly separated scores give a modest slope. The slope is always positive.
pub fn platt(owners: &[f32], strangers: &[f32]) -> Calibration {
    const LEAST_SLOPE: f64 = 0.1;
    const RIDGE: f64 = 1e-3;
    if owners.is_empty() || strangers.is_empty() {
        return Calibration { slope: 1.0, offset: 0.0 };
    }
    let (own, other) = (Spread::of(owners), Spread::of(strangers));
    let middle = f64::from(own.mean + other.mean) / 2.0;
    let unit = own.deviation.hypot(other.deviation).hypot(own.mean - other.mean);
    let unit = f64::from(unit / 2.0).max(1e-6);

    let (mut slope, mut offset) = (LEAST_SLOPE, 0.0);
    for _ in 0..30 {
        let mut gradient = [RIDGE * slope, 0.0];
        let mut curvature = [RIDGE, 0.0, RIDGE];
        for (scores, sign) in [(owners, 1.0), (strangers, -1.0)] {
            let count = scores.len() as f64;
            let target = 0.5 + sign * (0.5 - 1.0 / (count + 2.0));
            for score in scores {
                let x = (f64::from(*score) - middle) / unit;
                let p = 1.0 / (1.0 + (-slope * x - offset).exp());
                let (error, bend) = ((p - target) / count, p * (1.0 - p) / count);
                gradient = [gradient[0] + error * x, gradient[1] + error];
                let [xx, x1, ones] = curvature;
                curvature = [xx + bend * x * x, x1 + bend * x, ones + bend];
            }
        }
        let [xx, x1, ones] = curvature;
        let determinant = xx * ones - x1 * x1;
        let steps = [ones * gradient[0] - x1 * gradient[1], xx * gradient[1] - x1 * gradient[0]]
            .map(|step| (step / determinant).clamp(-1.0, 1.0));
        (slope, offset) = ((slope - steps[0]).max(LEAST_SLOPE), offset - steps[1]);
        if steps.iter().all(|step| step.abs() < 1e-4) {
            break;
        }
    }
    Calibration { slope: (slope / unit) as f32, offset: (offset - slope * middle / unit) as f32 }
}

/// d′: the distance between the two means, in standard deviations. From 0.1 to 10.
pub fn separation(owners: &[f32], strangers: &[f32]) -> f32 {
    let (own, other) = (Spread::of(owners), Spread::of(strangers));
    let deviation = own.deviation.hypot(other.deviation) / std::f32::consts::SQRT_2;
    ((own.mean - other.mean) / deviation.max(1e-6)).clamp(0.1, 10.0)
}

/// One owner's held-out chunks.
#[derive(Clone, Copy, Debug)]
pub struct HeldOut<'a> {
    /// In the order in which they were made.
    pub log_odds: &'a [f32],
    /// How many sessions they are from.
    pub sessions: usize,
    /// Chunks in an active hour. See [`usual_chunks_per_hour`].
    pub chunks_per_hour: f32,
}

/// For rows that do not say how long they took.
pub fn usual_chunks_per_hour(source: Source) -> f32 {
    match source {
        Source::Pointer => 500.0,
        Source::Typing | Source::Context => 240.0,
    }
}

/// The thresholds at which this owner's `window` keeps to any budget.
///
/// Held-out data is far shorter than the days between challenges, so it is replayed as many
/// sessions, each shifted as a new day might shift it, and the tail of the readings is extended.
pub fn thresholds(owner: HeldOut<'_>, window: &WindowPolicy) -> Thresholds {
    owner.thresholds(owner.tail(0, window), window)
}

impl HeldOut<'_> {
    /// Each chunk shares events with the next `overlap` chunks.
    pub(crate) fn tail(self, overlap: usize, window: &WindowPolicy) -> Tail {
        let mut dips = replayed_dips(self, overlap, window);
        let in_tail = (dips.len() as f32 * Tail::SHARE) as usize;
        let (tail, edge, _) = dips.select_nth_unstable_by(in_tail, f32::total_cmp);
        Tail { edge: *edge, slope: *edge - Spread::of(tail).mean }
    }

    pub(crate) fn thresholds(
        self,
        Tail { edge, slope }: Tail,
        window: &WindowPolicy,
    ) -> Thresholds {
        /// How many times longer than the held-out data a promise may run.
        const REACH: f32 = 8.0;
        const HOURS_A_DAY: f32 = 8.0;
        let chunks_a_day = HOURS_A_DAY * self.chunks_per_hour.max(1.0);
        let in_tail_a_day = Tail::SHARE * chunks_a_day / window.size.max(1) as f32;
        let days = self.log_odds.len() as f32 / chunks_a_day;
        Thresholds {
            at_one_a_day: edge - slope * in_tail_a_day.ln(),
            slope,
            least_budget: if self.sessions > 1 { 1.0 / (REACH * days) } else { f32::INFINITY },
        }
    }
}

/// For each window's length of replayed chunks, the log-odds of the lowest threshold that would
/// have challenged. Nearer readings than that would have been one challenge.
fn replayed_dips(owner: HeldOut<'_>, overlap: usize, policy: &WindowPolicy) -> Vec<f32> {
    const SESSIONS: usize = 400;
    const WINDOWS_A_SESSION: usize = 4;
    /// These are in standard deviations of the owner's chunks.
    const CHUNK_JITTER: f32 = 0.2;
    const UNSEEN_SESSION_SHIFT: f32 = 0.4;

    let scores = if owner.log_odds.is_empty() { &[0.0] } else { owner.log_odds };
    let (count, sessions) =
        (scores.len().div_ceil(overlap + 1) as f32, owner.sessions.max(1) as f32);
    // A handful of chunks may agree by chance.
    let deviation = Spread::of(scores).deviation.hypot(2.0 / count.sqrt());
    let shift = (UNSEEN_SESSION_SHIFT / sessions).hypot(1.0 / count.sqrt());

    let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(0);
    let mut window = Window::default();
    let mut dips = Vec::with_capacity(SESSIONS * WINDOWS_A_SESSION);
    for session in 0..SESSIONS {
        window.clear();
        let shift = shift * rng.sample::<f32, _>(StandardNormal);
        let mut replayed = scores.iter().cycle().skip(session * scores.len() / SESSIONS);
        for _ in 0..WINDOWS_A_SESSION {
            let mut lowest = 0.999f32;
            for score in replayed.by_ref().take(policy.size.max(1)) {
                let noise = shift + CHUNK_JITTER * rng.sample::<f32, _>(StandardNormal);
                let probability = probability(score + deviation * noise);
                let source = Source::Pointer;
                window.push(Entry { source, probability, threshold: 1.0, weight: 1.0 }, policy);
                if let Some(reading) = window.reading(policy) {
                    lowest = lowest.min(reading.score / reading.threshold);
                }
            }
            dips.push((lowest.max(1e-9) / (1.0 - lowest)).ln());
        }
    }
    dips
}

/// A mean and a standard deviation; zeros for no values.
#[derive(Clone, Copy, Debug)]
pub struct Spread {
    pub mean: f32,
    pub deviation: f32,
}

impl Spread {
    pub fn of(values: &[f32]) -> Self {
        let count = values.len().max(1) as f64;
        let mean = values.iter().copied().map(f64::from).sum::<f64>() / count;
        let squares: f64 = values.iter().map(|value| (f64::from(*value) - mean).powi(2)).sum();
        Self { mean: mean as f32, deviation: (squares / count).sqrt() as f32 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn normal(count: usize, mean: f32, deviation: f32, seed: u64) -> Vec<f32> {
        let rng = rand_chacha::ChaCha8Rng::seed_from_u64(seed);
        rng.sample_iter(StandardNormal).take(count).map(|z: f32| mean + deviation * z).collect()
    }

    fn held_out(log_odds: &[f32], sessions: usize) -> HeldOut<'_> {
        HeldOut { log_odds, sessions, chunks_per_hour: 250.0 }
    }

    #[test]
    fn two_normal_laws_give_their_true_log_odds_whatever_their_counts() {
        let (owners, strangers) = (normal(4000, 130.0, 10.0, 1), normal(20_000, 110.0, 10.0, 2));
        let calibration = platt(&owners, &strangers);
        assert!((calibration.slope - 0.2).abs() < 0.01, "{calibration:?}");
        assert!(calibration.log_odds(120.0).abs() < 0.1, "{calibration:?}");
        assert!((separation(&owners, &strangers) - 2.0).abs() < 0.05);
    }

    #[test]
    fn few_equal_or_reversed_scores_give_modest_rising_log_odds() {
        let (high, low) = ([1.0, 1.1, 0.9], [-1.0, -1.1, -0.9]);
        for (owners, strangers) in [(high, low), (low, high), ([1.0; 3], [1.0; 3])] {
            let calibration = platt(&owners, &strangers);
            assert!(calibration.slope > 0.0, "{calibration:?}");
            assert!(calibration.log_odds(1.0).abs() < 2.0, "{calibration:?}");
        }
    }

    #[test]
    fn a_threshold_keeps_its_budget_on_new_chunks_without_wasting_it() {
        let policy = &WindowPolicy::default();
        let fitted = thresholds(held_out(&normal(1000, 1.0, 2.0, 1), 8), policy);
        let days = 100;
        let challenges_a_day = |budget| {
            let (mut window, mut challenges) = (Window::default(), 0);
            for log_odds in normal(days * 2000, 1.0, 2.0, 2) {
                let (probability, threshold) = (probability(log_odds), fitted.at(budget).value);
                let source = Source::Pointer;
                window.push(Entry { source, probability, threshold, weight: 1.0 }, policy);
                if window.reading(policy).is_some_and(|reading| reading.is_low()) {
                    challenges += 1;
                    window.clear();
                }
            }
            challenges as f32 / days as f32
        };
        let rates = [1.0, 10.0].map(challenges_a_day);
        assert!(rates[0] <= 1.0 && (1.0..=10.0).contains(&rates[1]), "{rates:?}");
    }

    #[test]
    fn little_data_promises_nothing_and_is_cautious() {
        let scores = normal(1000, 1.0, 2.0, 1);
        let at = |owner| thresholds(owner, &WindowPolicy::default()).at(1.0);
        let plenty = at(held_out(&scores, 8));
        assert!(plenty.holds_budget);
        for little in [held_out(&scores, 1), held_out(&scores[..4], 2), held_out(&[], 0)] {
            let little = at(little);
            assert!(!little.holds_budget && (0.0..plenty.value).contains(&little.value));
        }
    }
}
