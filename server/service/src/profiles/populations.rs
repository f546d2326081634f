//! Fits population models, and moves profiles over to them.
//!
//! A profile only works with the population model that it was fitted against. So an old model is
//! kept, and goes on scoring, until the last of its profiles has been fitted again.

use super::Turn;
use super::draft::Draft;
use super::fitting::{Footing, Footings, PAGE, skip_damaged};
use crate::error::Result;
use crate::{now, tenant::Tenant};
use parking_lot::RwLock;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use stillme_engine::millis;
use stillme_features::FeatureSet;
use stillme_models::{Scorer, population::Verifier};
use stillme_store::{Fitted, PopulationRecord, SourceRecord, StoreError, UserKey};
use stillme_training::population::{appetite, fit_population};
use stillme_training::{Member, Unfit};
use tokio::sync::watch;

/// A population is fitted again when more than one in this many members is new.
const CHANGE: usize = 8;
/// Up to this many users, profiles move to a new population model before the call returns.
const FEW_USERS: usize = 2048;

/// By version.
pub(crate) struct Populations(RwLock<BTreeMap<u64, Arc<PopulationRecord>>>);

impl Populations {
    pub(crate) fn new(records: Vec<PopulationRecord>) -> Self {
        Self(RwLock::new(
            records.into_iter().map(|record| (record.version, record.into())).collect(),
        ))
    }

    pub(crate) fn scorer(&self, fitted: &Fitted) -> Result<Arc<dyn Scorer>> {
        Ok(match fitted {
            Fitted::Classifier(classifier) => classifier.clone(),
            Fitted::Profile { population, profile } => {
                let record = self
                    .0
                    .read()
                    .get(population)
                    .cloned()
                    .ok_or(StoreError::Damaged("population model"))?;
                Arc::new(Verifier::new(record.population.clone(), profile.clone()))
            }
        })
    }

    pub(super) fn current(&self, features: FeatureSet) -> Option<Arc<PopulationRecord>> {
        self.0.read().values().rfind(|record| record.features == features).cloned()
    }

    /// The current records, and the versions that they have replaced.
    fn by_age(&self) -> (Vec<Arc<PopulationRecord>>, BTreeSet<u64>) {
        let all: Vec<_> = self.0.read().values().cloned().collect();
        let is_current = |record: &Arc<PopulationRecord>| {
            self.current(record.features).is_some_and(|now| now.version == record.version)
        };
        let (current, replaced): (Vec<_>, Vec<_>) = all.into_iter().partition(is_current);
        (current, replaced.iter().map(|record| record.version).collect())
    }
}

impl Tenant {
    /// Fits again the population models that are out of date, and moves every profile over.
    pub(crate) async fn renew_populations(&self) -> Result<()> {
        self.refit_outdated(&self.trainer.turn.lock().await).await?;
        let (_, mut unused) = self.populations.by_age();
        let mut after = None;
        // A turn for each page, so that enrolments and lessons go on meanwhile.
        while !unused.is_empty() {
            let turn = self.trainer.turn.lock().await;
            let keys = self.store.user_keys(after, PAGE).await?;
            after = keys.last().copied();
            if after.is_none() {
                return self.remove_populations(unused).await;
            }
            self.rebase(&turn, &keys, &mut unused).await?;
        }
        Ok(())
    }

    pub(super) async fn refit_outdated(&self, turn: &Turn<'_>) -> Result<()> {
        let settings = self.settings.load_full();
        for record in self.populations.by_age().0 {
            let most = appetite(record.features).most_members;
            let members = self.store.members(record.features, most).await?;
            // A full sample also loses members to newcomers with lower keys, which is no cause.
            let in_reach = |key: &&UserKey| members.len() < most || Some(*key) < members.last();
            let lost_member = record
                .members
                .iter()
                .filter(in_reach)
                .any(|key| members.binary_search(key).is_err());
            let old = now() - record.fitted >= millis(settings.config.training.refit_interval);
            if members.is_empty() {
                self.remove_populations([record.version].into()).await?;
            } else if lost_member || old || record.window != settings.config.policy.window {
                self.refit(turn, record.features, &[]).await?;
            }
        }
        Ok(())
    }

    /// The model to fit these drafts against: a new one, if they change the population much.
    pub(super) async fn population_for(
        &self,
        turn: &Turn<'_>,
        features: FeatureSet,
        drafts: &[Draft],
    ) -> Result<Footing> {
        let most = appetite(features).most_members;
        let Some(current) = self.populations.current(features) else {
            return self.refit(turn, features, drafts).await;
        };
        let fitted_on = current.members.len();
        if fitted_on < most {
            let mut members: BTreeSet<UserKey> =
                self.store.members(features, most).await?.into_iter().collect();
            let joining = self.joining(features, drafts);
            let enrolled = drafts
                .iter()
                .filter(|draft| draft.is_enrolment() && joining.contains_key(&draft.key))
                .count();
            members.extend(joining.keys());
            if members.len().saturating_sub(fitted_on).max(enrolled) * CHANGE > fitted_on {
                return self.refit(turn, features, drafts).await;
            }
        }
        Ok(Footing::Population(current))
    }

    /// In a small deployment one more user changes much, and moving everybody over is quick.
    pub(super) async fn rebase_if_few(&self, turn: &Turn<'_>) -> Result<()> {
        let (_, mut unused) = self.populations.by_age();
        if unused.is_empty() {
            return Ok(());
        }
        let keys = self.store.user_keys(None, FEW_USERS + 1).await?;
        if keys.len() <= FEW_USERS {
            for page in keys.chunks(PAGE) {
                self.rebase(turn, page, &mut unused).await?;
            }
            self.remove_populations(unused).await?;
        }
        Ok(())
    }

    /// Moves these users' profiles over, and takes from `unused` the versions that some still need.
    async fn rebase(
        &self,
        turn: &Turn<'_>,
        keys: &[UserKey],
        unused: &mut BTreeSet<u64>,
    ) -> Result<()> {
        let (current, replaced) = self.populations.by_age();
        let versions = |source: &SourceRecord| -> Vec<u64> {
            source.profiles.iter().filter_map(|profile| profile.fitted.population()).collect()
        };
        let mut drafts = Vec::new();
        for &key in keys {
            let Some(record) =
                skip_damaged(self.store.user(key).await.map_err(Into::into))?.flatten()
            else {
                continue;
            };
            let behind = record
                .sources
                .iter()
                .filter(|source| versions(source).iter().any(|version| replaced.contains(version)));
            let behind: Vec<_> = behind.map(|source| (source.corpus, versions(source))).collect();
            let mut draft = Draft::new(key, record);
            for (corpus, needs) in behind {
                if skip_damaged(draft.refit(self, corpus).await)?.is_none() {
                    unused.retain(|version| !needs.contains(version));
                }
            }
            drafts.extend(Some(draft).filter(|draft| !draft.corpora.is_empty()));
        }
        let footings: Footings = current
            .into_iter()
            .map(|record| (record.features, Footing::Population(record)))
            .collect();
        for draft in self.fit_and_commit(turn, drafts, footings, watch::Sender::default()).await? {
            let needs: Vec<u64> = draft.record.sources.iter().flat_map(versions).collect();
            unused.retain(|version| !needs.contains(version));
        }
        Ok(())
    }

    #[tracing::instrument(skip_all, fields(source = features.source().name()))]
    async fn refit(&self, _: &Turn<'_>, features: FeatureSet, drafts: &[Draft]) -> Result<Footing> {
        let people = self.people(features, appetite(features).most_members, drafts).await?;
        if people.is_empty() {
            return Ok(Footing::Missing(Unfit::NoNegatives));
        }
        let members: Vec<UserKey> = people.iter().map(|person| person.key).collect();
        let window = self.settings.load().config.policy.window;
        let fit = move || {
            let members = people.iter().filter_map(|person| {
                Some(Member { key: person.key.short(), samples: person.corpus.main_samples()? })
            });
            fit_population(features, &members.collect::<Vec<_>>(), &window)
        };
        let population = match self.trainer.run(fit).await? {
            Ok(population) => population.into(),
            Err(unfit) => {
                tracing::warn!(%unfit, "the population model could not be fitted");
                return Ok(self
                    .populations
                    .current(features)
                    .map_or(Footing::Missing(unfit), Footing::Population));
            }
        };
        let version = self.populations.0.read().keys().next_back().map_or(1, |last| last + 1);
        tracing::info!(version, members = members.len(), "fitted a population model");
        let record =
            PopulationRecord { version, features, fitted: now(), window, members, population };
        self.store.put_population(record.clone()).await?;
        let record = Arc::new(record);
        self.populations.0.write().insert(version, record.clone());
        Ok(Footing::Population(record))
    }

    async fn remove_populations(&self, versions: BTreeSet<u64>) -> Result<()> {
        for version in versions {
            self.store.remove_population(version).await?;
            self.populations.0.write().remove(&version);
        }
        Ok(())
    }
}
