//! The sliding window of `l` items with shift `r`.

use super::Application;
use super::items::Items;
use crate::{Abstention, Extractor};
use std::{collections::VecDeque, sync::Arc};
use stillme_events::AppEvent;

pub struct ItemWindow {
    application: Arc<Application>,
    items: Items,
    /// The readings of the window's items, oldest first, one for each feature.
    readings: VecDeque<Option<i64>>,
    sums: Box<[Sums]>,
    /// Items completed since the last row.
    fresh: usize,
}

/// Readings are whole multiples of this, so that taking one out of a sum leaves no trace.
const STEP: f64 = 1.0 / (1 << 24) as f64;

#[derive(Clone, Copy, Default)]
struct Sums {
    count: i64,
    readings: i64,
    squares: i128,
}

impl ItemWindow {
    pub fn new(application: Arc<Application>) -> Self {
        let features = application.features().len();
        Self {
            items: Items::default(),
            readings: VecDeque::with_capacity(features * application.window()),
            sums: vec![Sums::default(); features].into(),
            fresh: 0,
            application,
        }
    }

    fn is_full(&self) -> bool {
        self.readings.len() == self.sums.len() * self.application.window()
    }

    /// Returns whether the event completed a window.
    fn take(&mut self, event: &AppEvent) -> bool {
        let was_full = self.is_full();
        let Some(meters) = self.items.take(event, &self.application) else { return false };
        let features = self.application.features();
        for ((meter, feature), sums) in meters.iter().zip(features).zip(&mut self.sums) {
            if was_full {
                sums.add(self.readings.pop_front().flatten(), -1);
            }
            let reading = meter.reading(feature.unit).map(|value| (value / STEP).round() as i64);
            sums.add(reading, 1);
            self.readings.push_back(reading);
        }
        self.fresh += 1;
        self.is_full() && (!was_full || self.fresh >= self.application.shift())
    }
}

impl Extractor for ItemWindow {
    type Event = AppEvent;

    fn feed(&mut self, events: &[AppEvent]) -> Option<usize> {
        events.iter().position(|event| self.take(event)).map(|last| last + 1)
    }

    fn finish(&mut self, row: &mut Vec<f32>) -> Result<(), Abstention> {
        if std::mem::take(&mut self.fresh) == 0 {
            return Err(Abstention::Empty);
        }
        if !self.is_full() {
            return Err(Abstention::Sparse);
        }
        let features = || self.application.features().iter().zip(&self.sums);
        row.clear();
        row.extend(features().map(|(feature, sums)| {
            sums.mean().unwrap_or_else(|| feature.unit.scaled(feature.absent)) as f32
        }));
        let spread = features().filter(|(feature, _)| feature.has_spread());
        row.extend(spread.map(|(_, sums)| sums.deviation() as f32));
        Ok(())
    }

    fn interrupt(&mut self) {
        self.items.change_clock();
    }
}

impl Sums {
    fn add(&mut self, reading: Option<i64>, sign: i64) {
        let Some(reading) = reading else { return };
        self.count += sign;
        self.readings += sign * reading;
        self.squares += i128::from(sign * reading) * i128::from(reading);
    }

    fn mean(self) -> Option<f64> {
        (self.count > 0).then(|| self.readings as f64 * STEP / self.count as f64)
    }

    fn deviation(self) -> f64 {
        let scatter = i128::from(self.count) * self.squares - i128::from(self.readings).pow(2);
        (scatter as f64).sqrt() * STEP / self.count.max(1) as f64
    }
}
