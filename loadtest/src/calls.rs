//! Times each interface that answers one call at a time, beside a handler that does nothing.

use std::collections::HashMap;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use envoy_types::ext_authz::v3::pb::CheckRequest;
use envoy_types::pb::envoy::service::auth::v3 as envoy;
use futures_util::future::{LocalBoxFuture, try_join_all};
use futures_util::stream::{self, StreamExt, TryStreamExt};
use prost::Message;
use serde_json::json;
use stillme_client::{Client, Connection, SessionOptions, Settings};
use stillme_eval::progress_bar;
use stillme_proto::v1::{self, session_service_client::SessionServiceClient};

use crate::crowd::{self, Actor, Crowd};
use crate::interruptible;
use crate::machine::CpuClock;
use crate::process::{self, Launcher, ORIGIN, Server};
use crate::report::Report;
use crate::setup::{self, CALLS_AT_ONCE};

/// For each session and interface. All rounds stay below the limit on requests without events.
const CALLS_IN_A_ROUND: usize = 5;
const ROUNDS: usize = 4;

#[derive(clap::Args)]
pub struct Options {
    /// Each gets 20 calls through each interface.
    #[arg(long, default_value_t = 5_000, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    sessions: u32,
    #[command(flatten)]
    crowd: crowd::Options,
    #[command(flatten)]
    server: process::Options,
}

#[derive(Clone, Copy)]
enum Interface {
    Decision,
    ForwardAuth,
    ExtAuthz,
    Submit,
    Browser,
    Sdk,
}

const INTERFACES: [(Interface, &str, &str); 6] = [
    (Interface::Decision, "decision", "GetDecision"),
    (Interface::ForwardAuth, "forward_auth", "Forward auth"),
    (Interface::ExtAuthz, "ext_authz", "ext_authz"),
    (Interface::Submit, "submit", "SubmitEvents"),
    (Interface::Browser, "browser", "Browser endpoint"),
    (Interface::Sdk, "sdk", "SDK"),
];

pub async fn run(options: Options) -> Result<Report> {
    let crowd = Crowd::new(&options.crowd, options.sessions as usize)?;
    interruptible(race(&Launcher::new(&options.server)?, &crowd)).await
}

async fn race(launcher: &Launcher, crowd: &Crowd) -> Result<Report> {
    let mut lanes = [
        Lane::open(setup::enrolled_server(launcher, crowd).await?, crowd).await?,
        Lane::open(launcher.noop().await?, crowd).await?,
    ];
    let mut report = Report::default();
    let calls = (crowd.sessions * CALLS_IN_A_ROUND * ROUNDS) as f64;
    for (interface, key, name) in
        progress_bar(INTERFACES.len(), "measuring").wrap_iter(INTERFACES.into_iter())
    {
        let (mut seconds, mut cpu) = ([0.0; 2], [Some(0.0); 2]);
        // They take turns to go first, so that a drift in the machine's speed favours neither.
        for lane in (0..ROUNDS).flat_map(|round| [round % 2, 1 - round % 2]) {
            let (clock, start) = (CpuClock::start(lanes[lane].server.pid()), Instant::now());
            lanes[lane].round(interface).await.with_context(|| format!("{name} failed"))?;
            seconds[lane] += start.elapsed().as_secs_f64();
            cpu[lane] = cpu[lane].zip(clock.seconds()).map(|(before, now)| before + now);
        }
        let mut add = |suffix, label, value: Option<f64>| {
            report.add(format!("{key}_{suffix}"), format!("{name}: {label}"), value);
        };
        add("per_second", "calls a second", Some(calls / seconds[0]));
        add("ratio", "share of the no-op rate", Some(seconds[1] / seconds[0]));
        add("cpu_us", "server CPU for each call, µs", cpu[0].map(|cpu| cpu * 1e6 / calls));
        add("cpu_ratio", "share by CPU time", cpu[1].zip(cpu[0]).map(|(noop, real)| noop / real));
    }
    report.add("calls", "Calls through each", calls);
    report.add("sessions", "Sessions", crowd.sessions);
    Ok(report)
}

/// One server, with a client for each of its interfaces.
struct Lane {
    server: Server,
    grpc: Connection,
    http: reqwest::Client,
    actors: Vec<Actor>,
    /// For each session.
    handles: Vec<Handle>,
}

struct Handle {
    sdk: stillme_client::Session,
    browser_token: String,
}

impl Lane {
    async fn open(server: Server, crowd: &Crowd) -> Result<Self> {
        let client = &Client::connect_with(&server.address, Settings::default()).await?;
        let open = async |session| {
            let v1::OpenSessionRequest { session_id, user_id, simulated, .. } =
                crowd.opening(session, 0);
            let sdk = client
                .open(SessionOptions { session_id, simulated, ..SessionOptions::new(user_id) })
                .await?;
            anyhow::Ok(Handle { browser_token: client.browser_token(sdk.id()).await?, sdk })
        };
        let handles = stream::iter(0..crowd.sessions).map(open).buffered(CALLS_AT_ONCE);
        Ok(Self {
            handles: handles.try_collect().await?,
            grpc: server.address.connect().await?,
            http: stillme_identity::http_client()?,
            actors: crowd.actors(),
            server,
        })
    }

    /// A session has one call under way at a time, which keeps its batches in order.
    async fn round(&mut self, interface: Interface) -> Result<()> {
        let Self { server, grpc, http, actors, handles } = self;
        let caller = &Caller { server, grpc, http };
        let share = actors.len().div_ceil(CALLS_AT_ONCE);
        let workers = actors.chunks_mut(share).zip(handles.chunks(share));
        let workers = workers.map(|(actors, handles)| -> LocalBoxFuture<'_, Result<()>> {
            Box::pin(async move {
                for _ in 0..CALLS_IN_A_ROUND {
                    for (actor, handle) in actors.iter_mut().zip(handles) {
                        caller.call(interface, actor, handle).await?;
                    }
                }
                Ok(())
            })
        });
        try_join_all(workers).await.map(drop)
    }
}

struct Caller<'a> {
    server: &'a Server,
    grpc: &'a Connection,
    http: &'a reqwest::Client,
}

impl Caller<'_> {
    async fn call(&self, interface: Interface, actor: &mut Actor, handle: &Handle) -> Result<()> {
        let (session_id, url) = (handle.sdk.id().to_owned(), &self.server.http_url);
        let sessions = || SessionServiceClient::new(self.grpc.clone());
        match interface {
            Interface::Decision => {
                sessions().get_decision(v1::GetDecisionRequest { session_id }).await?;
            }
            Interface::ForwardAuth => {
                let request = self
                    .http
                    .get(format!("{url}/v1/authorize"))
                    .header("x-stillme-key", self.server.key.trim());
                request.header("x-stillme-session", session_id).send().await?.error_for_status()?;
            }
            Interface::ExtAuthz => {
                let mut client =
                    envoy::authorization_client::AuthorizationClient::new(self.grpc.clone());
                let status = client.check(check_request(session_id)).await?.into_inner().status;
                ensure!(
                    status.as_ref().is_some_and(|status| status.code == 0),
                    "denied: {status:?}"
                );
            }
            Interface::Submit => {
                let batch = v1::EventBatch::decode(&*actor.next_batch().encode_to_vec())?;
                sessions().submit_events(v1::SubmitEventsRequest { batch: Some(batch) }).await?;
            }
            Interface::Browser => {
                let request = self.http.post(format!("{url}/v1/events")).header("origin", ORIGIN);
                let answer = request.json(&post(actor, &handle.browser_token)?).send().await?;
                answer.error_for_status()?.bytes().await?;
            }
            Interface::Sdk => {
                actor.next_events().into_iter().for_each(|event| handle.sdk.push_pointer(event));
                handle.sdk.flush().await?;
            }
        }
        Ok(())
    }
}

fn check_request(session_id: String) -> CheckRequest {
    let headers = HashMap::from([("x-stillme-session".to_owned(), session_id)]);
    let http = Some(envoy::attribute_context::HttpRequest { headers, ..Default::default() });
    let request = Some(envoy::attribute_context::Request { http, ..Default::default() });
    CheckRequest { attributes: Some(envoy::AttributeContext { request, ..Default::default() }) }
}

/// As the collector posts it.
fn post(actor: &mut Actor, token: &str) -> Result<serde_json::Value> {
    let batch = actor.next_batch();
    let v1::PointerEvents { actions, time_deltas_ms, x_deltas, y_deltas, .. } =
        v1::Events::decode(batch.events)?.pointer.unwrap_or_default();
    let pointer = json!({
        "actions": actions, "time_deltas_ms": time_deltas_ms,
        "x_deltas": x_deltas, "y_deltas": y_deltas,
    });
    let batches = [json!({ "sequence": batch.sequence, "pointer": pointer })];
    Ok(json!({ "token": token, "collector_id": batch.session, "batches": batches }))
}
