//! Fits a group model, from discovered groups or from roles.

use crate::attribution::{Atlas, Person, Shape, Space};
use crate::calibration::HeldOut;
use crate::classifier::{Classifier, ClassifierKind, Scores};
use crate::naming::{Names, Roll};
use crate::projection::{Scaler, mean};
use crate::sittings::{Rehearsal, Sitting, Teacher};
use crate::{Basis, Group, GroupError, GroupModel, GroupSettings, MOST_GROUPS, Member, Quality};
use crate::{Verdict, clustering, description, labelled, spread, validation};
use std::collections::BTreeMap;
use stillme_engine::WindowPolicy;
use stillme_features::{FeatureSet, context::Application};

/// The classifier learns from this many people, shared evenly between the groups.
const MOST_TEACHERS: usize = 480;
const FOLDS: usize = 5;
/// Roles beyond this many are not even listed.
const MOST_LISTED: usize = 256;

#[derive(Clone, Debug)]
pub struct Discovery {
    pub model: GroupModel,
    /// The group of each member, in the order given; `None` for one with too few items.
    pub groups: Vec<Option<String>>,
}

/// Clusters the members and fits a model of their groups, with thresholds for `window`. Groups keep
/// the names that they had in `previous`.
pub fn discover(
    members: &[Member<'_>],
    previous: Option<&GroupModel>,
    application: &Application,
    settings: &GroupSettings,
    window: &WindowPolicy,
) -> Result<Discovery, GroupError> {
    let fit = Fit::new(members.iter(), application, settings, window)?;
    let space = Space::fit(&fit.people, settings)?;
    let clusters = clustering::cluster(&space.place_all(&fit.people), settings)?;
    let keys: Vec<u64> = fit.people.iter().map(|person| members[person.index].key).collect();
    let roll = Roll {
        features: fit.features(),
        people: &fit.people,
        keys: &keys,
        labels: &clusters.labels,
        groups: clusters.centres.len(),
    };
    let (names, memory) = Names::give(&roll, previous);
    let atlas = Atlas { shape: fit.shape, space, centres: clusters.centres };
    let partition = Partition { basis: Basis::Discovery, names, labels: clusters.labels, atlas };
    let mut discovery = fit.finish(partition, members.len())?;
    discovery.model.names = memory;
    Ok(discovery)
}

/// Fits a model of groups that are given: each member comes with a role or an assigned group.
pub fn from_roles(
    members: &[(Member<'_>, &str)],
    application: &Application,
    settings: &GroupSettings,
    window: &WindowPolicy,
) -> Result<Discovery, GroupError> {
    let fit = Fit::new(members.iter().map(|(member, _)| member), application, settings, window)?;
    let mut sizes: BTreeMap<&str, usize> = members.iter().map(|(_, role)| (*role, 0)).collect();
    fit.people.iter().for_each(|person| *sizes.entry(members[person.index].1).or_default() += 1);
    let mut roles: Vec<(&str, usize)> = sizes.into_iter().collect();
    roles.sort_by_key(|(_, size)| std::cmp::Reverse(*size));
    roles.truncate(MOST_LISTED);
    let least_members = settings.least_members;
    let judged = roles.iter().take(MOST_GROUPS).filter(|(_, size)| *size >= least_members).count();
    if judged < 2 {
        return Err(GroupError::NoGroups { least_members });
    }
    let label = |person: &Person<'_>| {
        roles.iter().position(|(role, _)| *role == members[person.index].1).unwrap_or(roles.len())
    };
    let labels: Vec<usize> = fit.people.iter().map(label).collect();
    let space = Space::fit(&fit.people, settings)?;
    let points = space.place_all(&fit.people);
    let centres = (0..judged).map(|label| mean(labelled(&points, &labels, label))).collect();
    let atlas = Atlas { shape: fit.shape, space, centres };
    let names = roles.into_iter().map(|(role, _)| role.to_owned()).collect();
    fit.finish(Partition { basis: Basis::Roles, names, labels, atlas }, members.len())
}

struct Fit<'a> {
    people: Vec<Person<'a>>,
    shape: Shape,
    application: &'a Application,
    settings: &'a GroupSettings,
    window: &'a WindowPolicy,
}

/// Who is in which group. The classifier learns those that have a centre in the atlas.
struct Partition {
    basis: Basis,
    names: Vec<String>,
    /// One for each person.
    labels: Vec<usize>,
    atlas: Atlas,
}

impl<'a> Fit<'a> {
    fn new<'m, 's: 'a + 'm>(
        members: impl Iterator<Item = &'m Member<'s>>,
        application: &'a Application,
        settings: &'a GroupSettings,
        window: &'a WindowPolicy,
    ) -> Result<Self, GroupError> {
        let mut problems = application.problems().into_iter().chain(settings.problems());
        if let Some((key, fault)) = problems.next() {
            return Err(GroupError::degenerate(format!("{key} {fault}")));
        }
        let shape = Shape::new(application, settings);
        let people = shape.people(members.map(|member| member.samples));
        let (have, need) = (people.len(), 2 * settings.least_members);
        if have < need {
            return Err(GroupError::TooFewUsers {
                have,
                need,
                items: shape.least_items(application),
            });
        }
        Ok(Self { people, shape, application, settings, window })
    }

    fn features(&self) -> FeatureSet {
        FeatureSet::Context(self.application.fingerprint())
    }

    fn finish(&self, partition: Partition, members: usize) -> Result<Discovery, GroupError> {
        let (rows, labels) = self.teachers(&partition);
        let (examples, fold_of_row) = validation::by_person(&rows, &labels, FOLDS);
        let entrants = self.race(&validation::folds(&examples, &fold_of_row))?;
        let (winner, figures) = validation::choose(&entrants)
            .ok_or_else(|| GroupError::degenerate("no classifier was tried"))?;
        let scaler = Scaler::fit(&examples.rows);
        let scaled = examples.map(|row| scaler.scale(row).collect());
        let classifier = Classifier::fit(winner.kind, &scaled)?.sized(winner.size);

        let sittings = self.sittings(&partition, &rows, &labels, &winner.held_out)?;
        let groups =
            (0..partition.names.len()).map(|label| self.group(&partition, label, &sittings));
        let groups = groups.collect();
        let points = partition.atlas.space.place_all(&self.people);
        let quality = Quality {
            silhouette: clustering::silhouette(&points, &partition.labels),
            classifier: winner.kind,
            classifier_size: winner.size,
            accuracy: figures.accuracy,
            auc: figures.auc,
            majority_share: examples.majority_share(),
        };

        let mut placed = vec![None; members];
        for (person, label) in self.people.iter().zip(&partition.labels) {
            placed[person.index] = partition.names.get(*label).cloned();
        }
        let Partition { basis, atlas, .. } = partition;
        let (features, names) = (self.features(), Names::default());
        let model =
            GroupModel { features, basis, groups, quality, atlas, scaler, classifier, names };
        Ok(Discovery { model, groups: placed })
    }

    /// The rows and the group of each person that the classifier learns from.
    fn teachers(&self, partition: &Partition) -> (Vec<Vec<Vec<f32>>>, Vec<usize>) {
        let judged = partition.atlas.centres.len();
        let of_group = |label: usize| {
            let own: Vec<&Person<'_>> = labelled(&self.people, &partition.labels, label).collect();
            let chosen = spread(&own, MOST_TEACHERS / judged);
            chosen.map(|person| (person.recent_rows(), label)).collect::<Vec<_>>()
        };
        (0..judged).flat_map(of_group).unzip()
    }

    /// A classifier that cannot be fitted drops out, unless that leaves none.
    fn race(&self, folds: &[validation::Fold]) -> Result<Vec<validation::Entrant>, GroupError> {
        let allowed = |kind: &ClassifierKind| self.settings.classifier.is_none_or(|k| k == *kind);
        let (mut entrants, mut failure) = (Vec::new(), None);
        for kind in ClassifierKind::ALL.into_iter().filter(allowed) {
            match validation::cross_validate(kind, folds) {
                Ok(sizes) => entrants.extend(sizes),
                Err(error) => failure = Some(error),
            }
        }
        failure.filter(|_| entrants.is_empty()).map_or(Ok(entrants), Err)
    }

    fn sittings<'s>(
        &self,
        partition: &Partition,
        rows: &'s [Vec<Vec<f32>>],
        labels: &[usize],
        mut held_out: &'s [Scores],
    ) -> Result<Vec<Sitting<'s>>, GroupError> {
        let teachers = rows.iter().zip(labels).filter_map(|(rows, label)| {
            Some(Teacher { rows, label: *label, scores: held_out.split_off(..rows.len())? })
        });
        // A discovered group fits the rows that it was found on by construction, even if people
        // differ by chance alone. So later rows count for the group that earlier ones would give.
        let label = &|teacher: &Teacher<'_>, known: &[Vec<f32>]| match partition.basis {
            Basis::Discovery => partition.atlas.label(&self.shape.habits(known)),
            Basis::Roles => teacher.label,
        };
        Rehearsal { features: self.features(), window: self.window, gap: self.shape.overlap, label }
            .sittings(&teachers.collect::<Vec<_>>())
    }

    fn group(&self, partition: &Partition, label: usize, sittings: &[Sitting<'_>]) -> Group {
        let habits = |own: bool| -> Vec<Vec<f32>> {
            let people = self.people.iter().zip(&partition.labels);
            people.filter(|p| (*p.1 == label) == own).map(|p| p.0.habits.clone()).collect()
        };
        let (own, others) = (habits(true), habits(false));
        let judged = label < partition.atlas.centres.len();
        let held_out = judged.then(|| HeldOut::new(sittings, label));
        let share = own.len() as f32 / self.people.len() as f32;
        let calibration =
            held_out.as_ref().and_then(|h| h.calibrate(share, self.settings, self.window));
        let verdict = match calibration {
            Some(_) => Verdict::Distinct,
            None if judged => Verdict::Indistinct,
            None if own.len() < self.settings.least_members => Verdict::TooFewMembers,
            None => Verdict::TooManyGroups,
        };
        Group {
            name: partition.names[label].clone(),
            members: own.len(),
            contrasts: description::contrasts(self.application, &own, &others),
            auc: held_out.and_then(|held_out| held_out.auc()),
            verdict,
            calibration,
        }
    }
}
