//! A run's figures, for scripts and for people.

use comfy_table::{CellAlignment, Table, presets::ASCII_MARKDOWN};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::Value;

/// Each figure has a JSON key and a label. One that could not be measured is `null`.
#[derive(Default)]
pub struct Report(Vec<(String, String, Value)>);

impl Report {
    pub fn add(
        &mut self,
        key: impl Into<String>,
        label: impl Into<String>,
        value: impl Into<Value>,
    ) {
        self.0.push((key.into(), label.into(), value.into()));
    }

    pub fn json(&self) -> Value {
        self.0.iter().map(|(key, _, value)| (key.as_str(), value.clone())).collect()
    }

    pub fn table(&self) -> String {
        let mut table = Table::new();
        table.load_preset(ASCII_MARKDOWN).set_header(["Measure", "Value"]);
        for (_, label, value) in self.0.iter().filter(|(.., value)| !value.is_null()) {
            table.add_row([label, &readable(value)]);
        }
        table.column_iter_mut().skip(1).for_each(|it| it.set_cell_alignment(CellAlignment::Right));
        table.to_string()
    }
}

fn readable(value: &Value) -> String {
    match (value, value.as_f64()) {
        (Value::Bool(is_so), _) => if *is_so { "yes" } else { "no" }.into(),
        (_, Some(number)) if number >= 100.0 => {
            indicatif::HumanCount(number.round() as u64).to_string()
        }
        (_, Some(number)) if value.is_f64() => format!("{number:.2}"),
        // As JSON, which escapes any control characters in a server's words.
        _ => value.to_string(),
    }
}

/// Drawn on stderr, if that is a terminal.
pub fn progress_bar(steps: usize, doing: &'static str) -> ProgressBar {
    let bar = ProgressBar::new(steps as u64).with_finish(ProgressFinish::AndClear);
    if let Ok(style) = ProgressStyle::with_template("{msg} {wide_bar} {pos}/{len}") {
        bar.set_style(style);
    }
    bar.with_message(doing)
}
