//! Section 6.2: people who are not part of the system try every member's model.

use super::options::{Models, Setup};
use super::people::{self, Person, log_odds};
use super::rates::{Rates, chunk_trials};
use crate::{Report, Table, progress_bar};
use anyhow::ensure;
use rayon::prelude::*;
use serde_json::json;
use stillme_features::Samples;

#[derive(Debug, clap::Args)]
pub struct Rejection {
    #[command(flatten)]
    setup: Setup,
    #[command(flatten)]
    models: Models,
    /// The first users, by name, are enrolled, and the rest are outsiders
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u16).range(2..))]
    members: u16,
}

/// Members keep this part of their chunks back: refusing everybody must not look like success.
const PARTS: usize = 5;

/// Of each outsider.
const MOST_CHUNKS: usize = 96;

impl Rejection {
    pub fn run(self) -> anyhow::Result<Report> {
        let settings = self.setup.settings()?;
        let mut people = people::load(&self.setup.path, &settings)?;
        let (count, members) = (people.len(), usize::from(self.members));
        let mut outsiders = Samples::default();
        for Person { mut samples, .. } in people.drain(members.min(count)..) {
            samples.thin(MOST_CHUNKS);
            outsiders.append(samples);
        }
        ensure!(
            !outsiders.is_empty(),
            "--members {members} leaves no outsider among {count} users"
        );
        let (people, held_out): (Vec<Person>, Vec<Samples>) =
            people.iter().map(|person| person.hold_out(0, PARTS)).unzip();

        let title = format!("{} outsiders' chunks against {members} members", count - members);
        let mut table = Table::new(title, ["model", "tnr", "fpr", "owners accepted", "auc"]);
        let mut models = serde_json::Map::new();
        let progress = progress_bar(self.models.kinds.len() * members, "fitting");
        for &kind in &self.models.kinds {
            let test = |owner: usize| {
                let model = people::fit(kind, &settings, &people, owner)?;
                let [own, other] =
                    [&held_out[owner], &outsiders].map(|rows| log_odds(&model, rows));
                progress.inc(1);
                let trials =
                    chunk_trials(owner, true, &own).chain(chunk_trials(owner, false, &other));
                Ok(Rates::of(&trials.collect::<Vec<_>>()))
            };
            let rates =
                (0..members).into_par_iter().map(test).collect::<anyhow::Result<Vec<_>>>()?;
            let rates = Rates::mean(&rates);
            let figures @ [tnr, fpr, tpr, auc] =
                [1.0 - rates.fpr(), rates.fpr(), rates.recall(), rates.auc()];
            table.row([kind.name().into()].into_iter().chain(figures.map(|x| format!("{x:.3}"))));
            models.insert(
                kind.name().into(),
                json!({"tnr": tnr, "fpr": fpr, "tpr": tpr, "auc": auc}),
            );
        }
        let json = json!({"members": members, "outsiders": count - members, "models": models});
        Ok(Report { json, tables: vec![table] })
    }
}
