//! Picks the stretches of a live session that a profile may learn from.

use crate::{Chunk, Directive, Reason};
use serde::{Deserialize, Serialize};
use std::time::Duration;
use stillme_features::{FeatureSet, Samples, Source};

/// The `[learning]` table of the configuration. docs/profiles.md explains each default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LearningPolicy {
    /// Sessions without a second factor that must agree to make a first profile.
    pub agreeing_sessions: usize,
    /// Profiles of one source for one user.
    pub most_devices: usize,
    /// Whether profiles follow trusted behaviour.
    pub follow_drift: bool,
    /// The window score from which behaviour is trusted.
    pub trusted_score: f32,
    /// Chunks for which a session must stay trusted before earlier ones are learned.
    pub probation_chunks: usize,
    /// The most chunks in one update.
    pub update_chunks: usize,
    /// The most that one update may add, as a share of the profile's chunks.
    pub update_share: f32,
    /// The least time between updates of one source.
    #[serde(with = "humantime_serde")]
    pub update_interval: Duration,
}

impl Default for LearningPolicy {
    fn default() -> Self {
        Self {
            agreeing_sessions: 3,
            most_devices: 4,
            follow_drift: true,
            trusted_score: 0.7,
            probation_chunks: 15,
            update_chunks: 20,
            update_share: 0.2,
            update_interval: Duration::from_secs(3600),
        }
    }
}

impl LearningPolicy {
    /// Each fault, as a key and what is wrong with it.
    pub fn problems(&self) -> Vec<(String, String)> {
        crate::policy::out_of_range([
            ("agreeing_sessions", self.agreeing_sessions as f32, 2.0, 5.0),
            ("most_devices", self.most_devices as f32, 1.0, 8.0),
            ("trusted_score", self.trusted_score, 0.5, 1.0),
            ("probation_chunks", self.probation_chunks as f32, 1.0, 1000.0),
            ("update_chunks", self.update_chunks as f32, 1.0, 200.0),
            ("update_share", self.update_share, 0.01, 1.0),
        ])
    }
}

/// What the user's profile for a chunk's source wants.
#[derive(Clone, Copy, Debug)]
pub struct Interest {
    pub enrolled: bool,
    pub update_due: bool,
    pub strong_login: bool,
    /// Chunks that a new profile needs.
    pub least_chunks: usize,
}

impl Interest {
    /// Why the chunk might be the owner's, if the profile has a use for it.
    pub fn warrant(&self, chunk: &Chunk<'_>, policy: &LearningPolicy) -> Option<Warrant> {
        if is_suspect(chunk) || chunk.row.is_none() {
            None
        } else if chunk.decision.reasons.contains(Reason::Grace) {
            Some(Warrant::SecondFactor)
        } else if !self.enrolled {
            Some(if self.strong_login { Warrant::StrongLogin } else { Warrant::Unconfirmed })
        } else {
            let wanted = policy.follow_drift && self.update_due;
            (wanted && is_trusted(chunk, policy)).then_some(Warrant::Trusted)
        }
    }
}

/// Rows to learn from, and the reason to believe that they are the owner's.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lesson {
    pub features: FeatureSet,
    pub warrant: Warrant,
    pub samples: Samples,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Warrant {
    /// The user has no profile and logged in with a second factor.
    StrongLogin,
    /// The user has no profile, and only a password vouches for the session.
    Unconfirmed,
    /// The rows fitted a profile, and the session went on fitting it.
    Trusted,
    /// The rows directly follow a challenge passed with a second factor.
    SecondFactor,
}

/// A session's rows that await trust.
#[derive(Debug, Default)]
pub struct Notebook {
    pages: [Option<Page>; Source::ALL.len()],
}

#[derive(Debug)]
struct Page {
    lesson: Lesson,
    /// The source's chunks since the page began, kept or not.
    seen: usize,
}

impl Notebook {
    pub fn is_empty(&self) -> bool {
        self.pages.iter().all(Option::is_none)
    }

    /// The rows that it holds.
    pub fn len(&self) -> usize {
        self.pages.iter().flatten().map(|page| page.lesson.samples.len()).sum()
    }

    /// Takes every chunk of the session in turn, and returns a lesson when one is complete.
    pub fn note(
        &mut self,
        chunk: &Chunk<'_>,
        interest: Interest,
        policy: &LearningPolicy,
    ) -> Option<Lesson> {
        if is_suspect(chunk) {
            *self = Self::default();
        } else if !is_trusted(chunk, policy) {
            for page in &mut self.pages {
                page.take_if(|page| page.lesson.warrant == Warrant::Trusted);
            }
        }
        let (features, row) = chunk.row?;
        let warrant = interest.warrant(chunk, policy);
        let slot = &mut self.pages[chunk.source as usize];
        let ended = slot.take_if(|page| {
            (Some(page.lesson.warrant), page.lesson.features) != (warrant, features)
        });
        let ended = ended.and_then(|page| page.conclude(policy));
        let Some(warrant) = warrant else { return ended };

        let (wanted, probation) = match warrant {
            Warrant::Trusted => (policy.update_chunks, policy.probation_chunks),
            _ => (interest.least_chunks, 0),
        };
        let samples = Samples::default();
        let page =
            slot.get_or_insert(Page { lesson: Lesson { features, warrant, samples }, seen: 0 });
        page.seen += 1;
        if page.seen <= wanted {
            page.lesson.samples.push(row);
        }
        ended.or_else(|| slot.take_if(|page| page.seen >= wanted + probation)?.conclude(policy))
    }

    /// What can still be learned from a session that ends unchallenged.
    pub fn close(self, policy: &LearningPolicy) -> Vec<Lesson> {
        self.pages.into_iter().flatten().filter_map(|page| page.conclude(policy)).collect()
    }
}

impl Page {
    fn conclude(mut self, policy: &LearningPolicy) -> Option<Lesson> {
        if self.lesson.warrant == Warrant::Trusted {
            let proven = self.seen.saturating_sub(policy.probation_chunks);
            self.lesson.samples.retain(|index| index < proven);
        }
        (!self.lesson.samples.is_empty()).then_some(self.lesson)
    }
}

fn is_suspect(chunk: &Chunk<'_>) -> bool {
    let decision = &chunk.decision;
    chunk.flagged
        || decision.directive != Directive::Allow
        || decision.reasons.contains(Reason::Shadow)
}

fn is_trusted(chunk: &Chunk<'_>, policy: &LearningPolicy) -> bool {
    chunk.decision.score.is_some_and(|score| score >= policy.trusted_score)
}
