//! stillme's side of tests/peers/speed.py.
//!
//! Reads a model and its inputs as one line of JSON, and answers with a score for each input. For
//! each further line, it scores them all again and answers with the CPU seconds that this took.

use anyhow::Context;
use rustix::time::{ClockId, clock_gettime};
use serde::Deserialize;
use std::{hint::black_box, io::stdin, time::Duration};
use stillme_models::paper::{CnnLstm, Features, Mlp, Svm};

#[derive(Deserialize)]
struct Job {
    model: Model,
    /// Scaled chunk means, or the scaled events of each chunk's sequence.
    inputs: Vec<Features>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Model {
    Svm { support: Vec<(Features, f32)>, gamma: f32, intercept: f32 },
    Mlp(Mlp),
    CnnLstm(CnnLstm),
}

fn main() -> anyhow::Result<()> {
    let line = stdin().lines().next().context("no job on standard input")??;
    let Job { model, inputs } = serde_json::from_str(&line)?;
    match model {
        Model::Svm { support, gamma, intercept } => {
            let svm = Svm::new(&support, gamma, intercept)?;
            serve(inputs.iter(), |means| svm.decide(means))
        }
        Model::Mlp(mlp) => serve(inputs.iter(), |means| mlp.decide(means)),
        Model::CnnLstm(network) => serve(inputs.chunks(network.timesteps), |events| {
            network.decide(|sequence| sequence.copy_from_slice(events))
        }),
    }
}

/// Scores one chunk at a time, as the server does.
fn serve<T>(
    inputs: impl Iterator<Item = T> + Clone,
    score: impl Fn(T) -> f32,
) -> anyhow::Result<()> {
    println!("{:?}", inputs.clone().map(&score).collect::<Vec<_>>());
    for _ in stdin().lines() {
        let start = cpu_time()?;
        black_box(inputs.clone().map(&score).sum::<f32>());
        println!("{}", (cpu_time()? - start).as_secs_f64());
    }
    Ok(())
}

fn cpu_time() -> anyhow::Result<Duration> {
    Ok(clock_gettime(ClockId::ThreadCPUTime).try_into()?)
}
