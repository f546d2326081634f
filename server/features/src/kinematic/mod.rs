//! The 31 features of each pointer event from Garabato et al. (2022).

use crate::{Abstention, Extractor};
use serde::{Deserialize, Serialize};
use stillme_events::PointerEvent;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Chunking {
    #[default]
    Events100,
}

pub struct Kinematic {}

impl Kinematic {
    pub fn new(_chunking: Chunking) -> Self {
        Self {}
    }
}

impl Extractor for Kinematic {
    type Event = PointerEvent;

    fn feed(&mut self, _events: &[PointerEvent]) -> Option<usize> {
        None
    }

    fn finish(&mut self, _row: &mut Vec<f32>) -> Result<(), Abstention> {
        Err(Abstention::Empty)
    }

    fn interrupt(&mut self) {}
}
