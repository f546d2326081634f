//! The default pointer features: how a chunk's steps, strokes, clicks and scrolls are distributed.
//!
//! A row is a series of soft histograms, each bin holding the square root of its share. No
//! position on the screen is among them. Events wait in a compact buffer and are described when
//! their chunk ends, in one pass over warm memory: with many sessions, each is cold in the cache.

mod clock;
mod gestures;
mod histogram;
mod math;
mod steps;
#[cfg(test)]
mod tests;

use crate::{Abstention, Extractor};
use gestures::{Gestures, Tally};
use stillme_events::{Point, PointerAction, PointerEvent};

pub const CHUNK_EVENTS: usize = 100;

/// A last, partial chunk needs this many events.
pub const LEAST_EVENTS: usize = 20;

/// The first values of a row, which keep their meaning at another sampling rate.
pub const STEADY_LEN: usize = 175;

/// The values of a row that describe behaviour. An [`Extent`] follows them.
pub const BEHAVIOUR_LEN: usize = 514;

pub const ROW_LEN: usize = BEHAVIOUR_LEN + 3;

/// A longer gap is not active time.
pub const LONGEST_ACTIVE_GAP_MS: u16 = 5000;

/// How much a chunk holds, as opposed to whose it is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Extent {
    /// 1 for a full chunk of moves and clicks; less if it is partial or mostly scrolling.
    pub evidence: f32,
    pub active_seconds: f32,
    /// Log2 of the milliseconds between samples of a moving pointer, if it moved enough to tell.
    pub log_interval: Option<f32>,
}

impl Extent {
    /// `None` unless the row is one of [`Distribution`]'s.
    pub fn of(row: &[f32]) -> Option<Self> {
        let &[evidence, active_seconds, log_interval] = row.get(BEHAVIOUR_LEN..)? else {
            return None;
        };
        let log_interval = (log_interval > 0.0).then_some(log_interval);
        Some(Self { evidence, active_seconds, log_interval })
    }
}

pub struct Distribution {
    waiting: [Waiting; CHUNK_EVENTS],
    len: usize,
    /// `None` at the start and after an interruption.
    last_time_ms: Option<i64>,
    gestures: Gestures,
}

/// An event in 12 bytes.
#[derive(Clone, Copy)]
struct Waiting {
    position: Point,
    gap_ms: u16,
    action: PointerAction,
    link: Link,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Link {
    Placed,
    Unplaced,
    /// Neither its time nor its position relates to the event before it.
    FirstPlaced,
    FirstUnplaced,
}

impl Default for Distribution {
    fn default() -> Self {
        let (position, action) = (Point::default(), PointerAction::Move);
        let blank = Waiting { position, gap_ms: 0, action, link: Link::Unplaced };
        let gestures = Gestures::default();
        Self { waiting: [blank; CHUNK_EVENTS], len: 0, last_time_ms: None, gestures }
    }
}

impl Extractor for Distribution {
    type Event = PointerEvent;

    fn feed(&mut self, events: &[PointerEvent]) -> Option<usize> {
        let taken = events.len().min(CHUNK_EVENTS - self.len);
        for (slot, event) in self.waiting[self.len..].iter_mut().zip(events) {
            let last = self.last_time_ms.replace(event.time_ms);
            let gap = last.map_or(0, |last| event.time_ms.saturating_sub(last));
            *slot = Waiting {
                position: event.position.unwrap_or_default(),
                gap_ms: gap.clamp(0, u16::MAX.into()) as u16,
                action: event.action,
                link: match (last, event.position) {
                    (Some(_), Some(_)) => Link::Placed,
                    (Some(_), None) => Link::Unplaced,
                    (None, Some(_)) => Link::FirstPlaced,
                    (None, None) => Link::FirstUnplaced,
                },
            };
        }
        self.len += taken;
        (self.len == CHUNK_EVENTS).then_some(taken)
    }

    fn finish(&mut self, row: &mut Vec<f32>) -> Result<(), Abstention> {
        let events = &self.waiting[..std::mem::take(&mut self.len)];
        if events.is_empty() {
            return Err(Abstention::Empty);
        }
        let mut tally = Tally::default();
        self.gestures.walk(events, &mut tally);
        let evidence = tally.evidence();
        if events.len() < LEAST_EVENTS || evidence == 0.0 {
            return Err(Abstention::Sparse);
        }
        if clock::is_coarse(events) {
            return Err(Abstention::CoarseClock);
        }
        row.clear();
        let log_interval = stillme_kernels::vectorised(
            #[inline(always)]
            || {
                tally.describe_steady(row);
                let log_interval = tally.describe_sampled(row);
                // Rounding leaves traces in empty bins, which the root would blow up.
                const TRACE: f32 = 1e-5;
                row.iter_mut().for_each(|share| *share = math::larger(*share - TRACE, 0.0).sqrt());
                log_interval
            },
        );
        let active = events.iter().map(|event| u32::from(event.gap_ms.min(LONGEST_ACTIVE_GAP_MS)));
        row.extend([evidence, active.sum::<u32>() as f32 / 1000.0, log_interval.unwrap_or(0.0)]);
        Ok(())
    }

    fn interrupt(&mut self) {
        self.last_time_ms = None;
    }
}
