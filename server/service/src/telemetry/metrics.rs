//! What the server counts. docs/operations.md lists the instruments.

use opentelemetry::KeyValue;
use opentelemetry::metrics::{Counter, Gauge, Histogram};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use stillme_engine::{Millis, Outcome, Reason, Reasons};
use stillme_events::Events;
use stillme_features::context::Application;

/// A longer gap between a session's batches is a break, not work.
const LONGEST_ACTIVE_GAP_MS: Millis = 5_000;
const BATCH_SECONDS: [f64; 11] =
    [1e-6, 2.5e-6, 5e-6, 1e-5, 2.5e-5, 5e-5, 1e-4, 2.5e-4, 1e-3, 1e-2, 0.1];

/// An instrument's call costs as much as several events do. So what is counted for each batch is a
/// plain atomic, which is read when the metrics are collected.
#[derive(Default)]
pub(super) struct Tallies {
    batches: AtomicU64,
    events: AtomicU64,
    chunks_scored: AtomicU64,
    unknown_actions: AtomicU64,
    pub(super) active_ms: AtomicU64,
    /// Challenges that behaviour caused, which are those that the budget is for.
    pub(super) mismatches: AtomicU64,
    pub(super) answered: AtomicU64,
    pub(super) unanswered: AtomicU64,
}

pub(crate) struct Metrics {
    pub(super) tallies: Arc<Tallies>,
    challenges: Counter<u64>,
    challenge_outcomes: Counter<u64>,
    refusals: Counter<u64>,
    lessons: Counter<u64>,
    profiles_fitted: Counter<u64>,
    batch_duration: Histogram<f64>,
    pub(super) challenge_rate: Gauge<f64>,
    pub(super) challenge_budget: Gauge<f64>,
    pub(super) alert: Gauge<u64>,
}

impl Metrics {
    pub(crate) fn register() -> Arc<Self> {
        type Pick = fn(&Tallies) -> &AtomicU64;
        let meter = opentelemetry::global::meter("stillme");
        let tallies = Arc::new(Tallies::default());
        let observed: [(&str, &str, Pick); 5] = [
            ("stillme.batches", "Batches taken", |all| &all.batches),
            ("stillme.events", "Events judged", |all| &all.events),
            ("stillme.chunks_scored", "Chunks that a model scored", |all| &all.chunks_scored),
            ("stillme.unknown_actions", "Application events that no feature reads", |all| {
                &all.unknown_actions
            }),
            ("stillme.active_milliseconds", "Time in which enrolled users sent events", |all| {
                &all.active_ms
            }),
        ];
        for (name, description, pick) in observed {
            let tallies = tallies.clone();
            let counter = meter.u64_observable_counter(name).with_description(description);
            counter
                .with_callback(move |observer| observer.observe(pick(&tallies).load(Relaxed), &[]))
                .build();
        }
        let counter = |name: &'static str, text: &'static str| {
            meter.u64_counter(name).with_description(text).build()
        };
        let gauge = |name: &'static str, text: &'static str| {
            meter.f64_gauge(name).with_description(text).build()
        };
        let batch_duration = meter.f64_histogram("stillme.batch.duration").with_unit("s");
        let batch_duration =
            batch_duration.with_description("Time to judge a batch, for a sample of them");
        Arc::new(Self {
            tallies,
            challenges: counter("stillme.challenges", "Challenges, by first reason and mode"),
            challenge_outcomes: counter("stillme.challenge_outcomes", "How challenges ended"),
            refusals: counter("stillme.refused_batches", "Batches refused, by cause"),
            lessons: counter("stillme.lessons", "Stretches of live sessions offered for learning"),
            profiles_fitted: counter("stillme.profiles_fitted", "Users whose profiles were fitted"),
            batch_duration: batch_duration.with_boundaries(BATCH_SECONDS.into()).build(),
            challenge_rate: gauge(
                "stillme.challenge_rate",
                "Challenges by behaviour in 8 active hours, over the last day",
            ),
            challenge_budget: gauge(
                "stillme.challenge_budget",
                "False challenges allowed in 8 active hours",
            ),
            alert: meter
                .u64_gauge("stillme.alert")
                .with_description("1 while something needs attention")
                .build(),
        })
    }

    pub(crate) fn observe_sessions(count: impl Fn() -> usize + Send + Sync + 'static) {
        let meter = opentelemetry::global::meter("stillme");
        let gauge =
            meter.u64_observable_gauge("stillme.sessions").with_description("Sessions in memory");
        gauge.with_callback(move |observer| observer.observe(count() as u64, &[])).build();
    }

    /// `since` is the time since the session's last events, where they could be scored.
    pub(crate) fn batch(
        &self,
        events: Events<'_>,
        chunks_scored: u32,
        since: Millis,
        application: Option<&Arc<Application>>,
    ) {
        let unknown = events
            .app
            .iter()
            .filter(|event| application.is_none_or(|known| !known.knows(&event.action)));
        let add = |tally: &AtomicU64, amount: u64| {
            if amount > 0 {
                tally.fetch_add(amount, Relaxed);
            }
        };
        add(&self.tallies.batches, 1);
        add(&self.tallies.events, events.len() as u64);
        add(&self.tallies.chunks_scored, chunks_scored.into());
        add(&self.tallies.unknown_actions, unknown.count() as u64);
        add(&self.tallies.active_ms, since.clamp(0, LONGEST_ACTIVE_GAP_MS) as u64);
    }

    pub(crate) fn batch_took(&self, duration: Duration) {
        self.batch_duration.record(duration.as_secs_f64(), &[]);
    }

    pub(crate) fn refusal(&self, cause: &'static str) {
        self.refusals.add(1, &[KeyValue::new("cause", cause)]);
    }

    pub(crate) fn challenge(&self, reasons: Reasons) {
        let by_behaviour = !reasons.contains(Reason::EarlierChallenge)
            && !reasons.contains(Reason::ReauthenticationDue);
        self.tallies.mismatches.fetch_add(by_behaviour.into(), Relaxed);
        let mode = if reasons.contains(Reason::Shadow) { "shadow" } else { "enforced" };
        let reason = reasons.iter().next().map_or("", Reason::code);
        self.challenges.add(1, &[KeyValue::new("reason", reason), KeyValue::new("mode", mode)]);
    }

    /// `None`: it expired, or its session ended first.
    pub(crate) fn challenge_ended(&self, outcome: Option<Outcome>) {
        let (name, tally) = match outcome {
            Some(Outcome::Passed { .. }) => ("passed", &self.tallies.answered),
            Some(Outcome::Failed) => ("failed", &self.tallies.answered),
            Some(Outcome::Cancelled) => ("cancelled", &self.tallies.answered),
            None => ("unanswered", &self.tallies.unanswered),
        };
        tally.fetch_add(1, Relaxed);
        self.challenge_outcomes.add(1, &[KeyValue::new("outcome", name)]);
    }

    pub(crate) fn lesson(&self, outcome: &'static str) {
        self.lessons.add(1, &[KeyValue::new("outcome", outcome)]);
    }

    pub(crate) fn profiles_fitted(&self, users: usize) {
        self.profiles_fitted.add(users as u64, &[]);
    }
}
