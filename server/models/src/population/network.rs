//! A small network that says which member made a chunk, or that none of them did.

use serde::{Deserialize, Serialize};
use stillme_kernels::{Dense, exp, relu};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Network {
    /// [`Network::HIDDEN`] outputs.
    pub hidden: Dense,
    /// An output for each member, and a last one for strangers.
    pub output: Dense,
}

impl Network {
    pub const HIDDEN: usize = 64;

    /// It bounds the cost of a score, however many users are enrolled.
    pub const MOST_MEMBERS: usize = 256;

    /// The log-odds of the member in `seat` against all other members and strangers.
    pub fn score(&self, row: &[f32], seat: usize) -> f32 {
        let (mut hidden, mut outputs) = ([0.0; Self::HIDDEN], [0.0; Self::MOST_MEMBERS + 1]);
        let outputs = &mut outputs[..self.output.outputs()];
        self.hidden.forward(&row[..self.hidden.inputs()], &mut hidden);
        relu(&mut hidden);
        self.output.forward(&hidden, outputs);
        let Some(&own) = outputs.get(seat) else { return 0.0 };
        outputs.iter_mut().for_each(|output| *output -= own);
        exp(outputs);
        outputs[seat] = 0.0;
        -outputs.iter().sum::<f32>().ln()
    }
}
