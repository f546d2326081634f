//! Grid search with cross-validation.
//!
//! Folds are consecutive parts of each user's chunks: with random ones, a test chunk's neighbours
//! would be in training, which rewards settings that learn sessions by heart. A trial is a fixed
//! number of events, so that chunkings of different lengths compete on the same evidence.

use super::grid::{self, Axis, Candidate};
use super::options::{Setup, classifier, read_config};
use super::people::{self, Person};
use crate::metrics::{Trial, auc, eer};
use crate::{Report, Table, progress_bar};
use anyhow::{Context, ensure};
use indicatif::ProgressBar;
use rayon::prelude::*;
use serde_json::json;
use std::path::PathBuf;
use stillme_features::{Samples, kinematic::FEATURES};
use stillme_models::{ModelKind, Scorer, paper::Classifier};
use stillme_training::paper::ModelSettings;

/// Searches a grid of model settings, and writes the best as a configuration
#[derive(Debug, clap::Args)]
pub struct Tune {
    #[command(flatten)]
    setup: Setup,
    /// svm, mlp or cnn-lstm [default: that of --config, or else svm]
    #[arg(long, value_name = "NAME", value_parser = classifier)]
    model: Option<ModelKind>,
    /// A key of [model] and its values, such as svm.gamma=0.1,1,10; repeat it for more keys
    /// [default: a small grid for the model]
    #[arg(long, value_name = "KEY=VALUES")]
    grid: Vec<Axis>,
    /// Parts that each user's chunks are cut into
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(2..=20))]
    folds: u8,
    /// Users whose models are fitted, the first by name; everybody serves as an impostor
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..))]
    owners: u16,
    /// Events of each user that the search reads
    #[arg(long, default_value_t = 60_000, value_parser = clap::value_parser!(u32).range(5000..))]
    events: u32,
    /// Where to write the best settings
    #[arg(long, value_name = "FILE", default_value = "tuned.toml")]
    output: PathBuf,
}

const TRIAL_EVENTS: usize = 500;

/// A candidate's errors on all its trials, with one threshold.
struct Outcome {
    candidate: Candidate,
    auc: f64,
    eer: f64,
}

impl Tune {
    pub fn run(self) -> anyhow::Result<Report> {
        let mut base = self.setup.settings()?;
        let configured = Some(base.kind).filter(|kind| *kind != ModelKind::Default);
        base.kind = self.model.or(configured).unwrap_or(ModelKind::Svm);
        let axes = if self.grid.is_empty() { &grid::usual_axes(base.kind) } else { &self.grid };
        let candidates = grid::candidates(&base, axes)?;
        self.check_output()?;

        let outcomes = self.search(candidates)?;
        let best = &outcomes.first().context("the grid is empty")?.candidate.settings;
        let config = toml::Table::from_iter([("model".into(), toml::Value::try_from(best)?)]);
        let output = self.output.display();
        std::fs::write(&self.output, config.to_string())
            .with_context(|| format!("cannot write {output}"))?;

        let keys = || axes.iter().map(|axis| axis.key.as_str());
        let title =
            format!("Trials of {TRIAL_EVENTS} events. The first row is written to {output}");
        let mut table = Table::new(title, keys().chain(["auc", "eer"]));
        let mut results = Vec::new();
        for Outcome { candidate, auc, eer } in &outcomes {
            let values = || candidate.values.iter().cloned();
            table.row(values().chain([auc, eer].map(|value| format!("{value:.4}"))));
            let values: serde_json::Value = keys().zip(values()).collect();
            results.push(json!({"values": values, "auc": auc, "eer": eer}));
        }
        let json = json!({"output": output.to_string(), "model": best, "candidates": results});
        Ok(Report { json, tables: vec![table] })
    }

    /// Refuses before the search what could not, or should not, be written after it.
    fn check_output(&self) -> anyhow::Result<()> {
        let output = self.output.display();
        let folder = std::path::absolute(&self.output)?.with_file_name(".");
        ensure!(folder.is_dir(), "the folder of {output} does not exist");
        if self.output.exists() {
            let is_ours = read_config(&self.output)?.keys().all(|key| key == "model");
            ensure!(is_ours, "{output} holds more than [model]; choose another --output");
        }
        Ok(())
    }

    /// Best first.
    fn search(&self, mut candidates: Vec<Candidate>) -> anyhow::Result<Vec<Outcome>> {
        let owners = people::list(&self.setup.path)?.len().min(self.owners.into());
        let progress = progress_bar(candidates.len() * usize::from(self.folds) * owners, "tuning");
        // The recordings are read once for each chunking.
        candidates.sort_by_key(|candidate| candidate.settings.chunking.name());
        let (mut read_as, mut people, mut outcomes) = (None, Vec::new(), Vec::new());
        for candidate in candidates {
            let settings = &candidate.settings;
            if read_as.replace(settings.chunking) != Some(settings.chunking) {
                let sample = ModelSettings { most_events: self.events as usize, ..*settings };
                people = people::load(&self.setup.path, &sample)?;
            }
            let trials = self.trials(settings, &people, owners, &progress)?;
            let (auc, eer) = (auc(&trials), eer(&trials));
            outcomes.push(Outcome { candidate, auc, eer });
        }
        outcomes.sort_by(|a, b| b.auc.total_cmp(&a.auc));
        Ok(outcomes)
    }

    fn trials(
        &self,
        settings: &ModelSettings,
        people: &[Person],
        owners: usize,
        progress: &ProgressBar,
    ) -> anyhow::Result<Vec<Trial>> {
        let mut all = Vec::new();
        for fold in 0..self.folds {
            let (training, test): (Vec<Person>, Vec<Samples>) =
                people.iter().map(|person| person.hold_out(fold.into(), self.folds.into())).unzip();
            let trials = |owner: usize| {
                let model = people::fit(settings.kind, settings, &training, owner)
                    .context("a fold leaves part of each user's chunks out; see --folds")?;
                progress.inc(1);
                let by_author = test.iter().enumerate();
                Ok(by_author.flat_map(|(by, rows)| score(&model, owner, by, rows)).collect())
            };
            let trials: anyhow::Result<Vec<Vec<Trial>>> =
                (0..owners).into_par_iter().map(trials).collect();
            all.extend(trials?.concat());
        }
        ensure!(!auc(&all).is_nan(), "fewer than two users have {TRIAL_EVENTS} events in a fold");
        Ok(all)
    }
}

/// A trial for each run of `author`'s chunks that holds [`TRIAL_EVENTS`].
fn score(model: &Classifier, owner: usize, author: usize, samples: &Samples) -> Vec<Trial> {
    let (mut trials, mut log_odds, mut events) = (Vec::new(), Vec::new(), 0);
    for row in samples.rows() {
        log_odds.push(model.log_odds(&row));
        events += row.len() / FEATURES;
        if events >= TRIAL_EVENTS {
            trials.push(Trial::of_chunks(owner, owner == author, &log_odds));
            (log_odds, events) = (Vec::new(), 0);
        }
    }
    trials
}
