//! One session: takes batches, and keeps the decision up to date.

use crate::collectors::{Arrival, Collectors};
use crate::screen::Screen;
use crate::sources::Sources;
use crate::{Challenge, ChallengeId, Decision, Entry, Millis, Outcome, Policy, Reading, Reason};
use crate::{Reasons, Refusal, Standing, State, UserModels, Window, millis};
use serde::{Deserialize, Serialize};
use std::{cell::RefCell, sync::Arc};
use stillme_events::Events;
use stillme_features::{Abstention, FeatureSet, Source, context::Application};
use stillme_models::probability;

/// What a session is opened with.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Terms {
    /// Each challenge counts as passed at once, and neither the clock nor the replay memory is
    /// touched.
    pub dry_run: bool,
    /// Behaviour challenges nobody; the user authenticates periodically instead.
    pub exempt: bool,
    /// Input is screened and its flags are shown, but they do not challenge.
    pub simulated: bool,
    /// The user's place in a roll-out, from 0 up to 1. See [`Policy::enforced_share`].
    pub rollout_rank: f32,
    /// When the user last authenticated.
    pub authenticated: Millis,
    /// Random: challenge ids count up from it.
    pub nonce: u64,
}

/// All that a session is judged by. Any of it may change between calls.
#[derive(Clone, Copy)]
pub struct Judge<'a> {
    pub policy: &'a Policy,
    pub models: &'a UserModels,
    /// The features to collect while the user has no pointer profile.
    pub pointer_features: FeatureSet,
    pub application: Option<&'a Arc<Application>>,
    pub now: Millis,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Batch<'a> {
    pub collector: u64,
    /// Rises with each batch of the collector.
    pub sequence: u64,
    /// The machine that the collector claims to run on; 0 if it does not say.
    pub device: u64,
    pub events: Events<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Receipt {
    Taken,
    /// The batch was seen before, and changed nothing.
    Repeated,
}

/// A finished chunk, and the decision that followed it.
#[derive(Clone, Copy, Debug)]
pub struct Chunk<'a> {
    pub source: Source,
    /// `None` where the source abstained.
    pub row: Option<(FeatureSet, &'a [f32])>,
    /// The session's events so far.
    pub events: u64,
    /// `None` without a row or a model.
    pub log_odds: Option<f32>,
    /// Whether screening objects to the input around this chunk.
    pub flagged: bool,
    pub decision: Decision,
}

impl Chunk<'_> {
    pub fn without_row(&self) -> Chunk<'static> {
        let Chunk { source, events, log_odds, flagged, decision, .. } = *self;
        Chunk { source, row: None, events, log_odds, flagged, decision }
    }
}

pub struct Session {
    terms: Terms,
    collectors: Collectors,
    sources: Sources,
    screen: Screen,
    window: Window,
    /// The window's means, which only change with a chunk.
    reading: Option<Reading>,
    source_scores: [Option<f32>; Source::ALL.len()],
    /// What the last chunk showed, whether or not it is enforced.
    remarks: Reasons,
    standing: Standing,
    last_report: Option<(ChallengeId, Outcome)>,
    grace: Option<Grace>,
    events: u64,
    last_scored: Millis,
    stepped_up: Option<Millis>,
    device: u64,
}

/// A stretch after a second factor in which behaviour is learned instead of judged.
#[derive(Clone, Copy)]
struct Grace {
    until: Millis,
    chunks: [u16; Source::ALL.len()],
    device: u64,
}

thread_local! {
    /// One row for each thread instead of one for each session.
    static ROW: RefCell<Vec<f32>> = RefCell::default();
}

impl Session {
    pub fn new(terms: Terms, standing: Standing) -> Self {
        Self {
            terms,
            collectors: Collectors::default(),
            sources: Sources::default(),
            screen: Screen::default(),
            window: Window::default(),
            reading: None,
            source_scores: Default::default(),
            remarks: Reasons::NONE,
            standing,
            last_report: None,
            grace: None,
            events: 0,
            last_scored: 0,
            stepped_up: None,
            device: 0,
        }
    }

    pub fn terms(&self) -> &Terms {
        &self.terms
    }

    pub fn standing(&self) -> Standing {
        self.standing
    }

    pub fn events(&self) -> u64 {
        self.events
    }

    pub fn last_scored(&self) -> Millis {
        self.last_scored
    }

    /// When a challenge was last passed.
    pub fn stepped_up(&self) -> Option<Millis> {
        self.stepped_up
    }

    /// Starts loading what the next batch will need into the CPU's cache.
    pub fn prefetch(&self, models: &UserModels) {
        self.collectors.prefetch();
        self.sources.prefetch();
        self.screen.prefetch();
        stillme_kernels::prefetch(&*models.memory);
        stillme_kernels::prefetch(models.models.as_slice());
    }

    pub fn ingest(
        &mut self,
        batch: &Batch<'_>,
        judge: &Judge<'_>,
        on_chunk: &mut dyn FnMut(&Chunk<'_>),
    ) -> Receipt {
        match self.collectors.admit(batch.collector, batch.sequence) {
            Arrival::Repeated => return Receipt::Repeated,
            Arrival::Continues => {}
            // Screening goes on, at the cost of one meaningless step. If it started again, a sender
            // could blind it by skipping batch numbers.
            Arrival::Breaks => self.sources.interrupt(),
        }
        if !self.terms.dry_run {
            self.screen.arrive(batch, judge.now);
        }
        self.device = batch.device;
        // The second factor vouched for one device. Any other is judged as usual.
        self.grace.take_if(|grace| grace.device != batch.device);

        let features = judge.models.features(Source::Pointer).unwrap_or(judge.pointer_features);
        let mut events = batch.events;
        while let Some(mut run) = events.next_run(usize::MAX) {
            while !run.is_empty() {
                let (taken, ended) = self.sources.feed(run, features, judge.application);
                self.screen.watch(taken, &judge.models.memory, !self.terms.dry_run);
                self.events += taken.len() as u64;
                let Some((source, rest)) = ended else { break };
                self.end_chunk(source, judge, on_chunk);
                run = rest;
            }
        }
        Receipt::Taken
    }

    /// Judges each source's partial chunk, at the end of a recording.
    pub fn flush(&mut self, judge: &Judge<'_>, on_chunk: &mut dyn FnMut(&Chunk<'_>)) {
        for source in Source::ALL {
            self.end_chunk(source, judge, on_chunk);
        }
    }

    /// Applies what time alone changes. Call it before anything else at a new `now`.
    pub fn advance(&mut self, policy: &Policy, now: Millis) {
        self.grace.take_if(|grace| now >= grace.until);
        if self.standing.challenge().is_some_and(|challenge| now >= challenge.expires) {
            self.issue(self.standing.reasons(), policy, now);
        }
        let since_login = now.saturating_sub(self.terms.authenticated);
        if self.terms.exempt && since_login >= millis(policy.exempt_reauthentication) {
            self.challenge(Reason::ReauthenticationDue.into(), policy, now);
        }
    }

    pub fn decision(&self, judge: &Judge<'_>) -> Decision {
        let silence = judge.now.saturating_sub(self.last_scored);
        let state = match self.reading {
            _ if judge.models.models.is_empty() => State::Enrolling,
            None => State::Insufficient,
            Some(_) if !self.terms.dry_run && silence >= millis(judge.policy.stale_after) => {
                State::Stale
            }
            Some(_) => State::Monitoring,
        };
        let reading = self.reading.filter(|_| state == State::Monitoring);
        let mut reasons = self.standing.reasons() | self.remarks;
        if self.grace.is_some() {
            reasons |= Reason::Grace;
        }
        Decision {
            state,
            directive: self.standing.directive(),
            score: reading.map(|reading| reading.score),
            threshold: reading.map(|reading| reading.threshold),
            source_scores: reading.map(|_| self.source_scores).unwrap_or_default(),
            reasons,
            challenge: self.standing.challenge(),
        }
    }

    /// Challenges an allowed session, unless its user is in shadow mode. Returns whether the
    /// session is held now.
    pub fn challenge(&mut self, reasons: Reasons, policy: &Policy, now: Millis) -> bool {
        let enforced = self.terms.dry_run || self.terms.rollout_rank < policy.enforced_share;
        if enforced && self.standing == Standing::Allowed {
            self.issue(reasons, policy, now);
        }
        self.standing != Standing::Allowed
    }

    /// Takes the identity provider's report. Repeating the last one changes nothing.
    pub fn report(
        &mut self,
        id: ChallengeId,
        outcome: Outcome,
        policy: &Policy,
        now: Millis,
    ) -> Result<(), Refusal> {
        if self.last_report == Some((id, outcome)) {
            return Ok(());
        }
        self.standing.check_report(id, now)?;
        self.last_report = Some((id, outcome));
        match outcome {
            Outcome::Passed { second_factor } => self.pass(second_factor, policy, now),
            Outcome::Failed => self.terminate(Reason::ChallengeFailed),
            Outcome::Cancelled => self.issue(self.standing.reasons(), policy, now),
        }
        Ok(())
    }

    pub fn terminate(&mut self, reason: Reason) {
        self.grace = None;
        self.standing = Standing::Terminated { reasons: self.standing.reasons() | reason };
    }

    /// Takes over the standing that another replica stored, with the report that led to it.
    pub fn adopt(
        &mut self,
        standing: Standing,
        outcome: Option<Outcome>,
        policy: &Policy,
        now: Millis,
    ) {
        if standing == Standing::Allowed && self.standing.challenge().is_some() {
            self.pass(outcome == Some(Outcome::Passed { second_factor: true }), policy, now);
        } else if standing != Standing::Allowed {
            self.grace = None;
        }
        self.standing = standing;
    }

    fn pass(&mut self, second_factor: bool, policy: &Policy, now: Millis) {
        self.start_afresh();
        (self.terms.authenticated, self.stepped_up) = (now, Some(now));
        self.grace = (second_factor && !self.terms.exempt).then(|| Grace {
            until: now.saturating_add(millis(policy.grace)),
            chunks: Default::default(),
            device: self.device,
        });
    }

    fn issue(&mut self, reasons: Reasons, policy: &Policy, now: Millis) {
        self.grace = None;
        self.terms.nonce = self.terms.nonce.wrapping_add(1);
        let challenge = Challenge {
            id: ChallengeId(self.terms.nonce),
            since: self.standing.challenge().map_or(now, |open| open.since),
            expires: now.saturating_add(millis(policy.challenge_ttl)),
        };
        self.standing = Standing::Challenged { challenge, reasons };
    }

    fn start_afresh(&mut self) {
        self.standing = Standing::Allowed;
        self.remarks = Reasons::NONE;
        self.reading = None;
        self.window.clear();
        self.screen.reset();
    }

    fn end_chunk(
        &mut self,
        source: Source,
        judge: &Judge<'_>,
        on_chunk: &mut dyn FnMut(&Chunk<'_>),
    ) {
        judge.models.prefetch(source);
        self.window.prefetch();
        let mut values = ROW.take();
        let finished = self.sources.finish(source, &mut values);
        if finished != Err(Abstention::Empty) {
            let row = finished.map(|features| (features, values.as_slice()));
            self.judge_chunk(source, row, judge, on_chunk);
        }
        ROW.set(values);
    }

    fn judge_chunk(
        &mut self,
        source: Source,
        row: Result<(FeatureSet, &[f32]), Abstention>,
        judge: &Judge<'_>,
        on_chunk: &mut dyn FnMut(&Chunk<'_>),
    ) {
        let flags = self.screen.flags();
        let enforced_flags = if self.terms.simulated { Reasons::NONE } else { flags };
        let fit = row.ok().and_then(|(features, row)| judge.models.best_fit(features, row));
        if let Some((model, log_odds)) = fit.filter(|_| self.grace.is_none()) {
            let entry = Entry {
                source,
                probability: probability(log_odds),
                threshold: model.threshold(judge.policy),
                weight: model.scorer().separation().max(f32::EPSILON),
            };
            let raises_trust = entry.probability > self.reading.map_or(0.0, |now| now.score);
            if enforced_flags.is_empty() || !raises_trust {
                self.enter(entry, judge);
            }
        }

        let objections = enforced_flags | self.mismatches(judge.policy);
        self.remarks = flags;
        if row == Err(Abstention::CoarseClock) {
            self.remarks |= Reason::CoarseClock;
        }
        let objects = !objections.is_empty() && !self.terms.exempt;
        let shadowed = objects && !self.challenge(objections, judge.policy, judge.now);
        if shadowed {
            self.remarks |= objections | Reason::Shadow;
        }

        on_chunk(&Chunk {
            source,
            row: row.ok(),
            events: self.events,
            log_odds: fit.map(|(_, log_odds)| log_odds),
            flagged: !enforced_flags.is_empty(),
            decision: self.decision(judge),
        });

        // Nobody will answer these challenges.
        if shadowed || (self.terms.dry_run && self.standing.challenge().is_some()) {
            self.start_afresh();
        }
        self.grace.take_if(|grace| {
            grace.chunks[source as usize] += 1;
            grace.chunks[source as usize] >= judge.policy.grace_chunks
        });
    }

    fn enter(&mut self, entry: Entry, judge: &Judge<'_>) {
        let policy = &judge.policy.window;
        self.window.push(entry, policy);
        self.reading = self.window.reading(policy);
        self.source_scores =
            Source::ALL.map(|source| self.window.reading_of(source, policy).map(|part| part.score));
        self.last_scored = judge.now;
    }

    /// If the window is below its threshold, the sources that pull it there.
    fn mismatches(&self, policy: &Policy) -> Reasons {
        if !self.reading.is_some_and(Reading::is_low) {
            return Reasons::NONE;
        }
        Source::ALL
            .into_iter()
            .filter(|source| {
                self.window.reading_of(*source, &policy.window).is_some_and(Reading::is_low)
            })
            .fold(Reasons::NONE, |reasons, source| reasons | Reason::mismatch(source))
    }
}
