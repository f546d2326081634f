//! When a request needs more evidence than its session has.

use crate::{Decision, Millis, Reason, State, millis};
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// The `[enforcement]` table of the configuration. docs/proxies.md explains each default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct EnforcementPolicy {
    /// Requests that an enrolled user may make without giving a new score.
    pub silent_requests: u32,
    /// How long a passed challenge stands in for all evidence.
    #[serde(with = "humantime_serde")]
    pub step_up_lasts: Duration,
    /// How long a login with a second factor meets a route's demands.
    #[serde(with = "humantime_serde")]
    pub strong_login_lasts: Duration,
}

impl Default for EnforcementPolicy {
    fn default() -> Self {
        Self {
            silent_requests: 200,
            step_up_lasts: Duration::from_secs(3600),
            strong_login_lasts: Duration::from_secs(300),
        }
    }
}

/// What a route asks of a session.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Demand {
    pub min_score: Option<f32>,
    /// The greatest age of the last scored chunk.
    pub fresh: Option<Duration>,
}

/// What an allowed session has to show.
#[derive(Clone, Copy, Debug)]
pub struct Evidence {
    pub decision: Decision,
    pub last_scored: Millis,
    pub stepped_up: Option<Millis>,
    pub strong_login: Option<Millis>,
    /// Of the session or of its user, whichever has made more.
    pub silent_requests: u32,
    pub exempt: bool,
}

impl EnforcementPolicy {
    /// Each fault, as a key and what is wrong with it.
    pub fn problems(&self) -> Vec<(String, String)> {
        // A step-up that counted for nothing would be asked for again and again.
        crate::out_of_range([("step_up_lasts", self.step_up_lasts.as_secs(), 1, 1_000_000)])
    }

    /// Why the request needs a step-up, if it does.
    pub fn objection(&self, evidence: &Evidence, demand: Demand, now: Millis) -> Option<Reason> {
        let within = |time: Millis, span| now.saturating_sub(time) <= millis(span);
        if evidence.stepped_up.is_some_and(|time| within(time, self.step_up_lasts)) {
            return None;
        }
        let score = evidence.decision.score;
        let high = demand.min_score.is_none_or(|least| score.is_some_and(|score| score >= least));
        let fresh =
            demand.fresh.is_none_or(|age| score.is_some() && within(evidence.last_scored, age));
        let just_logged_in =
            evidence.strong_login.is_some_and(|time| within(time, self.strong_login_lasts));
        let watched = evidence.decision.state != State::Enrolling && !evidence.exempt;
        if !(just_logged_in || high && fresh) {
            Some(Reason::EvidenceRequired)
        } else {
            (watched && evidence.silent_requests > self.silent_requests).then_some(Reason::Silence)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Directive, Reasons};

    const NOW: Millis = 10_000_000;

    fn evidence(state: State, score: Option<f32>) -> Evidence {
        let decision = Decision {
            state,
            directive: Directive::Allow,
            score,
            threshold: None,
            source_scores: Default::default(),
            reasons: Reasons::NONE,
            challenge: None,
        };
        Evidence {
            decision,
            last_scored: NOW - 30_000,
            stepped_up: None,
            strong_login: None,
            silent_requests: 0,
            exempt: false,
        }
    }

    fn objection(evidence: Evidence, min_score: Option<f32>, fresh: Option<u64>) -> Option<Reason> {
        EnforcementPolicy::default().objection(
            &evidence,
            Demand { min_score, fresh: fresh.map(Duration::from_secs) },
            NOW,
        )
    }

    #[test]
    fn a_demand_needs_a_score_that_is_high_and_fresh_enough() {
        let scored = evidence(State::Monitoring, Some(0.7));
        assert_eq!(objection(scored, Some(0.7), Some(30)), None);
        assert_eq!(objection(scored, Some(0.8), None), Some(Reason::EvidenceRequired));
        assert_eq!(objection(scored, None, Some(29)), Some(Reason::EvidenceRequired));
        for state in [State::Enrolling, State::Insufficient, State::Stale] {
            assert_eq!(objection(evidence(state, None), None, None), None);
            assert_eq!(
                objection(evidence(state, None), None, Some(60)),
                Some(Reason::EvidenceRequired)
            );
        }
    }

    #[test]
    fn a_step_up_answers_everything_for_a_while_and_a_strong_login_only_demands() {
        let silent = Evidence { silent_requests: 201, ..evidence(State::Insufficient, None) };
        assert_eq!(
            objection(Evidence { stepped_up: Some(NOW - 3_600_000), ..silent }, Some(1.0), None),
            None
        );
        assert_eq!(
            objection(Evidence { stepped_up: Some(NOW - 3_600_001), ..silent }, None, None),
            Some(Reason::Silence)
        );
        assert_eq!(
            objection(Evidence { strong_login: Some(NOW), ..silent }, Some(1.0), None),
            Some(Reason::Silence)
        );
        assert_eq!(objection(Evidence { exempt: true, ..silent }, None, None), None);
        assert_eq!(
            objection(
                Evidence { silent_requests: 201, ..evidence(State::Enrolling, None) },
                None,
                None
            ),
            None
        );
    }
}
