//! Tells a clock that ticks slowly from a pointer that is merely sampled slowly.

use super::Waiting;

/// A click is held for about 80 ms, so a slower tick leaves little of it.
const COARSE_TICK_MS: u16 = 30;

/// Whether events share timestamps, and all other gaps are whole numbers of one long tick.
pub(super) fn is_coarse(events: &[Waiting]) -> bool {
    let gaps = || events.iter().skip(1).map(|event| event.gap_ms);
    // Subtracting one sends the zeros to the far end.
    let tick = gaps().map(|gap| gap.wrapping_sub(1)).min().unwrap_or(0).saturating_add(1);
    let on_tick = |gap: u16| {
        let ticks = (f32::from(gap) / f32::from(tick) + 0.5) as u16;
        // A tick need not be a whole number of milliseconds, and long gaps add up that error.
        ticks > 8 || gap.abs_diff(ticks.saturating_mul(tick)) <= ticks
    };
    tick >= COARSE_TICK_MS && gaps().any(|gap| gap == 0) && gaps().all(on_tick)
}
