//! What demos, tests and load rely on in simulated people.
#![cfg(test)]

use stillme_events::PointerAction::{Drag, Move, Press, Release, ScrollDown};
use stillme_events::PointerEvent;
use stillme_recordings::simulate::Person;

#[test]
fn equal_seeds_repeat_and_others_do_not() {
    let session = |person, session| Person::new(person).session(session, 200);
    assert_eq!(session(1, 1), session(1, 1));
    assert_ne!(session(1, 1), session(1, 2));
    assert_ne!(session(1, 1), session(2, 1));
}

#[test]
fn everybody_makes_about_thirty_ordered_events_a_second() {
    for seed in (0..40).chain([u64::MAX]) {
        let events = Person::new(seed).session(0, 10_000).pointer;
        assert!(events.is_sorted_by_key(|event| event.time_ms));
        let rate = 1e7 / events[9_999].time_ms as f64;
        assert!((20.0..32.0).contains(&rate), "person {seed}: {rate}");
        for action in [Drag, Press, ScrollDown] {
            assert!(events.iter().any(|event| event.action == action), "person {seed}");
        }
    }
}

#[test]
fn a_few_means_tell_people_apart() {
    let habits = |person, session| habits(&Person::new(person).session(session, 3_000).pointer);
    let enrolled: Vec<_> = (0..12).map(|person| habits(person, 0)).collect();
    for person in 0..12 {
        let seen = habits(person, 1);
        let distance = |other: &u64| {
            let pairs = seen.iter().zip(enrolled[*other as usize]);
            pairs.map(|(one, other)| (one - other).abs()).sum::<f64>()
        };
        assert_eq!((0..12).min_by(|a, b| distance(a).total_cmp(&distance(b))), Some(person));
    }
}

/// The mean log of the wait before a move, a press and a release, and of a move's length.
fn habits(events: &[PointerEvent]) -> [f64; 4] {
    let mean_log = |action, measure: fn(&[PointerEvent]) -> f64| {
        let pairs = events.windows(2).filter(|pair| pair[1].action == action);
        pairs.clone().map(|pair| measure(pair).ln()).sum::<f64>() / pairs.count() as f64
    };
    let wait = |action| mean_log(action, |pair| (pair[1].time_ms - pair[0].time_ms) as f64);
    let step = mean_log(Move, |pair| {
        let (from, to) = (pair[0].position.unwrap(), pair[1].position.unwrap());
        (to.x - from.x).hypot(to.y - from.y).max(1.0).into()
    });
    [wait(Move), wait(Press), wait(Release), step]
}
