//! SapiMouse: users who enrol on three minutes, against impostors whom no model has seen.

use super::data::{SapiMouse, SapiMouseUser};
use super::{
    enrol::Method,
    verification::{Verification, percent},
};
use crate::{Report, Table, metrics::Trial};
use anyhow::ensure;
use rayon::prelude::*;
use serde_json::json;
use std::sync::Arc;
use stillme_events::Recording;
use stillme_features::Samples;
use stillme_models::Scorer;

/// The first users are the population, and the others are tested.
const POPULATION: usize = 72;

const TRIAL_EVENTS: usize = 500;

pub(super) fn run(method: &Method, data: &SapiMouse) -> anyhow::Result<Report> {
    let study = Study::new(method, data)?;
    let scorers = study.latecomers(usize::MAX)?;
    study.verify(&scorers, Recording::clone)?.report("SapiMouse, against strangers", method)
}

pub(super) fn sweep(method: &Method, data: &SapiMouse) -> anyhow::Result<Report> {
    let study = Study::new(method, data)?;
    let mut report = Report::default();
    let mut challenges = Table::new("Whole minutes challenged", ["with", "owners", "strangers"]);
    let mut vary = |title, key: &str, values: &[usize], enrol: &dyn Fn(usize) -> Enrolled| {
        let (mut table, mut rows) = (Verification::table(title, key), Vec::new());
        for value in values {
            let scorers = enrol(*value)?;
            let verification = study.verify(&scorers, Recording::clone)?;
            let (owners, strangers) = study.challenged(&scorers, Recording::clone);
            challenges.row([format!("{value} {key}"), percent(owners), percent(strangers)]);
            table.row(verification.cells(value));
            rows.push(json!({ key: value, "result": verification, "owners_challenged": owners, "strangers_challenged": strangers }));
        }
        report.tables.push(table);
        anyhow::Ok(rows)
    };
    let by_users =
        vary("Enrolled together", "users", &[1, 2, 5, 12, 20, 72], &|n| study.together(n))?;
    let by_events = vary("Length of enrolment", "events", &[1000, 2000, 3000, 5000], &|events| {
        study.latecomers(events)
    })?;
    report.tables.push(challenges);
    report.json = json!({ "by_population_size": by_users, "by_enrolment_length": by_events });
    Ok(report)
}

/// A model for each tested user.
type Enrolled = anyhow::Result<Vec<Arc<dyn Scorer>>>;

pub(super) struct Study<'a> {
    method: &'a Method,
    population: Vec<Samples>,
    tested: &'a [SapiMouseUser],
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
    pub(super) fn latecomers(&self, events: usize) -> Enrolled {
        let own = self.tested.iter().map(|user| {
            let pointer = user.long[0].pointer.iter().take(events).copied().collect();
            self.method.samples([&Recording { pointer, ..Recording::default() }])
        });
        let people: Vec<Samples> = self.population.iter().cloned().chain(own).collect();
        Ok(self.method.enrol(&people, POPULATION, POPULATION..people.len())?)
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
        let sessions = self.sessions(change);
        let of_user = |(user, scorer): (usize, &Arc<dyn Scorer>)| {
            let mut trials = Vec::new();
            for (author, session) in &sessions {
                if self.may_try(*author, user) {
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

    /// The shares of owners' and of strangers' whole short sessions that the policy challenges.
    pub(super) fn challenged(
        &self,
        scorers: &[Arc<dyn Scorer>],
        change: impl Fn(&Recording) -> Recording,
    ) -> (f64, f64) {
        let (mut owners, mut strangers) = (Vec::new(), Vec::new());
        for (author, session) in self.sessions(change) {
            let tried = scorers.iter().enumerate().filter(|(user, _)| self.may_try(author, *user));
            for (user, scorer) in tried {
                let outcomes = if author == user { &mut owners } else { &mut strangers };
                outcomes.push(!self.method.challenges(scorer, session.events()).is_empty());
            }
        }
        let share = |all: Vec<bool>| all.iter().filter(|is| **is).count() as f64 / all.len() as f64;
        (share(owners), share(strangers))
    }

    /// The short sessions, each with its author.
    fn sessions(&self, change: impl Fn(&Recording) -> Recording) -> Vec<(usize, Recording)> {
        (self.tested.iter().enumerate())
            .flat_map(|(author, user)| user.short.iter().map(move |session| (author, session)))
            .map(|(author, session)| (author, change(session)))
            .collect()
    }

    /// An owner's strangers are the other half of the tested users.
    fn may_try(&self, author: usize, owner: usize) -> bool {
        let is_in_first_half = |user: usize| user < self.tested.len() / 2;
        author == owner || is_in_first_half(author) != is_in_first_half(owner)
    }
}
