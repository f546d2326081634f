//! The users of a run, and what each of their sessions sends.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Result, ensure};
use prost::Message;
use prost::bytes::Bytes;
use stillme_events::{Events, PointerEvent, Recording};
use stillme_proto::v1;
use stillme_recordings::simulate::Person;

use crate::streams::Batch;

pub const BATCH_EVENTS: usize = 30;
/// What the default model needs.
const ENROLMENT_EVENTS: usize = 3_000;
const MOST_ENROLMENT_EVENTS: usize = 100_000;
const CHUNK_EVENTS: usize = 100;
/// The wait between two recordings of one person.
const PAUSE_MS: i64 = 1_000;

type Script = Box<dyn Iterator<Item = PointerEvent>>;

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// Enrol fewer users than there are sessions, and give each several.
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    users: Option<u32>,
    /// Play the pointer events of DIR/<user>/<recording> instead of simulated people.
    #[arg(long, value_name = "DIR", conflicts_with = "users")]
    recordings: Option<PathBuf>,
}

/// Session `n` belongs to user `n % users`.
#[derive(Clone)]
pub struct Crowd {
    pub users: usize,
    pub sessions: usize,
    /// Keeps this run's ids apart from any others on the server.
    run: u64,
    /// Rises with each load, so that nobody repeats their own input.
    visit: u64,
    /// Empty for simulated people. Each event's time is the wait before it.
    recorded: Arc<[Vec<PointerEvent>]>,
}

impl Crowd {
    pub fn new(options: &Options, sessions: usize) -> Result<Self> {
        let recorded = options.recordings.as_deref().map(read_people).transpose()?;
        let users = recorded.as_ref().map(Vec::len).or(options.users.map(|users| users as usize));
        let run = SystemTime::UNIX_EPOCH.elapsed()?.as_millis() as u64;
        let users = users.unwrap_or(sessions).min(sessions);
        Ok(Self { users, sessions, run, visit: 0, recorded: recorded.unwrap_or_default().into() })
    }

    pub fn is_simulated(&self) -> bool {
        self.recorded.is_empty()
    }

    pub fn user_id(&self, user: usize) -> String {
        format!("loadtest-{:x}-{user}", self.run)
    }

    /// The same people and sessions, going on with other input.
    pub fn later(&self) -> Self {
        Self { visit: self.visit + 1, ..self.clone() }
    }

    /// `login` counts the times that the session has ended and begun again.
    pub fn opening(&self, session: usize, login: u64) -> v1::OpenSessionRequest {
        v1::OpenSessionRequest {
            session_id: format!("loadtest-{:x}-s{session}-{login}", self.run),
            user_id: self.user_id(session % self.users),
            simulated: true,
            ..Default::default()
        }
    }

    /// Of recordings, the first half is for enrolment and the second is played.
    pub fn enrolment(&self, user: usize) -> Recording {
        let Some(waits) = self.recorded.get(user % self.recorded.len().max(1)) else {
            return Person::new(user as u64).session(0, ENROLMENT_EVENTS);
        };
        let waits = waits.iter().copied().take((waits.len() / 2).min(MOST_ENROLMENT_EVENTS));
        Recording { pointer: timed(waits, 0).collect(), ..Recording::default() }
    }

    pub fn actors(&self) -> Vec<Actor> {
        let actor = |session| Actor {
            session,
            id: self.opening(session, 0).session_id.into(),
            script: self.script(session % self.users, session, 0),
            sequence: 0,
            last_ms: 0,
        };
        (0..self.sessions).map(actor).collect()
    }

    /// Someone else goes on: a simulated person who never enrolled, or the next recorded one.
    pub fn take_over(&self, actor: &mut Actor) {
        let stranger = match self.recorded.len() {
            0 => self.users + actor.session,
            people => (actor.session % self.users + 1) % people,
        };
        actor.script = self.script(stranger, actor.session, actor.last_ms);
    }

    fn script(&self, person: usize, session: usize, start_ms: i64) -> Script {
        if self.is_simulated() {
            let events =
                Person::new(person as u64).pointer((self.visit << 32) + 1 + session as u64);
            return Box::new(events.starting_at(start_ms));
        }
        let (recorded, half) = (self.recorded.clone(), self.recorded[person].len() / 2);
        let places = (half * session / self.sessions..).map(move |step| half + step % half);
        Box::new(timed(places.map(move |place| recorded[person][place]), start_ms))
    }
}

/// Makes one session's batches.
pub struct Actor {
    session: usize,
    id: Bytes,
    script: Script,
    sequence: u64,
    last_ms: i64,
}

impl Actor {
    /// First batches differ in size, so that the sessions do not all complete their chunks at once.
    pub fn first_batch(&mut self) -> Batch {
        self.batch(1 + self.session * 37 % CHUNK_EVENTS)
    }

    pub fn next_batch(&mut self) -> Batch {
        self.batch(BATCH_EVENTS)
    }

    pub fn next_events(&mut self) -> Vec<PointerEvent> {
        self.events(BATCH_EVENTS)
    }

    /// Returns the id that the session had.
    pub fn rename(&mut self, id: &str) -> String {
        String::from_utf8_lossy(&std::mem::replace(&mut self.id, id.to_owned().into())).into()
    }

    fn events(&mut self, count: usize) -> Vec<PointerEvent> {
        let mut pointer = Vec::with_capacity(count);
        pointer.extend(self.script.by_ref().take(count));
        self.last_ms = pointer.last().map_or(self.last_ms, |event| event.time_ms);
        pointer
    }

    fn batch(&mut self, events: usize) -> Batch {
        let pointer = self.events(events);
        self.sequence += 1;
        let events = v1::Events::encode_from(Events { pointer: &pointer, ..Events::default() });
        Batch {
            session_id: self.id.clone(),
            session: self.session as u64,
            sequence: self.sequence,
            events: events.encode_to_vec().into(),
        }
    }
}

fn read_people(dir: &Path) -> Result<Vec<Vec<PointerEvent>>> {
    let mut people = Vec::new();
    for person in stillme_recordings::people(dir)? {
        let mut waits = Vec::new();
        for path in &person.recordings {
            let mut before = None;
            waits.extend(stillme_recordings::read(path)?.pointer.into_iter().map(|event| {
                let wait = before.replace(event.time_ms).map(|before| event.time_ms - before);
                PointerEvent { time_ms: wait.unwrap_or(PAUSE_MS), ..event }
            }));
        }
        let (name, events, needed) = (person.name, waits.len(), 2 * ENROLMENT_EVENTS);
        ensure!(events >= needed, "{name:?} has {events} pointer events, and needs {needed}");
        people.push(waits);
    }
    ensure!(people.len() > 1, "{} has one person, and a takeover needs two", dir.display());
    Ok(people)
}

fn timed(
    waits: impl Iterator<Item = PointerEvent>,
    start_ms: i64,
) -> impl Iterator<Item = PointerEvent> {
    waits.scan(start_ms, |clock_ms, event| {
        *clock_ms = clock_ms.saturating_add(event.time_ms);
        Some(PointerEvent { time_ms: *clock_ms, ..event })
    })
}
