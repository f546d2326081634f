//! Trains the network to tell the members apart, and all of them from made-up strangers.
//!
//! With one hidden layer the gradients are a few lines, and a fit takes a fraction of a second.

use super::person::Person;
use super::space::{Scatter, degenerate};
use crate::Unfit;
use ndarray::{Array1, Array2, ArrayView1, Axis, Slice, Zip};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::StandardNormal;
use stillme_kernels::{Dense, exp};
use stillme_models::population::Network;

const BATCH: usize = 128;
const LEARNING_RATE: f32 = 3e-3;

/// Rows of each batch that are made-up strangers'.
const STRANGERS: usize = 32;

/// There are at least two `people`.
pub(super) fn fit(people: &[Person], scatter: &Scatter) -> Result<Network, Unfit> {
    let rng = &mut ChaCha8Rng::seed_from_u64(0);
    let (centre, scale) = (&scatter.centre, &input_scale(scatter.variances()));
    let steps = 150 + people.iter().map(Person::len).sum::<usize>() / 20;
    let mut network = Learner::new(centre.len(), people.len(), rng);
    // A last column of ones gives the hidden layer its bias.
    let mut inputs = Array2::ones((BATCH, centre.len() + 1));
    let mut labels = [0; BATCH];
    for step in 1..=steps {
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
        network.learn(&inputs, &labels, learning_rate(step, steps));
    }

    let weights = network.hidden.values.slice_axis(Axis(0), Slice::from(..-1));
    let weights = &weights * &scale.view().insert_axis(Axis(1));
    let bias = &network.hidden.values.row(centre.len()) - &centre.dot(&weights);
    Ok(Network {
        hidden: dense(&weights, &bias.to_vec())?,
        output: dense(&network.output.values, &vec![0.0; people.len() + 1])?,
    })
}

/// It warms up, falls to zero, and makes up for Adam's squares starting at zero.
fn learning_rate(step: usize, steps: usize) -> f32 {
    let (warmed, left) = (step as f32 / 30.0, 1.0 - step as f32 / (steps + 1) as f32);
    LEARNING_RATE * warmed.min(left) * (1.0 - 0.99f32.powi(step as i32)).sqrt()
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

struct Learner {
    hidden: Parameters,
    output: Parameters,
}

impl Learner {
    fn new(inputs: usize, members: usize, rng: &mut ChaCha8Rng) -> Self {
        Self {
            hidden: Parameters::new(inputs + 1, Network::HIDDEN, rng),
            output: Parameters::new(Network::HIDDEN, members + 1, rng),
        }
    }

    /// One step down the cross-entropy of a softmax.
    fn learn(&mut self, inputs: &Array2<f32>, labels: &[usize], rate: f32) {
        let hidden = inputs.dot(&self.hidden.values).mapv_into(|sum| sum.max(0.0));
        let mut errors = hidden.dot(&self.output.values);
        for (mut row, label) in errors.rows_mut().into_iter().zip(labels) {
            row -= row.fold(f32::MIN, |highest, output| highest.max(*output));
            // Far smaller shares would make the gradients subnormal, and slow.
            let mut shares: Vec<f32> = row.iter().map(|output| output.max(-20.0)).collect();
            exp(&mut shares);
            row.assign(&ArrayView1::from(&shares));
            row /= row.sum();
            row[*label] -= 1.0;
        }
        let mut at_hidden = errors.dot(&self.output.values.t());
        at_hidden.zip_mut_with(&hidden, |error, active| *error *= f32::from(*active > 0.0));
        self.output.descend(&hidden.t().dot(&errors), rate);
        self.hidden.descend(&inputs.t().dot(&at_hidden), rate);
    }
}

/// Weights, with the running moments of Adam.
struct Parameters {
    values: Array2<f32>,
    mean: Array2<f32>,
    square: Array2<f32>,
}

impl Parameters {
    fn new(inputs: usize, outputs: usize, rng: &mut ChaCha8Rng) -> Self {
        let (shape, deviation) = ((inputs, outputs), 0.5 / (inputs as f32).sqrt());
        let values = Array2::from_shape_simple_fn(shape, || rng.sample::<f32, _>(StandardNormal));
        Self {
            values: values * deviation,
            mean: Array2::zeros(shape),
            square: Array2::zeros(shape),
        }
    }

    fn descend(&mut self, gradient: &Array2<f32>, rate: f32) {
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
