//! The web-bots set of Iliou et al.: one JSON file for each visit.

use anyhow::Context;
use serde::Deserialize;
use std::path::Path;
use stillme_events::{Point, PointerAction, PointerEvent, Recording};

/// Only moves have times in these files, so clicks and scrolling are left out, for people and bots
/// alike.
#[derive(Deserialize)]
struct Visit {
    /// `1200,1216,`
    #[serde(default)]
    mousemove_times: String,
    /// `[514,488][515,486]`
    mousemove_total_behaviour: String,
}

/// Empty unless each move has its time: times that were made up would look scripted.
pub fn read(path: &Path) -> anyhow::Result<Recording> {
    let read = || parse(&std::fs::read(path)?);
    read().with_context(|| format!("cannot read the web-bots visit {}", path.display()))
}

fn parse(json: &[u8]) -> anyhow::Result<Recording> {
    let visit: Visit = serde_json::from_slice(json)?;
    let (times, places) =
        (numbers(&visit.mousemove_times)?, numbers(&visit.mousemove_total_behaviour)?);
    if places.len() != 2 * times.len() {
        return Ok(Recording::default());
    }
    let event = |(time_ms, [x, y]): (i64, &[i64; 2])| PointerEvent {
        time_ms,
        position: Some(Point { x: *x as f32, y: *y as f32 }),
        action: PointerAction::Move,
    };
    let pointer = times.into_iter().zip(places.as_chunks().0).map(event).collect();
    Ok(Recording { pointer, ..Recording::default() })
}

fn numbers(list: &str) -> anyhow::Result<Vec<i64>> {
    let cells = list.split(['[', ']', ',']).map(str::trim).filter(|cell| !cell.is_empty());
    cells
        .map(|cell| cell.parse().with_context(|| format!("{cell:.40?} is not a whole number")))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn visit(times: &str, places: &str) -> anyhow::Result<Recording> {
        let json =
            serde_json::json!({"mousemove_times": times, "mousemove_total_behaviour": places});
        parse(json.to_string().as_bytes())
    }

    #[test]
    fn pairs_each_move_with_its_time_and_invents_none() {
        let last = visit("10,26,", "[1,2][-3,4]").unwrap().pointer[1];
        assert_eq!((last.time_ms, last.position), (26, Some(Point { x: -3.0, y: 4.0 })));
        assert_eq!(visit("10,", "[1,2][3,4]").unwrap(), Recording::default());
        assert!(visit("10,x", "[1,2][3,4]").unwrap_err().to_string().contains("\"x\""));
    }
}
