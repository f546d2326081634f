//! The 31 features of each pointer event from Garabato et al. (2022).
//!
//! A row holds [`FEATURES`] numbers for each event of its chunk, so rows differ in length.

mod chunking;
mod motion;
#[cfg(test)]
mod tests;

pub use chunking::Chunking;
pub use motion::{FEATURE_NAMES, FEATURES};

use crate::{Abstention, Extractor};
use motion::Motion;
use stillme_events::{Point, PointerEvent};

/// Far beyond any screen, and small enough that no feature overflows.
const FARTHEST: f32 = 1e6;

/// Assumed until the clock has ticked once: a frame at 60 Hz.
const FIRST_INTERVAL_MS: f32 = 16.0;

pub struct Kinematic {
    chunking: Chunking,
    chunk: Vec<Motion>,
    /// Since the chunk's first event.
    elapsed_ms: i64,
    /// The chunk's first known position.
    reference: Option<Point>,
    last_ms: Option<i64>,
    /// The last positive interval. It stands in where time repeats or goes backward, which would
    /// leave the formulas undefined.
    interval_ms: f32,
    last: Option<(Point, Motion)>,
}

impl Kinematic {
    pub fn new(chunking: Chunking) -> Self {
        Self {
            chunking,
            chunk: Vec::with_capacity(chunking.most_events()),
            elapsed_ms: 0,
            reference: None,
            last_ms: None,
            interval_ms: FIRST_INTERVAL_MS,
            last: None,
        }
    }

    /// An event without a position, such as a scroll, leaves the pointer where it was.
    fn follow(&mut self, position: Option<Point>) -> Motion {
        let bound = |value: f32| value.clamp(-FARTHEST, FARTHEST);
        let position = position.map(|point| Point { x: bound(point.x), y: bound(point.y) });
        let Some(to) = position.or(self.last.map(|(from, _)| from)) else {
            return Motion::default();
        };
        let motion = match &self.last {
            Some((from, motion)) => motion.next(*from, to, self.reference, self.interval_ms),
            None => Motion::at_rest(to),
        };
        self.reference.get_or_insert(to);
        self.last = Some((to, motion));
        motion
    }
}

impl Extractor for Kinematic {
    type Event = PointerEvent;

    fn feed(&mut self, events: &[PointerEvent]) -> Option<usize> {
        for (index, event) in events.iter().enumerate() {
            let gap_ms = self.last_ms.map_or(0, |last| event.time_ms.saturating_sub(last).max(0));
            if !self.chunk.is_empty() {
                self.elapsed_ms = self.elapsed_ms.saturating_add(gap_ms);
                if self.chunking.duration_ms().is_some_and(|limit| self.elapsed_ms >= limit) {
                    return Some(index);
                }
            }
            self.last_ms = Some(event.time_ms);
            if gap_ms > 0 {
                self.interval_ms = gap_ms as f32;
            }
            let motion = self.follow(event.position);
            self.chunk.push(motion);
            if self.chunk.len() >= self.chunking.most_events() {
                return Some(index + 1);
            }
        }
        None
    }

    fn finish(&mut self, row: &mut Vec<f32>) -> Result<(), Abstention> {
        let events = self.chunk.len();
        row.clear();
        self.chunk.drain(..).for_each(|motion| row.extend_from_slice(&motion.features()));
        (self.elapsed_ms, self.reference) = (0, None);
        match events {
            0 => Err(Abstention::Empty),
            _ if events < self.chunking.least_events() => Err(Abstention::Sparse),
            _ => Ok(()),
        }
    }

    fn interrupt(&mut self) {
        (self.last_ms, self.last, self.reference) = (None, None, None);
    }
}
