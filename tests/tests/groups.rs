//! Application events and groups, through the real server, on simulated readers of mail.

#![cfg(test)]

use rand::{Rng, SeedableRng, rngs::StdRng};
use serde_json::Value;
use stillme_events::{AppEvent, Recording};
use stillme_proto::v1::{self, Directive, State};
use stillme_tests::{Calls, Server, run, stillme, succeed, user};

const WEBMAIL: &str = include_str!("../../docs/examples/webmail.toml");

/// Even people are careful: they read slowly and check the sender. Odd ones are hasty.
fn mail(person: u64, session: u64, items: usize) -> Recording {
    let (mut rng, careful) =
        (StdRng::seed_from_u64(person << 16 | session), person.is_multiple_of(2));
    let (mut app, mut time_ms) = (Vec::new(), 0);
    for item in 0..items {
        let checks =
            rng.random_bool(if careful { 0.9 } else { 0.1 }).then_some(("hover_in", "sender"));
        for (action, target) in [("open", "")].into_iter().chain(checks).chain([
            ("rate", ""),
            ("classify", "keep"),
            ("yawn", ""),
        ]) {
            time_ms += rng.random_range(if careful { 3000..9000 } else { 500..2500 });
            let value = (action == "rate").then(|| rng.random_range(1..=10).into());
            app.push(AppEvent {
                time_ms,
                item: item.to_string(),
                action: action.into(),
                target: target.into(),
                value,
            });
        }
    }
    Recording { app, ..Default::default() }
}

async fn enrol(calls: &Calls, roles: [&str; 2]) {
    for (first, role) in (0..).zip(roles) {
        let template = v1::EnrollRequest { roles: vec![role.into()], ..Default::default() };
        calls
            .enrol(
                template,
                (first..24).step_by(2).map(|person| (user(person), mail(person, 0, 40))),
            )
            .await
            .unwrap();
    }
}

fn names(server: &Server, verb: &str) -> Vec<String> {
    let groups: Value =
        serde_json::from_str(&succeed(&mut server.command(&["groups", verb, "--json"]))).unwrap();
    groups["groups"]
        .as_array()
        .unwrap()
        .iter()
        .map(|group| group["name"].as_str().unwrap().into())
        .collect()
}

#[tokio::test]
async fn discovered_groups_keep_their_names_survive_a_restart_and_can_be_assigned() {
    let mut server = Server::start(WEBMAIL);
    assert!(run(&mut server.command(&["groups", "discover"])).2.contains("groups need"));
    enrol(&server.connect().await, ["x", "y"]).await;
    let found = names(&server, "discover");
    server.restart();
    assert_eq!(
        (found.len(), &names(&server, "list"), &names(&server, "discover")),
        (2, &found, &found)
    );

    let calls = server.connect().await;
    let (careful, hasty) = (calls.status(&user(0)).await.group, calls.status(&user(1)).await.group);
    assert!(careful != hasty && found.contains(&careful) && found.contains(&hasty));
    let mut session = calls.open("s", &user(0)).await;
    let owner = session.play(&mail(0, 1, 30)).await;
    assert!(
        owner.directive() == Directive::Allow
            && owner.context_score.is_some()
            && owner.pointer_score.is_none()
    );
    assert!(session.play(&mail(101, 1, 30)).await.reasons.contains(&"context_mismatch".into()));
    assert_eq!(server.metric("stillme_unknown_actions_total", ""), 60.0);

    assert!(!run(&mut server.command(&["groups", "assign", "--user", "new", "--group", "none"])).0);
    let mut newcomer = calls.open("t", "new").await;
    succeed(&mut server.command(&["groups", "assign", "--user", "new", "--group", &hasty]));
    assert_eq!(newcomer.play(&mail(100, 1, 30)).await.directive(), Directive::Challenge);
}

#[tokio::test]
async fn a_role_protects_a_user_without_a_profile() {
    let server = Server::start(&format!("groups.basis = 'roles'\n{WEBMAIL}"));
    let calls = server.connect().await;
    enrol(&calls, ["auditor", "<clerk>"]).await;
    let plot = server.data_dir().join("groups.svg");
    succeed(server.command(&["groups", "discover"]).arg("--plot").arg(&plot));
    assert!(std::fs::read_to_string(plot).unwrap().contains("&lt;clerk&gt;"));

    for (person, roles, expected) in [
        (100, vec!["staff", "auditor"], (State::Monitoring, Directive::Allow)),
        (101, vec!["staff", "auditor"], (State::Monitoring, Directive::Challenge)),
        (103, vec!["staff"], (State::Enrolling, Directive::Allow)),
    ] {
        let roles = roles.into_iter().map(String::from).collect();
        let request = v1::OpenSessionRequest { user_id: user(person), roles, ..Default::default() };
        let decision = calls.open_with(request).await.unwrap().play(&mail(person, 1, 30)).await;
        assert_eq!((decision.state(), decision.directive()), expected);
    }
}

#[test]
fn a_bad_declaration_is_refused_with_its_place_in_the_file() {
    let dir = tempfile::tempdir().unwrap();
    let line = WEBMAIL.lines().position(|line| line == r#"from = "rate""#).unwrap() + 1;
    std::fs::write(
        dir.path().join("c.toml"),
        WEBMAIL.replace(r#"from = "rate""#, r#"from = "rat""#),
    )
    .unwrap();
    let (_, _, errors) = run(stillme()
        .args(["serve", "--config", "c.toml", "--listen", "127.0.0.1:0"])
        .current_dir(&dir));
    assert!(errors.contains(&format!("c.toml:{line}: context.features[1].from")), "{errors}");
}
