//! Events of several kinds, in the one order in which they are judged.

use crate::{AppEvent, Keystroke, PointerEvent};

/// The events of one session, or of a part of one.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Recording {
    pub pointer: Vec<PointerEvent>,
    pub keys: Vec<Keystroke>,
    pub app: Vec<AppEvent>,
}

impl Recording {
    pub fn events(&self) -> Events<'_> {
        Events { pointer: &self.pointer, keys: &self.keys, app: &self.app }
    }

    pub fn append(&mut self, later: Recording) {
        self.pointer.extend(later.pointer);
        self.keys.extend(later.keys);
        self.app.extend(later.app);
    }

    pub fn clear(&mut self) {
        self.pointer.clear();
        self.keys.clear();
        self.app.clear();
    }
}

/// A borrowed [`Recording`].
///
/// Each kind keeps its own order. Between kinds, the earliest waiting event goes first, and on a
/// tie pointer goes before keys before application. That rule has no memory, so cutting the
/// sequence into batches does not change it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Events<'a> {
    pub pointer: &'a [PointerEvent],
    pub keys: &'a [Keystroke],
    pub app: &'a [AppEvent],
}

/// Consecutive events of one kind.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Run<'a> {
    Pointer(&'a [PointerEvent]),
    Keys(&'a [Keystroke]),
    App(&'a [AppEvent]),
}

impl Run<'_> {
    pub fn len(&self) -> usize {
        match self {
            Run::Pointer(events) => events.len(),
            Run::Keys(keys) => keys.len(),
            Run::App(events) => events.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl<'a> Events<'a> {
    pub fn len(&self) -> usize {
        self.pointer.len() + self.keys.len() + self.app.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Consecutive batches of at most `size` events.
    pub fn batches(mut self, size: usize) -> impl Iterator<Item = Events<'a>> {
        std::iter::from_fn(move || (!self.is_empty()).then(|| self.take(size.max(1))))
    }

    /// Removes the first `count` events, or all if there are fewer, and returns them.
    pub fn take(&mut self, count: usize) -> Events<'a> {
        let whole = *self;
        while self.next_run(count - (whole.len() - self.len())).is_some() {}
        Events {
            pointer: &whole.pointer[..whole.pointer.len() - self.pointer.len()],
            keys: &whole.keys[..whole.keys.len() - self.keys.len()],
            app: &whole.app[..whole.app.len() - self.app.len()],
        }
    }

    /// Removes the next run, cut at `limit` events, and returns it.
    pub fn next_run(&mut self, limit: usize) -> Option<Run<'a>> {
        if limit == 0 {
            return None;
        }
        let heads = [
            self.pointer.first().map(|event| (event.time_ms, 0)),
            self.keys.first().map(|key| (key.press_ms, 1)),
            self.app.first().map(|event| (event.time_ms, 2)),
        ];
        let first = heads.into_iter().flatten().min()?;
        let rival = heads.into_iter().flatten().filter(|head| *head != first).min();
        Some(match first.1 {
            0 => Run::Pointer(take_before(&mut self.pointer, limit, rival, |e| (e.time_ms, 0))),
            1 => Run::Keys(take_before(&mut self.keys, limit, rival, |e| (e.press_ms, 1))),
            _ => Run::App(take_before(&mut self.app, limit, rival, |e| (e.time_ms, 2))),
        })
    }
}

/// An event's time, then its kind's place in a tie.
type Rank = (i64, u8);

fn take_before<'a, E>(
    events: &mut &'a [E],
    limit: usize,
    rival: Option<Rank>,
    rank: impl Fn(&E) -> Rank,
) -> &'a [E] {
    let most = limit.min(events.len());
    let count = rival
        .and_then(|rival| events[..most].iter().position(|event| rank(event) > rival))
        .unwrap_or(most);
    let (run, rest) = events.split_at(count);
    *events = rest;
    run
}
