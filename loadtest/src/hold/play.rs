//! Sends batches on schedule, and times the answers from when they were due. So a stall shows in
//! the latency of every batch that it holds up.

use anyhow::Result;
use hdrhistogram::Histogram;
use stillme_client::ConnectOptions;
use tokio::time::{Instant, sleep_until};

use super::schedule::Schedule;
use crate::crowd::{Actor, Crowd};
use crate::machine::{CpuClock, resident_bytes};
use crate::report::{Report, progress_bar};
use crate::setup;
use crate::streams::{Arrival, SILENCE, Streams};
use crate::tally::Tally;

/// How many seconds of batches may be unanswered before further ones are errors.
const MOST_BACKLOG_SECONDS: u64 = 10;
/// A generator that is behind reads answers after this many batches.
const BATCHES_IN_A_TURN: usize = 256;
const LONGEST_MICROS: u64 = 3_600_000_000;
/// The timer alone makes batches up to 2 ms late.
const MOST_LAG_MS: f64 = 5.0;

pub struct Plan<'a> {
    pub crowd: &'a Crowd,
    pub seconds: u64,
    pub streams: usize,
    pub takeover_percent: usize,
}

pub struct Played {
    pub tally: Tally,
    /// Microseconds from when a batch was due until its answer.
    pub latency: Histogram<u64>,
    /// Microseconds from when a batch was due until it was sent.
    lag: Histogram<u64>,
    /// For each session, the second of the first batch that was answered with a challenge.
    challenged: Vec<Option<u64>>,
    seconds: f64,
    server_cpu_seconds: Option<f64>,
    generator_cpu_seconds: Option<f64>,
    /// At the end, with the streams still open.
    pub resident_bytes: Option<f64>,
}

impl Plan<'_> {
    pub async fn play(&self, address: &ConnectOptions, pid: Option<u32>) -> Result<Played> {
        setup::open_sessions(address, self.crowd).await?;
        let mut streams = Streams::open(address, self.streams).await?;
        let mut actors = self.crowd.actors();
        let mut played = Played::new(self.crowd.sessions)?;
        streams.exchange(actors.iter_mut().map(Actor::first_batch), &mut played.tally).await;
        played.tally.start_measuring();

        let (server, generator) = (CpuClock::start(pid), CpuClock::start(Some(std::process::id())));
        let schedule = Schedule { start: Instant::now(), sessions: self.crowd.sessions as u64 };
        self.follow(schedule, &mut actors, &mut streams, &mut played).await;
        while played.tally.unanswered > 0 {
            match streams.receive(Instant::now() + SILENCE).await {
                arrivals if arrivals.is_empty() => played.tally.give_up(),
                arrivals => played.note(schedule, arrivals),
            }
        }
        played.seconds = schedule.start.elapsed().as_secs_f64().max(self.seconds as f64);
        (played.server_cpu_seconds, played.generator_cpu_seconds) =
            (server.seconds(), generator.seconds());
        played.resident_bytes = pid.and_then(resident_bytes);
        Ok(played)
    }

    async fn follow(
        &self,
        schedule: Schedule,
        actors: &mut [Actor],
        streams: &mut Streams,
        played: &mut Played,
    ) {
        let bar = progress_bar(self.seconds as usize, "holding");
        let mut slots = (0..self.seconds * schedule.sessions).peekable();
        while let Some(&next) = slots.peek() {
            bar.set_position(schedule.second(next));
            let arrivals = streams.receive(schedule.due(next)).await;
            if arrivals.is_empty() {
                // It returns early once all streams have ended.
                sleep_until(schedule.due(next)).await;
            }
            played.note(schedule, arrivals);
            let now = Instant::now();
            let due = std::iter::from_fn(|| slots.next_if(|&slot| schedule.due(slot) <= now));
            for slot in due.take(BATCHES_IN_A_TURN) {
                let session = schedule.session(slot);
                if self.takeover_second(session) == Some(schedule.second(slot)) {
                    self.crowd.take_over(&mut actors[session]);
                }
                let batch = actors[session].next_batch();
                played.lag.saturating_record(schedule.due(slot).elapsed().as_micros() as u64);
                if played.tally.unanswered < MOST_BACKLOG_SECONDS * schedule.sessions {
                    streams.send(batch, &mut played.tally);
                } else {
                    played.tally.fail(1, || "the server fell ten seconds behind".into());
                }
            }
            tokio::task::yield_now().await;
        }
    }

    /// The sessions with a takeover are spread evenly over all.
    fn takeover_second(&self, session: usize) -> Option<u64> {
        (session * self.takeover_percent % 100 < self.takeover_percent).then_some(self.seconds / 3)
    }
}

impl Played {
    fn new(sessions: usize) -> Result<Self> {
        let histogram = Histogram::new_with_max(LONGEST_MICROS, 3)?;
        Ok(Self {
            tally: Tally::default(),
            latency: histogram.clone(),
            lag: histogram,
            challenged: vec![None; sessions],
            seconds: 0.0,
            server_cpu_seconds: None,
            generator_cpu_seconds: None,
            resident_bytes: None,
        })
    }

    fn note(&mut self, schedule: Schedule, arrivals: Vec<Arrival>) {
        let now = Instant::now();
        for taken in arrivals.into_iter().filter_map(|arrival| self.tally.count(arrival)) {
            let Some(slot) = schedule.slot(taken.session, taken.sequence) else { continue };
            self.latency.saturating_record((now - schedule.due(slot)).as_micros() as u64);
            if !taken.is_allowed {
                self.challenged[schedule.session(slot)].get_or_insert(schedule.second(slot));
            }
        }
    }

    pub fn report(&self, plan: &Plan<'_>) -> Report {
        let Self { tally, latency, .. } = self;
        let mut report = Report::default();
        report.add("sessions", "Sessions", plan.crowd.sessions);
        report.add("distinct_users", "Distinct users", plan.crowd.users);
        report.add("simulated", "Simulated people", plan.crowd.is_simulated());
        report.add("streams", "Streams", plan.streams);
        report.add("seconds", "Seconds", self.seconds);
        report.add("events", "Events", tally.events());
        report.add("events_per_second", "Events a second", tally.events() as f64 / self.seconds);
        report.add("chunks_scored", "Chunks scored", tally.chunks_scored);
        report.add("errors", "Errors", tally.errors);
        report.add("first_error", "First error", tally.first_error.clone());
        report.add("p50_ms", "Median latency, ms", percentile_ms(latency, 50.0));
        report.add("p99_ms", "99th percentile, ms", percentile_ms(latency, 99.0));
        report.add("p999_ms", "99.9th percentile, ms", percentile_ms(latency, 99.9));
        report.add("max_ms", "Longest, ms", percentile_ms(latency, 100.0));
        self.report_challenges(plan, &mut report);

        let busy = |cpu: Option<f64>| cpu.map(|cpu| cpu / self.seconds);
        let cost = tally.ns_per_event(self.server_cpu_seconds);
        report.add("cpu_ns_per_event", "Server CPU for each event, ns", cost);
        report.add("server_busy", "Server's use of a core", busy(self.server_cpu_seconds));
        report.add("generator_busy", "Generator's use of a core", busy(self.generator_cpu_seconds));
        let lag = percentile_ms(&self.lag, 99.0);
        report.add("generator_lag_p99_ms", "Generator's lateness, 99th percentile, ms", lag);
        let limited = lag.map(|lag| lag > MOST_LAG_MS);
        report.add("generator_limited", "Held back by the generator", limited);
        report
    }

    fn report_challenges(&self, plan: &Plan<'_>, report: &mut Report) {
        let (mut takeovers, mut caught, mut owners_challenged) = (0, 0, 0);
        for (session, &challenged) in self.challenged.iter().enumerate() {
            let takeover = plan.takeover_second(session);
            takeovers += u32::from(takeover.is_some());
            match challenged {
                Some(second) if takeover.is_some_and(|takeover| second >= takeover) => caught += 1,
                Some(_) => owners_challenged += 1,
                None => {}
            }
        }
        report.add("takeovers", "Takeovers", takeovers);
        report.add("takeovers_caught", "Takeovers caught", caught);
        report.add("caught_share", "Share caught", f64::from(caught) / f64::from(takeovers));
        report.add("owners_challenged", "Owners challenged", owners_challenged);
    }
}

pub fn percentile_ms(micros: &Histogram<u64>, percentile: f64) -> Option<f64> {
    (!micros.is_empty()).then(|| micros.value_at_percentile(percentile) as f64 / 1000.0)
}
