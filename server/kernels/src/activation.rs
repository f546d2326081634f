//! Functions of each value, in place.

use crate::{load, store};
use pulp::{Arch, Simd, WithSimd};
use serde::{Deserialize, Serialize};
use std::f32::consts::LOG2_E;

/// Arguments are clamped to ±80, so that results are finite and never subnormal.
pub fn exp(values: &mut [f32]) {
    Arch::new().dispatch(Map(Exp, values));
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Activation {
    Tanh,
    Relu,
    Sigmoid,
}

impl Activation {
    pub fn apply(self, values: &mut [f32]) {
        match self {
            Self::Tanh => Arch::new().dispatch(Map(Tanh, values)),
            Self::Relu => relu(values),
            Self::Sigmoid => Arch::new().dispatch(Map(Sigmoid, values)),
        }
    }

    #[inline(always)]
    pub(crate) fn of<S: Simd>(self, simd: S, x: S::f32s) -> S::f32s {
        match self {
            Self::Tanh => Tanh::of(simd, x),
            Self::Relu => Relu::of(simd, x),
            Self::Sigmoid => Sigmoid::of(simd, x),
        }
    }
}

pub fn relu(values: &mut [f32]) {
    Arch::new().dispatch(Map(Relu, values));
}

/// One step of an LSTM: updates `cell` and writes `hidden`.
///
/// `from_input` and `from_hidden` are the two parts of the gates' sums. Each holds the input,
/// forget, candidate and output gates, in that order, each as long as `cell`.
pub fn lstm_cell(from_input: &[f32], from_hidden: &[f32], cell: &mut [f32], hidden: &mut [f32]) {
    Arch::new().dispatch(LstmCell { from_input, from_hidden, cell, hidden });
}

trait Function {
    fn of<S: Simd>(simd: S, x: S::f32s) -> S::f32s;
}

struct Exp;
struct Tanh;
struct Sigmoid;
struct Relu;

impl Function for Exp {
    /// `e^x = 2^n e^r`, with `n` whole and `r` small enough for a short Taylor series.
    #[inline(always)]
    fn of<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
        /// Adding this leaves the nearest whole number in the low bits of the sum.
        const ROUNDER: f32 = 1.5 * (1 << 23) as f32;
        /// ln 2 in two parts, the first so short that its product with `n` is exact.
        const LN_2_HEAD: f32 = 355.0 / 512.0;
        const LN_2_TAIL: f32 = (std::f64::consts::LN_2 - LN_2_HEAD as f64) as f32;

        let x = simd.min_f32s(simd.max_f32s(x, simd.splat_f32s(-80.0)), simd.splat_f32s(80.0));
        let rounded = simd.mul_add_e_f32s(x, simd.splat_f32s(LOG2_E), simd.splat_f32s(ROUNDER));
        let n = simd.sub_f32s(rounded, simd.splat_f32s(ROUNDER));
        let r = simd.mul_add_e_f32s(n, simd.splat_f32s(-LN_2_HEAD), x);
        let r = simd.mul_add_e_f32s(n, simd.splat_f32s(-LN_2_TAIL), r);
        // In pairs of terms, which do not wait for each other.
        let square = simd.mul_f32s(r, r);
        let middle = simd.mul_add_e_f32s(r, simd.splat_f32s(1.0 / 6.0), simd.splat_f32s(1.0 / 2.0));
        let low = simd.mul_add_e_f32s(middle, square, simd.add_f32s(r, simd.splat_f32s(1.0)));
        let high =
            simd.mul_add_e_f32s(r, simd.splat_f32s(1.0 / 120.0), simd.splat_f32s(1.0 / 24.0));
        let high = simd.mul_add_e_f32s(square, simd.splat_f32s(1.0 / 720.0), high);
        let series = simd.mul_add_e_f32s(high, simd.mul_f32s(square, square), low);
        let exponent =
            simd.wrapping_dyn_shl_u32s(simd.transmute_u32s_f32s(rounded), simd.splat_u32s(23));
        simd.transmute_f32s_u32s(simd.add_u32s(simd.transmute_u32s_f32s(series), exponent))
    }
}

impl Function for Sigmoid {
    #[inline(always)]
    fn of<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
        let one = simd.splat_f32s(1.0);
        simd.div_f32s(one, simd.add_f32s(one, Exp::of(simd, simd.neg_f32s(x))))
    }
}

impl Function for Tanh {
    #[inline(always)]
    fn of<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
        let (one, growth) = (simd.splat_f32s(1.0), Exp::of(simd, simd.add_f32s(x, x)));
        simd.div_f32s(simd.sub_f32s(growth, one), simd.add_f32s(growth, one))
    }
}

impl Function for Relu {
    #[inline(always)]
    fn of<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
        simd.max_f32s(x, simd.splat_f32s(0.0))
    }
}

struct Map<'a, F>(F, &'a mut [f32]);

impl<F: Function> WithSimd for Map<'_, F> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let (vectors, tail) = S::as_mut_simd_f32s(self.1);
        for vector in vectors {
            *vector = F::of(simd, *vector);
        }
        if !tail.is_empty() {
            simd.partial_store_f32s(tail, F::of(simd, simd.partial_load_f32s(tail)));
        }
    }
}

struct LstmCell<'a> {
    from_input: &'a [f32],
    from_hidden: &'a [f32],
    cell: &'a mut [f32],
    hidden: &'a mut [f32],
}

impl LstmCell<'_> {
    #[inline(always)]
    fn gate<S: Simd>(&self, simd: S, gate: usize, unit: usize) -> S::f32s {
        let start = gate * self.cell.len() + unit;
        simd.add_f32s(load(simd, &self.from_input[start..]), load(simd, &self.from_hidden[start..]))
    }
}

impl WithSimd for LstmCell<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let units = self.cell.len();
        let lengths = [self.from_input.len(), self.from_hidden.len(), 4 * self.hidden.len()];
        assert_eq!(lengths, [4 * units; 3], "the gates do not fit the cell");
        for unit in (0..units).step_by(S::F32_LANES) {
            let input = Sigmoid::of(simd, self.gate(simd, 0, unit));
            let forget = Sigmoid::of(simd, self.gate(simd, 1, unit));
            let candidate = Tanh::of(simd, self.gate(simd, 2, unit));
            let output = Sigmoid::of(simd, self.gate(simd, 3, unit));
            let kept = simd.mul_f32s(forget, load(simd, &self.cell[unit..]));
            let cell = simd.mul_add_e_f32s(input, candidate, kept);
            store(simd, &mut self.cell[unit..], cell);
            store(simd, &mut self.hidden[unit..], simd.mul_f32s(output, Tanh::of(simd, cell)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{architectures, assert_close, noise};

    fn logistic(x: f64) -> f64 {
        1.0 / (1.0 + (-x).exp())
    }

    /// Pairs of argument and result, from -79 to 79.
    fn sweep(arch: Arch, function: impl Function) -> impl Iterator<Item = (f64, f32)> {
        let arguments: Vec<f32> = (-7900..=7900).map(|step| step as f32 / 100.0).collect();
        let mut results = arguments.clone();
        arch.dispatch(Map(function, &mut results));
        arguments.into_iter().map(f64::from).zip(results)
    }

    #[test]
    fn functions_match_the_standard_library() {
        for arch in architectures() {
            sweep(arch, Exp).for_each(|(x, y)| assert_close(y, x.exp(), 4e-7 * x.exp()));
            sweep(arch, Tanh).for_each(|(x, y)| assert_close(y, x.tanh(), 3e-7));
            sweep(arch, Sigmoid).for_each(|(x, y)| assert_close(y, logistic(x), 3e-7));
            sweep(arch, Relu).for_each(|(x, y)| assert_close(y, x.max(0.0), 0.0));
        }
    }

    #[test]
    fn extremes_saturate() {
        let mut values = [f32::NEG_INFINITY, -1e30, 1e30, f32::INFINITY];
        let mut grown = values;
        Activation::Tanh.apply(&mut values);
        exp(&mut grown);
        assert_eq!(values, [-1.0, -1.0, 1.0, 1.0]);
        assert!(grown.iter().all(|value| value.is_normal()));
    }

    #[test]
    fn the_cell_follows_the_lstm_equations() {
        for (arch, units) in architectures().into_iter().flat_map(|a| [(a, 5), (a, 32), (a, 37)]) {
            let (from_input, from_hidden) = (&noise(4 * units, 1), &noise(4 * units, 2));
            let before = noise(units, 3);
            let (cell, hidden) = (&mut before.clone(), &mut vec![0.0; units]);
            arch.dispatch(LstmCell { from_input, from_hidden, cell, hidden });
            for unit in 0..units {
                let [input, forget, candidate, output] = [0, 1, 2, 3]
                    .map(|gate| gate * units + unit)
                    .map(|at| f64::from(from_input[at] + from_hidden[at]));
                let expected =
                    logistic(forget) * f64::from(before[unit]) + logistic(input) * candidate.tanh();
                assert_close(cell[unit], expected, 1e-6);
                assert_close(hidden[unit], logistic(output) * expected.tanh(), 1e-6);
            }
        }
    }
}
