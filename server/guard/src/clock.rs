//! Notices a session that delivers more behaviour than there was time for.

use stillme_events::Events;

/// A longer gap between events counts as this long, so that sleep, or a clock that is set forward,
/// is not activity.
const LONGEST_GAP_MS: i64 = 1000;
/// How far activity may run ahead. It covers a backlog from before the server first heard of the
/// collector, as after a restart.
const MOST_LEAD_MS: i64 = 5 * 60_000;
/// How much quiet time a later backlog can draw on.
const MOST_CREDIT_MS: i64 = 60 * 60_000;

/// One account for all of a session's collectors: a person is active in one tab at a time.
#[derive(Debug, Default)]
pub struct ClockCheck {
    /// Active event time, less the time that passed on the server.
    lead_ms: i64,
    last: Option<Last>,
}

#[derive(Clone, Copy, Debug)]
struct Last {
    arrival_ms: i64,
    collector: u64,
    event_ms: i64,
}

impl ClockCheck {
    /// Whether this batch puts the session well ahead of the server's clock.
    pub fn arrive(&mut self, collector: u64, events: Events<'_>, now_ms: i64) -> bool {
        let last_pointer = events.pointer.last().map(|event| event.time_ms);
        let Some(event_ms) = last_pointer.max(events.keys.last().map(|key| key.press_ms)) else {
            return false;
        };
        let last = self.last.replace(Last { arrival_ms: now_ms, collector, event_ms });
        let since = last.filter(|last| last.collector == collector).map(|last| last.event_ms);
        let active = active_ms(since, events.pointer.iter().map(|event| event.time_ms))
            .max(active_ms(since, events.keys.iter().map(|key| key.press_ms)));
        let passed = last.map_or(0, |last| now_ms.saturating_sub(last.arrival_ms));
        // A tenth more, for clocks that drift and tabs that overlap.
        let earned = passed.clamp(0, MOST_CREDIT_MS) * 11 / 10;
        let lead_ms = (self.lead_ms - earned).max(-MOST_CREDIT_MS) + active;
        self.lead_ms = lead_ms.min(MOST_LEAD_MS);
        lead_ms > MOST_LEAD_MS
    }

    /// Forgets any lead, and keeps the time that a backlog may still need.
    pub fn forgive(&mut self) {
        self.lead_ms = self.lead_ms.min(0);
    }
}

fn active_ms(since: Option<i64>, times: impl Iterator<Item = i64>) -> i64 {
    let mut before = since.unwrap_or(i64::MAX);
    let gap = |time: i64| time.saturating_sub(std::mem::replace(&mut before, time));
    times.map(gap).map(|gap| gap.clamp(0, LONGEST_GAP_MS)).sum()
}
