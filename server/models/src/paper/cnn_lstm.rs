//! The deep model of Figure 1: convolutions, LSTM layers, then a perceptron.

use super::{Features, Mlp};
use serde::{Deserialize, Serialize};
use std::cell::RefCell;
use stillme_features::kinematic::FEATURES;
use stillme_kernels::{Dense, lstm_cell, vectorised};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CnnLstm {
    pub timesteps: usize,
    /// Each reads the channels of a few consecutive steps, with "same" padding. A ReLU and a
    /// max-pool follow it.
    pub convolutions: Vec<Dense>,
    /// The size and the stride of each pool.
    pub pool: usize,
    pub lstms: Vec<Lstm>,
    /// Reads the last LSTM's final state, or without an LSTM the mean over time.
    pub head: Mlp,
}

/// Both layers give the input, forget, candidate and output gates, in that order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lstm {
    pub input: Dense,
    pub recurrent: Dense,
}

/// Buffers that a thread reuses for every chunk.
#[derive(Default)]
struct Scratch {
    /// The present layer's input: the channels of each step.
    steps: Vec<f32>,
    sums: Vec<f32>,
    state: Vec<f32>,
}

thread_local! {
    static SCRATCH: RefCell<Scratch> = RefCell::default();
}

impl CnnLstm {
    pub const MOST_TIMESTEPS: usize = 500;

    /// The output, before its sigmoid, for the sequence that `fill` writes.
    pub fn decide(&self, fill: impl FnOnce(&mut [Features])) -> f32 {
        SCRATCH.with_borrow_mut(|scratch| {
            scratch.steps.resize(self.timesteps * FEATURES, 0.0);
            fill(scratch.steps.as_chunks_mut().0);
            self.run(scratch)
        })
    }

    fn run(&self, scratch: &mut Scratch) -> f32 {
        let mut channels = FEATURES;
        for layer in &self.convolutions {
            scratch.convolve(layer, channels, self.pool);
            channels = layer.outputs();
        }
        for layer in &self.lstms {
            scratch.recur(layer);
            channels = layer.recurrent.inputs();
        }
        if self.lstms.is_empty() {
            scratch.average(channels);
        }
        self.head.decide(&scratch.steps[scratch.steps.len() - channels..])
    }

    pub(super) fn is_well_formed(&self) -> bool {
        let shape = self.convolutions.iter().try_fold(
            (self.timesteps, FEATURES),
            |(steps, width), layer| {
                let steps = steps.checked_div(self.pool)?;
                layer.inputs().is_multiple_of(width).then_some((steps, layer.outputs()))
            },
        );
        let Some((1.., width)) = shape else { return false };
        let width = self.lstms.iter().try_fold(width, |width, Lstm { input, recurrent }| {
            let gates = [input.outputs(), recurrent.outputs()];
            (input.inputs() == width && gates == [4 * recurrent.inputs(); 2])
                .then_some(recurrent.inputs())
        });
        self.timesteps <= Self::MOST_TIMESTEPS && width.is_some_and(|width| self.head.takes(width))
    }
}

impl Scratch {
    /// Replaces `steps` with the layer's rectified and pooled outputs.
    fn convolve(&mut self, layer: &Dense, channels: usize, pool: usize) {
        let (steps, filters) = (self.steps.len() / channels, layer.outputs());
        let margin = layer.inputs() / channels - 1;
        let before = margin / 2 * channels;
        self.steps.resize((steps + margin) * channels, 0.0);
        self.steps.copy_within(..steps * channels, before);
        self.steps[..before].fill(0.0);
        let sums = sized(&mut self.sums, steps * filters);
        layer.forward_windows(&self.steps, channels, sums);

        // Starting each maximum at zero is the ReLU.
        self.steps.clear();
        self.steps.resize(steps / pool * filters, 0.0);
        let pools = self.steps.chunks_exact_mut(filters).zip(sums.chunks_exact(pool * filters));
        vectorised(
            #[inline(always)]
            || {
                for (maxima, pool) in pools {
                    for step in pool.chunks_exact(filters) {
                        for (maximum, value) in maxima.iter_mut().zip(step) {
                            *maximum = if *value > *maximum { *value } else { *maximum };
                        }
                    }
                }
            },
        );
    }

    /// Replaces `steps` with the layer's hidden state at each step.
    fn recur(&mut self, layer: &Lstm) {
        let units = layer.recurrent.inputs();
        let steps = self.steps.len() / layer.input.inputs();
        // The inputs' part of the gates waits for no earlier step, so it is one large product.
        let from_inputs = sized(&mut self.sums, steps * 4 * units);
        layer.input.forward(&self.steps, from_inputs);
        self.steps.resize(steps * units, 0.0);
        self.state.clear();
        let (from_hidden, state) = sized(&mut self.state, 6 * units).split_at_mut(4 * units);
        let (cell, at_rest) = state.split_at_mut(units);
        let mut previous: &[f32] = at_rest;
        for (from_input, hidden) in from_inputs.chunks(4 * units).zip(self.steps.chunks_mut(units))
        {
            layer.recurrent.forward(previous, from_hidden);
            lstm_cell(from_input, from_hidden, cell, hidden);
            previous = hidden;
        }
    }

    /// Replaces `steps` with their mean.
    fn average(&mut self, channels: usize) {
        let steps = (self.steps.len() / channels) as f32;
        let (sums, rest) = self.steps.split_at_mut(channels);
        for step in rest.chunks(channels) {
            sums.iter_mut().zip(step).for_each(|(sum, value)| *sum += value);
        }
        sums.iter_mut().for_each(|sum| *sum /= steps);
        self.steps.truncate(channels);
    }
}

/// The first `len` values of a buffer that only grows.
fn sized(buffer: &mut Vec<f32>, len: usize) -> &mut [f32] {
    buffer.resize(len.max(buffer.len()), 0.0);
    &mut buffer[..len]
}
