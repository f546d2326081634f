//! A support vector machine with a Gaussian kernel.

use super::Features;
use serde::{Deserialize, Serialize};
use std::cell::RefCell;
use stillme_features::kinematic::FEATURES;
use stillme_kernels::{Dense, ShapeError, dot, exp};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Svm {
    /// Since `-γ|x - s|² = 2γ s·x - γ|x|² - γ|s|²`, one dense layer over `x` and `|x|²` gives the
    /// exponent for every support vector `s`.
    exponents: Dense,
    coefficients: Vec<f32>,
    intercept: f32,
}

/// The middle of the scaled features. Measuring from it keeps the three terms small, so that
/// little is lost where they cancel.
const CENTRE: f32 = 0.5;

thread_local! {
    static KERNEL: RefCell<Vec<f32>> = RefCell::default();
}

impl Svm {
    /// `support` holds each support vector with its signed coefficient.
    pub fn new(
        support: &[(Features, f32)],
        gamma: f32,
        intercept: f32,
    ) -> Result<Self, ShapeError> {
        let vectors: Vec<Features> = support.iter().map(|(vector, _)| centred(vector)).collect();
        let weights: Vec<f32> = (0..FEATURES)
            .flat_map(|feature| vectors.iter().map(move |vector| 2.0 * gamma * vector[feature]))
            .chain(vectors.iter().map(|_| -gamma))
            .collect();
        let square = |vector: &Features| vector.iter().map(|value| value * value).sum::<f32>();
        let bias: Vec<f32> = vectors.iter().map(|vector| -gamma * square(vector)).collect();
        let coefficients = support.iter().map(|(_, coefficient)| *coefficient).collect();
        Ok(Self { exponents: Dense::new(&weights, &bias)?, coefficients, intercept })
    }

    /// Positive on the owner's side of the boundary.
    pub fn decide(&self, means: &Features) -> f32 {
        let point = centred(means);
        let mut input = [dot(&point, &point); FEATURES + 1];
        input[..FEATURES].copy_from_slice(&point);
        KERNEL.with_borrow_mut(|kernel| {
            kernel.resize(self.coefficients.len(), 0.0);
            self.exponents.forward(&input, kernel);
            exp(kernel);
            dot(kernel, &self.coefficients) + self.intercept
        })
    }

    pub(super) fn is_well_formed(&self) -> bool {
        (self.exponents.inputs(), self.exponents.outputs())
            == (FEATURES + 1, self.coefficients.len())
    }
}

fn centred(point: &Features) -> Features {
    point.map(|value| value - CENTRE)
}
