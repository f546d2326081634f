//! The paper's seven classifiers, for two groups or more.
//!
//! Each is fitted on standardised rows, and kept as plain numbers that are bounded in size, can be
//! stored, and score without allocating.

mod distance;
mod quadratic;
mod trees;

use crate::{GroupError, MOST_GROUPS, spread};
use distance::{Neighbours, SupportVectors};
use quadratic::Quadratic;
use serde::{Deserialize, Serialize};
use trees::Forest;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ClassifierKind {
    NearestNeighbours,
    LogisticRegression,
    Svm,
    Lda,
    NaiveBayes,
    DecisionTree,
    RandomForest,
}

impl ClassifierKind {
    pub const ALL: [ClassifierKind; 7] = [
        Self::NearestNeighbours,
        Self::LogisticRegression,
        Self::Svm,
        Self::Lda,
        Self::NaiveBayes,
        Self::DecisionTree,
        Self::RandomForest,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::NearestNeighbours => "nearest-neighbours",
            Self::LogisticRegression => "logistic-regression",
            Self::Svm => "svm",
            Self::Lda => "lda",
            Self::NaiveBayes => "naive-bayes",
            Self::DecisionTree => "decision-tree",
            Self::RandomForest => "random-forest",
        }
    }

    /// The neighbours, depths or numbers of trees to try. One fit serves them all.
    pub fn sizes(self) -> &'static [usize] {
        match self {
            Self::NearestNeighbours => &[3, 5, 9, 17, distance::MOST_NEIGHBOURS],
            Self::DecisionTree => &[2, 3, 4, 6, 8, trees::MOST_DEPTH],
            Self::RandomForest => &[4, 8, 16, trees::MOST_TREES],
            _ => &[],
        }
    }
}

/// Rows of one width, each with its group.
#[derive(Clone, Debug, Default)]
pub struct Examples {
    pub rows: Vec<Vec<f32>>,
    /// Each is below `groups`.
    pub labels: Vec<usize>,
    pub groups: usize,
}

impl Examples {
    pub fn map(&self, change: impl Fn(&[f32]) -> Vec<f32>) -> Self {
        let rows = self.rows.iter().map(|row| change(row)).collect();
        Self { rows, labels: self.labels.clone(), groups: self.groups }
    }

    pub(crate) fn select(&self, places: impl IntoIterator<Item = usize>) -> Self {
        let example = |place: usize| (self.rows[place].clone(), self.labels[place]);
        let (rows, labels) = places.into_iter().map(example).unzip();
        Self { rows, labels, groups: self.groups }
    }

    /// The rows in each group.
    pub fn sizes(&self) -> Vec<usize> {
        let mut sizes = vec![0; self.groups];
        self.labels.iter().for_each(|label| sizes[*label] += 1);
        sizes
    }

    /// The accuracy of always answering with the largest group.
    pub fn majority_share(&self) -> f32 {
        self.sizes().into_iter().max().unwrap_or(0) as f32 / self.rows.len() as f32
    }

    fn width(&self) -> usize {
        self.rows.first().map_or(0, Vec::len)
    }

    /// About `most` rows, with the groups in proportion and none left out.
    fn thinned(&self, most: usize) -> Self {
        let all: Vec<usize> = (0..self.rows.len()).collect();
        self.select((0..self.groups).flat_map(|group| {
            let own: Vec<usize> = crate::labelled(&all, &self.labels, group).copied().collect();
            let share = (own.len() * most / all.len()).max(16);
            spread(&own, share).copied().collect::<Vec<usize>>()
        }))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Classifier {
    kind: ClassifierKind,
    groups: usize,
    form: Form,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Form {
    Quadratic(Quadratic),
    Neighbours(Neighbours),
    SupportVectors(SupportVectors),
    Forest(Forest),
}

impl Classifier {
    pub fn fit(kind: ClassifierKind, examples: &Examples) -> Result<Self, GroupError> {
        let groups = examples.groups;
        if !(2..=MOST_GROUPS).contains(&groups) || examples.sizes().contains(&0) {
            return Err(GroupError::degenerate(format!(
                "a classifier needs examples of each of 2 to {MOST_GROUPS} groups"
            )));
        }
        if examples.width() == 0 {
            return Err(GroupError::degenerate("no feature varies"));
        }
        let some = &examples.thinned(4096);
        let form = match kind {
            ClassifierKind::NearestNeighbours => Form::Neighbours(Neighbours::fit(some)),
            ClassifierKind::LogisticRegression => Form::Quadratic(Quadratic::logistic(some)?),
            ClassifierKind::Svm => Form::SupportVectors(SupportVectors::fit(some)?),
            ClassifierKind::Lda => Form::Quadratic(Quadratic::discriminant(some)?),
            ClassifierKind::NaiveBayes => Form::Quadratic(Quadratic::naive_bayes(some)?),
            ClassifierKind::DecisionTree => Form::Forest(Forest::single_tree(some)?),
            ClassifierKind::RandomForest => Form::Forest(Forest::random(some)?),
        };
        Ok(Self { kind, groups, form })
    }

    /// The same fit with one of its kind's [`sizes`](ClassifierKind::sizes).
    pub fn sized(mut self, size: Option<usize>) -> Self {
        match (&mut self.form, size) {
            (Form::Neighbours(neighbours), Some(size)) => neighbours.set_count(size),
            (Form::Forest(tree), Some(size)) if self.kind == ClassifierKind::DecisionTree => {
                tree.depth = size;
            }
            (Form::Forest(forest), Some(size)) => forest.keep(size),
            _ => {}
        }
        self
    }

    /// Whether it holds some of the rows that it was fitted on.
    pub fn holds_rows(&self) -> bool {
        matches!(self.form, Form::Neighbours(_) | Form::SupportVectors(_))
    }

    /// `row` must be as wide as the examples were.
    pub fn scores(&self, row: &[f32]) -> Scores {
        let mut scores = Scores { values: [0.0; MOST_GROUPS], groups: self.groups };
        let values = &mut scores.values[..self.groups];
        match &self.form {
            Form::Quadratic(form) => form.score(row, values),
            Form::Neighbours(form) => form.score(row, values),
            Form::SupportVectors(form) => form.score(row, values),
            Form::Forest(form) => form.score(row, values),
        }
        scores
    }
}

/// For each group, the logarithm of how likely it is, up to a shared constant. Not calibrated.
#[derive(Clone, Copy, Debug)]
pub struct Scores {
    values: [f32; MOST_GROUPS],
    groups: usize,
}

impl Scores {
    pub fn best(&self) -> usize {
        (0..self.groups).max_by(|a, b| self.values[*a].total_cmp(&self.values[*b])).unwrap_or(0)
    }

    /// The log-odds of this group against all others.
    pub fn evidence(&self, group: usize) -> f32 {
        const STRONGEST: f32 = 12.0;
        let others = (0..self.groups).filter(|other| *other != group);
        let odds_against: f32 = others.map(|o| (self.values[o] - self.values[group]).exp()).sum();
        (-odds_against.ln()).clamp(-STRONGEST, STRONGEST)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Overlapping discs in a line, so that the middle one has rivals on both sides. The last
    /// column never varies.
    fn discs(groups: usize, phase: f32) -> Examples {
        let row = |n: usize| {
            let (angle, place) = (n as f32 * 2.4 + phase, (n % groups) as f32 - 1.0);
            vec![1.5 * place + 0.5 * angle.sin() + 0.3 * (angle * 3.7).sin(), angle.cos(), 0.0]
        };
        let (rows, labels) = (0..60 * groups).map(|n| (row(n), n % groups)).unzip();
        Examples { rows, labels, groups }
    }

    #[test]
    fn each_classifier_tells_groups_apart_after_being_stored() {
        for (kind, groups) in ClassifierKind::ALL.into_iter().flat_map(|k| [(k, 2), (k, 3)]) {
            let stored =
                || postcard::to_stdvec(&Classifier::fit(kind, &discs(groups, 0.0)).unwrap());
            let bytes = stored().unwrap();
            assert_eq!(bytes, stored().unwrap(), "{kind:?} fits the same twice");
            let classifier: Classifier = postcard::from_bytes(&bytes).unwrap();
            let unseen = discs(groups, 0.7);
            let right = unseen.rows.iter().zip(&unseen.labels).filter(|(row, label)| {
                let scores = classifier.scores(row);
                scores.best() == **label && scores.evidence(**label) > 0.0
            });
            assert!(right.count() > 54 * groups, "{kind:?} with {groups} groups");
        }
    }

    #[test]
    fn a_group_without_examples_is_refused() {
        let examples = Examples { groups: 3, ..discs(2, 0.0) };
        assert!(Classifier::fit(ClassifierKind::Lda, &examples).is_err());
    }
}
