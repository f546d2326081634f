//! Screens a session's input for scripts, replays and copied cookies.

use crate::{Batch, Millis, Reasons};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use stillme_events::{Events, Run};

/// What is remembered of a user's earlier input, to recognise it when it is played again.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ReplayMemory {}

impl ReplayMemory {
    /// Grows whenever something is remembered, so that the server knows when to store it.
    pub fn revision(&self) -> u64 {
        0
    }
}

/// Remembers an enrolment recording.
pub fn remember(_memory: &mut ReplayMemory, _events: Events<'_>) {}

#[derive(Default)]
pub(crate) struct Screen {}

impl Screen {
    /// Sees each new batch of a live session before its events.
    pub(crate) fn arrive(&mut self, _batch: &Batch<'_>, _now: Millis) {}

    /// Sees every event once, in order. `remember` is false in dry runs.
    pub(crate) fn watch(&mut self, _run: Run<'_>, _memory: &Mutex<ReplayMemory>, _remember: bool) {}

    /// The next event is on another clock and in another frame.
    pub(crate) fn interrupt(&mut self) {}

    /// What is wrong with the recent input. Read at the end of each chunk.
    pub(crate) fn flags(&mut self) -> Reasons {
        Reasons::NONE
    }

    /// Starts afresh, after a passed challenge.
    pub(crate) fn reset(&mut self) {}
}
