//! A fully connected layer, which also serves as a convolution.

use crate::{Activation, load, store};
use pulp::{Arch, Simd, WithSimd};
use serde::{Deserialize, Serialize};
use std::fmt;

/// `output = input · weights + bias`.
///
/// In memory the weights are packed for the kernel. Serialised, they are the plain matrix, which
/// depends on neither the CPU nor the packing, and is checked when it is read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Plain", into = "Plain")]
pub struct Dense {
    inputs: usize,
    outputs: usize,
    /// A panel for each [`PANEL`] outputs: a line of biases, then a line for each input.
    lines: Vec<Line>,
}

/// Weights and biases that do not make a layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ShapeError {
    Mismatch { weights: usize, outputs: usize },
    NotFinite,
}

impl Dense {
    /// `weights` holds a row for each input, and a row holds a weight for each of `bias`.
    pub fn new(weights: &[f32], bias: &[f32]) -> Result<Self, ShapeError> {
        let outputs = bias.len();
        if weights.is_empty() || !weights.len().is_multiple_of(outputs) {
            return Err(ShapeError::Mismatch { weights: weights.len(), outputs });
        }
        if !weights.iter().chain(bias).all(|value| value.is_finite()) {
            return Err(ShapeError::NotFinite);
        }
        let rows = || std::iter::once(bias).chain(weights.chunks(outputs));
        let panel = |first: usize| rows().map(move |row| Line::padded(&row[first..]));
        let mut lines: Vec<Line> = (0..outputs).step_by(PANEL).flat_map(panel).collect();
        lines.shrink_to_fit();
        Ok(Self { inputs: weights.len() / outputs, outputs, lines })
    }

    pub fn inputs(&self) -> usize {
        self.inputs
    }

    pub fn outputs(&self) -> usize {
        self.outputs
    }

    /// As [`new`](Self::new) took them.
    pub fn weights(&self) -> Vec<f32> {
        (1..=self.inputs).flat_map(|line| self.unpack(line)).collect()
    }

    pub fn bias(&self) -> Vec<f32> {
        self.unpack(0).collect()
    }

    /// Maps one row, or many that follow each other. Many at once are several times faster.
    pub fn forward(&self, input: &[f32], output: &mut [f32]) {
        self.forward_windows(input, self.inputs, output);
    }

    /// Maps rows that start `stride` values apart, and may overlap. With the channels of one time
    /// step as the stride, that is a convolution.
    pub fn forward_windows(&self, input: &[f32], stride: usize, output: &mut [f32]) {
        Arch::new().dispatch(Product { layer: self, input, stride, output });
    }

    /// The weighted sum of one row's activated outputs, which never leave the registers.
    #[inline]
    pub fn read_out(&self, input: &[f32], activation: Activation, weights: &[f32]) -> f32 {
        Arch::new().dispatch(ReadOut { layer: self, input, activation, weights })
    }

    fn unpack(&self, line: usize) -> impl Iterator<Item = f32> {
        self.lines.chunks(self.inputs + 1).flat_map(move |panel| panel[line].0).take(self.outputs)
    }
}

/// Outputs in a panel: four of the widest vectors.
const PANEL: usize = 64;

/// Rows that share each load of a weight. Their sums, with the weights, just fit the registers.
const TILE_ROWS: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(align(64))]
struct Line([f32; PANEL]);

impl Line {
    fn padded(values: &[f32]) -> Self {
        Self(std::array::from_fn(|index| values.get(index).copied().unwrap_or(0.0)))
    }

    #[inline(always)]
    fn vectors<S: Simd, const COUNT: usize>(&self, group: usize) -> &[S::f32s; COUNT] {
        &S::as_simd_f32s(&self.0).0.as_chunks().0[group]
    }

    #[inline(always)]
    fn add_to<S: Simd>(&self, simd: S, sums: &mut [S::f32s; 2], group: usize, value: f32) {
        for (sum, weight) in sums.iter_mut().zip(self.vectors::<S, 2>(group)) {
            *sum = simd.mul_add_e_f32s(simd.splat_f32s(value), *weight, *sum);
        }
    }
}

struct Product<'a> {
    layer: &'a Dense,
    input: &'a [f32],
    stride: usize,
    output: &'a mut [f32],
}

impl WithSimd for Product<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        let Dense { inputs, outputs, .. } = *self.layer;
        let rows = self.output.len() / outputs;
        let needed = rows.checked_sub(1).map_or(0, |last| last * self.stride + inputs);
        let lengths = (self.input.len(), self.output.len());
        assert_eq!(lengths, (needed, rows * outputs), "the rows do not fit the layer");

        let tiled = rows - rows % TILE_ROWS;
        for (panel, first) in self.layer.lines.chunks(inputs + 1).zip((0..).step_by(PANEL)) {
            for row in (0..tiled).step_by(TILE_ROWS) {
                if S::REGISTER_COUNT >= 32 {
                    self.tile::<S, TILE_ROWS, 4>(simd, panel, row, first);
                } else {
                    self.tile::<S, TILE_ROWS, 2>(simd, panel, row, first);
                }
            }
            for row in tiled..rows {
                if S::F32_LANES >= 16 {
                    self.tile::<S, 1, 4>(simd, panel, row, first);
                } else {
                    self.tile::<S, 1, 8>(simd, panel, row, first);
                }
            }
        }
    }
}

impl Product<'_> {
    /// Computes one panel's outputs for `ROWS` rows, `VECTORS` vectors of them at a time.
    #[inline(always)]
    fn tile<S: Simd, const ROWS: usize, const VECTORS: usize>(
        &mut self,
        simd: S,
        panel: &[Line],
        first_row: usize,
        first_output: usize,
    ) {
        let (bias, weights) = (&panel[0], &panel[1..]);
        let outputs = self.layer.outputs;
        let mut rows = [self.input; ROWS];
        for (index, row) in rows.iter_mut().enumerate() {
            *row = &row[(first_row + index) * self.stride..][..weights.len()];
        }
        let width = VECTORS * S::F32_LANES;
        for group in 0..PANEL / width {
            let start = first_output + group * width;
            if start >= outputs {
                break;
            }
            let mut sums = [*bias.vectors::<S, VECTORS>(group); ROWS];
            for input in 0..weights.len() {
                let line = weights[input].vectors::<S, VECTORS>(group);
                for row in 0..ROWS {
                    let value = simd.splat_f32s(rows[row][input]);
                    for (sum, weight) in sums[row].iter_mut().zip(line) {
                        *sum = simd.mul_add_e_f32s(value, *weight, *sum);
                    }
                }
            }
            for (row, sums) in (first_row..).zip(sums) {
                let output = &mut self.output[row * outputs..][start..outputs];
                for (index, sum) in sums.into_iter().enumerate() {
                    if let Some(part @ [_, ..]) = output.get_mut(index * S::F32_LANES..) {
                        store(simd, part, sum);
                    }
                }
            }
        }
    }
}

struct ReadOut<'a> {
    layer: &'a Dense,
    input: &'a [f32],
    activation: Activation,
    weights: &'a [f32],
}

impl WithSimd for ReadOut<'_> {
    type Output = f32;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> f32 {
        /// Sums for each output, so that a product need not wait for the one before it.
        const WAYS: usize = 4;
        let Dense { inputs, outputs, ref lines } = *self.layer;
        let lengths = (self.input.len(), self.weights.len());
        assert_eq!(lengths, (inputs, outputs), "the row or the weights do not fit the layer");
        let (zero, width) = (simd.splat_f32s(0.0), 2 * S::F32_LANES);
        let mut total = zero;
        for group in 0..outputs.div_ceil(width) {
            let (first, group) = (group * width, group % (PANEL / width));
            let panel = &lines[first / PANEL * (inputs + 1)..][..inputs + 1];
            let mut sums = [[zero; 2]; WAYS];
            sums[0] = *panel[0].vectors::<S, 2>(group);
            let ((values, last_values), (lines, last_lines)) =
                (self.input.as_chunks::<WAYS>(), panel[1..].as_chunks::<WAYS>());
            for (values, lines) in values.iter().zip(lines) {
                for way in 0..WAYS {
                    lines[way].add_to(simd, &mut sums[way], group, values[way]);
                }
            }
            for (way, sums) in sums.iter_mut().enumerate().skip(1) {
                if let Some((value, line)) = last_values.get(way - 1).zip(last_lines.get(way - 1)) {
                    line.add_to(simd, sums, group, *value);
                }
            }
            let [a, b, c, d] = sums;
            for (half, [a, b, c, d]) in
                [[a[0], b[0], c[0], d[0]], [a[1], b[1], c[1], d[1]]].into_iter().enumerate()
            {
                let sum = simd.add_f32s(simd.add_f32s(a, b), simd.add_f32s(c, d));
                let weights = self.weights.get(first + half * S::F32_LANES..).unwrap_or_default();
                total =
                    simd.mul_add_e_f32s(self.activation.of(simd, sum), load(simd, weights), total);
            }
        }
        simd.reduce_sum_f32s(total)
    }
}

#[derive(Serialize, Deserialize)]
struct Plain {
    weights: Vec<f32>,
    bias: Vec<f32>,
}

impl From<Dense> for Plain {
    fn from(layer: Dense) -> Self {
        Self { weights: layer.weights(), bias: layer.bias() }
    }
}

impl TryFrom<Plain> for Dense {
    type Error = ShapeError;

    fn try_from(plain: Plain) -> Result<Self, ShapeError> {
        Self::new(&plain.weights, &plain.bias)
    }
}

impl fmt::Display for ShapeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Mismatch { weights, outputs } => {
                write!(f, "{weights} weights do not make a layer of {outputs} outputs")
            }
            Self::NotFinite => f.write_str("a layer's weights are not all finite"),
        }
    }
}

impl std::error::Error for ShapeError {}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{architectures, assert_close, noise};

    #[test]
    fn products_match_plain_loops_for_awkward_shapes() {
        let shapes =
            [(1, 1, 1, 1), (31, 20, 1, 31), (93, 64, 12, 31), (7, 129, 5, 7), (40, 50, 6, 1)];
        for arch in architectures() {
            for (inputs, outputs, rows, stride) in shapes {
                let (weights, bias) = (noise(inputs * outputs, 1), noise(outputs, 2));
                let layer = &Dense::new(&weights, &bias).unwrap();
                let input = &noise((rows - 1) * stride + inputs, 3);
                let output = &mut vec![f32::NAN; rows * outputs];
                arch.dispatch(Product { layer, input, stride, output });
                for (index, actual) in output.iter().enumerate() {
                    let (row, column) = (index / outputs, index % outputs);
                    let term = |i| input[row * stride + i] * weights[i * outputs + column];
                    let sum: f64 = (0..inputs).map(term).map(f64::from).sum();
                    assert_close(*actual, sum + f64::from(bias[column]), 1e-4);
                }
            }
        }
    }

    #[test]
    fn a_read_out_is_the_weighted_sum_of_the_activated_outputs() {
        for arch in architectures() {
            for (inputs, outputs) in [(1, 1), (31, 20), (8, 33), (7, 129)] {
                let layer = &Dense::new(&noise(inputs * outputs, 1), &noise(outputs, 2)).unwrap();
                let (input, weights) = (&noise(inputs, 3), &noise(outputs, 4));
                for activation in [Activation::Tanh, Activation::Relu, Activation::Sigmoid] {
                    let mut values = vec![0.0; outputs];
                    layer.forward(input, &mut values);
                    activation.apply(&mut values);
                    let found = arch.dispatch(ReadOut { layer, input, activation, weights });
                    assert_close(found, crate::dot(&values, weights).into(), 1e-4);
                }
            }
        }
    }

    #[test]
    fn the_stored_form_is_the_plain_matrix() {
        let (weights, bias) = (noise(3 * 70, 1), noise(70, 2));
        let layer = Dense::new(&weights, &bias).unwrap();
        let stored = postcard::to_stdvec(&layer).unwrap();
        assert_eq!(stored, postcard::to_stdvec(&(weights, bias)).unwrap());
        assert_eq!(postcard::from_bytes::<Dense>(&stored).unwrap(), layer);
    }

    #[test]
    fn broken_weights_are_refused() {
        let mismatch = |weights, outputs| Err(ShapeError::Mismatch { weights, outputs });
        assert_eq!(Dense::new(&[1.0; 3], &[0.0; 2]), mismatch(3, 2));
        assert_eq!(Dense::new(&[1.0], &[]), mismatch(1, 0));
        assert_eq!(Dense::new(&[], &[1.0]), mismatch(0, 1));
        assert_eq!(Dense::new(&[f32::NAN], &[0.0]), Err(ShapeError::NotFinite));
        let stored = postcard::to_stdvec(&(vec![1f32; 3], vec![0f32; 2])).unwrap();
        assert!(postcard::from_bytes::<Dense>(&stored).is_err());
    }
}
