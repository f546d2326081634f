//! Finds the most events a second that one server core takes.

use std::time::Instant;

use anyhow::Result;
use stillme_eval::progress_bar;

use crate::crowd::{self, Actor, BATCH_EVENTS, Crowd};
use crate::machine::CpuClock;
use crate::process::{self, Launcher, Server};
use crate::report::Report;
use crate::streams::{Batch, SHARED_STREAMS, Streams};
use crate::tally::Tally;
use crate::{interruptible, overload, setup};

/// For each session. In the most rounds, that stays within a session's burst of events, and within
/// the lead that its event time may have on the clock.
const BATCHES_IN_A_ROUND: usize = 20;
const MOST_ROUNDS: i64 = 12;
/// A server that is busier than this was the limit itself.
const SATURATED: f64 = 0.95;

#[derive(clap::Args)]
pub struct Options {
    /// Each sends 20 batches of 30 events in a round.
    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    sessions: u32,
    /// Measured rounds, after one to warm up.
    #[arg(long, default_value_t = 8, value_parser = clap::value_parser!(u32).range(1..=MOST_ROUNDS))]
    rounds: u32,
    #[command(flatten)]
    crowd: crowd::Options,
    /// Afterwards, offer as many rounds again at twice the measured rate.
    #[arg(long)]
    overload: bool,
    #[command(flatten)]
    server: process::Options,
}

pub async fn run(options: Options) -> Result<Report> {
    let crowd = Crowd::new(&options.crowd, options.sessions as usize)?;
    interruptible(measure(&Launcher::new(&options.server)?, &crowd, &options)).await
}

async fn measure(launcher: &Launcher, crowd: &Crowd, options: &Options) -> Result<Report> {
    let (mut actors, rounds) = (crowd.actors(), options.rounds as usize);
    let [mut real, noop] = race(launcher, crowd, &mut actors, rounds).await?;
    let mut report = Report::default();
    real.report("", "stillme", &mut report);
    noop.report("noop_", "No-op", &mut report);
    report.add("ratio", "stillme's share of the no-op rate", real.rate() / noop.rate());
    let costs = noop.cpu_ns_per_event().zip(real.cpu_ns_per_event());
    report.add("cpu_ratio", "The same by CPU time", costs.map(|(noop, real)| noop / real));
    report.add("events", "Events measured", real.tally.events());
    report.add("chunks_scored", "Chunks scored", real.tally.chunks_scored);
    report.add("errors", "Errors", real.tally.errors + noop.tally.errors);
    report.add(
        "first_error",
        "First error",
        real.tally.first_error.take().or(noop.tally.first_error),
    );
    report.add("sessions", "Sessions", crowd.sessions);
    report.add("distinct_users", "Distinct users", crowd.users);
    report.add("simulated", "Simulated people", crowd.is_simulated());
    report.add("pinned", "A core each for server and generator", launcher.core.is_some());
    if options.overload {
        let batches = (0..rounds).flat_map(|_| encode_round(&mut actors)).collect();
        let (capacity, session) =
            (real.rate() / BATCH_EVENTS as f64, crowd.opening(0, 0).session_id);
        overload::run(&real.server, &mut real.streams, batches, capacity, &session, &mut report)
            .await?;
    }
    Ok(report)
}

async fn race(
    launcher: &Launcher,
    crowd: &Crowd,
    actors: &mut [Actor],
    rounds: usize,
) -> Result<[Lane; 2]> {
    let mut lanes = [
        Lane::open(setup::enrolled_server(launcher, crowd).await?, crowd).await?,
        Lane::open(launcher.noop().await?, crowd).await?,
    ];

    let mut warm_up: Vec<Batch> = actors.iter_mut().map(Actor::first_batch).collect();
    warm_up.extend(encode_round(actors));
    for lane in &mut lanes {
        lane.streams.exchange(warm_up.iter().cloned(), &mut lane.tally).await;
        lane.tally.start_measuring();
    }
    drop(warm_up);

    for round in progress_bar(rounds, "measuring").wrap_iter(0..rounds) {
        let batches = encode_round(actors);
        // They take turns to go first, so that a drift in the machine's speed favours neither.
        for lane in [round % 2, 1 - round % 2] {
            lanes[lane].measure(batches.clone()).await;
        }
    }
    Ok(lanes)
}

fn encode_round(actors: &mut [Actor]) -> Vec<Batch> {
    let mut batches = Vec::with_capacity(actors.len() * BATCHES_IN_A_ROUND);
    for _ in 0..BATCHES_IN_A_ROUND {
        batches.extend(actors.iter_mut().map(Actor::next_batch));
    }
    batches
}

/// One server, and its totals over the measured rounds.
struct Lane {
    server: Server,
    streams: Streams,
    tally: Tally,
    seconds: f64,
    /// Runs between the rounds too, so that work which the server puts off is counted.
    server_cpu: Option<CpuClock>,
    generator_cpu_seconds: Option<f64>,
}

impl Lane {
    async fn open(server: Server, crowd: &Crowd) -> Result<Self> {
        setup::open_sessions(&server.address, crowd).await?;
        Ok(Self {
            streams: Streams::open(&server.address, SHARED_STREAMS).await?,
            server,
            tally: Tally::default(),
            seconds: 0.0,
            server_cpu: None,
            generator_cpu_seconds: Some(0.0),
        })
    }

    async fn measure(&mut self, batches: Vec<Batch>) {
        self.server_cpu.get_or_insert_with(|| CpuClock::start(self.server.pid()));
        let (generator, start) = (CpuClock::own(), Instant::now());
        self.streams.exchange(batches, &mut self.tally).await;
        self.seconds += start.elapsed().as_secs_f64();
        let spent = self.generator_cpu_seconds.zip(generator.seconds());
        self.generator_cpu_seconds = spent.map(|(before, now)| before + now);
    }

    fn rate(&self) -> f64 {
        self.tally.events() as f64 / self.seconds
    }

    fn server_cpu_seconds(&self) -> Option<f64> {
        self.server_cpu.as_ref()?.seconds()
    }

    fn cpu_ns_per_event(&self) -> Option<f64> {
        self.tally.ns_per_event(self.server_cpu_seconds())
    }

    fn report(&self, prefix: &str, name: &str, report: &mut Report) {
        let server = self.server_cpu_seconds().map(|cpu| cpu / self.seconds);
        let generator = self.generator_cpu_seconds.map(|cpu| cpu / self.seconds);
        let limited = server.zip(generator).map(|(server, own)| server < SATURATED.min(own));
        let mut add = |key, label, value: serde_json::Value| {
            report.add(format!("{prefix}{key}"), format!("{name}: {label}"), value);
        };
        add("events_per_second", "events a second", self.rate().into());
        add("cpu_ns_per_event", "server CPU for each event, ns", self.cpu_ns_per_event().into());
        add("server_busy", "server's use of a core", server.into());
        add("generator_busy", "generator's use of a core", generator.into());
        add("generator_limited", "held back by the generator", limited.into());
    }
}
