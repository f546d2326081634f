//! Floors just under the figures in the docs. `DATA_DIR` holds a folder for each public data set.

#![cfg(test)]

use serde_json::Value;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use stillme_tests::{Server, stillme, succeed};

fn data(set: &str) -> PathBuf {
    Path::new(&std::env::var("DATA_DIR").expect("DATA_DIR is not set")).join(set)
}

/// Each bound is a JSON pointer, and the least and most that it may lead to.
#[track_caller]
fn assert_figures(protocol: &str, set: &str, bounds: &[(&str, f64, f64)]) {
    let output = succeed(stillme().args(["eval", protocol, "--json"]).arg(data(set)));
    let report: Value = serde_json::from_str(&output).unwrap();
    for &(pointer, least, most) in bounds {
        let figure = report.pointer(pointer).and_then(Value::as_f64);
        println!("{protocol} {pointer}: {figure:?}");
        assert!(figure.is_some_and(|it| (least..=most).contains(&it)), "{pointer} in {report}");
    }
}

#[test]
#[ignore = "needs real data"]
fn the_pointer_model_keeps_its_accuracy() {
    assert_figures("balabit", "balabit", &[("/auc", 0.991, 1.0), ("/eer", 0.0, 0.05)]);
    assert_figures("strangers", "sapimouse", &[("/auc", 0.977, 1.0), ("/eer", 0.0, 0.055)]);
    assert_figures(
        "takeover",
        "balabit",
        &[
            ("/caught_within_1000", 0.79, 1.0),
            ("/median_events", 0.0, 400.0),
            ("/false_challenges/per_day", 0.0, 1.3),
        ],
    );
    assert_figures(
        "drift",
        "balabit",
        &[("/updated/auc", 0.965, 1.0), ("/updated/false_challenges", 0.0, 5.0)],
    );
}

#[test]
#[ignore = "needs real data"]
fn the_other_sources_keep_theirs() {
    let typing = [("/one_sentence/eer", 0.0, 0.024), ("/five_sentences/eer", 0.0, 0.005)];
    assert_figures("typing", "aalto-136m-subset", &typing);
    assert_figures("fusion", "kmt", &[("/fused/eer", 0.0, 0.043)]);
    let groups = [("/accuracy_by_window", 0.85, 1.0), ("/accuracy_by_user", 0.82, 1.0)];
    assert_figures("groups", "confidence-db/data_Kantner_2014_E2.csv", &groups);
    assert_figures("automation", "", &[("/bots/share", 0.98, 1.0), ("/humans/share", 0.0, 0.002)]);
    let replays =
        [("/validation/replays/share", 0.99, 1.0), ("/validation/fresh/flagged", 0.0, 0.0)];
    assert_figures("replays", "", &replays);
}

#[test]
#[ignore = "needs real data"]
fn replay_decides_the_same_through_grpc_as_offline() {
    let (server, dir) = (Server::on("sled", ""), tempfile::tempdir().unwrap());
    let offline = |words: &[&str]| {
        let mut command = stillme();
        command.args(words).arg("--data-dir").arg(dir.path());
        command
    };
    let sessions = std::fs::read_dir(data("balabit/test_files/user12")).unwrap();
    let sessions: Vec<_> = sessions.map(|entry| entry.unwrap().path()).collect();
    let [online, offline] =
        [&|words: &[&str]| server.command(words), &offline as &dyn Fn(&[&str]) -> _].map(
            |command| {
                succeed(command(&["enroll"]).arg(data("balabit/training_files")));
                succeed(command(&["replay", "--user", "user12", "--json"]).args(&sessions))
            },
        );
    assert!(online == offline, "the decisions differ");
    assert!(online.contains("pointer_mismatch") && online.contains("monitoring"));
}

#[test]
#[ignore = "needs real data"]
fn through_grpc_groups_challenge_few_owners_and_most_others() {
    let dir = tempfile::tempdir().unwrap();
    let (study, split) = (data("confidence-db/data_Kantner_2014_E2.csv"), dir.path());
    succeed(stillme().args(["eval", "groups"]).arg(study).arg("--export").arg(split));
    let read = |name| std::fs::read_to_string(split.join(name)).unwrap();
    let server = Server::on("sled", &read("stillme.toml"));
    succeed(server.command(&["enroll", "enrol"]).current_dir(split));
    succeed(&mut server.command(&["groups", "discover"]));

    let trials: Vec<Value> = serde_json::from_str(&read("trials.json")).unwrap();
    let mut outcomes = BTreeMap::<bool, Vec<bool>>::new();
    for trial in &trials {
        let [account, file] = ["account", "file"].map(|key| trial[key].as_str().unwrap());
        let replay = ["replay", "--json", "--user", account, file];
        let challenged =
            succeed(server.command(&replay).current_dir(split)).contains("context_mismatch");
        outcomes.entry(trial["owner"] == true).or_default().push(challenged);
    }
    let [owners, others] = [true, false].map(|owner| {
        let challenged = outcomes[&owner].iter().filter(|is| **is).count();
        challenged as f64 / outcomes[&owner].len() as f64
    });
    println!("challenged through gRPC: {owners:.3} of owners and {others:.3} of others");
    assert!(owners <= 0.05 && others >= 0.6);
}
