//! Keeps many sessions going at a real pace.

mod play;
mod schedule;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use stillme_client::ConnectOptions;

use crate::crowd::{self, Crowd};
use crate::machine::resident_bytes;
use crate::process::Launcher;
use crate::report::Report;
use crate::streams::SHARED_STREAMS;
use crate::{interruptible, setup};
use play::{Plan, percentile_ms};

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
    setup::load_profiles(&server.address, plan.crowd).await?;
    let with_profiles = server.pid().and_then(resident_bytes);
    let played = plan.play(&server.address, server.pid()).await?;
    drop(server);

    let mut report = played.report(plan);
    let each = |before: Option<f64>| {
        Some((played.resident_bytes? - before?).max(0.0) / plan.crowd.sessions as f64)
    };
    report.add("bytes_per_session", "Bytes a session, apart from profiles", each(with_profiles));
    report.add("bytes_per_session_with_profiles", "Bytes a session, with them", each(empty));
    report.add("server_resident_bytes", "Server's resident bytes", played.resident_bytes);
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
