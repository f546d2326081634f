//! One member's rows, and their folds.

use crate::{Member, Unfit};
use ndarray::{Array1, ArrayView1, ArrayView2, Axis};
use std::ops::Range;

/// Folds are consecutive in time, because neighbouring chunks are alike.
pub(super) const FOLDS: usize = 3;

pub(super) struct Person {
    pub(super) key: u64,
    pub(super) sessions: usize,
    pub(super) row_len: usize,
    values: Vec<f32>,
}

/// The members, in an order that depends on their rows alone.
pub(super) fn gather(members: &[Member<'_>], most_rows: usize) -> Result<Vec<Person>, Unfit> {
    let mut people: Vec<Person> =
        members.iter().map(|member| Person::new(*member, most_rows)).collect::<Result<_, _>>()?;
    let row_len = people.first().ok_or(Unfit::TooLittleData { have: 0, need: FOLDS })?.row_len;
    people.iter().try_for_each(|person| person.check_row_len(row_len))?;
    people.sort_by(|a, b| a.bits().cmp(b.bits()));
    Ok(people)
}

impl Person {
    pub(super) fn new(member: Member<'_>, most_rows: usize) -> Result<Self, Unfit> {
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
        Ok(Self { key: member.key, sessions, row_len, values: rows.concat() })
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

    pub(super) fn without(&self, fold: usize) -> Self {
        let span = self.span(fold);
        Self { values: [&self.values[..span.start], &self.values[span.end..]].concat(), ..*self }
    }

    fn span(&self, fold: usize) -> Range<usize> {
        let start = |fold| fold * self.len() / FOLDS * self.row_len;
        start(fold)..start(fold + 1)
    }

    fn bits(&self) -> impl Iterator<Item = u32> {
        self.values.iter().map(|value| value.to_bits())
    }
}
