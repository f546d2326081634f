//! Users' profiles in memory: held while they have a session, and cached afterwards.

use crate::config::Limits;
use crate::error::{Error, Result, skip_damaged};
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
    /// The generation in which the group model last changed, which concerns every session.
    groups_generation: AtomicU64,
    /// Requests since each user last gave a score. It outlasts their sessions.
    pub(crate) silent_requests: Cache<UserKey, u32>,
}

pub(crate) struct User {
    pub(crate) name: String,
    pub(crate) key: UserKey,
    pub(crate) profiles: ArcSwap<Profiles>,
    pub(crate) memory: Arc<Mutex<ReplayMemory>>,
    stored_memory: AtomicU64,
}

/// A user's record, ready to score with.
#[derive(Default)]
pub(crate) struct Profiles {
    pub(crate) version: u64,
    pub(crate) models: Vec<SourceModel>,
    /// For each source that has a profile, its features and when it last learned.
    pub(crate) enrolled: [Option<(FeatureSet, Millis)>; Source::ALL.len()],
    /// The groups that the user may be in, the likeliest first.
    pub(crate) groups: Vec<String>,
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
            groups_generation: AtomicU64::new(1),
            silent_requests: Cache::new(limits.sessions.min(1 << 20)),
        }
    }

    pub(crate) fn generation(&self) -> u64 {
        self.generation.load(SeqCst)
    }

    pub(crate) fn models_changed(&self) {
        self.generation.fetch_add(1, SeqCst);
    }

    pub(crate) fn groups_generation(&self) -> u64 {
        self.groups_generation.load(SeqCst)
    }

    pub(crate) fn groups_changed(&self) {
        // Until the second store, every session that looks takes it as news.
        self.groups_generation.store(u64::MAX, SeqCst);
        self.groups_generation.store(self.generation.fetch_add(1, SeqCst) + 1, SeqCst);
    }

    /// Whether the user has not been erased since they were activated.
    pub(crate) fn is_listed(&self, user: &Arc<User>) -> bool {
        self.active.get(&user.key).is_some_and(|listed| Arc::ptr_eq(&listed, user))
    }

    pub(crate) fn is_active(&self, key: UserKey) -> bool {
        self.active.contains_key(&key)
    }

    /// Returns the users who are still held, and so must be read again.
    pub(crate) fn drop_cache(&self) -> Vec<UserKey> {
        self.cache.clear();
        self.active.iter().map(|user| user.key).collect()
    }
}

impl User {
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
        profiles.groups = group_candidates(record).cloned().collect();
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

    /// Follows a change that another replica has stored.
    pub(crate) async fn reload_users(&self, keys: Vec<UserKey>) -> Result<()> {
        for key in keys {
            self.users.cache.remove(&key);
            let Some(user) = self.users.active.get(&key).map(|user| user.clone()) else { continue };
            if let Some(profiles) = skip_damaged(self.load_profiles(key).await)? {
                user.offer(&profiles);
                self.users.models_changed();
            }
        }
        Ok(())
    }

    /// Drops all that this server holds of a user, outside the store.
    pub(crate) async fn forget_user(&self, key: UserKey) -> Result<()> {
        for session in self.sessions.take_all_of(key) {
            session.abandon().await;
        }
        self.users.active.remove(&key);
        self.users.cache.remove(&key);
        self.users.silent_requests.remove(&key);
        Ok(self.recorder.erase(key).await?)
    }

    /// Stores that these users were here, and what they added to their replay memories.
    pub(crate) async fn store_visits(&self, users: &[Arc<User>]) -> Result<()> {
        const PAGE: usize = 256;
        for page in users.chunks(PAGE) {
            // An erased user must not come back through this write.
            let _no_erasure = self.trainer.erasing.read().await;
            let page: Vec<_> = page.iter().filter(|user| self.users.is_listed(user)).collect();
            let revisions: Vec<u64> =
                page.iter().map(|user| user.memory.lock().revision()).collect();
            let visits = page.iter().map(|user| {
                (user.key, user.has_unstored_memory().then(|| user.memory.lock().clone()))
            });
            self.store.put_visits(visits.collect(), crate::now()).await?;
            page.iter()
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
        self.store_visits(&leaving).await?;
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
            // Its population model may be another replica's, or have been replaced meanwhile.
            Err(Error::Store(StoreError::Damaged(_))) => {
                self.reload_populations().await?;
                load().await
            }
            loaded => loaded,
        }
        .map(Arc::new)
    }
}

pub(crate) fn group_candidates(record: &UserRecord) -> impl Iterator<Item = &String> {
    record.assigned_group.iter().chain(&record.roles).chain(&record.attributed_group)
}
