//! Recognises a user's earlier input when it is played again.
//!
//! Input is cut into gestures: pointer strokes, or typed words. Each is measured in ways that do not
//! depend on where or when it was made, and rounded. The hash of two gestures in a row is a
//! fingerprint, remembered with its place in the session. People repeat a gesture now and then; a
//! replay repeats many, in their old order.

mod memory;
mod strokes;
mod words;

use crate::Alarm;
use memory::{Fingerprint, Place};

pub use memory::ReplayMemory;
pub use strokes::Strokes;
pub use words::Words;

/// Fingerprints, found in their old order, that make a replay.
const LEAST_MATCHES: u8 = 4;
/// Routine work can ask for this many more.
const MOST_ROUTINE: f32 = 12.0;
/// What is left of the signs of routine after each gesture.
const ROUTINE_KEPT: f32 = 0.99;
/// Gestures without a match, after which the earlier matches are forgotten.
const PATIENCE: u8 = 32;

/// Cuts one kind of event into gestures.
pub trait Gestures: Default {
    type Event;

    /// The gesture that ends with this event, if one does.
    fn cut(&mut self, event: &Self::Event) -> Option<Gesture>;
}

/// Hashes of a gesture's rounded measures, and of the rounding that jitter would most easily turn
/// them into.
#[derive(Clone, Copy, Debug)]
pub struct Gesture([u64; 2]);

/// A question to the user's memory.
#[derive(Clone, Copy, Debug)]
pub struct Sighting {
    /// The first is the one to remember.
    fingerprints: [Fingerprint; 4],
    place: Place,
    events_since: usize,
}

#[derive(Clone, Debug, Default)]
pub struct ReplayCheck<G> {
    gestures: G,
    last: Option<(Gesture, Place)>,
    /// How far the remembered places are from this session's, and the matches that say so.
    offset: Place,
    matches: u8,
    misses: u8,
    /// Recent matches that the next match did not bear out.
    routine: f32,
}

impl<G: Gestures> ReplayCheck<G> {
    /// [`sight`](Self::sight) and [`judge`](Self::judge) in one.
    pub fn watch(&mut self, events: &[G::Event], memory: &mut ReplayMemory) -> Option<Alarm> {
        let mut sightings = Vec::new();
        self.sight(events, &mut sightings);
        self.judge(&sightings, |seen| memory.recall_or_remember(seen))
    }

    /// Adds a sighting for each gesture that ends among the events.
    pub fn sight(&mut self, events: &[G::Event], sightings: &mut Vec<Sighting>) {
        for (events_since, event) in (0..events.len()).rev().zip(events) {
            if let Some(gesture) = self.gestures.cut(event) {
                sightings.extend(self.pair(gesture, events_since));
            }
        }
    }

    /// `recall` answers with [`ReplayMemory::recall`] or [`ReplayMemory::recall_or_remember`].
    pub fn judge(
        &mut self,
        sightings: &[Sighting],
        mut recall: impl FnMut(&Sighting) -> Option<Place>,
    ) -> Option<Alarm> {
        let replayed = sightings.iter().filter(|seen| self.weigh(seen, recall(seen)));
        replayed.fold(None, |_, seen| Some(Alarm { events_since: seen.events_since }))
    }

    fn pair(&mut self, gesture: Gesture, events_since: usize) -> Option<Sighting> {
        // Sessions start at unrelated places, or a habit at login would line up with itself.
        let place = self.last.map_or(Place::from_hash(gesture.0[0]), |(_, place)| place.next());
        let (Gesture(first), _) = self.last.replace((gesture, place))?;
        let fingerprints = [(0, 0), (0, 1), (1, 0), (1, 1)]
            .map(|(a, b)| Fingerprint::from_hash(mix(first[a].rotate_left(21) ^ gesture.0[b])));
        Some(Sighting { fingerprints, place, events_since })
    }

    /// Routine work matches often, but at scattered places. The more it does, the more matches in
    /// order it takes to rule out chance.
    fn weigh(&mut self, sighting: &Sighting, remembered: Option<Place>) -> bool {
        self.routine = (self.routine * ROUTINE_KEPT).clamp(0.01, MOST_ROUTINE);
        let Some(offset) = remembered.map(|place| place.minus(sighting.place)) else {
            self.misses = self.misses.saturating_add(1);
            return false;
        };
        if std::mem::take(&mut self.misses) > PATIENCE {
            self.matches = 0;
        }
        if self.matches > 0 && !offset.is_near(self.offset) {
            self.matches -= 1;
            self.routine += f32::from(self.matches == 0);
            return false;
        }
        let needed = LEAST_MATCHES + self.routine.round() as u8;
        (self.offset, self.matches) = (offset, needed.min(self.matches + 1));
        self.matches == needed
    }
}

impl Gesture {
    /// `exact` must be the same in a replay. `measures` are in units of their rounding.
    fn new<const N: usize>(exact: u64, measures: [f32; N]) -> Self {
        let cells = measures.map(|measure| (measure + 0.5f32.copysign(measure)) as i32);
        let rest = |index: usize| measures[index] - cells[index] as f32;
        // Positive floats order as their bits do, and this way nothing branches.
        let doubt = |index: usize| u64::from(rest(index).abs().to_bits()) << 32 | index as u64;
        let doubtful = (0..N).map(doubt).fold(0, u64::max) as u32 as usize;
        let mut other = cells;
        other[doubtful] = cells[doubtful].wrapping_add(1 - 2 * i32::from(rest(doubtful) < 0.0));
        let hash =
            |cells: [i32; N]| cells.iter().fold(exact, |hash, cell| mix(hash) ^ *cell as u64);
        Self([mix(hash(cells)), mix(hash(other))])
    }
}

/// Fingerprints are stored, so the hash must not change with a library's version or the platform.
fn mix(value: u64) -> u64 {
    let product = u128::from(value ^ 0x243f_6a88_85a3_08d3) * 0x9e37_79b9_7f4a_7c15;
    (product as u64 ^ (product >> 64) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}
