//! Turns events into chunks of features, incrementally.

pub mod context;
pub mod distribution;
pub mod kinematic;
mod samples;
pub mod typing;

pub use samples::Samples;
use serde::{Deserialize, Serialize};

/// Cuts one kind of event into chunks, and describes each chunk as a row of numbers.
///
/// Rows depend on the sequence of events alone, bit for bit, and not on how it was split between
/// calls. They are finite for any input.
pub trait Extractor: Send {
    type Event;

    /// Takes events until a chunk is complete, and then returns how many it took. The caller must
    /// [`finish`](Self::finish) that chunk before it feeds the rest. `None`: it took them all.
    fn feed(&mut self, events: &[Self::Event]) -> Option<usize>;

    /// Ends the chunk, complete or not, and replaces the contents of `row` with its features.
    fn finish(&mut self, row: &mut Vec<f32>) -> Result<(), Abstention>;

    /// The next event is on another clock and in another frame, as after a change of tab. The
    /// chunk goes on.
    fn interrupt(&mut self);
}

/// Why a chunk has no row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Abstention {
    /// No event arrived since the last chunk.
    Empty,
    /// Too few usable events.
    Sparse,
    /// The collector's clock ticks too slowly to judge by.
    CoarseClock,
}

/// A kind of evidence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Pointer,
    Typing,
    Context,
}

impl Source {
    pub const ALL: [Source; 3] = [Source::Pointer, Source::Typing, Source::Context];

    pub fn name(self) -> &'static str {
        match self {
            Source::Pointer => "pointer",
            Source::Typing => "typing",
            Source::Context => "context",
        }
    }
}

/// What the numbers of a row mean. A model can only score rows of the set it was fitted on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum FeatureSet {
    Distribution,
    Kinematic(kinematic::Chunking),
    Typing,
    /// Carries [`context::Application::fingerprint`].
    Context(u64),
}

impl FeatureSet {
    pub fn source(self) -> Source {
        match self {
            FeatureSet::Distribution | FeatureSet::Kinematic(_) => Source::Pointer,
            FeatureSet::Typing => Source::Typing,
            FeatureSet::Context(_) => Source::Context,
        }
    }
}
