use super::*;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use stillme_events::PointerAction;

fn at(time_ms: i64, x: f32, y: f32) -> PointerEvent {
    PointerEvent { time_ms, position: Some(Point { x, y }), action: PointerAction::Move }
}

fn scroll(time_ms: i64) -> PointerEvent {
    PointerEvent { time_ms, position: None, action: PointerAction::ScrollUp }
}

/// A steady drift, with an event every `interval_ms`.
fn drift(events: i64, interval_ms: i64) -> Vec<PointerEvent> {
    (0..events).map(|index| at(index * interval_ms, 10.0 + index as f32, 20.0)).collect()
}

/// The rows of `events`, fed `batch` at a time, the last partial chunk included.
fn rows(chunking: Chunking, events: &[PointerEvent], batch: usize) -> Vec<Vec<f32>> {
    let (mut extractor, mut rows, mut row) = (Kinematic::new(chunking), Vec::new(), Vec::new());
    for mut events in events.chunks(batch) {
        while let Some(taken) = extractor.feed(events) {
            rows.extend(extractor.finish(&mut row).map(|()| row.clone()));
            events = &events[taken..];
        }
    }
    rows.extend(extractor.finish(&mut row).map(|()| row));
    rows
}

fn column(row: &[f32], name: &str) -> Vec<f32> {
    let feature = FEATURE_NAMES.iter().position(|known| *known == name).unwrap();
    row.iter().copied().skip(feature).step_by(FEATURES).collect()
}

fn lengths(chunking: Chunking, events: &[PointerEvent]) -> Vec<usize> {
    rows(chunking, events, 7).iter().map(|row| row.len() / FEATURES).collect()
}

/// Each feature at the last three of five events, worked out from the formulas at double precision.
const WORKED: [(&str, [f32; 3]); FEATURES] = [
    ("horizontal_velocity", [-6.0, 4.0, -4.0]),
    ("vertical_velocity", [8.0, -3.0, -7.5]),
    ("tangential_velocity", [10.0, 5.0, 8.5]),
    ("acceleration", [0.0, -5.0, 1.75]),
    ("jerk", [-5.0, -5.0, 3.375]),
    ("origin_distance", [68.352, 67.1193, 50.1597]),
    ("origin_angle", [69.444, 65.3441, 66.5014]),
    ("curvature", [1.9533, 3.3258, -0.0682]),
    ("curvature_rate", [0.9766, 1.3725, -1.697]),
    ("abs_horizontal_velocity", [6.0, 4.0, 4.0]),
    ("leftward_velocity", [-6.0, 0.0, -4.0]),
    ("rightward_velocity", [0.0, 4.0, 0.0]),
    ("abs_vertical_velocity", [8.0, 3.0, 7.5]),
    ("downward_velocity", [0.0, -3.0, -7.5]),
    ("upward_velocity", [8.0, 0.0, 0.0]),
    ("abs_acceleration", [0.0, 5.0, 1.75]),
    ("deceleration", [0.0, -5.0, 0.0]),
    ("true_acceleration", [0.0, 0.0, 1.75]),
    ("abs_jerk", [5.0, 5.0, 3.375]),
    ("positive_jerk", [0.0, 0.0, 3.375]),
    ("negative_jerk", [-5.0, -5.0, 0.0]),
    ("chunk_distance", [24.7386, 21.095, 11.6619]),
    ("chunk_angle", [-75.9638, -84.5597, -30.9638]),
    ("abs_curvature", [1.9533, 3.3258, 0.0682]),
    ("chunk_curvature", [-64.5469, -8.5959, 26.798]),
    ("abs_chunk_curvature", [64.5469, 8.5959, 26.798]),
    ("abs_origin_curvature_rate", [4.0785, 12.2568, 2.3393]),
    ("chunk_curvature_rate", [-58.8385, 55.951, 17.6969]),
    ("abs_chunk_curvature_rate", [58.8385, 55.951, 17.6969]),
    ("origin_curvature", [8.1569, -4.0999, 0.5787]),
    ("origin_curvature_rate", [4.0785, -12.2568, 2.3393]),
];

#[test]
fn every_feature_matches_its_formula() {
    let path = [(0, 30, 40), (10, 36, 48), (30, 24, 64), (40, 28, 61), (60, 20, 46)];
    let events = path.map(|(time, x, y)| at(time, x as f32, y as f32));
    let row = &rows(Chunking::Seconds1, &events, 2)[0];
    assert_eq!(WORKED.map(|(name, _)| name), FEATURE_NAMES);
    for (name, expected) in WORKED {
        let actual = &column(row, name)[2..];
        let close = (0..3).all(|event| (actual[event] - expected[event]).abs() < 2e-4);
        assert!(close, "{name}: {actual:?} is not {expected:?}");
    }
}

#[test]
fn each_chunking_cuts_where_it_says() {
    let events = drift(520, 20);
    assert_eq!(lengths(Chunking::Events100, &events), [100, 100, 100, 100, 100, 20]);
    assert_eq!(lengths(Chunking::Events200, &events), [200, 200, 120]);
    assert_eq!(lengths(Chunking::Events500, &events[..519]), [500]);
    assert_eq!(lengths(Chunking::Seconds1, &events[..120]), [50, 50, 20]);
    assert_eq!(lengths(Chunking::Seconds2, &events[..203]), [100, 100]);
    assert_eq!(lengths(Chunking::Seconds5, &events), [250, 250, 20]);
}

#[test]
fn a_stopped_clock_cannot_grow_a_time_chunk() {
    assert_eq!(lengths(Chunking::Seconds1, &drift(260, 0)), [125, 125, 10]);
}

#[test]
fn motion_carries_into_the_next_chunk_and_the_reference_does_not() {
    let second = &rows(Chunking::Events100, &drift(200, 10), 30)[1];
    assert_eq!(column(second, "horizontal_velocity")[..2], [1.0, 1.0]);
    assert_eq!(column(second, "chunk_distance")[..2], [0.0, 1.0]);
}

#[test]
fn scrolls_and_repeated_times_make_no_spikes() {
    let events =
        [scroll(0), at(10, 500.0, 0.0), at(30, 504.0, 0.0), at(30, 510.0, 0.0), scroll(40)];
    let row = &rows(Chunking::Seconds1, &events, 5)[0];
    assert_eq!(column(row, "horizontal_velocity"), [0.0, 0.0, 2.0, 3.0, 0.0]);
    assert_eq!(column(row, "origin_distance"), [0.0, 500.0, 504.0, 510.0, 510.0]);
}

#[test]
fn no_motion_is_measured_across_an_interruption() {
    let (mut extractor, mut row) = (Kinematic::new(Chunking::Seconds1), Vec::new());
    assert_eq!(extractor.feed(&drift(2, 10)), None);
    extractor.interrupt();
    assert_eq!(extractor.feed(&[at(90_000, 700.0, 0.0), at(90_010, 702.0, 0.0)]), None);
    extractor.finish(&mut row).unwrap();
    assert_eq!(column(&row, "tangential_velocity"), [0.0, 1.0, 0.0, 2.0]);
    assert_eq!(extractor.finish(&mut row), Err(Abstention::Empty));
}

#[test]
fn a_chunking_is_read_as_it_is_written() {
    for chunking in Chunking::ALL {
        assert_eq!(toml::Value::try_from(chunking).unwrap().try_into(), Ok(chunking));
    }
    assert!("3s".parse::<Chunking>().unwrap_err().contains("100-events, 200-events"));
}

fn any_event() -> impl Strategy<Value = PointerEvent> {
    let coordinate = || prop_oneof![-3.0f32..3.0, Just(0.0), Just(f32::MAX), Just(-1e-30)];
    let time = prop_oneof![20 => 0i64..40, 1 => any::<i64>()];
    let position = proptest::option::weighted(0.9, (coordinate(), coordinate()));
    (time, position).prop_map(|(time, at_xy)| at_xy.map_or(scroll(time), |(x, y)| at(time, x, y)))
}

proptest! {
    #![proptest_config(Config {
        cases: 48,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn rows_are_finite_and_do_not_depend_on_batches(
        events in proptest::collection::vec(any_event(), 1..600),
        chunking in proptest::sample::select(&Chunking::ALL[..]),
        batch in 1usize..50,
    ) {
        let whole = rows(chunking, &events, events.len());
        prop_assert!(whole.iter().flatten().all(|value| value.is_finite()));
        prop_assert_eq!(whole, rows(chunking, &events, batch));
    }
}
