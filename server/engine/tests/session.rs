//! The session as a state machine, under models whose scores the tests choose.

#![cfg(test)]

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use std::sync::Arc;
use stillme_engine::*;
use stillme_events::Recording;
use stillme_features::{FeatureSet, Source};
use stillme_models::{Scorer, Threshold};
use stillme_recordings::simulate::Person;

struct Fake(FeatureSet, fn(&[f32]) -> f32);

impl Scorer for Fake {
    fn features(&self) -> FeatureSet {
        self.0
    }

    fn log_odds(&self, row: &[f32]) -> f32 {
        self.1(row)
    }

    fn threshold(&self, _: f32) -> Threshold {
        Threshold { value: 0.4, holds_budget: true }
    }

    fn separation(&self) -> f32 {
        1.0
    }
}

fn models(score: fn(&[f32]) -> f32) -> UserModels {
    UserModels::of(
        [FeatureSet::Distribution, FeatureSet::Typing].map(|set| Arc::new(Fake(set, score)) as _),
    )
}

/// Depends on every bit of the row.
fn erratic(row: &[f32]) -> f32 {
    let hash = row.iter().fold(7u32, |hash, value| {
        (hash ^ value.to_bits()).wrapping_mul(0x0100_0193).rotate_left(5)
    });
    (hash % 1000) as f32 / 100.0 - 5.0
}

fn simulated() -> Session {
    Session::new(Terms { simulated: true, ..Terms::default() }, Standing::Allowed)
}

/// Pointer and keys at once, with the flaws of real recordings.
fn flawed_recording() -> impl Strategy<Value = Recording> {
    let flaws = prop::collection::vec((0..900usize, -3000..3_000_000i64, any::<bool>()), 0..30);
    (0..50u64, flaws).prop_map(|(seed, flaws)| {
        let mut recording = Person::new(seed).session(1, 900);
        recording.keys = Person::new(seed).typing_session(1, 200).keys;
        for (place, shift, lost) in flaws {
            recording.pointer[place].time_ms += shift;
            recording.pointer[place].position.take_if(|_| lost);
        }
        recording
    })
}

/// Feeds batches of these sizes in turn. A size that is odd is sent twice.
fn judged(
    recording: &Recording,
    sizes: &[usize],
    dry_run: bool,
) -> Vec<(Source, u64, Option<f32>, Decision)> {
    let (policy, models) = (Policy::default(), models(erratic));
    let judge = Judge::offline(&policy, &models);
    let mut session = Session::new(Terms { dry_run, ..Terms::default() }, Standing::Allowed);
    let (mut events, mut chunks) = (recording.events(), Vec::new());
    for (sequence, size) in (1..).zip(sizes.iter().cycle()) {
        let batch = Batch { sequence, events: events.take(*size), ..Batch::default() };
        for receipt in &[Receipt::Taken, Receipt::Repeated][..=size % 2] {
            let mut note = |chunk: &Chunk<'_>| {
                chunks.push((chunk.source, chunk.events, chunk.log_odds, chunk.decision))
            };
            assert_eq!(session.ingest(&batch, &judge, &mut note), *receipt);
        }
        if events.is_empty() {
            break;
        }
    }
    chunks
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Owner,
    Stranger,
    Wait(Millis),
    Report { outcome: Outcome, right_id: bool },
}

fn step() -> impl Strategy<Value = Step> {
    let outcome = prop_oneof![
        4 => any::<bool>().prop_map(|second_factor| Outcome::Passed { second_factor }),
        1 => Just(Outcome::Failed),
        2 => Just(Outcome::Cancelled),
    ];
    prop_oneof![
        Just(Step::Owner),
        Just(Step::Stranger),
        (0..1_000_000i64).prop_map(Step::Wait),
        (outcome, any::<bool>()).prop_map(|(outcome, right_id)| Step::Report { outcome, right_id }),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn splitting_and_resending_change_no_decision(recording in flawed_recording(), sizes in prop::collection::vec(1..250usize, 1..8)) {
        let whole = judged(&recording, &[usize::MAX - 1], true);
        prop_assert!(whole.len() >= 10 && whole.iter().filter_map(|chunk| chunk.3.score).all(f32::is_finite));
        prop_assert_eq!(judged(&recording, &sizes, true), whole);
    }

    #[test]
    fn only_a_report_ends_a_challenge_and_nothing_ends_a_termination(steps in prop::collection::vec(step(), 1..40)) {
        let (policy, owner, stranger) = (Policy::default(), models(|_| 4.0), models(|_| -4.0));
        let (mut session, mut now) = (simulated(), 0);
        for (sequence, step) in (1..).zip(steps) {
            let models = if matches!(step, Step::Stranger) { &stranger } else { &owner };
            let before = session.decision(&Judge { now, ..Judge::offline(&policy, models) });
            let mut expected = vec![before.directive];
            match step {
                Step::Wait(time) => now += time,
                Step::Owner | Step::Stranger => {
                    let recording = Person::new(0).session(sequence, 400);
                    let batch = Batch { sequence, events: recording.events(), ..Batch::default() };
                    session.ingest(&batch, &Judge { now, ..Judge::offline(&policy, models) }, &mut |_| ());
                    expected.extend((before.directive == Directive::Allow).then_some(Directive::Challenge));
                }
                Step::Report { outcome, right_id } => {
                    let id = before.challenge.filter(|_| right_id).map(|challenge| challenge.id);
                    let taken = session.report(id.unwrap_or(ChallengeId(u64::MAX)), outcome, &policy, now);
                    prop_assert_eq!(taken.is_ok(), id.is_some());
                    match outcome {
                        Outcome::Passed { .. } if taken.is_ok() => expected = vec![Directive::Allow],
                        Outcome::Failed if taken.is_ok() => expected = vec![Directive::Terminate],
                        _ => {}
                    }
                }
            }
            session.advance(&policy, now);
            let after = session.decision(&Judge { now, ..Judge::offline(&policy, models) });
            prop_assert!(expected.contains(&after.directive), "{:?} led to {:?}", step, after);
            prop_assert_eq!(after.score.is_some(), after.state == State::Monitoring);
            prop_assert!(after.challenge.is_none_or(|challenge| challenge.expires > now));
            if matches!(step, Step::Wait(_)) {
                prop_assert!(after.score <= before.score, "silence raised trust");
            }
        }
    }
}

#[test]
fn changing_collector_with_every_batch_does_not_dodge_the_chunks() {
    let (policy, models) = (Policy::default(), models(|_| -4.0));
    let (mut session, recording) = (simulated(), Person::new(0).session(1, 1000));
    for (collector, events) in (0..).zip(recording.events().batches(20)) {
        session.ingest(
            &Batch { collector, sequence: 1, device: 0, events },
            &Judge::offline(&policy, &models),
            &mut |_| (),
        );
    }
    assert_eq!(session.standing().directive(), Directive::Challenge);
}

#[test]
fn a_grace_is_bounded_and_covers_one_device() {
    let (policy, models) = (Policy::default(), models(|_| -4.0));
    let judge = Judge::offline(&policy, &models);
    let chunks_until_challenged = |device, wait| {
        let mut session = simulated();
        session.challenge(Reason::PointerMismatch.into(), &policy, 0);
        let id = session.standing().challenge().unwrap().id;
        session.report(id, Outcome::Passed { second_factor: true }, &policy, 0).unwrap();
        session.advance(&policy, wait);
        let (recording, mut allowed) = (Person::new(0).session(1, 6000), 0);
        let batch = Batch { device, events: recording.events(), ..Batch::default() };
        session.ingest(&batch, &judge, &mut |chunk| {
            allowed += usize::from(chunk.decision.challenge.is_none())
        });
        allowed
    };
    let usual = chunks_until_challenged(9, 0);
    assert!(usual < policy.window.size);
    assert_eq!(chunks_until_challenged(0, millis(policy.grace)), usual);
    assert_eq!(chunks_until_challenged(0, 0), usual + usize::from(policy.grace_chunks));
}
