//! The example configurations declare what their comments say.

use crate::Extractor;
use crate::context::{Application, ItemWindow};
use serde::Deserialize;
use std::sync::Arc;
use stillme_events::AppEvent;

/// The first window's means, if every item has these events: seconds, event and value.
fn measures(example: &str, item: &[(i64, &str, Option<f64>)]) -> Vec<f64> {
    #[derive(Deserialize)]
    struct Config {
        context: Arc<Application>,
    }
    let path = format!("{}/../../docs/examples/{example}", env!("CARGO_MANIFEST_DIR"));
    let Config { context } = toml::from_str(&std::fs::read_to_string(path).unwrap()).unwrap();
    assert_eq!(context.problems(), []);
    let events = (0..context.window()).flat_map(|number| {
        item.iter().map(move |(seconds, name, value)| {
            let (action, target) = name.split_once(':').unwrap_or((name, ""));
            let (item, action, target) = (number.to_string(), action.into(), target.into());
            AppEvent { time_ms: seconds * 1000, item, action, target, value: *value }
        })
    });
    let events: Vec<AppEvent> = events.collect();
    assert!(events.iter().all(|event| context.knows(&event.action)));
    let (mut window, mut row) = (ItemWindow::new(context.clone()), Vec::new());
    assert_eq!((window.feed(&events), window.finish(&mut row)), (Some(events.len()), Ok(())));
    let means = context.features().iter().zip(row);
    means
        .map(|(feature, mean)| (feature.unit.measure(mean.into()) * 100.0).round() / 100.0)
        .collect()
}

#[test]
fn webmail_gives_the_papers_four_features() {
    let message = [
        (0, "click:inbox", None),
        (1, "open", None),
        (3, "hover_in:sender", None),
        (4, "hover_out:sender", None),
        (13, "rate", Some(8.0)),
        (15, "classify:suspicious", None),
    ];
    assert_eq!(measures("webmail.toml", &message), [12.0, 2.0, 1.0, 8.0]);
}

#[test]
fn invoices_give_a_feature_of_each_kind() {
    let invoice = [
        (0, "open", None),
        (2, "expand:scan", None),
        (9, "collapse:scan", None),
        (10, "expand:order", None),
        (11, "edit", None),
        (12, "edit", None),
        (30, "decide:approve", Some(1250.0)),
    ];
    assert_eq!(measures("invoices.toml", &invoice), [30.0, 7.0, 0.0, 2.0, 1250.0]);
}
