//! A user's fingerprints, in a hash table that grows up to a limit and then forgets at random.

use super::{Sighting, mix};
use serde::{Deserialize, Serialize};

/// A bucket is the size of a cache line.
const SLOTS: usize = 16;
/// 48 KiB in all.
const MOST_BUCKETS: usize = 768;
/// An entry is a fingerprint above a place, or zero.
const PLACE_BITS: u32 = 10;
const PLACE_MASK: u32 = (1 << PLACE_BITS) - 1;

/// What is remembered of a user's earlier input, to recognise it when it is played again.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ReplayMemory {
    /// Bytes, because postcard would spend five on a `u32` this large.
    buckets: Vec<[[u8; 4]; SLOTS]>,
    revision: u64,
}

/// Never zero, and with the bits of a place clear.
#[derive(Clone, Copy, Debug)]
pub(super) struct Fingerprint(u32);

/// A gesture's number in its session. It wraps around.
#[derive(Clone, Copy, Debug, Default)]
pub struct Place(u32);

impl ReplayMemory {
    /// Grows whenever something is remembered, so that the server knows when to store it.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    pub fn bytes(&self) -> usize {
        size_of_val(self.buckets.as_slice())
    }

    /// Starts loading what [`recall`](Self::recall) will read into the CPU's cache.
    pub fn prefetch(&self, sighting: &Sighting) {
        for Fingerprint(wanted) in sighting.fingerprints {
            self.buckets.get(self.index(wanted)).into_iter().for_each(stillme_kernels::prefetch);
        }
    }

    /// Where these gestures were seen before.
    pub fn recall(&self, sighting: &Sighting) -> Option<Place> {
        let mut found = 0;
        // The first fingerprint wins. Without an early exit, the loads overlap.
        for Fingerprint(wanted) in sighting.fingerprints.into_iter().rev() {
            // At most one entry matches.
            let mut matching = 0;
            for slot in self.buckets.get(self.index(wanted))? {
                let entry = u32::from_le_bytes(*slot);
                matching |= if entry & !PLACE_MASK == wanted { entry } else { 0 };
            }
            found = if matching == 0 { found } else { matching };
        }
        (found != 0).then_some(Place(found & PLACE_MASK))
    }

    pub fn recall_or_remember(&mut self, sighting: &Sighting) -> Option<Place> {
        let place = self.recall(sighting);
        if place.is_none() {
            self.revision = self.revision.wrapping_add(1);
            self.insert(sighting.fingerprints[0].0 | sighting.place.0);
        }
        place
    }

    /// Forgetting at random thins old sessions out evenly, so a longer replay is still found.
    fn insert(&mut self, entry: u32) {
        let index = self.index(entry);
        let full_grown = self.buckets.len() >= MOST_BUCKETS;
        let victim = full_grown.then(|| (mix(self.revision) >> 32) as usize % SLOTS);
        let slot = self.buckets.get_mut(index).and_then(|bucket| {
            let free = bucket.iter().position(|slot| *slot == [0; 4]);
            bucket.get_mut(free.or(victim)?)
        });
        match slot {
            Some(slot) => *slot = entry.to_le_bytes(),
            None => {
                self.grow();
                self.insert(entry);
            }
        }
    }

    fn grow(&mut self) {
        let larger = vec![[[0; 4]; SLOTS]; (2 * self.buckets.len()).clamp(1, MOST_BUCKETS)];
        let old = std::mem::replace(&mut self.buckets, larger);
        let entries = old.into_iter().flatten().map(u32::from_le_bytes);
        entries.filter(|entry| *entry != 0).for_each(|entry| self.insert(entry));
    }

    fn index(&self, entry: u32) -> usize {
        ((u64::from(entry & !PLACE_MASK) * self.buckets.len() as u64) >> 32) as usize
    }
}

impl Fingerprint {
    pub(super) fn from_hash(hash: u64) -> Self {
        Self(((hash >> 32) as u32 & !PLACE_MASK).max(PLACE_MASK + 1))
    }
}

impl Place {
    pub(super) fn from_hash(hash: u64) -> Self {
        Self((hash >> 32) as u32 & PLACE_MASK)
    }

    pub(super) fn next(self) -> Self {
        Self((self.0 + 1) & PLACE_MASK)
    }

    pub(super) fn minus(self, other: Self) -> Self {
        Self(self.0.wrapping_sub(other.0) & PLACE_MASK)
    }

    /// Jitter splits or joins a gesture now and then.
    pub(super) fn is_near(self, other: Self) -> bool {
        self.minus(other).0.min(other.minus(self).0) <= 2
    }
}
