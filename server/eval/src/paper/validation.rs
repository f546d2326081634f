//! Section 6.1: balanced samples, split at random into 90% and 10% of their chunks, repeatedly.

use super::options::{Models, Setup};
use super::people::{self, Person, log_odds};
use super::rates::{Rates, chunk_trials};
use crate::metrics::{Trial, roc};
use crate::plot::{Bars, Chart, Plot};
use crate::{Report, Table, progress_bar};
use anyhow::{Context, ensure};
use rand::{SeedableRng, seq::SliceRandom};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;
use serde_json::{Value, json};
use std::path::{Path, PathBuf};
use stillme_features::Samples;
use stillme_models::{ModelKind, paper::Classifier};
use stillme_training::paper::{ModelSettings, draw_evenly};

#[derive(Debug, clap::Args)]
pub struct CrossValidation {
    #[command(flatten)]
    setup: Setup,
    #[command(flatten)]
    models: Models,
    /// Splits for each user, each with a new draw of other people's chunks
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..=1000))]
    repeats: u32,
    /// Writes roc.svg and f1-by-user.svg into this folder
    #[arg(long, value_name = "DIR")]
    plots: Option<PathBuf>,
    /// Writes the SVM's and the MLP's splits as JSON Lines, for other libraries to fit
    #[arg(long, value_name = "FILE")]
    export: Option<PathBuf>,
}

/// One model's splits, user by user.
struct Outcome {
    kind: ModelKind,
    users: Vec<Vec<Tested>>,
}

struct Tested {
    trials: Vec<Trial>,
    exported: Option<String>,
}

impl CrossValidation {
    pub fn run(self) -> anyhow::Result<Report> {
        let settings = self.setup.settings()?;
        let people = people::load(&self.setup.path, &settings)?;
        let fits = self.models.kinds.len() * people.len() * self.repeats as usize;
        let progress = progress_bar(fits, "fitting");
        let outcome = |&kind: &ModelKind| {
            let user = |owner| {
                let split = |repeat| self.test(kind, &settings, &people, owner, repeat);
                (0..self.repeats).map(split).inspect(|_| progress.inc(1)).collect()
            };
            let users =
                (0..people.len()).into_par_iter().map(user).collect::<anyhow::Result<_>>()?;
            Ok(Outcome { kind, users })
        };
        let outcomes = self.models.kinds.iter().map(outcome).collect::<anyhow::Result<Vec<_>>>()?;

        if let Some(path) = &self.export {
            let splits = outcomes.iter().flat_map(|outcome| outcome.users.iter().flatten());
            let lines: String = splits.filter_map(|split| split.exported.as_deref()).collect();
            std::fs::write(path, lines)
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        if let Some(folder) = &self.plots {
            plot(&outcomes, &people, folder)?;
        }
        Ok(self.report(&outcomes, &people, &settings))
    }

    /// The split depends on the seed, the owner and the repeat alone, so all models share it.
    fn test(
        &self,
        kind: ModelKind,
        settings: &ModelSettings,
        people: &[Person],
        owner: usize,
        repeat: u32,
    ) -> anyhow::Result<Tested> {
        let settings = &ModelSettings { seed: settings.seed.wrapping_add(repeat), ..*settings };
        let rng = &mut ChaCha8Rng::seed_from_u64(settings.seed.into());
        rng.set_stream(owner as u64 + 1);
        let Person { name, samples } = &people[owner];
        let others = draw_evenly(&people::others(people, owner), samples.len(), rng);
        ensure!(samples.is_empty() || !others.is_empty(), "only {name:?} has pointer events");
        let own = draw_evenly(&[samples], others.len(), rng);
        let [(own, own_test), (others, others_test)] = [own, others].map(|samples| {
            let mut places: Vec<usize> = (0..samples.len()).collect();
            places.shuffle(rng);
            people::split(&samples, |row| places[row].is_multiple_of(10))
        });

        let own = Person { name: name.clone(), samples: own };
        let model = own.fit(kind, settings, &[&others])?;
        let scores = [&own_test, &others_test].map(|test| log_odds(&model, test));
        let exported = (self.export.is_some() && kind != ModelKind::CnnLstm).then(|| {
            let split = json!({
                "model": kind,
                "training": inputs(&model, &own.samples, &others),
                "test": inputs(&model, &own_test, &others_test),
                "log_odds": scores.concat(),
            });
            format!("{split}\n")
        });
        let trials = chunk_trials(owner, true, &scores[0]);
        Ok(Tested {
            trials: trials.chain(chunk_trials(owner, false, &scores[1])).collect(),
            exported,
        })
    }

    fn report(&self, outcomes: &[Outcome], people: &[Person], settings: &ModelSettings) -> Report {
        let header = |first| std::iter::once(first).chain(Rates::NAMES);
        let title = format!("Mean over {} users, {} split(s) each", people.len(), self.repeats);
        let (mut overall, mut tables) = (Table::new(title, header("model")), Vec::new());
        let mut models = serde_json::Map::new();
        for outcome in outcomes {
            let (name, users) = (outcome.kind.name(), outcome.rates());
            let mut table = Table::new(format!("{name}, for each user"), header("user"));
            let mut by_user = serde_json::Map::new();
            for (person, rates) in people.iter().zip(&users) {
                table.row(rates.cells(&person.name));
                by_user.insert(person.name.clone(), json!(rates));
            }
            overall.row(Rates::mean(&users).cells(name));
            tables.push(table);
            models.insert(name.into(), json!({"overall": Rates::mean(&users), "users": by_user}));
        }
        tables.insert(0, overall);
        let json =
            json!({"chunking": settings.chunking, "repeats": self.repeats, "models": models});
        Report { json, tables }
    }
}

impl Outcome {
    /// For each user, the mean over their splits.
    fn rates(&self) -> Vec<Rates> {
        let mean = |splits: &Vec<Tested>| {
            Rates::mean(&splits.iter().map(|split| Rates::of(&split.trials)).collect::<Vec<_>>())
        };
        self.users.iter().map(mean).collect()
    }
}

/// The scaled chunk means that `model` reads, with their labels.
fn inputs(model: &Classifier, own: &Samples, others: &Samples) -> Value {
    let rows = own.rows().chain(others.rows()).map(|row| model.preprocessor.means(&row));
    let labels = (0..own.len() + others.len()).map(|row| row < own.len());
    json!({"rows": rows.collect::<Vec<_>>(), "own": labels.collect::<Vec<_>>()})
}

fn plot(outcomes: &[Outcome], people: &[Person], folder: &Path) -> anyhow::Result<()> {
    let title = "Held-out chunks of all users";
    let mut curves = Chart::new(title, "others' chunks accepted", "owners' chunks accepted");
    let names = people.iter().map(|person| &person.name);
    let mut bars = Bars::new("F1 for each user", "F1", names).y_range(0.0..1.0);
    for outcome in outcomes {
        let splits = outcome.users.iter().flatten();
        let trials: Vec<Trial> = splits.flat_map(|split| &split.trials).copied().collect();
        curves = curves.line(outcome.kind.name(), roc(&trials));
        bars = bars.series(outcome.kind.name(), outcome.rates().into_iter().map(Rates::f1));
    }
    curves.guide("chance", [(0.0, 0.0), (1.0, 1.0)]).save(&folder.join("roc.svg"))?;
    bars.save(&folder.join("f1-by-user.svg"))
}
