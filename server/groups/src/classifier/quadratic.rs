//! Logistic regression, linear discriminant analysis and Gaussian naive Bayes. Each gives a group
//! a score of the form `bias + Σ (linear + square · x) · x`.

use super::Examples;
use crate::projection::{covariance, matrix, mean};
use crate::{GroupError, labelled};
use linfa::prelude::{Dataset, Fit};
use linfa_bayes::{GaussianNb, NaiveBayes};
use linfa_linalg::cholesky::InverseC;
use linfa_logistic::MultiLogisticRegression;
use ndarray::{Array1, Array2, Axis, Ix1};
use serde::{Deserialize, Serialize};

/// Added to each variance, so that a column that is constant in a group does no harm.
const LEAST_VARIANCE: f64 = 0.01;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Quadratic(Vec<Terms>);

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Terms {
    bias: f32,
    /// The linear and the square weight of each column.
    weights: Vec<[f32; 2]>,
}

impl Quadratic {
    pub fn score(&self, row: &[f32], scores: &mut [f32]) {
        for (score, terms) in scores.iter_mut().zip(&self.0) {
            let parts = terms.weights.iter().zip(row).map(|([a, b], x)| (a + b * x) * x);
            *score = terms.bias + parts.sum::<f32>();
        }
    }

    pub fn logistic(examples: &Examples) -> Result<Self, GroupError> {
        let fitted = MultiLogisticRegression::default().gradient_tolerance(1e-2);
        let fitted = fitted.fit(&dataset(examples)).map_err(GroupError::degenerate)?;
        let groups = fitted.intercept().iter().zip(fitted.params().columns());
        Ok(Self(groups.map(|(bias, weights)| Terms::linear(*bias, weights)).collect()))
    }

    pub fn discriminant(examples: &Examples) -> Result<Self, GroupError> {
        let centre = |group| mean(labelled(&examples.rows, &examples.labels, group));
        let centres = matrix(&(0..examples.groups).map(centre).collect::<Vec<_>>());
        let within = covariance(matrix(&examples.rows) - centres.select(Axis(0), &examples.labels));
        let steadied = within + Array2::<f64>::eye(examples.width()) * LEAST_VARIANCE;
        let precision = steadied.invc().map_err(GroupError::degenerate)?;
        let terms = centres.rows().into_iter().zip(examples.sizes()).map(|(centre, size)| {
            let weights = precision.dot(&centre);
            Terms::linear((size as f64).ln() - weights.dot(&centre) / 2.0, &weights)
        });
        Ok(Self(terms.collect()))
    }

    /// linfa keeps the fitted means and variances to itself. Its log-likelihood is a parabola in
    /// each column, so three points on each give the weights exactly.
    pub fn naive_bayes(examples: &Examples) -> Result<Self, GroupError> {
        let fitted = GaussianNb::params().var_smoothing(LEAST_VARIANCE).fit(&dataset(examples));
        let fitted = fitted.map_err(GroupError::degenerate)?;
        let steps = Array2::<f64>::eye(examples.width());
        let [behind, here, ahead] =
            [-1.0, 0.0, 1.0].map(|sign| fitted.joint_log_likelihood((&steps * sign).view()));
        let terms = |group: usize| {
            let (behind, bias, ahead) = (&behind[&group], here[&group][0], &ahead[&group]);
            let weights = behind.iter().zip(ahead).map(|(behind, ahead)| {
                [(ahead - behind) / 2.0, (ahead + behind) / 2.0 - bias].map(|weight| weight as f32)
            });
            let terms = Terms { bias: bias as f32, weights: weights.collect() };
            bias.is_finite().then_some(terms).ok_or(GroupError::degenerate("no feature varies"))
        };
        Ok(Self((0..examples.groups).map(terms).collect::<Result<_, _>>()?))
    }
}

impl Terms {
    fn linear<'a>(bias: f64, weights: impl IntoIterator<Item = &'a f64>) -> Self {
        Self { bias: bias as f32, weights: weights.into_iter().map(|w| [*w as f32, 0.0]).collect() }
    }
}

fn dataset(examples: &Examples) -> Dataset<f64, usize, Ix1> {
    Dataset::new(matrix(&examples.rows), Array1::from(examples.labels.clone()))
}
