//! Where a population's rows lie, and how they scatter.

use serde::{Deserialize, Serialize};
use stillme_kernels::{dot, vectorised};

/// Covers the first `centre.len()` values of a row.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Space {
    pub centre: Vec<f32>,
    /// Each column's weight in a distance. An ordinary row is about 1 from the centre.
    pub weights: Vec<f32>,
    /// The lower triangle of the covariance's Cholesky factor, row by row. Only enrolment reads it.
    pub factor: Vec<f32>,
}

/// The direction in a [`Space`] that best tells one person from everybody.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Direction {
    pub weights: Vec<f32>,
    /// Its product with the centre.
    pub at_centre: f32,
}

impl Direction {
    /// How far the row lies along it, in standard deviations of everybody's rows. That is divided
    /// by the row's distance from the centre, so that an odd chunk is not strong evidence.
    pub(super) fn score(&self, row: &[f32], squared_offset: f32) -> f32 {
        (dot(&row[..self.weights.len()], &self.weights) - self.at_centre) / squared_offset.sqrt()
    }
}

impl Space {
    /// The squared distance from the centre.
    pub fn squared_offset(&self, row: &[f32]) -> f32 {
        self.squared_distance(row, &self.centre)
    }

    /// Never zero.
    pub(super) fn squared_distance(&self, row: &[f32], from: &[f32]) -> f32 {
        const WIDTH: usize = 16;
        let term = |value: f32, from: f32, weight: f32| (value - from) * (value - from) * weight;
        let (values, last_values) = row[..from.len()].as_chunks::<WIDTH>();
        let (from, last_from) = from.as_chunks::<WIDTH>();
        let (weights, last_weights) = self.weights.as_chunks::<WIDTH>();
        let sums = vectorised(
            #[inline(always)]
            || {
                let mut sums = [0.0; WIDTH];
                for ((values, from), weights) in values.iter().zip(from).zip(weights) {
                    for lane in 0..WIDTH {
                        sums[lane] += term(values[lane], from[lane], weights[lane]);
                    }
                }
                sums
            },
        );
        let last = last_values.iter().zip(last_from).zip(last_weights);
        let last = last.map(|((value, from), weight)| term(*value, *from, *weight));
        sums.into_iter().chain(last).sum::<f32>() + 0.01
    }
}
