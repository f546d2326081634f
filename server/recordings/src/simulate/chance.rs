//! The two sources of variety: a person's habits, and the luck of the moment.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::StandardNormal;

/// How far a habit strays in one session, as a share of its range over all people.
const SESSION_DRIFT: f32 = 0.008;
/// Habits step by the square roots of the primes from here on, which keeps the first hundred seeds
/// further apart than the primes from 2 do.
const FIRST_PRIME: u32 = 17;

/// Deals out one person's habits, in a fixed order.
///
/// Each habit steps through its range by an irrational share from one seed to the next. Unlike
/// random draws, that never happens to give nearby seeds the same habits.
pub(super) struct Habits {
    person: u64,
    prime: u32,
    chance: Chance,
}

impl Habits {
    pub fn new(person: u64, chance: Chance) -> Self {
        // Without an offset, person 0 would be at the low end of every range.
        Self { person: person.wrapping_add(1_000_003), prime: FIRST_PRIME - 1, chance }
    }

    pub fn between(&mut self, low: f32, high: f32) -> f32 {
        let is_prime = |number: &u32| (2..*number).all(|by| !number.is_multiple_of(by));
        self.prime = (self.prime + 1..).find(is_prime).unwrap_or(2);
        let step = (f64::from(self.prime).sqrt().fract() * u64::MAX as f64) as u64 | 1;
        let share = self.person.wrapping_mul(step) as f32 / u64::MAX as f32;
        low + (high - low) * (share + SESSION_DRIFT * self.chance.normal()).clamp(0.0, 1.0)
    }

    /// Evenly spread on a log scale, as suits durations and sizes.
    pub fn scaled(&mut self, low: f32, high: f32) -> f32 {
        self.between(low.ln(), high.ln()).exp()
    }

    pub fn into_chance(self) -> Chance {
        self.chance
    }
}

#[derive(Clone, Debug)]
pub(super) struct Chance(ChaCha8Rng);

impl Chance {
    pub fn new(words: [u64; 3]) -> Self {
        let mut seed = [0; 32];
        for (bytes, word) in seed.chunks_exact_mut(8).zip(words) {
            bytes.copy_from_slice(&word.to_le_bytes());
        }
        Self(ChaCha8Rng::from_seed(seed))
    }

    pub fn normal(&mut self) -> f32 {
        self.0.sample(StandardNormal)
    }

    /// Log-normal: `spread` is roughly the relative deviation from `median`.
    pub fn around(&mut self, median: f32, spread: f32) -> f32 {
        median * (spread * self.normal()).exp()
    }

    pub fn between(&mut self, low: f32, high: f32) -> f32 {
        low + (high - low) * self.0.random::<f32>()
    }

    pub fn happens(&mut self, probability: f32) -> bool {
        self.0.random::<f32>() < probability
    }
}
