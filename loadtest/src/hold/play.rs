//! Sends batches on schedule, and times the answers from when they were due. So a stall shows in
//! the latency of every batch that it holds up.

use anyhow::{Context, Result};
use stillme_client::ConnectOptions;
use stillme_eval::progress_bar;
use tokio::time::{Instant, sleep_until, timeout};

use super::lobby::{Lobby, Login};
use super::played::Played;
use super::schedule::Schedule;
use crate::crowd::{Actor, Crowd};
use crate::machine::{CpuClock, Footprint};
use crate::setup;
use crate::streams::{SILENCE, Streams};

/// How many seconds of batches may be unanswered before further ones are errors.
const MOST_BACKLOG_SECONDS: u64 = 10;
/// A generator that is behind reads answers after this many batches.
const BATCHES_IN_A_TURN: usize = 256;

#[derive(Clone, Copy)]
pub struct Plan<'a> {
    pub crowd: &'a Crowd,
    pub seconds: u64,
    pub streams: usize,
    pub takeover_percent: usize,
    /// How long a session lasts before its user logs in again.
    pub session_seconds: Option<u64>,
    /// Sessions are opened under the load, as after a restart, and not before it.
    pub opens_late: bool,
}

impl Plan<'_> {
    /// `beside` runs from the start of the measurement until it is done or the load ends.
    pub async fn play(
        &self,
        address: &ConnectOptions,
        footprint: &Footprint,
        beside: impl Future<Output = Result<()>>,
    ) -> Result<Played> {
        let (crowd, mut played) = (self.crowd, Played::new(self.crowd.sessions)?);
        let (mut actors, lobby) = (crowd.actors(), Lobby::new(address, crowd.sessions).await?);
        let first_batches: Vec<_> = actors.iter_mut().map(Actor::first_batch).collect();
        let mut streams = Streams::open(address, self.streams).await?;
        if self.opens_late {
            (0..crowd.sessions).for_each(|session| {
                lobby.enter(Login { session, before: None, opening: crowd.opening(session, 0) });
            });
        } else {
            setup::open_sessions(address, crowd).await?;
            streams.exchange(first_batches, &mut played.tally).await;
        }
        played.tally.start_measuring();

        let (server, generator) = (CpuClock::start(footprint.pid), CpuClock::own());
        let schedule = Schedule { start: Instant::now(), sessions: crowd.sessions as u64 };
        let mut run = Run { plan: self, schedule, actors, streams, lobby, footprint, played };
        tokio::select! {
            () = run.follow() => {}
            Err(error) = beside => return Err(error),
        }
        let Run { mut streams, lobby, mut played, .. } = run;
        while played.tally.unanswered > 0 {
            match streams.receive(Instant::now() + SILENCE).await {
                arrivals if arrivals.is_empty() => played.tally.give_up(),
                arrivals => played.note(schedule, arrivals),
            }
        }
        played.seconds = schedule.start.elapsed().as_secs_f64().max(self.seconds as f64);
        (played.server_cpu_seconds, played.generator_cpu_seconds) =
            (server.seconds(), generator.seconds());
        played.end_second(footprint);
        let opened = timeout(SILENCE, lobby.finish()).await.context("sessions were not opened")?;
        played.all_open = opened.context("cannot open a session")?;
        Ok(played)
    }

    /// The sessions with a takeover are spread evenly over all.
    pub fn takeover_second(&self, session: usize) -> Option<u64> {
        (session * self.takeover_percent % 100 < self.takeover_percent).then_some(self.seconds / 3)
    }

    /// The number of the login that the session begins in this second, if it begins one.
    fn new_login(&self, session: usize, second: u64) -> Option<u64> {
        let (age, length) = (second + 1, self.session_seconds?);
        let age = age + session as u64 % length;
        age.is_multiple_of(length).then_some(age / length)
    }
}

struct Run<'a> {
    plan: &'a Plan<'a>,
    schedule: Schedule,
    actors: Vec<Actor>,
    streams: Streams,
    lobby: Lobby,
    footprint: &'a Footprint,
    played: Played,
}

impl Run<'_> {
    async fn follow(&mut self) {
        let (schedule, seconds) = (self.schedule, self.plan.seconds);
        let bar = progress_bar(seconds as usize, "holding");
        let mut slots = (0..seconds * schedule.sessions).peekable();
        while let Some(&next) = slots.peek() {
            if schedule.second(next) > bar.position() {
                bar.inc(1);
                self.played.end_second(self.footprint);
            }
            let arrivals = self.streams.receive(schedule.due(next)).await;
            if arrivals.is_empty() {
                // It returns early once all streams have ended.
                sleep_until(schedule.due(next)).await;
            }
            self.played.note(schedule, arrivals);
            let now = Instant::now();
            let due = std::iter::from_fn(|| slots.next_if(|&slot| schedule.due(slot) <= now));
            due.take(BATCHES_IN_A_TURN).for_each(|slot| self.act(slot));
            tokio::task::yield_now().await;
        }
    }

    fn act(&mut self, slot: u64) {
        let Self { plan, schedule, streams, lobby, played, .. } = self;
        let (session, second) = (schedule.session(slot), schedule.second(slot));
        let actor = &mut self.actors[session];
        if plan.takeover_second(session) == Some(second) {
            plan.crowd.take_over(actor);
        }
        let batch = actor.next_batch();
        played.note_lag(schedule.due(slot).elapsed());
        if lobby.is_waiting(session) {
            // As a page does that has no session yet, it sends nothing.
        } else if let Some(login) = plan.new_login(session, second) {
            let opening = plan.crowd.opening(session, login);
            let before = Some(actor.rename(&opening.session_id));
            lobby.enter(Login { session, before, opening });
        } else if played.tally.unanswered < MOST_BACKLOG_SECONDS * schedule.sessions {
            streams.send(batch, &mut played.tally);
        } else {
            played.tally.fail(1, || "the server fell ten seconds behind".into());
        }
    }
}
