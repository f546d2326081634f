//! What an operator can do to a profile.

use super::draft::Draft;
use crate::error::{Error, Result};
use crate::tenant::Tenant;
use stillme_proto::v1::ProfileStatus;
use stillme_store::{CorpusId, UserKey};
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

    /// Returns whether anything was stored. Other users' models are rid of this one's rows
    /// afterwards: at once in a small deployment, and otherwise by the next round of chores.
    pub(crate) async fn erase(&self, key: UserKey) -> Result<bool> {
        let _turn = self.turn().await?;
        let _erasing = self.trainer.erasing.write().await;
        // Before, so that no session writes any more; after, for one that opened meanwhile.
        self.forget_user(key).await?;
        let existed = self.store.erase(key).await?;
        self.forget_user(key).await.map(|()| existed)
    }

    /// `change` edits a known user's record, and returns the stored corpora to fit.
    async fn amend(
        &self,
        name: &str,
        change: impl FnOnce(&mut Draft) -> Result<Vec<CorpusId>>,
    ) -> Result<ProfileStatus> {
        let turn = self.turn().await?;
        let mut draft = Draft::load(self, name).await?;
        if draft.record.version == 0 {
            return Err(Error::UnknownUser);
        }
        for corpus in change(&mut draft)? {
            draft.refit(self, corpus).await?;
        }
        draft.record.voided = crate::now();
        let published = self.publish(&turn, vec![draft], watch::Sender::default()).await?;
        drop(turn);
        self.tidy_if_few().await?;
        self.statuses_after(&published).await?.pop().ok_or(Error::Task)
    }
}
