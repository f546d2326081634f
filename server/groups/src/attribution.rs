//! Offline attribution: places a person among the groups by all that is known of them.

use crate::clustering::nearest;
use crate::projection::{Pca, Scaler, mean};
use crate::{GroupError, GroupSettings, spread};
use serde::{Deserialize, Serialize};
use stillme_features::{Samples, context::Application};

/// A user who has enough rows to take part.
#[derive(Clone)]
pub struct Person<'a> {
    /// The place in the caller's list.
    pub index: usize,
    pub samples: &'a Samples,
    /// The mean of each declared feature.
    pub habits: Vec<f32>,
    overlap: usize,
}

/// What a person's rows must be like to be placed.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Shape {
    width: usize,
    features: usize,
    least_rows: usize,
    /// The rows after a row that share items with it.
    pub(crate) overlap: usize,
}

impl Shape {
    pub fn new(application: &Application, settings: &GroupSettings) -> Self {
        let (window, shift) = (application.window(), application.shift());
        let overlap = window.div_ceil(shift) - 1;
        let by_items = settings.least_items.saturating_sub(window).div_ceil(shift) + 1;
        Self {
            width: application.width(),
            features: application.features().len(),
            // Calibration needs two halves that share no item, each enough for a profile.
            least_rows: by_items.max(overlap + 6),
            overlap,
        }
    }

    /// The completed items that give enough rows.
    pub fn least_items(self, application: &Application) -> usize {
        application.window() + (self.least_rows - 1) * application.shift()
    }

    /// Those who can be placed, in an order that depends on their rows alone.
    pub fn people<'a>(self, all: impl IntoIterator<Item = &'a Samples>) -> Vec<Person<'a>> {
        let person = |(index, samples)| {
            Some(Person { index, samples, habits: self.of(samples)?, overlap: self.overlap })
        };
        let mut people: Vec<Person<'a>> = all.into_iter().enumerate().filter_map(person).collect();
        people.sort_by(|a, b| a.habits.partial_cmp(&b.habits).unwrap_or(std::cmp::Ordering::Equal));
        people
    }

    /// A person's habits, if they have enough sound rows.
    pub(crate) fn of(self, samples: &Samples) -> Option<Vec<f32>> {
        let rows: Vec<Vec<f32>> = samples.rows().collect();
        let sound = |row: &Vec<f32>| row.len() == self.width && row.iter().all(|v| v.is_finite());
        (rows.len() >= self.least_rows && rows.iter().all(sound)).then(|| self.habits(&rows))
    }

    pub(crate) fn habits(self, rows: &[Vec<f32>]) -> Vec<f32> {
        let mut habits = mean(rows);
        habits.truncate(self.features);
        habits
    }
}

/// Maps habits to the space in which people are clustered.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Space {
    scaler: Scaler,
    pca: Pca,
}

impl Space {
    /// Features are scaled by how windows vary, not by how people's means do. That keeps a feature
    /// small if people differ in it by chance alone.
    pub fn fit(people: &[Person<'_>], settings: &GroupSettings) -> Result<Self, GroupError> {
        let rows: Vec<Vec<f32>> = spread(people, 500).flat_map(Person::recent_rows).collect();
        let scaler = Scaler::fit(&rows);
        let scaled: Vec<Vec<f32>> =
            people.iter().map(|person| scaler.scale(&person.habits).collect()).collect();
        Ok(Self { pca: Pca::fit(&scaled, settings.variance_kept, settings.whiten)?, scaler })
    }

    pub fn place(&self, habits: &[f32]) -> Vec<f32> {
        self.pca.project(&self.scaler.scale(habits).collect::<Vec<f32>>())
    }

    pub fn place_all(&self, people: &[Person<'_>]) -> Vec<Vec<f32>> {
        people.iter().map(|person| self.place(&person.habits)).collect()
    }
}

impl Person<'_> {
    /// Enough for two sittings of 40 items that share none.
    pub(crate) fn recent_rows(&self) -> Vec<Vec<f32>> {
        let most = 72 + self.overlap;
        self.samples.rows().skip(self.samples.len().saturating_sub(most)).collect()
    }
}

/// The groups' centres, by which people are attributed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Atlas {
    pub shape: Shape,
    pub space: Space,
    pub centres: Vec<Vec<f32>>,
}

impl Atlas {
    pub fn label(&self, habits: &[f32]) -> usize {
        nearest(&self.centres, &self.space.place(habits))
    }
}
