//! Typing alone, and fused with the pointer.

pub(crate) mod aalto;
mod fusion;
pub(crate) mod kmt;

use crate::{Report, pointer::enrol::Method};
use anyhow::Context;
use std::path::{Path, PathBuf};
use stillme_events::Recording;
use stillme_features::FeatureSet;

#[derive(Debug, clap::Subcommand)]
pub enum Protocol {
    /// Error rates of typing rhythm, on one sentence and on five
    Typing(aalto::Options),
    /// Error rates of the pointer and of typing, alone and together
    Fusion {
        /// The folder of KMT's raw_kmt_user_*.json files
        path: PathBuf,
    },
}

impl Protocol {
    pub fn run(self) -> anyhow::Result<Report> {
        match self {
            Protocol::Typing(options) => aalto::run(&options),
            Protocol::Fusion { path } => fusion::run(&path),
        }
    }
}

/// A folder's visible entries whose names end in `suffix`, sorted.
pub(crate) fn files_in(folder: &Path, suffix: &str) -> anyhow::Result<Vec<PathBuf>> {
    let entries = std::fs::read_dir(folder).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let entries =
        entries.with_context(|| format!("cannot read the folder {}", folder.display()))?;
    let wanted = |name: &str| name.ends_with(suffix) && !name.starts_with('.');
    let entries = entries.iter().filter(|entry| wanted(&entry.file_name().to_string_lossy()));
    let mut files: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
    files.sort();
    Ok(files)
}

/// Recordings one after another, with the times that they have.
pub(crate) fn joined(parts: &[Recording]) -> Recording {
    Recording {
        pointer: parts.iter().flat_map(|part| &part.pointer).copied().collect(),
        keys: parts.iter().flat_map(|part| &part.keys).copied().collect(),
        app: parts.iter().flat_map(|part| &part.app).cloned().collect(),
    }
}

fn default_method(features: FeatureSet) -> Method {
    Method { features, model: Default::default(), policy: Default::default() }
}
