//! Learns from live sessions.

use super::draft::Draft;
use super::fitting::Footing;
use crate::error::Result;
use crate::tenant::{Settings, Tenant};
use crate::{now, users::User};
use std::sync::Arc;
use stillme_engine::{UserModels, Warrant, WindowPolicy};
use stillme_features::{FeatureSet, Samples};
use stillme_models::population::Verifier;
use stillme_models::{Corpus, ModelKind, Scorer};
use stillme_store::{Fitted, Homework};
use stillme_training::population::{fit_population, fit_profile};
use stillme_training::{Member, lifecycle::Learner};
use tokio::sync::watch;

impl Tenant {
    /// Works through the lessons until the server drains.
    pub(crate) async fn learn_continually(&self) {
        let mut backlog = self.trainer.backlog.lock().await;
        while let Some(Some((user, homework))) =
            self.draining.run_until_cancelled(backlog.recv()).await
        {
            self.take_homework(&user, homework).await;
        }
    }

    /// Works through the lessons that are waiting.
    pub(crate) async fn finish_learning(&self) {
        let mut backlog = self.trainer.backlog.lock().await;
        while let Ok((user, homework)) = backlog.try_recv() {
            self.take_homework(&user, homework).await;
        }
    }

    /// Works through the lessons that any replica has left in a shared store.
    pub(crate) async fn learn_shared(&self) -> Result<()> {
        while let Some(claimed) = self.store.claim_homework().await? {
            let outcome = self.learn(claimed.item.clone(), || true).await;
            claimed.finish().await?;
            self.count_lesson(outcome);
        }
        Ok(())
    }

    async fn take_homework(&self, user: &Arc<User>, homework: Homework) {
        if !self.store.is_shared() {
            return self.count_lesson(self.learn(homework, || self.users.is_listed(user)).await);
        }
        let _no_erasure = self.trainer.erasing.read().await;
        if self.users.is_listed(user)
            && let Err(error) = self.store.queue_homework(&homework).await
        {
            self.count_lesson(Err(error.into()));
        }
    }

    fn count_lesson(&self, outcome: Result<bool>) {
        self.metrics.lesson(
            match outcome.inspect_err(|error| tracing::error!(%error, "a lesson was lost")) {
                Ok(true) => "learned",
                Ok(false) => "declined",
                Err(_) => "failed",
            },
        );
    }

    async fn learn(&self, homework: Homework, user_exists: impl FnOnce() -> bool) -> Result<bool> {
        let Homework { user, roles, session, began, lesson } = homework;
        let turn = self.turn().await?;
        let mut draft = Draft::load(self, &user).await?;
        let vouched = matches!(lesson.warrant, Warrant::StrongLogin | Warrant::SecondFactor);
        if !user_exists()
            || began < draft.record.voided
            || (!vouched && self.store.in_doubt(draft.key).await?)
        {
            return Ok(false);
        }
        if !roles.is_empty() {
            draft.record.roles = roles;
        }
        let (settings, features) = (self.settings.load_full(), lesson.features);

        let models =
            UserModels { models: self.profiles_of(&draft.record)?.models, ..UserModels::default() };
        let recipe = settings.recipe(features.source(), settings.config.model.kind);
        let mut corpus = match (draft.record.source(features.source()), recipe) {
            (Some(source), _) if source.features == features => {
                self.store.corpus(draft.key, source.corpus).await?
            }
            (_, Some((wanted, kind)))
                if wanted == features && models.features(features.source()).is_none() =>
            {
                Corpus::empty(features, kind)
            }
            _ => return Ok(false),
        };
        let footing = match lesson.warrant {
            Warrant::Unconfirmed => Some(self.footing(&turn, features, &[]).await?),
            _ => None,
        };
        let (key, kind) = (draft.key.short(), corpus.kind);
        let absorb = move || {
            let bounds = settings.bounds(features);
            let learner = Learner {
                policy: &settings.config.learning,
                models: &models,
                least_chunks: bounds.least,
                most_chunks: bounds.most,
                trial_fit: &|samples: &Samples| {
                    trial_fit(footing.as_ref()?, &settings, features, kind, Member { key, samples })
                },
                now: now(),
            };
            learner.absorb(&mut corpus, lesson, session).then_some(corpus)
        };
        let Some(corpus) = self.trainer.run(absorb).await? else { return Ok(false) };
        draft.put(corpus);
        self.publish(&turn, vec![draft], watch::Sender::default()).await?;
        drop(turn);
        self.tidy_if_few().await.map(|()| true)
    }
}

fn trial_fit(
    footing: &Footing,
    settings: &Settings,
    features: FeatureSet,
    kind: ModelKind,
    member: Member<'_>,
) -> Option<Arc<dyn Scorer>> {
    let population = match footing {
        Footing::Population(record) => record.population.clone(),
        // The very first user is their own population.
        Footing::Missing(_) => {
            fit_population(features, &[member], &WindowPolicy::default()).ok()?.into()
        }
        Footing::Others(_) => {
            let Fitted::Classifier { classifier, .. } =
                footing.fit(settings, kind, member, &|_| ()).ok()?
            else {
                return None;
            };
            return Some(classifier);
        }
    };
    let profile = fit_profile(&population, member).ok()?;
    Some(Arc::new(Verifier::new(population, profile)))
}
