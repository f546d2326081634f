//! `eval typing`: the Aalto typists.

use std::path::{Path, PathBuf};

/// In the order of the typists' numbers.
pub fn files(folder: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let mut files = super::files_in(folder, "_keystrokes.txt")?;
    files.sort_by_key(|file| file.as_os_str().len());
    Ok(files)
}
