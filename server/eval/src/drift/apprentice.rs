//! A profile that learns from the sessions that it judges, by the server's rules.

use std::sync::Arc;
use stillme_engine::{Chunk, Interest, Judge, LearningPolicy, Millis, Notebook, Policy};
use stillme_engine::{UserModels, millis, offline};
use stillme_events::Recording;
use stillme_features::{FeatureSet, Samples};
use stillme_models::population::{Population, Verifier};
use stillme_models::{Corpus, ModelKind, Scorer};
use stillme_training::population::{appetite, fit_profile};
use stillme_training::{Member, Unfit, lifecycle::Learner};

pub(super) const FEATURES: FeatureSet = FeatureSet::Distribution;
const DAY_MS: Millis = 24 * 3_600_000;

#[derive(Clone)]
pub(super) struct Apprentice {
    key: u64,
    population: Arc<Population>,
    corpus: Corpus,
    now: Millis,
}

impl Apprentice {
    pub(super) fn new(member: Member<'_>, population: Arc<Population>) -> Self {
        let corpus = Corpus::enrolled(FEATURES, ModelKind::Default, member.samples.clone(), 0);
        Self { key: member.key, population, corpus, now: 0 }
    }

    pub(super) fn samples(&self) -> Samples {
        self.corpus.main_samples().cloned().unwrap_or_default()
    }

    pub(super) fn scorer(&self) -> Result<Arc<dyn Scorer>, Unfit> {
        let profile =
            fit_profile(&self.population, Member { key: self.key, samples: &self.samples() })?;
        Ok(Arc::new(Verifier::new(self.population.clone(), profile)))
    }

    /// Plays a session on the next day. Each challenge is passed at once without a second factor,
    /// so only trust can teach.
    pub(super) fn live_through(&mut self, session: &Recording) -> Result<(), Unfit> {
        let (policy, learning) = (Policy::default(), &LearningPolicy::default());
        let (models, bounds) = (&UserModels::of([self.scorer()?]), appetite(FEATURES));
        let (start, times) = (self.now + DAY_MS, &session.pointer);
        let absorb = |corpus: &mut Corpus, lesson, now| {
            let (least_chunks, most_chunks) = (bounds.least_chunks, bounds.most_chunks);
            Learner {
                policy: learning,
                models,
                least_chunks,
                most_chunks,
                trial_fit: &|_| None,
                now,
            }
            .absorb(corpus, lesson, 0);
        };
        let mut notebook = Notebook::default();
        offline::play(session.events(), &Judge::offline(&policy, models), |chunk: &Chunk<'_>| {
            let elapsed = times
                .get(chunk.events as usize - 1)
                .zip(times.first())
                .map(|(last, first)| last.time_ms - first.time_ms);
            self.now = start + elapsed.unwrap_or(0);
            let is_due = |learned| self.now - learned >= millis(learning.update_interval);
            let update_due = self.corpus.devices.iter().all(|device| is_due(device.learned));
            let interest = Interest {
                enrolled: true,
                update_due,
                strong_login: false,
                least_chunks: bounds.least_chunks,
            };
            if let Some(lesson) = notebook.note(chunk, interest, learning) {
                absorb(&mut self.corpus, lesson, self.now);
            }
        });
        notebook
            .close(learning)
            .into_iter()
            .for_each(|lesson| absorb(&mut self.corpus, lesson, self.now));
        Ok(())
    }
}
