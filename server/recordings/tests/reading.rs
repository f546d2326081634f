//! Files in, events or a clear error out.
#![cfg(test)]

use std::{fs, io::Write};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use stillme_events::{AppEvent, KeyClass, Keystroke, Point, PointerAction, PointerEvent};
use stillme_recordings::simulate::Person;
use stillme_recordings::{
    MAX_FILE_BYTES, Recording, people, read, read_sentences, write_json_lines,
};
use tempfile::NamedTempFile;

const SAPIMOUSE: &str = "client timestamp,button,state,x,y\n";
const AALTO: &str = "TEST_SECTION_ID\tSENTENCE\tPRESS_TIME\tRELEASE_TIME\tLETTER\tKEYCODE\n";

fn file(bytes: impl AsRef<[u8]>) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(bytes.as_ref()).unwrap();
    file
}

fn error(text: impl AsRef<[u8]>) -> String {
    read(file(text)).unwrap_err().to_string()
}

fn event(time_ms: i64, at: Option<(f32, f32)>, action: PointerAction) -> PointerEvent {
    PointerEvent { time_ms, position: at.map(|(x, y)| Point { x, y }), action }
}

#[test]
fn balabit_counts_the_clients_seconds_and_marks_unknown_positions() {
    let text = "record timestamp,client timestamp,button,state,x,y
        9.0,0.0939999999828,NoButton,Move,10,20
        9.1,1.25,NoButton,Drag,65535,65535
        9.2,1.125,Scroll,Down,0,0
        9.3,2,Right,Pressed,0,0
        9.4,3,Left,Released,-4,7.6";
    let expected = [
        event(94, Some((10.0, 20.0)), PointerAction::Move),
        event(1250, None, PointerAction::Drag),
        event(1125, None, PointerAction::ScrollDown),
        event(2000, Some((0.0, 0.0)), PointerAction::PressOther),
        event(3000, Some((-4.0, 8.0)), PointerAction::Release),
    ];
    assert_eq!(read(file(text)).unwrap().pointer, expected);
}

#[test]
fn aalto_keeps_classes_and_times_and_tells_sentences_apart() {
    let rows = b"7\t\"caf\xe9\t100\t180\tSHIFT\t16\n9\tb\t900\t890\t\"\t222\n7\ta\t1.5e+2\t\t \t32";
    let file = file([AALTO.as_bytes(), rows].concat());
    let keys = [
        Keystroke { press_ms: 100, hold_ms: Some(80), class: KeyClass::Modifier },
        Keystroke { press_ms: 900, hold_ms: None, class: KeyClass::Character },
        Keystroke { press_ms: 150, hold_ms: None, class: KeyClass::Space },
    ];
    assert_eq!(read(&file).unwrap().keys, keys);
    let sentences: Vec<_> = read_sentences(&file).unwrap().into_iter().map(|s| s.keys).collect();
    assert_eq!(sentences, [vec![keys[0], keys[2]], vec![keys[1]]]);
}

#[test]
fn errors_never_quote_typed_text() {
    for row in ["7\tsecret\tsecret\t1\ta\t65", "7\t1\t2\t3\ta\tsecret", "7\ta\tsecret\t1\t2\ta\t65"]
    {
        let message = error([AALTO, row].concat());
        assert!(message.contains("line 2") && !message.contains("secret"), "{message}");
    }
}

#[test]
fn errors_name_the_line_column_and_value() {
    let rows = |rows: &str| ["Title\n\n", SAPIMOUSE, rows].concat().replace('\n', "\r\n");
    let key = r#"{"type":"key","time_ms":1,"class":"space"}"#;
    let cases = [
        (rows("\n1,Left,Move,abc,2"), r#"line 5: column "x": "abc" is not a number"#),
        (rows("NaN,Left,Move,1,2"), r#"line 4: column "client timestamp": "NaN" is not"#),
        (rows("1,Left,Move,1"), r#"column "y": "" is not a number"#),
        (rows("1,Left,Move,1e9,2"), "is beyond 2^24 pixels"),
        (rows("1,Left,Hover,1,2"), r#""Hover" is not one of: Move, Drag"#),
        (rows("1,Left,Down,1,2"), r#""Left" is not one of: Scroll"#),
        (rows("1,5,Left,Move,1,2"), "6 cells under a header of 5"),
        (rows("\"1,234\",Left,Move,1,2"), "could be a fraction or thousands"),
        (rows(&"1.47195E+12,Left,Move,1,2\n".repeat(9)), "has lost digits"),
        (rows(&"0.1,,Move,1,2\n1.9,,Move,1,2\n".repeat(30)), "are the times seconds?"),
        ("client timestamp,button,state,x\n".into(), r#"line 1: the header has no column "y""#),
        ("client timestamp,button,state,x,y,X\n".into(), r#"more than one column "x""#),
        ("a,b\n1,2".into(), "is not a recording"),
        ("PK\u{3}\u{4}\0".into(), "is not text"),
        (" \n".into(), "is empty"),
        (format!("{key}\n\n{}", key.replace("space", "q")), r#"line 3: class "q" is not one of"#),
        (key.replace("class", "code"), "line 1: column 32: unknown field `code`"),
        (r#"{"type":"pointer","time_ms":1,"action":"move","x":1}"#.into(), "both x and y"),
        (r#"{"type":"app","time_ms":1,"action":"open"}"#.into(), "needs an item"),
    ];
    for (text, expected) in cases {
        let message = error(&text);
        assert!(message.contains(expected), "{text:?} gave {message:?}");
    }
}

#[test]
fn the_tables_other_numbers_settle_an_ambiguous_one() {
    let first = |later: &str| {
        let text =
            format!("client timestamp;button;state;x;y\n5;;Move;1.043;2,000\n{later};;Move;1;1");
        read(file(text)).unwrap().pointer[0].position
    };
    assert_eq!(first("6,5"), Some(Point { x: 1043.0, y: 2.0 }));
    assert_eq!(first("6.5"), Some(Point { x: 1.0, y: 2000.0 }));
}

#[test]
fn an_oversized_file_is_refused_unread() {
    let file = file(SAPIMOUSE);
    file.as_file().set_len(MAX_FILE_BYTES + 1).unwrap();
    assert!(read(&file).unwrap_err().to_string().contains("limit of 256 MiB"));
}

#[test]
fn people_are_listed_in_order_without_clutter() {
    let dir = tempfile::tempdir().unwrap();
    let add = |name: &str| {
        let path = dir.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, "").unwrap();
        path
    };
    let problem = || people(dir.path()).unwrap_err().to_string();
    add("README.md");
    assert!(problem().contains("holds no folder of a user"));

    let [b, a2, a1, ..] = ["b/1", "a/2", "a/1", "a/.DS_Store", "a/1~", "__MACOSX/a/1"].map(add);
    let listed = people(dir.path()).unwrap();
    let listed: Vec<_> = listed.iter().map(|it| (&*it.name, &*it.recordings)).collect();
    assert_eq!(listed, [("a", &[a1, a2][..]), ("b", &[b])]);

    add("c/deeper/1");
    assert!(problem().contains("deeper: is a folder where a recording should be"));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn how_a_table_was_saved_makes_no_difference(
        rows in prop::collection::vec((0..9_000_000i64, -99..4000i16, 0..3000i16), 1..20),
        separator in prop::sample::select(vec![",", ";", "\t", "|"]),
        line_end in prop::sample::select(vec!["\n", "\r\n", "\r", "\n \n"]),
        title in prop::sample::select(vec!["", "Export of x, y and more", "sep=;", "State"]),
        [commas, quoted, padded, shouting, utf16] in any::<[bool; 5]>(),
    ) {
        let cell = |text: &str| {
            let text = if commas && separator != "," { text.replace('.', ",") } else { text.into() };
            let text = if quoted { format!("\"{text}\"") } else { text };
            if padded { format!(" {text} ") } else { text }
        };
        let line = |clean: &str| clean.split(',').map(cell).collect::<Vec<_>>().join(separator);
        let mut lines = vec![title.into(), line("y,record timestamp,client_timestamp,button,state,x")];
        for (time, x, y) in &rows {
            lines.push(line(&format!("{y},0.5,{},NoButton,Move,{x}", *time as f64 / 1000.0)));
            lines.push(separator.repeat(5));
        }
        let text = if shouting { lines.join(line_end).to_uppercase() } else { lines.join(line_end) };
        let marked = format!("\u{feff}{text}");
        let wide: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();

        let expected: Vec<_> = rows.iter()
            .map(|&(time, x, y)| event(time, Some((x.into(), y.into())), PointerAction::Move))
            .collect();
        prop_assert_eq!(read(file(if utf16 { wide } else { text.into() }))?.pointer, expected);
    }

    #[test]
    fn json_lines_come_back_as_written(
        seed: u64,
        app in prop::collection::vec((0..9000i64, ".{0,9}", ".{1,9}", ".{0,9}", any::<Option<i16>>()), 0..9),
    ) {
        let app = app.into_iter().map(|(time_ms, item, action, target, value)| {
            AppEvent { time_ms, item, action, target, value: value.map(|it| f64::from(it) / 4.0) }
        });
        let mut recording = Recording {
            pointer: Person::new(seed).session(0, 200).pointer,
            keys: Person::new(seed).typing_session(0, 40).keys,
            app: app.collect(),
        };
        (recording.pointer[3].position, recording.keys[3].hold_ms) = (None, None);
        let mut text = Vec::new();
        write_json_lines(recording.events(), &mut text)?;
        prop_assert_eq!(read(file(text))?, recording);
    }

    #[test]
    fn any_rows_give_finite_events_or_an_error_with_a_line(
        header in prop::sample::select(vec![SAPIMOUSE, AALTO, "{"]),
        rows in "(([-0-9.,e\"é ]{0,6}|Move|inf)[,\t]){0,6}[0-9\r\n]{0,3}",
    ) {
        match read(file([header, &rows].concat())) {
            Ok(recording) => {
                let mut positions = recording.pointer.iter().filter_map(|event| event.position);
                prop_assert!(positions.all(|at| at.x.is_finite() && at.y.is_finite()));
            }
            Err(error) => prop_assert!(error.line.is_some(), "{error}"),
        }
    }
}
