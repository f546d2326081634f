//! A data key for each user, in a file whose slots are overwritten in place.
//!
//! sled leaves removed values readable in its files, so a user is erased by destroying their key.
//! Slot 0 holds the format version and the root key, sealed under the master key. Each other slot
//! is zeros, or a user's hash and their data key sealed under the root key.

use super::seal::{OVERHEAD, SecretKey};
use crate::{Result, StoreError, UserKey};
use parking_lot::{Mutex, RwLock};
use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

const FORMAT_VERSION: u32 = 1;
const MAGIC: &[u8; 12] = b"stillme-keys";
/// Divides a disk sector, so that no slot is ever written in part.
const SLOT: usize = 128;
const LABEL: usize = 16;
const SEALED_KEY: usize = 32 + OVERHEAD;

pub(super) struct Keyring {
    pub(super) root: SecretKey,
    keys: RwLock<HashMap<UserKey, (u64, [u8; SEALED_KEY])>>,
    slots: Mutex<Slots>,
}

struct Slots {
    file: File,
    free: Vec<u64>,
    count: u64,
}

impl Keyring {
    /// With `fresh`, the files that are missing are made.
    pub(super) fn open(path: &Path, master_path: &Path, fresh: bool) -> Result<Self> {
        if fresh && !path.exists() {
            if !master_path.exists() {
                write_new(master_path, hex::encode(SecretKey::random().0).as_bytes())?;
            }
            let label = [&MAGIC[..], &FORMAT_VERSION.to_be_bytes()].concat();
            write_new(path, &slot(&label, &read_master(master_path)?, SecretKey::random())?)?;
        }
        let bytes = fs::read(path)
            .map_err(|error| StoreError::Io(format!("{}: {error}", path.display())))?;
        let (slots, _) = bytes.as_chunks::<SLOT>();
        let header = slots.first().filter(|header| header.starts_with(MAGIC));
        let (label, sealed_root) = parts(header.ok_or(StoreError::Damaged("key file"))?);
        let found = u128::from_be_bytes(label) as u32;
        if found > FORMAT_VERSION {
            return Err(StoreError::NewerFormat { found, known: FORMAT_VERSION });
        }
        let root = read_master(master_path)?.open(&label, &sealed_root, "root key");
        let root = SecretKey(root.map_err(|_| StoreError::WrongMasterKey(master_path.into()))?);

        let (mut keys, mut free) = (HashMap::new(), Vec::new());
        for (index, (label, sealed)) in (0..).zip(slots.iter().map(parts)).skip(1) {
            if label == [0; LABEL] {
                free.push(index);
            } else {
                keys.insert(UserKey(label), (index, sealed));
            }
        }
        let file = File::options().write(true).open(path)?;
        Ok(Self {
            root,
            keys: keys.into(),
            slots: Slots { file, free, count: slots.len() as u64 }.into(),
        })
    }

    pub(super) fn key(&self, user: UserKey) -> Result<SecretKey> {
        let (_, sealed) = *self.keys.read().get(&user).ok_or(StoreError::Damaged("user's key"))?;
        self.root.open(&user.0, &sealed, "user's key").map(SecretKey)
    }

    /// Gives each user a key if they have none. It is on disk before anything can be sealed by it.
    pub(super) fn provide(&self, users: impl IntoIterator<Item = UserKey>) -> Result<()> {
        let mut users: Vec<UserKey> = users.into_iter().collect();
        users.retain(|user| !self.keys.read().contains_key(user));
        if users.is_empty() {
            return Ok(());
        }
        let mut slots = self.slots.lock();
        for user in users {
            if self.keys.read().contains_key(&user) {
                continue;
            }
            let bytes = slot(&user.0, &self.root, SecretKey::random())?;
            let index = slots.free.last().copied().unwrap_or(slots.count);
            slots.file.write_all_at(&bytes, index * SLOT as u64)?;
            slots.free.pop();
            slots.count = slots.count.max(index + 1);
            self.keys.write().insert(user, (index, parts(&bytes).1));
        }
        Ok(slots.file.sync_data()?)
    }

    /// Returns whether the user had a key.
    pub(super) fn destroy(&self, user: UserKey) -> Result<bool> {
        let mut slots = self.slots.lock();
        let Some((index, _)) = self.keys.read().get(&user).copied() else { return Ok(false) };
        slots.file.write_all_at(&[0; SLOT], index * SLOT as u64)?;
        slots.file.sync_data()?;
        slots.free.push(index);
        self.keys.write().remove(&user);
        Ok(true)
    }
}

fn slot(label: &[u8], under: &SecretKey, key: SecretKey) -> Result<[u8; SLOT]> {
    let mut bytes = [0; SLOT];
    bytes[..LABEL].copy_from_slice(label);
    bytes[LABEL..][..SEALED_KEY].copy_from_slice(&under.seal(label, &key.0)?);
    Ok(bytes)
}

fn parts(slot: &[u8; SLOT]) -> ([u8; LABEL], [u8; SEALED_KEY]) {
    (std::array::from_fn(|at| slot[at]), std::array::from_fn(|at| slot[LABEL + at]))
}

fn read_master(path: &Path) -> Result<SecretKey> {
    let text = fs::read_to_string(path).map_err(|error| match error.kind() {
        ErrorKind::NotFound | ErrorKind::InvalidData => StoreError::WrongMasterKey(path.into()),
        _ => StoreError::Io(format!("{}: {error}", path.display())),
    })?;
    hex::FromHex::from_hex(text.trim())
        .map(SecretKey)
        .map_err(|_| StoreError::WrongMasterKey(path.into()))
}

/// Writes a whole file that only its owner can read, or none.
pub fn write_new(path: &Path, bytes: &[u8]) -> std::io::Result<()> {
    let path = std::path::absolute(path)?;
    let folder = path.parent().unwrap_or(&path);
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    file.persist_noclobber(&path)?;
    File::open(folder)?.sync_all()
}
