//! Fits neural networks with burn. It is the only crate that knows burn, which is slow to build.

pub mod paper;
