//! Fits the outlier limits and the scales.
//!
//! They are fitted on the owner's and the others' training rows together, and every chunk gets the
//! same treatment. Cleaning a chunk by the limits of its true author would leak the answer.

use super::ModelSettings;
use super::rows::Row;
use std::array::from_fn;
use stillme_features::kinematic::FEATURES;
use stillme_models::paper::{Cleaner, Features, Scale};

/// Enough to place a limit that one event in a thousand passes.
const MOST_EVENTS: usize = 50_000;

/// The log scale turns linear below this quantile of a feature's sizes, zeros aside.
const KNEE: f64 = 0.1;

/// A feature that varies less than this counts as constant.
const LEAST_SPREAD: f32 = 1e-6;

/// A bounded number of events, spread evenly over `rows`.
pub fn some_events<'a>(rows: impl Iterator<Item = &'a Row> + Clone) -> Vec<Features> {
    let events = rows.flat_map(|row| row.as_chunks().0);
    // A stride that shared a factor with the length of a chunk would never see some of its places.
    let least = events.clone().count().div_ceil(MOST_EVENTS);
    let stride = (least..).find(|stride| stride % 2 != 0 && stride % 5 != 0).unwrap_or(1);
    events.step_by(stride).copied().collect()
}

pub fn fit_cleaner(events: &[Features], settings: &ModelSettings) -> Cleaner {
    let (mut low, mut high, mut steepness) = ([0.0; FEATURES], [0.0; FEATURES], [1.0; FEATURES]);
    for feature in 0..FEATURES {
        let mut values: Vec<f32> = events.iter().map(|event| event[feature]).collect();
        low[feature] = quantile(&mut values, settings.outlier_share).unwrap_or(0.0);
        high[feature] = quantile(&mut values, 1.0 - settings.outlier_share).unwrap_or(0.0);
        values.retain(|value| *value != 0.0);
        values.iter_mut().for_each(|value| *value = value.abs());
        steepness[feature] = quantile(&mut values, KNEE).map_or(1.0, f32::recip);
    }
    Cleaner { low, high, steepness: settings.log_scale.then_some(steepness) }
}

/// Maps each feature of `points` onto 0 to 1.
pub fn min_max<'a>(points: impl Iterator<Item = &'a Features> + Clone) -> Scale {
    let extreme = |feature: usize, pick: fn(f32, f32) -> f32| {
        points.clone().map(|point| point[feature]).reduce(pick).unwrap_or(0.0)
    };
    let offset: Features = from_fn(|feature| extreme(feature, f32::min));
    Scale { offset, gain: from_fn(|feature| gain(extreme(feature, f32::max) - offset[feature])) }
}

/// Gives each feature of `points` a mean of 0 and a standard deviation of 1.
pub fn standard<'a>(points: impl Iterator<Item = &'a Features> + Clone) -> Scale {
    let count = points.clone().count().max(1) as f64;
    let mean = |term: &dyn Fn(&Features) -> f32| {
        (points.clone().map(term).map(f64::from).sum::<f64>() / count) as f32
    };
    let offset: Features = from_fn(|feature| mean(&|point| point[feature]));
    let variance = |feature: usize| mean(&|point| (point[feature] - offset[feature]).powi(2));
    Scale { offset, gain: from_fn(|feature| gain(variance(feature).sqrt())) }
}

fn gain(spread: f32) -> f32 {
    if spread > LEAST_SPREAD { spread.recip() } else { 0.0 }
}

fn quantile(values: &mut [f32], share: f64) -> Option<f32> {
    let rank = (values.len().checked_sub(1)? as f64 * share).round() as usize;
    Some(*values.select_nth_unstable_by(rank, f32::total_cmp).1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_leave_the_asked_share_outside() {
        let events: Vec<Features> = (0..=100).map(|value| [value as f32; FEATURES]).collect();
        let settings = ModelSettings { outlier_share: 0.05, ..ModelSettings::default() };
        let cleaner = fit_cleaner(&events, &settings);
        assert_eq!((cleaner.low[3], cleaner.high[3]), (5.0, 95.0));
    }

    #[test]
    fn scales_fit_their_points_and_ignore_a_constant_feature() {
        let points = [2.0, 6.0].map(|value| from_fn(|at| if at == 0 { 7.0 } else { value }));
        assert_eq!(min_max(points.iter()).apply([5.0; FEATURES])[..2], [0.0, 0.75]);
        assert_eq!(standard(points.iter()).apply([5.0; FEATURES])[..2], [0.0, 0.5]);
    }
}
