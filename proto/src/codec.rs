//! Converts between events and their delta-coded columns.

use crate::v1;
use stillme_events::{
    AppEvent, Events, KeyClass, Keystroke, Point, PointerAction, PointerEvent, Recording,
};

/// The most events in one message.
pub const MAX_EVENTS: usize = 10_000;
const MAX_TEXT_BYTES: usize = 128;
/// Far beyond any screen, and every whole number up to it is exact in an `f32`.
const MAX_PIXELS: i64 = 1 << 24;
/// JavaScript's safe integers. Differences between such times cannot overflow.
const MAX_TIME_MS: i64 = 1 << 53;

/// By wire value, from 1.
const ACTIONS: [PointerAction; 8] = [
    PointerAction::Move,
    PointerAction::Drag,
    PointerAction::Press,
    PointerAction::Release,
    PointerAction::PressOther,
    PointerAction::ReleaseOther,
    PointerAction::ScrollUp,
    PointerAction::ScrollDown,
];
const CLASSES: [KeyClass; 6] = [
    KeyClass::Character,
    KeyClass::Space,
    KeyClass::Backspace,
    KeyClass::Modifier,
    KeyClass::Navigation,
    KeyClass::Other,
];

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Malformed {
    #[error("{0} events in one message; the limit is {MAX_EVENTS}")]
    TooMany(usize),
    #[error("{column} has {len} entries for {events} events")]
    Uneven { column: &'static str, len: usize, events: usize },
    #[error("{column}[{index}] {fault}")]
    Entry { column: &'static str, index: usize, fault: &'static str },
    #[error("pointer.scale must be 0 or from 0.01 to 100, not {0}")]
    Scale(f32),
}

impl v1::Events {
    /// Positions are rounded to whole pixels.
    pub fn encode_from(events: Events<'_>) -> Self {
        let app =
            events.app.iter().cloned().map(|AppEvent { time_ms, item, action, target, value }| {
                v1::AppEvent { time_ms, item, action, target, value }
            });
        Self {
            pointer: (!events.pointer.is_empty()).then(|| encode_pointer(events.pointer)),
            keys: (!events.keys.is_empty()).then(|| encode_keys(events.keys)),
            app: app.collect(),
        }
    }

    pub fn count(&self) -> usize {
        self.pointer.as_ref().map_or(0, |pointer| pointer.actions.len())
            + self.keys.as_ref().map_or(0, |keys| keys.classes.len())
            + self.app.len()
    }

    /// Replaces the contents of `out` with the events to judge, which leaves out touch, pen and
    /// soft-keyboard input. Reusing `out` avoids allocation.
    pub fn decode_into(self, out: &mut Recording) -> Result<(), Malformed> {
        out.clear();
        if self.count() > MAX_EVENTS {
            return Err(Malformed::TooMany(self.count()));
        }
        if let Some(pointer) = &self.pointer {
            decode_pointer(pointer, &mut out.pointer)?;
            if matches!(pointer.pointer_type(), v1::PointerType::Touch | v1::PointerType::Pen) {
                out.pointer.clear();
            }
        }
        if let Some(keys) = &self.keys {
            decode_keys(keys, &mut out.keys)?;
            if keys.soft_keyboard {
                out.keys.clear();
            }
        }
        for (index, event) in self.app.into_iter().enumerate() {
            out.app.push(decode_app(event).map_err(|fault| Malformed::Entry {
                column: "app",
                index,
                fault,
            })?);
        }
        Ok(())
    }
}

fn encode_pointer(events: &[PointerEvent]) -> v1::PointerEvents {
    let mut columns = v1::PointerEvents {
        actions: events.iter().map(|event| event.action as i32 + 1).collect(),
        time_deltas_ms: deltas(events.iter().map(|event| event.time_ms)),
        x_deltas: Vec::with_capacity(events.len()),
        y_deltas: Vec::with_capacity(events.len()),
        ..Default::default()
    };
    let mut last = (0, 0);
    for (index, event) in (0..).zip(events) {
        let (x, y) = event.position.map_or(last, |at| (at.x.round() as i32, at.y.round() as i32));
        if event.position.is_none() {
            columns.unknown_positions.push(index);
        }
        columns.x_deltas.push(x.saturating_sub(last.0));
        columns.y_deltas.push(y.saturating_sub(last.1));
        last = (x, y);
    }
    columns
}

fn encode_keys(keys: &[Keystroke]) -> v1::KeyEvents {
    let hold = |key: &Keystroke| key.hold_ms.and_then(|hold| hold.try_into().ok()).unwrap_or(-1);
    v1::KeyEvents {
        classes: keys.iter().map(|key| key.class as i32 + 1).collect(),
        press_deltas_ms: deltas(keys.iter().map(|key| key.press_ms)),
        holds_ms: keys.iter().map(hold).collect(),
        soft_keyboard: false,
    }
}

fn deltas(times: impl Iterator<Item = i64>) -> Vec<i64> {
    let mut last = 0;
    times.map(|time| time.saturating_sub(std::mem::replace(&mut last, time))).collect()
}

fn decode_pointer(
    columns: &v1::PointerEvents,
    out: &mut Vec<PointerEvent>,
) -> Result<(), Malformed> {
    let events = columns.actions.len();
    check_len("pointer.time_deltas_ms", columns.time_deltas_ms.len(), events)?;
    check_len("pointer.x_deltas", columns.x_deltas.len(), events)?;
    check_len("pointer.y_deltas", columns.y_deltas.len(), events)?;
    let scale = if columns.scale == 0.0 { 1.0 } else { columns.scale };
    if !(0.01..=100.0).contains(&scale) {
        return Err(Malformed::Scale(scale));
    }

    out.reserve(events);
    let (mut time_ms, mut x, mut y) = (0i64, 0i64, 0i64);
    let steps = columns.x_deltas.iter().zip(&columns.y_deltas);
    let rows = columns.actions.iter().zip(&columns.time_deltas_ms).zip(steps);
    for (index, ((&action, &elapsed), (&dx, &dy))) in rows.enumerate() {
        let entry = |column, fault| Malformed::Entry { column, index, fault };
        let action = by_wire_value(&ACTIONS, action)
            .ok_or_else(|| entry("pointer.actions", "is not an action"))?;
        time_ms =
            advance(time_ms, elapsed).ok_or_else(|| entry("pointer.time_deltas_ms", TIME_FAULT))?;
        (x, y) = (x + i64::from(dx), y + i64::from(dy));
        if x.abs().max(y.abs()) > MAX_PIXELS {
            let column = if x.abs() > MAX_PIXELS { "pointer.x_deltas" } else { "pointer.y_deltas" };
            return Err(entry(column, "leads to a position beyond 2^24 pixels"));
        }
        let position = Some(Point { x: x as f32 * scale, y: y as f32 * scale });
        out.push(PointerEvent { time_ms, position, action });
    }
    for (index, &unknown) in columns.unknown_positions.iter().enumerate() {
        let fault = Malformed::Entry {
            column: "pointer.unknown_positions",
            index,
            fault: "is past the last event",
        };
        out.get_mut(unknown as usize).ok_or(fault)?.position = None;
    }
    Ok(())
}

fn decode_keys(columns: &v1::KeyEvents, out: &mut Vec<Keystroke>) -> Result<(), Malformed> {
    let events = columns.classes.len();
    check_len("keys.press_deltas_ms", columns.press_deltas_ms.len(), events)?;
    check_len("keys.holds_ms", columns.holds_ms.len(), events)?;
    let mut press_ms = 0;
    let rows = columns.classes.iter().zip(&columns.press_deltas_ms).zip(&columns.holds_ms);
    for (index, ((&class, &elapsed), &hold)) in rows.enumerate() {
        let entry = |column, fault| Malformed::Entry { column, index, fault };
        let class = by_wire_value(&CLASSES, class)
            .ok_or_else(|| entry("keys.classes", "is not a class of keys"))?;
        press_ms =
            advance(press_ms, elapsed).ok_or_else(|| entry("keys.press_deltas_ms", TIME_FAULT))?;
        out.push(Keystroke { press_ms, hold_ms: hold.try_into().ok(), class });
    }
    Ok(())
}

fn decode_app(event: v1::AppEvent) -> Result<AppEvent, &'static str> {
    let v1::AppEvent { time_ms, item, action, target, value } = event;
    advance(0, time_ms).ok_or(TIME_FAULT)?;
    if [&item, &action, &target].iter().any(|text| text.len() > MAX_TEXT_BYTES) {
        return Err("has an item, action or target of more than 128 bytes");
    }
    if value.is_some_and(|value| !value.is_finite()) {
        return Err("has a value that is not finite");
    }
    Ok(AppEvent { time_ms, item, action, target, value })
}

const TIME_FAULT: &str = "leads to a time beyond 2^53 ms";

fn advance(time_ms: i64, elapsed: i64) -> Option<i64> {
    time_ms.checked_add(elapsed).filter(|time| (-MAX_TIME_MS..=MAX_TIME_MS).contains(time))
}

fn by_wire_value<T: Copy>(table: &[T], value: i32) -> Option<T> {
    table.get((value as usize).wrapping_sub(1)).copied()
}

fn check_len(column: &'static str, len: usize, events: usize) -> Result<(), Malformed> {
    if len == events { Ok(()) } else { Err(Malformed::Uneven { column, len, events }) }
}
