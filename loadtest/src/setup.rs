//! What comes before and after the load: users and sessions.

use std::{cell::Cell, time::Duration};

use anyhow::{Context, Result, ensure};
use futures_util::stream::{self, StreamExt, TryStreamExt};
use indicatif::ProgressBar;
use stillme_client::{ConnectOptions, Connection};
use stillme_eval::progress_bar;
use stillme_proto::MAX_EVENTS;
use stillme_proto::v1::profile_service_client::ProfileServiceClient;
use stillme_proto::v1::session_service_client::SessionServiceClient;
use stillme_proto::v1::{self, enroll_response::Update};
use tokio::time::timeout;

use crate::crowd::Crowd;
use crate::process::{Launcher, Server};

const USERS_IN_A_CALL: usize = 1_000;
const ENROLMENT_PATIENCE: Duration = Duration::from_secs(900);
pub const CALLS_AT_ONCE: usize = 64;
const CALL_PATIENCE: Duration = Duration::from_secs(60);

/// Enrols the crowd, then starts the server afresh, so that memory and work that are left over from
/// training do not blur the figures.
pub async fn enrolled_server(launcher: &Launcher, crowd: &Crowd) -> Result<Server> {
    let server = launcher.stillme().await?;
    enrol(&server.address, crowd).await?;
    server.drain().await?;
    launcher.stillme().await
}

pub async fn enrol(address: &ConnectOptions, crowd: &Crowd) -> Result<()> {
    let connection = address.connect().await?;
    let bar = progress_bar(crowd.users, "enrolling");
    for first in (0..crowd.users).step_by(USERS_IN_A_CALL) {
        let users = first..crowd.users.min(first + USERS_IN_A_CALL);
        let call = timeout(ENROLMENT_PATIENCE, enrol_some(&connection, crowd, users, &bar));
        call.await.context("enrolment took too long")?.context("cannot enrol the users")?;
    }
    Ok(())
}

/// Keeps the server training, by enrolling newcomers for ever.
pub async fn keep_training(
    address: &ConnectOptions,
    crowd: &Crowd,
    enrolled: &Cell<usize>,
) -> Result<()> {
    const AT_A_TIME: usize = 16;
    let (connection, bar) = (address.connect().await?, ProgressBar::hidden());
    loop {
        let first = crowd.users + enrolled.get();
        enrol_some(&connection, crowd, first..first + AT_A_TIME, &bar).await?;
        enrolled.set(enrolled.get() + AT_A_TIME);
    }
}

pub async fn open_sessions(address: &ConnectOptions, crowd: &Crowd) -> Result<()> {
    for_each(address, crowd.sessions, "opening sessions", |connection, session| async move {
        SessionServiceClient::new(connection).open_session(crowd.opening(session, 0)).await
    })
    .await
}

/// Makes the server load the first users' profiles, with only a few sessions open at any time.
pub async fn load_profiles(address: &ConnectOptions, crowd: &Crowd, users: usize) -> Result<()> {
    for_each(address, users, "loading profiles", |connection, user| async move {
        let mut client = SessionServiceClient::new(connection);
        let request =
            v1::OpenSessionRequest { session_id: String::new(), ..crowd.opening(user, 0) };
        let session_id = client.open_session(request).await?.into_inner().session_id;
        client.close_session(v1::CloseSessionRequest { session_id }).await
    })
    .await
}

/// Also closes their sessions.
pub async fn erase_users(address: &ConnectOptions, crowd: &Crowd) -> Result<()> {
    for_each(address, crowd.users, "erasing users", |connection, user| async move {
        let request = v1::EraseUserRequest { user_id: crowd.user_id(user) };
        ProfileServiceClient::new(connection).erase_user(request).await
    })
    .await
}

async fn enrol_some(
    connection: &Connection,
    crowd: &Crowd,
    users: std::ops::Range<usize>,
    bar: &ProgressBar,
) -> Result<()> {
    let (expected, crowd) = (users.len(), crowd.clone());
    let pieces = bar.wrap_iter(users).flat_map(move |user| {
        let piece = |events| v1::EnrollRequest {
            user_id: crowd.user_id(user),
            events: Some(v1::Events::encode_from(events)),
            ..Default::default()
        };
        crowd.enrolment(user).events().batches(MAX_EVENTS).map(piece).collect::<Vec<_>>()
    });
    let requests =
        stream::iter(pieces.chain([v1::EnrollRequest { commit: true, ..Default::default() }]));
    let mut updates =
        ProfileServiceClient::new(connection.clone()).enroll(requests).await?.into_inner();
    let mut ready = 0;
    while let Some(response) = updates.message().await? {
        if let Some(Update::Status(status)) = response.update {
            let pointer = status.sources.iter().find(|it| it.source() == v1::Source::Pointer);
            let problem = pointer.map_or("no pointer events", |it| &it.problem);
            ensure!(pointer.is_some_and(|it| it.ready), "{}: {problem}", status.user_id);
            ready += 1;
        }
    }
    ensure!(ready == expected, "{ready} of {expected} users have a profile");
    Ok(())
}

async fn for_each<T, F: Future<Output = tonic::Result<T>>>(
    address: &ConnectOptions,
    count: usize,
    doing: &'static str,
    call: impl Fn(Connection, usize) -> F,
) -> Result<()> {
    let connection = address.connect().await?;
    let bar = progress_bar(count, doing);
    let calls = bar
        .wrap_iter(0..count)
        .map(|index| timeout(CALL_PATIENCE, call(connection.clone(), index)));
    let outcomes = stream::iter(calls).buffer_unordered(CALLS_AT_ONCE);
    let checked = outcomes.map(|outcome| anyhow::Ok(outcome?.map(drop)?));
    checked.try_collect::<()>().await.with_context(|| format!("failed while {doing}"))
}
