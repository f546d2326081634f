//! A network's parameters as plain numbers, and their first values.

use super::Architecture;
use rand::Rng;

#[derive(Clone, Debug, PartialEq)]
pub struct Weights {
    /// The inputs of each are the channels of its kernel's first step, then of the second, and so on.
    pub convolutions: Vec<Layer>,
    /// The inputs of each are those of the step, then the hidden state. The outputs are the
    /// input, forget, candidate and output gates.
    pub lstms: Vec<Layer>,
    pub hidden: Vec<Layer>,
    pub output: Layer,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Layer {
    /// A row for each input, with a weight for each output.
    pub weights: Vec<f32>,
    pub bias: Vec<f32>,
}

impl Weights {
    pub fn random(shape: &Architecture, rng: &mut impl Rng) -> Self {
        let (mut width, mut steps) = (shape.channels, shape.timesteps);
        let mut convolutions = Vec::new();
        for _ in 0..shape.convolution_layers {
            convolutions.push(Layer::random(shape.kernel_size * width, shape.filters, rng));
            (width, steps) = (shape.filters, steps / shape.pool_size);
        }
        let mut lstms = Vec::new();
        for _ in 0..shape.lstm_layers {
            lstms.push(Layer::random_lstm(width, shape.lstm_units, steps, rng));
            width = shape.lstm_units;
        }
        let mut hidden = Vec::new();
        for _ in 0..shape.hidden_layers {
            hidden.push(Layer::random(width, shape.neurons, rng));
            width = shape.neurons;
        }
        Self { convolutions, lstms, hidden, output: Layer::random(width, 1, rng) }
    }
}

impl Layer {
    /// Glorot's uniform weights.
    fn random(inputs: usize, outputs: usize, rng: &mut impl Rng) -> Self {
        let limit = (6.0 / (inputs + outputs) as f32).sqrt();
        let weights = (0..inputs * outputs).map(|_| rng.random_range(-limit..limit)).collect();
        Self { weights, bias: vec![0.0; outputs] }
    }

    /// Each unit starts as a running mean over up to `steps` steps ("chrono" biases), so the final
    /// state sees the whole chunk from the first update on, instead of having to learn to.
    fn random_lstm(inputs: usize, units: usize, steps: usize, rng: &mut impl Rng) -> Self {
        let mut layer = Self::random(inputs + units, 4 * units, rng);
        for unit in 0..units {
            let memory = rng.random_range(1.0..=steps.max(1) as f32).ln();
            (layer.bias[unit], layer.bias[units + unit]) = (-memory, memory);
        }
        layer
    }
}
