//! What any model learns from held-out scores: their meaning as log-odds, and where to challenge.

use crate::{Threshold, probability};
use serde::{Deserialize, Serialize};

/// No single chunk is believed beyond this.
const MOST_LOG_ODDS: f32 = 15.0;

/// Turns a raw score into log-odds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Calibration {
    pub slope: f32,
    pub offset: f32,
}

impl Calibration {
    /// Always finite.
    pub fn log_odds(self, score: f32) -> f32 {
        let log_odds = self.slope * score + self.offset;
        if log_odds.is_nan() { 0.0 } else { log_odds.clamp(-MOST_LOG_ODDS, MOST_LOG_ODDS) }
    }
}

/// The low end of an owner's window readings, in log-odds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tail {
    /// [`Tail::SHARE`] of the window's dips go below it.
    pub edge: f32,
    /// How far below it they go on average.
    pub slope: f32,
}

impl Tail {
    pub const SHARE: f32 = 0.04;
}

/// One owner's threshold for any budget. An owner's low readings thin out exponentially, so the
/// threshold's log-odds are a straight line in the budget's logarithm.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Thresholds {
    /// The threshold's log-odds at one false challenge a day.
    pub at_one_a_day: f32,
    pub slope: f32,
    /// The smallest budget that the held-out data can speak for.
    pub least_budget: f32,
}

impl Thresholds {
    /// Never above one half: nobody is challenged who is more likely the owner than not.
    pub fn at(&self, false_challenges_per_day: f32) -> Threshold {
        let log_odds = self.at_one_a_day + self.slope * false_challenges_per_day.ln();
        Threshold {
            value: probability(log_odds.min(0.0)),
            holds_budget: false_challenges_per_day >= self.least_budget,
        }
    }
}
