//! Section 3.3: recursive feature elimination with extremely randomised trees.
//!
//! linfa's trees search for the best threshold, where these draw one at random. They are only
//! grown to be measured, so held-out rows go down each tree as it grows, and no tree is kept.

use super::ModelSettings;
use super::preprocess::{fit_cleaner, some_events};
use super::rows::{Row, draw_evenly};
use crate::Unfit;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use stillme_features::Samples;
use stillme_features::kinematic::{FEATURE_NAMES, FEATURES};
use stillme_models::paper::Features;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RankedFeature {
    pub name: &'static str,
    /// How often the trees named the author of a held-out chunk, from this feature and those
    /// that rank above it.
    pub accuracy: f64,
}

const FOLDS: usize = 3;
const TREES: usize = 20;
const MOST_ROWS: usize = 5000;

/// Ranks the features by how well they tell `people` apart, best first.
pub fn rank_features(
    people: &[&Samples],
    settings: &ModelSettings,
    progress: &dyn Fn(f32),
) -> Result<Vec<RankedFeature>, Unfit> {
    let rng = &mut ChaCha8Rng::seed_from_u64(settings.seed.into());
    let people: Vec<_> = people.iter().filter(|samples| samples.len() >= FOLDS).collect();
    if people.len() < 2 {
        return Err(Unfit::Degenerate(format!("a ranking needs two people with {FOLDS} chunks")));
    }
    let share = (MOST_ROWS / people.len()).max(FOLDS);
    let rows: Vec<Vec<Row>> =
        people.iter().map(|samples| draw_evenly(&[samples], share, rng).rows().collect()).collect();
    let folds: Vec<Fold> = (0..FOLDS).map(|fold| Fold::new(&rows, fold, settings)).collect();
    Ok(eliminate(&folds, people.len(), rng, progress))
}

fn eliminate(
    folds: &[Fold],
    people: usize,
    rng: &mut ChaCha8Rng,
    progress: &dyn Fn(f32),
) -> Vec<RankedFeature> {
    let mut features: Vec<usize> = (0..FEATURES).collect();
    let mut ranking = Vec::new();
    while !features.is_empty() {
        let mut forest = Forest { features: &features, people, importance: [0.0; FEATURES], rng };
        let accuracy = folds.iter().map(|fold| forest.test(fold)).sum::<f64>() / folds.len() as f64;
        let importance = forest.importance;
        features.sort_by(|a, b| importance[*b].total_cmp(&importance[*a]));
        let weakest = features.pop().map(|feature| FEATURE_NAMES[feature]);
        ranking.extend(weakest.map(|name| RankedFeature { name, accuracy }));
        progress(ranking.len() as f32 / FEATURES as f32);
    }
    ranking.reverse();
    ranking
}

struct Example {
    means: Features,
    person: usize,
}

#[derive(Default)]
struct Fold {
    training: Vec<Example>,
    test: Vec<Example>,
}

impl Fold {
    /// Holds out a consecutive part of each person's rows.
    fn new(people: &[Vec<Row>], fold: usize, settings: &ModelSettings) -> Self {
        let rows = |tested: bool| {
            people.iter().enumerate().flat_map(move |(person, rows)| {
                let belongs = move |index: usize| (index * FOLDS / rows.len() == fold) == tested;
                (0..rows.len())
                    .filter(move |index| belongs(*index))
                    .map(move |at| (person, &rows[at]))
            })
        };
        let cleaner = fit_cleaner(&some_events(rows(false).map(|(_, row)| row)), settings);
        let example = |(person, row): (usize, &Row)| Example { means: cleaner.means(row), person };
        Self {
            training: rows(false).map(example).collect(),
            test: rows(true).map(example).collect(),
        }
    }
}

struct Forest<'a> {
    features: &'a [usize],
    people: usize,
    /// The Gini impurity that each feature's cuts have removed.
    importance: [f64; FEATURES],
    rng: &'a mut ChaCha8Rng,
}

#[derive(Clone, Copy)]
struct Cut {
    feature: usize,
    threshold: f32,
    gain: f64,
}

impl Forest<'_> {
    /// Grows the trees, and returns the share of the test rows whose author wins their vote.
    fn test(&mut self, fold: &Fold) -> f64 {
        let mut votes = vec![vec![0.0; self.people]; fold.test.len()];
        for _ in 0..TREES {
            self.grow(fold, &mut votes);
        }
        let is_won = |(example, votes): &(&Example, &Vec<f64>)| {
            (0..self.people).max_by(|a, b| votes[*a].total_cmp(&votes[*b])) == Some(example.person)
        };
        fold.test.iter().zip(&votes).filter(is_won).count() as f64 / fold.test.len() as f64
    }

    fn grow(&mut self, fold: &Fold, votes: &mut [Vec<f64>]) {
        let root: (Vec<&Example>, Vec<usize>) =
            (fold.training.iter().collect(), (0..fold.test.len()).collect());
        let mut nodes = vec![root];
        while let Some((training, test)) = nodes.pop() {
            let Some(cut) = self.best_cut(&training) else {
                for (row, example) in test.iter().flat_map(|row| training.iter().map(|e| (*row, e)))
                {
                    votes[row][example.person] += 1.0 / training.len() as f64;
                }
                continue;
            };
            self.importance[cut.feature] += cut.gain;
            let is_below = |example: &Example| example.means[cut.feature] <= cut.threshold;
            let (low, high) = training.into_iter().partition(|example| is_below(example));
            let (low_test, high_test) =
                test.into_iter().partition(|row| is_below(&fold.test[*row]));
            nodes.extend([(low, low_test), (high, high_test)]);
        }
    }

    /// The best of a random cut in each of a few random features. `None` makes a leaf.
    fn best_cut(&mut self, examples: &[&Example]) -> Option<Cut> {
        if examples.iter().all(|example| example.person == examples[0].person) {
            return None;
        }
        self.features
            .choose_multiple(self.rng, self.features.len().isqrt())
            .filter_map(|feature| self.random_cut(examples, *feature))
            .max_by(|a, b| a.gain.total_cmp(&b.gain))
    }

    fn random_cut(&mut self, examples: &[&Example], feature: usize) -> Option<Cut> {
        let values = || examples.iter().map(|example| example.means[feature]);
        let (least, most) = (values().reduce(f32::min)?, values().reduce(f32::max)?);
        let threshold = least + self.rng.random::<f32>() * (most - least);
        if threshold >= most {
            return None;
        }
        let mut counts = vec![[0u32; 2]; self.people];
        for (example, value) in examples.iter().zip(values()) {
            counts[example.person][usize::from(value > threshold)] += 1;
        }
        // A node's size less this is its size times its impurity.
        let purity = |count: fn(&[u32; 2]) -> u32| {
            let counts = counts.iter().map(count).map(f64::from);
            counts.clone().map(|count| count * count).sum::<f64>() / counts.sum::<f64>()
        };
        let gain = purity(|c| c[0]) + purity(|c| c[1]) - purity(|c| c[0] + c[1]);
        Some(Cut { feature, threshold, gain })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_two_telling_features_rank_first_and_both_are_needed() {
        let mut rng = ChaCha8Rng::seed_from_u64(1);
        let people = [[0.0, 0.0], [0.0, 4.0], [4.0, 0.0], [4.0, 4.0]].map(|[speed, curvature]| {
            let mut samples = Samples::default();
            for _ in 0..18 {
                let mut row: Features = std::array::from_fn(|_| rng.random());
                (row[2], row[7], row[9]) = (row[2] + speed, row[7] + curvature, 1.0);
                samples.push(&row);
            }
            samples
        });
        let ranking =
            rank_features(&people.each_ref(), &ModelSettings::default(), &|_| {}).unwrap();
        let mut best = [ranking[0].name, ranking[1].name];
        best.sort();
        assert_eq!(best, ["curvature", "tangential_velocity"]);
        assert_eq!(ranking[FEATURES - 1].name, "abs_horizontal_velocity");
        assert!(ranking[0].accuracy < 0.7 && ranking[1].accuracy > 0.95, "{ranking:?}");
    }
}
