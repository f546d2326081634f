//! The Balabit and SapiMouse layouts.

use stillme_events::{Point, PointerAction, PointerEvent, Recording};

use crate::table::{Column, Row, Table};
use crate::{ReadError, whole_pixels};

const RECORD_TIME: &str = "record timestamp";
const CLIENT_TIME: &str = "client timestamp";
pub(crate) const COLUMNS: [&str; 6] = [RECORD_TIME, CLIENT_TIME, "button", "state", "x", "y"];

/// Balabit's mark for a position that the remote desktop did not know.
const UNKNOWN: f32 = 65535.0;
/// The fastest mice report eight times in a millisecond.
const MOST_EVENTS_PER_MS: f64 = 10.0;

pub(crate) fn read(mut table: Table) -> Result<Recording, ReadError> {
    // Only Balabit has the second clock, and only Balabit counts in seconds.
    let unit_ms = if table.has_column(RECORD_TIME) { 1000.0 } else { 1.0 };
    let time = table.column(&[CLIENT_TIME])?;
    let (button, state) = (table.column(&["button"])?, table.column(&["state"])?);
    let (x, y) = (table.column(&["x"])?, table.column(&["y"])?);

    let mut pointer = Vec::new();
    while let Some(row) = table.next_row()? {
        let time_ms = row.time_ms(time, unit_ms)?;
        let action = action(&row, button, state)?;
        let position = match action {
            // Scroll rows say 0,0 wherever the pointer is.
            PointerAction::ScrollUp | PointerAction::ScrollDown => None,
            _ => Some(Point { x: pixels(&row, x)?, y: pixels(&row, y)? })
                .filter(|at| at.x != UNKNOWN && at.y != UNKNOWN),
        };
        pointer.push(PointerEvent { time_ms, position, action });
    }
    if !table.has_column(RECORD_TIME) {
        table.check_pace(pointer.iter().map(|event| event.time_ms), MOST_EVENTS_PER_MS)?;
    }
    Ok(Recording { pointer, ..Recording::default() })
}

fn action(row: &Row<'_>, button: Column, state: Column) -> Result<PointerAction, ReadError> {
    use PointerAction::*;
    const STATES: [(&str, PointerAction); 6] = [
        ("Move", Move),
        ("Drag", Drag),
        ("Pressed", Press),
        ("Released", Release),
        ("Up", ScrollUp),
        ("Down", ScrollDown),
    ];
    const IS_PRIMARY: [(&str, bool); 5] =
        [("Left", true), ("Right", false), ("Middle", false), ("XButton", false), ("Other", false)];

    Ok(match row.choice(state, &STATES)? {
        Press if !row.choice(button, &IS_PRIMARY)? => PressOther,
        Release if !row.choice(button, &IS_PRIMARY)? => ReleaseOther,
        // Other recorders write "Left,Down" for a press, which must not pass for a scroll.
        scroll @ (ScrollUp | ScrollDown) => row.choice(button, &[("Scroll", scroll)])?,
        action => action,
    })
}

fn pixels(row: &Row<'_>, column: Column) -> Result<f32, ReadError> {
    whole_pixels(row.number(column)?).map_err(|problem| row.error(column, problem))
}
