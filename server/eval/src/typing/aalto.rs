//! `eval typing`: half of the typists enrol, the other half are impostors, and then they swap.

use super::{default_method, joined};
use crate::metrics::Trial;
use crate::pointer::verification::Verification;
use crate::{Report, Table};
use anyhow::ensure;
use rayon::prelude::*;
use std::path::{Path, PathBuf};
use stillme_events::Recording;
use stillme_features::{FeatureSet, Samples};
use stillme_recordings::read_sentences;

const ENROLLED_SENTENCES: usize = 10;
const TRIED_SENTENCES: usize = 5;
/// Who tries each profile.
const IMPOSTORS: usize = 10;

/// Each kind of trial, by its key in the JSON report.
const KINDS: [&str; 3] = ["one_sentence", "five_sentences", "fifteen_keystrokes"];

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The folder of Aalto's *_keystrokes.txt files
    path: PathBuf,
    /// Use the typists that the features were chosen on, instead of the other half
    #[arg(long)]
    development: bool,
    /// Use only this many typists, of whom half are enrolled at a time
    #[arg(long, value_name = "COUNT")]
    typists: Option<usize>,
    /// Enrol on only this many of the ten sentences' keystrokes
    #[arg(long, value_name = "COUNT")]
    keystrokes: Option<usize>,
}

struct Typist {
    name: String,
    enrolment: Recording,
    /// The recordings of each of [`KINDS`].
    attempts: [Vec<Recording>; KINDS.len()],
}

pub fn run(options: &Options) -> anyhow::Result<Report> {
    let typists = load(options)?;
    let method = default_method(FeatureSet::Typing);
    let (first, second) = typists.split_at(typists.len() / 2);
    let mut trials: [Vec<Trial>; KINDS.len()] = Default::default();
    for (owners, strangers, first_user) in [(first, second, 0), (second, first, first.len())] {
        let people: Vec<Samples> =
            owners.iter().map(|one| method.samples([&one.enrolment])).collect();
        let scorers = method.enrol_all(&people)?;
        for (kind, trials) in trials.iter_mut().enumerate() {
            trials.par_extend(scorers.par_iter().enumerate().flat_map_iter(|(index, scorer)| {
                let impostors = strangers.iter().cycle().skip(index * IMPOSTORS % strangers.len());
                let impostors =
                    impostors.take(IMPOSTORS.min(strangers.len())).map(|one| (one, false));
                let method = &method;
                impostors.chain([(&owners[index], true)]).flat_map(move |(typist, genuine)| {
                    typist.attempts[kind].iter().map(move |attempt| {
                        let log_odds = method.log_odds(scorer, attempt.events());
                        Trial::of_chunks(first_user + index, genuine, &log_odds)
                    })
                })
            }));
        }
    }

    let names: Vec<&str> = typists.iter().map(|typist| typist.name.as_str()).collect();
    let title = format!("{} Aalto typists, against impostors who never enrolled", typists.len());
    let mut table = Verification::table(&title, "trial");
    let mut errors =
        Table::new("Trials that are wrong with 95% confidence", ["trial", "owners", "impostors"]);
    let mut json = serde_json::json!({"typists": typists.len()});
    for (kind, trials) in KINDS.into_iter().zip(&trials) {
        let verification = Verification::of(trials, &names)?;
        let overconfident = [true, false].map(|genuine| overconfident(trials, genuine));
        table.row(verification.cells(kind.replace('_', " ")));
        let [owners, impostors] = overconfident.map(|share| format!("{:.2}%", 100.0 * share));
        errors.row([kind.replace('_', " "), owners, impostors]);
        json[kind] = serde_json::to_value(verification)?;
        json[kind]["overconfident_owners_and_impostors"] = overconfident.as_slice().into();
    }
    Ok(Report { json, tables: vec![table, errors] })
}

/// In the order of the typists' numbers.
pub fn files(folder: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let mut files = super::files_in(folder, "_keystrokes.txt")?;
    files.sort_by_key(|file| file.as_os_str().len());
    Ok(files)
}

/// Typists with fewer than fifteen sentences are left out.
fn load(options: &Options) -> anyhow::Result<Vec<Typist>> {
    let part = files(&options.path)?.into_iter().skip(usize::from(!options.development)).step_by(2);
    let files: Vec<PathBuf> = part.take(options.typists.unwrap_or(usize::MAX)).collect();
    let read = |file: &PathBuf| Ok(Typist::new(file, &read_sentences(file)?, options.keystrokes));
    let typists: anyhow::Result<Vec<_>> = files.par_iter().map(read).collect();
    let typists: Vec<Typist> = typists?.into_iter().flatten().collect();
    ensure!(
        typists.len() >= 2,
        "this half of the *_keystrokes.txt files in {} gives {} typists with fifteen sentences, \
         and at least 2 are needed",
        options.path.display(),
        typists.len()
    );
    Ok(typists)
}

impl Typist {
    fn new(file: &Path, sentences: &[Recording], keystrokes: Option<usize>) -> Option<Self> {
        let (enrolled, rest) = sentences.split_at_checked(ENROLLED_SENTENCES)?;
        let tried = rest.get(..TRIED_SENTENCES)?;
        let cut = |mut recording: Recording, most| {
            recording.keys.truncate(most);
            recording
        };
        Some(Self {
            name: file.file_stem()?.to_string_lossy().replace("_keystrokes", ""),
            enrolment: cut(joined(enrolled), keystrokes.unwrap_or(usize::MAX)),
            attempts: [tried.to_vec(), vec![joined(tried)], vec![cut(joined(tried), 15)]],
        })
    }
}

/// The share of one side's trials that the model gives to the other side at odds of 19 to 1.
fn overconfident(trials: &[Trial], genuine: bool) -> f64 {
    let scores =
        || trials.iter().filter(|trial| trial.genuine == genuine).filter_map(|trial| trial.score);
    let against = |score: &f64| if genuine { -score } else { *score };
    scores().filter(|score| against(score) > 19f64.ln()).count() as f64 / scores().count() as f64
}
