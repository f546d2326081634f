//! A small network that places each chunk on a sphere, where one person's chunks lie together.

use serde::{Deserialize, Serialize};
use stillme_kernels::{Dense, dot, exp, relu};

pub const HIDDEN: usize = 64;
pub const DIMENSIONS: usize = 32;

/// Members that a chunk is compared with besides its owner, however many are enrolled.
pub const COHORT: usize = 64;

/// Turns a cosine into a log-likelihood.
pub const SHARPNESS: f32 = 8.0;

/// The cosine at which a chunk is as likely a stranger's who resembles no member.
pub const STRANGER_COSINE: f32 = 0.4;

/// A point on the unit sphere.
pub type Place = [f32; DIMENSIONS];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Embedding {
    pub hidden: Dense,
    pub output: Dense,
    /// The places of at most [`COHORT`] members.
    pub cohort: Vec<Place>,
}

impl Embedding {
    pub fn place(&self, values: &[f32]) -> Place {
        let (mut hidden, mut place) = ([0.0; HIDDEN], [0.0; DIMENSIONS]);
        self.hidden.forward(values, &mut hidden);
        relu(&mut hidden);
        self.output.forward(&hidden, &mut place);
        on_sphere(place)
    }

    /// How much better `owner` explains the chunk than the cohort or a stranger does. `seat` is
    /// the owner's own index in the cohort.
    pub(super) fn score(&self, values: &[f32], owner: &Place, seat: Option<usize>) -> f32 {
        let place = self.place(values);
        let mut rivals = [0.0; COHORT];
        let mut count = 0;
        let others = self.cohort.iter().enumerate().filter(|(index, _)| Some(*index) != seat);
        for (rival, (_, member)) in rivals.iter_mut().zip(others) {
            *rival = SHARPNESS * (dot(&place, member) - STRANGER_COSINE);
            count += 1;
        }
        exp(&mut rivals[..count]);
        let rivals = rivals.iter().sum::<f32>() / count.max(1) as f32;
        SHARPNESS * (dot(&place, owner) - STRANGER_COSINE) - rivals.ln_1p()
    }
}

pub fn on_sphere(place: Place) -> Place {
    let scale = 1.0 / (dot(&place, &place) + 1e-12).sqrt();
    place.map(|value| value * scale)
}
