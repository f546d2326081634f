//! Offers a server twice the load that it can hold, and watches what that does to look-ups.

use std::time::Duration;

use anyhow::{Context, Result};
use stillme_proto::v1::{GetDecisionRequest, session_service_client::SessionServiceClient};
use tokio::time::{Instant, sleep, sleep_until};

use crate::latency::Latency;
use crate::process::Server;
use crate::report::Report;
use crate::streams::{Batch, Streams};
use crate::tally::Tally;

const LOOK_UP_EVERY: Duration = Duration::from_millis(5);
const TURN: Duration = Duration::from_millis(1);

/// `capacity` is in batches a second. The session that is looked up must be open.
pub async fn run(
    server: &Server,
    streams: &mut Streams,
    batches: Vec<Batch>,
    capacity: f64,
    session_id: &str,
    report: &mut Report,
) -> Result<()> {
    let (mut tally, mut look_ups, footprint) =
        (Tally::default(), Latency::new()?, server.footprint());
    let before = footprint.resident_bytes();
    let (mut peak, mut alerted) = (before, false);
    let offer = async {
        let (start, mut batches) = (Instant::now(), (0u32..).zip(batches).peekable());
        while batches.peek().is_some() {
            let due = start.elapsed().as_secs_f64() * 2.0 * capacity;
            while let Some((_, batch)) = batches.next_if(|(index, _)| f64::from(*index) <= due) {
                streams.send(batch, &mut tally);
            }
            sleep(TURN).await;
            for arrival in streams.receive(Instant::now()).await {
                tally.count(arrival);
            }
        }
        let offered = start.elapsed();
        streams.exchange([], &mut tally).await;
        (offered, start.elapsed())
    };
    let look_up = async {
        let mut client = SessionServiceClient::new(server.address.connect().await?);
        loop {
            let start = Instant::now();
            client.get_decision(GetDecisionRequest { session_id: session_id.into() }).await?;
            look_ups.note(start.elapsed());
            sleep_until(start + LOOK_UP_EVERY).await;
        }
    };
    let watch = async {
        let http = stillme_identity::http_client()?;
        loop {
            let page =
                http.get(format!("{}/metrics", server.http_url)).send().await?.text().await?;
            alerted |=
                page.lines().any(|line| line.contains("\"overloaded\"") && line.ends_with(" 1"));
            peak = peak.zip(footprint.resident_bytes()).map(|(peak, now)| peak.max(now));
            sleep(Duration::from_millis(250)).await;
        }
    };
    let (offered, answered) = tokio::select! {
        times = offer => anyhow::Ok(times),
        failure = look_up => failure,
        failure = watch => failure,
    }
    .context("a call failed under overload")?;

    let mut add = |key, label, value: serde_json::Value| {
        report.add(format!("overload_{key}"), format!("Twice the load: {label}"), value);
    };
    add("seconds", "seconds offered", offered.as_secs_f64().into());
    add("seconds_to_answer", "seconds until all was answered", answered.as_secs_f64().into());
    add("refused", "batches refused", tally.errors.into());
    add("look_up_p99_ms", "look-ups' 99th percentile, ms", look_ups.percentile_ms(99.0).into());
    add("memory_growth", "memory against before", peak.zip(before).map(|(a, b)| a / b).into());
    add("alerted", "the server said so", alerted.into());
    Ok(())
}
