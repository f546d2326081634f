//! A block of a pointer's steps, and the measures of it that the traits are made of.

use stillme_events::Point;

/// Steps of the block before, which the longest trait looks back on.
pub const CONTEXT: usize = 12;
pub const LEN: usize = CONTEXT + 64;

/// Steps are kept in quarters of a pixel.
const PIXEL: i16 = 4;
/// A step that takes this long is a rest.
const REST_MS: f32 = 250.0;
/// At 240 Hz and above, a few steps are over before a hand can waver.
pub const HASTY_MS: f32 = 4.5;

#[derive(Clone, Debug)]
pub struct Steps {
    x: [i16; LEN],
    y: [i16; LEN],
    ms: [i16; LEN],
}

impl Steps {
    pub const AT_REST: Self = Self { x: [0; LEN], y: [0; LEN], ms: [i16::MAX; LEN] };

    /// Returns whether the pointer moved at all.
    #[inline]
    pub fn set(&mut self, index: usize, from: Point, to: Point, ms: i64) -> bool {
        // Adding 1.5 × 2²³ leaves the rounded number in the low bits, for less than a cast costs.
        // A step wider than any screen wraps around.
        let narrow = |pixels: f32| (pixels * f32::from(PIXEL) + 12_582_912.0).to_bits() as i16;
        let (x, y) = (narrow(to.x - from.x), narrow(to.y - from.y));
        (self.x[index], self.y[index]) = (x, y);
        self.ms[index] = ms.clamp(0, i16::MAX.into()) as i16;
        (x | y) != 0
    }

    pub fn keep_context(&mut self) {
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

pub type Column = [f32; LEN];

/// Lengths are in the device's pixels. From `speed` on, entry `i` is of steps `i - 2` to `i`.
pub struct Path {
    pub x: Column,
    pub y: Column,
    pub ms: Column,
    pub length_squared: Column,
    /// Pixels for each millisecond.
    pub vx: Column,
    pub vy: Column,
    /// Steps `i - 3` to `i` as one, and its length.
    pub stride_x: Column,
    pub stride_y: Column,
    pub stride: Column,
    /// Pixels for each step.
    pub speed: Column,
    pub mean_ms: Column,
    pub shortest_ms: Column,
    pub longest_ms: Column,
    /// The change in the change of the step, along and across the path.
    pub surge: Column,
    pub sway: Column,
}

impl Path {
    #[inline(always)]
    pub fn new(steps: &Steps) -> Self {
        let zero = [0.0; LEN];
        let [mut x, mut y, mut ms, mut length_squared, mut vx, mut vy] = [zero; 6];
        let scale = 1.0 / steps.grain();
        for i in 0..LEN {
            (x[i], y[i]) = (f32::from(steps.x[i]) * scale, f32::from(steps.y[i]) * scale);
            ms[i] = f32::from(steps.ms[i]);
            length_squared[i] = square(x[i], y[i]);
            let rate = 1.0 / ms[i].max(1.0);
            (vx[i], vy[i]) = (x[i] * rate, y[i] * rate);
        }
        let [mut stride, mut speed, mut mean_ms, mut shortest_ms, mut longest_ms] = [zero; 5];
        let [mut stride_x, mut stride_y, mut surge, mut sway] = [zero; 4];
        for i in 3..LEN {
            let (chord_x, chord_y) = (sum::<3>(&x, i), sum::<3>(&y, i));
            let chord = square(chord_x, chord_y).sqrt() + 1e-3;
            let (ahead_x, ahead_y) = (chord_x * (1.0 / chord), chord_y * (1.0 / chord));
            let split = |x: f32, y: f32| (x * ahead_x + y * ahead_y, x * ahead_y - y * ahead_x);
            (stride_x[i], stride_y[i]) = (chord_x + x[i - 3], chord_y + y[i - 3]);
            stride[i] = square(stride_x[i], stride_y[i]).sqrt();
            shortest_ms[i] = ms[i].min(ms[i - 1]).min(ms[i - 2]).max(1.0);
            speed[i] = chord * (1.0 / 3.0);
            mean_ms[i] = sum::<3>(&ms, i) * (1.0 / 3.0);
            longest_ms[i] = ms[i].max(ms[i - 1]).max(ms[i - 2]);
            (surge[i], sway[i]) = split(bend::<1>(&x, i), bend::<1>(&y, i));
        }
        Self {
            x,
            y,
            ms,
            length_squared,
            vx,
            vy,
            stride_x,
            stride_y,
            stride,
            speed,
            mean_ms,
            shortest_ms,
            longest_ms,
            surge,
            sway,
        }
    }

    /// What jitter and rounding do to the path.
    #[inline(always)]
    pub fn noise(&self, i: usize) -> f32 {
        0.5 * (self.sway[i].abs() + self.sway[i - 1].abs())
    }

    /// Beyond what a clock's rounding does to a steady mouse.
    #[inline(always)]
    pub fn unevenly_timed(&self, i: usize) -> bool {
        (bend::<1>(&self.ms, i).abs() > 0.2 * self.mean_ms[i] + 2.0) & self.unhurried(i)
    }

    #[inline(always)]
    pub fn moving(&self, i: usize) -> bool {
        self.longest_ms[i] < REST_MS
    }

    #[inline(always)]
    pub fn long_moving(&self, i: usize) -> bool {
        self.moving(i) & self.moving(i - 3) & self.moving(i - 6) & self.moving(i - 9)
    }

    /// Steps that share a time are from a mouse that is faster than the clock.
    #[inline(always)]
    pub fn unhurried(&self, i: usize) -> bool {
        (self.mean_ms[i] > HASTY_MS) & (self.shortest_ms[i] > 1.0)
    }
}

/// Of the `N` entries up to `i`.
#[inline(always)]
pub fn sum<const N: usize>(column: &Column, i: usize) -> f32 {
    (1..N).fold(column[i], |sum, back| sum + column[i - back])
}

/// The second difference.
#[inline(always)]
pub fn bend<const APART: usize>(column: &Column, i: usize) -> f32 {
    column[i] - 2.0 * column[i - APART] + column[i - 2 * APART]
}

#[inline(always)]
pub fn square(x: f32, y: f32) -> f32 {
    x * x + y * y
}
