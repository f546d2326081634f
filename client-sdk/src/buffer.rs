//! A session's bounded queue of numbered batches. It has no I/O and no clock of its own.

use std::{collections::VecDeque, time::Duration};

use stillme_events::{Events, PointerEvent, Recording};
use tokio::time::Instant;

use crate::Settings;

/// The server takes minutes of behaviour that arrive at once for a replay, so a long outage must
/// not end in a flood. What is this overdue also says little about who is there now.
const MOST_OVERDUE: Duration = Duration::from_secs(120);

/// What became of a session's events. Each pushed event is in exactly one count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// Not yet answered.
    pub waiting: u64,
    /// Taken by the server.
    pub delivered: u64,
    /// Given up unsent: to make room in the buffer, or after waiting for two minutes.
    pub dropped: u64,
    /// In batches that the server refused.
    pub refused: u64,
}

#[derive(Debug)]
pub(crate) struct Batch {
    pub sequence: u64,
    pub events: Recording,
    /// When it is sent even if it is not full.
    due: Instant,
}

impl Batch {
    fn len(&self) -> usize {
        self.events.events().len()
    }
}

#[derive(Debug)]
pub(crate) enum Next {
    Send(Batch),
    WaitUntil(Instant),
    Idle,
}

#[derive(Debug)]
pub(crate) struct Buffer {
    settings: Settings,
    queue: VecDeque<Batch>,
    queued_events: usize,
    last_sequence: u64,
    /// Batches up to this number take no more events, and are due.
    sealed: u64,
    /// The number and size of the batch being sent.
    under_way: Option<(u64, usize)>,
    counts: Counts,
}

impl Buffer {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            queue: VecDeque::new(),
            queued_events: 0,
            last_sequence: 0,
            sealed: 0,
            under_way: None,
            counts: Counts::default(),
        }
    }

    /// Returns whether a batch was begun or filled, which changes what [`next`](Self::next) says.
    pub fn push(&mut self, mut events: Events<'_>, now: Instant) -> bool {
        let before = (self.last_sequence, self.sealed);
        while !events.is_empty() {
            if self.sealed == self.last_sequence {
                self.last_sequence += 1;
                let (sequence, due) = (self.last_sequence, now + self.settings.batch_delay);
                self.queue.push_back(Batch { sequence, events: Recording::default(), due });
            }
            let Some(open) = self.queue.back_mut() else { break };
            let part = events.take(self.settings.batch_events - open.len());
            open.events.pointer.extend(part.pointer.iter().map(with_finite_position));
            open.events.keys.extend_from_slice(part.keys);
            open.events.app.extend_from_slice(part.app);
            if open.len() == self.settings.batch_events {
                self.seal();
            }
            self.queued_events += part.len();
            // The oldest go, since the question is who is there now.
            while self.queued_events > self.settings.buffer_events {
                self.drop_oldest();
            }
        }
        before != (self.last_sequence, self.sealed)
    }

    /// Makes all that is queued due, and returns the last batch's number.
    pub fn seal(&mut self) -> u64 {
        self.sealed = self.last_sequence;
        self.sealed
    }

    /// A batch to send stays under way until it is [settled](Self::settle).
    pub fn next(&mut self, now: Instant) -> Next {
        while self.queue.front().is_some_and(|batch| batch.due + MOST_OVERDUE < now) {
            self.drop_oldest();
        }
        let open = self.queue.front().filter(|batch| batch.sequence > self.sealed);
        if let Some(batch) = open.filter(|batch| batch.due > now) {
            return Next::WaitUntil(batch.due);
        }
        let Some(batch) = self.pop() else { return Next::Idle };
        self.under_way = Some((batch.sequence, batch.len()));
        Next::Send(batch)
    }

    pub fn settle(&mut self, delivered: bool) {
        let count = if delivered { &mut self.counts.delivered } else { &mut self.counts.refused };
        *count += self.under_way.take().map_or(0, |(_, events)| events as u64);
    }

    /// Gives up all that is queued, when it would be refused for the same cause.
    pub fn refuse_queued(&mut self) {
        while let Some(batch) = self.pop() {
            self.counts.refused += batch.len() as u64;
        }
    }

    /// Whether nothing up to this batch is still to be answered.
    pub fn is_settled(&self, sequence: u64) -> bool {
        let under_way = self.under_way.map(|(sequence, _)| sequence);
        let oldest = under_way.or(self.queue.front().map(|batch| batch.sequence));
        oldest.is_none_or(|oldest| oldest > sequence)
    }

    pub fn counts(&self) -> Counts {
        let waiting = self.queued_events + self.under_way.map_or(0, |(_, events)| events);
        Counts { waiting: waiting as u64, ..self.counts }
    }

    fn drop_oldest(&mut self) {
        self.counts.dropped += self.pop().map_or(0, |batch| batch.len() as u64);
    }

    fn pop(&mut self) -> Option<Batch> {
        let batch = self.queue.pop_front()?;
        self.queued_events -= batch.len();
        self.sealed = self.sealed.max(batch.sequence);
        Some(batch)
    }
}

/// On the wire a NaN would become a jump to the screen's edge.
fn with_finite_position(event: &PointerEvent) -> PointerEvent {
    let position = event.position.filter(|at| at.x.is_finite() && at.y.is_finite());
    PointerEvent { position, ..*event }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use stillme_events::PointerAction;

    use super::*;

    fn moves(times: std::ops::Range<i64>) -> Recording {
        let event = |time_ms| PointerEvent { time_ms, position: None, action: PointerAction::Move };
        Recording { pointer: times.map(event).collect(), ..Recording::default() }
    }

    #[test]
    fn a_batch_goes_when_it_is_full_or_old() {
        let (settings, now) = (Settings::default(), Instant::now());
        let mut buffer = Buffer::new(settings);
        buffer.push(moves(0..130).events(), now);
        assert!(matches!(buffer.next(now), Next::Send(batch) if batch.len() == 100));
        buffer.settle(true);
        let due = now + settings.batch_delay;
        assert!(matches!(buffer.next(now), Next::WaitUntil(time) if time == due));
        assert!(matches!(buffer.next(due), Next::Send(batch) if batch.len() == 30));
    }

    #[test]
    fn a_stale_backlog_is_dropped() {
        let (mut buffer, start) = (Buffer::new(Settings::default()), Instant::now());
        let later = start + 2 * MOST_OVERDUE;
        buffer.push(moves(0..200).events(), start);
        buffer.push(moves(200..300).events(), later);
        assert!(matches!(buffer.next(later), Next::Send(batch) if batch.sequence == 3));
        assert_eq!(buffer.counts(), Counts { waiting: 100, dropped: 200, ..Counts::default() });
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn events_keep_their_order_and_bound_and_are_counted_once(
            batch_events in 1..20usize,
            spare in 0..40usize,
            steps in prop::collection::vec((0..4u8, 0..70i64), 0..60),
        ) {
            let buffer_events = batch_events + spare;
            let settings = Settings { batch_events, buffer_events, ..Settings::default() };
            let (mut buffer, mut now) = (Buffer::new(settings), Instant::now());
            let (mut pushed, mut sent, mut last_sequence) = (0, Vec::new(), 0);
            let drain = std::iter::once((0, 0)).chain([(1, 0); 70]);
            for (step, size) in steps.into_iter().chain(drain) {
                match step {
                    0 => now += settings.batch_delay,
                    1 => if let Next::Send(batch) = buffer.next(now) {
                        prop_assert!(batch.sequence > last_sequence);
                        prop_assert!((1..=batch_events).contains(&batch.len()));
                        prop_assert!(!buffer.is_settled(batch.sequence));
                        buffer.settle(true);
                        prop_assert!(buffer.is_settled(batch.sequence));
                        last_sequence = batch.sequence;
                        sent.extend(batch.events.pointer.iter().map(|event| event.time_ms));
                    },
                    2 => _ = buffer.seal(),
                    _ => {
                        buffer.push(moves(pushed..pushed + size).events(), now);
                        pushed += size;
                    }
                }
                let Counts { waiting, delivered, dropped, .. } = buffer.counts();
                prop_assert!(waiting <= buffer_events as u64);
                prop_assert_eq!(waiting + delivered + dropped, pushed as u64);
            }
            prop_assert!(sent.is_sorted_by(|earlier, later| earlier < later));
            prop_assert_eq!(sent.last().map_or(0, |time| time + 1), pushed);
            prop_assert_eq!(buffer.counts().delivered, sent.len() as u64);
        }
    }
}
