//! Lists a folder of people's recordings.

use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::{Fault, ReadError};

/// One user's folder.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PersonFiles {
    pub name: String,
    /// Sorted, and never empty.
    pub recordings: Vec<PathBuf>,
}

/// Lists `dir/<user>/<recording>`, sorted by name.
///
/// Hidden files, backups and what file managers leave behind are skipped, and so are files beside
/// the users' folders, such as a README.
pub fn people(dir: impl AsRef<Path>) -> Result<Vec<PersonFiles>, ReadError> {
    let dir = dir.as_ref();
    let folders = entries(dir)?.into_iter().filter(|path| path.is_dir());
    let people = folders.map(|folder| person(&folder)).collect::<Result<Vec<_>, _>>()?;
    if people.is_empty() {
        return Err(ReadError::new(dir, Fault::Folder("holds no folder of a user")));
    }
    Ok(people)
}

fn person(folder: &Path) -> Result<PersonFiles, ReadError> {
    let misfit = |path, problem| Err(ReadError::new(path, Fault::Folder(problem)));
    let Some(name) = folder.file_name().and_then(|name| name.to_str()) else {
        return misfit(folder, "has a name that is not UTF-8");
    };
    let recordings = entries(folder)?;
    if recordings.is_empty() {
        return misfit(folder, "holds no recording");
    }
    if let Some(nested) = recordings.iter().find(|path| path.is_dir()) {
        return misfit(nested, "is a folder where a recording should be");
    }
    Ok(PersonFiles { name: name.to_owned(), recordings })
}

fn entries(dir: &Path) -> Result<Vec<PathBuf>, ReadError> {
    let listed: io::Result<Vec<PathBuf>> =
        fs::read_dir(dir).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths = listed.map_err(|error| ReadError::new(dir, error))?;
    paths.retain(|path| !is_clutter(path));
    paths.sort();
    Ok(paths)
}

fn is_clutter(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    name.starts_with(['.', '~'])
        || name.ends_with('~')
        || ["__macosx", "thumbs.db", "desktop.ini"].contains(&name.as_str())
}
