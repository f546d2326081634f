//! The seven metrics of Table 4. The owner is the positive class.

use crate::metrics::{Trial, auc};
use serde::{Serialize, Serializer};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rates([f64; 7]);

impl Rates {
    pub const NAMES: [&str; 7] = ["f1", "precision", "accuracy", "recall", "auc", "fpr", "fnr"];

    /// A trial is accepted if it is more likely the owner's than not.
    pub fn of(trials: &[Trial]) -> Self {
        let count = |genuine, accepted| {
            let is_accepted = |trial: &Trial| trial.score.is_none_or(|score| score > 0.0);
            trials.iter().filter(|t| (t.genuine, is_accepted(t)) == (genuine, accepted)).count()
        };
        let [tp, fn_, fp, tn] = [(true, true), (true, false), (false, true), (false, false)]
            .map(|(genuine, accepted)| count(genuine, accepted));
        let share = |part: usize, rest: usize| part as f64 / (part + rest).max(1) as f64;
        Self([
            share(2 * tp, fp + fn_),
            share(tp, fp),
            share(tp + tn, fp + fn_),
            share(tp, fn_),
            auc(trials),
            share(fp, tn),
            share(fn_, tp),
        ])
    }

    pub fn mean(all: &[Rates]) -> Self {
        let sum = |metric: usize| all.iter().map(|rates| rates.0[metric]).sum::<f64>();
        Self(std::array::from_fn(|metric| sum(metric) / all.len() as f64))
    }

    pub fn f1(self) -> f64 {
        self.0[0]
    }

    pub fn recall(self) -> f64 {
        self.0[3]
    }

    pub fn auc(self) -> f64 {
        self.0[4]
    }

    pub fn fpr(self) -> f64 {
        self.0[5]
    }

    /// A table's row: `label`, then the metrics.
    pub fn cells(self, label: &str) -> impl Iterator<Item = String> {
        std::iter::once(label.to_owned()).chain(self.0.map(|value| format!("{value:.3}")))
    }
}

impl Serialize for Rates {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(Self::NAMES.into_iter().zip(self.0))
    }
}

/// A trial for each chunk.
pub fn chunk_trials(user: usize, genuine: bool, log_odds: &[f32]) -> impl Iterator<Item = Trial> {
    log_odds.chunks(1).map(move |chunk| Trial::of_chunks(user, genuine, chunk))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn metrics_match_a_confusion_matrix() {
        let owners = chunk_trials(0, true, &[3.0, 2.0, 1.0, -1.0]);
        let impostors = chunk_trials(0, false, &[2.5, 0.5, -2.0, -3.0, -4.0]);
        let rates = Rates::of(&owners.chain(impostors).collect::<Vec<_>>());
        let expected = [6.0 / 9.0, 0.6, 6.0 / 9.0, 0.75, 16.0 / 20.0, 0.4, 0.25];
        assert!(rates.0.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-9), "{rates:?}");
    }
}
