//! What a held load showed.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use stillme_eval::plot::{Chart, Plot};
use tokio::time::Instant;

use super::play::Plan;
use super::schedule::Schedule;
use crate::latency::Latency;
use crate::machine::Footprint;
use crate::report::Report;
use crate::streams::Arrival;
use crate::tally::Tally;

/// The timer alone makes batches up to 2 ms late.
const MOST_LAG_MS: f64 = 5.0;

pub struct Played {
    pub tally: Tally,
    /// From when a batch was due until its answer.
    pub latency: Latency,
    this_second: Latency,
    /// From when a batch was due until it was sent.
    lag: Latency,
    /// For each session, the second of the first batch that was answered with a challenge.
    challenged: Vec<Option<u64>>,
    ever_allowed: Vec<bool>,
    timeline: Vec<Second>,
    pub seconds: f64,
    pub server_cpu_seconds: Option<f64>,
    pub generator_cpu_seconds: Option<f64>,
    /// When the last of the sessions that were opened under the load was open.
    pub all_open: Option<Instant>,
}

#[derive(serde::Serialize)]
struct Second {
    p50_ms: Option<f64>,
    p99_ms: Option<f64>,
    resident_bytes: Option<f64>,
    disk_bytes: Option<u64>,
}

impl Played {
    pub fn new(sessions: usize) -> Result<Self> {
        Ok(Self {
            tally: Tally::default(),
            latency: Latency::new()?,
            this_second: Latency::new()?,
            lag: Latency::new()?,
            challenged: vec![None; sessions],
            ever_allowed: vec![false; sessions],
            timeline: Vec::new(),
            seconds: 0.0,
            server_cpu_seconds: None,
            generator_cpu_seconds: None,
            all_open: None,
        })
    }

    pub fn note(&mut self, schedule: Schedule, arrivals: Vec<Arrival>) {
        let now = Instant::now();
        for taken in arrivals.into_iter().filter_map(|arrival| self.tally.count(arrival)) {
            let Some(slot) = schedule.slot(taken.session, taken.sequence) else { continue };
            self.latency.note(now - schedule.due(slot));
            self.this_second.note(now - schedule.due(slot));
            self.ever_allowed[schedule.session(slot)] |= taken.is_allowed;
            if !taken.is_allowed {
                self.challenged[schedule.session(slot)].get_or_insert(schedule.second(slot));
            }
        }
    }

    pub fn note_lag(&mut self, lag: Duration) {
        self.lag.note(lag);
    }

    pub fn end_second(&mut self, footprint: &Footprint) {
        self.timeline.push(Second {
            p50_ms: self.this_second.percentile_ms(50.0),
            p99_ms: self.this_second.percentile_ms(99.0),
            resident_bytes: footprint.resident_bytes(),
            disk_bytes: footprint.disk_bytes(),
        });
        self.this_second.clear();
    }

    /// At the end, with the streams still open.
    pub fn resident_bytes(&self) -> Option<f64> {
        self.timeline.last()?.resident_bytes
    }

    pub fn report(&self, plan: &Plan<'_>) -> Result<Report> {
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
        report.add("p50_ms", "Median latency, ms", latency.percentile_ms(50.0));
        report.add("p99_ms", "99th percentile, ms", latency.percentile_ms(99.0));
        report.add("p999_ms", "99.9th percentile, ms", latency.percentile_ms(99.9));
        report.add("max_ms", "Longest, ms", latency.percentile_ms(100.0));

        let (takeovers, caught, owners_challenged) = self.challenges(plan);
        report.add("takeovers", "Takeovers", takeovers);
        report.add("takeovers_caught", "Takeovers caught", caught);
        report.add("caught_share", "Share caught", f64::from(caught) / f64::from(takeovers));
        report.add("owners_challenged", "Owners challenged", owners_challenged);

        let busy = |cpu: Option<f64>| cpu.map(|cpu| cpu / self.seconds);
        let cost = tally.ns_per_event(self.server_cpu_seconds);
        report.add("cpu_ns_per_event", "Server CPU for each event, ns", cost);
        report.add("server_busy", "Server's use of a core", busy(self.server_cpu_seconds));
        report.add("generator_busy", "Generator's use of a core", busy(self.generator_cpu_seconds));
        let lag = self.lag.percentile_ms(99.0);
        report.add("generator_lag_p99_ms", "Generator's lateness, 99th percentile, ms", lag);
        let limited = lag.map(|lag| lag > MOST_LAG_MS);
        report.add("generator_limited", "Held back by the generator", limited);
        report.add("timeline", "", serde_json::to_value(&self.timeline)?);
        Ok(report)
    }

    /// Challenges from before a restart stand, and show in a session's first answer.
    pub fn newly_challenged_owners(&self, plan: &Plan<'_>) -> usize {
        let owners = self
            .challenged
            .iter()
            .enumerate()
            .filter(|(session, _)| plan.takeover_second(*session).is_none());
        owners.filter(|(session, second)| second.is_some() && self.ever_allowed[*session]).count()
    }

    /// The takeovers, those caught, and the owners who were challenged.
    fn challenges(&self, plan: &Plan<'_>) -> (u32, u32, u32) {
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
        (takeovers, caught, owners_challenged)
    }

    pub fn plot(&self, path: &Path) -> Result<()> {
        let series = |pick: fn(&Second) -> Option<f64>| {
            let values = self.timeline.iter().map(move |second| pick(second).unwrap_or(f64::NAN));
            (1u32..).map(f64::from).zip(values)
        };
        let title = format!("Latency with {} sessions", self.challenged.len());
        let highest = series(|second| second.p99_ms).fold(1.0, |most, (_, ms)| ms.max(most));
        Chart::new(&title, "seconds", "milliseconds")
            .y_range(0.0..1.1 * highest)
            .line("median", series(|second| second.p50_ms))
            .line("99th percentile", series(|second| second.p99_ms))
            .save(path)
    }
}
