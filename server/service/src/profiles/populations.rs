//! Fits population models.
//!
//! A profile only works with the population model that it was fitted against. So an old model is
//! kept, and goes on scoring, until the last of its profiles has been fitted again.

use super::{Turn, draft::Draft, fitting::Footing};
use crate::error::{Result, skip_damaged};
use crate::{now, tenant::Tenant};
use parking_lot::RwLock;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use stillme_engine::millis;
use stillme_features::FeatureSet;
use stillme_models::{Scorer, population::Profile, population::Verifier};
use stillme_store::{Fitted, PopulationRecord, StoreError, UserKey};
use stillme_training::population::{appetite, fit_population};
use stillme_training::{Member, Unfit};

/// A population is fitted again when more than one in this many members is new.
const CHANGE: usize = 8;

/// By version.
#[derive(Default)]
pub(crate) struct Populations(RwLock<BTreeMap<u64, Arc<PopulationRecord>>>);

impl Populations {
    pub(crate) fn scorer(&self, fitted: &Fitted) -> Result<Arc<dyn Scorer>> {
        Ok(match fitted {
            Fitted::Classifier { classifier, .. } => classifier.clone(),
            Fitted::Profile { population, profile } => {
                let record = self
                    .0
                    .read()
                    .get(population)
                    .cloned()
                    .ok_or(StoreError::Damaged("population model"))?;
                Arc::new(Verifier::new(record.population.clone(), Profile::clone(profile)))
            }
        })
    }

    pub(super) fn current(&self, features: FeatureSet) -> Option<Arc<PopulationRecord>> {
        self.0.read().values().rfind(|record| record.features == features).cloned()
    }

    /// The current records, and the versions that they have replaced.
    pub(super) fn by_age(&self) -> (Vec<Arc<PopulationRecord>>, BTreeSet<u64>) {
        let all: Vec<_> = self.0.read().values().cloned().collect();
        let is_current = |record: &Arc<PopulationRecord>| {
            self.current(record.features).is_some_and(|now| now.version == record.version)
        };
        let (current, replaced): (Vec<_>, Vec<_>) = all.into_iter().partition(is_current);
        (current, replaced.iter().map(|record| record.version).collect())
    }
}

impl Tenant {
    /// Reads the models that are stored and not yet in memory. A damaged one is left out, which
    /// makes its profiles unreadable until they are retrained.
    pub(crate) async fn reload_populations(&self) -> Result<()> {
        let versions = self.store.population_versions().await?;
        for &version in &versions {
            if !self.populations.0.read().contains_key(&version)
                && let Some(Some(record)) =
                    skip_damaged(self.store.population(version).await.map_err(Into::into))?
            {
                self.populations.0.write().insert(version, record.into());
            }
        }
        // One that is newer than the list was fitted here since the list was read.
        self.populations.0.write().retain(|version, _| {
            versions.contains(version) || versions.last().is_some_and(|last| version > last)
        });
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
        // The clock keeps a version from being used again after all models have been removed.
        let version = self
            .store
            .population_versions()
            .await?
            .last()
            .map_or(0, |last| last + 1)
            .max(now() as u64 / 1000);
        tracing::info!(version, members = members.len(), "fitted a population model");
        let record =
            PopulationRecord { version, features, fitted: now(), window, members, population };
        self.store.put_population(&record).await?;
        let record = Arc::new(record);
        self.populations.0.write().insert(version, record.clone());
        Ok(Footing::Population(record))
    }

    pub(super) async fn remove_populations(&self, versions: BTreeSet<u64>) -> Result<()> {
        for version in versions {
            self.store.remove_population(version).await?;
            self.populations.0.write().remove(&version);
        }
        Ok(())
    }
}
