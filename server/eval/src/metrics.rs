//! Error rates of verification trials, and their intervals.

use rand::{Rng, SeedableRng};
use serde::Serialize;
use statrs::distribution::{ChiSquared, ContinuousCDF};

/// One attempt to pass as an enrolled user.
#[derive(Clone, Copy, Debug)]
pub struct Trial {
    /// The index of the user whose profile was tried.
    pub user: usize,
    pub genuine: bool,
    /// Higher is more like the owner. `None` where nothing could be scored: such a trial is let
    /// through, so an unscored impostor is a miss.
    pub score: Option<f64>,
}

impl Trial {
    /// A trial's score is the mean log-odds of its chunks.
    pub fn of_chunks(user: usize, genuine: bool, log_odds: &[f32]) -> Self {
        let sum: f64 = log_odds.iter().copied().map(f64::from).sum();
        Self { user, genuine, score: (!log_odds.is_empty()).then(|| sum / log_odds.len() as f64) }
    }
}

/// Points of (impostors accepted, owners accepted), from (0, 0) to (1, 1), with one threshold for
/// all users. Empty unless there are trials of both kinds.
pub fn roc(trials: &[Trial]) -> Vec<(f64, f64)> {
    let mut ranked: Vec<(f64, bool)> =
        trials.iter().map(|trial| (trial.score.unwrap_or(f64::INFINITY), trial.genuine)).collect();
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    let count = |trials: &[(f64, bool)], kind| trials.iter().filter(|t| t.1 == kind).count() as f64;
    let (impostors, owners) = (count(&ranked, false), count(&ranked, true));
    if impostors == 0.0 || owners == 0.0 {
        return Vec::new();
    }
    let steps = ranked.chunk_by(|a, b| a.0 == b.0).scan((0.0, 0.0), |accepted, tied| {
        *accepted = (accepted.0 + count(tied, false), accepted.1 + count(tied, true));
        Some((accepted.0 / impostors, accepted.1 / owners))
    });
    std::iter::once((0.0, 0.0)).chain(steps).collect()
}

/// The area under the ROC curve; NaN without trials of both kinds.
pub fn auc(trials: &[Trial]) -> f64 {
    let trapezoid = |pair: &[(f64, f64)]| (pair[1].0 - pair[0].0) * (pair[1].1 + pair[0].1) / 2.0;
    roc(trials).windows(2).map(trapezoid).reduce(|a, b| a + b).unwrap_or(f64::NAN)
}

/// The equal error rate, interpolated along the ROC curve; NaN without trials of both kinds.
pub fn eer(trials: &[Trial]) -> f64 {
    let excess = |(accepted, recognised): (f64, f64)| accepted - (1.0 - recognised);
    let curve = roc(trials);
    curve.windows(2).find(|pair| excess(pair[1]) >= 0.0).map_or(f64::NAN, |pair| {
        let (before, after) = (excess(pair[0]), excess(pair[1]));
        pair[0].0 + (pair[1].0 - pair[0].0) * before / (before - after)
    })
}

/// A figure with its 95% interval.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Estimate {
    pub value: f64,
    pub low: f64,
    pub high: f64,
}

/// A statistic of `items`, with its interval from resampling users. Users are the unit because
/// one user's trials are not independent.
pub fn resample_users<T: Clone>(
    items: &[T],
    user: impl Fn(&T) -> usize,
    statistic: impl Fn(&[T]) -> f64,
) -> Estimate {
    const ROUNDS: usize = 400;
    let mut sorted = items.to_vec();
    sorted.sort_by_key(&user);
    let users: Vec<&[T]> = sorted.chunk_by(|a, b| user(a) == user(b)).collect();
    let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(0);
    let mut values: Vec<f64> = (0..ROUNDS)
        .map(|_| {
            let drawn: Vec<&[T]> =
                users.iter().map(|_| users[rng.random_range(0..users.len())]).collect();
            statistic(&drawn.concat())
        })
        .filter(|value| !value.is_nan())
        .collect();
    values.sort_by(f64::total_cmp);
    let quantile =
        |share: f64| values.get((share * values.len() as f64) as usize).map_or(f64::NAN, |v| *v);
    Estimate { value: statistic(items), low: quantile(0.025), high: quantile(0.975) }
}

/// The rate of `count` occurrences in `exposure` units, with its exact Poisson interval.
pub fn rate(count: usize, exposure: f64) -> Estimate {
    let bound = |count: usize, share| {
        ChiSquared::new(2.0 * count as f64).map_or(0.0, |law| law.inverse_cdf(share) / 2.0)
            / exposure
    };
    Estimate {
        value: count as f64 / exposure,
        low: bound(count, 0.025),
        high: bound(count + 1, 0.975),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn trials(owners: &[f64], impostors: &[f64]) -> Vec<Trial> {
        let trial = |genuine| move |score: &f64| Trial { user: 0, genuine, score: Some(*score) };
        owners.iter().map(trial(true)).chain(impostors.iter().map(trial(false))).collect()
    }

    #[test]
    fn rates_match_a_count_of_pairs() {
        let mixed = trials(&[4.0, 3.0, 2.5, 1.0], &[2.0, 0.5, 0.2, 0.1]);
        assert_eq!((auc(&mixed), eer(&mixed)), (15.0 / 16.0, 0.25));
        let tied = trials(&[1.0, 1.0], &[1.0]);
        assert_eq!((auc(&tied), eer(&tied)), (0.5, 0.5));
    }

    #[test]
    fn an_unscored_impostor_is_a_miss() {
        let mut all = trials(&[1.0], &[0.0]);
        all.push(Trial::of_chunks(0, false, &[]));
        assert_eq!(auc(&all), 0.5);
    }

    #[test]
    fn poisson_interval_matches_the_tables() {
        let (none, three) = (rate(0, 1.0), rate(3, 1.0));
        assert!(none.low == 0.0 && (none.high - 3.689).abs() < 0.01);
        assert!((three.low - 0.619).abs() < 0.01 && (three.high - 8.767).abs() < 0.01);
    }
}
