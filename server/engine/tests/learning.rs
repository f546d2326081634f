//! Which chunks a notebook lets through.

#![cfg(test)]

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use stillme_engine::*;
use stillme_features::{FeatureSet, Source};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Moment {
    Trusted,
    Doubtful,
    Flagged,
    Challenged,
}

/// The places of the chunks that are learned.
fn learned(moments: &[Moment], enrolled: bool) -> Vec<usize> {
    let policy = LearningPolicy::default();
    let interest = Interest { enrolled, update_due: true, strong_login: true, least_chunks: 10 };
    let (mut notebook, mut lessons) = (Notebook::default(), Vec::new());
    for (place, moment) in moments.iter().enumerate() {
        let decision = Decision {
            state: State::Monitoring,
            directive: if *moment == Moment::Challenged {
                Directive::Challenge
            } else {
                Directive::Allow
            },
            score: Some(if *moment == Moment::Doubtful { 0.6 } else { 0.9 }),
            threshold: Some(0.3),
            source_scores: Default::default(),
            reasons: Reasons::NONE,
            challenge: None,
        };
        let (row, flagged) =
            (Some((FeatureSet::Distribution, &[place as f32][..])), *moment == Moment::Flagged);
        let chunk =
            Chunk { source: Source::Pointer, row, events: 0, log_odds: None, flagged, decision };
        lessons.extend(notebook.note(&chunk, interest, &policy));
    }
    lessons.extend(notebook.close(&policy));
    lessons.iter().flat_map(|lesson| lesson.samples.rows()).map(|row| row[0] as usize).collect()
}

#[test]
fn a_trusted_session_is_learned_up_to_its_probation() {
    assert_eq!(learned(&[Moment::Trusted; 18], true), [0, 1, 2]);
    assert_eq!(learned(&[Moment::Trusted; 40], true), Vec::from_iter(0..20));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn nothing_near_a_doubt_is_learned(moments in prop::collection::vec(prop_oneof![
        60 => Just(Moment::Trusted), 1 => Just(Moment::Doubtful), 1 => Just(Moment::Flagged), 1 => Just(Moment::Challenged)
    ], 0..200)) {
        let probation = LearningPolicy::default().probation_chunks;
        for place in learned(&moments, true) {
            prop_assert!(moments[place..=place + probation].iter().all(|moment| *moment == Moment::Trusted));
        }
        for place in learned(&moments, false) {
            prop_assert!(matches!(moments[place], Moment::Trusted | Moment::Doubtful));
        }
    }
}
