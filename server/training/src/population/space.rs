//! How rows vary within and between people, and the direction that picks one person out.

use super::person::Person;
use crate::Unfit;
use linfa_linalg::cholesky::CholeskyInplace;
use linfa_linalg::triangular::{SolveTriangularInplace, UPLO};
use ndarray::{Array1, Array2, ArrayView1, ArrayView2, Axis, Slice, linalg::general_mat_mul};
use stillme_models::population::{Direction, Space};

/// Each member counts the same, however many rows they have.
pub(super) struct Scatter {
    pub(super) centre: Array1<f32>,
    within: Array2<f32>,
    between: Array2<f32>,
}

/// How a [`Scatter`] becomes a covariance.
#[derive(Clone, Copy)]
pub(super) struct Shrinkage {
    /// Whether all columns have one unit, so that a rarely used one is not blown up.
    pub(super) same_unit: bool,
    /// The weight of the scatter between people. It keeps the few largest differences, such as
    /// the sampling rate, from drowning the others.
    pub(super) between: f32,
}

impl Scatter {
    pub(super) fn of(people: &[Person], columns: usize) -> Result<Self, Unfit> {
        let count = people.len() as f32;
        let mut within = Array2::zeros((columns, columns));
        let mut means = Array2::zeros((people.len(), columns));
        for (person, mut mean) in people.iter().zip(means.rows_mut()) {
            mean.assign(&person.mean(columns));
            let residuals = &person.matrix(columns)? - &mean;
            let weight = 1.0 / (count * (person.len() - 1).max(1) as f32);
            general_mat_mul(weight, &residuals.t(), &residuals, 1.0, &mut within);
        }
        let centre = means.sum_axis(Axis(0)) / count;
        let offsets = means - &centre;
        Ok(Self { centre, within, between: offsets.t().dot(&offsets) / count })
    }

    /// Each column's variance within a person.
    pub(super) fn variances(&self) -> ArrayView1<'_, f32> {
        self.within.diag()
    }

    /// The space of the first `columns` values.
    pub(super) fn space(&self, columns: usize, shrinkage: Shrinkage) -> Result<Space, Unfit> {
        const SHRUNK: f32 = 0.3;
        let corner = |_| Slice::from(..columns);
        let (within, between) =
            (self.within.slice_each_axis(corner), self.between.slice_each_axis(corner));
        let usual = within.diag().sum() / columns as f32;
        let mut covariance = &within * (1.0 - SHRUNK) + &between * shrinkage.between;
        for (column, variance) in covariance.diag_mut().iter_mut().enumerate() {
            let own = within[(column, column)] + 0.01 * usual;
            let target = if shrinkage.same_unit { usual } else { own };
            // The floor keeps a column that is constant, or constant for each person, solvable.
            *variance += SHRUNK * target + 0.01 * between[(column, column)] + 1e-6;
        }
        Ok(Space {
            centre: self.centre.iter().take(columns).copied().collect(),
            weights: covariance.diag().iter().map(|v| 1.0 / (v * columns as f32)).collect(),
            factor: covariance.cholesky_into().map_err(degenerate)?.into_iter().collect(),
        })
    }
}

/// Fisher's direction toward `mean`, scaled so that rows vary along it by about 1.
pub(super) fn direction(space: &Space, mean: &Array1<f32>) -> Result<Direction, Unfit> {
    let columns = space.centre.len();
    let centre = ArrayView1::from(&space.centre);
    let factor = ArrayView2::from_shape((columns, columns), &space.factor).map_err(degenerate)?;
    let offset = (&mean.slice_axis(Axis(0), Slice::from(..columns)) - &centre).insert_axis(Axis(1));
    let whitened = factor.solve_triangular_into(offset, UPLO::Lower).map_err(degenerate)?;
    let length = (whitened.pow2().sum() + 1e-6).sqrt();
    let weights = factor.t().solve_triangular_into(whitened / length, UPLO::Upper);
    let weights = weights.map_err(degenerate)?.remove_axis(Axis(1));
    Ok(Direction { at_centre: weights.dot(&centre), weights: weights.to_vec() })
}

pub(super) fn degenerate(fault: impl std::fmt::Display) -> Unfit {
    Unfit::Degenerate(format!("the rows do not make a model: {fault}"))
}
