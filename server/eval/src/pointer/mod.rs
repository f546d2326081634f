//! The protocols of the pointer models, and what other protocols share with them.

mod balabit;
pub(crate) mod data;
pub(crate) mod enrol;
mod robustness;
mod strangers;
mod takeover;
mod transform;
pub(crate) mod verification;

use crate::Report;
use anyhow::{Context, ensure};
use data::{Balabit, SapiMouse};
use enrol::Method;
use serde::Deserialize;
use std::path::PathBuf;
use stillme_engine::Policy;
use stillme_models::ModelKind;
use stillme_training::paper::ModelSettings;

#[derive(Debug, clap::Subcommand)]
pub enum Protocol {
    /// Balabit: enrol on the training files, and judge each labelled test session
    Balabit(Arguments),
    /// SapiMouse: users enrolled after the population was fitted, against strangers
    Strangers(Arguments),
    /// Balabit: false challenges, and how soon a stranger who takes over is challenged
    Takeover(Arguments),
    /// SapiMouse: accuracy against the size of the population and the length of enrolment
    Sweep(Arguments),
    /// SapiMouse: accuracy after a change of zoom, screen, position, sampling rate or clock
    Robustness(Arguments),
}

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// The data set's folder
    path: PathBuf,
    /// default, svm, mlp or cnn-lstm
    #[arg(long)]
    model: Option<ModelKind>,
    /// A server configuration, of which the model and policy tables are used
    #[arg(long)]
    config: Option<PathBuf>,
}

/// The other tables are the server's business.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Config {
    model: ModelSettings,
    policy: Policy,
}

impl Protocol {
    pub fn run(self) -> anyhow::Result<Report> {
        match self {
            Self::Balabit(given) => balabit::run(&given.method()?, &Balabit::load(&given.path)?),
            Self::Takeover(given) => takeover::run(&given.method()?, &Balabit::load(&given.path)?),
            Self::Strangers(given) => {
                strangers::run(&given.method()?, &SapiMouse::load(&given.path)?)
            }
            Self::Sweep(given) => {
                strangers::sweep(&given.method()?, &SapiMouse::load(&given.path)?)
            }
            Self::Robustness(given) => {
                robustness::run(&given.method()?, &SapiMouse::load(&given.path)?)
            }
        }
    }
}

impl Arguments {
    fn method(&self) -> anyhow::Result<Method> {
        let read = |path: &PathBuf| {
            let parse = || anyhow::Ok(toml::from_str(&std::fs::read_to_string(path)?)?);
            parse().with_context(|| format!("cannot read {}", path.display()))
        };
        let Config { mut model, policy } =
            self.config.as_ref().map(read).transpose()?.unwrap_or_default();
        model.kind = self.model.unwrap_or(model.kind);
        let tables = [("model", model.problems()), ("policy", policy.problems())];
        let problems: Vec<String> = (tables.iter())
            .flat_map(|(table, problems)| {
                problems.iter().map(move |(key, fault)| format!("{table}.{key} {fault}"))
            })
            .collect();
        ensure!(problems.is_empty(), "{}", problems.join("; "));
        Ok(Method { features: model.features(model.kind), model, policy })
    }
}
