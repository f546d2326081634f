//! What an operator can do to a profile.

use super::draft::Draft;
use crate::error::{Error, Result};
use crate::tenant::Tenant;
use stillme_proto::v1::ProfileStatus;
use stillme_store::CorpusId;
use tokio::sync::watch;

impl Tenant {
    pub(crate) async fn retrain(&self, name: &str) -> Result<ProfileStatus> {
        self.amend(name, |draft| {
            Ok(draft.record.sources.iter().map(|source| source.corpus).collect())
        })
        .await
    }

    pub(crate) async fn reset(&self, name: &str) -> Result<ProfileStatus> {
        self.amend(name, |draft| {
            draft.record.sources.clear();
            Ok(Vec::new())
        })
        .await
    }

    /// Version 0 is the latest earlier one.
    pub(crate) async fn roll_back(&self, name: &str, version: u64) -> Result<ProfileStatus> {
        self.amend(name, |draft| {
            let history = &draft.record.history;
            let snapshot =
                history.iter().rfind(|snapshot| version == 0 || snapshot.version == version);
            let kept = || history.iter().map(|snapshot| snapshot.version).collect::<Vec<_>>();
            let missing = || {
                Error::Precondition(format!("no such earlier version; those kept are {:?}", kept()))
            };
            let corpora = snapshot.ok_or_else(missing)?.corpora.clone();
            draft.record.sources.clear();
            Ok(corpora)
        })
        .await
    }

    pub(crate) async fn erase(&self, name: &str) -> Result<bool> {
        let key = self.store.user_key(name);
        let turn = self.trainer.turn.lock().await;
        let existed = {
            let _erasing = self.trainer.erasing.write().await;
            for session in self.sessions.take_all_of(key) {
                session.abandon().await;
            }
            let erased = self.store.erase(key).await;
            self.users.forget(key);
            erased?
        };
        self.refit_outdated(&turn).await?;
        self.rebase_if_few(&turn).await?;
        Ok(existed)
    }

    /// `change` edits a known user's record, and returns the stored corpora to fit.
    async fn amend(
        &self,
        name: &str,
        change: impl FnOnce(&mut Draft) -> Result<Vec<CorpusId>>,
    ) -> Result<ProfileStatus> {
        let turn = self.trainer.turn.lock().await;
        let mut draft = Draft::load(self, name).await?;
        if draft.record.version == 0 {
            return Err(Error::UnknownUser);
        }
        for corpus in change(&mut draft)? {
            draft.refit(self, corpus).await?;
        }
        self.users.void_lessons(draft.key);
        let published = self.publish(&turn, vec![draft], watch::Sender::default()).await?;
        self.statuses_after(&published).await?.pop().ok_or(Error::Task)
    }
}
