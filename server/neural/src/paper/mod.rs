//! The networks of Garabato et al. (2022).
