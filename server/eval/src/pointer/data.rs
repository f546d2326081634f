//! The public pointer data sets, as they are laid out when unpacked.

use anyhow::{Context, bail, ensure};
use rayon::prelude::*;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use stillme_events::Recording;
use stillme_recordings::{people, read, table::Table};

pub(crate) struct Balabit {
    pub(crate) users: Vec<BalabitUser>,
}

pub(crate) struct BalabitUser {
    pub(crate) name: String,
    pub(crate) training: Vec<Recording>,
    /// Test sessions of the owner.
    pub(crate) legal: Vec<Recording>,
    /// Test sessions of somebody else.
    pub(crate) illegal: Vec<Recording>,
}

pub(crate) struct SapiMouse {
    /// In the order of their numbers.
    pub(crate) users: Vec<SapiMouseUser>,
}

pub(crate) struct SapiMouseUser {
    pub(crate) name: String,
    /// Sessions of three minutes.
    pub(crate) long: Vec<Recording>,
    /// Sessions of one minute.
    pub(crate) short: Vec<Recording>,
}

impl Balabit {
    /// Test sessions without a public label are left out.
    pub(crate) fn load(folder: &Path) -> anyhow::Result<Self> {
        let labels = illegal_by_file_name(&folder.join("public_labels.csv"))?;
        let tests = people(folder.join("test_files"))?;
        let users = people(folder.join("training_files"))?.into_iter().map(|user| {
            let test = tests.iter().find(|test| test.name == user.name);
            let files = test.map_or(&[][..], |test| &test.recordings);
            let labelled = |label| read_where(files, |name| labels.get(name) == Some(&label));
            Ok(BalabitUser {
                training: read_where(&user.recordings, |_| true)?,
                legal: labelled(false)?,
                illegal: labelled(true)?,
                name: user.name,
            })
        });
        Ok(Self { users: users.collect::<anyhow::Result<_>>()? })
    }
}

impl SapiMouse {
    pub(crate) fn load(folder: &Path) -> anyhow::Result<Self> {
        let mut people = people(folder)?;
        people.sort_by_key(|person| (person.name.len(), person.name.clone()));
        let users = people.into_iter().map(|person| {
            let lasting = |mark| read_where(&person.recordings, |name| name.contains(mark));
            let (long, short) = (lasting("3min")?, lasting("1min")?);
            ensure!(
                !long.is_empty() && !short.is_empty(),
                "{} needs a session with 3min in its name, and one with 1min",
                folder.join(&person.name).display()
            );
            Ok(SapiMouseUser { name: person.name, long, short })
        });
        Ok(Self { users: users.collect::<anyhow::Result<_>>()? })
    }
}

fn illegal_by_file_name(path: &Path) -> anyhow::Result<HashMap<String, bool>> {
    let mut table = Table::open(path, &["filename", "is_illegal"])?;
    let (name, label) = (table.column(&["filename"])?, table.column(&["is_illegal"])?);
    let mut labels = HashMap::new();
    while let Some(row) = table.next_row()? {
        let illegal = match row.number(label)? {
            0.0 => false,
            1.0 => true,
            _ => bail!(row.error(label, "is neither 0 nor 1")),
        };
        labels.insert(row.text(name).to_string(), illegal);
    }
    Ok(labels)
}

fn read_where(
    files: &[PathBuf],
    wanted: impl Fn(&str) -> bool + Sync,
) -> anyhow::Result<Vec<Recording>> {
    (files.par_iter())
        .filter(|path| path.file_name().is_some_and(|name| wanted(&name.to_string_lossy())))
        .map(|path| read(path).context("cannot read the data set"))
        .collect()
}
