//! Limits one session's events.

use stillme_engine::Millis;

/// How much of its rate a session may save up, as when it sends a backlog.
const BURST_MS: i64 = 10_000;

/// The events that were taken and have not yet drained away, in thousandths.
#[derive(Default)]
pub(super) struct RateLimit {
    level: i64,
    updated: Millis,
}

impl RateLimit {
    pub(super) fn admit(&mut self, events: usize, per_second: u32, now: Millis) -> bool {
        let rate = i64::from(per_second);
        let elapsed = (now - self.updated).clamp(0, BURST_MS);
        self.level = (self.level - elapsed * rate).max(0);
        self.updated = now;
        // An empty batch costs the server something too.
        let level = self.level + events.max(1) as i64 * 1000;
        let admitted = level <= BURST_MS * rate;
        if admitted {
            self.level = level;
        }
        admitted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_taken_and_then_only_the_rate() {
        let mut limit = RateLimit::default();
        assert!(limit.admit(1000, 100, 5));
        assert!(!limit.admit(1, 100, 5));
        assert!(!limit.admit(101, 100, 1005));
        assert!(limit.admit(100, 100, 1005));
        assert!(!limit.admit(1, 100, 0), "a clock set back grants nothing");
    }
}
