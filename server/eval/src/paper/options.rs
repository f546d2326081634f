//! Arguments that the experiments share.

use anyhow::{Context, bail};
use std::path::{Path, PathBuf};
use stillme_features::kinematic::Chunking;
use stillme_models::ModelKind;
use stillme_training::paper::ModelSettings;

#[derive(Debug, clap::Args)]
pub struct Setup {
    /// A folder of <user>/<recording>, or Balabit's own folder
    pub path: PathBuf,
    /// A configuration file, whose [model] table replaces the default settings
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// 100-events, 200-events, 500-events, 1s, 2s or 5s
    #[arg(long)]
    chunking: Option<Chunking>,
}

impl Setup {
    pub fn settings(&self) -> anyhow::Result<ModelSettings> {
        let mut settings = ModelSettings::default();
        if let Some(path) = &self.config
            && let Some(model) = read_config(path)?.remove("model")
        {
            settings = checked(model).with_context(|| format!("in {}", path.display()))?;
        }
        settings.chunking = self.chunking.unwrap_or(settings.chunking);
        Ok(settings)
    }
}

#[derive(Debug, clap::Args)]
pub struct Models {
    /// svm, mlp or cnn-lstm; repeat it for several
    #[arg(long = "model", value_name = "NAME", value_parser = classifier)]
    #[arg(value_delimiter = ',', default_value = "svm,mlp,cnn-lstm")]
    pub kinds: Vec<ModelKind>,
}

pub fn classifier(name: &str) -> Result<ModelKind, String> {
    let kind = name.parse().ok().filter(|kind| *kind != ModelKind::Default);
    kind.ok_or_else(|| "the paper's models are svm, mlp and cnn-lstm".into())
}

pub fn read_config(path: &Path) -> anyhow::Result<toml::Table> {
    let read = || anyhow::Ok(std::fs::read_to_string(path)?.parse()?);
    read().with_context(|| format!("cannot read the configuration {}", path.display()))
}

/// The settings of a `[model]` table, if the server would take them.
pub fn checked(model: toml::Value) -> anyhow::Result<ModelSettings> {
    let settings: ModelSettings = model.try_into()?;
    let faults = settings.problems().into_iter().map(|(key, fault)| format!("model.{key} {fault}"));
    let faults: Vec<String> = faults.collect();
    if !faults.is_empty() {
        bail!(faults.join("; "));
    }
    Ok(settings)
}
