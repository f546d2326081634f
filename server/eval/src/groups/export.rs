//! Writes the split of [`online`](super::online), so that a server can be measured on it.
//!
//! ```text
//! stillme.toml              the features, and the settings of the groups
//! enrol/<user>/items.jsonl  for `stillme enroll`
//! held-out/<user>.jsonl     for `stillme replay`
//! trials.json               which file to replay in which account
//! ```

use super::online::{Split, Trial};
use serde_json::json;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use stillme_events::Recording;

pub fn write(folder: &Path, split: &Split<'_>, trials: &[Trial]) -> anyhow::Result<()> {
    // Numbered by first row, since a name from the table need not be safe in a path.
    let name = |user: usize| format!("user-{}", user + 1);
    let held_out = |user: usize| format!("held-out/{}.jsonl", name(user));
    fs::create_dir_all(folder)?;
    // Users left over from another study would be enrolled with these.
    anyhow::ensure!(fs::read_dir(folder)?.next().is_none(), "it is not empty");
    fs::create_dir(folder.join("held-out"))?;
    for user in 0..split.groups.len() {
        let own = folder.join("enrol").join(name(user));
        fs::create_dir_all(&own)?;
        save(&own.join("items.jsonl"), &split.study.recording(user, 0..split.items))?;
    }
    for trial in trials.iter().filter(|trial| trial.user == trial.account) {
        save(&folder.join(held_out(trial.user)), &split.held_out(trial.user))?;
    }

    let trials = trials.iter().map(|&Trial { user, account }| {
        json!({
            "account": name(account), "group": split.groups[account],
            "file": held_out(user), "owner": user == account,
        })
    });
    fs::write(
        folder.join("trials.json"),
        format!("{:#}\n", trials.collect::<serde_json::Value>()),
    )?;

    let mut config = toml::Table::new();
    let budget = [("false_challenges_per_day", split.policy.false_challenges_per_day)];
    config.insert("policy".into(), std::collections::BTreeMap::from(budget).into());
    config.insert("groups".into(), toml::Value::try_from(split.settings)?);
    config.insert("context".into(), toml::Value::try_from(&split.application)?);
    Ok(fs::write(folder.join("stillme.toml"), config.to_string())?)
}

fn save(path: &Path, recording: &Recording) -> std::io::Result<()> {
    let mut file = BufWriter::new(File::create(path)?);
    stillme_recordings::write_json_lines(recording.events(), &mut file)?;
    file.flush()
}
