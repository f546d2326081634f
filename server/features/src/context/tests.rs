use super::*;
use crate::{Abstention, Extractor};
use proptest::prelude::*;
use std::sync::Arc;
use stillme_events::AppEvent;

const DESK: &str = r#"
    actions = ["open", "look", "rate", "done"]
    targets = ["sender"]
    completed_by = "done"
    window = 1
    most_open_items = 3
    abandon_after = "1m"
    features = [
        { name = "time", kind = "duration", from = "open", to = "rate" },
        { name = "checked", kind = "happened", on = "look:sender" },
        { name = "looks", kind = "count", on = "look" },
        { name = "rating", kind = "value", on = "rate", absent = 5 },
    ]
"#;

fn desk(changes: &[(&str, &str)]) -> Arc<Application> {
    let text = changes.iter().fold(DESK.to_owned(), |text, (old, new)| text.replace(old, new));
    Arc::new(toml::from_str(&text).unwrap())
}

/// Events written as `seconds item action[:target] [value]`, between commas. `-` is no item.
fn events(script: &str) -> Vec<AppEvent> {
    let event = |line: &str| {
        let words: Vec<&str> = line.split_whitespace().collect();
        let (action, target) = words[2].split_once(':').unwrap_or((words[2], ""));
        AppEvent {
            time_ms: words[0].parse::<i64>().unwrap() * 1000,
            item: words[1].replace('-', ""),
            action: action.into(),
            target: target.into(),
            value: words.get(3).map(|value| value.parse().unwrap()),
        }
    };
    script.split(',').map(event).collect()
}

fn feed(window: &mut ItemWindow, mut events: &[AppEvent]) -> Vec<Vec<f32>> {
    let mut rows = Vec::new();
    while let Some(taken) = window.feed(events) {
        let mut row = Vec::new();
        window.finish(&mut row).unwrap();
        rows.push(row);
        events = &events[taken..];
    }
    rows
}

/// The means of a row in their own units, to three decimals.
fn measures(application: &Application, row: &[f32]) -> Vec<f64> {
    let measure = |(feature, mean): (&Feature, &f32)| feature.unit.measure(f64::from(*mean));
    application.features().iter().zip(row).map(|pair| (measure(pair) * 1e3).round() / 1e3).collect()
}

fn played(application: &Arc<Application>, script: &str) -> Vec<Vec<f64>> {
    let rows = feed(&mut ItemWindow::new(application.clone()), &events(script));
    rows.iter().map(|row| measures(application, row)).collect()
}

#[test]
fn interleaved_items_are_measured_apart() {
    let script = "0 a open, 1 b open, 2 a look:sender, 3 b look, 3 - look, 4 b rate 2, 5 b done, \
                  9 a rate 7, 10 a done";
    assert_eq!(played(&desk(&[]), script), [[3.0, 0.0, 2.0, 2.0], [9.0, 1.0, 1.0, 7.0]]);
}

#[test]
fn repeats_restart_or_add_to_a_duration_and_replace_a_value() {
    let script = "0 a open, 5 a open, 7 a rate 1, 8 a rate 2, 20 a open, 23 a rate 3, 24 a done";
    assert_eq!(played(&desk(&[]), script), [[5.0, 0.0, 0.0, 3.0]]);
}

#[test]
fn an_item_completes_once_until_it_is_worked_on_again() {
    let application = desk(&[("on = \"look\"", "on = \"done\"")]);
    let script = "0 a open, 1 a rate 1, 2 a done, 2 a done, 3 a open, 7 a rate 2, 8 a done";
    assert_eq!(played(&application, script), [[1.0, 0.0, 1.0, 1.0], [4.0, 0.0, 1.0, 2.0]]);
}

#[test]
fn abandoned_evicted_and_untouched_items_give_no_row() {
    let silent = |script| played(&desk(&[]), script).is_empty();
    assert!(silent("0 a open, 1 a rate 1, 62 a done"));
    assert!(silent("0 a open, 1 a rate 1, 2 b open, 2 c open, 2 d open, 3 a done"));
    assert!(silent("0 a done, 0 b done"));
    // Completed items give way first.
    assert!(!silent("0 a open, 1 a rate 1, 2 b done, 2 c done, 2 d done, 3 a done"));
}

#[test]
fn unknown_actions_change_nothing() {
    let application = desk(&[]);
    let script = "0 a open, 1 b x, 1 c x, 1 d x, 2 a rate 1, 3 a done";
    assert_eq!(played(&application, script), [[2.0, 0.0, 0.0, 1.0]]);
    assert!(application.knows("look") && !application.knows("x"));
}

#[test]
fn no_duration_spans_two_clocks_or_runs_backward() {
    let application = desk(&[]);
    let mut window = ItemWindow::new(application.clone());
    feed(&mut window, &events("0 a open, 1 a look"));
    window.interrupt();
    let rows = feed(&mut window, &events("900 a rate 1, 901 a done"));
    assert_eq!(measures(&application, &rows[0]), [0.0, 0.0, 1.0, 1.0]);
    assert_eq!(played(&application, "9 a open, 3 a rate 1, 4 a done"), [[0.0, 0.0, 0.0, 1.0]]);
}

#[test]
fn a_missing_value_is_left_out_unless_no_item_has_one() {
    let script = "0 a rate 2, 0 a done, 0 b look, 0 b done, 0 c look, 0 c done";
    let rows = played(&desk(&[("window = 1", "window = 2")]), script);
    assert_eq!([rows[0][3], rows[1][3]], [2.0, 5.0]);
}

#[test]
fn the_window_slides_by_its_shift_and_flushes_what_is_left() {
    let items: Vec<String> = (1..=7).map(|n| format!("0 {n} rate {n}, 0 {n} done")).collect();
    let all = events(&items.join(","));
    let application = desk(&[("window = 1", "window = 4\nshift = 2")]);
    let (mut window, mut row) = (ItemWindow::new(application.clone()), Vec::new());
    let rows = feed(&mut window, &all);
    assert_eq!(rows.iter().map(|row| row[3]).collect::<Vec<_>>(), [2.5, 4.5]);
    assert_eq!((rows[0].len(), rows[0][6]), (application.width(), 1.25f32.sqrt()));
    assert_eq!((window.finish(&mut row), row[3]), (Ok(()), 5.5));
    assert_eq!(window.finish(&mut row), Err(Abstention::Empty));

    let mut short = ItemWindow::new(application);
    assert_eq!((short.feed(&all[..6]), short.finish(&mut row)), (None, Err(Abstention::Sparse)));
}

#[test]
fn each_fault_is_named_by_its_key() {
    assert_eq!(desk(&[]).problems(), []);
    let cases = [
        ("from = \"open\"", "from = \"opne\"", "features[0].from"),
        ("from = \"open\"", "from = \"done\"", "features[0].from"),
        (", to = \"rate\"", "", "features[0].kind"),
        ("look:sender", "look:link", "features[1].on"),
        ("\"looks\"", "\"time\"", "features[2].name"),
        ("on = \"look\"", "on = \"look\", to = \"rate\"", "features[2].to"),
        ("on = \"look\"", "on = \"look\", scale = \"log\"", "features[2].scale"),
        ("absent = 5", "absent = nan", "features[3].absent"),
        ("completed_by = \"done\"", "", "completed_by"),
        ("\"done\"]", "\"done\", \"a:b\"]", "actions[4]"),
        ("window = 1", "window = 0", "window"),
        ("window = 1", "window = 1\nshift = 2", "shift"),
        ("\"1m\"", "\"0s\"", "abandon_after"),
    ];
    for (old, new, key) in cases {
        let keys: Vec<String> = desk(&[(old, new)]).problems().into_iter().map(|p| p.0).collect();
        assert_eq!(keys, [key], "{new}");
    }
}

#[test]
fn the_fingerprint_follows_meaning_and_not_names() {
    let after = |old, new| desk(&[(old, new)]).fingerprint();
    let plain = desk(&[]).fingerprint();
    assert_eq!([after("\"looks\"", "\"glances\""), after("items = 3", "items = 9")], [plain; 2]);
    for (old, new) in [("window = 1", "window = 2"), ("count", "happened"), (":sender", "")] {
        assert_ne!(after(old, new), plain, "{new}");
    }
}

fn any_event() -> impl Strategy<Value = AppEvent> {
    let time = prop_oneof![8 => 0..9000i64, 1 => any::<i64>()];
    let action = prop::sample::select(&["open", "look", "rate", "done", "x"][..]);
    let value = prop::option::of(prop_oneof![-9.0..9.0, Just(f64::MAX), Just(f64::MIN)]);
    (time, 0..5usize, action, value).prop_map(|(time_ms, item, action, value)| AppEvent {
        time_ms,
        item: "i".repeat(item),
        action: action.into(),
        target: String::new(),
        value,
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: prop::test_runner::RngSeed::Fixed(4),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn rows_are_finite_and_ignore_batching(
        events in prop::collection::vec(any_event(), 0..300),
        size in 1..20usize,
    ) {
        let window = || ItemWindow::new(desk(&[("window = 1", "window = 3")]));
        let whole = feed(&mut window(), &events);
        let mut batched = window();
        let parts: Vec<_> = events.chunks(size).flat_map(|part| feed(&mut batched, part)).collect();
        prop_assert!(whole.iter().flatten().all(|value| value.is_finite()));
        prop_assert_eq!(whole, parts);
    }

    #[test]
    fn an_item_that_left_the_window_leaves_no_trace(
        earlier in prop::collection::vec(any_event(), 0..300),
    ) {
        let last = events("0 a open, 1 a rate 0.1, 1 a done, 2 b open, 5 b rate 0.7, 6 b done");
        let window = || ItemWindow::new(desk(&[("window = 1", "window = 2")]));
        let after = feed(&mut window(), &[earlier, last.clone()].concat());
        prop_assert_eq!(after.last().cloned(), feed(&mut window(), &last).pop());
    }
}
