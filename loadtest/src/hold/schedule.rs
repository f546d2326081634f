//! When each batch is due, whatever the server does.

use tokio::time::{Duration, Instant};

/// Each session has one slot in every second, and the sessions are spread evenly over the second's
/// milliseconds, which is as fine as the timer goes.
#[derive(Clone, Copy)]
pub struct Schedule {
    pub start: Instant,
    pub sessions: u64,
}

impl Schedule {
    pub fn due(&self, slot: u64) -> Instant {
        self.start + Duration::from_millis(slot * 1000 / self.sessions)
    }

    pub fn session(&self, slot: u64) -> usize {
        (slot % self.sessions) as usize
    }

    pub fn second(&self, slot: u64) -> u64 {
        slot / self.sessions
    }

    /// A session's batch number 1 is sent before the schedule starts, and has no slot.
    pub fn slot(&self, session: usize, sequence: u64) -> Option<u64> {
        sequence.checked_sub(2)?.checked_mul(self.sessions)?.checked_add(session as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_leads_back_to_the_time_when_its_batch_was_due() {
        let schedule = Schedule { start: Instant::now(), sessions: 4 };
        let slot = schedule.slot(3, 4).unwrap();
        assert_eq!((schedule.session(slot), schedule.second(slot)), (3, 2));
        assert_eq!(schedule.due(slot) - schedule.start, Duration::from_millis(2750));
        assert_eq!(schedule.slot(3, 1), None);
    }
}
