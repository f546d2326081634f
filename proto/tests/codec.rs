//! The wire carries events exactly, and no message makes the decoder panic.

#![cfg(test)]

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use prost::Message;
use stillme_events::{
    AppEvent, KeyClass, Keystroke, Point, PointerAction, PointerEvent, Recording,
};
use stillme_proto::v1;

const ACTIONS: [(PointerAction, v1::PointerAction); 8] = [
    (PointerAction::Move, v1::PointerAction::Move),
    (PointerAction::Drag, v1::PointerAction::Drag),
    (PointerAction::Press, v1::PointerAction::Press),
    (PointerAction::Release, v1::PointerAction::Release),
    (PointerAction::PressOther, v1::PointerAction::PressOther),
    (PointerAction::ReleaseOther, v1::PointerAction::ReleaseOther),
    (PointerAction::ScrollUp, v1::PointerAction::ScrollUp),
    (PointerAction::ScrollDown, v1::PointerAction::ScrollDown),
];
const CLASSES: [(KeyClass, v1::KeyClass); 6] = [
    (KeyClass::Character, v1::KeyClass::Character),
    (KeyClass::Space, v1::KeyClass::Space),
    (KeyClass::Backspace, v1::KeyClass::Backspace),
    (KeyClass::Modifier, v1::KeyClass::Modifier),
    (KeyClass::Navigation, v1::KeyClass::Navigation),
    (KeyClass::Other, v1::KeyClass::Other),
];

fn recording() -> impl Strategy<Value = Recording> {
    let time = || prop_oneof![0..50i64, -(1i64 << 53)..=1 << 53];
    let pixels = || (-(1i32 << 24)..=1 << 24).prop_map(|pixels| pixels as f32);
    let point = proptest::option::of((pixels(), pixels()).prop_map(|(x, y)| Point { x, y }));
    let pointer = (time(), point, 0..ACTIONS.len()).prop_map(|(time_ms, position, action)| {
        PointerEvent { time_ms, position, action: ACTIONS[action].0 }
    });
    let key = (time(), proptest::option::of(0..1_000_000u32), 0..CLASSES.len()).prop_map(
        |(press_ms, hold_ms, class)| Keystroke { press_ms, hold_ms, class: CLASSES[class].0 },
    );
    let app =
        (time(), ".{0,8}", proptest::option::of(-1e9..1e9)).prop_map(|(time_ms, item, value)| {
            AppEvent { time_ms, action: "open".into(), target: String::new(), item, value }
        });
    let lists = (
        prop::collection::vec(pointer, 0..40),
        prop::collection::vec(key, 0..20),
        prop::collection::vec(app, 0..5),
    );
    lists.prop_map(|(pointer, keys, app)| Recording { pointer, keys, app })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_recording_survives_any_batching(whole in recording(), size in 1..70usize) {
        let (mut joined, mut part) = (Recording::default(), Recording::default());
        for events in whole.events().batches(size) {
            let bytes = v1::Events::encode_from(events).encode_to_vec();
            v1::Events::decode(&*bytes).unwrap().decode_into(&mut part).unwrap();
            joined.append(part.clone());
        }
        prop_assert_eq!(joined, whole);
    }

    #[test]
    fn each_kind_has_its_own_name_on_the_wire(whole in recording()) {
        let wire = v1::Events::encode_from(whole.events());
        for (event, action) in whole.pointer.iter().zip(wire.pointer.unwrap_or_default().actions) {
            let action = v1::PointerAction::try_from(action).unwrap();
            prop_assert!(ACTIONS.contains(&(event.action, action)));
        }
        for (key, class) in whole.keys.iter().zip(wire.keys.unwrap_or_default().classes()) {
            prop_assert!(CLASSES.contains(&(key.class, class)));
        }
    }

    #[test]
    fn a_spoilt_message_is_refused_or_finite(whole in recording(), spoilers in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4)) {
        let mut bytes = v1::Events::encode_from(whole.events()).encode_to_vec();
        bytes.push(0);
        for (place, byte) in spoilers {
            *place.get_mut(&mut bytes) = byte;
        }
        bytes.pop();
        let mut decoded = Recording::default();
        if v1::Events::decode(&*bytes).is_ok_and(|events| events.decode_into(&mut decoded).is_ok()) {
            prop_assert!(decoded.pointer.iter().filter_map(|event| event.position).all(|at| (at.x + at.y).is_finite()));
            prop_assert!(decoded.app.iter().filter_map(|event| event.value).all(f64::is_finite));
        }
    }
}

#[test]
fn the_scale_is_applied_to_positions() {
    let columns = v1::PointerEvents {
        actions: vec![1, 1],
        time_deltas_ms: vec![5, 0],
        x_deltas: vec![10, 2],
        y_deltas: vec![20, -4],
        scale: 1.5,
        ..Default::default()
    };
    let mut decoded = Recording::default();
    v1::Events { pointer: Some(columns), ..Default::default() }.decode_into(&mut decoded).unwrap();
    assert_eq!(decoded.pointer[1].position, Some(Point { x: 18.0, y: 24.0 }));
}
