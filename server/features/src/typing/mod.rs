//! Typing rhythm: how long keys are held, and how they follow and overlap each other.

mod row;
#[cfg(test)]
mod tests;

use crate::{Abstention, Extractor};
use std::collections::VecDeque;
use stillme_events::{KeyClass, Keystroke};

pub const ROW_LEN: usize = row::LEN;

/// Keystrokes in a complete chunk: a little more than most sentences.
pub const CHUNK_KEYSTROKES: usize = 60;
/// A partial chunk needs this many new keystrokes.
const LEAST_KEYSTROKES: usize = 15;
/// A shorter chunk is described together with the keystrokes before it. It counts as much as any
/// other, so it should not be much noisier.
const TOPPED_UP_TO: usize = 40;
/// Characters and spaces, not repeats, that a row needs.
const LEAST_TYPED: usize = 6;
/// A longer interval is a pause, and a longer hold is not typing.
const LONGEST_MS: u16 = 2000;
/// A clock that ticks this slowly cannot tell one hold from another.
const COARSE_TICK_MS: u16 = 40;

pub struct Rhythm {
    /// The last [`CHUNK_KEYSTROKES`] keystrokes, of which the newest `fresh` are this chunk's.
    recent: VecDeque<Key>,
    fresh: usize,
    last_press_ms: Option<i64>,
}

#[derive(Clone, Copy)]
struct Key {
    class: KeyClass,
    /// From the press before; negative if the two arrived out of order.
    interval_ms: Option<i16>,
    hold_ms: Option<u16>,
}

impl Default for Rhythm {
    fn default() -> Self {
        Self { recent: VecDeque::with_capacity(CHUNK_KEYSTROKES), fresh: 0, last_press_ms: None }
    }
}

impl Extractor for Rhythm {
    type Event = Keystroke;

    fn feed(&mut self, events: &[Keystroke]) -> Option<usize> {
        let taken = events.len().min(CHUNK_KEYSTROKES - self.fresh);
        events[..taken].iter().for_each(|keystroke| self.push(keystroke));
        self.fresh += taken;
        (self.fresh == CHUNK_KEYSTROKES).then_some(taken)
    }

    fn finish(&mut self, row: &mut Vec<f32>) -> Result<(), Abstention> {
        let fresh = std::mem::take(&mut self.fresh);
        match fresh {
            0 => return Err(Abstention::Empty),
            1..LEAST_KEYSTROKES => return Err(Abstention::Sparse),
            _ => {}
        }
        let recent = self.recent.make_contiguous();
        let chunk = &recent[recent.len().saturating_sub(fresh.max(TOPPED_UP_TO))..];
        let keys = without_repeats(chunk);
        let typed = |key: &&Key| matches!(key.class, KeyClass::Character | KeyClass::Space);
        if keys.iter().filter(typed).count() < LEAST_TYPED {
            return Err(Abstention::Sparse);
        }
        if is_coarse(&keys) {
            return Err(Abstention::CoarseClock);
        }
        row::describe(&keys, row);
        Ok(())
    }

    fn interrupt(&mut self) {
        self.last_press_ms = None;
    }
}

impl Rhythm {
    fn push(&mut self, keystroke: &Keystroke) {
        let last_press_ms = self.last_press_ms.replace(keystroke.press_ms);
        let interval_ms = last_press_ms
            .and_then(|last| i16::try_from(keystroke.press_ms.saturating_sub(last)).ok())
            .filter(|interval| interval.unsigned_abs() < LONGEST_MS);
        let hold_ms = keystroke
            .hold_ms
            .and_then(|hold| u16::try_from(hold).ok())
            .filter(|hold| (1..LONGEST_MS).contains(hold));
        if self.recent.len() == CHUNK_KEYSTROKES {
            self.recent.pop_front();
        }
        self.recent.push_back(Key { class: keystroke.class, interval_ms, hold_ms });
    }
}

/// Drops the keystrokes that a machine made: those of a held key, or of text entered at once. They
/// come in runs of one fast, even interval.
fn without_repeats(keys: &[Key]) -> Vec<Key> {
    const SLOWEST_MS: i16 = 95;
    const SHORTEST_RUN: usize = 5;
    let even = |a: &Key, b: &Key| match (a.interval_ms, b.interval_ms) {
        (Some(a), Some(b)) => a.max(b) <= SLOWEST_MS && a.abs_diff(b) <= 3,
        _ => false,
    };
    let mut kept = Vec::with_capacity(keys.len());
    let mut follows_run = false;
    for run in keys.chunk_by(even) {
        let repeats = run.len() >= SHORTEST_RUN;
        if !repeats {
            let start = kept.len();
            kept.extend_from_slice(run);
            kept[start].interval_ms.take_if(|_| follows_run);
        }
        follows_run = repeats;
    }
    kept
}

/// Whether all times are multiples of one long tick, as in a browser that resists fingerprinting.
fn is_coarse(keys: &[Key]) -> bool {
    let times = || {
        keys.iter().flat_map(|key| [key.hold_ms, key.interval_ms.map(i16::unsigned_abs)]).flatten()
    };
    let near_multiple = |time: u16, tick: u16| (time % tick).min(tick - time % tick) <= 1;
    times()
        .filter(|time| *time > 1)
        .min()
        .is_none_or(|tick| tick >= COARSE_TICK_MS && times().all(|time| near_multiple(time, tick)))
}
