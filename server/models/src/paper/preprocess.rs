//! Section 3.2: outlier removal, chunk means and scaling, with limits from the training rows.

use serde::{Deserialize, Serialize};
use stillme_features::kinematic::FEATURES;
use stillme_kernels::vectorised;

/// A number for each feature.
pub type Features = [f32; FEATURES];

/// Tames the heavy tails of each event's features.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cleaner {
    /// An event with any feature outside `low` to `high` is an outlier.
    pub low: Features,
    pub high: Features,
    /// If present, a value `x` becomes the signed logarithm of `1 + steepness |x|`.
    pub steepness: Option<Features>,
}

impl Cleaner {
    /// The means over the row's events that are not outliers. If all are, the means over all of
    /// them, each clamped: being unlike everybody must not be a way to go unscored.
    pub fn means(&self, row: &[f32]) -> Features {
        let events = row.as_chunks::<FEATURES>().0;
        vectorised(
            #[inline(always)]
            || {
                let (mut sums, mut count) = ([0.0; FEATURES], 0);
                let keep_all = events.iter().all(|event| self.is_outlier(event));
                for event in events {
                    if keep_all || !self.is_outlier(event) {
                        let clean = self.clean(event);
                        (0..FEATURES).for_each(|at| sums[at] += clean[at]);
                        count += 1;
                    }
                }
                sums.map(|sum| sum / count.max(1) as f32)
            },
        )
    }

    /// The event, clamped to the limits and compressed. A sequence keeps its outliers in this
    /// form, since dropping them would join events that did not follow each other.
    #[inline(always)]
    pub fn clean(&self, event: &Features) -> Features {
        let mut clean = *event;
        for (at, value) in clean.iter_mut().enumerate() {
            *value = value.max(self.low[at]).min(self.high[at]);
        }
        if let Some(steepness) = &self.steepness {
            for (value, steepness) in clean.iter_mut().zip(steepness) {
                *value = rough_log2(1.0 + value.abs() * steepness).copysign(*value);
            }
        }
        clean
    }

    #[inline(always)]
    fn is_outlier(&self, event: &Features) -> bool {
        let outside = |at: usize| (event[at] < self.low[at]) | (event[at] > self.high[at]);
        (0..FEATURES).fold(false, |any, at| any | outside(at))
    }
}

/// Exact at powers of two and linear between them. It is a float's bits read as a number, so it
/// vectorises, and is the same on every CPU.
#[inline(always)]
fn rough_log2(value: f32) -> f32 {
    value.to_bits().wrapping_sub(1f32.to_bits()).cast_signed() as f32 / (1 << 23) as f32
}

/// `(x - offset) * gain`. A feature that was constant in training has no gain, and is ignored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scale {
    pub offset: Features,
    pub gain: Features,
}

impl Scale {
    #[inline(always)]
    pub fn apply(&self, mut values: Features) -> Features {
        for (at, value) in values.iter_mut().enumerate() {
            *value = (*value - self.offset[at]) * self.gain[at];
        }
        values
    }
}

/// Turns a row into a model's input.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Preprocessor {
    pub cleaner: Cleaner,
    pub scale: Scale,
}

impl Preprocessor {
    /// What the SVM and the MLP read.
    pub fn means(&self, row: &[f32]) -> Features {
        self.scale.apply(self.cleaner.means(row))
    }

    /// What the CNN-LSTM reads: fills `steps` with the row's events from `first` on, and goes
    /// round again if they run out.
    pub fn sequence(&self, row: &[f32], first: usize, steps: &mut [Features]) {
        let events = row.as_chunks::<FEATURES>().0;
        vectorised(
            #[inline(always)]
            || {
                for (step, event) in steps.iter_mut().zip(events.iter().cycle().skip(first)) {
                    *step = self.scale.apply(self.cleaner.clean(event));
                }
            },
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cleaner(steepness: Option<f32>) -> Cleaner {
        let steepness = steepness.map(|value| [value; FEATURES]);
        Cleaner { low: [-10.0; FEATURES], high: [10.0; FEATURES], steepness }
    }

    fn row(values: &[f32]) -> Vec<f32> {
        values.iter().flat_map(|value| [*value; FEATURES]).collect()
    }

    #[test]
    fn one_wild_feature_removes_its_whole_event() {
        let mut row = row(&[1.0, 9.0, 3.0]);
        row[FEATURES + 4] = 11.0;
        assert_eq!(cleaner(None).means(&row), [2.0; FEATURES]);
    }

    #[test]
    fn a_chunk_of_outliers_is_clamped() {
        assert_eq!(cleaner(None).means(&row(&[50.0, 1e30, -20.0, 11.0])), [5.0; FEATURES]);
    }

    #[test]
    fn the_log_scale_keeps_sign_and_order() {
        let clean = |value| cleaner(Some(2.0)).clean(&[value; FEATURES])[0];
        assert_eq!([-3.5, -0.5, 0.0, 1.0, 1.5].map(clean), [-3.0, -1.0, 0.0, 1.5, 2.0]);
    }

    #[test]
    fn a_short_chunk_repeats_to_fill_the_sequence() {
        let scale = Scale { offset: [1.0; FEATURES], gain: [2.0; FEATURES] };
        let mut steps = [[0.0; FEATURES]; 4];
        let preprocessor = Preprocessor { cleaner: cleaner(None), scale };
        preprocessor.sequence(&row(&[1.0, 2.0, 99.0]), 1, &mut steps);
        assert_eq!(steps.map(|step| step[7]), [2.0, 18.0, 0.0, 2.0]);
    }
}
