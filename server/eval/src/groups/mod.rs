//! The `groups` protocol, after Zhang et al. (2019), and the plot of what sets groups apart.

mod export;
mod online;
mod paper;
mod study;

use crate::plot::{Bars, Plot};
use crate::{Report, Table};
use anyhow::{Context, ensure};
use serde::de::{Deserialize, IntoDeserializer, value};
use serde_json::json;
use std::path::PathBuf;
use stillme_engine::Policy;
use stillme_groups::{GroupModel, GroupSettings, clustering::Clustering};
use study::{Columns, Study};

#[derive(Debug, clap::Subcommand)]
pub enum Protocol {
    /// Finds groups in a table of items, and prints the Tables 1 to 5 of Zhang et al.
    Groups(Options),
}

#[derive(Debug, clap::Args)]
pub struct Options {
    /// A table with one row for each item, in the order of work
    path: PathBuf,
    #[command(flatten)]
    columns: Columns,
    /// Items of each user that are learned from. As many again are held out
    #[arg(long, default_value_t = 40, value_parser = clap::value_parser!(u8).range(14..=100))]
    items: u8,
    /// k-means, agglomerative or mean-shift
    #[arg(long, default_value = "k-means", value_parser = clustering)]
    clustering: Clustering,
    /// Whiten the principal components, as the paper does
    #[arg(long)]
    whiten: bool,
    /// For the paper's tables, cluster users by every item's features instead of by their means
    #[arg(long)]
    cluster_items: bool,
    /// For the paper's tables, leave the standard deviations out of each window
    #[arg(long)]
    means_only: bool,
    /// False challenges for one user in eight active hours [default: the policy's]
    #[arg(long)]
    budget: Option<f32>,
    /// Write the enrolled and held-out items into this folder, as recordings with a config
    #[arg(long, value_name = "DIR")]
    export: Option<PathBuf>,
    /// Draw what sets the groups apart into this SVG file
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
}

fn clustering(name: &str) -> Result<Clustering, value::Error> {
    Clustering::deserialize(name.into_deserializer())
}

/// Draws what sets groups apart. Each group has a name and, for each of `features`, its
/// [`effect`](stillme_groups::Contrast::effect).
pub fn plot(features: &[String], groups: &[(String, Vec<f32>)]) -> Bars {
    let bars =
        Bars::new("What sets each group apart", "standard deviations from the others", features);
    groups.iter().fold(bars, |bars, (name, effects)| {
        bars.series(name, effects.iter().copied().map(f64::from))
    })
}

impl Protocol {
    pub fn run(self) -> anyhow::Result<Report> {
        let Protocol::Groups(options) = self;
        let mut policy = Policy::default();
        policy.false_challenges_per_day = options.budget.unwrap_or(policy.false_challenges_per_day);
        if let Some((_, fault)) = policy.problems().first() {
            anyhow::bail!("--budget {fault}");
        }
        let (items, defaults) = (usize::from(options.items), GroupSettings::default());
        let settings = GroupSettings {
            clustering: options.clustering,
            whiten: options.whiten,
            least_items: defaults.least_items.min(items),
            ..defaults
        };
        let study = Study::read(&options.path, &options.columns, settings.least_items)?;
        let split = online::Split::new(&study, items, &settings, &policy)?;
        let mut report = paper::tables(&study, &options, &settings)?;

        report.json["model"] = describe(&split.model, &mut report.tables);
        let trials = split.trials();
        report.json["online"] = split.measure(&trials, &mut report.tables)?;
        report.json["rows_skipped"] = study.rows_skipped.into();
        report.json["users_skipped"] = study.users_skipped.into();
        let mut skipped =
            Table::new("Skipped", ["rows with a missing cell", "users with too few items"]);
        skipped.row([study.rows_skipped, study.users_skipped]);
        report.tables.push(skipped);
        if let Some(folder) = &options.export {
            ensure!(!trials.is_empty(), "nothing to export: no user has {} items", 2 * items);
            export::write(folder, &split, &trials)
                .with_context(|| format!("cannot export to {}", folder.display()))?;
        }
        if let Some(path) = &options.plot {
            plot_model(&split.model).save(path)?;
        }
        Ok(report)
    }
}

fn describe(model: &GroupModel, tables: &mut Vec<Table>) -> serde_json::Value {
    let title = format!(
        "The groups that the server finds, served by {}",
        model.quality().classifier.name()
    );
    let mut table =
        Table::new(title, ["group", "users", "held-out AUC", "verdict", "set apart by"]);
    let groups = model.groups().iter().map(|group| {
        let auc = group.auc.map_or("-".into(), |auc| format!("{auc:.3}"));
        let (members, verdict) = (group.members.to_string(), group.verdict.to_string());
        table.row([&group.name, &members, &auc, &verdict, &group.description()]);
        json!({
            "name": group.name, "members": group.members, "auc": group.auc, "verdict": verdict,
            "description": group.description(), "contrasts": group.contrasts,
        })
    });
    let json = json!({ "groups": groups.collect::<Vec<_>>(), "quality": model.quality() });
    tables.push(table);
    json
}

fn plot_model(model: &GroupModel) -> Bars {
    let first = model.groups().iter().take(1).flat_map(|group| &group.contrasts);
    let features: Vec<String> = first.map(|contrast| contrast.feature.clone()).collect();
    let groups = model.groups().iter().map(|group| {
        (group.name.clone(), group.contrasts.iter().map(|contrast| contrast.effect).collect())
    });
    plot(&features, &groups.collect::<Vec<_>>())
}

#[cfg(test)]
mod tests;
