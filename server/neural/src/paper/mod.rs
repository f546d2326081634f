//! The networks of Garabato et al. (2022).
//!
//! One [`Architecture`] covers both: the MLP is a network of one time step with neither
//! convolutions nor LSTM layers.

mod network;
#[cfg(test)]
mod tests;
mod weights;

pub use weights::{Layer, Weights};

use burn::optim::{AdamWConfig, GradientsParams};
use burn::tensor::{Device, Tensor, activation::log_sigmoid};
use network::{Network, matrix, values};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use std::time::{Duration, Instant};

/// All sizes are positive; the numbers of layers may be zero.
#[derive(Clone, Copy, Debug)]
pub struct Architecture {
    pub timesteps: usize,
    pub channels: usize,
    pub convolution_layers: usize,
    pub filters: usize,
    pub kernel_size: usize,
    /// Also the pool's stride. At least one time step must be left after the last pool.
    pub pool_size: usize,
    pub lstm_layers: usize,
    pub lstm_units: usize,
    /// Follows each LSTM layer.
    pub dropout: f64,
    pub hidden_layers: usize,
    pub neurons: usize,
    /// Of the hidden layers.
    pub activation: Activation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    Tanh,
    Relu,
    Sigmoid,
}

#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    pub steps: usize,
    /// Examples in a step.
    pub batch: usize,
    /// Adam's highest rate: it rises over the first steps, and then falls to zero.
    pub learning_rate: f64,
    pub weight_decay: f32,
    pub seed: u64,
    /// A backstop. Training that reaches it stops there, and is not repeatable.
    pub time_limit: Duration,
}

/// The share of the steps over which the learning rate rises.
const WARM_UP: f64 = 0.1;

impl Architecture {
    pub fn perceptron(
        inputs: usize,
        hidden_layers: usize,
        neurons: usize,
        activation: Activation,
    ) -> Self {
        Self {
            timesteps: 1,
            channels: inputs,
            convolution_layers: 0,
            filters: 1,
            kernel_size: 1,
            pool_size: 1,
            lstm_layers: 0,
            lstm_units: 1,
            dropout: 0.0,
            hidden_layers,
            neurons,
            activation,
        }
    }

    /// Fits a binary classifier on the calling thread.
    ///
    /// `draw` writes an example of the class that it is given: the channels of each time step.
    /// Every batch holds both classes equally. `progress` is told the share of the steps done.
    pub fn fit(
        &self,
        schedule: &Schedule,
        draw: &mut dyn FnMut(bool, &mut [f32]),
        progress: &dyn Fn(f32),
    ) -> Weights {
        // burn's own generator is global to the process, so it could not be repeatable.
        let mut rng = ChaCha8Rng::seed_from_u64(schedule.seed);
        let device = device().autodiff();
        let mut network = Network::new(&Weights::random(self, &mut rng), &device);
        let mut optimiser = AdamWConfig::new().with_weight_decay(schedule.weight_decay).init();

        let classes = || [true, false].into_iter().cycle().take(schedule.batch);
        let signs = classes().map(|class| if class { 1.0 } else { -1.0 }).collect();
        let signs = matrix(signs, 1, &device);
        let mut examples = vec![0.0; schedule.batch * self.example_len()];
        let start = Instant::now();
        for step in (0..schedule.steps).take_while(|_| start.elapsed() < schedule.time_limit) {
            for (class, example) in classes().zip(examples.chunks_mut(self.example_len())) {
                draw(class, example);
            }
            let logits = network.forward(self, self.by_time(&examples, &device), Some(&mut rng));
            let loss = log_sigmoid(logits * signs.clone()).mean().neg();
            let gradients = GradientsParams::from_grads(loss.backward(), &network);
            let done = (step as f64 + 0.5) / schedule.steps as f64;
            let share = (done / WARM_UP).min((1.0 - done) / (1.0 - WARM_UP));
            network = optimiser.step(schedule.learning_rate * share, network, gradients);
            progress(done as f32);
        }
        network.weights()
    }

    /// burn's own outputs, before the sigmoid, for examples that follow each other.
    pub fn logits(&self, weights: &Weights, examples: &[f32]) -> Vec<f32> {
        let device = device();
        values(Network::new(weights, &device).forward(self, self.by_time(examples, &device), None))
    }

    fn example_len(&self) -> usize {
        self.timesteps * self.channels
    }

    /// A row for each example's first step, then for each one's second, and so on.
    fn by_time(&self, examples: &[f32], device: &Device) -> Tensor<2> {
        let mut rows = Vec::with_capacity(examples.len());
        for step in 0..self.timesteps {
            for example in examples.chunks(self.example_len()) {
                rows.extend_from_slice(&example[step * self.channels..][..self.channels]);
            }
        }
        matrix(rows, self.channels, device)
    }
}

#[cfg(feature = "flex")]
fn device() -> Device {
    Device::flex()
}

#[cfg(not(feature = "flex"))]
#[expect(deprecated, reason = "ndarray is the default back end; the feature `flex` replaces it")]
fn device() -> Device {
    Device::ndarray()
}
