//! Reads a table as people and spreadsheets really save it.
//!
//! The separator may be a comma, semicolon, tab or bar. Titles above the header, empty rows,
//! padding, letter case and the way numbers are written make no difference.
//!
//! ```no_run
//! # fn main() -> Result<(), stillme_recordings::ReadError> {
//! use stillme_recordings::table::Table;
//!
//! let mut table = Table::open("trials.csv", &["subject", "RT_dec", "RT_decision"])?;
//! let subject = table.column(&["subject"])?;
//! let seconds = table.column(&["RT_dec", "RT_decision"])?;
//! while let Some(row) = table.next_row()? {
//!     println!("{}: {:?}", row.text(subject), row.optional_number(seconds)?);
//! }
//! # Ok(())
//! # }
//! ```

mod header;
mod number;
mod row;

use std::cell::{Cell, OnceCell};
use std::io::{Cursor, Read};
use std::path::{Path, PathBuf};

use csv::StringRecord;

pub use row::Row;
pub(crate) use row::choose;

use crate::{Fault, ReadError, text};
use header::same_name;
use number::DecimalMark;

/// A table whose header has been found.
pub struct Table {
    path: PathBuf,
    separator: u8,
    /// Where the header begins in the text. The reader's positions count from here.
    start: usize,
    reader: csv::Reader<Cursor<String>>,
    names: Vec<String>,
    record: StringRecord,
    /// Looked for only when a number needs it.
    decimal_mark: OnceCell<Option<DecimalMark>>,
    /// How many times so far were written too coarsely to give milliseconds.
    coarse_times: Cell<u32>,
}

/// A column of one [`Table`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Column {
    index: usize,
    private: bool,
}

impl Column {
    /// Keeps anything that may be somebody's text out of this column's errors.
    pub fn private(self) -> Self {
        Self { private: true, ..self }
    }
}

impl Table {
    /// Opens a file of at most [`MAX_FILE_BYTES`](crate::MAX_FILE_BYTES). Its header is the line
    /// near the top that has the most of `names`; it need not have them all.
    pub fn open(path: impl AsRef<Path>, names: &[&str]) -> Result<Self, ReadError> {
        Self::from_text(path.as_ref(), text::read(path.as_ref())?, names)
    }

    pub(crate) fn from_text(path: &Path, text: String, names: &[&str]) -> Result<Self, ReadError> {
        let (start, separator) =
            header::find(&text, names).map_err(|fault| ReadError::new(path, fault))?;
        let mut cursor = Cursor::new(text);
        cursor.set_position(start as u64);
        let mut table = Self {
            path: path.to_owned(),
            separator,
            start,
            reader: csv_reader(cursor, separator),
            names: Vec::new(),
            record: StringRecord::new(),
            decimal_mark: OnceCell::new(),
            coarse_times: Cell::new(0),
        };
        table.advance()?;
        table.names = table.record.iter().map(|name| unpadded(name).to_owned()).collect();
        Ok(table)
    }

    /// The header's names, as written.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// Names match whatever their case, spaces and punctuation.
    pub fn has_column(&self, name: &str) -> bool {
        self.names.iter().any(|own| same_name(own, name))
    }

    /// The column with the first of these alternative names that the header has.
    pub fn column(&self, names: &[&str]) -> Result<Column, ReadError> {
        let error = |fault| ReadError::on_line(&self.path, self.line_at(0), fault);
        for name in names {
            let mut found = (0..self.names.len()).filter(|&at| same_name(&self.names[at], name));
            match (found.next(), found.next()) {
                (Some(index), None) => return Ok(Column { index, private: false }),
                (Some(_), Some(_)) => return Err(error(Fault::RepeatedColumn((*name).into()))),
                (None, _) => {}
            }
        }
        let wanted: Vec<String> = names.iter().map(|name| format!("{name:?}")).collect();
        Err(error(Fault::NoColumn(wanted.join(" or "))))
    }

    /// The next row that is not empty.
    pub fn next_row(&mut self) -> Result<Option<Row<'_>>, ReadError> {
        while self.advance()? {
            let mut cells = self.record.len();
            while cells > 0 && unpadded(&self.record[cells - 1]).is_empty() {
                cells -= 1;
            }
            if cells > self.names.len() {
                return Err(self.error(Fault::WideRow { cells, columns: self.names.len() }));
            }
            if cells > 0 {
                return Ok(Some(Row::new(self)));
            }
        }
        Ok(None)
    }

    /// Refuses times that come faster than `most_per_ms` on average, as seconds taken for
    /// milliseconds do. A clock that stands still is no sign of that.
    pub(crate) fn check_pace(
        &self,
        times: impl ExactSizeIterator<Item = i64> + Clone,
        most_per_ms: f64,
    ) -> Result<(), ReadError> {
        let events = times.len();
        let span_ms = times.clone().max().zip(times.min()).map_or(0, |(last, first)| last - first);
        if events >= 30 && span_ms > 0 && events as f64 > most_per_ms * span_ms as f64 {
            return Err(ReadError::new(&self.path, Fault::Seconds { events, span_ms }));
        }
        Ok(())
    }

    fn advance(&mut self) -> Result<bool, ReadError> {
        let read = self.reader.read_record(&mut self.record);
        read.map_err(|error| self.error(Fault::Syntax(error.to_string())))
    }

    fn text(&self) -> &str {
        self.reader.get_ref().get_ref()
    }

    /// An error on the present row.
    fn error(&self, fault: Fault) -> ReadError {
        let offset = self.record.position().map_or(0, |position| position.byte() as usize);
        ReadError::on_line(&self.path, self.line_at(offset), fault)
    }

    /// The csv crate's own count is off after empty lines and with CR or CRLF line ends.
    fn line_at(&self, offset: usize) -> usize {
        let text = self.text();
        let rest = text.get(self.start + offset..).unwrap_or_default();
        let before = &text[..text.len() - rest.trim_start_matches(['\r', '\n']).len()];
        1 + before.matches(['\r', '\n']).count() - before.matches("\r\n").count()
    }

    /// The mark of the table's first number that can be read in only one way.
    fn decimal_mark(&self) -> Option<DecimalMark> {
        *self.decimal_mark.get_or_init(|| {
            let mut reader = csv_reader(&self.text().as_bytes()[self.start..], self.separator);
            let mut rows = reader.records().skip(1).flatten();
            rows.find_map(|row| row.iter().find_map(|cell| number::evident_mark(unpadded(cell))))
        })
    }
}

fn csv_reader<R: Read>(text: R, separator: u8) -> csv::Reader<R> {
    csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(separator)
        // Tab-separated files do not escape quotes: in Aalto's, a lone `"` is a typed key.
        .quoting(separator != b'\t')
        .from_reader(text)
}

/// Also takes off the quotes that the csv reader leaves: after padding, and between tabs.
fn unpadded(cell: &str) -> &str {
    let cell = cell.trim();
    cell.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).map_or(cell, str::trim)
}
