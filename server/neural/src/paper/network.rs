//! The forward pass, which burn differentiates.
//!
//! It computes what burn's `Conv1d`, `MaxPool1d` and `Lstm` do, and a test holds it to that. It is
//! written as matrix products over whole rows, because on the ndarray back end those modules
//! train many times slower.

use super::{Activation, Architecture, Layer, Weights};
use burn::module::{Module, Param};
use burn::tensor::activation::{sigmoid, tanh};
use burn::tensor::{Device, Tensor, TensorData};
use rand::Rng;
use rand_chacha::ChaCha8Rng;

#[derive(Module, Debug)]
pub struct Network {
    convolutions: Vec<Affine>,
    lstms: Vec<Affine>,
    hidden: Vec<Affine>,
    output: Affine,
}

#[derive(Module, Debug)]
struct Affine {
    weights: Param<Tensor<2>>,
    /// One row.
    bias: Param<Tensor<2>>,
}

impl Network {
    pub fn new(weights: &Weights, device: &Device) -> Self {
        let all =
            |layers: &[Layer]| layers.iter().map(|layer| Affine::new(layer, device)).collect();
        Self {
            convolutions: all(&weights.convolutions),
            lstms: all(&weights.lstms),
            hidden: all(&weights.hidden),
            output: Affine::new(&weights.output, device),
        }
    }

    pub fn weights(&self) -> Weights {
        let all = |layers: &[Affine]| layers.iter().map(Affine::layer).collect();
        Weights {
            convolutions: all(&self.convolutions),
            lstms: all(&self.lstms),
            hidden: all(&self.hidden),
            output: self.output.layer(),
        }
    }

    /// `rows` holds the batch's first step, then its second, and so on. Dropout needs `noise`.
    pub fn forward(
        &self,
        shape: &Architecture,
        mut rows: Tensor<2>,
        noise: Option<&mut ChaCha8Rng>,
    ) -> Tensor<2> {
        let batch = rows.dims()[0] / shape.timesteps;
        for layer in &self.convolutions {
            // The bias and the ReLU commute with the pool, after which there are fewer rows.
            let pooled = pool(layer.convolve(rows, batch), batch, shape.pool_size);
            rows = rectify(pooled + layer.bias.val());
        }
        let mut summary = self.summarise(rows, batch, shape.dropout, noise);
        for layer in &self.hidden {
            summary = match shape.activation {
                Activation::Tanh => tanh(layer.apply(summary)),
                Activation::Relu => rectify(layer.apply(summary)),
                Activation::Sigmoid => sigmoid(layer.apply(summary)),
            };
        }
        self.output.apply(summary)
    }

    /// A row for each example: the last LSTM's final state, or else the mean over time.
    fn summarise(
        &self,
        rows: Tensor<2>,
        batch: usize,
        dropout: f64,
        mut noise: Option<&mut ChaCha8Rng>,
    ) -> Tensor<2> {
        let [len, channels] = rows.dims();
        if self.lstms.is_empty() {
            let steps = rows.reshape([len / batch, batch * channels]);
            return steps.mean_dim(0).reshape([batch, channels]);
        }
        let mut drop = |values| match &mut noise {
            Some(rng) => drop_out(values, dropout, rng),
            None => values,
        };
        let mut steps: Vec<_> = split_steps(rows, batch).map(Tensor::transpose).collect();
        for (depth, layer) in self.lstms.iter().enumerate() {
            if depth > 0 {
                steps = steps.into_iter().map(&mut drop).collect();
            }
            steps = layer.recur(steps, batch);
        }
        drop(steps.swap_remove(len / batch - 1)).transpose()
    }
}

impl Affine {
    fn new(layer: &Layer, device: &Device) -> Self {
        let parameter =
            |values: &[f32]| Param::from_tensor(matrix(values.to_vec(), layer.bias.len(), device));
        Self { weights: parameter(&layer.weights), bias: parameter(&layer.bias) }
    }

    fn layer(&self) -> Layer {
        Layer { weights: values(self.weights.val()), bias: values(self.bias.val()) }
    }

    fn apply(&self, rows: Tensor<2>) -> Tensor<2> {
        rows.matmul(self.weights.val()) + self.bias.val()
    }

    /// With "same" padding, and without the bias. A shift in time is a shift by whole rows.
    fn convolve(&self, rows: Tensor<2>, batch: usize) -> Tensor<2> {
        let ([len, channels], device) = (rows.dims(), rows.device());
        let taps = self.weights.dims()[0] / channels;
        let zeros = |steps: usize| Tensor::zeros([steps * batch, channels], &device);
        let parts = [zeros((taps - 1) / 2), rows, zeros(taps / 2)];
        let padded = Tensor::cat(parts.into_iter().filter(|part| part.dims()[0] > 0).collect(), 0);
        let tap = |tap: usize| {
            let weights = self.weights.val().narrow(0, tap * channels, channels);
            padded.clone().narrow(0, tap * batch, len).matmul(weights)
        };
        (1..taps).fold(tap(0), |sum, index| sum + tap(index))
    }

    /// The hidden state after each step. Steps and states have a column for each example, so that
    /// each gate is a run of whole rows.
    fn recur(&self, steps: Vec<Tensor<2>>, batch: usize) -> Vec<Tensor<2>> {
        let weights = Tensor::cat(vec![self.weights.val(), self.bias.val()], 0).transpose();
        let (units, device) = (weights.dims()[0] / 4, weights.device());
        let ones = Tensor::ones([1, batch], &device);
        let mut hidden = Tensor::zeros([units, batch], &device);
        let mut cell = hidden.clone();
        let advance = |step| {
            let inputs = Tensor::cat(vec![step, hidden.clone(), ones.clone()], 0);
            let gates = weights.clone().matmul(inputs);
            let gate = |index: usize| gates.clone().narrow(0, index * units, units);
            cell = sigmoid(gate(1)) * cell.clone() + sigmoid(gate(0)) * tanh(gate(2));
            hidden = sigmoid(gate(3)) * tanh(cell.clone());
            hidden.clone()
        };
        steps.into_iter().map(advance).collect()
    }
}

/// The maximum of each `size` steps. Steps that fill no pool are dropped.
fn pool(rows: Tensor<2>, batch: usize, size: usize) -> Tensor<2> {
    let [len, channels] = rows.dims();
    let (pools, step) = (len / batch / size, batch * channels);
    let whole =
        if pools * size * batch < len { rows.narrow(0, 0, pools * size * batch) } else { rows };
    let pooled = whole.reshape([pools, size * step]);
    let member = |index: usize| pooled.clone().narrow(1, index * step, step);
    let maxima =
        (1..size).fold(member(0), |most, index| most.clone() + rectify(member(index) - most));
    maxima.reshape([pools * batch, channels])
}

/// A ReLU whose gradient is a product. burn's own takes a branch for each value.
fn rectify(values: Tensor<2>) -> Tensor<2> {
    values.clone().greater_elem(0.0).float() * values
}

/// In two rounds, because the gradient of each slice is as large as what it was cut from.
fn split_steps(rows: Tensor<2>, batch: usize) -> impl Iterator<Item = Tensor<2>> {
    let group = (rows.dims()[0] / batch).isqrt() * batch;
    rows.split(group, 0).into_iter().flat_map(move |group| group.split(batch, 0))
}

fn drop_out(values: Tensor<2>, rate: f64, rng: &mut ChaCha8Rng) -> Tensor<2> {
    let [rows, columns] = values.dims();
    let gain = 1.0 / (1.0 - rate as f32);
    let mask = (0..rows * columns).map(|_| f32::from(!rng.random_bool(rate)) * gain).collect();
    matrix(mask, columns, &values.device()) * values
}

pub fn matrix(values: Vec<f32>, columns: usize, device: &Device) -> Tensor<2> {
    let rows = values.len() / columns;
    Tensor::from_data(TensorData::new(values, [rows, columns]), device)
}

pub fn values(matrix: Tensor<2>) -> Vec<f32> {
    matrix.into_data().iter().collect()
}
