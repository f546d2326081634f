//! Detects input that no person is making now: scripts, replays, and a session in two places.
//!
//! Nothing here is fitted. Results depend on the sequence of events, not on how it is split
//! between calls. docs/threat-model.md explains each check.

mod clock;
mod devices;
mod flag;
pub mod replay;
pub mod script;

pub use clock::ClockCheck;
pub use devices::DeviceCheck;
pub use flag::{Alarm, Flag};
