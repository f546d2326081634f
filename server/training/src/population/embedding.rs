//! Trains the embedding to tell the members apart, and all of them from made-up strangers.
//!
//! The loss is a softmax over cosines with an additive margin, as in speaker verification. With
//! two layers the gradients are a few lines, and a fit takes a fraction of a second.

use super::person::Person;
use super::space::{Scatter, degenerate};
use crate::Unfit;
use ndarray::{Array1, Array2, ArrayView1, Axis, Slice, Zip};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::StandardNormal;
use stillme_kernels::Dense;
use stillme_models::population::embedding::{COHORT, DIMENSIONS, Embedding, HIDDEN, Place};
use stillme_models::population::embedding::{SHARPNESS, STRANGER_COSINE, on_sphere};

const STEPS: usize = 600;
const BATCH: usize = 128;
const LEARNING_RATE: f32 = 3e-3;
const MARGIN: f32 = 0.1;

/// Rows of each batch that are made-up strangers'.
const STRANGERS: usize = 32;

/// There are at least two `people`.
pub(super) fn fit(people: &[Person], scatter: &Scatter) -> Result<Embedding, Unfit> {
    let rng = &mut ChaCha8Rng::seed_from_u64(0);
    let (centre, scale) = (&scatter.centre, &input_scale(scatter.variances()));
    let mut network = Network::new(centre.len(), people.len(), rng);
    // A last column of ones gives the hidden layer its bias.
    let mut inputs = Array2::ones((BATCH, centre.len() + 1));
    let mut labels = [0; BATCH];
    for step in 1..=STEPS {
        for (index, (mut input, label)) in
            inputs.rows_mut().into_iter().zip(&mut labels).enumerate()
        {
            let (row, author) = draw(people, index < STRANGERS, rng);
            *label = author;
            Zip::from(input.slice_axis_mut(Axis(0), Slice::from(..-1)))
                .and(&row[..centre.len()])
                .and(centre)
                .and(scale)
                .for_each(|input, value, centre, scale| *input = (value - centre) * scale);
        }
        network.learn(&inputs, &labels, step);
    }

    let weights = network.hidden.values.slice_axis(Axis(0), Slice::from(..-1));
    let weights = &weights * &scale.view().insert_axis(Axis(1));
    let bias = &network.hidden.values.row(centre.len()) - &centre.dot(&weights);
    let mut embedding = Embedding {
        hidden: dense(&weights, &bias.to_vec())?,
        output: dense(&network.output.values, &[0.0; DIMENSIONS])?,
        cohort: Vec::new(),
    };
    embedding.cohort = people.iter().take(COHORT).map(|person| place(&embedding, person)).collect();
    Ok(embedding)
}

/// The middle of a person's chunks on the sphere.
pub(super) fn place(embedding: &Embedding, person: &Person) -> Place {
    let mut sum = [0.0; DIMENSIONS];
    for row in person.rows() {
        let place = embedding.place(&row[..embedding.hidden.inputs()]);
        sum.iter_mut().zip(place).for_each(|(sum, value)| *sum += value);
    }
    on_sphere(sum)
}

/// Half-way to standard units: fully standardised, the rarely used bins would be mostly noise.
fn input_scale(variances: ArrayView1<'_, f32>) -> Array1<f32> {
    let mean = |values: &Array1<f32>| values.sum() / values.len() as f32 + 1e-9;
    let deviations = (&variances + 0.05 * mean(&variances.to_owned())).sqrt();
    (&deviations * mean(&(&variances / &deviations))).sqrt().recip()
}

/// A row and its label. A stranger's row has stretches of two members' rows, so that the network
/// must check every trait, and not only the few that happen to tell the members apart.
fn draw(people: &[Person], is_stranger: bool, rng: &mut ChaCha8Rng) -> (Vec<f32>, usize) {
    const STRETCH: usize = 24;
    const BORROWED: f64 = 0.4;
    let row_of = |author: usize, rng: &mut ChaCha8Rng| {
        people[author].row(rng.random_range(0..people[author].len()))
    };
    let author = rng.random_range(0..people.len());
    let mut row = row_of(author, rng).to_vec();
    if !is_stranger {
        return (row, author);
    }
    let other = row_of((author + rng.random_range(1..people.len())) % people.len(), rng);
    let first = rng.random_range(0..STRETCH);
    for (own, other) in row[first..].chunks_mut(STRETCH).zip(other[first..].chunks(STRETCH)) {
        if rng.random_bool(BORROWED) {
            own.copy_from_slice(other);
        }
    }
    (row, people.len())
}

fn dense(weights: &Array2<f32>, bias: &[f32]) -> Result<Dense, Unfit> {
    Dense::new(&weights.iter().copied().collect::<Vec<_>>(), bias).map_err(degenerate)
}

struct Network {
    hidden: Parameters,
    output: Parameters,
    /// A row for each member.
    anchors: Parameters,
}

impl Network {
    fn new(inputs: usize, members: usize, rng: &mut ChaCha8Rng) -> Self {
        Self {
            hidden: Parameters::new((inputs + 1, HIDDEN), 0.5 / (inputs as f32).sqrt(), rng),
            output: Parameters::new((HIDDEN, DIMENSIONS), 1.0 / (HIDDEN as f32).sqrt(), rng),
            anchors: Parameters::new((members, DIMENSIONS), 0.2, rng),
        }
    }

    /// A label past the last member's is a stranger's.
    fn learn(&mut self, inputs: &Array2<f32>, labels: &[usize], step: usize) {
        let hidden = inputs.dot(&self.hidden.values).mapv_into(|sum| sum.max(0.0));
        let places = Sphere::of(hidden.dot(&self.output.values));
        let anchors = Sphere::of(self.anchors.values.clone());

        let mut errors = places.points.dot(&anchors.points.t());
        for (mut row, label) in errors.rows_mut().into_iter().zip(labels) {
            row.get_mut(*label).into_iter().for_each(|cosine| *cosine -= MARGIN);
            row.mapv_inplace(|cosine| (SHARPNESS * (cosine - STRANGER_COSINE)).exp());
            row /= row.sum() + 1.0;
            row.get_mut(*label).into_iter().for_each(|share| *share -= 1.0);
        }

        let at_output = places.gradient(errors.dot(&anchors.points));
        let mut at_hidden = at_output.dot(&self.output.values.t());
        at_hidden.zip_mut_with(&hidden, |error, active| *error *= f32::from(*active > 0.0));
        self.anchors.descend(&anchors.gradient(errors.t().dot(&places.points)), step);
        self.output.descend(&hidden.t().dot(&at_output), step);
        self.hidden.descend(&inputs.t().dot(&at_hidden), step);
    }
}

/// Rows scaled to length 1.
struct Sphere {
    points: Array2<f32>,
    lengths: Array2<f32>,
}

impl Sphere {
    fn of(rows: Array2<f32>) -> Self {
        let lengths = (rows.pow2().sum_axis(Axis(1)) + 1e-12).sqrt().insert_axis(Axis(1));
        Self { points: rows / &lengths, lengths }
    }

    /// From the gradient at the points to that at the rows.
    fn gradient(&self, at_points: Array2<f32>) -> Array2<f32> {
        let outward = (&at_points * &self.points).sum_axis(Axis(1)).insert_axis(Axis(1));
        (at_points - &self.points * &outward) / &self.lengths
    }
}

/// Weights, with the running moments of Adam.
struct Parameters {
    values: Array2<f32>,
    mean: Array2<f32>,
    square: Array2<f32>,
}

impl Parameters {
    fn new(shape: (usize, usize), deviation: f32, rng: &mut ChaCha8Rng) -> Self {
        let values = Array2::from_shape_simple_fn(shape, || rng.sample::<f32, _>(StandardNormal));
        Self {
            values: values * deviation,
            mean: Array2::zeros(shape),
            square: Array2::zeros(shape),
        }
    }

    fn descend(&mut self, gradient: &Array2<f32>, step: usize) {
        let (warmed, left) = (step as f32 / 30.0, 1.0 - step as f32 / (STEPS + 1) as f32);
        let rate = LEARNING_RATE * warmed.min(left) * (1.0 - 0.99f32.powi(step as i32)).sqrt();
        Zip::from(&mut self.values)
            .and(&mut self.mean)
            .and(&mut self.square)
            .and(gradient)
            .for_each(|value, mean, square, gradient| {
                *mean += 0.1 * (gradient - *mean);
                *square += 0.01 * (gradient * gradient - *square);
                *value -= rate * *mean / (square.sqrt() + 1e-6);
            });
    }
}
