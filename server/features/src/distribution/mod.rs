//! The default pointer features: how a chunk's steps, strokes, clicks and scrolls are distributed.

use crate::{Abstention, Extractor};
use stillme_events::PointerEvent;

#[derive(Default)]
pub struct Distribution {}

impl Extractor for Distribution {
    type Event = PointerEvent;

    fn feed(&mut self, _events: &[PointerEvent]) -> Option<usize> {
        None
    }

    fn finish(&mut self, _row: &mut Vec<f32>) -> Result<(), Abstention> {
        Err(Abstention::Empty)
    }

    fn interrupt(&mut self) {}
}
