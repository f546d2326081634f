//! The store that needs no set-up: sled and a few files, in one directory.

mod keyring;
mod seal;
mod tables;
mod writer;

pub use keyring::write_new;

use crate::{CorpusId, Hold, PopulationRecord, Result, StandingChange, Store, StoreError};
use crate::{UserKey, UserRecord, UserUpdate};
use async_trait::async_trait;
use keyring::Keyring;
use std::fs::{self, DirBuilder, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::Arc;
use stillme_engine::{Millis, ReplayMemory};
use stillme_features::FeatureSet;
use stillme_models::Corpus;
use tables::{Table, Tables, last_hash};
use tokio::sync::broadcast;
use writer::Writer;

const SLED_CACHE_BYTES: u64 = 32 << 20;
/// How far a reader of the changes may fall behind.
const FEED_BACKLOG: usize = 4096;
const REPLAY_MEMORY: &str = "replay-memory";

pub struct EmbeddedStore {
    writer: Writer,
    tables: Arc<Tables>,
    changes: broadcast::Sender<StandingChange>,
}

impl EmbeddedStore {
    /// Opens the store in `dir`, or makes it. A new store's master key is written to `master_key`
    /// unless that file exists.
    pub fn open(dir: &Path, master_key: &Path, tenant: &str) -> Result<Self> {
        let files = dir.join("samples");
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&files);
        made.map_err(|error| StoreError::Io(format!("{}: {error}", dir.display())))?;
        let config = sled::Config::new().path(dir.join("sled")).cache_capacity(SLED_CACHE_BYTES);
        // The writer flushes every commit, so no background thread needs to.
        let db = config.flush_every_ms(None).open().map_err(|error| match error {
            // sled gives this failure no kind of its own.
            sled::Error::Io(io) if io.to_string().contains("could not acquire lock") => {
                StoreError::Locked(dir.into())
            }
            other => other.into(),
        })?;
        let keyring = Keyring::open(&dir.join("keys"), master_key, db.is_empty())?;
        Ok(Self {
            writer: Writer::start(db.clone())?,
            tables: Arc::new(Tables::new(db, keyring, files, tenant)),
            changes: broadcast::Sender::new(FEED_BACKLOG),
        })
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Tables) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let tables = self.tables.clone();
        let done = tokio::task::spawn_blocking(move || work(&tables)).await;
        done.map_err(|error| StoreError::Io(error.to_string()))?
    }

    async fn commit(
        &self,
        plan: impl FnOnce(&Tables) -> Result<sled::Batch> + Send + 'static,
    ) -> Result<()> {
        let tables = self.tables.clone();
        self.writer.commit(move || plan(&tables)).await
    }

    async fn user_keys_under(
        &self,
        prefix: Vec<u8>,
        after: Option<UserKey>,
        limit: usize,
    ) -> Result<Vec<UserKey>> {
        let after = after.map(|user| [&prefix[..], &user.0].concat());
        self.blocking(move |tables| {
            tables
                .scan(prefix, after)
                .take(limit)
                .map(|entry| last_hash(&entry?.0).map(UserKey))
                .collect()
        })
        .await
    }
}

#[async_trait]
impl Store for EmbeddedStore {
    fn user_key(&self, name: &str) -> UserKey {
        self.tables.user_key(name)
    }

    async fn user(&self, key: UserKey) -> Result<Option<UserRecord>> {
        self.blocking(move |tables| tables.user(key)).await
    }

    async fn user_keys(&self, after: Option<UserKey>, limit: usize) -> Result<Vec<UserKey>> {
        self.user_keys_under(self.tables.key(Table::Users, &[]), after, limit).await
    }

    async fn members(&self, features: FeatureSet, limit: usize) -> Result<Vec<UserKey>> {
        self.user_keys_under(self.tables.members_prefix(features)?, None, limit).await
    }

    async fn corpus(&self, key: UserKey, id: CorpusId) -> Result<Corpus> {
        self.blocking(move |tables| {
            let sealed = read_if_there(&tables.corpus_path(key, id))?.unwrap_or_default();
            tables.keyring.key(key)?.open(&id.0.to_be_bytes(), &sealed, "set of samples")
        })
        .await
    }

    async fn commit_users(&self, updates: Vec<UserUpdate>) -> Result<()> {
        let updates: Arc<[(UserKey, UserUpdate)]> = updates
            .into_iter()
            .map(|update| (self.user_key(&update.record.name), update))
            .collect();
        let (to_write, to_commit) = (updates.clone(), updates.clone());
        self.blocking(move |tables| write_corpora(tables, &to_write)).await?;
        self.commit(move |tables| {
            let mut batch = sled::Batch::default();
            for (key, update) in to_commit.iter() {
                let old = tables.user(*key)?;
                if old.as_ref().map_or(0, |old| old.version) + 1 != update.record.version {
                    return Err(StoreError::Conflict);
                }
                tables.plan_user(&mut batch, *key, old.as_ref(), &update.record)?;
            }
            Ok(batch)
        })
        .await?;
        self.blocking(move |tables| {
            updates.iter().try_for_each(|(key, new)| drop_unnamed(tables, *key, &new.record))
        })
        .await
    }

    async fn replay_memory(&self, key: UserKey) -> Result<ReplayMemory> {
        self.blocking(move |tables| {
            let sealed = read_if_there(&tables.folder(key).join(REPLAY_MEMORY))?;
            // It is written without a sync, so a torn file is to be expected after a power cut.
            let open = |sealed: Vec<u8>| {
                tables.keyring.key(key).ok()?.open(&[], &sealed, REPLAY_MEMORY).ok()
            };
            Ok(sealed.and_then(open).unwrap_or_default())
        })
        .await
    }

    async fn put_replay_memories(&self, memories: Vec<(UserKey, ReplayMemory)>) -> Result<()> {
        self.blocking(move |tables| {
            tables.keyring.provide(memories.iter().map(|(key, _)| *key))?;
            for (key, memory) in memories {
                let folder = tables.folder(key);
                fs::create_dir_all(&folder)?;
                let mut file = tempfile::NamedTempFile::new_in(&folder)?;
                file.write_all(&tables.keyring.key(key)?.seal(&[], &memory)?)?;
                file.persist(folder.join(REPLAY_MEMORY)).map_err(|failure| failure.error)?;
            }
            Ok(())
        })
        .await
    }

    async fn erase(&self, key: UserKey) -> Result<bool> {
        self.commit(move |tables| tables.plan_erasure(key)).await?;
        self.blocking(move |tables| {
            let existed = tables.keyring.destroy(key)?;
            match fs::remove_dir_all(tables.folder(key)) {
                Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
                _ => Ok(existed),
            }
        })
        .await
    }

    async fn populations(&self) -> Result<Vec<PopulationRecord>> {
        self.blocking(|tables| {
            let entries = tables.scan(tables.key(Table::Populations, &[]), None);
            entries
                .map(|entry| {
                    entry.and_then(|(key, sealed)| {
                        tables.shared.open(&key, &sealed, "population model")
                    })
                })
                .collect()
        })
        .await
    }

    async fn put_population(&self, record: PopulationRecord) -> Result<()> {
        self.commit(move |tables| {
            let key = tables.key(Table::Populations, &[&record.version.to_be_bytes()]);
            let mut batch = sled::Batch::default();
            batch.insert(&*key, tables.shared.seal(&key, &record)?);
            Ok(batch)
        })
        .await
    }

    async fn remove_population(&self, version: u64) -> Result<()> {
        let mut batch = sled::Batch::default();
        batch.remove(self.tables.key(Table::Populations, &[&version.to_be_bytes()]));
        self.commit(|_| Ok(batch)).await
    }

    async fn hold(&self, session: &str) -> Result<Option<Hold>> {
        let session = session.to_owned();
        self.blocking(move |tables| tables.hold(&session)).await
    }

    async fn holds(
        &self,
        cursor: Option<Vec<u8>>,
        limit: usize,
    ) -> Result<(Vec<Hold>, Option<Vec<u8>>)> {
        self.blocking(move |tables| {
            let page: Vec<_> = tables
                .scan(tables.key(Table::Holds, &[]), cursor)
                .take(limit)
                .collect::<Result<_>>()?;
            let holds = page
                .iter()
                .map(|(key, sealed)| tables.open_hold(key, sealed))
                .collect::<Result<_>>()?;
            Ok((holds, page.last().filter(|_| page.len() == limit).map(|(key, _)| key.to_vec())))
        })
        .await
    }

    async fn in_doubt(&self, key: UserKey) -> Result<bool> {
        self.blocking(move |tables| {
            Ok(tables
                .scan(tables.key(Table::Doubts, &[&key.0]), None)
                .next()
                .transpose()?
                .is_some())
        })
        .await
    }

    async fn commit_standing(&self, change: StandingChange) -> Result<()> {
        let planned = change.clone();
        self.commit(move |tables| tables.plan_standing(&planned)).await?;
        self.changes.send(change).ok();
        Ok(())
    }

    async fn prune_holds(&self, before: Millis) -> Result<()> {
        let is_old = move |tables: &Tables, key: &[u8], sealed: &[u8]| {
            tables.open_hold(key, sealed).is_ok_and(|hold| hold.changed < before)
        };
        // The scan is long, so it stays off the writer, which checks each find again.
        let old: Vec<_> = self
            .blocking(move |tables| {
                let holds = tables.scan(tables.key(Table::Holds, &[]), None);
                holds
                    .filter(|entry| {
                        entry.as_ref().map_or(true, |(key, sealed)| is_old(tables, key, sealed))
                    })
                    .collect()
            })
            .await?;
        self.commit(move |tables| {
            let mut batch = sled::Batch::default();
            for (key, sealed) in old {
                if tables.db.get(&key)? == Some(sealed) {
                    tables.plan_release(&mut batch, &key)?;
                }
            }
            Ok(batch)
        })
        .await
    }

    fn changes(&self) -> broadcast::Receiver<StandingChange> {
        self.changes.subscribe()
    }
}

impl From<sled::Error> for StoreError {
    fn from(error: sled::Error) -> Self {
        Self::Io(error.to_string())
    }
}

/// Files go first, so that no record ever names one that is not there.
fn write_corpora(tables: &Tables, updates: &[(UserKey, UserUpdate)]) -> Result<()> {
    tables.keyring.provide(updates.iter().map(|(key, _)| *key))?;
    let mut written = Vec::new();
    for (key, update) in updates.iter().filter(|(_, update)| !update.new_corpora.is_empty()) {
        fs::create_dir_all(tables.folder(*key))?;
        for (id, corpus) in &update.new_corpora {
            let path = tables.corpus_path(*key, *id);
            fs::write(&path, tables.keyring.key(*key)?.seal(&id.0.to_be_bytes(), corpus)?)?;
            written.push(path);
        }
        written.push(tables.folder(*key));
    }
    written.extend(written.first().map(|_| tables.files.clone()));
    // Syncing after all are written lets them share the file system's journal commits.
    written.iter().try_for_each(|path| Ok(File::open(path)?.sync_all()?))
}

/// Also clears what a commit that never finished left behind.
fn drop_unnamed(tables: &Tables, key: UserKey, record: &UserRecord) -> Result<()> {
    for entry in fs::read_dir(tables.folder(key)).into_iter().flatten() {
        let entry = entry?;
        let id = entry.file_name().to_str().and_then(|name| u64::from_str_radix(name, 16).ok());
        if id.is_some_and(|id| record.corpora().all(|named| named.0 != id)) {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}

fn read_if_there(path: &Path) -> Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        read => Ok(Some(read?)),
    }
}
