//! Cross-validation, and the choice of a classifier by it.

use crate::GroupError;
use crate::classifier::{Classifier, ClassifierKind, Examples, Scores};
use crate::projection::Scaler;
use linfa::prelude::{BinaryClassification, Pr};
use rand::{SeedableRng, seq::SliceRandom};
use serde::{Deserialize, Serialize};
use stillme_models::probability;

/// A split of the examples, standardised by its training part.
pub struct Fold {
    pub train: Examples,
    pub test: Examples,
    /// Where each test row stood among all examples.
    pub(crate) places: Vec<usize>,
}

/// Deals things into folds at random, with each label spread evenly. Returns the fold of each.
pub fn deal(labels: &[usize], folds: usize) -> Vec<usize> {
    let mut order: Vec<usize> = (0..labels.len()).collect();
    order.shuffle(&mut rand_chacha::ChaCha8Rng::seed_from_u64(0));
    order.sort_by_key(|place| labels[*place]);
    let mut dealt = vec![0; labels.len()];
    order.into_iter().enumerate().for_each(|(turn, place)| dealt[place] = turn % folds);
    dealt
}

/// The folds, given the fold of each row.
pub fn folds(examples: &Examples, fold_of_row: &[usize]) -> Vec<Fold> {
    let fold = |fold: usize| {
        let (places, rest): (Vec<usize>, Vec<usize>) =
            (0..fold_of_row.len()).partition(|place| fold_of_row[*place] == fold);
        let (train, test) = (examples.select(rest), examples.select(places.iter().copied()));
        let scaler = Scaler::fit(&train.rows);
        let scale = |row: &[f32]| scaler.scale(row).collect();
        Fold { train: train.map(scale), test: test.map(scale), places }
    };
    (0..fold_of_row.iter().max().map_or(0, |last| last + 1)).map(fold).collect()
}

/// The examples of people who each have many rows, and folds that keep each person whole.
pub fn by_person(rows: &[Vec<Vec<f32>>], labels: &[usize], count: usize) -> (Examples, Vec<usize>) {
    let for_each_row = |values: &[usize]| -> Vec<usize> {
        rows.iter().zip(values).flat_map(|(own, value)| vec![*value; own.len()]).collect()
    };
    let groups = labels.iter().max().map_or(0, |last| last + 1);
    let examples = Examples { rows: rows.concat(), labels: for_each_row(labels), groups };
    (examples, for_each_row(&deal(labels, count)))
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Figures {
    pub accuracy: f32,
    /// Of each group against the rest, averaged.
    pub auc: f32,
}

impl Figures {
    fn of(scores: &[Scores], test: &Examples) -> Self {
        let right = scores.iter().zip(&test.labels).filter(|(s, label)| s.best() == **label);
        let aucs: Vec<f32> = (0..test.groups)
            .filter_map(|group| {
                let rows = scores.iter().zip(&test.labels);
                auc(rows.map(|(scores, label)| (scores.evidence(group), *label == group)))
            })
            .collect();
        Self {
            accuracy: right.count() as f32 / scores.len().max(1) as f32,
            auc: if aucs.is_empty() { 0.5 } else { aucs.iter().sum::<f32>() / aucs.len() as f32 },
        }
    }

    fn mean(all: impl Iterator<Item = Figures>) -> Self {
        let all: Vec<Figures> = all.collect();
        let mean = |part: fn(&Figures) -> f32| all.iter().map(part).sum::<f32>() / all.len() as f32;
        Self { accuracy: mean(|figures| figures.accuracy), auc: mean(|figures| figures.auc) }
    }
}

/// The area under the ROC curve of log-odds with their truth; `None` without both kinds.
pub(crate) fn auc(trials: impl Iterator<Item = (f32, bool)>) -> Option<f32> {
    let (chances, truths): (Vec<Pr>, Vec<bool>) =
        trials.map(|(log_odds, truth)| (Pr::new_unchecked(probability(log_odds)), truth)).unzip();
    let curve = chances.as_slice().roc(truths.as_slice()).ok()?;
    (truths.contains(&true) && truths.contains(&false)).then(|| curve.area_under_curve())
}

/// One classifier at one size, tried on every fold.
#[derive(Clone, Debug)]
pub struct Entrant {
    pub kind: ClassifierKind,
    pub size: Option<usize>,
    figures: Vec<Figures>,
    /// For each example, from the fit that did not see it.
    pub(crate) held_out: Vec<Scores>,
}

/// Tries a kind of classifier at each of its sizes.
pub fn cross_validate(kind: ClassifierKind, folds: &[Fold]) -> Result<Vec<Entrant>, GroupError> {
    let fitted = folds.iter().map(|fold| Classifier::fit(kind, &fold.train));
    let fitted = fitted.collect::<Result<Vec<_>, _>>()?;
    let entrant = |size: Option<usize>| {
        let (mut figures, mut placed) = (Vec::new(), Vec::new());
        for (fold, classifier) in folds.iter().zip(&fitted) {
            let classifier = classifier.clone().sized(size);
            let scores: Vec<Scores> = fold.test.rows.iter().map(|r| classifier.scores(r)).collect();
            figures.push(Figures::of(&scores, &fold.test));
            placed.extend(fold.places.iter().zip(scores));
        }
        placed.sort_unstable_by_key(|(place, _)| **place);
        Entrant { kind, size, figures, held_out: placed.into_iter().map(|pair| pair.1).collect() }
    };
    Ok(match kind.sizes() {
        [] => vec![entrant(None)],
        sizes => sizes.iter().map(|size| entrant(Some(*size))).collect(),
    })
}

/// The entrant with the highest sum of accuracy and AUC, and what to expect of choosing so.
///
/// The winner's own figures would flatter it. So each fold is instead counted with the entrant that
/// wins on the other folds.
pub fn choose(entrants: &[Entrant]) -> Option<(&Entrant, Figures)> {
    let winner = |without: Option<usize>| {
        let merit = |entrant: &Entrant| -> f32 {
            let counted = entrant.figures.iter().enumerate().filter(|(f, _)| Some(*f) != without);
            counted.map(|(_, figures)| figures.accuracy + figures.auc).sum()
        };
        entrants.iter().max_by(|a, b| merit(a).total_cmp(&merit(b)))
    };
    let overall = winner(None)?;
    let fair = (0..overall.figures.len()).filter_map(|f| Some(winner(Some(f))?.figures[f]));
    Some((overall, Figures::mean(fair)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn auc_counts_pairs_and_half_of_the_ties() {
        let trials = [(-12.0, false), (-12.0, true), (1.0, false), (12.0, true)];
        assert_eq!(auc(trials.into_iter()), Some(2.5 / 4.0));
        assert_eq!(auc([(1.0, true)].into_iter()), None);
    }

    #[test]
    fn folds_keep_people_whole_and_spread_the_groups() {
        let rows: Vec<_> = (0..10).map(|person| vec![vec![person as f32]; 3]).collect();
        let (examples, dealt) = by_person(&rows, &[0, 0, 0, 0, 0, 1, 1, 1, 1, 1], 5);
        for Fold { train, test, .. } in folds(&examples, &dealt) {
            assert_eq!((train.sizes(), test.sizes()), (vec![12, 12], vec![3, 3]));
            assert!(test.rows.iter().all(|row| !train.rows.contains(row)));
        }
    }

    #[test]
    fn a_lucky_fold_wins_the_choice_but_does_not_raise_the_figure() {
        let entrant = |size, accuracies: [f32; 2]| Entrant {
            kind: ClassifierKind::DecisionTree,
            size: Some(size),
            figures: accuracies.map(|accuracy| Figures { accuracy, auc: 0.5 }).into(),
            held_out: Vec::new(),
        };
        let entrants = [entrant(1, [1.0, 0.25]), entrant(2, [0.5, 0.5])];
        let (winner, figures) = choose(&entrants).unwrap();
        assert_eq!((winner.size, figures.accuracy), (Some(1), 0.375));
    }
}
