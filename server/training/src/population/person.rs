//! One member's rows, and their folds.

use super::{MOST_ROWS, appetite};
use crate::{Member, Unfit};
use ndarray::{Array1, ArrayView1, ArrayView2, Axis};
use std::ops::Range;
use stillme_features::FeatureSet;

/// Folds are consecutive in time, because neighbouring chunks are alike.
pub(super) const FOLDS: usize = 3;

/// Context rows are windows of five items, one item apart, unless the application says otherwise.
const CONTEXT_OVERLAP: usize = 4;

pub(super) struct Person {
    pub(super) key: u64,
    pub(super) sessions: usize,
    pub(super) row_len: usize,
    /// Later rows that share events with a row.
    pub(super) overlap: usize,
    values: Vec<f32>,
}

/// The members, in an order that depends on their rows alone.
pub(super) fn gather(features: FeatureSet, members: &[Member<'_>]) -> Result<Vec<Person>, Unfit> {
    let wanted = appetite(features);
    let members = &members[..members.len().min(wanted.most_members)];
    let most_rows = wanted.most_chunks.min(MOST_ROWS / members.len().max(1));
    let people = members.iter().map(|member| Person::new(features, *member, most_rows));
    let mut people: Vec<Person> = people.collect::<Result<_, _>>()?;
    let row_len = people.first().ok_or(Unfit::TooLittleData { have: 0, need: FOLDS })?.row_len;
    people.iter().try_for_each(|person| person.check_row_len(row_len))?;
    people.sort_by(|a, b| a.bits().cmp(b.bits()));
    Ok(people)
}

impl Person {
    pub(super) fn new(
        features: FeatureSet,
        member: Member<'_>,
        most_rows: usize,
    ) -> Result<Self, Unfit> {
        let mut samples = member.samples.clone();
        samples.thin(most_rows);
        if samples.len() < FOLDS {
            return Err(Unfit::TooLittleData { have: samples.len(), need: FOLDS });
        }
        let rows: Vec<Vec<f32>> = samples.rows().collect();
        let row_len = rows[0].len();
        let is_sound = |row: &Vec<f32>| row.len() == row_len && row.iter().all(|v| v.is_finite());
        if row_len == 0 || !rows.iter().all(is_sound) {
            let fault = "a person's rows are empty, differ in length or are not finite";
            return Err(Unfit::Degenerate(fault.into()));
        }
        let sessions = samples.stretches().len();
        let overlap = if matches!(features, FeatureSet::Context(_)) { CONTEXT_OVERLAP } else { 0 };
        Ok(Self { key: member.key, sessions, row_len, overlap, values: rows.concat() })
    }

    pub(super) fn check_row_len(&self, expected: usize) -> Result<(), Unfit> {
        if self.row_len == expected {
            return Ok(());
        }
        let found = self.row_len;
        Err(Unfit::Degenerate(format!("rows of {found} values do not go with rows of {expected}")))
    }

    pub(super) fn len(&self) -> usize {
        self.values.len() / self.row_len
    }

    pub(super) fn rows(&self) -> impl Iterator<Item = &[f32]> {
        self.values.chunks(self.row_len)
    }

    pub(super) fn row(&self, index: usize) -> &[f32] {
        &self.values[index * self.row_len..][..self.row_len]
    }

    /// The first `columns` values of each row.
    pub(super) fn matrix(&self, columns: usize) -> Result<ArrayView2<'_, f32>, Unfit> {
        let matrix = ArrayView2::from_shape((self.len(), self.row_len), &self.values);
        Ok(matrix.map_err(super::space::degenerate)?.split_at(Axis(1), columns).0)
    }

    /// Of the first `columns` values of each row.
    pub(super) fn mean(&self, columns: usize) -> Array1<f32> {
        let add = |sum, row: &[f32]| sum + ArrayView1::from(&row[..columns]);
        self.rows().fold(Array1::zeros(columns), add) / self.len() as f32
    }

    pub(super) fn fold(&self, fold: usize) -> impl Iterator<Item = &[f32]> {
        self.values[self.span(fold)].chunks(self.row_len)
    }

    /// Also without the rows that overlap the fold, as far as they can be spared.
    pub(super) fn without(&self, fold: usize) -> Self {
        let (span, gap) = (self.span(fold), self.overlap.min(self.len() / 8) * self.row_len);
        let before = &self.values[..span.start.saturating_sub(gap)];
        let after = self.values.get(span.end + gap..).unwrap_or_default();
        Self { values: [before, after].concat(), ..*self }
    }

    fn span(&self, fold: usize) -> Range<usize> {
        let start = |fold| fold * self.len() / FOLDS * self.row_len;
        start(fold)..start(fold + 1)
    }

    fn bits(&self) -> impl Iterator<Item = u32> {
        self.values.iter().map(|value| value.to_bits())
    }
}
