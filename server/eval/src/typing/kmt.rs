//! The KMT set: keys and pointer together, while people enter a made-up payment card.

use anyhow::Context;
use serde::Deserialize;
use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use stillme_events::{KeyClass, Keystroke, Point, PointerAction, PointerEvent, Recording};

/// The entries of one card, in the order of their numbers.
pub struct Card {
    pub own: Vec<Recording>,
    pub impostors: Vec<Recording>,
}

pub fn files(folder: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let mut files = super::files_in(folder, ".json")?;
    files
        .retain(|file| file.file_name().is_some_and(|name| name.to_string_lossy().contains("kmt")));
    Ok(files)
}

pub fn read(path: &Path) -> anyhow::Result<Card> {
    let read = || parse(&std::fs::read(path)?);
    read().with_context(|| format!("cannot read the KMT file {}", path.display()))
}

#[derive(Deserialize)]
struct File {
    true_data: Entries,
    false_data: Entries,
}

/// By name: `test_1` to `test_10`.
type Entries = BTreeMap<String, Entry>;

#[derive(Deserialize)]
struct Entry {
    key_events: Vec<Event>,
    mouse_events: Vec<Event>,
}

/// Each list of mouse events also holds a summary, which has none of these fields.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Event {
    event: String,
    /// Seconds.
    epoch: String,
    key: Option<String>,
    coordinates: Option<[f32; 2]>,
}

fn parse(json: &[u8]) -> anyhow::Result<Card> {
    let file: File = serde_json::from_slice(json)?;
    Ok(Card { own: recordings(file.true_data)?, impostors: recordings(file.false_data)? })
}

fn recordings(entries: Entries) -> anyhow::Result<Vec<Recording>> {
    let mut entries: Vec<_> = entries.into_iter().collect();
    entries.sort_by_key(|(name, _)| name.len());
    let recording = |entry: &Entry| -> anyhow::Result<Recording> {
        let (pointer, keys) = (pointer(&entry.mouse_events)?, keystrokes(&entry.key_events)?);
        Ok(Recording { pointer, keys, app: Vec::new() })
    };
    entries.into_iter().map(|(name, entry)| recording(&entry).context(name)).collect()
}

fn pointer(events: &[Event]) -> anyhow::Result<Vec<PointerEvent>> {
    let mut pointer = Vec::new();
    let mut held = false;
    for event in events {
        let action = match event.event.as_str() {
            "movement" if held => PointerAction::Drag,
            "movement" => PointerAction::Move,
            "left press" => PointerAction::Press,
            "left release" => PointerAction::Release,
            "right press" | "middle press" => PointerAction::PressOther,
            "right release" | "middle release" => PointerAction::ReleaseOther,
            "scrollup press" => PointerAction::ScrollUp,
            "scrolldown press" => PointerAction::ScrollDown,
            _ => continue,
        };
        held = action == PointerAction::Press || (held && action != PointerAction::Release);
        // The set's y axis points up.
        let position = event.coordinates.map(|[x, y]| Point { x: x.round(), y: -y.round() });
        let position = position.filter(|point| point.x.is_finite() && point.y.is_finite());
        pointer.push(PointerEvent { time_ms: event.time_ms()?, position, action });
    }
    Ok(pointer)
}

/// Pairs presses with releases, as a collector does. A key's name is used for that alone.
fn keystrokes(events: &[Event]) -> anyhow::Result<Vec<Keystroke>> {
    /// A held key first repeats within this time.
    const REPEAT_DELAY_MS: i64 = 1000;
    let mut keys: Vec<Keystroke> = Vec::new();
    // Each key that is down: its keystroke, and when it was last reported.
    let mut down: HashMap<&str, (usize, i64)> = HashMap::new();
    for event in events {
        let (name, now) = (event.key.as_deref().unwrap_or_default(), event.time_ms()?);
        if event.event == "released" {
            if let Some((index, _)) = down.remove(name) {
                keys[index].hold_ms = (now - keys[index].press_ms).try_into().ok();
            }
        } else if let Some((_, last)) = down
            .get_mut(name)
            .filter(|(index, last)| index + 1 == keys.len() && now - last < REPEAT_DELAY_MS)
        {
            *last = now;
        } else {
            down.insert(name, (keys.len(), now));
            keys.push(Keystroke { press_ms: now, hold_ms: None, class: class(name) });
        }
    }
    Ok(keys)
}

/// By the names that Kivy gives to keys.
fn class(name: &str) -> KeyClass {
    match name {
        "spacebar" => KeyClass::Space,
        "backspace" | "delete" => KeyClass::Backspace,
        "shift" | "rshift" | "capslock" | "lctrl" | "rctrl" | "alt" | "alt-gr" | "super" => {
            KeyClass::Modifier
        }
        "tab" | "left" | "right" | "up" | "down" | "home" | "end" | "pageup" | "pagedown" => {
            KeyClass::Navigation
        }
        "numpadenter" => KeyClass::Other,
        _ if name.starts_with("numpad") || name.chars().count() == 1 => KeyClass::Character,
        _ => KeyClass::Other,
    }
}

impl Event {
    fn time_ms(&self) -> anyhow::Result<i64> {
        let seconds = self.epoch.parse::<f64>().ok().filter(|seconds| seconds.abs() < 1e12);
        let seconds =
            seconds.with_context(|| format!("the Epoch {:.40?} is not a time", self.epoch))?;
        Ok((seconds * 1000.0).round() as i64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn pairs_overlapping_repeated_and_unreleased_keys() {
        let keys = [
            ("tab", "released", "0.9"),
            ("shift", "pressed", "1.0"),
            ("shift", "pressed", "1.5"),
            ("m", "pressed", "1.6"),
            ("shift", "released", "1.65"),
            ("m", "released", "1.7"),
            ("numpad4", "pressed", "2.0"),
        ]
        .map(|(key, event, epoch)| json!({"Key": key, "Event": event, "Epoch": epoch}));
        let click = json!({"Event": "left press", "Coordinates": [4.0, 99.999], "Epoch": "3"});
        let entry = json!({"key_events": keys, "mouse_events": [click, {"false_enters": 0}]});
        let empty = json!({"key_events": [], "mouse_events": []});
        let file = json!({"true_data": {"test_10": empty, "test_2": entry}, "false_data": {}});

        let first = parse(file.to_string().as_bytes()).unwrap().own.remove(0);
        let keys: Vec<_> = first.keys.iter().map(|key| (key.class, key.hold_ms)).collect();
        let (modifier, character) = (KeyClass::Modifier, KeyClass::Character);
        assert_eq!(keys, [(modifier, Some(650)), (character, Some(100)), (character, None)]);
        let position = Some(Point { x: 4.0, y: -100.0 });
        let action = PointerAction::Press;
        assert_eq!(first.pointer, [PointerEvent { time_ms: 3000, position, action }]);
    }
}
