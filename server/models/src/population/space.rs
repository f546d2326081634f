//! Where a population's rows lie, and how they scatter.

use serde::{Deserialize, Serialize};
use stillme_kernels::vectorised;

/// Covers the first `centre.len()` values of a row.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Space {
    pub centre: Vec<f32>,
    /// For each column. After them, an ordinary row is about 1 from the centre.
    pub scales: Vec<f32>,
    /// The lower triangle of the covariance's Cholesky factor, row by row. Only enrolment reads it.
    pub factor: Vec<f32>,
}

/// A point or a direction in a [`Space`]'s scaled columns, where 16 bits for each are enough.
/// These make up most of a profile, which every open session holds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Vector {
    unit: f32,
    values: Vec<[u8; 2]>,
}

/// A row, seen from the centre and from a person. Distances are squared, and never zero.
#[derive(Clone, Copy, Debug)]
pub struct Bearing {
    /// How far it lies in the person's direction, in standard deviations of everybody's rows. That
    /// is divided by its distance from the centre, so that an odd chunk is not strong evidence.
    pub along: f32,
    pub from_centre: f32,
    pub from_home: f32,
}

impl Space {
    pub fn point(&self, values: &[f32]) -> Vector {
        let columns = values.iter().zip(&self.centre).zip(&self.scales);
        Vector::of(columns.map(|((value, centre), scale)| (value - centre) * scale))
    }

    /// `weights` are for a row's own values.
    pub fn direction(&self, weights: &[f32]) -> Vector {
        Vector::of(weights.iter().zip(&self.scales).map(|(weight, scale)| weight / scale))
    }

    pub fn bearing(&self, row: &[f32], direction: &Vector, home: &Vector) -> Bearing {
        let len = self.centre.len();
        let columns = Columns {
            row: &row[..len],
            centre: &self.centre,
            scales: &self.scales[..len],
            direction: &direction.values[..len],
            home: &home.values[..len],
            home_unit: home.unit,
        };
        let [along, from_centre, from_home] = vectorised(
            #[inline(always)]
            || {
                let mut sums = [[0.0; WIDTH]; 3];
                for block in 0..len / WIDTH {
                    columns.add(block * WIDTH, WIDTH, &mut sums);
                }
                let mut last = [[0.0; WIDTH]; 3];
                columns.add(len - len % WIDTH, len % WIDTH, &mut last);
                [0, 1, 2]
                    .map(|sum| sums[sum].iter().zip(last[sum]).map(|(a, b)| a + b).sum::<f32>())
            },
        );
        let [from_centre, from_home] = [from_centre + 0.01, from_home + 0.01];
        Bearing { along: along * direction.unit / from_centre.sqrt(), from_centre, from_home }
    }
}

const WIDTH: usize = 16;

/// What a bearing is summed from, all of one length.
struct Columns<'a> {
    row: &'a [f32],
    centre: &'a [f32],
    scales: &'a [f32],
    direction: &'a [[u8; 2]],
    home: &'a [[u8; 2]],
    home_unit: f32,
}

impl Columns<'_> {
    #[inline(always)]
    fn add(&self, start: usize, width: usize, sums: &mut [[f32; WIDTH]; 3]) {
        let (row, centre) = (&self.row[start..][..width], &self.centre[start..][..width]);
        let (direction, home) = (&self.direction[start..][..width], &self.home[start..][..width]);
        let scales = &self.scales[start..][..width];
        for lane in 0..width {
            let value = (row[lane] - centre[lane]) * scales[lane];
            let off = value - self.home_unit * f32::from(i16::from_le_bytes(home[lane]));
            sums[0][lane] += value * f32::from(i16::from_le_bytes(direction[lane]));
            sums[1][lane] += value * value;
            sums[2][lane] += off * off;
        }
    }
}

impl Vector {
    fn of(values: impl Iterator<Item = f32> + Clone) -> Self {
        let unit = values.clone().map(f32::abs).fold(0.0, f32::max) / f32::from(i16::MAX);
        let narrow = |value: f32| ((value / unit).round() as i16).to_le_bytes();
        Self { unit, values: values.map(narrow).collect() }
    }

    pub(super) fn prefetch(&self) {
        stillme_kernels::prefetch(self.values.as_slice());
    }
}

#[test]
fn a_bearing_is_what_plain_arithmetic_gives_whatever_the_units() {
    let unit = |column: usize| 10f32.powi(column as i32 % 7 - 3);
    let columns = |value: &dyn Fn(f32) -> f32| -> Vec<f32> {
        (0..37).map(|column| value(column as f32) * unit(column)).collect()
    };
    let (centre, row, home) = (columns(&f32::sin), columns(&f32::cos), columns(&f32::sqrt));
    let scales: Vec<f32> = (0..37).map(|column| 1.0 / unit(column)).collect();
    let sum = |term: &dyn Fn(usize) -> f32| (0..37).map(term).sum::<f32>();
    let from = |point: &[f32]| sum(&|at| ((row[at] - point[at]) * scales[at]).powi(2)) + 0.01;
    let along = sum(&|at| (row[at] - centre[at]) * scales[at]) / from(&centre).sqrt();

    let space = Space { centre: centre.clone(), scales: scales.clone(), factor: Vec::new() };
    let found = space.bearing(&row, &space.direction(&scales), &space.point(&home));
    let pairs =
        [(found.along, along), (found.from_centre, from(&centre)), (found.from_home, from(&home))];
    assert!(pairs.iter().all(|(a, b)| (a / b - 1.0).abs() < 1e-3), "{pairs:?}");
}
