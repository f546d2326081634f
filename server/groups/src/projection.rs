//! Standardising and principal components.

use crate::GroupError;
use linfa_linalg::eigh::{EigSort, EighInto};
use ndarray::{Array2, Axis};
use serde::{Deserialize, Serialize};

/// Gives each column a mean of 0 and a standard deviation of 1.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scaler {
    centre: Vec<f32>,
    /// 0 for a column that never varied.
    gain: Vec<f32>,
}

impl Scaler {
    /// One wild window must not outweigh many ordinary ones.
    const MOST_DEVIATIONS: f32 = 6.0;

    pub fn fit(rows: &[Vec<f32>]) -> Self {
        let centre = mean(rows);
        let gain = deviation(rows).into_iter().map(|sd| if sd > 1e-6 { sd.recip() } else { 0.0 });
        Self { centre, gain: gain.collect() }
    }

    pub fn width(&self) -> usize {
        self.centre.len()
    }

    pub fn scale<'a>(&'a self, row: &'a [f32]) -> impl Iterator<Item = f32> + 'a {
        row.iter().zip(&self.centre).zip(&self.gain).map(|((value, centre), gain)| {
            ((value - centre) * gain).clamp(-Self::MOST_DEVIATIONS, Self::MOST_DEVIATIONS)
        })
    }
}

/// The leading principal components.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pca {
    centre: Vec<f32>,
    axes: Vec<Vec<f32>>,
}

impl Pca {
    /// Keeps the fewest components that hold `variance_kept` of the variance. `whiten` gives each a
    /// variance of 1.
    pub fn fit(rows: &[Vec<f32>], variance_kept: f32, whiten: bool) -> Result<Self, GroupError> {
        let (variances, axes) =
            covariance(matrix(rows)).eigh_into().map_err(GroupError::degenerate)?.sort_eig_desc();
        let mut wanted = variances.sum() * f64::from(variance_kept);
        let leading = variances.iter().zip(axes.columns()).take_while(|(variance, _)| {
            let needed = wanted > 0.0 && **variance > 1e-9;
            wanted -= **variance;
            needed
        });
        let axes = leading.map(|(variance, axis)| {
            let gain = if whiten { variance.sqrt().recip() } else { 1.0 };
            axis.iter().map(|part| (part * gain) as f32).collect()
        });
        Ok(Self { centre: mean(rows), axes: axes.collect() })
    }

    pub fn components(&self) -> usize {
        self.axes.len()
    }

    pub fn project(&self, row: &[f32]) -> Vec<f32> {
        let centred: Vec<f32> = row.iter().zip(&self.centre).map(|(a, b)| a - b).collect();
        self.axes.iter().map(|axis| stillme_kernels::dot(axis, &centred)).collect()
    }
}

/// The mean of each column; empty without rows.
pub fn mean<'a>(rows: impl IntoIterator<Item = &'a Vec<f32>>) -> Vec<f32> {
    let (mut sums, mut count) = (Vec::new(), 0.0);
    for row in rows {
        sums.resize(row.len(), 0.0);
        sums.iter_mut().zip(row).for_each(|(sum, value)| *sum += f64::from(*value));
        count += 1.0;
    }
    sums.into_iter().map(|sum| (sum / count) as f32).collect()
}

/// The standard deviation of each column.
pub(crate) fn deviation(rows: &[Vec<f32>]) -> Vec<f32> {
    matrix(rows).std_axis(Axis(0), 0.0).iter().map(|sd| *sd as f32).collect()
}

pub(crate) fn matrix(rows: &[Vec<f32>]) -> Array2<f64> {
    let width = rows.first().map_or(0, Vec::len);
    Array2::from_shape_fn((rows.len(), width), |(row, column)| f64::from(rows[row][column]))
}

pub(crate) fn covariance(mut rows: Array2<f64>) -> Array2<f64> {
    if let Some(centre) = rows.mean_axis(Axis(0)) {
        rows -= &centre;
    }
    rows.t().dot(&rows) / rows.nrows().max(1) as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Deviations of 5 along (3, 4) and 0.5 across it.
    fn cigar() -> Vec<Vec<f32>> {
        vec![vec![3.4, 3.7], vec![2.6, 4.3], vec![-2.6, -4.3], vec![-3.4, -3.7]]
    }

    #[test]
    fn components_come_in_order_of_variance_and_can_be_whitened() {
        let deviations = |kept, whiten| {
            let pca = Pca::fit(&cigar(), kept, whiten).unwrap();
            let projected: Vec<_> = cigar().iter().map(|row| pca.project(row)).collect();
            deviation(&projected).iter().map(|sd| (sd * 100.0).round() / 100.0).collect::<Vec<_>>()
        };
        assert_eq!(deviations(0.95, false), [5.0]);
        assert_eq!(deviations(1.0, false), [5.0, 0.5]);
        assert_eq!(deviations(1.0, true), [1.0, 1.0]);
    }

    #[test]
    fn scaling_ignores_a_constant_column_and_limits_outliers() {
        let scaler = Scaler::fit(&[vec![1.0, 7.0], vec![5.0, 7.0]]);
        assert_eq!(scaler.scale(&[5.0, 9.0]).collect::<Vec<_>>(), [1.0, 0.0]);
        assert_eq!(scaler.scale(&[-1e9, 7.0]).collect::<Vec<_>>(), [-6.0, 0.0]);
    }
}
