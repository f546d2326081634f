//! One tenant's keys in sled and files on disk, and how to read and plan writes on them.

use super::keyring::Keyring;
use super::seal::SecretKey;
use crate::{CorpusId, Hold, Result, StandingChange, StoreError, UserKey, UserRecord};
use serde::{Serialize, de::DeserializeOwned};
use std::ops::Bound;
use std::path::PathBuf;
use stillme_engine::{Millis, Reason, Standing};
use stillme_features::FeatureSet;

/// The first byte of a key. The tenant's hash follows it, and then what each comment says.
#[derive(Clone, Copy)]
pub(super) enum Table {
    /// user -> sealed `UserRecord`
    Users = 1,
    /// hash of the feature set, user -> nothing
    Members = 2,
    /// version -> sealed `PopulationRecord`
    Populations = 3,
    /// user, session -> sealed `Hold`
    Holds = 4,
    /// session -> user
    HoldOwners = 5,
    /// user, session -> the time from which a pass elsewhere answers it
    Doubts = 6,
}

pub(super) struct Tables {
    pub(super) db: sled::Db,
    pub(super) keyring: Keyring,
    pub(super) files: PathBuf,
    /// Keys the hashes of the tenant's names.
    names: SecretKey,
    /// Seals what belongs to no one user.
    pub(super) shared: SecretKey,
    tenant: [u8; 8],
}

impl Tables {
    pub(super) fn new(db: sled::Db, keyring: Keyring, files: PathBuf, tenant: &str) -> Self {
        let root = SecretKey(*blake3::keyed_hash(&keyring.root.0, tenant.as_bytes()).as_bytes());
        let id = root.derive("stillme tenant id").0;
        Self {
            db,
            keyring,
            files,
            names: root.derive("stillme names"),
            shared: root.derive("stillme shared records"),
            tenant: std::array::from_fn(|at| id[at]),
        }
    }

    pub(super) fn key(&self, table: Table, parts: &[&[u8]]) -> Vec<u8> {
        [&[table as u8][..], &self.tenant, &parts.concat()].concat()
    }

    pub(super) fn user_key(&self, name: &str) -> UserKey {
        UserKey(self.hash(Table::Users, name.as_bytes()))
    }

    pub(super) fn members_prefix(&self, features: FeatureSet) -> Result<Vec<u8>> {
        let encoded =
            postcard::to_stdvec(&features).map_err(|error| StoreError::Io(error.to_string()))?;
        Ok(self.key(Table::Members, &[&self.hash(Table::Members, &encoded)]))
    }

    /// The entries under `prefix` whose keys follow `after`.
    pub(super) fn scan(
        &self,
        prefix: Vec<u8>,
        after: Option<Vec<u8>>,
    ) -> impl Iterator<Item = Result<(sled::IVec, sled::IVec)>> + use<> {
        let start = after.map_or(Bound::Included(prefix.clone()), Bound::Excluded);
        self.db
            .range((start, Bound::Unbounded))
            .take_while(move |entry| {
                entry.as_ref().map_or(true, |(key, _)| key.starts_with(&prefix))
            })
            .map(|entry| Ok(entry?))
    }

    pub(super) fn user(&self, user: UserKey) -> Result<Option<UserRecord>> {
        self.read(user, &self.key(Table::Users, &[&user.0]), "profile")
    }

    /// Replaces `old` with `new`, in the index of members too.
    pub(super) fn plan_user(
        &self,
        batch: &mut sled::Batch,
        user: UserKey,
        old: Option<&UserRecord>,
        new: &UserRecord,
    ) -> Result<()> {
        let entry = |features| {
            Ok::<_, StoreError>([self.members_prefix(features)?, user.0.to_vec()].concat())
        };
        for source in old.iter().flat_map(|old| &old.sources) {
            batch.remove(entry(source.features)?);
        }
        for source in new.sources.iter().filter(|source| source.member) {
            batch.insert(entry(source.features)?, &[]);
        }
        self.plan_sealed(batch, user, self.key(Table::Users, &[&user.0]), new)
    }

    pub(super) fn hold(&self, session: &str) -> Result<Option<Hold>> {
        let session = self.hash(Table::Holds, session.as_bytes());
        let Some(owner) = self.db.get(self.key(Table::HoldOwners, &[&session]))? else {
            return Ok(None);
        };
        let user = UserKey(last_hash(&owner)?);
        self.read(user, &self.key(Table::Holds, &[&user.0, &session]), "challenge")
    }

    /// Opens an entry of [`Table::Holds`].
    pub(super) fn open_hold(&self, key: &[u8], sealed: &[u8]) -> Result<Hold> {
        self.keyring.key(hold_parts(key)?.0)?.open(key, sealed, "challenge")
    }

    pub(super) fn plan_standing(&self, change: &StandingChange) -> Result<sled::Batch> {
        let hold = &change.hold;
        let (user, session) =
            (self.user_key(&hold.user), self.hash(Table::Holds, hold.session.as_bytes()));
        let mut batch = sled::Batch::default();
        if change.passed {
            for entry in self.scan(self.key(Table::Doubts, &[&user.0]), None) {
                let (key, answerable) = entry?;
                if *answerable <= hold.changed.to_be_bytes()[..] {
                    batch.remove(key);
                }
            }
        }
        let doubt = self.key(Table::Doubts, &[&user.0, &session]);
        let place = self.key(Table::Holds, &[&user.0, &session]);
        let answerable: Option<Millis> = match hold.standing {
            Standing::Allowed => return self.plan_release(&mut batch, &place).map(|()| batch),
            Standing::Challenged { challenge, .. } => Some(challenge.expires),
            Standing::Terminated { reasons } => (reasons.contains(Reason::ChallengeFailed)
                || self.db.contains_key(&doubt)?)
            .then_some(0),
        };
        if let Some(time) = answerable {
            batch.insert(doubt, &time.to_be_bytes());
        }
        batch.insert(self.key(Table::HoldOwners, &[&session]), &user.0);
        self.keyring.provide([user])?;
        self.plan_sealed(&mut batch, user, place, hold).map(|()| batch)
    }

    /// Removes an entry of [`Table::Holds`], with what points to it.
    pub(super) fn plan_release(&self, batch: &mut sled::Batch, key: &[u8]) -> Result<()> {
        let (user, session) = hold_parts(key)?;
        batch.remove(key);
        batch.remove(self.key(Table::HoldOwners, &[&session]));
        batch.remove(self.key(Table::Doubts, &[&user.0, &session]));
        Ok(())
    }

    /// Reads no sealed record, so that a damaged user can be erased too.
    pub(super) fn plan_erasure(&self, user: UserKey) -> Result<sled::Batch> {
        let mut batch = sled::Batch::default();
        batch.remove(self.key(Table::Users, &[&user.0]));
        for entry in self.scan(self.key(Table::Holds, &[&user.0]), None) {
            self.plan_release(&mut batch, &entry?.0)?;
        }
        // Hops from each feature set's first entry to the next set's.
        let mut after = None;
        while let Some(entry) = self.scan(self.key(Table::Members, &[]), after).next() {
            let key = entry?.0;
            let set = &key[..key.len().saturating_sub(user.0.len())];
            batch.remove([set, &user.0].concat());
            after = Some([set, &[u8::MAX; 16]].concat());
        }
        Ok(batch)
    }

    /// Holds the user's large records. sled rewrites a value's neighbours along with it, and reads
    /// its whole log at the start, so they are files.
    pub(super) fn folder(&self, user: UserKey) -> PathBuf {
        self.files.join(hex::encode(user.0))
    }

    pub(super) fn corpus_path(&self, user: UserKey, id: CorpusId) -> PathBuf {
        self.folder(user).join(format!("{:016x}", id.0))
    }

    fn hash(&self, domain: Table, name: &[u8]) -> [u8; 16] {
        let hash = blake3::Hasher::new_keyed(&self.names.0)
            .update(&[domain as u8])
            .update(name)
            .finalize();
        std::array::from_fn(|at| hash.as_bytes()[at])
    }

    fn read<T: DeserializeOwned>(
        &self,
        user: UserKey,
        key: &[u8],
        what: &'static str,
    ) -> Result<Option<T>> {
        self.db.get(key)?.map(|sealed| self.keyring.key(user)?.open(key, &sealed, what)).transpose()
    }

    fn plan_sealed(
        &self,
        batch: &mut sled::Batch,
        user: UserKey,
        key: Vec<u8>,
        record: &impl Serialize,
    ) -> Result<()> {
        let sealed = self.keyring.key(user)?.seal(&key, record)?;
        batch.insert(key, sealed);
        Ok(())
    }
}

pub(super) fn last_hash(bytes: &[u8]) -> Result<[u8; 16]> {
    bytes.last_chunk().copied().ok_or(StoreError::Damaged("key"))
}

fn hold_parts(key: &[u8]) -> Result<(UserKey, [u8; 16])> {
    let (rest, session) = key.split_last_chunk().ok_or(StoreError::Damaged("key"))?;
    Ok((UserKey(last_hash(rest)?), *session))
}
