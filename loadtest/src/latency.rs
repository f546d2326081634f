//! A distribution of waits.

use hdrhistogram::Histogram;
use std::time::Duration;

const LONGEST_MICROS: u64 = 3_600_000_000;

pub struct Latency(Histogram<u64>);

impl Latency {
    pub fn new() -> anyhow::Result<Self> {
        Ok(Self(Histogram::new_with_max(LONGEST_MICROS, 3)?))
    }

    pub fn note(&mut self, wait: Duration) {
        self.0.saturating_record(wait.as_micros() as u64);
    }

    pub fn clear(&mut self) {
        self.0.reset();
    }

    pub fn percentile_ms(&self, percentile: f64) -> Option<f64> {
        (!self.0.is_empty()).then(|| self.0.value_at_percentile(percentile) as f64 / 1000.0)
    }
}
