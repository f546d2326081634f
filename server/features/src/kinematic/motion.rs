//! The formulas of Tables 1 and 2.
//!
//! Lengths are in pixels, angles in degrees and times in hundredths of a second. In those units
//! nearly all values of every feature fit the half precision of [`Samples`](crate::Samples).

use stillme_events::Point;

/// Features of one event.
pub const FEATURES: usize = 31;

/// In the order of a row, which is that of the paper's tables.
pub const FEATURE_NAMES: [&str; FEATURES] = [
    "horizontal_velocity",
    "vertical_velocity",
    "tangential_velocity",
    "acceleration",
    "jerk",
    "origin_distance",
    "origin_angle",
    "curvature",
    "curvature_rate",
    "abs_horizontal_velocity",
    "leftward_velocity",
    "rightward_velocity",
    "abs_vertical_velocity",
    "downward_velocity",
    "upward_velocity",
    "abs_acceleration",
    "deceleration",
    "true_acceleration",
    "abs_jerk",
    "positive_jerk",
    "negative_jerk",
    "chunk_distance",
    "chunk_angle",
    "abs_curvature",
    "chunk_curvature",
    "abs_chunk_curvature",
    "abs_origin_curvature_rate",
    "chunk_curvature_rate",
    "abs_chunk_curvature_rate",
    "origin_curvature",
    "origin_curvature_rate",
];

const MILLISECONDS_PER_UNIT: f32 = 10.0;

/// A smaller change of distance is rounding noise, and gives no curvature.
const LEAST_ADVANCE: f32 = 1e-3;

/// What is known of the pointer at one event. The other features are signs and parts of these.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Motion {
    velocity: Point,
    speed: f32,
    acceleration: f32,
    jerk: f32,
    curvature: f32,
    curvature_rate: f32,
    origin: Bearing,
    chunk: Bearing,
}

/// The pointer as seen from a fixed point.
#[derive(Clone, Copy, Debug, Default)]
struct Bearing {
    distance: f32,
    angle: f32,
    /// Table 2 calls it a curvature, and divides by time.
    turn: f32,
    turn_rate: f32,
}

impl Motion {
    pub(super) fn at_rest(position: Point) -> Self {
        Self { origin: Bearing::of(position), ..Self::default() }
    }

    /// After a move from `from` to `to` in `interval_ms`, which is positive. `reference` is where
    /// the chunk began, and `None` if it begins here.
    pub(super) fn next(
        &self,
        from: Point,
        to: Point,
        reference: Option<Point>,
        interval_ms: f32,
    ) -> Self {
        let per_time = MILLISECONDS_PER_UNIT / interval_ms;
        let step = difference(to, from);
        let velocity = Point { x: step.x * per_time, y: step.y * per_time };
        let speed = length(velocity);
        let acceleration = (speed - self.speed) * per_time;
        let origin = self.origin.next(to, per_time);
        let advance = origin.distance - self.origin.distance;
        let curvature = match advance.abs() < LEAST_ADVANCE {
            true => 0.0,
            false => (origin.angle - self.origin.angle) / advance,
        };
        let chunk = reference.map(|start| self.chunk.next(difference(to, start), per_time));
        Self {
            velocity,
            speed,
            acceleration,
            jerk: (acceleration - self.acceleration) * per_time,
            curvature,
            curvature_rate: (curvature - self.curvature) * per_time,
            origin,
            chunk: chunk.unwrap_or_default(),
        }
    }

    pub(super) fn features(&self) -> [f32; FEATURES] {
        let Self { velocity, acceleration, jerk, curvature, origin, chunk, .. } = *self;
        [
            velocity.x,
            velocity.y,
            self.speed,
            acceleration,
            jerk,
            origin.distance,
            origin.angle,
            curvature,
            self.curvature_rate,
            velocity.x.abs(),
            velocity.x.min(0.0),
            velocity.x.max(0.0),
            velocity.y.abs(),
            velocity.y.min(0.0),
            velocity.y.max(0.0),
            acceleration.abs(),
            acceleration.min(0.0),
            acceleration.max(0.0),
            jerk.abs(),
            jerk.max(0.0),
            jerk.min(0.0),
            chunk.distance,
            chunk.angle,
            curvature.abs(),
            chunk.turn,
            chunk.turn.abs(),
            origin.turn_rate.abs(),
            chunk.turn_rate,
            chunk.turn_rate.abs(),
            origin.turn,
            origin.turn_rate,
        ]
    }
}

impl Bearing {
    fn of(offset: Point) -> Self {
        let distance = length(offset);
        let angle = if distance > 0.0 { (offset.y / offset.x).atan().to_degrees() } else { 0.0 };
        Self { distance, angle, ..Self::default() }
    }

    fn next(&self, offset: Point, per_time: f32) -> Self {
        let bearing = Self::of(offset);
        let turn = (bearing.angle - self.angle) * per_time;
        Self { turn, turn_rate: (turn - self.turn) * per_time, ..bearing }
    }
}

fn difference(a: Point, b: Point) -> Point {
    Point { x: a.x - b.x, y: a.y - b.y }
}

fn length(vector: Point) -> f32 {
    (vector.x * vector.x + vector.y * vector.y).sqrt()
}
