//! The sliding window of Garabato et al. (2022), section 5.

use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use stillme_features::Source;

/// The `[policy.window]` table of the configuration.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WindowPolicy {
    /// Chunks in a full window.
    pub size: usize,
    pub mean: Mean,
    /// The paper's `m`: the `i`-th oldest chunk weighs `i / m`, rounded up.
    pub mitigating_factor: usize,
    /// Chunks needed for a score.
    pub least_chunks: usize,
}

impl Default for WindowPolicy {
    fn default() -> Self {
        Self { size: 10, mean: Mean::Weighted, mitigating_factor: 1, least_chunks: 3 }
    }
}

impl WindowPolicy {
    /// Each fault, as a key and what is wrong with it.
    pub fn problems(&self) -> Vec<(String, String)> {
        let ranges = [
            ("size", self.size, 256),
            ("mitigating_factor", self.mitigating_factor, 256),
            ("least_chunks", self.least_chunks, self.size.max(1)),
        ];
        ranges
            .into_iter()
            .filter(|(_, value, most)| !(1..=*most).contains(value))
            .map(|(key, value, most)| (key.into(), format!("must be 1 to {most}, not {value}")))
            .collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mean {
    Weighted,
    Arithmetic,
}

/// A scored chunk.
///
/// It keeps the threshold of the model that scored it, so that chunks of several sources, or of a
/// model and its successor, can share one window.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Entry {
    pub source: Source,
    pub probability: f32,
    pub threshold: f32,
    /// Positive: how well the source tells people apart.
    pub weight: f32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reading {
    pub score: f32,
    pub threshold: f32,
}

impl Reading {
    pub fn is_low(self) -> bool {
        self.score < self.threshold
    }
}

/// A ring of the latest chunks of all sources. A source that falls silent is pushed out by the
/// others, so its old scores cannot cover for them.
#[derive(Clone, Debug, Default)]
pub struct Window {
    entries: VecDeque<Entry>,
}

impl Window {
    pub fn push(&mut self, entry: Entry, policy: &WindowPolicy) {
        while self.entries.len() >= policy.size.max(1) {
            self.entries.pop_front();
        }
        self.entries.push_back(entry);
    }

    pub fn clear(&mut self) {
        self.entries.clear();
    }

    /// The mean over all sources, once there are enough chunks.
    pub fn reading(&self, policy: &WindowPolicy) -> Option<Reading> {
        self.mean(policy, |_| true).filter(|_| self.entries.len() >= policy.least_chunks)
    }

    /// The mean over one source's chunks.
    pub fn reading_of(&self, source: Source, policy: &WindowPolicy) -> Option<Reading> {
        self.mean(policy, |entry| entry.source == source)
    }

    fn mean(&self, policy: &WindowPolicy, counts: impl Fn(&Entry) -> bool) -> Option<Reading> {
        let (mut score, mut threshold, mut total) = (0.0, 0.0, 0.0);
        for (place, entry) in (1usize..).zip(&self.entries).filter(|(_, entry)| counts(entry)) {
            let recency = match policy.mean {
                Mean::Weighted => place.div_ceil(policy.mitigating_factor.max(1)) as f32,
                Mean::Arithmetic => 1.0,
            };
            let weight = recency * entry.weight;
            score += weight * entry.probability;
            threshold += weight * entry.threshold;
            total += weight;
        }
        (total > 0.0).then(|| Reading { score: score / total, threshold: threshold / total })
    }
}
