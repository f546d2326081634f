//! Whether profiles that follow their owners help them, and whether a stranger can teach one.

mod apprentice;

use crate::metrics::Trial;
use crate::pointer::data::{Balabit, BalabitUser};
use crate::pointer::enrol::Method;
use crate::pointer::verification::{Verification, percent};
use crate::{Report, Table};
use anyhow::ensure;
use apprentice::{Apprentice, FEATURES};
use rayon::prelude::*;
use serde_json::json;
use std::{path::PathBuf, sync::Arc};
use stillme_engine::{Directive, Policy};
use stillme_events::{Events, Recording};
use stillme_features::Samples;
use stillme_models::Scorer;
use stillme_training::{Member, Unfit, population::fit_population};

/// The least that enrols a user, where learning matters most and is most easily abused.
const ENROLMENT_EVENTS: usize = 3_000;
const FOLDS: usize = 3;
const TRIAL_EVENTS: usize = 1_000;
const TRIALS_FOR_EACH_PAIR: usize = 10;

#[derive(Debug, clap::Subcommand)]
pub enum Protocol {
    /// Balabit: profiles that learn from trusted sessions, against profiles that never change
    Drift {
        /// The data set's folder
        path: PathBuf,
    },
}

impl Protocol {
    pub fn run(self) -> anyhow::Result<Report> {
        let Self::Drift { path } = self;
        let users = Balabit::load(&path)?.users;
        ensure!(
            users.iter().all(|user| user.training.len() >= 2),
            "each user needs two training sessions"
        );
        let method =
            Method { features: FEATURES, model: Default::default(), policy: Policy::default() };
        let (mut report, lenient) = (owners(&method, &users)?, strangers(&method, &users)?);
        report.json["stranger_let_through"] = lenient.json;
        report.tables.extend(lenient.tables);
        Ok(report)
    }
}

/// Each user lives through their other training sessions, and is then judged on the test sessions.
fn owners(method: &Method, users: &[BalabitUser]) -> anyhow::Result<Report> {
    let mut apprentices = enrol(method, users.iter())?;
    let frozen: Vec<Samples> = apprentices.iter().map(Apprentice::samples).collect();
    apprentices.par_iter_mut().zip(users).try_for_each(|(apprentice, user)| {
        user.training[1..].iter().try_for_each(|session| apprentice.live_through(session))
    })?;
    let updated: Vec<Samples> = apprentices.iter().map(Apprentice::samples).collect();

    let names: Vec<&str> = users.iter().map(|user| user.name.as_str()).collect();
    let (mut table, mut json) =
        (Verification::table("Owners, enrolled on 3,000 events", "profiles"), json!({}));
    let mut interruptions = Table::new(
        "In the owners' test sessions",
        ["profiles", "chunks in a profile", "challenges"],
    );
    for (name, samples) in [("frozen", frozen), ("updated", updated)] {
        let (mut trials, mut challenged) = (Vec::new(), 0);
        for (index, (scorer, user)) in method.enrol_all(&samples)?.iter().zip(users).enumerate() {
            for (genuine, sessions) in [(true, &user.legal), (false, &user.illegal)] {
                let trial = |session: &Recording| {
                    Trial::of_chunks(index, genuine, &method.log_odds(scorer, session.events()))
                };
                trials.extend(sessions.iter().map(trial));
            }
            challenged += user
                .legal
                .iter()
                .map(|session| challenges(method, scorer, session.events()))
                .sum::<usize>();
        }
        let (verification, chunks) = (
            Verification::of(&trials, &names)?,
            samples.iter().map(Samples::len).sum::<usize>() / users.len(),
        );
        table.row(verification.cells(name));
        interruptions.row([name.to_owned(), chunks.to_string(), challenged.to_string()]);
        json[name] = serde_json::to_value(verification)?;
        json[name]["false_challenges"] = challenged.into();
    }
    Ok(Report { json, tables: vec![table, interruptions] })
}

/// A stranger who was never enrolled has a whole session as each owner, and then comes back.
fn strangers(method: &Method, users: &[BalabitUser]) -> anyhow::Result<Report> {
    let mut pairs = Vec::new();
    for fold in 0..FOLDS {
        let of_fold = |outside| {
            users
                .iter()
                .enumerate()
                .filter(move |(index, _)| (index % FOLDS == fold) == outside)
                .map(|(_, user)| user)
        };
        for apprentice in enrol(method, of_fold(false))? {
            pairs.extend(of_fold(true).map(|stranger| (apprentice.clone(), stranger)));
        }
    }
    let outcome = |(mut apprentice, stranger): (Apprentice, &BalabitUser)| {
        let trials: Vec<_> = stranger.training[1]
            .events()
            .batches(TRIAL_EVENTS)
            .take(TRIALS_FOR_EACH_PAIR)
            .collect();
        let caught =
            |scorer| trials.iter().filter(|trial| challenges(method, &scorer, **trial) > 0).count();
        let (before, chunks) = (caught(apprentice.scorer()?), apprentice.samples().len());
        apprentice.live_through(&stranger.training[0])?;
        Ok([
            1,
            usize::from(apprentice.samples().len() > chunks),
            trials.len(),
            before,
            caught(apprentice.scorer()?),
        ])
    };
    let outcomes = pairs.into_par_iter().map(outcome).collect::<Result<Vec<_>, Unfit>>()?;
    let [pairs, taught, trials, before, after] =
        std::array::from_fn(|place| outcomes.iter().map(|counts| counts[place]).sum::<usize>());
    let (before, after) = (before as f64 / trials as f64, after as f64 / trials as f64);
    let mut table = Table::new(
        "A stranger is let through for a whole session, and comes back for 1,000 events",
        ["pairs", "profiles taught", "trials", "caught without that session", "caught after it"],
    );
    table.row([
        pairs.to_string(),
        taught.to_string(),
        trials.to_string(),
        percent(before),
        percent(after),
    ]);
    let json = json!({ "pairs": pairs, "profiles_taught": taught, "trials": trials, "caught_before": before, "caught_after": after });
    Ok(Report { json, tables: vec![table] })
}

fn enrol<'a>(
    method: &Method,
    users: impl Iterator<Item = &'a BalabitUser>,
) -> Result<Vec<Apprentice>, Unfit> {
    let opening = |user: &BalabitUser| {
        let pointer = user.training[0].events().take(ENROLMENT_EVENTS).pointer.into();
        method.samples([&Recording { pointer, ..Recording::default() }])
    };
    let samples: Vec<Samples> = users.map(opening).collect();
    let members: Vec<Member<'_>> =
        (0..).zip(&samples).map(|(key, samples)| Member { key, samples }).collect();
    let population = Arc::new(fit_population(FEATURES, &members, &method.policy.window)?);
    Ok(members.into_iter().map(|member| Apprentice::new(member, population.clone())).collect())
}

fn challenges(method: &Method, scorer: &Arc<dyn Scorer>, events: Events<'_>) -> usize {
    let mut count = 0;
    method.play(scorer, events, |chunk| {
        count += usize::from(chunk.decision.directive == Directive::Challenge)
    });
    count
}
