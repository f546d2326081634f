//! The decision tree and the random forest. linfa finds the splits. It keeps only a leaf's winner,
//! so the groups' shares are counted here.

use super::Examples;
use crate::GroupError;
use linfa::prelude::{Dataset, Fit};
use linfa_trees::{DecisionTree, TreeNode};
use ndarray::{Array1, Array2};
use rand::{Rng, SeedableRng, seq::index};
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};

pub(super) const MOST_DEPTH: usize = 10;
pub(super) const MOST_TREES: usize = 24;
const ROWS_OF_A_FOREST_TREE: usize = 768;
const ROWS_OF_A_SINGLE_TREE: usize = 2048;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Forest {
    /// Each tree's root is its last node.
    trees: Vec<Vec<Node>>,
    /// Splits below this are not followed.
    pub depth: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Node {
    /// Of each group, among the examples that came this way.
    shares: Vec<f32>,
    split: Option<Split>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Split {
    column: usize,
    value: f32,
    /// The nodes for rows up to the value, and above it.
    children: [usize; 2],
}

impl Forest {
    pub fn single_tree(examples: &Examples) -> Result<Self, GroupError> {
        let columns: Vec<usize> = (0..examples.width()).collect();
        let sample = examples.thinned(ROWS_OF_A_SINGLE_TREE);
        let tree = grow(examples, &sample, &columns, &mut ChaCha8Rng::seed_from_u64(0))?;
        Ok(Self { trees: vec![tree], depth: MOST_DEPTH })
    }

    /// Each tree gets a bootstrap sample of the rows and a random part of the columns.
    pub fn random(examples: &Examples) -> Result<Self, GroupError> {
        let mut rng = ChaCha8Rng::seed_from_u64(0);
        let (count, width) = (examples.rows.len(), examples.width());
        let column_count = ((2.0 * (width as f32).sqrt()) as usize).min(width);
        let trees = (0..MOST_TREES).map(|_| {
            let drawn = (0..count.min(ROWS_OF_A_FOREST_TREE)).map(|_| rng.random_range(0..count));
            let sample = examples.select(drawn);
            let columns = index::sample(&mut rng, width, column_count).into_vec();
            grow(examples, &sample, &columns, &mut rng)
        });
        Ok(Self { trees: trees.collect::<Result<_, _>>()?, depth: MOST_DEPTH })
    }

    pub fn keep(&mut self, trees: usize) {
        self.trees.truncate(trees.max(1));
    }

    pub fn score(&self, row: &[f32], scores: &mut [f32]) {
        for nodes in &self.trees {
            let path = std::iter::successors(nodes.last(), |node| {
                let Split { column, value, children } = node.split?;
                nodes.get(children[usize::from(row[column] > value)])
            });
            if let Some(leaf) = path.take(self.depth + 1).last() {
                scores.iter_mut().zip(&leaf.shares).for_each(|(sum, share)| *sum += share);
            }
        }
        scores.iter_mut().for_each(|sum| *sum = (*sum / self.trees.len() as f32).max(1e-3).ln());
    }
}

/// Finds splits on `columns` of `sample`, and counts all `examples` into the nodes.
fn grow(
    examples: &Examples,
    sample: &Examples,
    columns: &[usize],
    rng: &mut ChaCha8Rng,
) -> Result<Vec<Node>, GroupError> {
    // linfa skips a split if the next value in the whole column is the same, even where that row is
    // in another node. A little noise keeps it from missing most splits on ratings and counts.
    let records = Array2::from_shape_fn((sample.rows.len(), columns.len()), |(row, column)| {
        sample.rows[row][columns[column]] + rng.random_range(-0.01..0.01)
    });
    // It also breaks a tie between groups by hash order, so no two groups weigh quite the same.
    let weights = sample.labels.iter().map(|label| 1.0 + *label as f32 / 1024.0).collect();
    let dataset = Dataset::new(records, Array1::from(sample.labels.clone())).with_weights(weights);
    let params = DecisionTree::params().max_depth(Some(MOST_DEPTH)).min_weight_leaf(2.0);
    let fitted = params.fit(&dataset).map_err(GroupError::degenerate)?;
    let mut builder = Builder { examples, columns, nodes: Vec::new() };
    let even = vec![1.0 / examples.groups as f32; examples.groups];
    builder.add(fitted.root_node(), (0..examples.rows.len()).collect(), &even);
    Ok(builder.nodes)
}

struct Builder<'a> {
    examples: &'a Examples,
    columns: &'a [usize],
    nodes: Vec<Node>,
}

impl Builder<'_> {
    /// Adds a node after its descendants, and returns its place. The parent's shares count as one
    /// more example, which keeps small leaves modest.
    fn add(&mut self, fitted: &TreeNode<f32, usize>, rows: Vec<usize>, parent: &[f32]) -> usize {
        let mut shares = parent.to_vec();
        rows.iter().for_each(|row| shares[self.examples.labels[*row]] += 1.0);
        shares.iter_mut().for_each(|share| *share /= rows.len() as f32 + 1.0);
        let split = match fitted.children()[..] {
            [Some(low), Some(high)] => {
                let (column, value, _) = fitted.split();
                let column = self.columns[column];
                let (above, below) =
                    rows.into_iter().partition(|row| self.examples.rows[*row][column] > value);
                let children = [self.add(low, below, &shares), self.add(high, above, &shares)];
                Some(Split { column, value, children })
            }
            _ => None,
        };
        self.nodes.push(Node { shares, split });
        self.nodes.len() - 1
    }
}
