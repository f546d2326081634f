//! Users' profiles in memory: held while they have a session, and cached afterwards.

use crate::config::Limits;
use crate::error::{Error, Result};
use crate::tenant::Tenant;
use arc_swap::ArcSwap;
use dashmap::DashMap;
use parking_lot::Mutex;
use quick_cache::{Weighter, sync::Cache};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed, Ordering::SeqCst};
use stillme_engine::{Millis, ReplayMemory, SourceModel};
use stillme_features::{FeatureSet, Source};
use stillme_store::{StoreError, UserKey, UserRecord};

pub(crate) struct Users {
    active: DashMap<UserKey, Arc<User>, foldhash::fast::RandomState>,
    cache: Cache<UserKey, Arc<Profiles>, ByBytes>,
    /// Rises with every change of a model, so that sessions know when to look at their user again.
    generation: AtomicU64,
}

pub(crate) struct User {
    pub(crate) name: String,
    pub(crate) key: UserKey,
    pub(crate) profiles: ArcSwap<Profiles>,
    pub(crate) memory: Arc<Mutex<ReplayMemory>>,
    stored_memory: AtomicU64,
    /// Rises when an operator replaces what is known, which voids the rows being collected.
    epoch: AtomicU64,
}

/// A user's record, ready to score with.
#[derive(Default)]
pub(crate) struct Profiles {
    pub(crate) version: u64,
    pub(crate) models: Vec<SourceModel>,
    /// For each source that has a profile, its features and when it last learned.
    pub(crate) enrolled: [Option<(FeatureSet, Millis)>; Source::ALL.len()],
    bytes: u64,
}

#[derive(Clone)]
struct ByBytes;

impl Weighter<UserKey, Arc<Profiles>> for ByBytes {
    fn weight(&self, _: &UserKey, profiles: &Arc<Profiles>) -> u64 {
        const BOOKKEEPING: u64 = 256;
        profiles.bytes + BOOKKEEPING
    }
}

impl Users {
    pub(crate) fn new(limits: &Limits) -> Self {
        const USUAL_BYTES: u64 = 2048;
        let bytes = limits.profile_cache_mib << 20;
        Self {
            active: DashMap::default(),
            cache: Cache::with_weighter((bytes / USUAL_BYTES) as usize, bytes, ByBytes),
            generation: AtomicU64::new(1),
        }
    }

    pub(crate) fn generation(&self) -> u64 {
        self.generation.load(SeqCst)
    }

    pub(crate) fn models_changed(&self) {
        self.generation.fetch_add(1, SeqCst);
    }

    pub(crate) fn void_lessons(&self, key: UserKey) {
        if let Some(user) = self.active.get(&key) {
            user.epoch.fetch_add(1, SeqCst);
        }
    }

    pub(crate) fn forget(&self, key: UserKey) {
        self.void_lessons(key);
        self.active.remove(&key);
        self.cache.remove(&key);
    }
}

impl User {
    pub(crate) fn epoch(&self) -> u64 {
        self.epoch.load(SeqCst)
    }

    fn offer(&self, profiles: &Arc<Profiles>) {
        self.profiles
            .rcu(|held| if profiles.version > held.version { profiles } else { held }.clone());
    }

    fn has_unstored_memory(&self) -> bool {
        self.memory.lock().revision() != self.stored_memory.load(Relaxed)
    }
}

impl Tenant {
    /// The user, whose profiles stay up to date for as long as the result is held.
    pub(crate) async fn activate(&self, name: &str) -> Result<Arc<User>> {
        let key = self.store.user_key(name);
        let known = self.users.active.get(&key).map(|user| user.clone());
        let user = match known {
            Some(user) => user,
            None => {
                let memory = self.store.replay_memory(key).await?;
                let create = || User {
                    name: name.to_owned(),
                    key,
                    profiles: ArcSwap::default(),
                    stored_memory: memory.revision().into(),
                    memory: Arc::new(memory.into()),
                    epoch: AtomicU64::default(),
                };
                self.users.active.entry(key).or_insert_with(|| Arc::new(create())).clone()
            }
        };
        // Loading after the user is listed means that no commit can slip between the two.
        if user.profiles.load().version == 0 {
            user.offer(&self.users.cache.get_or_insert_async(&key, self.load_profiles(key)).await?);
        }
        Ok(user)
    }

    /// Puts a committed record to use.
    pub(crate) fn install(&self, key: UserKey, record: &UserRecord) -> Result<()> {
        let profiles = Arc::new(self.profiles_of(record)?);
        self.users.cache.insert(key, profiles.clone());
        if let Some(user) = self.users.active.get(&key) {
            user.offer(&profiles);
        }
        self.users.models_changed();
        Ok(())
    }

    pub(crate) fn profiles_of(&self, record: &UserRecord) -> Result<Profiles> {
        let settings = self.settings.load();
        let size = postcard::serialize_with_flavor(record, postcard::ser_flavors::Size::default());
        let mut profiles = Profiles {
            version: record.version,
            bytes: size.unwrap_or(0) as u64,
            ..Profiles::default()
        };
        for source in record.sources.iter().filter(|source| settings.produces(source.features)) {
            for profile in &source.profiles {
                profiles.models.push(SourceModel::new(
                    self.populations.scorer(&profile.fitted)?,
                    profile.device,
                ));
                profiles.enrolled[source.features.source() as usize] =
                    Some((source.features, source.learned));
            }
        }
        Ok(profiles)
    }

    /// Stores what these users' sessions and recordings added to their replay memories.
    pub(crate) async fn store_memories(&self, users: &[Arc<User>]) -> Result<()> {
        const PAGE: usize = 256;
        for page in users.chunks(PAGE) {
            // An erased user is no longer listed, and must not come back through this write.
            let _no_erasure = self.trainer.erasing.read().await;
            let listed = |user: &&Arc<User>| {
                self.users.active.get(&user.key).is_some_and(|now| Arc::ptr_eq(&now, user))
            };
            let changed: Vec<_> =
                page.iter().filter(listed).filter(|user| user.has_unstored_memory()).collect();
            let memories: Vec<_> =
                changed.iter().map(|user| (user.key, user.memory.lock().clone())).collect();
            let revisions: Vec<u64> =
                memories.iter().map(|(_, memory)| memory.revision()).collect();
            self.store.put_replay_memories(memories).await?;
            changed
                .iter()
                .zip(revisions)
                .for_each(|(user, revision)| user.stored_memory.store(revision, Relaxed));
        }
        Ok(())
    }

    /// Lets go of the users that nothing holds any more.
    pub(crate) async fn release_users(&self) -> Result<()> {
        let unheld = |user: &Arc<User>| Arc::strong_count(user) == 1;
        let leaving: Vec<_> =
            self.users.active.iter().filter(|user| unheld(user)).map(|user| user.clone()).collect();
        self.store_memories(&leaving).await?;
        for key in leaving.into_iter().map(|user| user.key) {
            self.users
                .active
                .remove_if(&key, |_, user| unheld(user) && !user.has_unstored_memory());
        }
        Ok(())
    }

    async fn load_profiles(&self, key: UserKey) -> Result<Arc<Profiles>> {
        let load = async || self.profiles_of(&self.store.user(key).await?.unwrap_or_default());
        match load().await {
            // The record may have moved on to a new population model while it was being read.
            Err(Error::Store(StoreError::Damaged(_))) => load().await,
            loaded => loaded,
        }
        .map(Arc::new)
    }
}
