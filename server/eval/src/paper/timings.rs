//! Section 6.4: how long the first user's models take to score an hour's chunks, and three hours'.

use super::options::{Models, Setup};
use super::people;
use crate::{Report, Table, progress_bar};
use rustix::time::{ClockId, clock_gettime};
use serde_json::json;
use std::{hint::black_box, time::Duration};
use stillme_models::{Scorer, paper::Classifier};

#[derive(Debug, clap::Args)]
pub struct Timings {
    #[command(flatten)]
    setup: Setup,
    #[command(flatten)]
    models: Models,
}

const CHUNKS: [usize; 2] = [3600, 10_000];
const ROUNDS: usize = 3;

impl Timings {
    pub fn run(self) -> anyhow::Result<Report> {
        let mut settings = self.setup.settings()?;
        // A network is as fast with any weights. An SVM's speed does depend on its fit.
        (settings.mlp.most_steps, settings.cnn_lstm.most_steps) = (1, 1);
        let people = people::load(&self.setup.path, &settings)?;
        let rows: Vec<Vec<f32>> = people[0].samples.rows().collect();

        let title = "CPU time from the events' features to log-odds, a chunk at a time";
        let mut table = Table::new(title, ["model", "chunks", "seconds", "µs a chunk"]);
        let mut timings = Vec::new();
        let progress = progress_bar(self.models.kinds.len(), "timing");
        for &kind in progress.wrap_iter(self.models.kinds.iter()) {
            let model = people::fit(kind, &settings, &people, 0)?;
            for chunks in CHUNKS {
                let seconds = best_time(&model, &rows, chunks)?.as_secs_f64();
                let each = format!("{:.2}", seconds * 1e6 / chunks as f64);
                table.row([kind.name().into(), chunks.to_string(), format!("{seconds:.4}"), each]);
                timings.push(json!({"model": kind, "chunks": chunks, "seconds": seconds}));
            }
        }
        Ok(Report { json: json!({"timings": timings}), tables: vec![table] })
    }
}

fn best_time(model: &Classifier, rows: &[Vec<f32>], chunks: usize) -> anyhow::Result<Duration> {
    let now = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime));
    (0..ROUNDS).try_fold(Duration::MAX, |best, _| {
        let start = now()?;
        black_box(rows.iter().cycle().take(chunks).map(|row| model.log_odds(row)).sum::<f32>());
        Ok(best.min(now()? - start))
    })
}
