//! The Balabit challenge: one trial for each labelled test session.

use super::{data::Balabit, enrol::Method, verification::Verification};
use crate::{Report, metrics::Trial};
use stillme_features::Samples;

pub(super) fn run(method: &Method, data: &Balabit) -> anyhow::Result<Report> {
    let people: Vec<Samples> = data.users.iter().map(|u| method.samples(&u.training)).collect();
    let scorers = method.enrol_all(&people)?;
    let mut trials = Vec::new();
    for (index, (user, scorer)) in data.users.iter().zip(&scorers).enumerate() {
        for (sessions, genuine) in [(&user.legal, true), (&user.illegal, false)] {
            trials.extend(sessions.iter().map(|session| {
                Trial::of_chunks(index, genuine, &method.log_odds(scorer, session.events()))
            }));
        }
    }
    let names: Vec<&str> = data.users.iter().map(|user| user.name.as_str()).collect();
    Verification::of(&trials, &names)?.report("Balabit test sessions", method)
}
