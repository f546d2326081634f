//! Fits the classifiers of Garabato et al. (2022).

mod networks;
mod preprocess;
mod ranking;
mod rows;
mod settings;
mod svm;
#[cfg(test)]
mod tests;

pub use ranking::{RankedFeature, rank_features};
pub use rows::draw_evenly;
pub use settings::{CnnLstmSettings, MlpSettings, ModelSettings, SvmSettings};

use crate::Unfit;
use crate::calibration::{HeldOut, platt, separation, thresholds, usual_chunks_per_hour};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use rows::{Row, Sides, Split};
use std::fmt::Display;
use stillme_engine::WindowPolicy;
use stillme_features::{Samples, Source, kinematic::FEATURES};
use stillme_models::ModelKind;
use stillme_models::paper::{Classifier, Features, Machine, Preprocessor};

/// [`fit_classifier_for`] the default window.
pub fn fit_classifier(
    kind: ModelKind,
    settings: &ModelSettings,
    own: &Samples,
    others: &[&Samples],
    progress: &(dyn Fn(f32) + Sync),
) -> Result<Classifier, Unfit> {
    fit_classifier_for(&WindowPolicy::default(), kind, settings, own, others, progress)
}

/// Fits `own` against `others` on the calling thread, with thresholds that suit `window`.
/// `progress` is told the share of the work that is done.
pub fn fit_classifier_for(
    window: &WindowPolicy,
    kind: ModelKind,
    settings: &ModelSettings,
    own: &Samples,
    others: &[&Samples],
    progress: &(dyn Fn(f32) + Sync),
) -> Result<Classifier, Unfit> {
    if let Some((key, fault)) = settings.problems().first() {
        return Err(Unfit::Degenerate(format!("model.{key} {fault}")));
    }
    if own.len() < settings.least_chunks() {
        return Err(Unfit::TooLittleData { have: own.len(), need: settings.least_chunks() });
    }
    let rng = &mut ChaCha8Rng::seed_from_u64(settings.seed.into());
    let Split { training, held_out } = Split::draw(own, others, settings.most_chunks(), rng)?;
    if never_varies(&training.own) {
        return Err(Unfit::Degenerate("every feature is constant: the pointer never moves".into()));
    }
    let (preprocessor, machine) = fit_machine(kind, settings, &training, rng, progress)?;

    let scores = held_out.map(|row| machine.decide(&preprocessor, row));
    let calibration = platt(&scores.own, &scores.others);
    let log_odds = scores.map(|score| calibration.log_odds(*score));
    let owner = HeldOut {
        log_odds: &log_odds.own,
        // Held-out rows share their sessions with training rows, so they cannot show how another
        // day would differ. One session is the calibration's most cautious case.
        sessions: 1,
        chunks_per_hour: chunks_per_hour(&held_out.own),
    };
    progress(1.0);
    Ok(Classifier {
        chunking: settings.chunking,
        preprocessor,
        machine,
        calibration,
        thresholds: thresholds(owner, window),
        separation: separation(&log_odds.own, &log_odds.others),
    })
}

fn fit_machine(
    kind: ModelKind,
    settings: &ModelSettings,
    rows: &Sides<Row>,
    rng: &mut ChaCha8Rng,
    progress: &dyn Fn(f32),
) -> Result<(Preprocessor, Machine), Unfit> {
    let events = preprocess::some_events(rows.all());
    let cleaner = preprocess::fit_cleaner(&events, settings);
    if kind == ModelKind::CnnLstm {
        let clean: Vec<Features> = events.iter().map(|event| cleaner.clean(event)).collect();
        let preprocessor = Preprocessor { cleaner, scale: preprocess::standard(clean.iter()) };
        let network = networks::fit_cnn_lstm(rows, &preprocessor, settings, rng, progress)?;
        return Ok((preprocessor, Machine::CnnLstm(network)));
    }
    let means = rows.map(|row| cleaner.means(row));
    let scale = preprocess::min_max(means.all());
    let means = means.map(|means| scale.apply(*means));
    let machine = match kind {
        ModelKind::Svm => Machine::Svm(svm::fit(&means, &settings.svm, rng)?),
        ModelKind::Mlp => Machine::Mlp(networks::fit_mlp(&means, settings, rng, progress)?),
        _ => return Err(Unfit::Degenerate(format!("{} is not a classifier", kind.name()))),
    };
    Ok((Preprocessor { cleaner, scale }, machine))
}

/// The usual rate is that of chunks of 100 events.
fn chunks_per_hour(rows: &[Row]) -> f32 {
    let events = rows.iter().map(|row| row.len() / FEATURES).sum::<usize>();
    usual_chunks_per_hour(Source::Pointer) * (100 * rows.len()) as f32 / events as f32
}

fn never_varies(rows: &[Row]) -> bool {
    let mut events = rows.iter().flat_map(|row| row.chunks(FEATURES));
    events.next().is_none_or(|first| events.all(|event| event == first))
}

fn diverged(cause: impl Display) -> Unfit {
    Unfit::Degenerate(format!("training did not converge: {cause}"))
}
