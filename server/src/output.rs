//! Prints results for people or for scripts.

use std::time::{Duration, UNIX_EPOCH};
use std::{fmt::Display, io::Write};
use stillme_eval::Report;

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    pub fn report(self, report: &Report) -> anyhow::Result<()> {
        if self.json { line(&report.json) } else { line(report) }
    }
}

pub fn line(text: impl Display) -> anyhow::Result<()> {
    Ok(writeln!(std::io::stdout(), "{text}")?)
}

pub fn complain(error: &anyhow::Error) {
    let cause =
        |cause: &(dyn std::error::Error + 'static)| match cause.downcast_ref::<tonic::Status>() {
            Some(status) => status.message().to_owned(),
            None => cause.to_string(),
        };
    let mut causes: Vec<String> = error.chain().map(cause).collect();
    causes.dedup();
    eprintln!("error: {}", causes.join(": "));
}

pub fn timestamp(millis: i64) -> String {
    let time = UNIX_EPOCH + Duration::from_millis(millis.try_into().unwrap_or(0));
    humantime_serde::re::humantime::format_rfc3339_seconds(time).to_string()
}

pub fn two_places(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".into(), |value| format!("{value:.2}"))
}
