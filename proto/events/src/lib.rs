//! The pointer, typing and application events that stillme judges.
//!
//! Times are milliseconds on the collector's own clock. Only their differences mean anything, and
//! they may repeat or go backward.

mod sequence;

pub use sequence::{Events, Recording, Run};

/// Something that a mouse or touchpad did.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PointerEvent {
    pub time_ms: i64,
    /// `None` where the collector did not know the position.
    pub position: Option<Point>,
    pub action: PointerAction,
}

/// A position in pixels at a scale of 1. Always finite.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Point {
    pub x: f32,
    pub y: f32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PointerAction {
    Move,
    /// A move with a button held.
    Drag,
    /// The primary button went down.
    Press,
    Release,
    /// Any other button went down.
    PressOther,
    ReleaseOther,
    ScrollUp,
    ScrollDown,
}

/// A key's press, paired with its release. It never says which key it was.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Keystroke {
    pub press_ms: i64,
    /// `None` where the release was lost.
    pub hold_ms: Option<u32>,
    pub class: KeyClass,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyClass {
    Character,
    Space,
    Backspace,
    Modifier,
    Navigation,
    Other,
}

/// Something that the user did to an item of the application, such as opening a message.
#[derive(Clone, Debug, PartialEq)]
pub struct AppEvent {
    pub time_ms: i64,
    /// Opaque: only compared with other item ids.
    pub item: String,
    pub action: String,
    /// A declared name for what was acted on, or empty.
    pub target: String,
    /// Always finite.
    pub value: Option<f64>,
}
