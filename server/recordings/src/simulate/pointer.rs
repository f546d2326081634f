//! A simulated hand on a mouse.

use std::collections::VecDeque;
use std::f32::consts::{PI, TAU};

use stillme_events::{Point, PointerAction, PointerEvent};

use super::chance::{Chance, Habits};

const SCREEN: Point = Point { x: 1920.0, y: 1080.0 };
/// Rests are as long as it takes to average 30 events a second.
const MS_PER_EVENT: f64 = 1000.0 / 30.0;

/// One session's endless pointer events.
#[derive(Clone, Debug)]
pub struct PointerStream {
    hand: Hand,
    chance: Chance,
    start_ms: i64,
    clock_ms: f64,
    /// In all gestures so far.
    events: u64,
    at: Point,
    /// The rest of the present gesture.
    waiting: VecDeque<PointerEvent>,
}

/// One person's habits. Lengths are in pixels.
#[derive(Clone, Debug)]
struct Hand {
    sampling_ms: f32,
    reach: f32,
    /// For a stroke of the usual reach.
    stroke_ms: f32,
    click_hold_ms: f32,
    aim_ms: f32,
    /// Below 1 the speed peaks early in a stroke, above 1 late.
    skew: f32,
    /// A stroke's sideways bulge, as a share of its length.
    bow: f32,
    tremor: f32,
    /// The relative change in speed from one sample to the next.
    unevenness: f32,
    /// The direction that strokes favour, in radians.
    axis: f32,
    /// How far the first stroke lands from its target, as a share of its length.
    miss: f32,
    linger_ms: f32,
    double_clicks: f32,
    double_click_gap_ms: f32,
    drags: f32,
    scrolls: f32,
    scroll_gap_ms: f32,
}

impl PointerStream {
    pub(super) fn new(mut habits: Habits) -> Self {
        let sampling_ms = habits.scaled(7.0, 18.0);
        let hand = Hand {
            sampling_ms,
            reach: habits.scaled(90.0, 650.0),
            stroke_ms: sampling_ms * habits.scaled(14.0, 32.0),
            click_hold_ms: habits.scaled(45.0, 210.0),
            aim_ms: habits.scaled(25.0, 260.0),
            skew: habits.scaled(0.55, 1.35),
            bow: habits.between(-0.22, 0.22),
            tremor: habits.scaled(0.25, 2.5),
            unevenness: habits.scaled(0.06, 0.45),
            axis: habits.between(0.0, PI),
            miss: habits.scaled(0.02, 0.2),
            linger_ms: habits.scaled(30.0, 200.0),
            double_clicks: habits.between(0.02, 0.35),
            double_click_gap_ms: habits.scaled(55.0, 160.0),
            drags: habits.between(0.02, 0.14),
            scrolls: habits.between(0.03, 0.2),
            scroll_gap_ms: habits.scaled(18.0, 90.0),
        };
        let mut chance = habits.into_chance();
        let at = Point { x: chance.between(0.0, SCREEN.x), y: chance.between(0.0, SCREEN.y) };
        Self { hand, chance, start_ms: 0, clock_ms: 0.0, events: 0, at, waiting: VecDeque::new() }
    }

    /// Shifts the events that follow, as if the session had begun at `time_ms`.
    pub fn starting_at(self, time_ms: i64) -> Self {
        Self { start_ms: time_ms, ..self }
    }

    fn gesture(&mut self) {
        self.point();
        if self.chance.happens(self.hand.scrolls) {
            self.scroll();
        } else if self.chance.happens(self.hand.drags) {
            self.drag();
        } else if self.chance.happens(0.85) {
            self.click();
        }
        self.events += self.waiting.len() as u64;
        let spare_ms = (self.events as f64 * MS_PER_EVENT - self.clock_ms) as f32;
        let is_distracted = self.chance.happens(0.03);
        self.wait(spare_ms.max(0.0) * if is_distracted { 5.0 } else { 0.7 }, 0.5);
        self.wait(self.hand.linger_ms, 0.2);
    }

    /// A quick stroke that lands near the target, and mostly a small one that corrects it.
    fn point(&mut self) {
        let target = self.target(self.hand.reach);
        let miss = self.hand.miss * distance(self.at, target);
        let near = Point {
            x: target.x + miss * self.chance.normal(),
            y: target.y + miss * self.chance.normal(),
        };
        self.stroke(near, PointerAction::Move);
        if self.chance.happens(0.7) {
            self.wait(self.hand.sampling_ms * 2.0, 0.5);
            self.stroke(target, PointerAction::Move);
        }
    }

    fn click(&mut self) {
        let (press, release) = if self.chance.happens(0.02) {
            (PointerAction::PressOther, PointerAction::ReleaseOther)
        } else {
            (PointerAction::Press, PointerAction::Release)
        };
        let clicks = if self.chance.happens(self.hand.double_clicks) { 2 } else { 1 };
        for wait_ms in [self.hand.aim_ms, self.hand.double_click_gap_ms].into_iter().take(clicks) {
            self.wait(wait_ms, 0.2);
            self.emit(press);
            self.wait(self.hand.click_hold_ms, 0.14);
            self.emit(release);
        }
    }

    fn drag(&mut self) {
        self.wait(self.hand.aim_ms, 0.2);
        self.emit(PointerAction::Press);
        self.wait(self.hand.click_hold_ms, 0.3);
        let target = self.target(self.hand.reach * 0.6);
        self.stroke(target, PointerAction::Drag);
        self.wait(self.hand.aim_ms, 0.3);
        self.emit(PointerAction::Release);
    }

    fn scroll(&mut self) {
        let is_down = self.chance.happens(0.7);
        self.wait(self.hand.aim_ms, 0.3);
        for _ in 0..self.chance.between(3.0, 9.0) as u32 {
            self.wait(self.hand.scroll_gap_ms, 0.25);
            self.emit(if is_down { PointerAction::ScrollDown } else { PointerAction::ScrollUp });
        }
    }

    fn target(&mut self, reach: f32) -> Point {
        let angle = if self.chance.happens(0.75) {
            let back = if self.chance.happens(0.5) { PI } else { 0.0 };
            self.hand.axis + back + 0.35 * self.chance.normal()
        } else {
            self.chance.between(0.0, TAU)
        };
        let length = self.chance.around(reach, 0.35);
        let (sin, cos) = angle.sin_cos();
        let target = |way: f32| Point { x: self.at.x + way * cos, y: self.at.y + way * sin };
        let ahead = target(length);
        on_screen(if on_screen(ahead) == ahead { ahead } else { target(-length) })
    }

    fn stroke(&mut self, to: Point, action: PointerAction) {
        let from = self.at;
        let (dx, dy) = (to.x - from.x, to.y - from.y);
        let usual_ms = self.hand.stroke_ms * (distance(from, to) / self.hand.reach).powf(0.4);
        let samples = (self.chance.around(usual_ms, 0.15) / self.hand.sampling_ms).max(2.0);
        let bow = self.hand.bow + 0.05 * self.chance.normal();
        let (mut phase, mut wobble) = (0.0, Point::default());
        while phase < 1.0 {
            phase = (phase + self.chance.around(1.0 / samples, self.hand.unevenness)).min(1.0);
            let along = minimum_jerk(phase.powf(self.hand.skew));
            let aside = 4.0 * bow * along * (1.0 - along);
            // A hand shakes most at speed, and each shake carries over into the next sample.
            let shake = self.hand.tremor * (0.3 + 4.0 * along * (1.0 - along));
            wobble.x = 0.6 * wobble.x + shake * self.chance.normal();
            wobble.y = 0.6 * wobble.y + shake * self.chance.normal();
            let next = on_screen(Point {
                x: (from.x + along * dx - aside * dy + wobble.x).round(),
                y: (from.y + along * dy + aside * dx + wobble.y).round(),
            });
            self.wait(self.hand.sampling_ms, 0.05);
            // A mouse reports nothing until it has moved.
            if next != self.at {
                self.at = next;
                self.emit(action);
            }
        }
    }

    fn wait(&mut self, median_ms: f32, spread: f32) {
        self.clock_ms += f64::from(self.chance.around(median_ms, spread));
    }

    fn emit(&mut self, action: PointerAction) {
        let position = Some(Point { x: self.at.x.round(), y: self.at.y.round() });
        self.waiting.push_back(PointerEvent { time_ms: self.clock_ms as i64, position, action });
    }
}

impl Iterator for PointerStream {
    type Item = PointerEvent;

    fn next(&mut self) -> Option<PointerEvent> {
        while self.waiting.is_empty() {
            self.gesture();
        }
        let event = self.waiting.pop_front()?;
        Some(PointerEvent { time_ms: self.start_ms.saturating_add(event.time_ms), ..event })
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (usize::MAX, None)
    }
}

/// The share of the way that a smooth reach has covered after this share of its time.
fn minimum_jerk(time: f32) -> f32 {
    time.powi(3) * (10.0 - 15.0 * time + 6.0 * time * time)
}

fn distance(from: Point, to: Point) -> f32 {
    (to.x - from.x).hypot(to.y - from.y)
}

fn on_screen(at: Point) -> Point {
    Point { x: at.x.clamp(0.0, SCREEN.x - 1.0), y: at.y.clamp(0.0, SCREEN.y - 1.0) }
}
