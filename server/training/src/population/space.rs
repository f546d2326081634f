//! How rows vary within and between people, and the direction that picks one person out.

use super::person::Person;
use crate::Unfit;
use linfa_linalg::cholesky::CholeskyInplace;
use ndarray::{Array1, Array2, ArrayView1, Axis, Slice, linalg::general_mat_mul};
use stillme_kernels::{dot, vectorised};
use stillme_models::population::{Space, Vector};

/// Each member counts the same, however many rows they have.
pub(super) struct Scatter {
    pub(super) centre: Array1<f32>,

    variances: Array1<f32>,
    /// Of the running means of one person's rows.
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
        /// What misleads a window is not a chunk's noise, which averages out, but a task or a mood
        /// that lasts. So the scatter within a person is that of running means over this many rows.
        const SPAN: f32 = 50.0;
        let count = people.len() as f32;
        let mut within = Array2::zeros((columns, columns));
        let mut variances = Array1::zeros(columns);
        let mut means = Array2::zeros((people.len(), columns));
        for (person, mut mean) in people.iter().zip(means.rows_mut()) {
            mean.assign(&person.mean(columns));
            let mut residuals = &person.matrix(columns)? - &mean;
            let weight = 1.0 / (count * (person.len() - 1).max(1) as f32);
            variances.scaled_add(weight, &residuals.pow2().sum_axis(Axis(0)));
            let kept = 1.0 - 1.0 / SPAN.min(person.len() as f32 / 6.0).max(1.0);
            residuals.accumulate_axis_inplace(Axis(0), |before, sum| *sum += kept * before);
            // With this factor, independent rows keep their variance.
            let weight = weight * (1.0 - kept * kept);
            general_mat_mul(weight, &residuals.t(), &residuals, 1.0, &mut within);
        }
        let centre = means.sum_axis(Axis(0)) / count;
        let offsets = means - &centre;
        Ok(Self { centre, variances, within, between: offsets.t().dot(&offsets) / count })
    }

    /// Each column's variance within a person.
    pub(super) fn variances(&self) -> ArrayView1<'_, f32> {
        self.variances.view()
    }

    /// The space of the first `columns` values.
    pub(super) fn space(&self, columns: usize, shrinkage: Shrinkage) -> Result<Space, Unfit> {
        const SHRUNK: f32 = 0.3;
        /// Running means are fewer than rows, so their covariance needs more help.
        const SHRUNK_MEANS: f32 = 0.6;
        let corner = |_| Slice::from(..columns);
        let (within, between) =
            (self.within.slice_each_axis(corner), self.between.slice_each_axis(corner));
        let usual = self.variances.iter().take(columns).sum::<f32>() / columns as f32;
        let mut scales = Vec::new();
        let mut covariance = &within * (1.0 - SHRUNK) + &between * shrinkage.between;
        for (column, variance) in covariance.diag_mut().iter_mut().enumerate() {
            let (own, between) = (self.variances[column], between[(column, column)]);
            let target = if shrinkage.same_unit { usual } else { own + 0.01 * usual };
            // The floor keeps a column that is constant, or constant for each person, solvable.
            let floor = 0.01 * between + 1e-6;
            *variance += SHRUNK_MEANS * target + floor;
            let in_all =
                (1.0 - SHRUNK) * own + SHRUNK * target + shrinkage.between * between + floor;
            scales.push((in_all * columns as f32).sqrt().recip());
        }

        let factor = covariance.cholesky_into().map_err(degenerate)?;
        let lower = factor.indexed_iter().filter(|((row, column), _)| column <= row);
        Ok(Space {
            centre: self.centre.iter().take(columns).copied().collect(),
            scales,
            factor: lower.map(|(_, value)| *value).collect(),
        })
    }
}

/// Fisher's direction toward a person, scaled so that everybody's rows vary along it by about 1.
///
/// The person's own covariance is added to the population's, so the direction avoids whatever they
/// do inconsistently. Conjugate gradients solve that sum without ever forming it.
pub(super) fn direction(space: &Space, person: &Person) -> Vector {
    const OWN_WEIGHT: f32 = 2.0;
    /// With this many rows, a person's covariance has half its weight.
    const HALF_TRUSTED_ROWS: f32 = 200.0;
    const ROUNDS: usize = 8;

    let columns = space.centre.len();
    let mean = person.mean(columns).to_vec();
    let own_weight = OWN_WEIGHT / (person.len() as f32 + HALF_TRUSTED_ROWS);
    // In whitened coordinates the population's covariance is the identity.
    let times_covariance = |whitened: &[f32]| {
        let weights = as_weights(space, whitened);
        let (mut own, at_mean) = (vec![0.0; columns], dot(&mean, &weights));
        // These products sum to zero, so the rows that they scale need not be centred.
        for row in person.rows().map(|row| &row[..columns]) {
            add_scaled(&mut own, dot(row, &weights) - at_mean, row);
        }
        let mut product = whitened.to_vec();
        add_scaled(&mut product, own_weight, &whiten(space, own));
        product
    };

    let offset = mean.iter().zip(&space.centre).map(|(own, centre)| own - centre).collect();
    let mut residual = whiten(space, offset);
    let (mut solution, mut search) = (vec![0.0; columns], residual.clone());
    let mut error = dot(&residual, &residual);
    let good_enough = 1e-3 * error + 1e-12;
    for _ in 0..ROUNDS {
        if error <= good_enough {
            break;
        }
        let product = times_covariance(&search);
        let step = error / dot(&search, &product).max(dot(&search, &search));
        add_scaled(&mut solution, step, &search);
        add_scaled(&mut residual, -step, &product);
        let last_error = std::mem::replace(&mut error, dot(&residual, &residual));
        let last_search = std::mem::replace(&mut search, residual.clone());
        add_scaled(&mut search, error / last_error, &last_search);
    }
    let length = (dot(&solution, &solution) + 1e-6).sqrt();
    solution.iter_mut().for_each(|value| *value /= length);
    space.direction(&as_weights(space, &solution))
}

/// Divides by the Cholesky factor.
fn whiten(space: &Space, mut values: Vec<f32>) -> Vec<f32> {
    for index in 0..values.len() {
        let (before, diagonal) = factor_row(space, index);
        values[index] = (values[index] - dot(before, &values[..index])) / diagonal;
    }
    values
}

/// Divides by the transposed factor: the weights that give, on a row, what `whitened` gives on
/// the whitened row.
fn as_weights(space: &Space, whitened: &[f32]) -> Vec<f32> {
    let mut values = whitened.to_vec();
    for index in (0..values.len()).rev() {
        let (before, diagonal) = factor_row(space, index);
        let weight = values[index] / diagonal;
        values[index] = weight;
        add_scaled(&mut values[..index], -weight, before);
    }
    values
}

fn factor_row(space: &Space, index: usize) -> (&[f32], f32) {
    let row = &space.factor[index * (index + 1) / 2..];
    (&row[..index], row[index])
}

fn add_scaled(sums: &mut [f32], scale: f32, values: &[f32]) {
    vectorised(
        #[inline(always)]
        || sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += scale * value),
    );
}

pub(super) fn degenerate(fault: impl std::fmt::Display) -> Unfit {
    Unfit::Degenerate(format!("the rows do not make a model: {fault}"))
}
