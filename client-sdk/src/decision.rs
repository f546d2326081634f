//! The server's answers as plain types.

use std::time::{Duration, SystemTime};

use stillme_proto::v1;

use crate::{Authentication, Error, Result};

/// The answer to "is this still the account's owner?". Never pass it on to the browser.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Decision {
    /// What to do.
    pub directive: Directive,
    /// How much is known.
    pub state: State,
    /// The probability that the owner is present. Only in [`State::Monitoring`].
    pub score: Option<f32>,
    /// The score below which the session is challenged.
    pub threshold: Option<f32>,
    /// The pointer's part of the score.
    pub pointer_score: Option<f32>,
    /// Typing's part of the score.
    pub typing_score: Option<f32>,
    /// The application events' part of the score.
    pub context_score: Option<f32>,
    /// Short codes such as `pointer_mismatch`.
    pub reasons: Vec<String>,
    /// The version of the user's profile; 0 without one.
    pub model_version: u64,
    /// A fingerprint of the server's policy.
    pub policy_version: u32,
}

/// What the identity provider should do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Directive {
    /// Let the session go on.
    Allow,
    /// Authenticate the user again and report the outcome. Nothing else clears it.
    Challenge(Challenge),
    /// End the session. This is final.
    Terminate,
}

/// A request to authenticate the user again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Challenge {
    /// Quote it in the report.
    pub id: String,
    /// Then it is issued again, with a new id.
    pub expires_at: SystemTime,
}

/// How much is known about a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum State {
    /// The user has no profile yet.
    Enrolling,
    /// Too few chunks have been scored.
    Insufficient,
    /// There is a score.
    Monitoring,
    /// Nothing has been scored for a while.
    Stale,
    /// A state of a newer server. The directive holds all the same.
    Other,
}

/// How a challenge ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChallengeOutcome {
    /// The session is allowed. Only a strong pass lets the server learn a new device.
    Passed(Authentication),
    /// The session is terminated.
    Failed,
    /// The challenge is issued again, with a new id.
    Cancelled,
}

impl Decision {
    pub(crate) fn from_field(field: Option<v1::Decision>) -> Result<Self> {
        field.ok_or(Error::Unreadable("has no decision"))?.try_into()
    }
}

impl TryFrom<v1::Decision> for Decision {
    type Error = Error;

    fn try_from(mut wire: v1::Decision) -> Result<Self> {
        let directive = match (wire.directive(), wire.challenge.take()) {
            (v1::Directive::Allow, _) => Directive::Allow,
            (v1::Directive::Terminate, _) => Directive::Terminate,
            (v1::Directive::Challenge, Some(v1::Challenge { id, expire_time_ms })) => {
                let since_epoch = Duration::from_millis(expire_time_ms.try_into().unwrap_or(0));
                let expires_at = SystemTime::UNIX_EPOCH.checked_add(since_epoch);
                let expires_at = expires_at.ok_or(Error::Unreadable("has an impossible time"))?;
                Directive::Challenge(Challenge { id, expires_at })
            }
            // Never taken for an allow.
            _ => return Err(Error::Unreadable("has no directive that this client knows")),
        };
        Ok(Self {
            directive,
            state: match wire.state() {
                v1::State::Enrolling => State::Enrolling,
                v1::State::Insufficient => State::Insufficient,
                v1::State::Monitoring => State::Monitoring,
                v1::State::Stale => State::Stale,
                v1::State::Unspecified => State::Other,
            },
            score: wire.score,
            threshold: wire.threshold,
            pointer_score: wire.pointer_score,
            typing_score: wire.typing_score,
            context_score: wire.context_score,
            reasons: wire.reasons,
            model_version: wire.model_version,
            policy_version: wire.policy_version,
        })
    }
}

impl ChallengeOutcome {
    pub(crate) fn request(self, session: &str, challenge: &str) -> v1::ReportChallengeRequest {
        let (outcome, authentication) = match self {
            Self::Passed(how) => (v1::ChallengeOutcome::Passed, how),
            Self::Failed => (v1::ChallengeOutcome::Failed, Authentication::Unspecified),
            Self::Cancelled => (v1::ChallengeOutcome::Cancelled, Authentication::Unspecified),
        };
        v1::ReportChallengeRequest {
            session_id: session.to_owned(),
            challenge_id: challenge.to_owned(),
            outcome: outcome.into(),
            authentication: authentication.into(),
            id_token: String::new(),
        }
    }
}
