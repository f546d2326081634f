//! The paper's Tables 1 to 5.

use super::{Options, study::Study};
use crate::{Report, Table, progress_bar};
use anyhow::Context;
use rayon::prelude::*;
use serde::Serialize;
use serde_json::json;
use stillme_groups::GroupSettings;
use stillme_groups::attribution::{Shape, Space};
use stillme_groups::classifier::{ClassifierKind, Examples};
use stillme_groups::clustering::{Clusters, cluster};
use stillme_groups::projection::{Pca, Scaler, mean};
use stillme_groups::validation::{self, Entrant, Figures, Fold};

const WINDOWS: [usize; 3] = [3, HEADLINE_WINDOW, 7];
pub const HEADLINE_WINDOW: usize = 5;
const OFFLINE_FOLDS: usize = 3;
const ONLINE_FOLDS: usize = 5;

pub fn tables(
    study: &Study,
    options: &Options,
    settings: &GroupSettings,
) -> anyhow::Result<Report> {
    let items = usize::from(options.items);
    let application = study.application(HEADLINE_WINDOW);
    let samples = study.samples(items, &application);
    let people = Shape::new(&application, settings).people(&samples);
    // Everything below has the users in this order, which does not depend on the file's.
    let rows_of = |window: usize| -> Vec<Vec<Vec<f32>>> {
        let samples = study.samples(items, &study.application(window));
        let means_only = options.means_only || window == 1;
        let width = if means_only { application.features().len() } else { application.width() };
        let cut = |row: Vec<f32>| row[..width].to_vec();
        people.iter().map(|person| samples[person.index].rows().map(cut).collect()).collect()
    };

    let vectors = item_vectors(rows_of(1));
    let points = if options.cluster_items {
        let scaler = Scaler::fit(&vectors);
        let scaled: Vec<Vec<f32>> = vectors.iter().map(|row| scaler.scale(row).collect()).collect();
        let pca = Pca::fit(&scaled, settings.variance_kept, settings.whiten)?;
        scaled.iter().map(|row| pca.project(row)).collect()
    } else {
        Space::fit(&people, settings)?.place_all(&people)
    };
    let Clusters { labels, silhouette, centres } = cluster(&points, settings)?;
    let users = Examples { rows: vectors, labels: labels.clone(), groups: centres.len() };

    let progress = progress_bar(1 + WINDOWS.len(), "cross-validating");
    let offline = Offline::measure(&users, settings)?;
    let online = WINDOWS.map(|window| {
        progress.inc(1);
        Online::measure(window, &rows_of(window), &labels)
    });
    let online = online.into_iter().collect::<anyhow::Result<Vec<Online>>>()?;
    let headline = &online[1];

    let title = format!(
        "{} users in groups of {:?}, silhouette {silhouette:.2}",
        labels.len(),
        users.sizes()
    );
    let mut tables = vec![offline.table(users.majority_share())];
    tables.extend(online.iter().zip(2..).map(|(online, number)| online.table(number)));
    tables.extend([sizes_table(&online), headline.summary(title)]);
    let json = json!({
        "accuracy_by_user": headline.by_user.chosen.figures.accuracy,
        "accuracy_by_window": headline.by_window.chosen.figures.accuracy,
        "majority_share": headline.majority_share,
        "auc_by_user": headline.by_user.chosen.figures.auc,
        "auc_by_window": headline.by_window.chosen.figures.auc,
        "users": labels.len(), "group_sizes": users.sizes(), "silhouette": silhouette,
        "attribution": offline, "windows": online,
    });
    Ok(Report { json, tables })
}

/// Each user as the features of one item after another. Their mean fills in for missing items.
fn item_vectors(users: Vec<Vec<Vec<f32>>>) -> Vec<Vec<f32>> {
    let longest = users.iter().map(Vec::len).max().unwrap_or(0);
    let vector = |mut items: Vec<Vec<f32>>| {
        items.resize(longest, mean(&items));
        items.concat()
    };
    users.into_iter().map(vector).collect()
}

/// All seven classifiers on the same folds.
#[derive(Serialize)]
struct Race {
    /// Those that could be fitted.
    classifiers: Vec<Placing>,
    chosen: Placing,
}

#[derive(Serialize)]
struct Placing {
    classifier: ClassifierKind,
    size: Option<usize>,
    #[serde(flatten)]
    figures: Figures,
}

impl Race {
    fn run(folds: &[Fold]) -> anyhow::Result<Self> {
        let tried =
            ClassifierKind::ALL.par_iter().map(|kind| validation::cross_validate(*kind, folds));
        let kinds: Vec<Vec<Entrant>> = tried.filter_map(Result::ok).collect();
        let placing = |entrants: &Vec<Entrant>| {
            let (winner, figures) = validation::choose(entrants)?;
            Some(Placing { classifier: winner.kind, size: winner.size, figures })
        };
        let chosen = placing(&kinds.concat()).context("no classifier can be fitted")?;
        Ok(Self { classifiers: kinds.iter().filter_map(placing).collect(), chosen })
    }

    fn placing(&self, kind: ClassifierKind) -> Option<&Placing> {
        self.classifiers.iter().find(|placing| placing.classifier == kind)
    }
}

/// Two races side by side.
fn race_table(title: String, races: [(&str, &Race); 2]) -> Table {
    let header =
        races.iter().flat_map(|(name, _)| [format!("accuracy {name}"), format!("AUC {name}")]);
    let mut table = Table::new(title, ["classifier".into()].into_iter().chain(header));
    for kind in ClassifierKind::ALL {
        let cells = races.iter().flat_map(|(_, race)| match race.placing(kind) {
            Some(Placing { figures, .. }) => {
                [figures.accuracy, figures.auc].map(|v| format!("{v:.3}"))
            }
            None => ["-".into(), "-".into()],
        });
        table.row([kind.name().into()].into_iter().chain(cells));
    }
    table
}

/// Table 1: a user's group from all their items.
#[derive(Serialize)]
struct Offline {
    before_pca: Race,
    after_pca: Race,
}

impl Offline {
    fn measure(users: &Examples, settings: &GroupSettings) -> anyhow::Result<Self> {
        let mut folds = validation::folds(users, &validation::deal(&users.labels, OFFLINE_FOLDS));
        let before_pca = Race::run(&folds)?;
        for fold in &mut folds {
            let pca = Pca::fit(&fold.train.rows, settings.variance_kept, settings.whiten)?;
            fold.train = fold.train.map(|row| pca.project(row));
            fold.test = fold.test.map(|row| pca.project(row));
        }
        Ok(Self { before_pca, after_pca: Race::run(&folds)? })
    }

    fn table(&self, majority_share: f32) -> Table {
        let title = format!("Table 1. Identity attribution; majority share {majority_share:.3}");
        race_table(title, [("before PCA", &self.before_pca), ("after PCA", &self.after_pca)])
    }
}

/// Tables 2 to 4: a user's group from one window.
#[derive(Serialize)]
struct Online {
    window: usize,
    majority_share: f32,
    by_window: Race,
    by_user: Race,
}

impl Online {
    fn measure(window: usize, rows: &[Vec<Vec<f32>>], labels: &[usize]) -> anyhow::Result<Self> {
        let (examples, by_user) = validation::by_person(rows, labels, ONLINE_FOLDS);
        let by_window = validation::deal(&examples.labels, ONLINE_FOLDS);
        Ok(Self {
            window,
            majority_share: examples.majority_share(),
            by_window: Race::run(&validation::folds(&examples, &by_window))?,
            by_user: Race::run(&validation::folds(&examples, &by_user))?,
        })
    }

    fn races(&self) -> [(&str, &Race); 2] {
        [("by window", &self.by_window), ("by user", &self.by_user)]
    }

    fn table(&self, number: usize) -> Table {
        let Self { window, majority_share, .. } = self;
        let title = format!("Table {number}. Online authentication with l={window}, r=1");
        race_table(format!("{title}; majority share {majority_share:.3}"), self.races())
    }

    fn summary(&self, title: String) -> Table {
        let header = ["folds", "chosen classifier", "accuracy", "majority share", "AUC"];
        let mut table = Table::new(format!("{title}; l={}", self.window), header);
        for (folds, Race { chosen, .. }) in self.races() {
            let figures = [chosen.figures.accuracy, self.majority_share, chosen.figures.auc];
            let names = [folds, chosen.classifier.name()].map(String::from);
            table.row(names.into_iter().chain(figures.map(|figure| format!("{figure:.3}"))));
        }
        table
    }
}

fn sizes_table(windows: &[Online]) -> Table {
    use ClassifierKind::{DecisionTree, NearestNeighbours, RandomForest};
    let header = ["window", "folds", "neighbours", "tree depth", "trees in the forest"];
    let mut table = Table::new("Table 5. The best parameters", header);
    for online in windows {
        for (folds, race) in online.races() {
            let sizes = [NearestNeighbours, DecisionTree, RandomForest].map(|kind| {
                race.placing(kind).and_then(|best| best.size).map_or("-".into(), |n| n.to_string())
            });
            table.row([online.window.to_string(), folds.into()].into_iter().chain(sizes));
        }
    }
    table
}
