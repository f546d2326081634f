use super::*;
use stillme_kernels::Dense;

fn layer(inputs: usize, outputs: usize) -> Dense {
    Dense::new(&vec![0.25; inputs * outputs], &vec![0.5; outputs]).unwrap()
}

/// Its output is the mean of the first feature over `timesteps` events.
fn averaging(timesteps: usize) -> CnnLstm {
    let weights = (0..FEATURES).map(|feature| f32::from(feature == 0)).collect();
    let head = Mlp { hidden: Vec::new(), activation: Activation::Relu, weights, bias: 0.0 };
    CnnLstm { timesteps, convolutions: Vec::new(), pool: 2, lstms: Vec::new(), head }
}

fn classifier(machine: Machine) -> Classifier {
    let cleaner = Cleaner { low: [-99.0; FEATURES], high: [99.0; FEATURES], steepness: None };
    let scale = Scale { offset: [0.0; FEATURES], gain: [1.0; FEATURES] };
    Classifier {
        chunking: Chunking::Seconds2,
        preprocessor: Preprocessor { cleaner, scale },
        machine,
        calibration: Calibration { slope: 1.0, offset: 0.0 },
        thresholds: Thresholds { at_one_a_day: -1.0, slope: 0.1, least_budget: f32::INFINITY },
        separation: 1.0,
    }
}

fn reread(classifier: &Classifier) -> postcard::Result<Classifier> {
    postcard::from_bytes(&postcard::to_stdvec(classifier).unwrap())
}

#[test]
fn a_long_chunk_is_read_to_its_last_event() {
    let row = [1.0, 3.0, 5.0, 7.0, 29.0].map(|value| [value; FEATURES]).concat();
    let model = classifier(Machine::CnnLstm(averaging(2)));
    assert_eq!(model.log_odds(&row), (2.0 + 6.0 + 18.0) / 3.0);
}

#[test]
fn stored_models_come_back_unless_their_layers_do_not_fit() {
    let mlp = |inputs| Mlp { hidden: vec![layer(inputs, FEATURES)], ..averaging(1).head };
    let deep = |timesteps, gates| CnnLstm {
        convolutions: vec![layer(3 * FEATURES, 8)],
        lstms: vec![Lstm { input: layer(8, gates), recurrent: layer(FEATURES, 4 * FEATURES) }],
        ..averaging(timesteps)
    };
    let svm = Svm::new(&[([0.25; FEATURES], 1.0)], 10.0, 0.0).unwrap();
    let (sound_mlp, sound_deep) = (mlp(FEATURES), deep(2, 4 * FEATURES));
    for machine in [Machine::Svm(svm), Machine::Mlp(sound_mlp), Machine::CnnLstm(sound_deep)] {
        let model = classifier(machine);
        assert_eq!(reread(&model).unwrap(), model);
    }
    let [no_step, few_gates] = [deep(1, 4 * FEATURES), deep(2, 4)].map(Machine::CnnLstm);
    for machine in [Machine::Mlp(mlp(30)), no_step, few_gates] {
        assert!(reread(&classifier(machine)).is_err());
    }
}
