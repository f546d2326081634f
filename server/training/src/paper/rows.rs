//! Draws the rows that a classifier is fitted on, and those that it is calibrated on.

use crate::Unfit;
use rand::{Rng, seq::index};
use stillme_features::{Samples, kinematic::FEATURES};

pub type Row = Vec<f32>;

/// Things of the owner, and of other people.
#[derive(Clone, Debug, Default)]
pub struct Sides<T> {
    pub own: Vec<T>,
    pub others: Vec<T>,
}

impl<T> Sides<T> {
    pub fn all(&self) -> impl Iterator<Item = &T> + Clone {
        self.own.iter().chain(&self.others)
    }

    pub fn side(&self, own: bool) -> &[T] {
        if own { &self.own } else { &self.others }
    }

    pub fn map<U>(&self, convert: impl Fn(&T) -> U) -> Sides<U> {
        let all = |side: &[T]| side.iter().map(&convert).collect();
        Sides { own: all(&self.own), others: all(&self.others) }
    }
}

pub struct Split {
    pub training: Sides<Row>,
    /// In runs, since a threshold depends on how consecutive chunks vary together.
    pub held_out: Sides<Row>,
}

/// Strangers vary more than one owner does, so a small enrolment gets more of their rows than it
/// has of its own. Both sides still weigh the same in training.
const OTHERS_FOR_EACH_OWN: usize = 4;

/// One run in this many is held out.
const RUNS: usize = 6;

/// Longer than a window, and long enough that few held-out chunks adjoin a training chunk.
const LONGEST_RUN: usize = 24;

impl Split {
    /// Takes up to `most` rows of the owner, and up to twice as many of the others.
    pub fn draw(
        own: &Samples,
        others: &[&Samples],
        most: usize,
        rng: &mut impl Rng,
    ) -> Result<Self, Unfit> {
        let mut own = own.clone();
        own.thin(most);
        let others = draw_evenly(others, (OTHERS_FOR_EACH_OWN * own.len()).min(2 * most), rng);
        if others.len() < RUNS {
            return Err(match others.len() {
                0 => Unfit::NoNegatives,
                have => Unfit::Degenerate(format!(
                    "other people's samples hold {have} chunks of the {RUNS} needed"
                )),
            });
        }
        let (own, others): (Vec<Row>, Vec<Row>) = (own.rows().collect(), others.rows().collect());
        if own.iter().chain(&others).any(|row| row.is_empty() || row.len() % FEATURES != 0) {
            return Err(Unfit::Degenerate("the samples were taken for another model".into()));
        }
        let ((own, held_own), (others, held_others)) = (hold_out(own), hold_out(others));
        let held_out = Sides { own: held_own, others: held_others };
        Ok(Self { training: Sides { own, others }, held_out })
    }
}

/// Up to `wanted` random rows, shared as evenly between `people` as their samples allow.
pub fn draw_evenly(people: &[&Samples], wanted: usize, rng: &mut impl Rng) -> Samples {
    let mut people = people.to_vec();
    people.sort_by_key(|samples| samples.len());
    let (mut drawn, mut missing) = (Samples::default(), wanted);
    for (place, samples) in people.iter().enumerate() {
        let share = samples.len().min(missing / (people.len() - place));
        let mut chosen = vec![false; samples.len()];
        index::sample(rng, chosen.len(), share).into_iter().for_each(|row| chosen[row] = true);
        let mut part = (*samples).clone();
        part.retain(|row| chosen[row]);
        drawn.append(part);
        missing -= share;
    }
    drawn
}

/// The training rows, and the held-out ones.
fn hold_out(rows: Vec<Row>) -> (Vec<Row>, Vec<Row>) {
    let run = (rows.len() / (2 * RUNS)).clamp(1, LONGEST_RUN);
    let mut runs = (0..).map(|row| row / run % RUNS);
    rows.into_iter().partition(|_| runs.next() != Some(RUNS / 2))
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::SeedableRng;

    fn numbered(values: std::ops::Range<u16>) -> Samples {
        let mut samples = Samples::default();
        values.for_each(|value| samples.push(&[f32::from(value); FEATURES]));
        samples
    }

    #[test]
    fn a_person_with_few_rows_leaves_their_share_to_the_rest() {
        let people = [&numbered(0..100), &numbered(100..102), &numbered(200..300)];
        let drawn = draw_evenly(&people, 30, &mut rand_chacha::ChaCha8Rng::seed_from_u64(1));
        let count = |person| drawn.rows().filter(|row| row[0] as usize / 100 == person).count();
        assert_eq!([0, 1, 2].map(count), [14, 2, 14]);
    }

    #[test]
    fn every_row_is_either_trained_on_or_held_out() {
        for len in [5, 12, 25, 1000] {
            let (training, held_out) = hold_out(numbered(0..len).rows().collect());
            assert!(!held_out.is_empty() && training.len() * 4 >= usize::from(len) * 3);
            let mut all = [training, held_out].concat();
            all.sort_by(|a, b| a[0].total_cmp(&b[0]));
            assert_eq!(all, numbered(0..len).rows().collect::<Vec<_>>());
        }
    }
}
