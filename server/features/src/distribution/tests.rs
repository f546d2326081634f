use super::*;
use PointerAction::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

type Chunk = Result<Vec<f32>, Abstention>;

fn chunks(events: &[PointerEvent], batch: usize) -> Vec<Chunk> {
    let mut extractor = Distribution::default();
    let finish = |extractor: &mut Distribution| {
        let mut row = vec![f32::NAN];
        extractor.finish(&mut row).map(|()| row)
    };
    let mut chunks = Vec::new();
    for mut batch in events.chunks(batch) {
        while let Some(taken) = extractor.feed(batch) {
            chunks.push(finish(&mut extractor));
            batch = &batch[taken..];
        }
    }
    chunks.push(finish(&mut extractor));
    chunks
}

/// Loops of the pointer, with a click after each 30 steps.
fn loops(count: usize, interval_ms: i64) -> Vec<PointerEvent> {
    let event = |index: usize| {
        let (action, late_ms) = match index % 32 {
            30 => (Press, 3),
            31 => (Release, 7),
            _ => (Move, 0),
        };
        let (y, x) = (index as f32 / 9.0).sin_cos();
        let position = Some(Point { x: (x * 300.0).round(), y: (y * 200.0).round() });
        PointerEvent { time_ms: index as i64 * interval_ms + late_ms, position, action }
    };
    (0..count).map(event).collect()
}

fn any_events() -> impl Strategy<Value = Vec<PointerEvent>> {
    let actions = vec![Drag, Press, Release, PressOther, ReleaseOther, ScrollUp, ScrollDown];
    let action = prop_oneof![3 => Just(Move), 1 => prop::sample::select(actions)];
    let gap = prop_oneof![20 => -5..120i64, 1 => 0..1i64 << 28, 1 => -(1i64 << 54)..1 << 54];
    let finite = prop::num::f32::NORMAL | prop::num::f32::SUBNORMAL;
    let pixels = || prop_oneof![10 => (0..9u8).prop_map(f32::from), 9 => 0.0..2e3f32, 1 => finite];
    let position = prop::option::weighted(0.9, (pixels(), pixels()));
    prop::collection::vec((gap, position, action), 0..450).prop_map(|events| {
        let timed = events.into_iter().scan(0, |time_ms: &mut i64, (gap, position, action)| {
            *time_ms = (*time_ms + gap).clamp(-1 << 53, 1 << 53);
            let position = position.map(|(x, y)| Point { x, y });
            Some(PointerEvent { time_ms: *time_ms, position, action })
        });
        timed.collect()
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn batches_do_not_change_a_row(events in any_events(), batch in 1..130usize) {
        prop_assert_eq!(chunks(&events, batch), chunks(&events, usize::MAX));
    }

    #[test]
    fn rows_are_whole_and_finite(events in any_events()) {
        for row in chunks(&events, 30).into_iter().flatten() {
            prop_assert_eq!(row.len(), ROW_LEN);
            prop_assert!(row[..BEHAVIOUR_LEN].iter().all(|value| (0.0..=1.0).contains(value)));
            prop_assert!(row.iter().all(|value| value.is_finite()));
        }
    }
}

#[test]
fn the_window_position_and_the_clocks_origin_change_nothing() {
    let mut moved = loops(250, 16);
    for event in &mut moved {
        event.time_ms += 1 << 40;
        event.position = event.position.map(|at| Point { x: at.x + 1920.0, y: at.y - 77.0 });
    }
    assert_eq!(chunks(&moved, 30), chunks(&loops(250, 16), 30));
}

#[test]
fn a_partial_chunk_needs_twenty_events_and_says_how_much_it_holds() {
    let last = |count| chunks(&loops(count, 15), 30).pop().unwrap();
    assert_eq!((last(100), last(119)), (Err(Abstention::Empty), Err(Abstention::Sparse)));
    let extent = Extent::of(&last(120).unwrap()).unwrap();
    assert_eq!(extent, Extent { evidence: 0.2, active_seconds: 0.3, log_interval: Some(4.0) });
}

#[test]
fn a_slow_tick_is_coarse_and_slow_sampling_is_not() {
    let ticking = |tick_ms: f64| {
        let mut events = loops(100, 16);
        for event in &mut events {
            event.time_ms = ((event.time_ms as f64 / tick_ms).floor() * tick_ms) as i64;
        }
        chunks(&events, 30).remove(0).err()
    };
    assert_eq!([100.0, 33.33, 1e9].map(ticking), [Some(Abstention::CoarseClock); 3]);
    assert_eq!([1.0, 15.625].map(ticking), [None; 2]);
    assert!(chunks(&loops(100, 100), 30)[0].is_ok());
}

#[test]
fn no_step_crosses_an_interruption() {
    let row = |jump: f32| {
        let (mut events, mut row) = (loops(100, 16), Vec::new());
        for event in &mut events[50..] {
            event.time_ms -= jump as i64;
            event.position = event.position.map(|at| Point { x: at.x + jump, ..at });
        }
        let mut extractor = Distribution::default();
        extractor.feed(&events[..50]);
        extractor.interrupt();
        extractor.feed(&events[50..]);
        extractor.finish(&mut row).map(|()| row).unwrap()
    };
    assert_eq!(row(0.0), row(500.0));
}

#[test]
fn the_steady_values_come_first_and_the_state_is_small() {
    let mut row = Vec::new();
    Tally::default().describe_steady(&mut row);
    assert_eq!(row.len(), STEADY_LEN);
    assert!(size_of::<Distribution>() < 1600);
}
