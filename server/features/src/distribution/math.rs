//! Approximations that the compiler can vectorise.

use std::f32::consts::{FRAC_PI_2, PI};

/// For positive, normal values. Exact at powers of two, and within 0.002 between them.
#[inline(always)]
pub(super) fn log2(value: f32) -> f32 {
    let bits = value.to_bits();
    let exponent = ((bits >> 23) as i32 - 127) as f32;
    let part = f32::from_bits(bits & 0x007f_ffff | 0x3f80_0000) - 1.0;
    exponent + part + part * (1.0 - part) * (0.4229 - 0.1562 * part)
}

/// The scale of times and lengths that may be zero.
#[inline(always)]
pub(super) fn log2_1p(value: f32) -> f32 {
    log2(value + 1.0)
}

/// Within 0.002 radians; 0 at the origin.
#[inline(always)]
pub(super) fn atan2(y: f32, x: f32) -> f32 {
    let steep = y.abs() > x.abs();
    let (short, long) = if steep { (x.abs(), y.abs()) } else { (y.abs(), x.abs()) };
    let ratio = short / (long + 1e-12);
    let octant = ratio * (PI / 4.0 + (1.0 - ratio) * (0.2447 + 0.0663 * ratio));
    let quadrant = if steep { FRAC_PI_2 - octant } else { octant };
    (if x < 0.0 { PI - quadrant } else { quadrant }).copysign(y)
}

/// A signed square root that is linear within `knee` of zero. It gives small values more bins.
#[inline(always)]
pub(super) fn compress(value: f32, knee: f32) -> f32 {
    value / (value.abs() + knee).sqrt()
}

/// The nearest whole number, from 0 up to 2²². It costs less than a cast.
#[inline(always)]
pub(super) fn rounded(value: f32) -> u32 {
    (value + 12_582_912.0).to_bits() & 0x003f_ffff
}

/// Unlike `f32::max`, one instruction.
#[inline(always)]
pub(super) fn larger(a: f32, b: f32) -> f32 {
    if a > b { a } else { b }
}

#[inline(always)]
pub(super) fn smaller(a: f32, b: f32) -> f32 {
    if a < b { a } else { b }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn approximations_are_as_close_as_stated() {
        for step in 0..4000 {
            let value = 1.005f32.powi(step) / 100.0;
            assert!((log2(value) - value.log2()).abs() < 0.002, "{value}");
            let (y, x) = (step as f32 / 300.0).sin_cos();
            assert!((atan2(y * value, x * value) - y.atan2(x)).abs() < 0.002, "{y} {x}");
        }
        assert_eq!((log2(8.0), atan2(0.0, 0.0)), (3.0, 0.0));
    }
}
