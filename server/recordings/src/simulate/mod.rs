//! Simulated people, for demos, tests and load. They say nothing about accuracy on real ones.
//!
//! ```
//! use stillme_recordings::simulate::Person;
//!
//! let owner = Person::new(1);
//! let enrolment = owner.session(0, 3_000);
//! let end_ms = enrolment.pointer[2_999].time_ms;
//! let takeover: Vec<_> = Person::new(2).pointer(0).starting_at(end_ms).take(500).collect();
//! assert!(takeover[0].time_ms >= end_ms);
//! ```

mod chance;
mod pointer;
mod typing;

use stillme_events::Recording;

use chance::{Chance, Habits};
pub use pointer::PointerStream;
pub use typing::TypingStream;

/// Somebody with habits of their own, which vary a little from session to session.
///
/// Equal seeds give equal events. So give each session its own seed: one that is used twice is a
/// replay.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Person {
    seed: u64,
}

impl Person {
    pub fn new(seed: u64) -> Self {
        Self { seed }
    }

    /// Endless pointer events from time 0, about 30 a second on average.
    pub fn pointer(&self, session: u64) -> PointerStream {
        PointerStream::new(Habits::new(self.seed, Chance::new([self.seed, session, 0])))
    }

    /// Endless keystrokes from time 0, a few a second.
    pub fn typing(&self, session: u64) -> TypingStream {
        TypingStream::new(Habits::new(self.seed, Chance::new([self.seed, session, 1])))
    }

    /// The first `events` of [`pointer`](Self::pointer).
    pub fn session(&self, session: u64, events: usize) -> Recording {
        Recording { pointer: self.pointer(session).take(events).collect(), ..Recording::default() }
    }

    /// The first `keystrokes` of [`typing`](Self::typing).
    pub fn typing_session(&self, session: u64, keystrokes: usize) -> Recording {
        Recording { keys: self.typing(session).take(keystrokes).collect(), ..Recording::default() }
    }
}
