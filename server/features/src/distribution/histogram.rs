//! Soft histograms: a value is shared between the two nearest bins, whose centres run evenly from
//! `low` to `high`. Values beyond them go to the outer bins.

use super::math::{larger, log2_1p, smaller};

/// A chunk's steps and a few from before it: seven of the widest vectors.
pub(super) const LANES: usize = 112;

/// One number for each step.
pub(super) type Lane = [f32; LANES];

/// For things that happen a few times in a chunk.
pub(super) struct Histogram<const BINS: usize>([f32; BINS]);

impl<const BINS: usize> Default for Histogram<BINS> {
    fn default() -> Self {
        Self([0.0; BINS])
    }
}

impl<const BINS: usize> Histogram<BINS> {
    #[inline(always)]
    pub(super) fn add(&mut self, value: f32, low: f32, high: f32) {
        let place = place::<BINS>(value, low, high);
        let below = (place as usize).min(BINS - 2);
        let part = place - below as f32;
        self.0[below] += 1.0 - part;
        self.0[below + 1] += part;
    }

    /// `low` and `high` are on the log scale too.
    #[inline(always)]
    pub(super) fn add_log(&mut self, value: f32, low: f32, high: f32) {
        self.add(log2_1p(value), low, high);
    }

    /// Ignores a bin that does not exist.
    #[inline(always)]
    pub(super) fn count(&mut self, bin: usize) {
        if let Some(count) = self.0.get_mut(bin) {
            *count += 1.0;
        }
    }

    pub(super) fn total(&self, bins: std::ops::Range<usize>) -> f32 {
        self.0[bins].iter().sum()
    }

    #[inline(always)]
    pub(super) fn describe(&self, row: &mut Vec<f32>) {
        push_shares(row, &self.0);
    }
}

/// How much of each step belongs to each bin of one quantity.
pub(super) struct Bins<const BINS: usize>([Lane; BINS]);

impl<const BINS: usize> Bins<BINS> {
    #[inline(always)]
    pub(super) fn of(values: &Lane, low: f32, high: f32) -> Self {
        let places = lane(|step| place::<BINS>(values[step], low, high));
        let mut bins = [[0.0; LANES]; BINS];
        for (bin, weights) in bins.iter_mut().enumerate() {
            *weights = lane(|step| larger(1.0 - (places[step] - bin as f32).abs(), 0.0));
        }
        Self(bins)
    }

    /// Appends the histogram of the steps where `counted` is 1.
    #[inline(always)]
    pub(super) fn describe(&self, counted: &Lane, row: &mut Vec<f32>) {
        push_shares(row, &self.counts(counted));
    }

    /// Appends the joint histogram with another quantity.
    #[inline(always)]
    pub(super) fn describe_by<const BY: usize>(
        &self,
        by: &Bins<BY>,
        counted: &Lane,
        row: &mut Vec<f32>,
    ) {
        let mut counts = [[0.0; BINS]; BY];
        for (counts, weights) in counts.iter_mut().zip(&by.0) {
            *counts = self.counts(&lane(|step| weights[step] * counted[step]));
        }
        push_shares(row, counts.as_flattened());
    }

    #[inline(always)]
    fn counts(&self, weights: &Lane) -> [f32; BINS] {
        let mut counts = [0.0; BINS];
        for (count, bin) in counts.iter_mut().zip(&self.0) {
            *count = stillme_kernels::dot(bin, weights);
        }
        counts
    }
}

#[inline(always)]
pub(super) fn lane(value: impl Fn(usize) -> f32) -> Lane {
    let mut values = [0.0; LANES];
    for (step, slot) in values.iter_mut().enumerate() {
        *slot = value(step);
    }
    values
}

/// Each step's value of the step before it.
#[inline(always)]
pub(super) fn before(values: &Lane) -> Lane {
    let mut shifted = [values[0]; LANES];
    shifted[1..].copy_from_slice(&values[..LANES - 1]);
    shifted
}

/// `counted`, but 0 where `condition` does not hold.
#[inline(always)]
pub(super) fn only(counted: &Lane, condition: impl Fn(usize) -> bool) -> Lane {
    lane(|step| if condition(step) { counted[step] } else { 0.0 })
}

#[inline(always)]
fn place<const BINS: usize>(value: f32, low: f32, high: f32) -> f32 {
    let last = (BINS - 1) as f32;
    smaller(larger((value - low) * (last / (high - low)), 0.0), last)
}

/// One is added to the total, so that a single click does not fill its histogram.
#[inline(always)]
fn push_shares(row: &mut Vec<f32>, counts: &[f32]) {
    let scale = 1.0 / (counts.iter().sum::<f32>() + 1.0);
    row.extend(counts.iter().map(|count| count * scale));
}
