//! SapiMouse: users who enrol on three minutes, against impostors whom no model has seen.

use super::data::{SapiMouse, SapiMouseUser};
use super::{enrol::Method, verification::Verification};
use crate::{Report, metrics::Trial};
use anyhow::ensure;
use rayon::prelude::*;
use serde_json::json;
use std::sync::Arc;
use stillme_events::Recording;
use stillme_features::Samples;
use stillme_models::Scorer;

/// The first users are the population, and the others are tested.
pub(super) const POPULATION: usize = 72;

const TRIAL_EVENTS: usize = 500;

pub(super) fn run(method: &Method, data: &SapiMouse) -> anyhow::Result<Report> {
    let study = Study::new(method, data)?;
    let scorers = study.latecomers(POPULATION, usize::MAX)?;
    study.verify(&scorers, Recording::clone)?.report("SapiMouse, against strangers", method)
}

pub(super) fn sweep(method: &Method, data: &SapiMouse) -> anyhow::Result<Report> {
    let study = Study::new(method, data)?;
    let mut report = Report::default();
    let mut vary = |title, key: &str, values: &[usize], enrol: &dyn Fn(usize) -> Enrolled| {
        let (mut table, mut rows) = (Verification::table(title, key), Vec::new());
        for value in values {
            let verification = study.verify(&enrol(*value)?, Recording::clone)?;
            table.row(verification.cells(value));
            rows.push(json!({ key: value, "result": verification }));
        }
        report.tables.push(table);
        anyhow::Ok(rows)
    };
    let by_users = vary("Enrolled together", "users", &[1, 2, 5, 20, 72], &|n| study.together(n))?;
    let by_events = vary("Length of enrolment", "events", &[1000, 2000, 3000, 5000], &|events| {
        study.latecomers(POPULATION, events)
    })?;
    report.json = json!({ "by_population_size": by_users, "by_enrolment_length": by_events });
    Ok(report)
}

/// A model for each tested user.
type Enrolled = anyhow::Result<Vec<Arc<dyn Scorer>>>;

pub(super) struct Study<'a> {
    method: &'a Method,
    population: Vec<Samples>,
    pub(super) tested: &'a [SapiMouseUser],
}

impl<'a> Study<'a> {
    pub(super) fn new(method: &'a Method, data: &'a SapiMouse) -> anyhow::Result<Self> {
        let (users, needed) = (data.users.len(), POPULATION + 2);
        ensure!(users >= needed, "the protocol needs {needed} users, and the data has {users}");
        let (population, tested) = data.users.split_at(POPULATION);
        let population = population.iter().map(|user| method.samples(&user.long)).collect();
        Ok(Self { method, population, tested })
    }

    /// Each tested user enrols on at most `events`, after the population was fitted.
    pub(super) fn latecomers(&self, members: usize, events: usize) -> Enrolled {
        let own = self.tested.iter().map(|user| {
            let pointer = user.long[0].pointer.iter().take(events).copied().collect();
            self.method.samples([&Recording { pointer, ..Recording::default() }])
        });
        let people: Vec<Samples> = self.population[..members].iter().cloned().chain(own).collect();
        Ok(self.method.enrol(&people, members, members..people.len())?)
    }

    /// Deployments of `size` users who are all in the population fit: tested users of one half,
    /// filled up from the first users.
    fn together(&self, size: usize) -> Enrolled {
        let (first, second) = self.tested.split_at(self.tested.len() / 2);
        let mut fillers = self.population.iter().cycle();
        let mut scorers = Vec::new();
        for group in first.chunks(size).chain(second.chunks(size)) {
            let mut people: Vec<Samples> =
                group.iter().map(|user| self.method.samples(&user.long)).collect();
            people.extend(fillers.by_ref().take(size - group.len()).cloned());
            scorers.extend(self.method.enrol(&people, size, 0..group.len())?);
        }
        Ok(scorers)
    }

    pub(super) fn verify(
        &self,
        scorers: &[Arc<dyn Scorer>],
        change: impl Fn(&Recording) -> Recording,
    ) -> anyhow::Result<Verification> {
        let names: Vec<&str> = self.tested.iter().map(|user| user.name.as_str()).collect();
        Verification::of(&self.trials(scorers, change), &names)
    }

    /// Each tested user's own short session, and those of the other half, after a `change`.
    pub(super) fn trials(
        &self,
        scorers: &[Arc<dyn Scorer>],
        change: impl Fn(&Recording) -> Recording,
    ) -> Vec<Trial> {
        let sessions: Vec<(usize, Recording)> = (self.tested.iter().enumerate())
            .flat_map(|(author, user)| user.short.iter().map(move |session| (author, session)))
            .map(|(author, session)| (author, change(session)))
            .collect();
        let half = |user: usize| user < self.tested.len() / 2;
        let of_user = |(user, scorer): (usize, &Arc<dyn Scorer>)| {
            let mut trials = Vec::new();
            for (author, session) in &sessions {
                if *author == user || half(*author) != half(user) {
                    let parts = session.events().batches(TRIAL_EVENTS);
                    trials.extend(parts.filter(|part| part.len() == TRIAL_EVENTS).map(|part| {
                        Trial::of_chunks(user, *author == user, &self.method.log_odds(scorer, part))
                    }));
                }
            }
            trials
        };
        scorers.par_iter().enumerate().flat_map_iter(of_user).collect()
    }
}
