//! Whether a session is allowed, challenged or terminated, and what may change that.

use crate::{Challenge, ChallengeId, Directive, Millis, Reasons};
use serde::{Deserialize, Serialize};

/// The part of a session that outlives the server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Standing {
    #[default]
    Allowed,
    Challenged {
        challenge: Challenge,
        reasons: Reasons,
    },
    Terminated {
        reasons: Reasons,
    },
}

/// How a challenge ended, by the identity provider's report.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Passed { second_factor: bool },
    Failed,
    Cancelled,
}

/// Why a report was not taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the session has no open challenge")]
    NoChallenge,
    #[error("the session's open challenge has another id; this one expired or was replaced")]
    OtherChallenge,
    #[error("the session is terminated")]
    Terminated,
}

impl Standing {
    pub fn directive(&self) -> Directive {
        match self {
            Standing::Allowed => Directive::Allow,
            Standing::Challenged { .. } => Directive::Challenge,
            Standing::Terminated { .. } => Directive::Terminate,
        }
    }

    pub fn reasons(&self) -> Reasons {
        match self {
            Standing::Allowed => Reasons::NONE,
            Standing::Challenged { reasons, .. } | Standing::Terminated { reasons } => *reasons,
        }
    }

    pub fn challenge(&self) -> Option<Challenge> {
        match self {
            Standing::Challenged { challenge, .. } => Some(*challenge),
            _ => None,
        }
    }

    pub(crate) fn check_report(&self, id: ChallengeId, now: Millis) -> Result<(), Refusal> {
        match self {
            Standing::Allowed => Err(Refusal::NoChallenge),
            Standing::Terminated { .. } => Err(Refusal::Terminated),
            Standing::Challenged { challenge, .. }
                if challenge.id == id && now < challenge.expires =>
            {
                Ok(())
            }
            Standing::Challenged { .. } => Err(Refusal::OtherChallenge),
        }
    }
}
