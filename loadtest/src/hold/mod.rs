//! Keeps many sessions going at a real pace.

mod lobby;
mod play;
mod played;
mod schedule;

use std::cell::Cell;
use std::fs;
use std::future::pending;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use stillme_client::ConnectOptions;
use tokio::time::{Duration, Instant, sleep};

use crate::crowd::{self, Crowd};
use crate::machine::Footprint;
use crate::process::{self, Launcher, Server};
use crate::report::Report;
use crate::streams::SHARED_STREAMS;
use crate::{interruptible, setup};
use play::Plan;
use played::Played;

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
    /// End each session after this long, and have its user log in again. Also measures the disk.
    #[arg(long, value_parser = clap::value_parser!(u32).range(2..))]
    session_seconds: Option<u32>,
    /// Draw the latency as an SVG file.
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    /// Then kill the server, start it again, and open the sessions under the same load.
    #[arg(long, conflicts_with = "server")]
    restart: bool,
    /// Then repeat the load while the server fits its population model and profiles.
    #[arg(long, conflicts_with = "server")]
    train: bool,
    /// Then put the same load on the no-op server.
    #[arg(long, conflicts_with = "server")]
    compare: bool,
    #[command(flatten)]
    crowd: crowd::Options,
    #[command(flatten)]
    launched: process::Options,
    /// Use a running server of your own. It learns from the users that are enrolled for the run,
    /// so it should not be one that guards real logins.
    #[arg(long, value_name = "URL", requires = "api_key_file", conflicts_with = "server_bin")]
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
        session_seconds: options.session_seconds.map(u64::from),
        opens_late: false,
    };
    let Some(address) = options.address()? else {
        let launcher = Launcher::new(&options.launched)?;
        return interruptible(on_fresh_server(&launcher, &plan, &options)).await;
    };
    // Fails early, when there is nothing to erase yet.
    address.connect().await?;
    let report = interruptible(async {
        setup::enrol(&address, &crowd).await?;
        options.report(&plan.play(&address, &Footprint::default(), pending()).await?, &plan)
    });
    let report = report.await;
    if let Err(error) = interruptible(setup::erase_users(&address, &crowd)).await {
        eprintln!("warning: users from {} on may be left: {error:#}", crowd.user_id(0));
    }
    report
}

async fn on_fresh_server(
    launcher: &Launcher,
    plan: &Plan<'_>,
    options: &Options,
) -> Result<Report> {
    let mut server = setup::enrolled_server(launcher, plan.crowd).await?;
    let mut footprint = server.footprint();
    if plan.session_seconds.is_some() {
        footprint = footprint.with_disk(launcher.data_dir());
    }
    let empty = footprint.resident_bytes();
    let with_profiles = resting_bytes(&server, plan).await?;
    let played = plan.play(&server.address, &footprint, pending()).await?;

    let mut report = options.report(&played, plan)?;
    let each = |before: Option<f64>| {
        let growth = played.resident_bytes()? - before?;
        (growth > 0.0).then(|| growth / plan.crowd.sessions as f64)
    };
    report.add("bytes_per_session", "Bytes a session, apart from profiles", each(with_profiles));
    report.add("bytes_per_session_with_profiles", "Bytes a session, with them", each(empty));
    report.add("server_resting_bytes", "Server's bytes with profiles alone", with_profiles);
    report.add("server_resident_bytes", "Server's bytes at the end", played.resident_bytes());
    report.add("pinned", "A core each for server and generator", launcher.core.is_some());
    let crowd = &plan.crowd.later();
    if options.restart {
        server = restart(launcher, server, &Plan { crowd, ..*plan }, &mut report).await?;
    }
    server.kill().await?;
    if options.train {
        train(launcher, &Plan { crowd: &crowd.later(), ..*plan }, &mut report).await?;
    }
    if options.compare {
        let server = launcher.noop().await?;
        let noop = plan.play(&server.address, &server.footprint(), pending()).await?;
        summarise(&noop, "noop", "No-op", &mut report);
    }
    Ok(report)
}

async fn restart(
    launcher: &Launcher,
    server: Server,
    plan: &Plan<'_>,
    report: &mut Report,
) -> Result<Server> {
    server.kill().await?;
    let start = Instant::now();
    let server = launcher.stillme().await?;
    report.add(
        "restart_serving_seconds",
        "Restart: seconds until serving",
        start.elapsed().as_secs_f64(),
    );
    let plan = &Plan { opens_late: true, ..*plan };
    let played = plan.play(&server.address, &server.footprint(), pending()).await?;
    let back = played.all_open.map(|time| (time - start).as_secs_f64());
    report.add("restart_sessions_seconds", "Restart: seconds until all sessions were open", back);
    report.add(
        "restart_owners_challenged",
        "Restart: owners challenged",
        played.newly_challenged_owners(plan),
    );
    summarise(&played, "restart", "Restart", report);
    Ok(server)
}

/// A server that is told to fit its shared models again every second never stops training.
async fn train(launcher: &Launcher, plan: &Plan<'_>, report: &mut Report) -> Result<()> {
    let server = launcher.stillme_with(&[("STILLME_TRAINING__REFIT_INTERVAL", "1s")]).await?;
    let enrolled = &Cell::new(0);
    let newcomers = setup::keep_training(&server.address, plan.crowd, enrolled);
    let played = plan.play(&server.address, &server.footprint(), newcomers).await?;
    report.add("training_users_enrolled", "Training: users enrolled", enrolled.get());
    report.add(
        "training_server_busy",
        "Training: server's use of a core",
        played.server_cpu_seconds.map(|cpu| cpu / played.seconds),
    );
    summarise(&played, "training", "Training", report);
    Ok(())
}

fn summarise(played: &Played, key: &str, name: &str, report: &mut Report) {
    let latency = &played.latency;
    report.add(
        format!("{key}_p50_ms"),
        format!("{name}: median latency, ms"),
        latency.percentile_ms(50.0),
    );
    report.add(
        format!("{key}_p99_ms"),
        format!("{name}: 99th percentile, ms"),
        latency.percentile_ms(99.0),
    );
    report.add(format!("{key}_errors"), format!("{name}: errors"), played.tally.errors);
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
        readings.extend(server.footprint().resident_bytes());
    }
    Ok(readings.into_iter().reduce(f64::min))
}

impl Options {
    fn report(&self, played: &Played, plan: &Plan<'_>) -> Result<Report> {
        self.plot.as_deref().map(|path| played.plot(path)).transpose()?;
        played.report(plan)
    }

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
