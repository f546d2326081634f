//! Fits drafts, commits them, and puts them to use.

use super::Turn;
use super::draft::{Draft, DraftCorpus};
use crate::error::{Result, skip_damaged};
use crate::tenant::{Settings, Tenant};
use rayon::prelude::*;
use std::collections::{BTreeMap, HashMap, hash_map::Entry};
use std::sync::Arc;
use stillme_features::{FeatureSet, Samples};
use stillme_models::{Corpus, ModelKind};
use stillme_store::{
    CorpusId, DeviceProfile, Fitted, GroupRecord, PopulationRecord, SourceRecord, UserKey,
};
use stillme_training::paper::fit_classifier;
use stillme_training::{Member, Unfit, population::fit_profile};
use tokio::sync::watch;

/// Users in one commit.
pub(super) const PAGE: usize = stillme_store::Store::MOST_USERS_IN_A_COMMIT;
/// People that a classifier's negatives are drawn from.
const MOST_OTHERS: usize = 32;

/// What a user is told apart from.
#[derive(Clone)]
pub(super) enum Footing {
    Population(Arc<PopulationRecord>),
    Others(Arc<[Person]>),
    /// No population model could be fitted.
    Missing(Unfit),
}

/// Somebody with enough confirmed samples.
pub(super) struct Person {
    pub(super) key: UserKey,
    pub(super) name: String,
    pub(super) corpus: Arc<Corpus>,
    /// The stored corpus, where a classifier still waits for other people's samples.
    waiting: Option<CorpusId>,
}

pub(super) type Footings = HashMap<FeatureSet, Footing>;

impl Tenant {
    /// Returns the drafts with their committed records.
    pub(super) async fn publish(
        &self,
        turn: &Turn<'_>,
        mut drafts: Vec<Draft>,
        progress: watch::Sender<f32>,
    ) -> Result<Vec<Draft>> {
        let asked = drafts.len();
        let mut footings = Footings::new();
        for features in
            drafts.iter().flat_map(|draft| &draft.corpora).map(|draft| draft.corpus.features)
        {
            if let Entry::Vacant(entry) = footings.entry(features) {
                entry.insert(self.footing(turn, features, &drafts).await?);
            }
        }
        for footing in footings.values() {
            let Footing::Others(people) = footing else { continue };
            for (person, id) in people.iter().filter_map(|person| Some((person, person.waiting?))) {
                if people.len() > 1 && drafts.iter().all(|draft| draft.key != person.key) {
                    let mut draft = Draft::load(self, &person.name).await?;
                    draft.refit(self, id).await?;
                    drafts.push(draft);
                }
            }
        }
        let mut published = self.fit_and_commit(turn, drafts, footings, progress).await?;
        published.truncate(asked);

        Ok(published)
    }

    pub(super) async fn fit_and_commit(
        &self,
        _: &Turn<'_>,
        mut drafts: Vec<Draft>,
        footings: Footings,
        progress: watch::Sender<f32>,
    ) -> Result<Vec<Draft>> {
        let fitter = Arc::new(Fitter {
            settings: self.settings.load_full(),
            groups: self.groups.load_full(),
            footings,
        });
        let steps = drafts.iter().map(|draft| draft.corpora.len()).sum::<usize>().max(1) as f32;
        let mut published = Vec::with_capacity(drafts.len());
        while !drafts.is_empty() {
            let mut page: Vec<Draft> = drafts.drain(..PAGE.min(drafts.len())).collect();
            let (fitter, progress) = (fitter.clone(), progress.clone());
            let fit_page = move || {
                let advance =
                    |by: f32| progress.send_modify(|done| *done = (*done + by / steps).min(1.0));
                page.par_iter_mut().for_each(|draft| fitter.fit_draft(draft, &advance));
                page
            };
            let mut page = self.trainer.run(fit_page).await?;
            self.store.commit_users(page.iter_mut().map(Draft::finish).collect()).await?;
            page.iter().try_for_each(|draft| self.install(draft.key, &draft.record))?;
            self.metrics.profiles_fitted(page.len());
            published.append(&mut page);
        }
        Ok(published)
    }

    pub(super) async fn footing(
        &self,
        turn: &Turn<'_>,
        features: FeatureSet,
        drafts: &[Draft],
    ) -> Result<Footing> {
        match features {
            FeatureSet::Kinematic(_) => {
                Ok(Footing::Others(self.people(features, MOST_OTHERS, drafts).await?.into()))
            }
            _ => self.population_for(turn, features, drafts).await,
        }
    }

    /// The drafts that make their user a member for these features.
    pub(super) fn joining(
        &self,
        features: FeatureSet,
        drafts: &[Draft],
    ) -> BTreeMap<UserKey, Person> {
        let least = self.settings.load().bounds(features).least;
        let person = |draft: &Draft| {
            let corpus = draft
                .corpora
                .iter()
                .map(|draft| &draft.corpus)
                .find(|corpus| corpus.features == features)?;
            let person = Person {
                key: draft.key,
                name: draft.record.name.clone(),
                corpus: corpus.clone(),
                waiting: None,
            };
            is_member(corpus, least).then_some((draft.key, person))
        };
        drafts.iter().filter_map(person).collect()
    }

    /// A bounded sample of the members, as they will be once the drafts are stored. It is in the
    /// order of their names, so that a fit does not depend on the store's random keys.
    pub(super) async fn people(
        &self,
        features: FeatureSet,
        most: usize,
        drafts: &[Draft],
    ) -> Result<Vec<Person>> {
        let mut joining = self.joining(features, drafts);
        let mut keys = self.store.members(features, most).await?;
        keys.extend(joining.keys());
        keys.sort();
        keys.dedup();
        let mut people = Vec::new();
        for key in keys.into_iter().take(most) {
            match joining.remove(&key) {
                Some(person) => people.push(person),
                None => {
                    people.extend(skip_damaged(self.stored_person(key, features).await)?.flatten())
                }
            }
        }
        people.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(people)
    }

    async fn stored_person(&self, key: UserKey, features: FeatureSet) -> Result<Option<Person>> {
        let Some(record) = self.store.user(key).await? else { return Ok(None) };
        let Some(source) = record.source(features.source()) else { return Ok(None) };
        let corpus = self.store.corpus(key, source.corpus).await?.into();
        let waiting =
            (source.problem == Some(Unfit::NoNegatives.to_string())).then_some(source.corpus);
        Ok(Some(Person { key, name: record.name, corpus, waiting }))
    }
}

fn is_member(corpus: &Corpus, least: usize) -> bool {
    corpus.main_samples().is_some_and(|samples| samples.len() >= least)
}

struct Fitter {
    settings: Arc<Settings>,
    groups: Option<Arc<GroupRecord>>,
    footings: Footings,
}

impl Fitter {
    fn fit_draft(&self, draft: &mut Draft, advance: &(dyn Fn(f32) + Sync)) {
        let fit = |corpus: &DraftCorpus| {
            let reported = parking_lot::Mutex::new(0.0f32);
            let report =
                |share: f32| advance(share - std::mem::replace(&mut *reported.lock(), share));
            let fitted = self.fit_corpus(draft.key, corpus.id, &corpus.corpus, &report);
            report(1.0);
            fitted
        };
        let fitted: Vec<SourceRecord> = draft.corpora.iter().map(fit).collect();
        if let Some(GroupRecord { model, .. }) = self.groups.as_deref() {
            let context =
                draft.corpora.iter().find(|draft| draft.corpus.features == model.features());
            let group = context.and_then(|context| model.attribute(context.corpus.main_samples()?));
            // A group that drifted along with the samples would follow a thief.
            if group.is_some() && (draft.is_enrolment() || draft.record.attributed_group.is_none())
            {
                draft.record.attributed_group = group.map(str::to_owned);
            }
        }
        fitted.into_iter().for_each(|source| draft.accept(source));
    }

    fn fit_corpus(
        &self,
        key: UserKey,
        id: CorpusId,
        corpus: &Corpus,
        report: &(dyn Fn(f32) + Sync),
    ) -> SourceRecord {
        let need = self.settings.bounds(corpus.features).least;
        let (mut profiles, mut problem) = (Vec::new(), None);
        for device in &corpus.devices {
            let have = device.samples.len();
            let footing = self.footings.get(&corpus.features).filter(|_| have >= need);
            let fitted = footing.ok_or(Unfit::TooLittleData { have, need }).and_then(|footing| {
                footing.fit(
                    &self.settings,
                    corpus.kind,
                    Member { key: key.short(), samples: &device.samples },
                    report,
                )
            });
            match fitted {
                Ok(fitted) => profiles.push(DeviceProfile { device: device.id, fitted }),
                Err(unfit) => problem = Some(unfit.to_string()),
            }
        }
        let waiting = || {
            let (seen, needed) =
                (corpus.candidates.len(), self.settings.config.learning.agreeing_sessions);
            format!(
                "waiting for a strong login, or for {needed} sessions that agree; {seen} seen so far"
            )
        };
        SourceRecord {
            features: corpus.features,
            kind: corpus.kind,
            corpus: id,
            chunks: corpus.chunks() as u32,
            member: is_member(corpus, need),
            learned: corpus.devices.iter().map(|device| device.learned).max().unwrap_or(0),
            problem: profiles.is_empty().then(|| problem.unwrap_or_else(waiting)),
            profiles,
        }
    }
}

impl Footing {
    pub(super) fn fit(
        &self,
        settings: &Settings,
        kind: ModelKind,
        member: Member<'_>,
        report: &(dyn Fn(f32) + Sync),
    ) -> std::result::Result<Fitted, Unfit> {
        match self {
            Footing::Population(record) => Ok(Fitted::Profile {
                population: record.version,
                profile: fit_profile(&record.population, member)?.into(),
            }),
            Footing::Others(people) => {
                let others = people.iter().filter(|person| person.key.short() != member.key);
                let (others, samples): (Vec<UserKey>, Vec<&Samples>) = others
                    .filter_map(|person| Some((person.key, person.corpus.main_samples()?)))
                    .unzip();
                let classifier =
                    fit_classifier(kind, &settings.config.model, member.samples, &samples, report)?;
                Ok(Fitted::Classifier { classifier: classifier.into(), others })
            }
            Footing::Missing(unfit) => Err(unfit.clone()),
        }
    }
}
