//! One live session: the engine's session, with what keeps it in step with models and the store.

use super::rate::RateLimit;
use super::study::{Course, Study};
use crate::error::{Error, Result};
use crate::tenant::{Settings, Tenant};
use crate::users::{Profiles, User};
use parking_lot::Mutex;
use std::sync::Arc;
use stillme_engine::{Batch, ChallengeId, Chunk, Decision, Judge, Millis, Outcome, Reason};
use stillme_engine::{Receipt, Session, Standing, Terms, UserModels};
use stillme_store::{Hold, StandingChange};

pub(crate) struct LiveSession {
    pub(crate) id: Arc<str>,
    pub(crate) user: Arc<User>,
    state: Mutex<State>,
    /// Keeps the session's commits in order.
    committing: tokio::sync::Mutex<()>,
}

/// What opening gives besides the engine's terms.
#[derive(Default)]
pub(crate) struct Origin {
    pub(crate) strong_login: bool,
    pub(crate) roles: Vec<String>,
}

#[derive(Clone, Copy)]
pub(crate) struct Answer {
    pub(crate) decision: Decision,
    pub(crate) model_version: u64,
    pub(crate) policy_version: u32,
    /// Nobody may be told until [`LiveSession::settle`] has returned.
    pub(crate) unsettled: bool,
}

pub(crate) struct Ingested {
    pub(crate) answer: Answer,
    pub(crate) receipt: Receipt,
    pub(crate) chunks_scored: u32,
    /// Dry runs only. The rows are left out.
    pub(crate) chunks: Vec<Chunk<'static>>,
}

struct State {
    work: Work,
    models: UserModels,
    profiles: Arc<Profiles>,
    generation: u64,
    stored: Standing,
    used: Millis,
}

/// The part of the state that calls change.
struct Work {
    engine: Session,
    /// `None` once closed, or while only a look-up has restored the session from its record.
    origin: Option<Origin>,
    study: Study,
    rate: RateLimit,
    last_events: Millis,
    /// A pass that is not stored yet.
    passed: bool,
    /// A challenge of shadow mode that is not announced yet.
    shadowed: Option<Box<Decision>>,
}

/// What a call on a session is carried out under.
struct Call<'a> {
    judge: Judge<'a>,
    settings: &'a Settings,
    profiles: &'a Profiles,
}

impl LiveSession {
    pub(super) fn new(id: Arc<str>, user: Arc<User>, standing: Standing, now: Millis) -> Self {
        let work = Work {
            engine: Session::new(Terms { nonce: rand::random(), ..Terms::default() }, standing),
            origin: None,
            study: Study::default(),
            rate: RateLimit::default(),
            last_events: 0,
            passed: false,
            shadowed: None,
        };
        let models = UserModels { models: Vec::new(), memory: user.memory.clone() };
        let profiles = user.profiles.load_full();
        let state = State { work, models, profiles, generation: 0, stored: standing, used: now };
        Self { id, user, state: state.into(), committing: Default::default() }
    }

    pub(super) fn open(
        &self,
        tenant: &Tenant,
        terms: Terms,
        origin: Origin,
        doubt: Option<Reason>,
    ) -> Result<Answer> {
        let fresh = {
            let mut state = self.state.lock();
            let standing = state.work.engine.standing();
            // A dry run passes its own challenges, so it must never take over a real session.
            let real = standing != Standing::Allowed || state.work.origin.is_some();
            if real && terms.dry_run != state.work.engine.terms().dry_run {
                return Err(Error::Precondition(
                    "a dry run and a real session cannot share an id".into(),
                ));
            }
            let fresh = state.work.origin.is_none();
            if fresh {
                state.work.engine = Session::new(terms, standing);
                state.work.origin = Some(origin);
                state.generation = 0;
            }
            fresh
        };
        let (answer, ()) = self.call(tenant, |work, call| {
            if let Some(reason) = doubt.filter(|_| fresh) {
                work.engine.challenge(reason.into(), call.judge.policy, call.judge.now);
            }
        });
        Ok(answer)
    }

    /// `sent` also counts the events that abstain, which are not in the batch.
    pub(crate) fn ingest(
        &self,
        tenant: &Tenant,
        batch: &Batch<'_>,
        sent: usize,
        flush: bool,
    ) -> Result<Ingested> {
        let (mut chunks_scored, mut chunks) = (0, Vec::new());
        let (answer, receipt) = self.call(tenant, |work, call| {
            let Work { engine, origin, study, rate, shadowed, .. } = work;
            let (Terms { dry_run, exempt, .. }, now) = (*engine.terms(), call.judge.now);
            let strong_login = origin.as_ref().ok_or(Error::UnknownSession)?.strong_login;
            let limit = call.settings.config.limits.events_per_second;
            if flush && !dry_run {
                return Err(Error::Invalid("flush is for dry runs only".into()));
            } else if !dry_run && !rate.admit(sent, limit, now) {
                let fault = format!("the session sends over {limit} events a second, which is limits.events_per_second");
                return Err(Error::Limit(fault));
            }

            let (settings, profiles) = (call.settings, call.profiles);
            let course = Course { tenant, settings, session: self, profiles, strong_login, now };
            let mut on_chunk = |chunk: &Chunk<'_>| {
                chunks_scored += u32::from(chunk.log_odds.is_some());
                if dry_run {
                    chunks.push(chunk.without_row());
                } else if !exempt {
                    study.note(chunk, &course);
                    if chunk.decision.reasons.contains(Reason::Shadow) {
                        tenant.metrics.challenge(chunk.decision.reasons);
                        *shadowed = Some(Box::new(chunk.decision));
                    }
                }
            };
            let receipt = engine.ingest(batch, &call.judge, &mut on_chunk);
            if flush {
                engine.flush(&call.judge, &mut on_chunk);
            }
            if receipt == Receipt::Taken && !dry_run {
                let watched = !exempt && sent > 0 && !call.judge.models.models.is_empty();
                let since = if watched { now - std::mem::replace(&mut work.last_events, now) } else { 0 };
                tenant.metrics.batch(batch.events, chunks_scored, since, call.judge.application);
            }
            Ok(receipt)
        });
        Ok(Ingested { answer, receipt: receipt?, chunks_scored, chunks })
    }

    pub(crate) fn look_up(&self, tenant: &Tenant) -> Answer {
        self.call(tenant, |_, _| ()).0
    }

    /// A refusal comes with an answer too, since finding a challenge expired issues another.
    pub(crate) fn report(
        &self,
        tenant: &Tenant,
        id: ChallengeId,
        outcome: Outcome,
    ) -> (Answer, Result<()>) {
        self.call(tenant, |work, call| {
            let before = work.engine.standing();
            work.engine.report(id, outcome, call.judge.policy, call.judge.now)?;
            if work.engine.standing() != before {
                work.passed |= matches!(outcome, Outcome::Passed { .. });
                tenant.metrics.challenge_ended(Some(outcome));
            }
            Ok(())
        })
    }

    pub(crate) fn terminate(&self, tenant: &Tenant) -> Answer {
        self.call(tenant, |work, _| work.engine.terminate(Reason::Operator)).0
    }

    pub(super) fn close(&self, tenant: &Tenant) {
        self.close_if_idle(tenant, Millis::MAX);
    }

    /// Returns whether the session is closed now.
    pub(super) fn close_if_idle(&self, tenant: &Tenant, cutoff: Millis) -> bool {
        let mut state = self.state.lock();
        if state.used < cutoff && state.work.origin.take().is_some() {
            state.work.study.conclude(tenant, self);
            if state.work.engine.standing().challenge().is_some() {
                tenant.metrics.challenge_ended(None);
            }
        }
        state.work.origin.is_none()
    }

    /// Ends the session of a user who is being erased. Nothing of it is stored afterwards.
    pub(crate) async fn abandon(&self) {
        let _turn = self.committing.lock().await;
        let state = &mut *self.state.lock();
        state.work.study.discard();
        state.work.origin = None;
        state.work.engine =
            Session::new(Terms { dry_run: true, ..Terms::default() }, Standing::Allowed);
    }

    pub(super) fn is_known(&self) -> bool {
        let state = self.state.lock();
        state.work.origin.is_some()
            || state.work.engine.standing() != Standing::Allowed
            || state.is_unsettled()
    }

    pub(super) fn is_finished(&self) -> bool {
        let state = self.state.lock();
        state.work.origin.is_none() && !state.is_unsettled()
    }

    /// Stores the session's standing, if it has changed. The commit starts at once and runs on its
    /// own task, so a caller that stalls or leaves cannot hold it up.
    pub(crate) fn settle(
        self: &Arc<Self>,
        tenant: &Arc<Tenant>,
    ) -> impl Future<Output = Result<()>> + use<> {
        let (session, tenant) = (self.clone(), tenant.clone());
        let task = tokio::spawn(async move { session.commit(&tenant).await });
        async { task.await? }
    }

    async fn commit(&self, tenant: &Tenant) -> Result<()> {
        let _turn = self.committing.lock().await;
        let Some(change) = self.state.lock().change(self, tenant) else { return Ok(()) };
        tenant.store.commit_standing(change.clone()).await?;
        tracing::info!(
            session = %format_args!("{:016x}", tenant.store.user_key(&self.id).short()),
            directive = change.decision.directive.name(),
            reasons = ?change.decision.reasons.codes(),
            score = change.decision.score,
            model_version = change.model_version,
            policy_version = change.policy_version,
            "directive"
        );
        let mut state = self.state.lock();
        state.stored = change.hold.standing;
        state.work.passed &= !change.passed;
        state.work.shadowed = None;
        Ok(())
    }

    fn call<T>(
        &self,
        tenant: &Tenant,
        action: impl FnOnce(&mut Work, &Call<'_>) -> T,
    ) -> (Answer, T) {
        let (settings, now) = (tenant.settings.load(), crate::now());
        let state = &mut *self.state.lock();
        state.used = now;
        state.refresh(tenant, &self.user);
        let call = Call {
            judge: judge(&settings, &state.models, now),
            settings: &settings,
            profiles: &state.profiles,
        };

        let before = state.work.engine.standing();
        state.work.engine.advance(call.judge.policy, now);
        if before.challenge().is_some() && state.work.engine.standing() != before {
            tenant.metrics.challenge_ended(None);
        }
        let outcome = action(&mut state.work, &call);
        let after = state.work.engine.standing();
        if after != Standing::Allowed {
            state.work.study.discard();
            if before == Standing::Allowed && after.challenge().is_some() {
                tenant.metrics.challenge(after.reasons());
            }
        }
        (state.answer(&call.judge, &settings), outcome)
    }
}

impl State {
    fn refresh(&mut self, tenant: &Tenant, user: &User) {
        let generation = tenant.users.generation();
        if generation == self.generation {
            return;
        }
        let profiles = user.profiles.load();
        if self.generation == 0 || profiles.version != self.profiles.version {
            self.profiles = profiles.clone();
            self.models.models.clone_from(&profiles.models);
        }
        self.generation = generation;
    }

    fn is_unsettled(&self) -> bool {
        let work = &self.work;
        let changed =
            work.engine.standing() != self.stored || work.passed || work.shadowed.is_some();
        changed && !work.engine.terms().dry_run
    }

    fn answer(&self, judge: &Judge<'_>, settings: &Settings) -> Answer {
        Answer {
            decision: self.work.engine.decision(judge),
            model_version: if self.models.models.is_empty() { 0 } else { self.profiles.version },
            policy_version: settings.policy_version,
            unsettled: self.is_unsettled(),
        }
    }

    fn change(&self, session: &LiveSession, tenant: &Tenant) -> Option<StandingChange> {
        let (settings, now) = (tenant.settings.load(), crate::now());
        let Answer { decision, model_version, policy_version, unsettled } =
            self.answer(&judge(&settings, &self.models, now), &settings);
        let standing = self.work.engine.standing();
        let shadowed = self.work.shadowed.as_deref().filter(|_| standing == Standing::Allowed);
        unsettled.then(|| StandingChange {
            hold: Hold {
                session: session.id.to_string(),
                user: session.user.name.clone(),
                standing,
                changed: now,
            },
            passed: self.work.passed,
            decision: shadowed.copied().unwrap_or(decision),
            model_version,
            policy_version,
        })
    }
}

fn judge<'a>(settings: &'a Settings, models: &'a UserModels, now: Millis) -> Judge<'a> {
    let config = &settings.config;
    Judge {
        policy: &config.policy,
        models,
        pointer_features: config.model.features(config.model.kind),
        application: config.context.as_ref(),
        now,
    }
}
