//! Runs each command on a folder of simulated people.

use super::{Protocol, Tune, options};
use clap::Parser;
use serde_json::Value;
use std::fs;
use stillme_recordings::{simulate::Person, write_json_lines};
use tempfile::TempDir;

#[derive(Parser)]
enum Command {
    #[command(flatten)]
    Eval(Protocol),
    Tune(Tune),
}

/// Four people with two sessions each.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        let folder = Self(TempDir::new().unwrap());
        for (person, session) in (1..=4).flat_map(|person| [(person, 0), (person, 1)]) {
            fs::create_dir_all(folder.path(&format!("people/p{person}"))).unwrap();
            let mut text = Vec::new();
            write_json_lines(Person::new(person).session(session, 3000).events(), &mut text)
                .unwrap();
            fs::write(folder.path(&format!("people/p{person}/{session}")), text).unwrap();
        }
        folder
    }

    fn path(&self, name: &str) -> std::path::PathBuf {
        self.0.path().join(name)
    }

    /// A word that starts with `@` is a path in the folder.
    fn run(&self, line: &str) -> anyhow::Result<Value> {
        let word = |word: &str| word.strip_prefix('@').map_or(word.into(), |name| self.path(name));
        let words = ["stillme"].into_iter().chain(line.split(' ')).chain(["@people"]).map(word);
        let report = match Command::try_parse_from(words)? {
            Command::Eval(protocol) => protocol.run()?,
            Command::Tune(tune) => tune.run()?,
        };
        Ok(report.json)
    }

    fn refusal(&self, line: &str) -> String {
        format!("{:#}", self.run(line).unwrap_err())
    }
}

#[test]
fn cross_validation_tests_a_balanced_tenth_that_it_did_not_train_on() {
    let folder = Folder::new();
    let json = folder.run("paper --model svm --repeats 2 --plots @plots --export @splits").unwrap();
    assert!(json["models"]["svm"]["overall"]["auc"].as_f64().unwrap() > 0.8, "{json}");
    assert_eq!(json["models"]["svm"]["users"]["p4"].as_object().unwrap().len(), 7);
    assert!(fs::read_to_string(folder.path("plots/f1-by-user.svg")).unwrap().contains("p4"));

    let splits = fs::read_to_string(folder.path("splits")).unwrap();
    assert_eq!(splits.lines().count(), 8);
    for split in splits.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
        let list = |part: &str, key: &str| split[part][key].as_array().unwrap().clone();
        assert_eq!(list("test", "own"), [[true; 6], [false; 6]].concat());
        let training = list("training", "rows");
        assert_eq!(training.len(), 108);
        assert!(list("test", "rows").iter().all(|row| !training.contains(row)));
    }
}

#[test]
fn outsiders_are_tried_and_there_must_be_some() {
    let folder = Folder::new();
    let json = folder.run("rejection --model svm --members 3").unwrap();
    assert_eq!(json["outsiders"], 1);
    assert!(json["models"]["svm"]["auc"].as_f64().unwrap() > 0.6, "{json}");
    assert!(folder.refusal("rejection --members 4").contains("no outsider among 4 users"));
}

#[test]
fn a_takeover_is_traced_between_two_known_users() {
    let folder = Folder::new();
    let json = folder.run("trace --owner p1 --impostor p2 --model svm --plots @plots").unwrap();
    assert_eq!(json["takeover"], 3000);
    assert_eq!(json["models"]["svm"]["owner_low_windows"], 0);
    assert_eq!(fs::read_dir(folder.path("plots")).unwrap().count(), 3);
    assert!(folder.refusal("trace --owner p1 --impostor p9").contains("no user \"p9\""));
}

#[test]
fn tuning_writes_the_best_candidate_and_spares_other_configuration() {
    let folder = Folder::new();
    let tune = "tune --grid svm.gamma=100,0.5 --output @tuned.toml";
    let json = folder.run(tune).unwrap();
    assert_eq!(json["candidates"][0]["values"]["svm.gamma"], "0.5");
    let mut config = options::read_config(&folder.path("tuned.toml")).unwrap();
    let tuned = options::checked(config.remove("model").unwrap()).unwrap();
    assert_eq!((tuned.kind.name(), tuned.svm.gamma, tuned.most_events), ("svm", 0.5, 240_000));

    fs::write(folder.path("tuned.toml"), "[policy]\nthreshold = 0.4").unwrap();
    assert!(folder.refusal(tune).contains("holds more than [model]"));
    assert!(folder.refusal("tune --output @nowhere/tuned.toml").contains("does not exist"));
}
