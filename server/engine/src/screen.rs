//! Screens a session's input for scripts, replays and copied cookies.

use crate::{Batch, Millis, Reason, Reasons};
use parking_lot::Mutex;
use stillme_events::{Events, Run};
use stillme_guard::replay::{ReplayCheck, Strokes, Words};
use stillme_guard::script::{KeyCheck, PathCheck};
use stillme_guard::{Alarm, ClockCheck, DeviceCheck, Flag};

pub use stillme_guard::replay::ReplayMemory;

/// Remembers an enrolment recording.
pub fn remember(memory: &mut ReplayMemory, events: Events<'_>) {
    ReplayCheck::<Strokes>::default().watch(events.pointer, |seen| memory.recall_or_remember(seen));
    ReplayCheck::<Words>::default().watch(events.keys, |seen| memory.recall_or_remember(seen));
}

#[derive(Default)]
pub(crate) struct Screen {
    pointer: Option<Box<(PathCheck, ReplayCheck<Strokes>)>>,
    typing: Option<Box<(KeyCheck, ReplayCheck<Words>)>>,
    clock: ClockCheck,
    devices: DeviceCheck,
    /// What the present batch's arrival showed. It holds for each of its events.
    is_ahead: bool,
    is_concurrent: bool,
    /// In the order of [`REASONS`].
    flags: [Flag; REASONS.len()],
}

const REASONS: [Reason; 4] =
    [Reason::Automation, Reason::Replay, Reason::ClockAhead, Reason::ConcurrentDevices];

impl Screen {
    pub(crate) fn prefetch(&self) {
        self.pointer.iter().for_each(|checks| stillme_kernels::prefetch(&**checks));
    }

    /// Sees each new batch of a live session before its events.
    pub(crate) fn arrive(&mut self, batch: &Batch<'_>, now: Millis) {
        // Application events may come from the application's own server.
        let has_input = !(batch.events.pointer.is_empty() && batch.events.keys.is_empty());
        self.is_ahead = self.clock.arrive(batch.collector, batch.events, now);
        self.is_concurrent = has_input && self.devices.arrive(batch.device, now);
    }

    /// Sees every event once, in order. `remember` is false in dry runs.
    pub(crate) fn watch(&mut self, run: Run<'_>, memory: &Mutex<ReplayMemory>, remember: bool) {
        let recall = |seen: &_| match remember {
            true => memory.lock().recall_or_remember(seen),
            false => memory.lock().recall(seen),
        };
        let (scripted, replayed) = match run {
            Run::Pointer(events) => {
                let (script, replay) = &mut **self.pointer.get_or_insert_default();
                (script.watch(events), replay.watch(events, recall))
            }
            Run::Keys(keys) => {
                let (script, replay) = &mut **self.typing.get_or_insert_default();
                (script.watch(keys), replay.watch(keys, recall))
            }
            Run::App(_) => (None, None),
        };
        let throughout = |found: bool| found.then_some(Alarm { events_since: 0 });
        let alarms =
            [scripted, replayed, throughout(self.is_ahead), throughout(self.is_concurrent)];
        for (flag, alarm) in self.flags.iter_mut().zip(alarms) {
            flag.note(run.len(), alarm);
        }
    }

    /// What is wrong with the recent input. Read at the end of each chunk.
    pub(crate) fn flags(&mut self) -> Reasons {
        let raised = REASONS.into_iter().zip(self.flags).filter(|(_, flag)| flag.is_raised());
        raised.fold(Reasons::NONE, |reasons, (reason, _)| reasons | reason)
    }

    /// Starts afresh, after a passed challenge. The replay checks keep their place: only more of
    /// the same replay can make them object.
    pub(crate) fn reset(&mut self) {
        self.pointer.iter_mut().for_each(|checks| checks.0 = PathCheck::default());
        self.typing.iter_mut().for_each(|checks| checks.0 = KeyCheck::default());
        self.clock.forgive();
        self.devices = DeviceCheck::default();
        (self.is_ahead, self.is_concurrent, self.flags) = Default::default();
    }
}

#[test]
fn a_session_spends_at_most_a_kibibyte_on_screening() {
    let pointer = size_of::<(PathCheck, ReplayCheck<Strokes>)>();
    let typing = size_of::<(KeyCheck, ReplayCheck<Words>)>();
    assert!(size_of::<Screen>() + pointer + typing <= 1024);
}
