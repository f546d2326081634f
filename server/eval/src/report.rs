//! A command's result, for people and for scripts.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use std::fmt;

#[derive(Debug, Default)]
pub struct Report {
    /// What `--json` prints.
    pub json: serde_json::Value,
    pub tables: Vec<Table>,
}

#[derive(Debug)]
pub struct Table {
    title: String,
    cells: comfy_table::Table,
}

impl Table {
    pub fn new(title: impl Into<String>, header: impl IntoIterator<Item = impl ToString>) -> Self {
        let mut cells = comfy_table::Table::new();
        cells.load_preset(comfy_table::presets::ASCII_MARKDOWN).set_header(as_text(header));
        Self { title: title.into(), cells }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = impl ToString>) {
        self.cells.add_row(as_text(cells));
    }
}

/// Cells hold names that others chose, which must not steer the terminal.
fn as_text(cells: impl IntoIterator<Item = impl ToString>) -> Vec<String> {
    cells.into_iter().map(|cell| cell.to_string().replace(char::is_control, "\u{fffd}")).collect()
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n\n{}", self.title, self.cells)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tables: Vec<String> = self.tables.iter().map(Table::to_string).collect();
        f.write_str(&tables.join("\n\n"))
    }
}

/// Drawn on stderr, if that is a terminal.
pub fn progress_bar(steps: usize, doing: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("{prefix} {wide_bar} {percent:>3}% {msg}")
        .unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(steps as u64)
        .with_style(style)
        .with_prefix(doing)
        .with_finish(ProgressFinish::AndClear)
}
