use super::*;
use burn::module::Param;
use burn::nn::conv::Conv1dConfig;
use burn::nn::pool::MaxPool1dConfig;
use burn::nn::{GateController, LstmConfig, PaddingConfig1d};
use burn::tensor::activation::relu;
use rand::Rng;

const SMALL: Architecture = Architecture {
    timesteps: 14,
    channels: 3,
    convolution_layers: 2,
    filters: 6,
    kernel_size: 3,
    pool_size: 2,
    lstm_layers: 2,
    lstm_units: 5,
    dropout: 0.2,
    hidden_layers: 1,
    neurons: 7,
    activation: Activation::Relu,
};

const SHORT: Schedule = Schedule {
    steps: 60,
    batch: 16,
    learning_rate: 0.02,
    weight_decay: 0.0,
    seed: 1,
    time_limit: Duration::MAX,
};

fn parameters(layer: &Layer) -> (Tensor<2>, Tensor<1>) {
    let tensor = |values: &Vec<f32>| matrix(values.clone(), layer.bias.len(), &device());
    (tensor(&layer.weights), tensor(&layer.bias).squeeze_dim(0))
}

/// The same network, made of burn's own modules.
fn stock_logits(weights: &Weights, examples: &[f32]) -> Vec<f32> {
    let Architecture { timesteps, channels, filters, lstm_units: units, .. } = SMALL;
    let steps = matrix(examples.to_vec(), channels, &device());
    let mut x = steps.reshape([-1, timesteps as i32, channels as i32]).swap_dims(1, 2);
    for (weight, bias) in weights.convolutions.iter().map(parameters) {
        let inputs = x.dims()[1];
        let config = Conv1dConfig::new(inputs, filters, 3).with_padding(PaddingConfig1d::Same);
        let mut layer = config.init(&device());
        layer.weight = Param::from_tensor(weight.reshape([3, inputs, filters]).swap_dims(0, 2));
        layer.bias = Some(Param::from_tensor(bias));
        x = MaxPool1dConfig::new(2).with_stride(2).init().forward(relu(layer.forward(x)));
    }
    x = x.swap_dims(1, 2);
    for (weight, bias) in weights.lstms.iter().map(parameters) {
        let inputs = x.dims()[2];
        let load = |gate: &mut GateController, index: usize| {
            let columns = weight.clone().narrow(1, index * units, units);
            gate.input_transform.weight = Param::from_tensor(columns.clone().narrow(0, 0, inputs));
            gate.hidden_transform.weight = Param::from_tensor(columns.narrow(0, inputs, units));
            let bias = bias.clone().narrow(0, index * units, units);
            gate.input_transform.bias = Some(Param::from_tensor(bias));
        };
        let mut layer = LstmConfig::new(inputs, units, false).init(&device());
        load(&mut layer.input_gate, 0);
        load(layer.forget_gate.as_mut().unwrap(), 1);
        load(&mut layer.cell_gate, 2);
        load(&mut layer.output_gate, 3);
        x = layer.forward(x, None).0;
    }
    let last = x.dims()[1] - 1;
    let dense = |x: Tensor<2>, (weight, bias): (_, Tensor<1>)| x.matmul(weight) + bias.unsqueeze();
    let hidden = relu(dense(x.narrow(1, last, 1).squeeze_dim(1), parameters(&weights.hidden[0])));
    values(dense(hidden, parameters(&weights.output)))
}

/// Noise, which is wider for the class `true`.
fn examples(seed: u64) -> impl FnMut(bool, &mut [f32]) {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    move |class, example| {
        example.fill_with(|| rng.random_range(-1.0..1.0) * if class { 2.0 } else { 0.5 })
    }
}

#[test]
fn a_fitted_network_separates_new_examples_as_burns_own_modules_do() {
    let weights = SMALL.fit(&SHORT, &mut examples(1), &|_| {});
    for class in [true, false] {
        let mut batch = vec![0.0; 10 * SMALL.example_len()];
        examples(2)(class, &mut batch);
        let (ours, stock) = (SMALL.logits(&weights, &batch), stock_logits(&weights, &batch));
        assert_eq!((ours.len(), stock.len()), (10, 10));
        for (ours, stock) in ours.into_iter().zip(stock) {
            assert_eq!(ours > 0.0, class);
            assert!((ours - stock).abs() < 1e-4, "{ours} is not {stock}");
        }
    }
}

#[test]
fn the_seed_alone_decides_the_weights() {
    let fit = |seed| SMALL.fit(&Schedule { steps: 3, seed, ..SHORT }, &mut examples(1), &|_| {});
    assert_eq!(fit(1), fit(1));
    assert_ne!(fit(1), fit(2));
}

#[test]
fn the_clock_stops_training_that_would_not_end() {
    let endless = Schedule { steps: usize::MAX, time_limit: Duration::ZERO, ..SHORT };
    let first = Weights::random(&SMALL, &mut ChaCha8Rng::seed_from_u64(endless.seed));
    assert_eq!(SMALL.fit(&endless, &mut examples(1), &|_| {}), first);
}
