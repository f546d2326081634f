//! The project's own format: one JSON object on each line, for every kind of event.

use std::borrow::Cow;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};
use stillme_events::{
    AppEvent, Events, KeyClass, Keystroke, Point, PointerAction, PointerEvent, Recording, Run,
};

use crate::error::quote;
use crate::{Fault, ReadError, whole_ms, whole_pixels};

/// The wire's limit for an application event's item, action and target.
const MAX_TEXT_BYTES: usize = 128;

const ACTIONS: [(&str, PointerAction); 8] = [
    ("move", PointerAction::Move),
    ("drag", PointerAction::Drag),
    ("press", PointerAction::Press),
    ("release", PointerAction::Release),
    ("press_other", PointerAction::PressOther),
    ("release_other", PointerAction::ReleaseOther),
    ("scroll_up", PointerAction::ScrollUp),
    ("scroll_down", PointerAction::ScrollDown),
];
const CLASSES: [(&str, KeyClass); 6] = [
    ("character", KeyClass::Character),
    ("space", KeyClass::Space),
    ("backspace", KeyClass::Backspace),
    ("modifier", KeyClass::Modifier),
    ("navigation", KeyClass::Navigation),
    ("other", KeyClass::Other),
];

/// Writes `events` in the order in which they are judged, for [`read`](crate::read) to read back.
pub fn write_json_lines(mut events: Events<'_>, out: impl Write) -> io::Result<()> {
    let mut out = BufWriter::new(out);
    while let Some(run) = events.next_run(usize::MAX) {
        let mut write = |line: Line<'_>| {
            serde_json::to_writer(&mut out, &line)?;
            out.write_all(b"\n")
        };
        match run {
            Run::Pointer(events) => events.iter().map(Line::pointer).try_for_each(&mut write),
            Run::Keys(keys) => keys.iter().map(Line::key).try_for_each(&mut write),
            Run::App(events) => events.iter().map(Line::app).try_for_each(&mut write),
        }?;
    }
    out.flush()
}

pub(crate) fn read(path: &Path, text: &str) -> Result<Recording, ReadError> {
    let mut recording = Recording::default();
    for (number, line) in (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty()) {
        serde_json::from_str::<Line<'_, f64>>(line)
            .map_err(|error| describe(&error))
            .and_then(|line| line.add_to(&mut recording))
            .map_err(|problem| ReadError::on_line(path, number, Fault::Syntax(problem)))?;
    }
    Ok(recording)
}

/// serde_json saw one line alone, so its own line number would mislead.
fn describe(error: &serde_json::Error) -> String {
    let message = error.to_string();
    let cause = message.rsplit_once(" at line ").map_or(message.as_str(), |(cause, _)| cause);
    let cause: String = cause.replace(char::is_control, " ").chars().take(200).collect();
    format!("column {}: {cause}; each line must be one event's JSON object", error.column())
}

/// Written with whole numbers and read with any. One flat struct parses several times faster than
/// a tagged enum, and keeps the column in its errors.
#[derive(Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct Line<'a, N = i64> {
    #[serde(rename = "type", borrow)]
    kind: Cow<'a, str>,
    time_ms: N,
    #[serde(skip_serializing_if = "Option::is_none")]
    item: Option<Cow<'a, str>>,
    #[serde(default, borrow, skip_serializing_if = "str::is_empty")]
    action: Cow<'a, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    x: Option<N>,
    #[serde(skip_serializing_if = "Option::is_none")]
    y: Option<N>,
    #[serde(default, borrow, skip_serializing_if = "str::is_empty")]
    class: Cow<'a, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hold_ms: Option<N>,
    #[serde(skip_serializing_if = "Option::is_none")]
    target: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<f64>,
}

impl<'a> Line<'a> {
    fn pointer(event: &PointerEvent) -> Self {
        Self {
            kind: "pointer".into(),
            time_ms: event.time_ms,
            action: ACTIONS[event.action as usize].0.into(),
            x: event.position.map(|at| at.x.round() as i64),
            y: event.position.map(|at| at.y.round() as i64),
            ..Self::default()
        }
    }

    fn key(key: &Keystroke) -> Self {
        Self {
            kind: "key".into(),
            time_ms: key.press_ms,
            class: CLASSES[key.class as usize].0.into(),
            hold_ms: key.hold_ms.map(i64::from),
            ..Self::default()
        }
    }

    fn app(event: &'a AppEvent) -> Self {
        Self {
            kind: "app".into(),
            time_ms: event.time_ms,
            item: Some(event.item.as_str().into()),
            action: event.action.as_str().into(),
            target: (!event.target.is_empty()).then(|| event.target.as_str().into()),
            value: event.value,
            ..Self::default()
        }
    }
}

impl Line<'_, f64> {
    fn add_to(self, recording: &mut Recording) -> Result<(), String> {
        let time_ms = converted("time_ms", self.time_ms, whole_ms)?;
        match named("type", &self.kind, &KINDS)? {
            Kind::Pointer => recording.pointer.push(self.into_pointer(time_ms)?),
            Kind::Key => recording.keys.push(self.into_key(time_ms)?),
            Kind::App => recording.app.push(self.into_app(time_ms)?),
        }
        Ok(())
    }

    fn into_pointer(self, time_ms: i64) -> Result<PointerEvent, String> {
        let position = match (self.x, self.y) {
            (Some(x), Some(y)) => Some(Point {
                x: converted("x", x, whole_pixels)?,
                y: converted("y", y, whole_pixels)?,
            }),
            (None, None) => None,
            _ => return Err("give both x and y, or neither".into()),
        };
        Ok(PointerEvent { time_ms, position, action: named("action", &self.action, &ACTIONS)? })
    }

    fn into_key(self, press_ms: i64) -> Result<Keystroke, String> {
        let hold = self.hold_ms.filter(|hold| (0.0..=f64::from(i32::MAX)).contains(hold));
        let class = named("class", &self.class, &CLASSES)?;
        Ok(Keystroke { press_ms, hold_ms: hold.map(|hold| hold.round() as u32), class })
    }

    fn into_app(self, time_ms: i64) -> Result<AppEvent, String> {
        let text = |field: &str, text: Cow<'_, str>| match text.len() {
            ..=MAX_TEXT_BYTES => Ok(text.into_owned()),
            _ => Err(format!("{field} {} is longer than {MAX_TEXT_BYTES} bytes", quote(&text))),
        };
        let Some(item) = self.item.filter(|_| !self.action.is_empty()) else {
            return Err("an app event needs an item and an action".into());
        };
        Ok(AppEvent {
            time_ms,
            item: text("item", item)?,
            action: text("action", self.action)?,
            target: text("target", self.target.unwrap_or_default())?,
            value: self.value,
        })
    }
}

#[derive(Clone, Copy)]
enum Kind {
    Pointer,
    Key,
    App,
}

const KINDS: [(&str, Kind); 3] =
    [("pointer", Kind::Pointer), ("key", Kind::Key), ("app", Kind::App)];

fn named<T: Copy>(field: &str, name: &str, choices: &[(&str, T)]) -> Result<T, String> {
    crate::table::choose(name.trim(), choices)
        .map_err(|problem| format!("{field} {} {problem}", quote(name)))
}

fn converted<T>(
    field: &str,
    value: f64,
    convert: fn(f64) -> Result<T, &'static str>,
) -> Result<T, String> {
    convert(value).map_err(|problem| format!("{field} {value:e} {problem}"))
}
