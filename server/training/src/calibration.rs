//! Turns raw scores into log-odds.
