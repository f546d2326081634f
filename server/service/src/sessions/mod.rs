//! The table of live sessions: opening, finding, closing and expiring them.

mod live;
mod rate;
mod study;

pub(crate) use live::{Answer, Ingested, LiveSession, Origin};

use crate::config::Limits;
use crate::error::{Error, Result};
use crate::{now, tenant::Tenant};
use dashmap::DashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use stillme_engine::{Millis, Reason, Standing, Terms};
use stillme_store::UserKey;
use tokio::sync::Semaphore;

pub(crate) struct Sessions {
    /// A map guard is never held while a session is being worked on: the `Arc` is cloned out.
    live: DashMap<Arc<str>, Arc<LiveSession>, foldhash::fast::RandomState>,
    /// The map's own `len` locks every shard.
    count: AtomicUsize,
    notebooks: Arc<Semaphore>,
}

impl Sessions {
    pub(crate) fn new(limits: &Limits) -> Self {
        let notebooks = Arc::new(Semaphore::new(limits.learning_sessions));
        Self { live: DashMap::default(), count: AtomicUsize::default(), notebooks }
    }

    pub(crate) fn count(&self) -> usize {
        self.count.load(Relaxed)
    }

    pub(crate) fn get(&self, id: &str) -> Option<Arc<LiveSession>> {
        self.live.get(id).map(|session| session.clone())
    }

    /// Ends an erased user's sessions without a trace.
    pub(crate) fn take_all_of(&self, user: UserKey) -> Vec<Arc<LiveSession>> {
        let found: Vec<_> = self
            .live
            .iter()
            .filter(|live| live.user.key == user)
            .map(|live| live.clone())
            .collect();
        found.iter().for_each(|session| self.remove_if(&session.id, |_| true));
        found
    }

    fn insert(&self, session: LiveSession) -> Arc<LiveSession> {
        let id = session.id.clone();
        let create = || {
            self.count.fetch_add(1, Relaxed);
            Arc::new(session)
        };
        self.live.entry(id).or_insert_with(create).clone()
    }

    fn remove_if(&self, id: &str, condition: impl FnOnce(&Arc<LiveSession>) -> bool) {
        if self.live.remove_if(id, |_, session| condition(session)).is_some() {
            self.count.fetch_sub(1, Relaxed);
        }
    }

    /// A session leaves only when no call is using it and its standing is stored. Otherwise it
    /// could be opened again from a record that is out of date.
    fn retire(&self, id: &str) {
        self.remove_if(id, |session| Arc::strong_count(session) == 1 && session.is_finished());
    }
}

impl Tenant {
    pub(crate) async fn open_session(
        self: &Arc<Self>,
        id: &str,
        user: &str,
        terms: Terms,
        origin: Origin,
    ) -> Result<Answer> {
        let session = match self.sessions.get(id) {
            Some(session) => session,
            None => match self.restore(id).await? {
                Some(session) => session,
                None => self.admit(id, user, Standing::Allowed).await?,
            },
        };
        if session.user.name != user {
            return Err(Error::SessionTaken);
        }
        let starts_challenged =
            !terms.dry_run && !origin.strong_login && self.store.in_doubt(session.user.key).await?;
        // Keys are hashes, so users are spread evenly and keep their place as a roll-out widens.
        let rollout_rank = (session.user.key.short() >> 40) as f32 / (1 << 24) as f32;
        let doubt = starts_challenged.then_some(Reason::EarlierChallenge);
        let answer = session.open(self, Terms { rollout_rank, ..terms }, origin, doubt)?;
        self.settled(&session, answer).await
    }

    /// An open session, or one with a challenge or termination on record.
    pub(crate) async fn find_session(&self, id: &str) -> Result<Arc<LiveSession>> {
        let found = match self.sessions.get(id) {
            Some(session) => Some(session),
            None => self.restore(id).await?,
        };
        found.filter(|session| session.is_known()).ok_or(Error::UnknownSession)
    }

    pub(crate) async fn close_session(self: &Arc<Self>, id: &str) -> Result<()> {
        if let Some(session) = self.sessions.get(id) {
            session.close(self);
            session.settle(self).await?;
        }
        self.sessions.retire(id);
        Ok(())
    }

    /// Returns the answer once the standing in it is stored.
    pub(crate) async fn settled(
        self: &Arc<Self>,
        session: &Arc<LiveSession>,
        answer: Answer,
    ) -> Result<Answer> {
        if answer.unsettled {
            session.settle(self).await?;
        }
        Ok(answer)
    }

    /// Closes the sessions that were last used before `cutoff`.
    pub(crate) async fn expire_sessions(self: &Arc<Self>, cutoff: Millis) -> Result<()> {
        let tenant = self.clone();
        let scan = move || {
            let all: Vec<_> = tenant.sessions.live.iter().map(|session| session.clone()).collect();
            let idle = all.into_iter().filter(|session| session.close_if_idle(&tenant, cutoff));
            idle.collect::<Vec<_>>()
        };
        for session in tokio::task::spawn_blocking(scan).await? {
            session.settle(self).await?;
            let id = session.id.clone();
            drop(session);
            self.sessions.retire(&id);
        }
        Ok(())
    }

    async fn restore(&self, id: &str) -> Result<Option<Arc<LiveSession>>> {
        let Some(hold) = self.store.hold(id).await? else { return Ok(None) };
        self.admit(id, &hold.user, hold.standing).await.map(Some)
    }

    async fn admit(&self, id: &str, user: &str, standing: Standing) -> Result<Arc<LiveSession>> {
        let limit = self.settings.load().config.limits.sessions;
        // A challenge or termination is answered even when the table is full.
        if self.sessions.count() >= limit && standing == Standing::Allowed {
            return Err(Error::Limit(format!(
                "{limit} sessions are open, which is limits.sessions"
            )));
        }
        let user = self.activate(user).await?;
        Ok(self.sessions.insert(LiveSession::new(id.into(), user, standing, now())))
    }
}
