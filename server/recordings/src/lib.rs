//! Reads recorded sessions and simulates people.
//!
//! [`read`] tells the layouts apart by their content, never by the file's name. Times come out in
//! whole milliseconds and positions in whole pixels, so the wire carries a recording exactly.

mod aalto;
mod error;
mod folders;
mod json_lines;
mod mouse;
pub mod simulate;
pub mod table;
mod text;

use std::path::Path;

pub use error::{Fault, ReadError};
pub use folders::{PersonFiles, people};
pub use json_lines::write_json_lines;
pub use stillme_events::Recording;
pub use text::MAX_FILE_BYTES;

use table::Table;

/// Reads one session in the Balabit, SapiMouse, Aalto or JSON Lines layout. Each row is one event.
pub fn read(path: impl AsRef<Path>) -> Result<Recording, ReadError> {
    let path = path.as_ref();
    let text = text::read(path)?;
    if text.trim_start().starts_with('{') {
        return json_lines::read(path, &text);
    }
    let names = [mouse::COLUMNS.as_slice(), &aalto::COLUMNS].concat();
    let table = Table::from_text(path, text, &names).map_err(|error| match error.fault {
        Fault::NoHeader(_) => ReadError::new(path, Fault::UnknownLayout),
        _ => error,
    })?;
    if aalto::COLUMNS.iter().any(|name| table.has_column(name)) {
        aalto::read(table)
    } else {
        mouse::read(table)
    }
}

/// Reads an Aalto file as one recording for each sentence, in the order of their first rows.
pub fn read_sentences(path: impl AsRef<Path>) -> Result<Vec<Recording>, ReadError> {
    aalto::read_sentences(Table::open(path, &aalto::COLUMNS)?)
}

/// The largest time that the wire carries.
const MAX_TIME_MS: f64 = (1u64 << 53) as f64;
/// The largest coordinate that the wire carries.
const MAX_PIXELS: f64 = (1 << 24) as f64;

fn whole_ms(time: f64) -> Result<i64, &'static str> {
    (time.abs() <= MAX_TIME_MS).then(|| time.round() as i64).ok_or("is a time beyond 2^53 ms")
}

fn whole_pixels(pixels: f64) -> Result<f32, &'static str> {
    (pixels.abs() <= MAX_PIXELS).then(|| pixels.round() as f32).ok_or("is beyond 2^24 pixels")
}
