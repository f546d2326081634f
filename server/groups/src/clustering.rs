//! Three ways to cluster people, and the silhouette that picks the number of groups.

use crate::projection::{matrix, mean};
use crate::{GroupError, GroupSettings, labelled, spread};
use linfa::prelude::{DatasetBase, Fit, SilhouetteScore};
use ndarray::Array1;
use serde::{Deserialize, Serialize};
use stillme_kernels::squared_distance;

/// Two of the methods, and the silhouette, take time in the square of the number of people. So
/// centres are found on a sample, and then everybody joins the nearest.
const MOST_CLUSTERED: usize = 2000;
const MOST_FOR_SILHOUETTE: usize = 500;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Clustering {
    KMeans,
    /// With Ward's linkage.
    Agglomerative,
    MeanShift,
}

#[derive(Clone, Debug)]
pub struct Clusters {
    /// The largest group first.
    pub centres: Vec<Vec<f32>>,
    /// The nearest centre of each point.
    pub labels: Vec<usize>,
    pub silhouette: f32,
}

type Centres = Vec<Vec<f32>>;

/// The partition with the best silhouette, of those whose groups are all large enough.
pub fn cluster(points: &[Vec<f32>], settings: &GroupSettings) -> Result<Clusters, GroupError> {
    let by_share = (points.len() as f32 * settings.least_share).ceil() as usize;
    let least_members = settings.least_members.max(by_share).max(1);
    let no_groups = GroupError::NoGroups { least_members };
    if points.len() < 2 * least_members || points[0].is_empty() {
        return Err(no_groups);
    }
    let sample: Vec<Vec<f32>> = spread(points, MOST_CLUSTERED).cloned().collect();
    let counts = 2..=settings.most_groups.min(sample.len());
    let candidates = match settings.clustering {
        Clustering::KMeans => counts.map(|k| k_means(&sample, k)).collect::<Result<_, _>>()?,
        Clustering::Agglomerative => ward(&sample, settings.most_groups),
        Clustering::MeanShift => mean_shifts(&sample),
    };
    candidates
        .into_iter()
        .filter_map(|centres| without_small_groups(points, centres, least_members, settings))
        .max_by(|a, b| a.silhouette.total_cmp(&b.silhouette))
        .ok_or(no_groups)
}

/// The mean silhouette, from -1 to 1: how much nearer people are to their group than to the next.
pub(crate) fn silhouette(points: &[Vec<f32>], labels: &[usize]) -> f32 {
    let sample: Vec<Vec<f32>> = spread(points, MOST_FOR_SILHOUETTE).cloned().collect();
    let labels: Array1<usize> = spread(labels, MOST_FOR_SILHOUETTE).copied().collect();
    let score = DatasetBase::new(matrix(&sample), labels).silhouette_score();
    // Identical points give 0/0.
    score.ok().filter(|score| score.is_finite()).unwrap_or(0.0) as f32
}

pub(crate) fn nearest(centres: &[Vec<f32>], point: &[f32]) -> usize {
    let distances = centres.iter().map(|centre| squared_distance(centre, point)).enumerate();
    distances.min_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |(index, _)| index)
}

/// Dissolves the smallest group into its neighbours until all are large enough, so that a few
/// outliers neither form a group nor hide the others.
fn without_small_groups(
    points: &[Vec<f32>],
    mut centres: Centres,
    least_members: usize,
    settings: &GroupSettings,
) -> Option<Clusters> {
    let label = |centres: &Centres| points.iter().map(|p| nearest(centres, p)).collect::<Vec<_>>();
    while centres.len() >= 2 {
        let mut sized: Vec<(usize, Vec<f32>)> = centres.iter().map(|c| (0, c.clone())).collect();
        label(&centres).into_iter().for_each(|label| sized[label].0 += 1);
        sized.sort_by_key(|(size, _)| std::cmp::Reverse(*size));
        let smallest = sized.last()?.0;
        centres = sized.into_iter().map(|(_, centre)| centre).collect();
        if smallest >= least_members && centres.len() <= settings.most_groups {
            let labels = label(&centres);
            return Some(Clusters { silhouette: silhouette(points, &labels), centres, labels });
        }
        centres.pop();
    }
    None
}

fn k_means(points: &[Vec<f32>], count: usize) -> Result<Centres, GroupError> {
    let fitted = linfa_clustering::KMeans::params(count).fit(&DatasetBase::from(matrix(points)));
    let fitted = fitted.map_err(GroupError::degenerate)?;
    let centres = fitted.centroids().rows().into_iter();
    Ok(centres.map(|centre| centre.iter().map(|part| *part as f32).collect()).collect())
}

/// The centres at each of the last merges.
fn ward(points: &[Vec<f32>], most_groups: usize) -> Vec<Centres> {
    let mut distances = pairwise_distances(points);
    let tree = kodama::linkage(&mut distances, points.len(), kodama::Method::Ward);
    let mut labels: Vec<usize> = (0..points.len()).collect();
    let mut cuts = Vec::new();
    for (done, step) in tree.steps().iter().enumerate() {
        if points.len() - done <= most_groups {
            let centres = (0..points.len() + done).map(|id| mean(labelled(points, &labels, id)));
            cuts.push(centres.filter(|centre| !centre.is_empty()).collect());
        }
        let merged = labels.iter_mut().filter(|id| [step.cluster1, step.cluster2].contains(id));
        merged.for_each(|id| *id = points.len() + done);
    }
    cuts
}

/// The modes of the density, at bandwidths that hold from 5% to 40% of all pairs.
fn mean_shifts(points: &[Vec<f32>]) -> Vec<Centres> {
    let seeds: Vec<Vec<f32>> = spread(points, 100).cloned().collect();
    let mut distances = pairwise_distances(&seeds);
    distances.sort_by(f32::total_cmp);
    let bandwidths = [5, 10, 15, 20, 30, 40].map(|share| distances[distances.len() * share / 100]);
    bandwidths.iter().map(|bandwidth| modes(points, &seeds, bandwidth * bandwidth)).collect()
}

fn modes(points: &[Vec<f32>], seeds: &[Vec<f32>], squared_radius: f32) -> Centres {
    let near = |a: &[f32], b: &[f32]| squared_distance(a, b) <= squared_radius;
    let climb = |seed: &Vec<f32>| {
        let mut mode = seed.clone();
        for _ in 0..50 {
            let next = mean(points.iter().filter(|point| near(point, &mode)));
            if next.is_empty() || next == mode {
                break;
            }
            mode = next;
        }
        (points.iter().filter(|point| near(point, &mode)).count(), mode)
    };
    let mut found: Vec<(usize, Vec<f32>)> = seeds.iter().map(climb).collect();
    found.sort_by_key(|(density, _)| std::cmp::Reverse(*density));
    let mut modes = Centres::new();
    for (_, mode) in found {
        if !modes.iter().any(|denser| near(denser, &mode)) {
            modes.push(mode);
        }
    }
    modes
}

fn pairwise_distances(points: &[Vec<f32>]) -> Vec<f32> {
    let pairs = (0..points.len()).flat_map(|a| (a + 1..points.len()).map(move |b| (a, b)));
    pairs.map(|(a, b)| squared_distance(&points[a], &points[b]).sqrt()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const METHODS: [Clustering; 3] =
        [Clustering::KMeans, Clustering::Agglomerative, Clustering::MeanShift];

    fn blobs(blobs: &[(usize, f32, f32)]) -> Vec<Vec<f32>> {
        let point = |n: usize, x, y| vec![x + (n as f32).sin(), y + (n as f32 * 2.3).cos()];
        blobs.iter().flat_map(|&(count, x, y)| (0..count).map(move |n| point(n, x, y))).collect()
    }

    fn labels(points: &[Vec<f32>], clustering: Clustering) -> Result<Vec<usize>, GroupError> {
        cluster(points, &GroupSettings { clustering, ..Default::default() }).map(|c| c.labels)
    }

    #[test]
    fn each_method_finds_three_blobs_and_puts_the_largest_first() {
        let points = blobs(&[(15, 0.0, 0.0), (30, 9.0, 0.0), (20, 4.0, 8.0)]);
        let expected = [vec![2; 15], vec![0; 30], vec![1; 20]].concat();
        for method in METHODS {
            assert_eq!(labels(&points, method).unwrap(), expected, "{method:?}");
        }
    }

    #[test]
    fn outliers_join_the_nearest_group() {
        let points = blobs(&[(30, 0.0, 0.0), (20, 9.0, 0.0), (2, 60.0, 0.0)]);
        for method in METHODS {
            assert_eq!(labels(&points, method).unwrap(), [vec![0; 30], vec![1; 22]].concat());
        }
    }

    #[test]
    fn identical_people_form_no_groups() {
        for method in METHODS {
            let found = labels(&vec![vec![1.0, 2.0]; 20], method);
            assert_eq!(found, Err(GroupError::NoGroups { least_members: 5 }));
        }
    }
}
