//! Each kind of model and of evidence, through the real server.

#![cfg(test)]

use stillme_events::Recording;
use stillme_proto::v1::{self, Directive, State};
use stillme_recordings::simulate::Person;
use stillme_tests::{Server, pointer, user};

async fn challenges_an_impostor_after_a_restart(model: &str, days: u64) {
    let mut server = Server::start("");
    let calls = server.connect().await;
    let template = v1::EnrollRequest { model: model.into(), ..Default::default() };
    let enrol = async |person, days, events| {
        let recordings = (0..days).map(|day| (user(person), pointer(person, 10 * day, events)));
        let statuses = calls.enrol(template.clone(), recordings).await;
        statuses.unwrap().remove(0).sources.remove(0)
    };
    assert!(enrol(0, 1, 300).await.problem.contains("too little data"));
    assert!(enrol(0, days, 8000).await.problem.contains("nobody else is enrolled"));
    assert!(enrol(1, days, 8000).await.ready);

    server.restart();
    let calls = server.connect().await;
    assert_eq!(calls.status(&user(0)).await.sources[0].model, model);
    let mut feed = calls.open("s", &user(0)).await;
    let owner = feed.play(&pointer(0, 1, 1500)).await;
    assert_eq!((owner.state(), owner.directive()), (State::Monitoring, Directive::Allow));
    assert_eq!(feed.play(&pointer(1, 1, 3000)).await.directive(), Directive::Challenge);
}

#[tokio::test]
async fn the_svm_is_served() {
    // On few rows its narrow kernel says little, and its threshold is too cautious to challenge.
    challenges_an_impostor_after_a_restart("svm", 5).await;
}

#[tokio::test]
async fn the_mlp_is_served() {
    challenges_an_impostor_after_a_restart("mlp", 1).await;
}

#[tokio::test]
async fn the_cnn_lstm_is_served() {
    challenges_an_impostor_after_a_restart("cnn-lstm", 1).await;
}

#[tokio::test]
async fn a_thief_who_only_types_is_challenged_despite_good_pointer_scores() {
    let server = Server::start("");
    let calls = server.connect().await;
    let typing =
        |person, session, keystrokes| Person::new(person).typing_session(session, keystrokes);
    let both = |person| {
        [(user(person), pointer(person, 0, 4000)), (user(person), typing(person, 0, 1200))]
    };
    calls.enrol(Default::default(), (0..12).flat_map(both)).await.unwrap();

    let mut feed = calls.open("s", &user(0)).await;
    feed.play(&pointer(0, 1, 1000)).await;
    let owner = feed.play(&typing(0, 1, 200)).await;
    assert!(
        owner.directive() == Directive::Allow
            && owner.pointer_score.is_some()
            && owner.typing_score.is_some()
    );
    let thief = feed.play(&typing(100, 1, 900)).await;
    assert!(
        thief.directive() == Directive::Challenge
            && thief.reasons.contains(&"typing_mismatch".into())
    );
}

#[tokio::test]
async fn a_script_is_challenged_without_a_profile_and_teaches_nothing() {
    let server = Server::start("");
    let calls = server.connect().await;
    let strong = v1::Authentication::Strong.into();
    let request = v1::OpenSessionRequest {
        user_id: "new".into(),
        authentication: strong,
        ..Default::default()
    };
    let mut feed = calls.open_with(request).await.unwrap();
    let step = |index: i64| {
        let (leg, along) = (index / 40, (index % 40) as f32 * 9.0);
        let x = if leg % 2 == 0 { along } else { 360.0 - along };
        let position = Some(stillme_events::Point { x, y: index as f32 * 2.0 % 640.0 });
        stillme_events::PointerEvent {
            time_ms: index * 10,
            position,
            action: stillme_events::PointerAction::Move,
        }
    };
    let decision = feed
        .play(&Recording { pointer: (0..3000).map(step).collect(), ..Default::default() })
        .await;
    assert!(
        decision.directive() == Directive::Challenge
            && decision.reasons.contains(&"automation".into())
    );
    feed.close().await;
    assert_eq!(calls.status("new").await.sources, []);
}

#[tokio::test]
async fn the_owners_own_recording_played_again_is_challenged_after_a_restart() {
    let mut server = Server::start("");
    server.connect().await.enrol_people(3).await;
    server.restart();
    let calls = server.connect().await;
    let mut feed = calls
        .open_with(v1::OpenSessionRequest { user_id: user(0), ..Default::default() })
        .await
        .unwrap();
    let decision = feed.play(&pointer(0, 0, 1500)).await;
    assert!(
        decision.directive() == Directive::Challenge && decision.reasons.contains(&"replay".into())
    );
}
