//! Reads a table with one row for each item, and turns its rows into application events.

use anyhow::{bail, ensure};
use std::collections::HashMap;
use std::{ops::Range, path::Path, sync::Arc, time::Duration};
use stillme_events::{AppEvent, Recording};
use stillme_features::context::{Application, Declaration, FeatureDeclaration, Kind};
use stillme_features::{FeatureSet, Samples, Source};
use stillme_recordings::ReadError;
use stillme_recordings::table::{Column, Row, Table};

/// Without any feature flag, the features are those of the Confidence Database.
#[derive(Debug, clap::Args)]
pub struct Columns {
    /// The column that names the user
    #[arg(long, value_name = "COLUMN", default_value = "Subj_idx")]
    user: String,
    /// A column of seconds [default: RT_dec or RT_decision, and RT_conf or RT_confidence]
    #[arg(long, value_name = "COLUMN")]
    duration: Vec<String>,
    /// A column of yes and no, or of two numbers of which the higher is yes [default: Response]
    #[arg(long, value_name = "COLUMN")]
    happened: Vec<String>,
    /// A column of how often something was done
    #[arg(long, value_name = "COLUMN")]
    count: Vec<String>,
    /// A column of reported values [default: Confidence]
    #[arg(long, value_name = "COLUMN")]
    value: Vec<String>,
}

/// A feature's name and kind, and the names that its column may have.
type Wanted<'a> = (&'a str, Kind, Vec<&'a str>);

impl Columns {
    fn features(&self) -> Vec<Wanted<'_>> {
        let flags = [
            (Kind::Duration, &self.duration),
            (Kind::Happened, &self.happened),
            (Kind::Count, &self.count),
            (Kind::Value, &self.value),
        ];
        let named: Vec<Wanted<'_>> = flags
            .into_iter()
            .flat_map(|(kind, names)| names.iter().map(move |n| (&**n, kind, vec![&**n])))
            .collect();
        if !named.is_empty() {
            return named;
        }
        vec![
            ("decision time", Kind::Duration, vec!["RT_dec", "RT_decision"]),
            ("rating time", Kind::Duration, vec!["RT_conf", "RT_confidence"]),
            ("the second answer", Kind::Happened, vec!["Response"]),
            ("confidence", Kind::Value, vec!["Confidence"]),
        ]
    }
}

/// One number for each feature.
type Item = Vec<f64>;

pub struct Study {
    features: Vec<(String, Kind)>,
    /// Each user's items, in the order of the users' first rows.
    pub users: Vec<Vec<Item>>,
    /// Rows with a missing cell or a negative time.
    pub rows_skipped: usize,
    /// Users with too few items.
    pub users_skipped: usize,
}

impl Study {
    pub fn read(path: &Path, columns: &Columns, least_items: usize) -> anyhow::Result<Self> {
        let wanted = columns.features();
        let names = wanted.iter().flat_map(|(_, _, names)| names.iter().copied());
        let mut table = Table::open(path, &names.chain([&*columns.user]).collect::<Vec<_>>())?;
        let user = table.column(&[&columns.user])?;
        let found = wanted.iter().map(|(_, kind, names)| Ok((table.column(names)?, *kind)));
        let found = found.collect::<Result<Vec<_>, ReadError>>()?;

        let (mut places, mut users) = (HashMap::new(), Vec::<Vec<Item>>::new());
        let (mut rows_skipped, mut gaps) = (0, vec![0; found.len()]);
        while let Some(row) = table.next_row()? {
            let cells = found.iter().map(|(column, kind)| cell(&row, *column, *kind));
            let cells = cells.collect::<Result<Vec<_>, _>>()?;
            gaps.iter_mut()
                .zip(&cells)
                .for_each(|(gaps, cell)| *gaps += usize::from(cell.is_none()));
            let Some(item) = cells.into_iter().collect::<Option<Item>>() else {
                rows_skipped += 1;
                continue;
            };
            if row.is_missing(user) {
                bail!(row.error(user, "does not name a user"));
            }
            let place = *places.entry(row.text(user).to_owned()).or_insert(users.len());
            users.resize_with(users.len().max(place + 1), Vec::new);
            users[place].push(item);
        }
        users.retain(|items| items.len() >= least_items);
        if users.is_empty() {
            let gaps = wanted.iter().zip(gaps).filter(|(_, gaps)| *gaps > 0);
            let gaps: String =
                gaps.map(|(w, gaps)| format!("; {gaps} rows lack {:?}", w.2[0])).collect();
            bail!("{}: no user has {least_items} complete rows{gaps}", path.display());
        }
        let users_skipped = places.len() - users.len();
        let features = wanted.iter().map(|(name, kind, _)| ((*name).to_owned(), *kind)).collect();
        let mut study = Self { features, users, rows_skipped, users_skipped };
        study.settle_answers();
        let problems = study.application(1).problems();
        ensure!(problems.is_empty(), "the columns do not make features: {problems:?}");
        Ok(study)
    }

    /// Declares each column as a feature, on events whose target is the column's number.
    pub fn application(&self, window: usize) -> Arc<Application> {
        let feature = |(index, (name, kind)): (usize, &(String, Kind))| {
            let event = |action: &str| format!("{action}:{}", target(index));
            let timed = *kind == Kind::Duration;
            FeatureDeclaration {
                name: name.clone(),
                kind: *kind,
                from: timed.then(|| event("start")),
                to: timed.then(|| event("stop")),
                on: (!timed).then(|| event("do")),
                scale: None,
                absent: None,
            }
        };
        Arc::new(Application::from(Declaration {
            actions: ["start", "stop", "do", "complete"].map(String::from).into(),
            targets: (0..self.features.len()).map(target).collect(),
            completed_by: "complete".into(),
            window,
            // Each row of the table is an item that was completed, however long it took.
            abandon_after: Duration::from_secs_f64(MOST_SECONDS),
            features: self.features.iter().enumerate().map(feature).collect(),
            ..Declaration::default()
        }))
    }

    /// What the application would have sent while a user worked on these items, or on as many of
    /// them as there are.
    pub fn recording(&self, user: usize, items: Range<usize>) -> Recording {
        let (mut app, mut time_ms) = (Vec::new(), 0);
        for (number, item) in self.users[user].iter().enumerate().take(items.end).skip(items.start)
        {
            let mut send = |after: f64, action: &str, target: String, value: Option<f64>| {
                time_ms += (after * 1000.0).round() as i64;
                let (item, action) = (format!("item-{}", number + 1), action.into());
                app.push(AppEvent { time_ms, item, action, target, value });
            };
            for (index, ((_, kind), cell)) in self.features.iter().zip(item).enumerate() {
                match kind {
                    Kind::Duration => {
                        send(0.0, "start", target(index), None);
                        send(*cell, "stop", target(index), None);
                    }
                    Kind::Value => send(0.0, "do", target(index), Some(*cell)),
                    Kind::Happened | Kind::Count => {
                        (0..*cell as usize).for_each(|_| send(0.0, "do", target(index), None));
                    }
                }
            }
            send(0.0, "complete", String::new(), None);
        }
        Recording { app, ..Recording::default() }
    }

    /// The rows that the engine makes of each user's first `items`.
    pub fn samples(&self, items: usize, application: &Arc<Application>) -> Vec<Samples> {
        let of_user = |user: usize| {
            let recording = self.recording(user, 0..items);
            let pointer = FeatureSet::Distribution;
            let mut all =
                stillme_engine::offline::samples(recording.events(), pointer, Some(application));
            std::mem::take(&mut all[Source::Context as usize])
        };
        (0..self.users.len()).map(of_user).collect()
    }

    /// Studies code two answers as 0 and 1, or as 1 and 2. Yes is whatever lies above the lower of
    /// the two commonest numbers.
    fn settle_answers(&mut self) {
        for column in (0..self.features.len()).filter(|c| self.features[*c].1 == Kind::Happened) {
            let mut cells: Vec<f64> =
                self.users.iter().flatten().map(|item| item[column]).collect();
            cells.sort_by(f64::total_cmp);
            let mut runs: Vec<&[f64]> = cells.chunk_by(|a, b| a == b).collect();
            runs.sort_by_key(|run| std::cmp::Reverse(run.len()));
            let no = if let [a, b, ..] = runs[..] { a[0].min(b[0]) } else { 0.0 };
            self.users
                .iter_mut()
                .flatten()
                .for_each(|item| item[column] = (item[column] > no).into());
        }
    }
}

const MOST_SECONDS: f64 = 30.0 * 24.0 * 3600.0;

fn target(column: usize) -> String {
    format!("column-{}", column + 1)
}

fn cell(row: &Row<'_>, column: Column, kind: Kind) -> Result<Option<f64>, ReadError> {
    const ANSWERS: [(&str, f64); 4] = [("yes", 1.0), ("no", 0.0), ("true", 1.0), ("false", 0.0)];
    match (kind, row.optional_number(column)) {
        (Kind::Happened, Err(error)) => row.choice(column, &ANSWERS).map(Some).map_err(|_| error),
        (Kind::Duration, Ok(Some(seconds))) if seconds < 0.0 => Ok(None),
        (Kind::Duration, Ok(Some(seconds))) if seconds > MOST_SECONDS => {
            Err(row.error(column, "is more than 30 days of seconds"))
        }
        (Kind::Count, Ok(Some(n))) if n.fract() != 0.0 || !(0.0..=1000.0).contains(&n) => {
            Err(row.error(column, "is not a whole number from 0 to 1000"))
        }
        (_, number) => number,
    }
}
