//! Cuts keystrokes into words.

use super::{Gesture, Gestures};
use stillme_events::{KeyClass, Keystroke};

/// A shorter word is joined with the next.
const LEAST_KEYS: u32 = 4;
/// From this length on a hesitation ends the word too, since forms have few spaces.
const LONG_WORD: u32 = 10;

/// How finely a word is measured.
const DURATION_MS: f32 = 48.0;
const MEAN_PRESS_MS: f32 = 24.0;
const MEAN_HOLD_MS: f32 = 10.0;

#[derive(Clone, Debug, Default)]
pub struct Words {
    keys: u32,
    /// Whether a character is among the keys: steps through a list are all alike.
    has_text: bool,
    after_space: bool,
    start_ms: i64,
    /// The last three presses, from the start, newest first.
    latest_ms: [f32; 3],
    presses_ms: f32,
    holds_ms: f32,
}

impl Gestures for Words {
    type Event = Keystroke;

    fn cut(&mut self, key: &Keystroke) -> Option<Gesture> {
        let gesture = self.end(self.since_start(key));
        if self.keys == 0 {
            self.start_ms = key.press_ms;
        }
        let press_ms = self.since_start(key);
        self.keys = self.keys.saturating_add(1);
        self.has_text |= key.class == KeyClass::Character;
        self.after_space = key.class == KeyClass::Space;
        self.latest_ms = [press_ms, self.latest_ms[0], self.latest_ms[1]];
        self.presses_ms += press_ms;
        self.holds_ms += key.hold_ms.unwrap_or(0) as f32;
        gesture
    }
}

impl Words {
    fn since_start(&self, key: &Keystroke) -> f32 {
        key.press_ms.saturating_sub(self.start_ms) as f32
    }

    /// Ends the word if a press at `next_ms` starts another.
    fn end(&mut self, next_ms: f32) -> Option<Gesture> {
        let [last, _, third_last] = self.latest_ms;
        let hesitates = next_ms - last > last - third_last;
        if self.keys < if self.after_space { LEAST_KEYS } else { LONG_WORD }
            || !(self.after_space || hesitates)
        {
            return None;
        }
        let word = std::mem::take(self);
        let measures = [
            next_ms / DURATION_MS,
            word.presses_ms / word.keys as f32 / MEAN_PRESS_MS,
            word.holds_ms / word.keys as f32 / MEAN_HOLD_MS,
        ];
        word.has_text.then(|| Gesture::new(word.keys.into(), measures))
    }
}
