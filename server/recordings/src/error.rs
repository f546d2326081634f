//! What can be wrong with a file, and where.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use crate::MAX_FILE_BYTES;

/// Why a file or folder could not be read. Its message names the place and the cause.
#[derive(Debug, thiserror::Error)]
pub struct ReadError {
    pub path: PathBuf,
    /// From 1, where the fault lies on one line.
    pub line: Option<usize>,
    pub fault: Fault,
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Fault {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("is larger than the limit of {} MiB; split it", MAX_FILE_BYTES >> 20)]
    TooLarge,
    #[error("is empty")]
    Empty,
    #[error("is not text; save it as CSV in UTF-8")]
    NotText,
    #[error(
        "is not a recording: it has no Balabit or SapiMouse header (client timestamp, button, \
         state, x, y), no Aalto header (PRESS_TIME, RELEASE_TIME, KEYCODE), and is not JSON Lines"
    )]
    UnknownLayout,
    #[error("has no header with any of the columns {0}")]
    NoHeader(String),
    #[error("the header has no column {0}")]
    NoColumn(String),
    #[error("the header has more than one column {0:?}")]
    RepeatedColumn(String),
    #[error("{cells} cells under a header of {columns}; is a separator inside a cell not quoted?")]
    WideRow { cells: usize, columns: usize },
    /// `value` is quoted and escaped, or says why it is not shown.
    #[error("column {column:?}: {value} {problem}")]
    Cell { column: String, value: String, problem: String },
    #[error(
        "{events} events within {span_ms} ms; are the times seconds? This layout has milliseconds"
    )]
    Seconds { events: usize, span_ms: i64 },
    #[error("{0}")]
    Syntax(String),
    #[error("{0}; the layout is DIR/<user>/<recording>")]
    Folder(&'static str),
}

impl ReadError {
    pub(crate) fn new(path: &Path, fault: impl Into<Fault>) -> Self {
        Self { path: path.to_owned(), line: None, fault: fault.into() }
    }

    pub(crate) fn on_line(path: &Path, line: usize, fault: Fault) -> Self {
        Self { line: Some(line), ..Self::new(path, fault) }
    }
}

impl fmt::Display for ReadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.path.display())?;
        if let Some(line) = self.line {
            write!(f, ", line {line}")?;
        }
        write!(f, ": {}", self.fault)
    }
}

/// A file's text made fit for a message: short, and with control characters escaped.
pub(crate) fn quote(value: &str) -> String {
    match value.char_indices().nth(40) {
        Some((end, _)) => format!("{:?}...", &value[..end]),
        None => format!("{value:?}"),
    }
}
