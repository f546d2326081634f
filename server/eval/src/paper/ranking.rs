//! Section 3.3: which of the 31 features tell people apart.

use super::options::Setup;
use super::people;
use crate::{Report, Table, progress_bar};
use serde_json::json;
use stillme_training::paper::rank_features;

#[derive(Debug, clap::Args)]
pub struct Ranking {
    #[command(flatten)]
    setup: Setup,
}

impl Ranking {
    pub fn run(self) -> anyhow::Result<Report> {
        let settings = self.setup.settings()?;
        let people = people::load(&self.setup.path, &settings)?;
        let samples: Vec<_> = people.iter().map(|person| &person.samples).collect();
        let progress = progress_bar(100, "eliminating");
        let report = |done: f32| progress.set_position((100.0 * done) as u64);
        let ranking = rank_features(&samples, &settings, &report)?;

        let title = "Held-out chunks whose author is named, from a feature and those above it";
        let mut table = Table::new(title, ["rank", "feature", "accuracy"]);
        let mut features = Vec::new();
        for (rank, feature) in (1..).zip(ranking) {
            table.row([rank.to_string(), feature.name.into(), format!("{:.3}", feature.accuracy)]);
            features.push(json!({"feature": feature.name, "accuracy": feature.accuracy}));
        }
        Ok(Report { json: json!({"ranking": features}), tables: vec![table] })
    }
}
