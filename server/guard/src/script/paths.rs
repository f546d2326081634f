//! Collects a pointer's steps into blocks, which are examined with vector instructions.

use super::Tally;
use super::geometry::{CONTEXT, LEN, Steps};
use super::traits::{self, PATH_RULES};
use crate::Alarm;
use stillme_events::{Point, PointerAction, PointerEvent};

/// What is left of the counts after each block, so that about 500 steps are remembered.
const KEPT: f32 = 0.875;

#[derive(Clone, Debug)]
pub struct PathCheck {
    /// Where and when the last step ended.
    last: Option<(Point, i64)>,
    steps: Steps,
    filled: usize,
    tally: Tally<{ PATH_RULES.len() }>,
}

impl Default for PathCheck {
    fn default() -> Self {
        Self { last: None, steps: Steps::AT_REST, filled: CONTEXT, tally: Tally::EMPTY }
    }
}

impl PathCheck {
    pub fn watch(&mut self, events: &[PointerEvent]) -> Option<Alarm> {
        Alarm::scan(events, |event| {
            self.step(event);
            self.filled == LEN && self.examine()
        })
    }

    /// The present share of each of [`PATH_RULES`].
    pub fn shares(&self) -> [f32; PATH_RULES.len()] {
        self.tally.shares()
    }

    /// Only movement counts: clicks and scrolling neither convict nor acquit.
    #[inline]
    fn step(&mut self, event: &PointerEvent) {
        let (PointerAction::Move | PointerAction::Drag, Some(to)) = (event.action, event.position)
        else {
            return;
        };
        let (from, since_ms) = *self.last.get_or_insert((to, event.time_ms));
        if self.steps.set(self.filled, from, to, event.time_ms.saturating_sub(since_ms)) {
            self.filled += 1;
            self.last = Some((to, event.time_ms));
        }
    }

    #[inline(never)]
    fn examine(&mut self) -> bool {
        let counts = traits::count(&self.steps);
        self.steps.keep_context();
        self.filled = CONTEXT;
        self.tally.add(counts, KEPT, &PATH_RULES)
    }
}
