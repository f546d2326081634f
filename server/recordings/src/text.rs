//! Turns a file into text.

use std::{fs::File, io::Read, path::Path};

use crate::{Fault, ReadError};

/// The largest file that is read: about six million pointer events in a table.
pub const MAX_FILE_BYTES: u64 = 256 << 20;

/// UTF-8, or UTF-16 with a byte-order mark. Other bytes are replaced: some Aalto files have them
/// in columns that are never read.
pub(crate) fn read(path: &Path) -> Result<String, ReadError> {
    decode(path).map_err(|fault| ReadError::new(path, fault))
}

fn decode(path: &Path) -> Result<String, Fault> {
    let file = File::open(path)?;
    let size = file.metadata()?.len();
    if size > MAX_FILE_BYTES {
        return Err(Fault::TooLarge);
    }
    let mut bytes = Vec::with_capacity(size as usize);
    // A pipe does not know its size.
    if file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_BYTES {
        return Err(Fault::TooLarge);
    }
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    if text.trim_start().is_empty() {
        return Err(Fault::Empty);
    }
    Ok(text.into_owned())
}
