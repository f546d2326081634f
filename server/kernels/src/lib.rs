//! Vectorised arithmetic with run-time CPU dispatch.
