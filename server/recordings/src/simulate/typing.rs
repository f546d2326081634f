//! A simulated typist.

use std::collections::VecDeque;

use stillme_events::{KeyClass, Keystroke};

use super::chance::{Chance, Habits};

/// One session's endless keystrokes.
#[derive(Clone, Debug)]
pub struct TypingStream {
    typist: Typist,
    chance: Chance,
    start_ms: i64,
    clock_ms: f64,
    /// The rest of the present word.
    waiting: VecDeque<Keystroke>,
}

/// One person's habits. Gaps run from press to press, so a fast typist's keys overlap.
#[derive(Clone, Debug)]
struct Typist {
    gap_ms: f32,
    hold_ms: f32,
    gap_spread: f32,
    hold_spread: f32,
    space_hold_ms: f32,
    gap_before_space_ms: f32,
    gap_after_space_ms: f32,
    /// From the press of Shift to that of the capital letter.
    shift_lead_ms: f32,
    /// The share of letters that are taken back.
    slips: f32,
    backspace_hold_ms: f32,
}

impl TypingStream {
    pub(super) fn new(mut habits: Habits) -> Self {
        let (gap_ms, hold_ms) = (habits.scaled(90.0, 340.0), habits.scaled(50.0, 170.0));
        let typist = Typist {
            gap_ms,
            hold_ms,
            gap_spread: habits.scaled(0.18, 0.55),
            hold_spread: habits.scaled(0.1, 0.32),
            space_hold_ms: hold_ms * habits.scaled(0.6, 1.6),
            gap_before_space_ms: gap_ms * habits.scaled(0.55, 1.7),
            gap_after_space_ms: gap_ms * habits.scaled(0.8, 2.8),
            shift_lead_ms: habits.scaled(60.0, 300.0),
            slips: habits.between(0.01, 0.1),
            backspace_hold_ms: hold_ms * habits.scaled(0.6, 1.3),
        };
        let chance = habits.into_chance();
        Self { typist, chance, start_ms: 0, clock_ms: 0.0, waiting: VecDeque::new() }
    }

    /// Shifts the keystrokes that follow, as if the session had begun at `time_ms`.
    pub fn starting_at(self, time_ms: i64) -> Self {
        Self { start_ms: time_ms, ..self }
    }

    fn word(&mut self) {
        let typist = self.typist.clone();
        let mut gap_ms = typist.gap_after_space_ms;
        let opens_sentence = self.chance.happens(0.12);
        if opens_sentence {
            self.press(KeyClass::Modifier, gap_ms * 4.0, typist.shift_lead_ms + typist.hold_ms);
            gap_ms = typist.shift_lead_ms;
        }
        for _ in 0..self.chance.between(2.0, 8.0) as u32 {
            self.press(KeyClass::Character, gap_ms, typist.hold_ms);
            gap_ms = typist.gap_ms;
            if self.chance.happens(typist.slips) {
                self.press(KeyClass::Backspace, gap_ms * 2.5, typist.backspace_hold_ms);
                self.press(KeyClass::Character, gap_ms * 1.5, typist.hold_ms);
            }
        }
        self.press(KeyClass::Space, typist.gap_before_space_ms, typist.space_hold_ms);
    }

    fn press(&mut self, class: KeyClass, gap_ms: f32, hold_ms: f32) {
        self.clock_ms += f64::from(self.chance.around(gap_ms, self.typist.gap_spread));
        let hold_ms = Some(self.chance.around(hold_ms, self.typist.hold_spread) as u32);
        self.waiting.push_back(Keystroke { press_ms: self.clock_ms as i64, hold_ms, class });
    }
}

impl Iterator for TypingStream {
    type Item = Keystroke;

    fn next(&mut self) -> Option<Keystroke> {
        if self.waiting.is_empty() {
            self.word();
        }
        let key = self.waiting.pop_front()?;
        Some(Keystroke { press_ms: self.start_ms.saturating_add(key.press_ms), ..key })
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (usize::MAX, None)
    }
}
