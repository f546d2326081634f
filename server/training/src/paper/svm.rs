//! Fits the support vector machine with linfa.

use super::rows::Sides;
use super::{SvmSettings, diverged};
use crate::Unfit;
use linfa::{Dataset, traits::Fit};
use ndarray::{Array1, Array2};
use rand::{Rng, seq::IndexedRandom};
use stillme_features::kinematic::FEATURES;
use stillme_models::paper::{Features, Svm};

/// Where the solver stops. A tighter one costs time and changes no decision.
const TOLERANCE: f64 = 1e-3;

pub fn fit(
    means: &Sides<Features>,
    settings: &SvmSettings,
    rng: &mut impl Rng,
) -> Result<Svm, Unfit> {
    let mut draw = |side: &[Features], most| side.choose_multiple(rng, most).copied().collect();
    let own: Vec<Features> = draw(&means.own, settings.most_rows / 2);
    let means = Sides { others: draw(&means.others, settings.most_rows - own.len()), own };
    serve(&solve(&means, settings)?, &means, settings)
}

fn solve(means: &Sides<Features>, settings: &SvmSettings) -> Result<Solution, Unfit> {
    let points: Vec<&Features> = means.all().collect();
    let records = Array2::from_shape_fn((points.len(), FEATURES), |(row, feature)| {
        f64::from(points[row][feature])
    });
    let targets = Array1::from_shape_fn(points.len(), |row| row < means.own.len());
    let balance = means.own.len() as f64 / means.others.len() as f64;
    Solution::params()
        .pos_neg_weights(settings.c, settings.c * balance)
        .gaussian_kernel(settings.gamma.recip())
        .eps(TOLERANCE)
        .fit(&Dataset::new(records, targets))
        .map_err(diverged)
}

type Solution = linfa_svm::Svm<f64, bool>;

/// linfa keeps its support vectors private, but gives a signed coefficient for each row.
fn serve(
    solution: &Solution,
    means: &Sides<Features>,
    settings: &SvmSettings,
) -> Result<Svm, Unfit> {
    let rows = means.all().zip(&solution.alpha).map(|(point, alpha)| (*point, *alpha as f32));
    let support: Vec<_> = rows.filter(|(_, alpha)| alpha.abs() > 1e-9).collect();
    Svm::new(&support, settings.gamma as f32, -solution.rho as f32).map_err(diverged)
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::SeedableRng;

    #[test]
    fn the_served_machine_decides_as_linfa_does() {
        let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(1);
        let mut cloud = |centre: f32, count| -> Vec<Features> {
            let mut point = || std::array::from_fn(|_| centre + rng.random_range(-0.1..0.1));
            (0..count).map(|_| point()).collect()
        };
        let means = Sides { own: cloud(0.3, 60), others: cloud(0.34, 90) };
        let settings = SvmSettings::default();
        let solution = solve(&means, &settings).unwrap();
        let served = serve(&solution, &means, &settings).unwrap();
        for point in means.all().chain(&cloud(0.32, 20)).chain(&cloud(5.0, 2)) {
            let sum = solution.weighted_sum(&Array1::from_iter(point.map(f64::from)));
            assert!((f64::from(served.decide(point)) - (sum - solution.rho)).abs() < 1e-3);
        }
        assert!(means.own.iter().all(|point| served.decide(point) > 0.0));
    }
}
