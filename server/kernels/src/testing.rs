//! Shared by the kernels' tests.

use pulp::Arch;

/// Every instruction set that this CPU can run.
pub fn architectures() -> Vec<Arch> {
    let mut all = vec![Arch::Scalar, Arch::new()];
    #[cfg(target_arch = "x86_64")]
    all.extend(pulp::x86::V3::try_new().map(Arch::V3));
    all
}

/// Irregular values from -1 to 1.
pub fn noise(len: usize, seed: usize) -> Vec<f32> {
    (0..len).map(|index| ((index * index + 31 * seed + 1) as f64).sin() as f32).collect()
}

#[track_caller]
pub fn assert_close(actual: f32, expected: f64, tolerance: f64) {
    assert!((f64::from(actual) - expected).abs() <= tolerance, "{actual} is not {expected}");
}
