//! Follows a session's open items until each is completed.

use super::declaration::MOST_ITEMS;
use super::{Application, Feature, Unit};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use stillme_events::AppEvent;

/// The items seen last, longest idle first. Completed ones stay until their place is needed, so
/// that a completion that is sent twice counts once.
#[derive(Default)]
pub(super) struct Items(Vec<Item>);

struct Item {
    id: u64,
    completed: bool,
    /// `None` after a change of clock.
    last_ms: Option<i64>,
    /// One for each feature.
    meters: Box<[Meter]>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Meter {
    started_ms: Option<i64>,
    measure: Option<f64>,
}

impl Items {
    /// Returns an item's meters if this event completed it.
    pub(super) fn take(&mut self, event: &AppEvent, application: &Application) -> Option<&[Meter]> {
        if !application.knows(&event.action) {
            return None;
        }
        let completes = application.completed_by.matches(event);
        let item = self.bring_forward(event, application)?;
        let patience = application.declaration().abandon_after.as_millis();
        let idle = item.last_ms.map_or(0, |last| event.time_ms.abs_diff(last));
        let abandoned = u128::from(idle) > patience;
        if item.completed && completes && !abandoned {
            return None;
        }
        if item.completed || abandoned {
            item.meters.fill(Meter::default());
        }
        item.completed = completes;
        item.last_ms = Some(event.time_ms);
        for (meter, feature) in item.meters.iter_mut().zip(application.features()) {
            meter.take(event, feature);
        }
        // Such as fifty unread messages moved at once: that says nothing of how a person works.
        let unmeasured = item.meters.iter().all(|meter| meter.measure.is_none());
        (completes && !unmeasured).then_some(&item.meters)
    }

    /// No duration spans two clocks.
    pub(super) fn change_clock(&mut self) {
        for item in &mut self.0 {
            item.last_ms = None;
            item.meters.iter_mut().for_each(|meter| meter.started_ms = None);
        }
    }

    /// Makes the event's item the newest. An event without an item belongs to the one in hand.
    fn bring_forward(&mut self, event: &AppEvent, application: &Application) -> Option<&mut Item> {
        if event.item.is_empty() {
            return self.0.last_mut().filter(|item| !item.completed);
        }
        let id = BuildHasherDefault::<DefaultHasher>::new().hash_one(&event.item);
        let place = self.0.iter().rposition(|item| item.id == id).unwrap_or_else(|| {
            if self.0.len() < application.declaration().most_open_items.clamp(1, MOST_ITEMS) {
                let meters = vec![Meter::default(); application.features().len()].into();
                self.0.push(Item { id, completed: false, last_ms: None, meters });
                return self.0.len() - 1;
            }
            let place = self.0.iter().position(|item| item.completed).unwrap_or(0);
            let item = &mut self.0[place];
            (item.id, item.completed, item.last_ms) = (id, false, None);
            item.meters.fill(Meter::default());
            place
        });
        self.0[place..].rotate_left(1);
        self.0.last_mut()
    }
}

impl Meter {
    /// The measure on the scale of a row; `None` where the item has none.
    pub(super) fn reading(self, unit: Unit) -> Option<f64> {
        let never = matches!(unit, Unit::Share | Unit::Times).then_some(0.0);
        self.measure.or(never).map(|measure| unit.scaled(measure))
    }

    fn take(&mut self, event: &AppEvent, feature: &Feature) {
        if feature.event.matches(event) {
            let so_far = self.measure.unwrap_or(0.0);
            let measure = match feature.unit {
                Unit::Seconds => (self.started_ms.take())
                    .filter(|start| *start <= event.time_ms)
                    .map(|start| so_far + event.time_ms.abs_diff(start) as f64 / 1000.0),
                Unit::Share => Some(1.0),
                Unit::Times => Some(so_far + 1.0),
                Unit::Number | Unit::LogNumber => event.value.filter(|value| value.is_finite()),
            };
            self.measure = measure.or(self.measure);
        }
        if feature.start.matches(event) {
            self.started_ms = Some(event.time_ms);
        }
    }
}
