//! Fits the MLP and the CNN-LSTM with burn, and turns their weights into served models.

use super::rows::{Row, Sides};
use super::{CnnLstmSettings, MlpSettings, ModelSettings, diverged, preprocess};
use crate::Unfit;
use rand::Rng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;
use stillme_features::kinematic::FEATURES;
use stillme_kernels::Dense;
use stillme_models::paper::{Activation, CnnLstm, Features, Lstm, Mlp, Preprocessor, Scale};
use stillme_neural::paper::{self as neural, Architecture, Layer, Schedule, Weights};

/// How a kind of network is trained, beyond its settings.
struct Regimen {
    batch: usize,
    /// Passes over the owner's rows, so that a small enrolment takes fewer steps.
    most_epochs: usize,
    weight_decay: f32,
}

const MLP: Regimen = Regimen { batch: 128, most_epochs: 1000, weight_decay: 0.01 };
const CNN_LSTM: Regimen = Regimen { batch: 32, most_epochs: 40, weight_decay: 0.05 };

pub fn fit_mlp(
    means: &Sides<Features>,
    settings: &ModelSettings,
    rng: &mut ChaCha8Rng,
    progress: &dyn Fn(f32),
) -> Result<Mlp, Unfit> {
    let MlpSettings { activation, learning_rate, most_steps, .. } = settings.mlp;
    let schedule = MLP.schedule(settings, means.own.len(), most_steps, learning_rate);
    // Adam needs far fewer steps on centred inputs. The first layer absorbs the centring after.
    let standard = preprocess::standard(means.all());
    let mut deck = Deck::new(means);
    let mut draw = |own, example: &mut [f32]| {
        example.copy_from_slice(&standard.apply(*deck.deal(own, rng)));
    };
    let mut weights = mlp_shape(&settings.mlp).fit(&schedule, &mut draw, progress);
    absorb(weights.hidden.first_mut().unwrap_or(&mut weights.output), &standard);
    serve_mlp(&weights, activation)
}

pub fn fit_cnn_lstm(
    rows: &Sides<Row>,
    preprocessor: &Preprocessor,
    settings: &ModelSettings,
    rng: &mut ChaCha8Rng,
    progress: &dyn Fn(f32),
) -> Result<CnnLstm, Unfit> {
    let deep = &settings.cnn_lstm;
    let schedule = CNN_LSTM.schedule(settings, rows.own.len(), deep.most_steps, deep.learning_rate);
    let mut deck = Deck::new(rows);
    // Each pass starts a chunk at another event, so the network cannot learn it by heart.
    let mut draw = |own, example: &mut [f32]| {
        let row = deck.deal(own, rng);
        let first = rng.random_range(0..row.len() / FEATURES);
        preprocessor.sequence(row, first, example.as_chunks_mut().0);
    };
    serve_cnn_lstm(&cnn_lstm_shape(deep).fit(&schedule, &mut draw, progress), deep)
}

impl Regimen {
    fn schedule(
        &self,
        settings: &ModelSettings,
        own_rows: usize,
        most_steps: usize,
        learning_rate: f64,
    ) -> Schedule {
        let Self { batch, most_epochs, weight_decay } = *self;
        let steps = (most_epochs * own_rows).div_ceil(batch / 2).min(most_steps);
        let (seed, time_limit) = (settings.seed.into(), settings.time_limit);
        Schedule { steps, batch, learning_rate, weight_decay, seed, time_limit }
    }
}

/// Deals each side's items in a random order, and shuffles again when they run out.
struct Deck<'a, T> {
    items: &'a Sides<T>,
    left: [Vec<&'a T>; 2],
}

impl<'a, T> Deck<'a, T> {
    /// Neither side may be empty.
    fn new(items: &'a Sides<T>) -> Self {
        Self { items, left: Default::default() }
    }

    fn deal(&mut self, own: bool, rng: &mut ChaCha8Rng) -> &'a T {
        let left = &mut self.left[usize::from(own)];
        if left.is_empty() {
            left.extend(self.items.side(own));
            left.shuffle(rng);
        }
        left.swap_remove(0)
    }
}

fn mlp_shape(settings: &MlpSettings) -> Architecture {
    let activation = match settings.activation {
        Activation::Tanh => neural::Activation::Tanh,
        Activation::Relu => neural::Activation::Relu,
        Activation::Sigmoid => neural::Activation::Sigmoid,
    };
    Architecture::perceptron(FEATURES, settings.hidden_layers, settings.neurons, activation)
}

fn cnn_lstm_shape(settings: &CnnLstmSettings) -> Architecture {
    Architecture {
        timesteps: settings.timesteps,
        convolution_layers: settings.convolution_layers,
        filters: settings.filters,
        kernel_size: settings.kernel_size,
        pool_size: settings.pool_size,
        lstm_layers: settings.lstm_layers,
        lstm_units: settings.lstm_units,
        dropout: settings.dropout,
        ..Architecture::perceptron(FEATURES, 1, settings.neurons, neural::Activation::Relu)
    }
}

/// Makes `layer` give for a point what it gave for that point after `scale`.
fn absorb(layer: &mut Layer, scale: &Scale) {
    for (feature, weights) in layer.weights.chunks_mut(layer.bias.len()).enumerate() {
        for (weight, bias) in weights.iter_mut().zip(&mut layer.bias) {
            *weight *= scale.gain[feature];
            *bias -= *weight * scale.offset[feature];
        }
    }
}

fn serve_mlp(weights: &Weights, activation: Activation) -> Result<Mlp, Unfit> {
    let output = dense(&weights.output)?;
    let hidden = weights.hidden.iter().map(dense).collect::<Result<_, _>>()?;
    Ok(Mlp { hidden, activation, weights: output.weights(), bias: output.bias()[0] })
}

fn serve_cnn_lstm(weights: &Weights, settings: &CnnLstmSettings) -> Result<CnnLstm, Unfit> {
    let lstm = |Layer { weights, bias }: &Layer| {
        let (input, recurrent) = weights.split_at(weights.len() - settings.lstm_units * bias.len());
        Ok(Lstm {
            input: Dense::new(input, bias).map_err(diverged)?,
            recurrent: Dense::new(recurrent, &vec![0.0; bias.len()]).map_err(diverged)?,
        })
    };
    Ok(CnnLstm {
        timesteps: settings.timesteps,
        convolutions: weights.convolutions.iter().map(dense).collect::<Result<_, _>>()?,
        pool: settings.pool_size,
        lstms: weights.lstms.iter().map(lstm).collect::<Result<_, _>>()?,
        head: serve_mlp(weights, Activation::Relu)?,
    })
}

fn dense(layer: &Layer) -> Result<Dense, Unfit> {
    Dense::new(&layer.weights, &layer.bias).map_err(diverged)
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::SeedableRng;

    /// Random weights and biases, three random examples, and burn's output for each.
    fn burn_outputs(shape: &Architecture) -> (Weights, Vec<(Vec<Features>, f32)>) {
        let mut rng = ChaCha8Rng::seed_from_u64(1);
        let mut weights = Weights::random(shape, &mut rng);
        let Weights { convolutions, hidden, output, .. } = &mut weights;
        for layer in convolutions.iter_mut().chain(hidden).chain([output]) {
            layer.bias.fill_with(|| rng.random_range(-0.3..0.3));
        }
        let mut steps = vec![[0.0; FEATURES]; 3 * shape.timesteps];
        steps.as_flattened_mut().fill_with(|| rng.random_range(-2.0..2.0));
        let logits = shape.logits(&weights, steps.as_flattened());
        assert_eq!(logits.len(), 3);
        (weights, steps.chunks(shape.timesteps).map(<[_]>::to_vec).zip(logits).collect())
    }

    #[test]
    fn the_served_mlp_decides_as_burn_does() {
        use Activation::*;
        for (hidden_layers, activation) in [(1, Tanh), (0, Tanh), (3, Relu), (2, Sigmoid)] {
            let settings = MlpSettings { hidden_layers, activation, ..MlpSettings::default() };
            let (mut weights, cases) = burn_outputs(&mlp_shape(&settings));
            let scale = Scale { offset: [1.0; FEATURES], gain: [4.0; FEATURES] };
            absorb(weights.hidden.first_mut().unwrap_or(&mut weights.output), &scale);
            let served = serve_mlp(&weights, activation).unwrap();
            for (steps, expected) in cases {
                let unscaled = steps[0].map(|value| value / 4.0 + 1.0);
                assert!((served.decide(&unscaled) - expected).abs() < 1e-4, "{settings:?}");
            }
        }
    }

    #[test]
    fn the_served_cnn_lstm_decides_as_burn_does() {
        let paper = CnnLstmSettings::default();
        let odd = CnnLstmSettings { timesteps: 23, filters: 9, lstm_units: 7, ..paper };
        for settings in [
            paper,
            CnnLstmSettings { kernel_size: 4, pool_size: 3, ..odd },
            CnnLstmSettings { kernel_size: 1, pool_size: 1, lstm_layers: 1, ..odd },
            CnnLstmSettings { convolution_layers: 0, ..odd },
            CnnLstmSettings { lstm_layers: 0, ..odd },
            CnnLstmSettings { convolution_layers: 0, lstm_layers: 0, ..odd },
            CnnLstmSettings { timesteps: 4, ..odd },
        ] {
            let (weights, cases) = burn_outputs(&cnn_lstm_shape(&settings));
            let served = serve_cnn_lstm(&weights, &settings).unwrap();
            for (steps, expected) in cases {
                let actual = served.decide(|sequence| sequence.copy_from_slice(&steps));
                assert!((actual - expected).abs() < 1e-5, "{actual} {expected} {settings:?}");
            }
        }
    }
}
