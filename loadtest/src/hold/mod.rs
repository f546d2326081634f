//! Keeps many sessions going at a real pace.

mod play;
mod schedule;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use stillme_client::ConnectOptions;
use tokio::time::{Duration, sleep};

use crate::crowd::{self, Crowd};
use crate::machine::resident_bytes;
use crate::process::{Launcher, Server};
use crate::report::Report;
use crate::streams::SHARED_STREAMS;
use crate::{interruptible, setup};
use play::{Plan, percentile_ms};

/// The threads that read the server's store hold megabytes each, and end after ten idle seconds.
const SETTLING: Duration = Duration::from_secs(12);
const READINGS: u64 = 8;

#[derive(clap::Args)]
pub struct Options {
    /// Each sends a batch of 30 events a second.
    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    sessions: u32,
    /// How long the load lasts.
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..=86_400))]
    seconds: u32,
    /// Give each session its own stream, instead of sharing four.
    #[arg(long)]
    stream_per_session: bool,
    /// The percentage of sessions in which a stranger takes over, a third of the way through.
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(..=100))]
    takeover_percent: u8,
    /// Then put the same load on the no-op server.
    #[arg(long, conflicts_with = "server")]
    compare: bool,
    #[command(flatten)]
    crowd: crowd::Options,
    /// The server to start. By default the `stillme` beside this program.
    #[arg(long, value_name = "FILE", conflicts_with = "server")]
    server_bin: Option<PathBuf>,
    /// Use a running server of your own. It learns from the users that are enrolled for the run,
    /// so it should not be one that guards real logins.
    #[arg(long, value_name = "URL", requires = "api_key_file")]
    server: Option<String>,
    /// An admin key for --server.
    #[arg(long, value_name = "FILE", requires = "server")]
    api_key_file: Option<PathBuf>,
    /// PEM certificates to trust for --server.
    #[arg(long, value_name = "FILE", requires = "server")]
    ca_file: Option<PathBuf>,
    /// Allow http:// to a --server that is not on this machine.
    #[arg(long, requires = "server")]
    danger_allow_plaintext: bool,
}

pub async fn run(options: Options) -> Result<Report> {
    let crowd = Crowd::new(&options.crowd, options.sessions as usize)?;
    let plan = Plan {
        crowd: &crowd,
        seconds: options.seconds.into(),
        streams: if options.stream_per_session { crowd.sessions } else { SHARED_STREAMS },
        takeover_percent: options.takeover_percent.into(),
    };
    let Some(address) = options.address()? else {
        let launcher = Launcher::new(options.server_bin.as_deref())?;
        return interruptible(on_fresh_server(&launcher, &plan, options.compare)).await;
    };
    // Fails early, when there is nothing to erase yet.
    address.connect().await?;
    let report = interruptible(async {
        setup::enrol(&address, &crowd).await?;
        Ok(plan.play(&address, None).await?.report(&plan))
    });
    let report = report.await;
    if let Err(error) = interruptible(setup::erase_users(&address, &crowd)).await {
        eprintln!("warning: users from {} on may be left: {error:#}", crowd.user_id(0));
    }
    report
}

async fn on_fresh_server(launcher: &Launcher, plan: &Plan<'_>, compare: bool) -> Result<Report> {
    let server = setup::enrolled_server(launcher, plan.crowd).await?;
    let empty = server.pid().and_then(resident_bytes);
    let with_profiles = resting_bytes(&server, plan).await?;
    let played = plan.play(&server.address, server.pid()).await?;
    drop(server);

    let mut report = played.report(plan);
    let each = |before: Option<f64>| {
        let growth = played.resident_bytes? - before?;
        (growth > 0.0).then(|| growth / plan.crowd.sessions as f64)
    };
    report.add("bytes_per_session", "Bytes a session, apart from profiles", each(with_profiles));
    report.add("bytes_per_session_with_profiles", "Bytes a session, with them", each(empty));
    report.add("server_resting_bytes", "Server's bytes with profiles alone", with_profiles);
    report.add("server_resident_bytes", "Server's bytes at the end", played.resident_bytes);
    report.add("pinned", "A core each for server and generator", launcher.core.is_some());
    if compare {
        let server = launcher.noop().await?;
        let noop = plan.play(&server.address, server.pid()).await?;
        report.add("noop_p50_ms", "No-op: median latency, ms", percentile_ms(&noop.latency, 50.0));
        report.add("noop_p99_ms", "No-op: 99th percentile, ms", percentile_ms(&noop.latency, 99.0));
        report.add("noop_errors", "No-op: errors", noop.tally.errors);
    }
    Ok(report)
}

/// The server's memory with every profile loaded and no session open. Garbage in this reading
/// would make sessions look cheap, so it is the lowest of several.
async fn resting_bytes(server: &Server, plan: &Plan<'_>) -> Result<Option<f64>> {
    let users = plan.crowd.users;
    setup::load_profiles(&server.address, plan.crowd, users).await?;
    // A short run's last reading is no further from its burst of opens.
    sleep(SETTLING.min(Duration::from_secs(plan.seconds))).await;
    let mut readings = Vec::new();
    for _ in 0..READINGS.min(plan.seconds) {
        // The allocator gives freed memory back only while it is in use.
        setup::load_profiles(&server.address, plan.crowd, users.min(16)).await?;
        sleep(Duration::from_secs(1)).await;
        readings.extend(server.pid().and_then(resident_bytes));
    }
    Ok(readings.into_iter().reduce(f64::min))
}

impl Options {
    fn address(&self) -> Result<Option<ConnectOptions>> {
        let (Some(url), Some(key_file)) = (&self.server, &self.api_key_file) else {
            return Ok(None);
        };
        let read = |path: &Path| {
            fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
        };
        Ok(Some(ConnectOptions {
            ca_pem: self.ca_file.as_deref().map(read).transpose()?.map(String::into_bytes),
            danger_allow_plaintext: self.danger_allow_plaintext,
            ..ConnectOptions::new(url, read(key_file)?)
        }))
    }
}
