//! Typing rhythm.

use crate::{Abstention, Extractor};
use stillme_events::Keystroke;

#[derive(Default)]
pub struct Rhythm {}

impl Extractor for Rhythm {
    type Event = Keystroke;

    fn feed(&mut self, _events: &[Keystroke]) -> Option<usize> {
        None
    }

    fn finish(&mut self, _row: &mut Vec<f32>) -> Result<(), Abstention> {
        Err(Abstention::Empty)
    }

    fn interrupt(&mut self) {}
}
