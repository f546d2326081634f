//! Nearest neighbours and the SVM, which both judge a row by its distances to stored ones.

use super::Examples;
use crate::GroupError;
use crate::projection::{deviation, matrix};
use linfa::prelude::{Dataset, Fit};
use ndarray::Array1;
use serde::{Deserialize, Serialize};

pub(super) const MOST_NEIGHBOURS: usize = 33;
/// linfa's kernel matrix is dense, and there is one fit for each group.
const MOST_SVM_ROWS: usize = 800;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Neighbours {
    points: Points,
    labels: Vec<u8>,
    count: usize,
}

impl Neighbours {
    pub fn fit(examples: &Examples) -> Self {
        let labels = examples.labels.iter().map(|label| *label as u8).collect();
        let mut fitted = Self { points: Points::new(&examples.rows), labels, count: 1 };
        fitted.set_count(MOST_NEIGHBOURS);
        fitted
    }

    pub fn set_count(&mut self, count: usize) {
        self.count = count.min(self.labels.len()).clamp(1, MOST_NEIGHBOURS);
    }

    pub fn score(&self, row: &[f32], scores: &mut [f32]) {
        let mut nearest = [(f32::INFINITY, 0); MOST_NEIGHBOURS];
        let nearest = &mut nearest[..self.count];
        let mut farthest = f32::INFINITY;
        self.points.measure(row, |start, distances| {
            for (distance, label) in distances.iter().zip(&self.labels[start..]) {
                if *distance < farthest {
                    let place = nearest.partition_point(|(nearer, _)| nearer <= distance);
                    nearest.copy_within(place..self.count - 1, place + 1);
                    nearest[place] = (*distance, *label);
                    farthest = nearest[self.count - 1].0;
                }
            }
        });
        // Half a vote each keeps a unanimous result finite.
        scores.fill(0.5);
        nearest.iter().for_each(|(_, label)| scores[usize::from(*label)] += 1.0);
        scores.iter_mut().for_each(|votes| *votes = votes.ln());
    }
}

/// One machine with a Gaussian kernel for each group against the rest.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct SupportVectors {
    points: Points,
    /// The kernel is `exp(-distance² / reach)`.
    reach: f32,
    /// A weight for each point, and an offset. Two groups need only one machine.
    machines: Vec<(Vec<f32>, f32)>,
}

impl SupportVectors {
    pub fn fit(examples: &Examples) -> Result<Self, GroupError> {
        let examples = examples.thinned(MOST_SVM_ROWS);
        let reach = deviation(&examples.rows).iter().map(|sd| sd * sd).sum::<f32>().max(1e-3);
        let machine = |group: usize| {
            let targets: Array1<bool> = examples.labels.iter().map(|own| *own == group).collect();
            let params = linfa_svm::Svm::<f64, bool>::params().eps(1e-3).pos_neg_weights(1.0, 1.0);
            let dataset = Dataset::new(matrix(&examples.rows), targets);
            params.gaussian_kernel(f64::from(reach)).fit(&dataset).map_err(GroupError::degenerate)
        };
        let count = if examples.groups == 2 { 1 } else { examples.groups };
        let fitted = (0..count).map(machine).collect::<Result<Vec<_>, _>>()?;
        let supports = |place: &usize| fitted.iter().any(|machine| machine.alpha[*place] != 0.0);
        let kept: Vec<usize> = (0..examples.rows.len()).filter(supports).collect();
        let machines = fitted.iter().map(|machine| {
            (kept.iter().map(|place| machine.alpha[*place] as f32).collect(), machine.rho as f32)
        });
        let machines = machines.collect();
        Ok(Self { points: Points::new(&examples.select(kept).rows), reach, machines })
    }

    pub fn score(&self, row: &[f32], scores: &mut [f32]) {
        self.points.measure(row, |start, kernel| {
            kernel.iter_mut().for_each(|distance| *distance /= -self.reach);
            stillme_kernels::exp(kernel);
            for (score, (weights, _)) in scores.iter_mut().zip(&self.machines) {
                *score += stillme_kernels::dot(kernel, &weights[start..][..kernel.len()]);
            }
        });
        scores.iter_mut().zip(&self.machines).for_each(|(score, (_, offset))| *score -= offset);
    }
}

/// Rows stored by column: they are too short for vectors to pay along a row.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Points {
    columns: Vec<Vec<f32>>,
}

impl Points {
    fn new(rows: &[Vec<f32>]) -> Self {
        let column = |column: usize| rows.iter().map(|row| row[column]).collect();
        Self { columns: (0..rows.first().map_or(0, Vec::len)).map(column).collect() }
    }

    /// Calls `visit` with the first index and the squared distances of each block of points.
    fn measure(&self, row: &[f32], mut visit: impl FnMut(usize, &mut [f32])) {
        const BLOCK: usize = 512;
        let count = self.columns.first().map_or(0, Vec::len);
        for start in (0..count).step_by(BLOCK) {
            let mut distances = [0.0; BLOCK];
            let distances = &mut distances[..BLOCK.min(count - start)];
            stillme_kernels::vectorised(
                #[inline(always)]
                || {
                    for (column, value) in self.columns.iter().zip(row) {
                        for (sum, stored) in distances.iter_mut().zip(&column[start..]) {
                            *sum += (stored - value) * (stored - value);
                        }
                    }
                },
            );
            visit(start, distances);
        }
    }
}
