use super::*;
use clap::Parser;
use std::fs;

#[derive(Parser)]
struct Command {
    #[command(subcommand)]
    protocol: Protocol,
}

/// Writes `table` into a fresh folder, and parses a command line for it.
fn command(table: &str, flags: &[&str]) -> (tempfile::TempDir, Options) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("study.csv");
    fs::write(&path, table).unwrap();
    let words = ["eval", "groups", path.to_str().unwrap()].into_iter().chain(flags.iter().copied());
    let Protocol::Groups(options) = Command::parse_from(words).protocol;
    (folder, options)
}

fn read(table: &str, flags: &[&str]) -> anyhow::Result<Study> {
    let (_folder, options) = command(table, flags);
    Study::read(&options.path, &options.columns, 2)
}

#[test]
fn a_study_is_read_with_its_own_names_codes_and_gaps() {
    let table = "Subj_idx,Response,Confidence,RT_decision,RT_confidence\n\
                 7,1,3,0.5,0.25\n8,2,1,1,1\n7,NaN,3,NaN,1\n7,2,1,-1,1\n7,2,4,1.5,0.75\n";
    let study = read(table, &[]).unwrap();
    assert_eq!(study.users, [[[0.5, 0.25, 0.0, 3.0], [1.5, 0.75, 1.0, 4.0]]]);
    assert_eq!((study.rows_skipped, study.users_skipped), (2, 1));
}

#[test]
fn columns_named_by_flags_come_back_from_the_engine() {
    let flags = "--user who --duration took --happened ok --count edits --value stars";
    let table = "who,stars,edits,ok,took\na,4,3,yes,7200\na,1,0,no,2\n";
    let study = read(table, &flags.split(' ').collect::<Vec<_>>()).unwrap();
    let application = study.application(1);
    let first = study.samples(2, &application)[0].rows().next().unwrap();
    for ((feature, value), cell) in
        application.features().iter().zip(first).zip([7200., 1., 3., 4.])
    {
        assert!((feature.unit.measure(value.into()) / cell - 1.0).abs() < 0.01, "{}", feature.name);
    }
}

#[test]
fn a_column_without_numbers_is_named() {
    let table = "Subj_idx,Response,Confidence,RT_dec,RT_conf\n1,1,1,1,NaN\n1,0,1,1,NaN\n";
    let error = read(table, &[]).err().unwrap().to_string();
    assert!(error.contains("2 rows lack \"RT_conf\""), "{error}");
}

#[test]
fn simulated_quick_and_slow_users_are_told_apart_and_exported() {
    let mut table = "Subj_idx,time\n".to_owned();
    for (user, item) in (0..16).flat_map(|user| (0..28).map(move |item| (user, item))) {
        let seconds = if user < 9 { 1.0 } else { 9.0 } * f64::from(user * 31 + item).sin().exp();
        table += &format!("{user},{seconds:.3}\n");
    }
    let (folder, mut options) = command(&table, &["--duration", "time", "--items", "14"]);
    let (export, plot) = (folder.path().join("split"), folder.path().join("groups.svg"));
    (options.export, options.plot) = (Some(export.clone()), Some(plot.clone()));
    let report = Protocol::Groups(options).run().unwrap();

    assert_eq!(report.json["majority_share"], 9.0 / 16.0);
    for key in ["accuracy_by_user", "accuracy_by_window"] {
        assert!(report.json[key].as_f64().unwrap() > 0.95, "{key}");
    }
    let online = &report.json["online"]["group_alone"];
    assert_eq!([&online["owners_challenged"], &online["others_challenged"]], [0.0, 1.0]);
    assert!((1..=5).all(|number| report.to_string().contains(&format!("Table {number}."))));
    assert!(fs::read_to_string(plot).unwrap().contains("group-2"));

    let items = |file: &str| {
        let events = stillme_recordings::read(export.join(file)).unwrap().app;
        [0, events.len() - 1].map(|place| events[place].item.clone())
    };
    assert_eq!(items("enrol/user-1/items.jsonl"), ["item-1", "item-14"]);
    assert_eq!(items("held-out/user-1.jsonl"), ["item-15", "item-28"]);
    let config: toml::Table =
        fs::read_to_string(export.join("stillme.toml")).unwrap().parse().unwrap();
    let context: stillme_features::context::Application =
        config["context"].clone().try_into().unwrap();
    assert_eq!((context.problems(), context.window()), (vec![], 5));
    assert_eq!(config["groups"].clone().try_into::<GroupSettings>().unwrap().least_items, 14);
}
