//! Rehearses what a model will meet: each person's later rows are judged by their earlier ones.

use crate::classifier::Scores;
use crate::{GroupError, Member, spread};
use std::sync::Arc;
use stillme_engine::WindowPolicy;
use stillme_features::{FeatureSet, Samples};
use stillme_models::{Scorer, population::Verifier};
use stillme_training::population::{appetite, fit_population, fit_profile};

/// Somebody whom the classifier learns from.
pub(crate) struct Teacher<'a> {
    pub rows: &'a [Vec<f32>],
    /// For each row, from a fit that did not see this person.
    pub scores: &'a [Scores],
    pub label: usize,
}

/// Consecutive windows of one person, which nothing that judged them was fitted on.
pub(crate) struct Sitting<'a> {
    pub label: usize,
    pub scores: &'a [Scores],
    /// The log-odds of the person's own profile.
    pub own: Vec<f32>,
}

pub(crate) struct Rehearsal<'a> {
    pub features: FeatureSet,
    pub window: &'a WindowPolicy,
    /// The rows left out between the halves, so that they share no item.
    pub gap: usize,
    /// The group of a teacher of whom only these rows are known.
    pub label: &'a dyn Fn(&Teacher<'_>, &[Vec<f32>]) -> usize,
}

impl Rehearsal<'_> {
    /// One for each teacher. Halves are not also swapped: people speed up with practice, and judging
    /// their past by their present would set thresholds for a change that does not come.
    pub fn sittings<'t>(&self, teachers: &[Teacher<'t>]) -> Result<Vec<Sitting<'t>>, GroupError> {
        let half = |teacher: &Teacher<'t>| (teacher.rows.len() - self.gap) / 2;
        let earlier = |teacher: &Teacher<'t>| &teacher.rows[..half(teacher)];
        let profiles = self.profiles(teachers.iter().map(earlier))?;
        let sittings = teachers.iter().zip(profiles).map(|(teacher, profile)| {
            let later = half(teacher) + self.gap;
            Sitting {
                label: (self.label)(teacher, earlier(teacher)),
                scores: &teacher.scores[later..],
                own: teacher.rows[later..].iter().map(|row| profile.log_odds(row)).collect(),
            }
        });
        Ok(sittings.collect())
    }

    fn profiles<'r>(
        &self,
        people: impl Iterator<Item = &'r [Vec<f32>]>,
    ) -> Result<Vec<Verifier>, GroupError> {
        let samples = people.map(|rows| {
            let mut samples = Samples::default();
            rows.iter().for_each(|row| samples.push(row));
            samples
        });
        let samples: Vec<Samples> = samples.collect();
        let members: Vec<Member<'_>> =
            (0..).zip(&samples).map(|(key, samples)| Member { key, samples }).collect();
        let some: Vec<_> =
            spread(&members, appetite(self.features).most_members).copied().collect();
        let population = fit_population(self.features, &some, self.window);
        let population = Arc::new(population.map_err(GroupError::degenerate)?);
        let profile = |member: Member<'_>| {
            let profile = fit_profile(&population, member).map_err(GroupError::degenerate)?;
            Ok(Verifier::new(population.clone(), profile))
        };
        members.into_iter().map(profile).collect()
    }
}
