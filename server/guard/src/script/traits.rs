//! The traits of scripted paths.
//!
//! A hand corrects itself several times a second, and a mouse reports on a beat that is not the
//! screen's. So a person's steps surge and falter along the path, and stay smooth across it.
//! Scripts are smooth both ways, or noisy both ways.
//!
//! Loops here have no branches, and are inlined into one function for each instruction set.

use super::{Count, Rule};
use stillme_events::Point;

/// In the order of [`count`].
pub const PATH_RULES: [Rule; 9] = [
    Rule { name: "constant", limit: 0.5 },
    Rule { name: "glide", limit: 0.5 },
    Rule { name: "sweep", limit: 0.4 },
    Rule { name: "flick", limit: 0.6 },
    Rule { name: "ruler", limit: 0.7 },
    Rule { name: "zigzag", limit: 0.4 },
    Rule { name: "random_delays", limit: 0.4 },
    Rule { name: "sampled_curve", limit: 0.4 },
    Rule { name: "leap", limit: 0.7 },
];

/// Steps of the block before, which the longest trait looks back on.
pub(super) const CONTEXT: usize = 12;
pub(super) const LEN: usize = CONTEXT + 64;

/// Steps are kept in quarters of a pixel.
const PIXEL: i16 = 4;
/// A step that takes this long is a rest.
const REST_MS: f32 = 250.0;
/// At 240 Hz and above, a few steps are over before a hand can waver.
const HASTY_MS: f32 = 4.5;

#[derive(Clone, Debug)]
pub(super) struct Steps {
    x: [i16; LEN],
    y: [i16; LEN],
    ms: [i16; LEN],
}

impl Steps {
    pub(super) const AT_REST: Self = Self { x: [0; LEN], y: [0; LEN], ms: [i16::MAX; LEN] };

    /// Returns whether the pointer moved at all.
    #[inline]
    pub(super) fn set(&mut self, index: usize, from: Point, to: Point, ms: i64) -> bool {
        let narrow = |pixels: f32| (pixels * f32::from(PIXEL)) as i16;
        let (x, y) = (narrow(to.x - from.x), narrow(to.y - from.y));
        (self.x[index], self.y[index]) = (x, y);
        self.ms[index] = ms.clamp(0, i16::MAX.into()) as i16;
        (x | y) != 0
    }

    pub(super) fn keep_context(&mut self) {
        for column in [&mut self.x, &mut self.y, &mut self.ms] {
            column.copy_within(LEN - CONTEXT.., 0);
        }
    }

    /// The device's own pixel. On a scaled display it is larger than one, and so is its rounding.
    #[inline(always)]
    fn grain(&self) -> f32 {
        // Zero wraps around, and so is never the least.
        let size = |part: &i16| part.unsigned_abs().wrapping_sub(1);
        let least = |parts: &[i16; LEN]| parts.iter().map(size).fold(u16::MAX, u16::min);
        let (least, pixel) = (f32::from(least(&self.x).min(least(&self.y))) + 1.0, PIXEL.into());
        if (pixel..=4.0 * pixel).contains(&least) { least } else { pixel }
    }
}

pub(super) fn count(steps: &Steps) -> [Count; PATH_RULES.len()] {
    stillme_kernels::vectorised(
        #[inline(always)]
        || {
            let path = Path::new(steps);
            let mut counts = [Count::default(); PATH_RULES.len()];
            for i in CONTEXT..LEN {
                let findings = [
                    path.constant(i),
                    path.glide(i),
                    path.sweep(i),
                    path.flick(i),
                    path.ruler(i),
                    path.zigzag(i),
                    path.random_delays(i),
                    path.sampled_curve(i),
                    path.leap(i),
                ];
                for (count, Finding { occasion, seen }) in counts.iter_mut().zip(findings) {
                    count.occasions += u32::from(occasion);
                    count.seen += u32::from(occasion & seen);
                }
            }
            counts
        },
    )
}

struct Finding {
    occasion: bool,
    seen: bool,
}

type Column = [f32; LEN];

/// Lengths are in the device's pixels. From `speed` on, entry `i` is of steps `i - 2` to `i`.
struct Path {
    x: Column,
    y: Column,
    ms: Column,
    /// Pixels for each step.
    speed: Column,
    mean_ms: Column,
    longest_ms: Column,
    /// The change in the change of the step, along and across the path.
    surge: Column,
    sway: Column,
    /// The same for the velocity, which allows for each step's time.
    timed_surge: Column,
    timed_sway: Column,
}

impl Path {
    #[inline(always)]
    fn new(steps: &Steps) -> Self {
        let zero = [0.0; LEN];
        let (mut x, mut y, mut ms, mut vx, mut vy) = (zero, zero, zero, zero, zero);
        let scale = 1.0 / steps.grain();
        for i in 0..LEN {
            (x[i], y[i]) = (f32::from(steps.x[i]) * scale, f32::from(steps.y[i]) * scale);
            ms[i] = f32::from(steps.ms[i]);
            let rate = 1.0 / ms[i].max(1.0);
            (vx[i], vy[i]) = (x[i] * rate, y[i] * rate);
        }
        let (mut speed, mut mean_ms, mut longest_ms) = (zero, zero, zero);
        let (mut surge, mut sway, mut timed_surge, mut timed_sway) = (zero, zero, zero, zero);
        for i in 2..LEN {
            let (chord_x, chord_y) = (sum::<3>(&x, i), sum::<3>(&y, i));
            let chord = (chord_x * chord_x + chord_y * chord_y).sqrt() + 1e-3;
            let (ahead_x, ahead_y) = (chord_x * (1.0 / chord), chord_y * (1.0 / chord));
            let split = |x: f32, y: f32| (x * ahead_x + y * ahead_y, x * ahead_y - y * ahead_x);
            let shortest_ms = ms[i].min(ms[i - 1]).min(ms[i - 2]).max(1.0);
            speed[i] = chord * (1.0 / 3.0);
            mean_ms[i] = sum::<3>(&ms, i) * (1.0 / 3.0);
            longest_ms[i] = ms[i].max(ms[i - 1]).max(ms[i - 2]);
            (surge[i], sway[i]) = split(bend(&x, i), bend(&y, i));
            (timed_surge[i], timed_sway[i]) =
                split(bend(&vx, i) * shortest_ms, bend(&vy, i) * shortest_ms);
        }
        Self { x, y, ms, speed, mean_ms, longest_ms, surge, sway, timed_surge, timed_sway }
    }

    /// The same step again after the same time, but for rounding on the minor axis.
    #[inline(always)]
    fn constant(&self, i: usize) -> Finding {
        let change = |column: &Column| (column[i] - column[i - 1]).abs();
        let major = |i: usize| self.x[i].abs().max(self.y[i].abs());
        let same_step = (change(&self.x).max(change(&self.y)) <= 1.0) & (major(i) == major(i - 1));
        let same_time = (change(&self.ms) <= 0.25 * self.ms[i]) & (self.ms[i] > HASTY_MS);
        Finding { occasion: true, seen: same_step & same_time }
    }

    /// Smooth over twelve steps, in which a hand makes a correction. Taking four steps as one
    /// sees through slight jitter.
    #[inline(always)]
    fn glide(&self, i: usize) -> Finding {
        let bend = |c: &Column| sum::<4>(c, i) - 2.0 * sum::<4>(c, i - 4) + sum::<4>(c, i - 8);
        let stride = square(sum::<4>(&self.x, i), sum::<4>(&self.y, i)).sqrt();
        let moving = self.moving(i) & self.moving(i - 3) & self.moving(i - 6) & self.moving(i - 9);
        let allowed = 3.0 + 0.1 * stride;
        let smooth = square(bend(&self.x), bend(&self.y)) <= allowed * allowed;
        Finding { occasion: moving & (stride >= 10.0), seen: smooth & self.unhurried(i) }
    }

    /// Fast and very smooth. People spend most steps starting and homing in.
    #[inline(always)]
    fn sweep(&self, i: usize) -> Finding {
        self.fast_and_smooth(i, 12.0, 0.2)
    }

    /// Very fast and fairly smooth: a curve drawn with a few points.
    #[inline(always)]
    fn flick(&self, i: usize) -> Finding {
        self.fast_and_smooth(i, 25.0, 0.6)
    }

    /// Six steps on one line, to the pixel. Lines near an axis are left out: people do draw those.
    #[inline(always)]
    fn ruler(&self, i: usize) -> Finding {
        let [(ax, ay), (bx, by)] = [
            (sum::<3>(&self.x, i), sum::<3>(&self.y, i)),
            (sum::<3>(&self.x, i - 3), sum::<3>(&self.y, i - 3)),
        ];
        let slanted = (ax + bx).abs().min((ay + by).abs()) > 15.0;
        let area = ax * by - ay * bx;
        Finding {
            occasion: self.moving(i) & self.moving(i - 3) & slanted,
            seen: (area * area < square(ax + bx, ay + by)) & self.unhurried(i),
        }
    }

    /// From side to side with each step: noise added to the positions.
    #[inline(always)]
    fn zigzag(&self, i: usize) -> Finding {
        let (across, along) = (self.sway[i] - self.sway[i - 1], self.surge[i] - self.surge[i - 1]);
        let turns = self.sway[i] * self.sway[i - 1] < 0.0;
        Finding {
            occasion: self.moving(i) & self.moving(i - 1),
            seen: turns & (across.abs() > 5.0) & (across.abs() > 0.5 * along.abs()),
        }
    }

    /// Even steps at uneven times: delays drawn apart from the path.
    #[inline(always)]
    fn random_delays(&self, i: usize) -> Finding {
        self.even_despite_timing(i, &self.surge, &self.sway)
    }

    /// An even velocity at uneven times: a formula evaluated at random moments.
    #[inline(always)]
    fn sampled_curve(&self, i: usize) -> Finding {
        self.even_despite_timing(i, &self.timed_surge, &self.timed_sway)
    }

    /// Straight to the target, or along a path in no time.
    #[inline(always)]
    fn leap(&self, i: usize) -> Finding {
        let reach: f32 = if self.mean_ms[i] <= 2.0 { 6.0 } else { 60.0 };
        Finding { occasion: true, seen: square(self.x[i], self.y[i]) > reach * reach }
    }

    #[inline(always)]
    fn fast_and_smooth(&self, i: usize, least_speed: f32, most_jerk: f32) -> Finding {
        let allowed = most_jerk * self.speed[i];
        let smooth = square(self.surge[i], self.sway[i]) <= allowed * allowed;
        Finding { occasion: self.moving(i), seen: (self.speed[i] >= least_speed) & smooth }
    }

    /// Even: no rougher along the path than noise and rounding make it across.
    #[inline(always)]
    fn even_despite_timing(&self, i: usize, surge: &Column, sway: &Column) -> Finding {
        let noise = 0.75 * (sway[i].abs() + sway[i - 1].abs()) + 2.0;
        let uneven_times = bend(&self.ms, i).abs() > 0.2 * (self.mean_ms[i] + 1.0);
        Finding {
            occasion: self.moving(i) & self.moving(i - 1) & (self.speed[i] >= 8.0),
            seen: (surge[i].abs() <= noise) & uneven_times,
        }
    }

    #[inline(always)]
    fn moving(&self, i: usize) -> bool {
        self.longest_ms[i] < REST_MS
    }

    #[inline(always)]
    fn unhurried(&self, i: usize) -> bool {
        self.mean_ms[i] > HASTY_MS
    }
}

/// Of the `N` entries up to `i`.
#[inline(always)]
fn sum<const N: usize>(column: &Column, i: usize) -> f32 {
    (1..N).fold(column[i], |sum, back| sum + column[i - back])
}

/// The second difference.
#[inline(always)]
fn bend(column: &Column, i: usize) -> f32 {
    column[i] - 2.0 * column[i - 1] + column[i - 2]
}

#[inline(always)]
fn square(x: f32, y: f32) -> f32 {
    x * x + y * y
}
