//! Durable profiles, samples, population models, challenges and terminations.
//!
//! [`Store`] is a set of domain transactions, so that a back end can use its own means for each.
//! A write has reached the disk when it returns.

mod embedded;
mod records;

pub use embedded::{EmbeddedStore, write_new};
pub use records::*;

use async_trait::async_trait;
use std::path::PathBuf;
use stillme_engine::{Millis, ReplayMemory};
use stillme_features::FeatureSet;
use stillme_models::Corpus;
use tokio::sync::broadcast;

pub type Result<T> = std::result::Result<T, StoreError>;

/// One tenant's records.
#[async_trait]
pub trait Store: Send + Sync {
    fn user_key(&self, name: &str) -> UserKey;

    async fn user(&self, key: UserKey) -> Result<Option<UserRecord>>;

    /// The keys that follow `after`, in order.
    async fn user_keys(&self, after: Option<UserKey>, limit: usize) -> Result<Vec<UserKey>>;

    /// The first users with confirmed samples of these features. Keys are hashes, so this is a
    /// random sample that changes little as users come and go.
    async fn members(&self, features: FeatureSet, limit: usize) -> Result<Vec<UserKey>>;

    async fn corpus(&self, key: UserKey, id: CorpusId) -> Result<Corpus>;

    /// Writes all or none, and drops the corpora that the new records no longer name. Each stored
    /// record must be of the version just before the new one.
    async fn commit_users(&self, updates: Vec<UserUpdate>) -> Result<()>;

    async fn replay_memory(&self, key: UserKey) -> Result<ReplayMemory>;

    /// May be lost in a power cut, which only lets older input be replayed unnoticed.
    async fn put_replay_memories(&self, memories: Vec<(UserKey, ReplayMemory)>) -> Result<()>;

    /// Removes all of a user's records and destroys their key. Returns whether there were any.
    async fn erase(&self, key: UserKey) -> Result<bool>;

    async fn populations(&self) -> Result<Vec<PopulationRecord>>;

    async fn put_population(&self, record: PopulationRecord) -> Result<()>;

    async fn remove_population(&self, version: u64) -> Result<()>;

    async fn hold(&self, session: &str) -> Result<Option<Hold>>;

    /// A page of all holds, from the start or from the cursor of the page before.
    async fn holds(
        &self,
        cursor: Option<Vec<u8>>,
        limit: usize,
    ) -> Result<(Vec<Hold>, Option<Vec<u8>>)>;

    /// Whether the user has an open or failed challenge that no later pass has answered.
    async fn in_doubt(&self, key: UserKey) -> Result<bool>;

    /// Stores a session's standing with its effect on the user's doubts, then announces it.
    async fn commit_standing(&self, change: StandingChange) -> Result<()>;

    /// Drops the holds that have not changed since `before`.
    async fn prune_holds(&self, before: Millis) -> Result<()>;

    /// Each standing from now on, once it is stored.
    fn changes(&self) -> broadcast::Receiver<StandingChange>;
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    #[error("{} is in use by another stillme process; stop it, or reach it with --server", .0.display())]
    Locked(PathBuf),
    #[error(
        "the store has format version {found}, and this stillme reads version {known}; upgrade stillme"
    )]
    NewerFormat { found: u32, known: u32 },
    #[error("{} is missing or is not the master key of this store", .0.display())]
    WrongMasterKey(PathBuf),
    #[error("a stored {0} is damaged")]
    Damaged(&'static str),
    #[error("the user's record was changed by somebody else")]
    Conflict,
    #[error("storage failed: {0}")]
    Io(String),
}

impl From<std::io::Error> for StoreError {
    fn from(error: std::io::Error) -> Self {
        Self::Io(error.to_string())
    }
}
