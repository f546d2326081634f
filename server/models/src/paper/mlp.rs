//! A multi-layer perceptron with one output.

use serde::{Deserialize, Serialize};
use stillme_kernels::{Activation, Dense};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mlp {
    pub hidden: Vec<Dense>,
    pub activation: Activation,
    /// The output's weights.
    pub weights: Vec<f32>,
    pub bias: f32,
}

impl Mlp {
    /// In one hidden layer, so that its values fit on the stack.
    pub const MOST_NEURONS: usize = 256;

    /// The output before its sigmoid.
    pub fn decide(&self, input: &[f32]) -> f32 {
        self.bias + self.through(&self.hidden, input)
    }

    fn through(&self, layers: &[Dense], input: &[f32]) -> f32 {
        match layers {
            [] => stillme_kernels::dot(input, &self.weights),
            [last] => last.read_out(input, self.activation, &self.weights),
            [first, rest @ ..] => {
                let values = &mut [0.0; Self::MOST_NEURONS][..first.outputs()];
                first.forward(input, values);
                self.activation.apply(values);
                self.through(rest, values)
            }
        }
    }

    pub(super) fn takes(&self, inputs: usize) -> bool {
        let width = self.hidden.iter().try_fold(inputs, |width, layer| {
            let fits = layer.inputs() == width && layer.outputs() <= Self::MOST_NEURONS;
            fits.then_some(layer.outputs())
        });
        width == Some(self.weights.len())
    }
}
