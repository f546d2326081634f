//! Cuts pointer events into strokes, from one stop to the next.

use super::{Gesture, Gestures};
use stillme_events::{Point, PointerAction, PointerEvent};

/// The pointer has stopped if it rests this long, or if a button is pressed. Gaps cluster at whole
/// frames and timer ticks, such as 200 and 203 ms, and this lies between the clusters.
const REST_MS: i64 = 210;
/// A stroke of many events also ends at a slight rest, or flowing movement would have few strokes.
const MANY_EVENTS: u32 = 25;
const SLIGHT_REST_MS: i64 = 75;
/// A stop that is nearer to the last one does not end a stroke: jiggles are all alike.
const LEAST_LENGTH: f32 = 30.0;

/// How finely a stroke is measured: more coarsely than slight jitter, more finely than people
/// repeat themselves.
const END_PIXELS: f32 = 20.0;
const BOW_PIXELS: f32 = 12.0;
const DURATIONS_PER_OCTAVE: f32 = 6.0;

#[derive(Clone, Debug, Default)]
pub struct Strokes(Option<Stroke>);

#[derive(Clone, Copy, Debug)]
struct Stroke {
    start: Point,
    start_ms: i64,
    /// The latest position, from the start.
    x: f32,
    y: f32,
    latest_ms: i64,
    /// Twice the signed area between the path and its chord.
    area: f32,
    events: u32,
}

impl Gestures for Strokes {
    type Event = PointerEvent;

    #[inline]
    fn cut(&mut self, event: &PointerEvent) -> Option<Gesture> {
        use PointerAction::{Drag, Move, Press};
        let (Move | Drag | Press, Some(position)) = (event.action, event.position) else {
            return None;
        };
        let stroke = self.0.get_or_insert_with(|| Stroke::at(position, event.time_ms));
        let rest_ms = if stroke.events < MANY_EVENTS { REST_MS } else { SLIGHT_REST_MS };
        let stopped =
            event.action == Press || event.time_ms.saturating_sub(stroke.latest_ms) >= rest_ms;
        let gesture = if stopped { stroke.end() } else { None };
        let (x, y) = (position.x - stroke.start.x, position.y - stroke.start.y);
        stroke.area += stroke.x * y - stroke.y * x;
        (stroke.x, stroke.y, stroke.latest_ms) = (x, y, event.time_ms);
        stroke.events = stroke.events.saturating_add(1);
        gesture
    }
}

impl Stroke {
    fn at(start: Point, time_ms: i64) -> Self {
        Self { start, start_ms: time_ms, x: 0.0, y: 0.0, latest_ms: time_ms, area: 0.0, events: 0 }
    }

    /// Starts the next stroke where this one has stopped, if it is long enough.
    fn end(&mut self) -> Option<Gesture> {
        let Self { start, start_ms, x, y, latest_ms, area, .. } = *self;
        let length = (x * x + y * y).sqrt();
        if length < LEAST_LENGTH {
            return None;
        }
        // The clamp keeps absurd positions from leaving the rest of the session without a number.
        let stop = |start: f32, step: f32| (start + step).clamp(-1e6, 1e6);
        *self = Self::at(Point { x: stop(start.x, x), y: stop(start.y, y) }, latest_ms);
        let duration_ms = latest_ms.saturating_sub(start_ms).max(1) as f32;
        let measures = [
            x / END_PIXELS,
            y / END_PIXELS,
            area / (2.0 * length) / BOW_PIXELS,
            duration_ms.log2() * DURATIONS_PER_OCTAVE,
        ];
        Some(Gesture::new(0, measures))
    }
}
