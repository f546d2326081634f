//! Black-box tests against the stillme binary.
