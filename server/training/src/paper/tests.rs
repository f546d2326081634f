use super::*;
use std::sync::Mutex;
use stillme_engine::offline;
use stillme_events::{Point, Recording};
use stillme_features::{FeatureSet, kinematic::Chunking};
use stillme_models::Scorer;
use stillme_recordings::simulate::Person;

const KINDS: [ModelKind; 3] = [ModelKind::Svm, ModelKind::Mlp, ModelKind::CnnLstm];

/// Small networks, so that a fit takes a moment.
fn quick() -> ModelSettings {
    let mut settings = ModelSettings::default();
    settings.mlp = MlpSettings { most_steps: 100, learning_rate: 0.02, ..settings.mlp };
    settings.cnn_lstm = CnnLstmSettings {
        timesteps: 32,
        filters: 16,
        lstm_units: 8,
        learning_rate: 0.02,
        most_steps: 50,
        ..settings.cnn_lstm
    };
    settings
}

fn samples(recording: &Recording, chunking: Chunking) -> Samples {
    let [pointer, ..] = offline::samples(recording.events(), FeatureSet::Kinematic(chunking), None);
    pointer
}

fn session(person: u64, session: u64, events: usize) -> Samples {
    samples(&Person::new(person).session(session, events), Chunking::Events100)
}

/// A simulated person's session, with each position replaced.
fn moved(person: u64, place: impl Fn(Point) -> Point) -> Samples {
    let mut recording = Person::new(person).session(0, 3000);
    recording.pointer.iter_mut().for_each(|event| event.position = event.position.map(&place));
    samples(&recording, Chunking::Events100)
}

fn fit(kind: ModelKind, own: &Samples, others: &[&Samples]) -> Result<Classifier, Unfit> {
    fit_classifier(kind, &quick(), own, others, &|_| {})
}

fn mean_log_odds(model: &Classifier, samples: &Samples) -> f32 {
    samples.rows().map(|row| model.log_odds(&row)).sum::<f32>() / samples.len() as f32
}

#[test]
fn each_model_knows_its_owner_in_a_new_session() {
    let [own, second, third] = [1, 2, 3].map(|person| session(person, 0, 6000));
    for kind in KINDS {
        let model = fit(kind, &own, &[&second, &third]).unwrap();
        let [owner, impostor] =
            [1, 2].map(|person| mean_log_odds(&model, &session(person, 1, 3000)));
        assert!(owner > 0.0 && impostor < 0.0, "{kind:?}: {owner} and {impostor}");
        assert!(model.separation() > 1.0 && (0.0..=0.5).contains(&model.threshold(1.0).value));
    }
}

#[test]
fn the_seed_alone_decides_the_model_and_progress_only_rises() {
    let (own, other) = (session(1, 0, 3000), session(2, 0, 20_000));
    for kind in KINDS {
        let mut settings = quick();
        (settings.mlp.most_steps, settings.cnn_lstm.most_steps) = (3, 3);
        let seen = Mutex::new(Vec::new());
        let note = |done| seen.lock().unwrap().push(done);
        let fit = |seed| {
            fit_classifier(kind, &ModelSettings { seed, ..settings }, &own, &[&other], &note)
                .unwrap()
        };
        let first = fit(1);
        let seen = seen.lock().unwrap().clone();
        assert!(seen.is_sorted() && seen.last() == Some(&1.0), "{seen:?}");
        assert!(first == fit(1) && first != fit(2));
    }
}

#[test]
fn three_thousand_events_enrol_under_every_chunking() {
    for (chunking, kind) in Chunking::ALL.into_iter().flat_map(|one| KINDS.map(|kind| (one, kind)))
    {
        let mut settings = ModelSettings { chunking, ..quick() };
        (settings.mlp.most_steps, settings.cnn_lstm.most_steps) = (2, 2);
        let [own, other] =
            [1, 2].map(|seed| samples(&Person::new(seed).session(0, 3000), chunking));
        let model = fit_classifier(kind, &settings, &own, &[&other], &|_| {}).unwrap();
        assert_eq!(model.features(), FeatureSet::Kinematic(chunking));
        for row in [&[][..], &[1.0; 7], &[f32::MAX; 20 * FEATURES], &[-1e30; 333 * FEATURES]] {
            assert!(model.log_odds(row).is_finite());
        }
    }
}

#[test]
fn what_cannot_be_fitted_says_why() {
    let (own, empty) = (session(1, 0, 3000), Samples::default());
    let still = moved(1, |_| Point { x: 5.0, y: 5.0 });
    let mut foreign = Samples::default();
    (0..30).for_each(|_| foreign.push(&[1.0; 300]));
    for kind in KINDS {
        let why = |own: &Samples, others: &[&Samples]| fit(kind, own, others).unwrap_err();
        let little = session(1, 0, 1000);
        assert_eq!(why(&little, &[&own]), Unfit::TooLittleData { have: 10, need: 25 });
        assert_eq!(why(&own, &[]), Unfit::NoNegatives);
        assert_eq!(why(&own, &[&empty]), Unfit::NoNegatives);
        assert!(why(&own, &[&session(2, 0, 200)]).to_string().contains("2 chunks of the"));
        assert!(why(&still, &[&own]).to_string().contains("never moves"));
        assert!(why(&foreign, &[&own]).to_string().contains("another model"));
    }
    assert!(fit(ModelKind::Default, &own, &[&own]).is_err());
}

#[test]
fn constant_features_and_twins_still_fit() {
    let [own, other] = [1, 2].map(|person| moved(person, |point| Point { y: 0.0, ..point }));
    for kind in KINDS {
        let model = fit(kind, &own, &[&other]).unwrap();
        assert_eq!(model.preprocessor.scale.gain[1], 0.0);
        assert!(mean_log_odds(&model, &own) > mean_log_odds(&model, &other), "{kind:?}");
        assert!(mean_log_odds(&fit(kind, &own, &[&own]).unwrap(), &own).abs() < 0.5, "{kind:?}");
    }
}

#[test]
fn settings_that_could_not_run_are_refused() {
    assert_eq!(ModelSettings::default().problems(), []);
    let mut settings = ModelSettings::default();
    (settings.cnn_lstm.timesteps, settings.svm.gamma) = (3, f64::NAN);
    let keys: Vec<String> = settings.problems().into_iter().map(|(key, _)| key).collect();
    assert_eq!(keys, ["cnn_lstm.timesteps", "svm.gamma"]);
    let own = session(1, 0, 3000);
    let unfit = fit_classifier(ModelKind::CnnLstm, &settings, &own, &[&own], &|_| {}).unwrap_err();
    assert!(unfit.to_string().starts_with("model.cnn_lstm.timesteps must be at least 4"));
}
