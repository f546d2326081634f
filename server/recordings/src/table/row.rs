//! Reads the cells of one row.

use super::number::{self, DecimalMark, Readings};
use super::{Column, Table, unpadded};
use crate::error::quote;
use crate::{Fault, ReadError, whole_ms};

const MISSING: [&str; 7] = ["", "nan", "na", "n/a", "#n/a", "null", "none"];
/// A round time may well be written `1.472007e+12`. Many of them have lost digits.
const MAX_COARSE_TIMES: u32 = 4;

/// The present row of a [`Table`].
pub struct Row<'a> {
    table: &'a Table,
}

impl<'a> Row<'a> {
    pub(super) fn new(table: &'a Table) -> Self {
        Self { table }
    }

    /// The cell without its padding; empty if the row ends before it.
    pub fn text(&self, column: Column) -> &'a str {
        self.table.record.get(column.index).map_or("", unpadded)
    }

    /// Whether the cell is empty, or says `NaN`, `NA`, `null` or the like.
    pub fn is_missing(&self, column: Column) -> bool {
        let cell = self.text(column);
        MISSING.iter().any(|word| cell.eq_ignore_ascii_case(word))
    }

    /// A finite number. The table's other numbers settle what `1,234` and `1.234` mean.
    pub fn number(&self, column: Column) -> Result<f64, ReadError> {
        let cell = self.text(column);
        let value = number::plain(cell).map_or_else(|| self.local_number(cell), Ok);
        value.map_err(|problem| self.error(column, problem))
    }

    /// A finite number, or `None` where it [is missing](Self::is_missing).
    pub fn optional_number(&self, column: Column) -> Result<Option<f64>, ReadError> {
        (!self.is_missing(column)).then(|| self.number(column)).transpose()
    }

    /// The value of the choice that the cell names, whatever its case.
    pub fn choice<T: Copy>(&self, column: Column, choices: &[(&str, T)]) -> Result<T, ReadError> {
        choose(self.text(column), choices).map_err(|problem| self.error(column, problem))
    }

    /// An error that names the file, line, column and value. `problem` reads like "is negative".
    pub fn error(&self, column: Column, problem: impl Into<String>) -> ReadError {
        let cell = self.text(column);
        // Only long numbers are shown: a short one may be a key code or a typed digit.
        let is_harmless = cell.is_empty() || (cell.len() > 6 && number::finite(cell).is_some());
        let value = if column.private && !is_harmless {
            "the value (not shown, as it may be typed text)".to_owned()
        } else {
            quote(cell)
        };
        let column = self.table.names.get(column.index).cloned().unwrap_or_default();
        self.table.error(Fault::Cell { column, value, problem: problem.into() })
    }

    /// A time in units of `unit_ms`, as whole milliseconds.
    pub(crate) fn time_ms(&self, column: Column, unit_ms: f64) -> Result<i64, ReadError> {
        let time_ms = whole_ms(self.number(column)? * unit_ms);
        let step = number::exponent_step(self.text(column));
        if step.is_some_and(|step| step * unit_ms > 1000.0) && time_ms.is_ok_and(|ms| ms != 0) {
            self.table.coarse_times.update(|count| count + 1);
            if self.table.coarse_times.get() > MAX_COARSE_TIMES {
                return Err(self.error(column, "has lost digits; save the column as plain numbers"));
            }
        }
        time_ms.map_err(|problem| self.error(column, problem))
    }

    fn local_number(&self, cell: &str) -> Result<f64, &'static str> {
        if let Some(value) = number::finite(cell) {
            // Without evidence, a point is suspect only among semicolons, which go with commas.
            let mark = self.table.decimal_mark();
            if mark.map_or(self.table.separator != b';', |mark| mark == DecimalMark::Point) {
                return Ok(value);
            }
        }
        match Readings::of(cell) {
            Readings { point: Some(point), comma: Some(comma) } if point != comma => {
                match self.table.decimal_mark() {
                    Some(DecimalMark::Point) => Ok(point),
                    Some(DecimalMark::Comma) => Ok(comma),
                    None => Err("could be a fraction or thousands; \
                         save numbers without groups of thousands, and separate cells with commas"),
                }
            }
            Readings { point, comma } => point.or(comma).ok_or("is not a number"),
        }
    }
}

/// The value that `name` stands for, whatever its case, or what is wrong with it.
pub(crate) fn choose<T: Copy>(name: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let found = choices.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
    found.map(|&(_, value)| value).ok_or_else(|| {
        let names: Vec<&str> = choices.iter().map(|&(known, _)| known).collect();
        format!("is not one of: {}", names.join(", "))
    })
}
