//! The combinations of settings that a search tries.

use super::options::checked;
use anyhow::{Context, ensure};
use serde::Deserialize;
use std::str::FromStr;
use stillme_models::ModelKind;
use stillme_training::paper::ModelSettings;
use toml::Value;

/// A key below `[model]`, and the values to try for it: `svm.c=1,10,100`.
#[derive(Clone, Debug)]
pub struct Axis {
    pub key: String,
    values: Vec<String>,
}

pub struct Candidate {
    /// Its value on each axis.
    pub values: Vec<String>,
    pub settings: ModelSettings,
}

const MOST_CANDIDATES: usize = 1000;

impl FromStr for Axis {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (key, values) = text.split_once('=').ok_or("write it as KEY=VALUE,VALUE")?;
        let values = values.split(',').map(|value| value.trim().into()).collect();
        Ok(Self { key: key.trim().trim_start_matches("model.").into(), values })
    }
}

/// A few values around those of Table 3.
pub fn usual_axes(kind: ModelKind) -> Vec<Axis> {
    let axes = match kind {
        ModelKind::Mlp => ["mlp.neurons=10,20,50", "mlp.activation=tanh,relu"],
        ModelKind::CnnLstm => ["cnn_lstm.convolution_layers=0,1,2", "cnn_lstm.lstm_layers=0,1,2"],
        _ => ["svm.c=1,10,100", "svm.gamma=0.1,1,10"],
    };
    axes.into_iter().flat_map(str::parse).collect()
}

/// `base` with every combination of the axes' values. All are checked before any is fitted.
pub fn candidates(base: &ModelSettings, axes: &[Axis]) -> anyhow::Result<Vec<Candidate>> {
    let mut combinations = vec![Vec::new()];
    for (place, axis) in axes.iter().enumerate() {
        ensure!(axes[..place].iter().all(|a| a.key != axis.key), "{:?} is given twice", axis.key);
        let count = combinations.len() * axis.values.len();
        ensure!(count <= MOST_CANDIDATES, "the grid has over {MOST_CANDIDATES} combinations");
        let extend = |start: Vec<String>| {
            axis.values.iter().map(move |value| [&start[..], std::slice::from_ref(value)].concat())
        };
        combinations = combinations.into_iter().flat_map(extend).collect();
    }
    let candidate = |values: Vec<String>| {
        let mut model = Value::try_from(base)?;
        for (Axis { key, .. }, text) in axes.iter().zip(&values) {
            let slot = key.split('.').try_fold(&mut model, |table, name| table.get_mut(name));
            // A bare word is not TOML, but is how people write a string on a command line.
            let value = Value::deserialize(toml::de::ValueDeserializer::new(text));
            *slot.with_context(|| format!("[model] has no setting {key:?}"))? =
                value.unwrap_or_else(|_| text.as_str().into());
        }
        let settings = checked(model).with_context(|| format!("in the grid, at {values:?}"))?;
        ensure!(settings.kind != ModelKind::Default, "the default model has no settings to tune");
        Ok(Candidate { values, settings })
    };
    combinations.into_iter().map(candidate).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use stillme_features::kinematic::Chunking;

    fn grid(axes: &[&str]) -> anyhow::Result<Vec<Candidate>> {
        let base = ModelSettings { kind: ModelKind::Svm, ..ModelSettings::default() };
        candidates(&base, &axes.iter().map(|axis| axis.parse().unwrap()).collect::<Vec<_>>())
    }

    #[test]
    fn every_combination_is_tried() {
        let all = grid(&["svm.c=1, 0.5", "chunking=2s,200-events", "log_scale=false"]).unwrap();
        let tried = all.iter().map(|one| (one.settings.svm.c, one.settings.chunking));
        let (time, size) = (Chunking::Seconds2, Chunking::Events200);
        assert_eq!(tried.collect::<Vec<_>>(), [(1.0, time), (1.0, size), (0.5, time), (0.5, size)]);
        assert!(all.iter().all(|one| !one.settings.log_scale));
    }

    #[test]
    fn the_usual_grids_are_valid() {
        for (kind, count) in [(ModelKind::Svm, 9), (ModelKind::Mlp, 6), (ModelKind::CnnLstm, 9)] {
            let base = ModelSettings { kind, ..ModelSettings::default() };
            assert_eq!(candidates(&base, &usual_axes(kind)).unwrap().len(), count);
        }
    }

    #[test]
    fn a_bad_grid_names_its_fault() {
        let many = format!("seed={}", ["1"; 1001].join(","));
        for (axes, fault) in [
            (&["svm.cost=1"][..], "no setting \"svm.cost\""),
            (&["svm.c=1,nan"], "model.svm.c must be"),
            (&["svm.c=high"], "invalid type"),
            (&["svm.c=1", "svm.c=2"], "given twice"),
            (&["kind=default"], "no settings to tune"),
            (&[many.as_str()], "over 1000"),
        ] {
            let error = format!("{:#}", grid(axes).err().unwrap());
            assert!(error.contains(fault), "{error}");
        }
    }
}
