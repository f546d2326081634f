//! People's recordings as training rows, and the ways to split them.

use crate::pointer::enrol::Method;
use crate::progress_bar;
use anyhow::{Context, ensure};
use std::path::{Path, PathBuf};
use stillme_engine::Policy;
use stillme_features::Samples;
use stillme_models::{ModelKind, Scorer, paper::Classifier};
use stillme_recordings::{PersonFiles, ReadError, Recording};
use stillme_training::paper::{ModelSettings, fit_classifier};

pub struct Person {
    pub name: String,
    pub samples: Samples,
}

/// The users in `path`, or in its `training_files` if it is Balabit's folder.
pub fn list(path: &Path) -> anyhow::Result<Vec<PersonFiles>> {
    let balabit = path.join("training_files");
    let people = stillme_recordings::people(if balabit.is_dir() { &balabit } else { path })?;
    ensure!(people.len() > 1, "{} holds one user, and a classifier needs others", path.display());
    Ok(people)
}

/// Each user in `path`, with as many of the paper's rows as the server would keep.
pub fn load(path: &Path, settings: &ModelSettings) -> anyhow::Result<Vec<Person>> {
    let (people, method) = (list(path)?, method(ModelKind::Svm, settings));
    let progress = progress_bar(people.len(), "reading");
    let person = |PersonFiles { name, recordings }| {
        Ok(Person { name, samples: method.samples(&read(&recordings)?) })
    };
    progress.wrap_iter(people.into_iter()).map(person).collect()
}

pub fn read(files: &[PathBuf]) -> Result<Vec<Recording>, ReadError> {
    files.iter().map(stillme_recordings::read).collect()
}

pub fn method(kind: ModelKind, settings: &ModelSettings) -> Method {
    let model = ModelSettings { kind, ..*settings };
    Method { features: model.features(kind), model, policy: Policy::default() }
}

/// Everybody's samples but those of `people[owner]`.
pub fn others(people: &[Person], owner: usize) -> Vec<&Samples> {
    let others = people.iter().enumerate().filter(|(index, _)| *index != owner);
    others.map(|(_, person)| &person.samples).collect()
}

/// Fits `people[owner]` against the rest.
pub fn fit(
    kind: ModelKind,
    settings: &ModelSettings,
    people: &[Person],
    owner: usize,
) -> anyhow::Result<Classifier> {
    people[owner].fit(kind, settings, &others(people, owner))
}

impl Person {
    pub fn fit(
        &self,
        kind: ModelKind,
        settings: &ModelSettings,
        others: &[&Samples],
    ) -> anyhow::Result<Classifier> {
        fit_classifier(kind, settings, &self.samples, others, &|_| {})
            .with_context(|| format!("cannot fit the {} of {:?}", kind.name(), self.name))
    }

    /// The person without the `part`-th of `parts` consecutive parts of their rows, and that part.
    pub fn hold_out(&self, part: usize, parts: usize) -> (Person, Samples) {
        let len = self.samples.len();
        let (samples, held_out) = split(&self.samples, |row| row * parts / len == part);
        (Person { name: self.name.clone(), samples }, held_out)
    }
}

/// The rows to train on, and those to test.
pub fn split(samples: &Samples, is_tested: impl Fn(usize) -> bool) -> (Samples, Samples) {
    let (mut training, mut test) = (samples.clone(), samples.clone());
    training.retain(|row| !is_tested(row));
    test.retain(is_tested);
    (training, test)
}

pub fn log_odds(model: &Classifier, samples: &Samples) -> Vec<f32> {
    samples.rows().map(|row| model.log_odds(&row)).collect()
}
